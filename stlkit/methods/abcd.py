"""ABCD: spread each domain over the sphere, and let a few transformations align the domains.

ABCD never compares two domains. If they show much the same contents, then each image of one has
its own partner in the other, which rules out many alignments that nearness alone would allow. Our
preset "matched" finds those partners, and learns them. With "partial", an image may have none.
"""

import math

import torch
from torch import Generator, Tensor, nn

from stlkit.data import Images
from stlkit.data.samplers import Sampler, shuffled_batches
from stlkit.errors import InputError
from stlkit.losses import domain_info_nce, full_precision
from stlkit.methods.method import ABCD_SCALE, Batch, Draws, Method
from stlkit.networks.encoders import CodeEncoder, code_encoder
from stlkit.processes import gathered
from stlkit.settings import Settings, flag, names, number, one_of, whole
from stlkit.stl_loss import Terms
from stlkit.transforms import OneOf

_PARTNERS = 12  # domains for each of a batch


class ABCD(Method):
    options = {
        "pretrained": flag(True),
        "content_width": whole(128),
        "transformations": names("blur", "high_contrast", "high_saturation"),
        "negatives": one_of("domain", "random"),
        "images_per_domain": whole(32, least=2),
        "temperature": number(0.3, positive=True),
        "match_weight": number(0.0),  # the paper has no matching
        "match_floor": number(0.0, most=1),
        "match_start": number(0.2, most=1),  # a share of the steps
    }
    scale = ABCD_SCALE
    recipe = {
        "paper": {"batch_size": 512, "learning_rate": 1e-3, "schedule": "thirds"},
        "colab": {"epochs": 200},  # the whole schedule fits a sitting
        "small": {
            "encoder": "small",
            "pretrained": False,
            "content_width": 64,
            "learning_rate": 8e-3,
            "weight_decay": 0.1,
        },
        "cpu": {"images_per_domain": 64},
        "smoke": {"encoder": "tiny", "images_per_domain": 8},
    }
    presets = {
        # Ours, chosen on validation cars and objects.
        "matched": {"transformations": ("chained",), "match_weight": 4.0},
        "partial": {"transformations": ("chained",), "match_weight": 4.0, "match_floor": 0.7},
        # The authors' later code, but with supervised ImageNet weights where it has MoCo's.
        "code": {
            "encoder": "resnet50",
            "transformations": ("blur", "high_contrast", "high_saturation", "crop"),
            "batch_size": 128,
            "temperature": 0.2,
            "learning_rate": 1e-4,
        },
        "smallnorb": {"temperature": 0.2},
        "celeba": {"temperature": 0.1, "batch_size": 128, "images_per_domain": 8},
    }
    two_views = False
    needs_domains = True
    grouped = True

    def build_encoder(self) -> CodeEncoder:
        settings = self.settings
        return code_encoder(settings.encoder, settings.size, settings.content_width, unit=True)

    def build(self) -> None:
        if self.settings.match_weight:
            self.bank = CodeBank(self.data.count, self.data.classes, self.settings.content_width)

    def before_step(self, step: int) -> None:
        if self.settings.match_weight:
            self.bank.now.fill_(step + 1)

    def build_augmentation(self) -> OneOf | None:
        return OneOf(self.settings.transformations) if self.settings.transformations else None

    def sampler(self, images: Images) -> Sampler:
        if self.settings.negatives == "random":  # Table 2: groups that ignore the domains
            return shuffled_batches(len(images), self.settings.batch_size, self.settings.seed)
        return super().sampler(images)

    def draw(self, count: int, generator: Generator) -> Draws:
        positives = self.augmentation
        draws = [positives.sample(count, self.settings.size, generator)] if positives else []
        if self.settings.match_weight:  # random images, whose domains are to be the partners
            shape = (count, _PARTNERS)
            draws.append({"partners": torch.randint(self.data.count, shape, generator=generator)})
        return draws

    def views(self, pixels: Tensor, draws: Draws) -> list[Tensor]:
        positives = [self.augmentation.apply(pixels, draws[0])] if self.augmentation else []
        return [pixels / 255, *positives]

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        # Each view is its own batch-norm pass. With no positives, a code is its own.
        codes = [self.encoder(view) for view in batch.views]
        clean, positive = codes[0], codes[-1]

        # Groups stay whole within a process, so nothing is gathered. Where a small domain gave
        # an image twice, the copies go to separate groups, or each would repel itself.
        size, indices = self.settings.images_per_domain, batch.indices
        group = torch.arange(len(indices), device=indices.device) // size
        copy = (indices[:, None] == indices).tril(-1).sum(1)
        loss = domain_info_nce(clean, positive, group * size + copy, self.settings.temperature)
        if not self.settings.match_weight:
            return {"loss": loss, "contrast": loss}, clean

        matching = self._matching(batch, torch.stack(codes))
        # Early matches are guesses, and learning them would make them last.
        is_due = self.bank.now > self.settings.match_start * (self.settings.steps or 0)
        total = loss + self.settings.match_weight * is_due * matching
        return {"loss": total, "contrast": loss, "matching": matching}, clean

    def _matching(self, batch: Batch, codes: Tensor) -> Tensor:
        size = self.settings.images_per_domain
        self.bank.store(batch.indices, batch.labels, codes[0].detach())
        others = self.bank.domains[batch.draws[-1]["partners"][::size]]
        views, domains = codes.unflatten(1, (-1, size)), batch.labels[::size]
        with full_precision(codes):
            return matching_loss(self.bank, views, domains, others, self.settings.match_floor)

    @classmethod
    def check(cls, settings: Settings) -> None:
        if any(map(callable, settings.transformations)):
            raise InputError("abcd takes transformations by name only. Functions need stl.")
        if settings.match_weight and settings.negatives == "random":
            raise InputError("Matching needs each group from one domain. Leave negatives out.")


_MOST_IMAGES = 128  # of a domain in one matching, so that a step's cost does not grow with the set
_ROUNDS, _SOFTNESS, _TEMPERATURE = 15, 0.03, 0.1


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
