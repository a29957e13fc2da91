"""A generator fitted on ABCD's frozen code, to show what the code holds (the paper's Fig. 2)."""

import hashlib
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from stlkit.errors import InputError
from stlkit.methods.bases import Terms
from stlkit.methods.lord import GENERATOR_OPTIONS
from stlkit.methods.method import Batch, Method
from stlkit.methods.optimisation import optimizers_with_codes
from stlkit.methods.scales import ABCD_DATA, ABCD_SCALE
from stlkit.networks.content import CodeEncoder, code_encoder
from stlkit.networks.generator import Generator, free_codes
from stlkit.networks.perceptual import Perceptual
from stlkit.settings import Recipe, Settings


def weights_hash(network: torch.nn.Module, salt: str = "") -> str:
    digest = hashlib.sha256(salt.encode())
    for tensor in network.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def on_frozen_code(settings: Settings, source: Method, overridden: Collection[str]) -> Settings:
    """The settings with the encoder of `source`, and a hash that tells it from any other."""
    theirs = source.settings
    if "size" in overridden and settings.size != theirs.size:
        raise InputError(f"The frozen run sees images of {theirs.size} px. Leave size out.")
    changes: dict[str, Any] = {
        "encoder": theirs.encoder,
        "size": theirs.size,
        "content_width": theirs.content_width,
        "frozen_hash": weights_hash(source.encoder),
    }
    return replace(settings, **changes)


class FrozenCodeGenerator(Method):
    options = {"frozen_hash": "", **GENERATOR_OPTIONS}
    fixed_options = frozenset({"frozen_hash", "encoder", "pretrained", "content_width"})
    scale = ABCD_SCALE
    recipe = Recipe(
        paper={"batch_size": 128, "learning_rate": 3e-4},
        small={
            "decoder": (64, 32, 16, 16, 16),
            "domain_width": 32,
            "learning_rate": 8e-3,
            "code_learning_rate": 0.05,
        },
        # It is no one's rival, and draws better for its time with small batches.
        cpu={"batch_size": 16, "steps": 3000},
        quick={"batch_size": 16, "steps": 900},
        smoke={"decoder": (8, 8, 8, 8, 8)},
    )
    default_data = ABCD_DATA
    two_views = False
    needs_domains = True

    def build_encoder(self) -> CodeEncoder:
        settings = self.settings
        encoder = code_encoder(settings.encoder, settings.size, settings.content_width, unit=True)
        return encoder.requires_grad_(False)

    def build(self) -> None:
        settings = self.settings
        content, domain = settings.content_width, settings.domain_width
        self.domains = free_codes(self.data.classes, domain)
        self.decoder = Generator(settings.size, settings.decoder, content, domain)

    def prepare(self) -> None:
        self.distance = Perceptual(self.settings.distance)

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return optimizers_with_codes([self.decoder], [self.domains], self.settings)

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
