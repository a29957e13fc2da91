"""Our presets "matched" and "partial", which add a matching loss to ABCD. It is not in the paper.

ABCD never compares two domains. If they show much the same contents, then each image of one has
its own partner in the other, which rules out many alignments that nearness alone would allow.
"matched" finds those partners, and learns them. With "partial", an image may have none.
"""

import math

import torch
from torch import Generator, Tensor, nn

from stlkit.data import Images
from stlkit.data.samplers import Sampler
from stlkit.losses import full_precision
from stlkit.losses.stl import Terms
from stlkit.methods.abcd import ABCD
from stlkit.methods.method import Batch, Draws
from stlkit.support.processes import gathered
from stlkit.support.settings import number

MATCHING_OPTIONS = {"match_weight": number(0.0), "match_floor": number(0.0, most=1)}

_START = 0.2  # the share of the steps that pass before matches are learnt
_PARTNERS = 12  # domains for each of a batch
_MOST_IMAGES = 128  # of a domain in one matching
_SMALL_BANK = 5000  # images, few enough to be searched whole at every step
_ROUNDS = 15  # of Sinkhorn's algorithm
_SOFTNESS = 0.03
_TEMPERATURE = 0.1


class Matched(ABCD):
    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        codes = [self.encoder(view) for view in batch.views]
        contrast = self.contrast(batch, codes)
        matching = self.matching(batch, torch.stack(codes))
        # Early matches are guesses, and learning them would make them last.
        is_due = self.bank.now > _START * (self.settings.steps or 0)
        loss = contrast + torch.where(is_due, self.settings.match_weight, 0) * matching
        return {"loss": loss, "contrast": contrast, "matching": matching}, codes[0]

    def matching(self, batch: Batch, codes: Tensor) -> Tensor:
        size = self.settings.images_per_domain
        views = codes.unflatten(1, (-1, size))
        domains = batch.labels[::size]
        self.bank.store(batch.indices.view(-1, size), domains, views[0].detach())
        others = self.bank.domains[batch.draws[-1]["partners"][::size]]
        with full_precision(codes):
            return matching_loss(self.bank, views, domains, others, self.settings.match_floor)

    def build(self) -> None:
        super().build()
        self.bank = CodeBank(self.data.count, self.data.classes, self.settings.content_width)

    def sampler(self, images: Images) -> Sampler:
        assert images.labels is not None
        self.bank.make_room(images.labels)
        return super().sampler(images)

    def before_step(self, step: int) -> None:
        self.bank.now.fill_(step + 1)

    def draw(self, count: int, generator: Generator) -> Draws:
        """After the positives come random images, whose domains are to be the partners."""
        draws = super().draw(count, generator)
        partners = torch.randint(self.data.count, (count, _PARTNERS), generator=generator)
        return [*draws, {"partners": partners}]


def soft_matches(similarity: Tensor, allowed: Tensor, floor: float = 0) -> Tensor:
    """For each row, a distribution over the columns, such that all columns are used alike.

    This is Sinkhorn's algorithm, on cosines (..., rows, columns). It scales the rows and the
    columns in turn, each to a sum of 1. With a `floor`, a part of that sum may go to no partner,
    and for a row whose best free column has a cosine below the floor, most of it does.
    """
    nobody = math.exp((floor - 1) / (2 * _SOFTNESS)) if floor else 0
    kernel = ((similarity - 1) / _SOFTNESS).clamp(min=-50).exp() * allowed
    columns = torch.ones_like(kernel[..., :1, :]).mT
    for _ in range(_ROUNDS):
        rows = 1 / (kernel @ columns + nobody).clamp(min=1e-30)
        columns = 1 / (kernel.mT @ rows + nobody).clamp(min=1e-30)
    plan = kernel * columns.mT
    return plan / (plan.sum(-1, keepdim=True) + nobody).clamp(min=1e-30)


