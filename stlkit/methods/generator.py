"""A generator fitted on ABCD's frozen code, to show what the code holds (the paper's Fig. 2)."""

import hashlib
from collections.abc import Collection
from dataclasses import replace

import torch
from torch import Tensor

from stlkit.data.images import Summary
from stlkit.errors import InputError
from stlkit.methods.base import Batch, Method, Terms
from stlkit.methods.generative import Translator, free_codes
from stlkit.networks.content import CodeEncoder, code_encoder
from stlkit.networks.generator import Generator
from stlkit.networks.perceptual import Perceptual
from stlkit.settings import Settings


def on_frozen_code(settings: Settings, source: Method, overridden: Collection[str]) -> Settings:
    """The settings with the encoder of `source`, and a hash that tells it from any other."""
    theirs, digest = source.settings, hashlib.sha256()
    if "size" in overridden and settings.size != theirs.size:
        raise InputError(f"The frozen run sees images of {theirs.size} px. Leave size out.")
    for tensor in source.encoder.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    shape = {"encoder": theirs.encoder, "size": theirs.size, "content_width": theirs.content_width}
    return replace(settings, **shape, frozen_hash=digest.hexdigest()[:16])  # type: ignore[arg-type]


class FrozenCodeGenerator(Translator):
    def __init__(self, settings: Settings, data: Summary) -> None:
        super().__init__(settings, data)
        self.domains = free_codes(data.classes, settings.domain_width)
        widths = (settings.content_width, settings.domain_width)
        self.decoder = Generator(settings.size, settings.decoder, *widths)

    def build_encoder(self) -> CodeEncoder:
        settings = self.settings
        encoder = code_encoder(settings.encoder, settings.size, settings.content_width, unit=True)
        return encoder.requires_grad_(False)

    def prepare(self) -> None:
        self.distance = Perceptual(self.settings.distance)

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return self.two_optimizers([self.decoder], [self.domains])

    def before_step(self, step: int) -> None:
        self.encoder.eval()  # its batch statistics are frozen too

    def translate(self, pixels: Tensor, like: Tensor, labels: Tensor) -> Tensor:
        return self._draw(self.encoder(pixels), labels)

    def _draw(self, code: Tensor, labels: Tensor) -> Tensor:
        # A unit code's entries are small; the factor gives them the variance of LORD's noise.
        return self.decoder(code * code.shape[1] ** 0.5, self.domains(labels))

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        (x,) = batch.views
        code = self.encoder(x)
        error = self.distance(self._draw(code, batch.labels), x).mean()
        return {"loss": error, "reconstruction": error}, code
