"""Our addition to ABCD: match the images of different domains one to one, and learn the matches.

ABCD never compares two domains. If they show much the same contents, then each image of one has
its own partner in the other, and that rules out many alignments that nearness alone would allow.
"""

import torch
from torch import Tensor, nn

from stlkit.processes import gathered

_MOST_IMAGES = 128  # of a domain in one matching, so that a step's cost does not grow with the set
_ROUNDS, _SOFTNESS, _TEMPERATURE = 15, 0.03, 0.1


def soft_matches(similarity: Tensor, allowed: Tensor) -> Tensor:
    """For each row, a distribution over the columns, such that all columns are used alike.

    This is Sinkhorn's algorithm, on cosines (..., rows, columns). It scales the rows and the
    columns in turn, each to a sum of 1.
    """
    kernel = ((similarity - 1) / _SOFTNESS).clamp(min=-50).exp() * allowed
    columns = torch.ones_like(kernel[..., :1, :]).mT
    for _ in range(_ROUNDS):
        rows = 1 / (kernel @ columns).clamp(min=1e-30)
        columns = 1 / (kernel.mT @ rows).clamp(min=1e-30)
    plan = kernel * columns.mT
    return plan / plan.sum(-1, keepdim=True).clamp(min=1e-30)


class CodeBank(nn.Module):
    """The last code of each training image, with its domain and the step that stored it."""

    codes: Tensor
    domains: Tensor
    stamps: Tensor
    now: Tensor

    def __init__(self, count: int, domains: int, width: int) -> None:
        super().__init__()
        self.places = min(_MOST_IMAGES, count, -(-5 * count // (4 * max(1, domains))))
        self.register_buffer("codes", torch.zeros(count, width))
        self.register_buffer("domains", torch.full((count,), -1, dtype=torch.int32))
        self.register_buffer("stamps", torch.zeros(count, dtype=torch.int32))  # 0 is never
        self.register_buffer("now", torch.ones((), dtype=torch.int32))
        self.register_load_state_dict_pre_hook(_keep_if_absent)

    def store(self, indices: Tensor, domains: Tensor, codes: Tensor) -> None:
        facts = torch.stack([indices, domains], dim=1).float()
        (facts, _), (codes, _) = gathered(facts, facts), gathered(codes, codes)
        indices, domains = facts.long().unbind(1)
        self.codes[indices], self.domains[indices] = codes, domains.int()
        self.stamps[indices] = self.now

    def newest(
        self, domains: Tensor, count: int, before_now: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Each domain's `count` newest codes, and which of those places are really filled."""
        stamps = self.stamps * (self.stamps < self.now) if before_now else self.stamps
        found = (stamps * (self.domains == domains[..., None])).topk(count)
        return self.codes[found.indices], found.values > 0


def _keep_if_absent(bank: nn.Module, weights: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Shipped weights leave the bank out, since only training reads it."""
    for name, buffer in bank.named_buffers():
        weights.setdefault(prefix + name, buffer)


def matching_loss(bank: CodeBank, views: Tensor, domains: Tensor, others: Tensor) -> Tensor:
    """The cross-entropy between where each view's code points and where its image is matched.

    Args:
        bank: It already holds the batch's clean codes.
        views: Codes (V, M, K, d) of V views of K images from each of M domains. View 0 is clean.
        domains: Those M domains.
        others: For each, the P domains to match it with, (M, P).
    """
    batch = views[0].detach()
    count = batch.shape[1]
    # The rest of a domain takes part, since it competes for the same partners.
    rest, has_rest = bank.newest(domains, max(0, bank.places - count), before_now=True)
    own = torch.cat([batch, rest], dim=1)[:, None]
    has_own = nn.functional.pad(has_rest, (count, 0), value=True)[:, None, :, None]
    partners, has_partner = bank.newest(others, bank.places)
    has_partner = (has_partner & (others != domains[:, None])[..., None])[:, :, None]
    targets = soft_matches(own @ partners.mT, has_own & has_partner)[:, :, :count]

    logits = (views[:, :, None] @ partners.mT / _TEMPERATURE).masked_fill(~has_partner, -1e4)
    losses = -(targets * logits.log_softmax(-1)).mean(0)
    return losses.sum() / targets.sum().clamp(min=1)
