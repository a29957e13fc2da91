"""What the training loop asks of a method. Most only need `__init__` and `forward`."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Generator, Tensor, nn

from stlkit.data import Images
from stlkit.data.images import Summary
from stlkit.methods.optimisation import learning_rate_scale, make_optimizer
from stlkit.methods.samplers import shuffled_batches
from stlkit.networks import Encoder
from stlkit.settings import Settings
from stlkit.transforms import Augmentation

Draws = list[dict[str, Tensor]]  # the transformations' parameters, for each view
Terms = dict[str, Tensor]  # scalars; "loss" is minimised, and all are logged


@dataclass
class Batch:
    """This process's share of a step, on the device."""

    views: list[Tensor]
    draws: Draws
    indices: Tensor  # each image's place in the data set
    labels: Tensor  # -1 where there is none


class Method(nn.Module):
    """The defaults train on two random views of shuffled batches, with one optimiser.

    Every hook depends on the step and the weights alone. That is what lets a run resume
    exactly, so a method keeps any other state in buffers.
    """

    aligned = False  # whether neighbours in the batch form pairs that share their draws

    def __init__(self, settings: Settings, data: Summary) -> None:
        super().__init__()
        self.settings, self.data = settings, data
        self.augmentation = Augmentation(settings.transformations)
        self.encoder = Encoder(settings.encoder)

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        """The loss terms, and the batch's features for the collapse monitor."""
        raise NotImplementedError

    def sampler(self, images: Images) -> Callable[[int], Tensor]:
        """A function from the step to the indices of its batch."""
        return shuffled_batches(len(images), self.settings.batch_size, self.settings.seed)

    def draw(self, count: int, generator: Generator) -> Draws:
        """All the randomness of a step, with one row per image."""
        size, aligned = self.settings.size, self.aligned
        return [self.augmentation.sample(count, size, generator, aligned=aligned) for _ in range(2)]

    def views(self, pixels: Tensor, draws: Draws) -> list[Tensor]:
        return [self.augmentation.apply(pixels, view) for view in draws]

    def optimizers(self) -> list[torch.optim.Optimizer]:
        """All step after one backward pass; `detach` keeps rival objectives apart."""
        return [make_optimizer(list(self.parameters()), self.settings)]

    def learning_rate_scale(self, step: int) -> float:
        return learning_rate_scale(step, self.settings, self.data.count)

    def before_step(self, step: int) -> None:
        """The place to switch stages."""

    def after_step(self, step: int) -> None:
        """The place to update a moving average."""
