"""ABCD: spread each domain over the sphere, and let a few transformations align the domains."""

from collections.abc import Callable

import torch
from torch import Generator, Tensor

from stlkit.data import Images
from stlkit.losses import domain_info_nce
from stlkit.methods.base import Batch, Draws, Method, Terms
from stlkit.methods.samplers import shuffled_batches
from stlkit.networks.content import CodeEncoder, code_encoder
from stlkit.transforms import OneOf


class ABCD(Method):
    needs_domains = grouped = True

    def build_encoder(self) -> CodeEncoder:
        settings = self.settings
        return code_encoder(settings.encoder, settings.size, settings.content_width, unit=True)

    def prepare(self) -> None:
        if self.settings.pretrained:
            self.encoder.start_from_imagenet(self.settings.encoder)

    def build_augmentation(self) -> OneOf | None:
        return OneOf(self.settings.transformations) if self.settings.transformations else None

    def sampler(self, images: Images) -> Callable[[int], Tensor]:
        if self.settings.negatives == "random":  # Table 2: groups that ignore the domains
            return shuffled_batches(len(images), self.settings.batch_size, self.settings.seed)
        return super().sampler(images)

    def draw(self, count: int, generator: Generator) -> Draws:
        positives = self.augmentation
        return [positives.sample(count, self.settings.size, generator)] if positives else []

    def views(self, pixels: Tensor, draws: Draws) -> list[Tensor]:
        return [pixels / 255, *(self.augmentation.apply(pixels, view) for view in draws)]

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
        return {"loss": loss, "contrast": loss}, clean
