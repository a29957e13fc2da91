"""Transformations in two halves: sample parameters, then apply them to a batch."""

from stlkit.transforms.augmentation import Augmentation, OneOf
from stlkit.transforms.labels import relative_labels
from stlkit.transforms.operations import (
    blur,
    brightness,
    contrast,
    grey,
    hue,
    resized_crop,
    saturation,
)
from stlkit.transforms.own import check_transformation
from stlkit.transforms.pairs import Pairs, sample_pairs
from stlkit.transforms.table import STUDIED, TYPES

__all__ = [
    "STUDIED",
    "TYPES",
    "Augmentation",
    "OneOf",
    "Pairs",
    "blur",
    "brightness",
    "check_transformation",
    "contrast",
    "grey",
    "hue",
    "relative_labels",
    "resized_crop",
    "sample_pairs",
    "saturation",
]
