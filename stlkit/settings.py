"""Everything that decides what a run learns. The defaults are the STL paper's, for STL-10."""

import math
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from stlkit.errors import InputError, unknown

BASES = ("simclr", "byol", "simsiam", "barlow")
_CHOICES = {
    "base": BASES,
    "encoder": ("tiny", "small", "resnet18", "resnet50", "lord", "dcgan"),
    "optimizer": ("sgd", "adamw", "adam"),
    "schedule": ("cosine", "one_cycle", "thirds", "constant"),
    "negatives": ("domain", "random"),
    "distance": ("vgg16", "resnet18", "simclr"),
}
_LEAST_COUNT = {"seed": 0, "steps": 0, "epochs": 1, "size": 8, "batch_size": 4}
_LEAST_COUNT |= {"content_width": 1, "domain_width": 1, "images_per_domain": 2}
_LEAST_COUNT |= {"predictor_width": 1, "phi_rank": 0, "group_size": 2}
_POSITIVE = ("temperature", "learning_rate", "code_learning_rate")
_NOT_NEGATIVE: tuple[str, ...] = ("inv_weight", "equi_weight", "trans_weight", "weight_decay")
_NOT_NEGATIVE += ("prediction_weight", "redundancy_weight", "teacher_momentum")
_NOT_NEGATIVE += ("trans_temperature", "single_share", "single_weight", "composition_weight")
_WIDTHS = ("projector", "code_layers", "code_projector", "label_layers", "decoder")


@dataclass(frozen=True)
class Settings:
    """A run's settings. Widths list an MLP's layers after its input."""

    method: str
    profile: str
    seed: int = 0

    size: int = 96
    transformations: tuple[str, ...] = ("crop", "jitter", "grey", "flip", "blur")
    targets: tuple[str, ...] = ("crop", "jitter")  # what is labelled, or what a pair shares

    encoder: str = "resnet18"
    projector: tuple[int, ...] = (512, 512, 128)
    code_layers: tuple[int, ...] = (512, 512, 128)
    code_projector: tuple[int, ...] = (512, 512, 128)
    label_layers: tuple[int, ...] = (512, 512)

    base: str = "simclr"
    predictor_width: int = 4096
    teacher_momentum: float = 0.996
    redundancy_weight: float = 0.0051
    temperature: float = 0.2
    inv_weight: float = 1.0
    equi_weight: float = 1.0
    trans_weight: float = 0.2
    prediction_weight: float = 0.5

    batch_size: int = 256
    epochs: int = 200
    steps: int | None = None  # takes the place of `epochs` when given
    optimizer: str = "sgd"
    schedule: str = "cosine"
    learning_rate: float = 0.03
    weight_decay: float = 5e-4

    # Departures from the STL paper's recipe. Zero switches one off.
    phi_rank: int = 0
    code_from_difference: bool = False
    trans_temperature: float = 0.0
    group_size: int = 2
    single_share: float = 0.0
    single_weight: float = 1.0
    composition_weight: float = 0.0

    # Only the ABCD paper's methods read these.
    pretrained: bool = False
    content_width: int = 128
    domain_width: int = 256
    images_per_domain: int = 32
    negatives: str = "domain"
    decoder: tuple[int, ...] = (256, 256, 256, 256, 256, 64)
    distance: str = "vgg16"
    code_learning_rate: float = 3e-3
    frozen_hash: str = ""  # of the encoder on whose code a generator is fitted

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, _checked(field.name, getattr(self, field.name)))

    @property
    def labelled(self) -> list[str]:
        """The targets that are links of the chain, in its order."""
        return [name for name in self.transformations if name in self.targets]


def _is_count(value: Any, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def _checked(name: str, value: Any) -> Any:
    """`value` in the form that JSON gives back, so that stored settings compare equal."""

    def require(holds: bool, what: str) -> None:
        if not holds:
            raise InputError(f"{name} must be {what}; got {value!r}.")

    if name in _CHOICES and value not in _CHOICES[name]:
        raise unknown(name, value, _CHOICES[name])
    if name in _LEAST_COUNT and not (name == "steps" and value is None):
        least = _LEAST_COUNT[name]
        require(_is_count(value, least), f"a whole number of at least {least}")
        return int(value)
    if name in _POSITIVE + _NOT_NEGATIVE:
        require(isinstance(value, Real) and math.isfinite(value), "a number")
        require(value > 0 or name not in _POSITIVE, "positive")
        require(value >= 0, "zero or more")
        require(value <= 1 or name not in ("teacher_momentum", "single_share"), "at most 1")
        return float(value)
    if name in _WIDTHS:
        listed = isinstance(value, list | tuple) and len(value) > 0
        require(listed and all(_is_count(width, 1) for width in value), "a list of layer widths")
        return tuple(map(int, value))
    if name in ("pretrained", "code_from_difference"):
        require(isinstance(value, bool), "True or False")
    if name in ("transformations", "targets"):
        require(isinstance(value, list | tuple), "a list of names, such as ['crop', 'flip']")
        return tuple(value)
    return value
