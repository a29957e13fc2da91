"""LORD (Gabbay and Hoshen, 2020): optimise a code for every image, then learn to predict it."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from stlkit.data.images import Summary
from stlkit.methods.base import Batch, Draws, Terms
from stlkit.methods.generative import Translator, free_codes
from stlkit.methods.optimisation import learning_rate_scale
from stlkit.networks.content import CodeEncoder, code_encoder
from stlkit.networks.generator import Generator
from stlkit.networks.perceptual import Perceptual
from stlkit.settings import Settings

_DECAY, _MATCH = 1e-4, 10  # the weights of the content code's length, and of predicting the codes
_SECOND_RATE, _LAST_RATE = 1 / 3, 1 / 30  # 1e-4 and 1e-5, as fractions of the generator's 3e-4


class LORD(Translator):
    stages = 2

    def __init__(self, settings: Settings, data: Summary) -> None:
        super().__init__(settings, data)
        self.contents = free_codes(data.count, settings.content_width)
        self.domains = free_codes(data.classes, settings.domain_width)
        self.domain_encoder = code_encoder(settings.encoder, settings.size, settings.domain_width)
        widths = (settings.content_width, settings.domain_width)
        self.decoder = Generator(settings.size, settings.decoder, *widths)
        self.stage_length, self.first_stage = ((settings.steps or 0) + 1) // 2, True

    def build_encoder(self) -> CodeEncoder:
        return code_encoder(self.settings.encoder, self.settings.size, self.settings.content_width)

    def prepare(self) -> None:
        self.distance = Perceptual(self.settings.distance)
        if self.settings.pretrained:
            for encoder in (self.encoder, self.domain_encoder):
                encoder.start_from_imagenet(self.settings.encoder)

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return self.two_optimizers(
            [self.decoder, self.encoder, self.domain_encoder], [self.contents, self.domains]
        )

    def learning_rate_scale(self, step: int) -> float:
        stage, step = divmod(step, self.stage_length)
        fall = learning_rate_scale(
            step, replace(self.settings, steps=self.stage_length), self.data.count
        )
        return _LAST_RATE + ((_SECOND_RATE if stage else 1) - _LAST_RATE) * fall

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
