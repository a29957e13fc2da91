"""ABCD: spread each domain over the sphere, and let a few transformations align the domains."""

import torch
from torch import Generator, Tensor

from stlkit.data import Images
from stlkit.data.samplers import Sampler, shuffled_batches
from stlkit.losses import domain_info_nce
from stlkit.losses.stl import Terms
from stlkit.methods import recipes
from stlkit.methods.method import Batch, Draws, Method, transformations
from stlkit.networks.encoders import CodeEncoder, code_encoder
from stlkit.support.settings import flag, number, one_of, whole
from stlkit.transforms import OneOf


class ABCD(Method):
    options = {
        "pretrained": flag(True),
        "content_width": whole(128),
        "transformations": transformations("blur", "high_contrast", "high_saturation"),
        "negatives": one_of("domain", "random"),
        "images_per_domain": whole(32, least=2),
        "temperature": number(0.3, positive=True),
    }
    recipe = recipes.ABCD
    presets = recipes.ABCD_PRESETS
    two_views = False
    needs_domains = True
    grouped = True

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        # The views are the clean images and their transformed copies. E maps both to unit codes.
        codes = [self.encoder(view) for view in batch.views]
        loss = self.contrast(batch, codes)
        return {"loss": loss, "contrast": loss}, codes[0]

    def contrast(self, batch: Batch, codes: list[Tensor]) -> Tensor:
        """Eq. 3: a code is drawn to its copy's, and pushed from the others of its own domain."""
        clean = codes[0]
        positive = codes[-1]  # in Table 2's run without positives, the clean code itself
        groups = self.groups(batch.indices)
        return domain_info_nce(clean, positive, groups, self.settings.temperature)

    def groups(self, indices: Tensor) -> Tensor:
        """A number for each image. Its negatives are the images with the same number.

        A batch lists one domain after the other, and each stays whole within a process. Where a
        small domain gave an image twice, the copies are kept apart, or each would repel itself.
        """
        size = self.settings.images_per_domain
        domain = torch.arange(len(indices), device=indices.device) // size
        earlier_copies = (indices[:, None] == indices).tril(-1).sum(1)
        return domain * size + earlier_copies

    def build_encoder(self) -> CodeEncoder:
        settings = self.settings
        return code_encoder(
            settings.as_given("encoder"), settings.size, settings.content_width, unit=True
        )

    def build_augmentation(self) -> OneOf | None:
        choices = self.settings.as_given("transformations")
        return OneOf(choices) if choices else None

    def sampler(self, images: Images) -> Sampler:
        if self.settings.negatives == "random":  # Table 2: groups that ignore the domains
            return shuffled_batches(len(images), self.settings.batch_size, self.settings.seed)
        return super().sampler(images)

    def draw(self, count: int, generator: Generator) -> Draws:
        if not self.augmentation:
            return []
        return [self.augmentation.sample(count, self.settings.size, generator)]

    def views(self, pixels: Tensor, draws: Draws) -> list[Tensor]:
        if not self.augmentation:
            return [pixels / 255]
        return [pixels / 255, self.augmentation.apply(pixels, draws[0])]
