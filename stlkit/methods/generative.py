"""What the methods that draw images have in common."""

from dataclasses import replace

import torch
from torch import Generator, Tensor, nn

from stlkit.methods.base import Draws, Method
from stlkit.methods.optimisation import make_optimizer


class Generative(Method):
    """Trains on the clean images."""

    def build_augmentation(self) -> None:
        return None

    def draw(self, count: int, generator: Generator) -> Draws:
        return []

    def views(self, pixels: Tensor, draws: Draws) -> list[Tensor]:
        return [pixels / 255]


class Translator(Generative):
    """Draws from a content code and a domain code, which may come from different images."""

    needs_domains = True

    def translate(self, pixels: Tensor, like: Tensor, labels: Tensor) -> Tensor:
        """The content of `pixels` in the domains of the images `like`, which have `labels`."""
        raise NotImplementedError

    def two_optimizers(
        self, networks: list[nn.Module], codes: list[nn.Module]
    ) -> list[torch.optim.Optimizer]:
        """Free codes are updated far less often than weights, and get a rate of their own."""
        for_codes = replace(self.settings, learning_rate=self.settings.code_learning_rate)
        return [
            make_optimizer([*nn.ModuleList(parts).parameters()], settings)
            for parts, settings in ((networks, self.settings), (codes, for_codes))
        ]


def free_codes(count: int, width: int) -> nn.Embedding:
    """A learnt vector for each of `count` images or domains."""
    return nn.Embedding(count, width, _weight=torch.empty(count, width).uniform_(-0.05, 0.05))