class CodeBank(nn.Module):
    """The last code of each training image, with its domain and the step that stored it.

    A large bank also lists each domain's newest images in `recent`, and searches only those, so
    that a step's cost does not grow with the set. An empty place in that list holds -1.
    """

    codes: Tensor
    domains: Tensor
    stamps: Tensor
    now: Tensor
    recent: Tensor

    def __init__(self, count: int, domains: int, width: int) -> None:
        super().__init__()
        self.places = min(_MOST_IMAGES, count, math.ceil(1.25 * count / max(1, domains)))
        self.is_large = count > _SMALL_BANK
        self.register_buffer("codes", torch.zeros(count, width))
        self.register_buffer("domains", torch.full((count,), -1, dtype=torch.int32))
        self.register_buffer("stamps", torch.zeros(count, dtype=torch.int32))  # 0 is never
        self.register_buffer("now", torch.ones((), dtype=torch.int32))
        recent = torch.full((domains, self.places), -1, dtype=torch.int32)
        self.register_buffer("recent", recent, persistent=False)
        self.register_load_state_dict_pre_hook(_keep_if_absent)
        self.register_load_state_dict_post_hook(_list_again)

    def make_room(self, domains: Tensor) -> None:
        """Labels may go beyond the number of classes, as they do when they start from 1."""
        lacking = max(0, int(domains.max()) + 1 - len(self.recent))
        self.recent = nn.functional.pad(self.recent, (0, 0, 0, lacking), value=-1)

    def store(self, images: Tensor, domains: Tensor, codes: Tensor) -> None:
        """Take in the codes (M, K, d) of the images (M, K), from M different domains."""
        facts = torch.cat([domains[:, None], images], dim=1).float()
        facts, _ = gathered(facts, facts)
        codes, _ = gathered(codes, codes)
        domains, images = facts[:, 0].long(), facts[:, 1:].long()
        self.codes[images] = codes
        self.domains[images] = domains[:, None].int()
        self.stamps[images] = self.now
        if self.is_large:
            self.list_newest(images, domains)

    def list_newest(self, images: Tensor, domains: Tensor) -> None:
        """Merge the images (M, K) into the lists of their domains, which keep the newest."""
        count = len(self.codes)
        images = torch.cat([images, self.recent[domains].long()], dim=1)
        # One number orders the images by their step, and within a step by their index.
        ranks = torch.where(images >= 0, self.stamps[images].long() * count + images, -1)
        ranks = ranks.sort(dim=1).values
        is_repeated = ranks == ranks.roll(1, dims=1)
        ranks = ranks.masked_fill(is_repeated, -1).topk(self.places).values
        self.recent[domains] = torch.where(ranks >= 0, ranks % count, -1).int()

    def newest(
        self, domains: Tensor, count: int, before_now: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Each domain's `count` newest codes, and which of those places are really filled."""
        if self.is_large:
            images = self.recent[domains].long()
        else:
            images = torch.arange(len(self.codes), device=domains.device)
        stamps = self.stamps[images]
        is_wanted = (self.domains[images] == domains[..., None]) & (images >= 0)
        if before_now:
            is_wanted &= stamps < self.now
        found = torch.where(is_wanted, stamps, 0).topk(count)
        chosen = images.expand_as(is_wanted).gather(-1, found.indices)
        return self.codes[chosen], found.values > 0


def _keep_if_absent(bank: CodeBank, weights: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Shipped weights leave the bank out, since only training reads it."""
    for name, buffer in bank.state_dict().items():
        weights.setdefault(prefix + name, buffer)


def _list_again(bank: CodeBank, *_: object) -> None:
    """A checkpoint leaves `recent` out, since it follows from the rest."""
    if not bank.is_large:
        return
    bank.make_room(bank.domains)
    bank.recent.fill_(-1)
    domains, sizes = bank.domains.unique(return_counts=True)
    for domain, images in zip(domains, bank.domains.argsort().split(sizes.tolist())):
        if domain >= 0:
            bank.list_newest(images[None], domain[None])


def matching_loss(
    bank: CodeBank, views: Tensor, domains: Tensor, others: Tensor, floor: float = 0
) -> Tensor:
    """The cross-entropy between where each view's code points and where its image is matched.

    Args:
        bank: It already holds the batch's clean codes.
        views: Codes (V, M, K, d) of V views of K images from each of M domains. View 0 is clean.
        domains: Those M domains.
        others: For each, the P domains to match it with, (M, P).
        floor: The cosine below which an image would rather have no partner.
    """
    batch = views[0].detach()
    count = batch.shape[1]
    # The rest of a domain takes part, since it competes for the same partners.
    rest, has_rest = bank.newest(domains, max(0, bank.places - count), before_now=True)
    own = torch.cat([batch, rest], dim=1)[:, None]
    has_own = nn.functional.pad(has_rest, (count, 0), value=True)[:, None, :, None]
    partners, has_partner = bank.newest(others, bank.places)
    has_partner = (has_partner & (others != domains[:, None])[..., None])[:, :, None]
    targets = soft_matches(own @ partners.mT, has_own & has_partner, floor)[:, :, :count]

    logits = (views[:, :, None] @ partners.mT / _TEMPERATURE).masked_fill(~has_partner, -1e4)
    losses = -(targets * logits.log_softmax(-1)).mean(0)
    return losses.sum() / targets.sum().clamp(min=1)
