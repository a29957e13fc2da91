"""What the training loop asks of a method. Most only need `__init__` and `forward`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Generator, Tensor, nn

from stlkit.data import Images
from stlkit.data.images import Summary
from stlkit.methods.optimisation import learning_rate_scale, make_optimizer
from stlkit.methods.samplers import domain_batches, shuffled_batches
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
    needs_domains = False  # whether every image must have a label
    grouped = False  # whether a batch is made of groups of images, each from one domain
    stages = 1  # each lasts the settings' epochs, and may leave some weights unused

    def __init__(self, settings: Settings, data: Summary) -> None:
        super().__init__()
        self.settings, self.data = settings, data
        self.augmentation, self.encoder = self.build_augmentation(), self.build_encoder()

    def build_encoder(self) -> Any:
        """What `Run.encode` calls: a module with a `backbone` and the `width` of its output."""
        return Encoder(self.settings.encoder)

    def prepare(self) -> None:
        """Fetch the outside weights that training needs. A run that is only loaded needs none."""

    def build_augmentation(self) -> Any:
        return Augmentation(self.settings.transformations)

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        """The loss terms, and the batch's features for the collapse monitor."""
        raise NotImplementedError

    def sampler(self, images: Images) -> Callable[[int], Tensor]:
        """A function from the step to the indices of its batch."""
        batch_size, seed = self.settings.batch_size, self.settings.seed
        if self.grouped and images.labels is not None:
            per_domain = self.settings.images_per_domain
            return domain_batches(images.labels, batch_size // per_domain, per_domain, seed)
        return shuffled_batches(len(images), batch_size, seed)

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
