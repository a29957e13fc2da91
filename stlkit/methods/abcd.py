"""ABCD: spread each domain over the sphere, and let a few transformations align the domains."""

from collections.abc import Set

import torch
from torch import Generator, Tensor

from stlkit.data import Images
from stlkit.data.samplers import Sampler, shuffled_batches
from stlkit.errors import InputError
from stlkit.losses import domain_info_nce, full_precision
from stlkit.methods.bases import Terms
from stlkit.methods.matching import CodeBank, matching_loss
from stlkit.methods.method import Batch, Draws, Method
from stlkit.methods.scales import ABCD_DATA, ABCD_SCALE
from stlkit.networks.content import CodeEncoder, code_encoder
from stlkit.options import flag, names, number, one_of, whole
from stlkit.settings import Recipe, Settings
from stlkit.transforms import OneOf

_PARTNERS, _MATCHING_STARTS = 12, 0.2  # domains for each of a batch; a share of the steps


class ABCD(Method):
    options = {
        "pretrained": flag(True),
        "content_width": whole(128),
        "transformations": names("blur", "high_contrast", "high_saturation"),
        "negatives": one_of("domain", "random"),
        "images_per_domain": whole(32, least=2),
        "temperature": number(0.3, positive=True),
        "match_weight": number(0.0),  # the paper has no matching
    }
    scale = ABCD_SCALE
    recipe = Recipe(
        paper={"batch_size": 512, "learning_rate": 1e-3, "schedule": "thirds"},
        colab={"epochs": 200},  # the whole schedule fits a sitting
        small={
            "encoder": "small",
            "pretrained": False,
            "content_width": 64,
            "learning_rate": 8e-3,
            "weight_decay": 0.1,
        },
        cpu={"images_per_domain": 64},
        smoke={"encoder": "tiny", "images_per_domain": 8},
    )
    presets = {
        # Ours, chosen on validation cars and objects.
        "matched": {"transformations": ("chained",), "match_weight": 4.0},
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
    default_data = ABCD_DATA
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
        is_due = self.bank.now > _MATCHING_STARTS * (self.settings.steps or 0)
        total = loss + self.settings.match_weight * is_due * matching
        return {"loss": total, "contrast": loss, "matching": matching}, clean

    def _matching(self, batch: Batch, codes: Tensor) -> Tensor:
        size = self.settings.images_per_domain
        self.bank.store(batch.indices, batch.labels, codes[0].detach())
        others = self.bank.domains[batch.draws[-1]["partners"][::size]]
        views, domains = codes.unflatten(1, (-1, size)), batch.labels[::size]
        with full_precision(codes):
            return matching_loss(self.bank, views, domains, others)

    @classmethod
    def check(cls, settings: Settings, given: Set[str]) -> None:
        if any(map(callable, settings.transformations)):
            raise InputError("abcd takes transformations by name only. Functions need stl.")
        if settings.match_weight and settings.negatives == "random":
            raise InputError("Matching needs each group from one domain. Leave negatives out.")
