"""LORD (Gabbay and Hoshen, 2020), and its generator fitted on ABCD's frozen code (Fig. 2).

LORD optimises a code for every image, and then learns to predict it.
"""

import hashlib
from collections.abc import Collection

import torch
from torch import Tensor
from torch.nn import functional as F

from stlkit.errors import InputError
from stlkit.losses.stl import Terms
from stlkit.methods import recipes
from stlkit.methods.method import Batch, Draws, Method
from stlkit.methods.optimizers import learning_rate_scale, optimizers_with_codes
from stlkit.networks.decoders import LordGenerator, free_codes
from stlkit.networks.encoders import CodeEncoder, code_encoder
from stlkit.networks.perceptual import Perceptual
from stlkit.support.settings import Settings, flag, number, one_of, whole, widths

_DECAY, _MATCH = 1e-4, 10  # the weights of the content code's length, and of predicting the codes
_SECOND_RATE, _LAST_RATE = 1 / 3, 1 / 30  # 1e-4 and 1e-5, as fractions of the generator's 3e-4

GENERATOR_OPTIONS = {
    "decoder": widths(256, 256, 256, 256, 256, 64),
    "content_width": whole(128),
    "domain_width": whole(256),
    "distance": one_of("vgg16", "resnet18", "simclr", "stl"),
    "code_learning_rate": number(3e-3, positive=True),
}


class LORD(Method):
    options = {"pretrained": flag(True), **GENERATOR_OPTIONS}
    recipe = recipes.LORD
    two_views = False
    needs_domains = True
    stages = 2

    def build_encoder(self) -> CodeEncoder:
        settings = self.settings
        return code_encoder(settings.as_given("encoder"), settings.size, settings.content_width)

    def build(self) -> None:
        settings = self.settings
        content, domain = settings.content_width, settings.domain_width
        self.contents = free_codes(self.data.count, content)
        self.domains = free_codes(self.data.classes, domain)
        self.domain_encoder = code_encoder(settings.as_given("encoder"), settings.size, domain)
        self.decoder = LordGenerator(settings.size, settings.decoder, content, domain)
        self.stage_length = ((settings.steps or 0) + 1) // 2
        self.first_stage = True

    def prepare(self) -> None:
        self.distance = Perceptual(self.settings.distance)
        if self.settings.pretrained:
            self.encoder.load_pretrained()
            self.domain_encoder.load_pretrained()

    def optimizers(self) -> list[torch.optim.Optimizer]:
        networks = [self.decoder, self.encoder, self.domain_encoder]
        return optimizers_with_codes(networks, [self.contents, self.domains], self.settings)

    def learning_rate_scale(self, step: int) -> float:
        stage, step = divmod(step, self.stage_length)
        one_stage = self.settings.with_values(steps=self.stage_length)
        fall = learning_rate_scale(step, one_stage, self.data.count)
        start = _SECOND_RATE if stage else 1
        return _LAST_RATE + (start - _LAST_RATE) * fall

    def before_step(self, step: int) -> None:
        self.first_stage = step < self.stage_length

    def draw(self, count: int, generator: torch.Generator) -> Draws:
        return [{"noise": torch.randn(count, self.settings.content_width, generator=generator)}]

    def translate(self, pixels: Tensor, like: Tensor, labels: Tensor) -> Tensor:
        return self.decoder(self.encoder(pixels), self.domain_encoder(like))

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        (x,) = batch.views
        content, domain = self.contents(batch.indices), self.domains(batch.labels)
        if self.first_stage:
            # Noise and decay make the content code a narrow channel. What a domain's images
            # share travels more cheaply through the domain's code.
            content = content + batch.draws[0]["noise"]
            codes = _DECAY * content.square().sum(1).mean()
        else:
            targets = content.detach(), domain.detach()
            content, domain = self.encoder(x).float(), self.domain_encoder(x).float()
            codes = _MATCH * (F.mse_loss(content, targets[0]) + F.mse_loss(domain, targets[1]))
        error = self.distance(self.decoder(content, domain), x).mean()
        return {"loss": error + codes, "reconstruction": error, "codes": codes}, content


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
    settings = settings.with_values(
        encoder=theirs.encoder,
        size=theirs.size,
        content_width=theirs.content_width,
        frozen_hash=weights_hash(source.encoder),
    )
    return settings.with_objects(theirs.own_objects)


class FrozenCodeGenerator(Method):
    options = {"frozen_hash": "", **GENERATOR_OPTIONS}
    fixed_options = frozenset({"frozen_hash", "encoder", "pretrained", "content_width"})
    recipe = recipes.GENERATOR
    two_views = False
    needs_domains = True

    def build_encoder(self) -> CodeEncoder:
        settings = self.settings
        encoder = code_encoder(
            settings.as_given("encoder"), settings.size, settings.content_width, unit=True
        )
        return encoder.requires_grad_(False)

    def build(self) -> None:
        settings = self.settings
        content, domain = settings.content_width, settings.domain_width
        self.domains = free_codes(self.data.classes, domain)
        self.decoder = LordGenerator(settings.size, settings.decoder, content, domain)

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
