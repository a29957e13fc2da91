"""What the training loop asks of a method, and what the methods of each paper share."""

from collections.abc import Set
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import torch
from torch import Generator, Tensor, nn

from stlkit.data.images import Images, Summary
from stlkit.data.samplers import PLACE, PairBatches, Sampler, grouped_batches, shuffled_batches
from stlkit.losses.stl import Terms
from stlkit.methods import recipes
from stlkit.methods.bases import BASES, Base
from stlkit.methods.optimizers import learning_rate_scale
from stlkit.networks.backbones import encoder_option
from stlkit.networks.encoders import FeatureEncoder
from stlkit.support.settings import Option, Recipe, Settings, flag, names, number, one_of, text
from stlkit.transforms import Augmentation
from stlkit.transforms.own import checked
from stlkit.transforms.table import PAPER_CHAIN

Draws = list[dict[str, Tensor]]  # the transformations' parameters, for each view


@dataclass
class Batch:
    """This process's share of a step, on the device."""

    views: list[Tensor]
    draws: Draws
    indices: Tensor  # each image's place in the data set; (N, 2) where the data supplies pairs
    labels: Tensor  # -1 where there is none


def transformations(*default: str) -> Option:
    """A list of names from the table of transformations, and of a reader's functions."""

    def check(name: str, value: Any) -> tuple[Any, ...]:
        return tuple(checked(link) for link in names().check(name, value))

    return Option(default, check)


class Method(nn.Module):
    """The base class of every method, and of one of your own.

    Write `forward`, and `build` if you need more networks than ``self.encoder``. Keep any other
    state that changes in buffers, and a run then resumes exactly.

    Attributes:
        options: The method's own settings and their defaults, such as ``{"margin": 0.5}``. They
            become keywords of `train`, and attributes of ``self.settings``.
        aligned: Whether rows 0 and 1, 2 and 3, ... share their transformations.
        encoder: Maps float images in [0, 1] to features (N, ``encoder.width``).
    """

    options: dict[str, Any] = {}
    fixed_options: Set[str] = frozenset()  # stored with a run, but not for a reader to set
    recipe: Recipe = recipes.STL_PAPER
    presets: dict[str, dict[str, Any]] = {}

    two_views = True  # or else it gets the clean images
    aligned = False
    other_targets: Set[str] = frozenset()  # that need not be among the transformations
    on_a_base = False  # whether SimCLR, BYOL, SimSiam or Barlow Twins scores its `pairs`
    needs_domains = False  # whether every image must have a label
    grouped = False  # whether a batch is made of groups of images, each from one domain
    stages = 1  # each lasts the settings' epochs, and may leave some weights unused
    loss_scale = 2.0**12  # where fp16's scaling starts; each overflow costs a step

    def __init__(self, settings: Settings, data: Summary) -> None:
        super().__init__()
        self.settings = settings
        self.data = data
        self.base = BASES[settings.base](settings) if self.on_a_base else Base(settings)
        self.augmentation = self.build_augmentation()
        self.encoder = self.build_encoder()
        self.build()
        self.base.equip(self)

    def build(self) -> None:
        """Add the method's other networks, as attributes. They are trained and saved."""

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        """Return the loss terms, and features of the batch (N, d) to be watched for collapse.

        ``batch.views`` holds two views, as floats in [0, 1]. ``batch.labels`` has each image's
        label or -1, and ``batch.indices`` its place in the data. The terms are scalars by name:
        ``"loss"`` is minimised, and all go into the run's history.
        """
        raise NotImplementedError

    def after_step(self, step: int) -> None:
        """Called after each update: the place for a moving average."""
        self.base.after_step(self, step)

    def before_step(self, step: int) -> None:
        """The place to switch stages."""

    @classmethod
    def shared_options(cls) -> dict[str, Option]:
        options = {"encoder": encoder_option("resnet18"), "pretrained": flag(False)}
        if cls.two_views:
            options["transformations"] = transformations(*PAPER_CHAIN)
        if cls.two_views and not cls.grouped:
            options.update(pairs=text(""), pair_period=number(0.0))
            options["pair_starts"] = one_of("shared", "own")
        if cls.on_a_base:
            options["base"] = one_of(*BASES)
        return options

    @classmethod
    def check(cls, settings: Settings) -> None:
        """Refuse settings that do not fit together."""

    def build_encoder(self) -> Any:
        """What `Run.encode` calls: a module with a `backbone` and the `width` of its output."""
        settings = self.settings
        return FeatureEncoder(settings.as_given("encoder"), settings.size, settings.pretrained)

    def build_augmentation(self) -> Any:
        return Augmentation(self.settings.as_given("transformations")) if self.two_views else None

    def prepare(self) -> None:
        """Fetch the outside weights that training needs. A run that is only loaded needs none."""
        if self.settings.pretrained:
            self.encoder.load_pretrained()
            self.base.follow_encoder(self)

    def sampler(self, images: Images) -> Sampler:
        batch_size, seed = self.settings.batch_size, self.settings.seed
        if factor := getattr(self.settings, "pairs", ""):
            period, starts = self.settings.pair_period, self.settings.pair_starts
            return PairBatches(images, factor, period, batch_size, seed, starts)
        if self.grouped and images.labels is not None:
            per_domain = self.settings.images_per_domain
            return grouped_batches(images.labels, batch_size // per_domain, per_domain, seed)
        return shuffled_batches(len(images), batch_size, seed)

    def draw(self, count: int, generator: Generator) -> Draws:
        """The randomness of a step, with one row per image."""
        if not self.two_views:
            return []
        size, aligned = self.settings.size, self.aligned
        return [self.augmentation.sample(count, size, generator, aligned=aligned) for _ in range(2)]

    def views(self, pixels: Tensor, draws: Draws) -> list[Tensor]:
        if not self.two_views:
            return [pixels / 255]
        sources = pixels.unbind(1) if pixels.ndim == 5 else [pixels]  # pairs come as (N, 2, ...)
        return [
            self.augmentation.apply(source, {name: view[name] for name in view if name != PLACE})
            for source, view in zip(cycle(sources), draws)
        ]

    def optimizers(self) -> list[torch.optim.Optimizer]:
        """All step after one backward pass; `detach` keeps rival objectives apart."""
        return self.base.optimizers(self)

    def learning_rate_scale(self, step: int) -> float:
        return learning_rate_scale(step, self.settings, self.data.count)


TARGETS = transformations("crop", "jitter")


def labelled(settings: Settings) -> list[str]:
    """The targets that are links of the chain, in its order."""
    return [name for name in settings.transformations if name in settings.targets]
