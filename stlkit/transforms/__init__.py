"""Transformations in two halves: sample parameters, then apply them to a batch."""

from stlkit.transforms.augmentation import Augmentation
from stlkit.transforms.colour import brightness, contrast, grey, hue, saturation
from stlkit.transforms.labels import relative_labels
from stlkit.transforms.one_of import STUDIED, OneOf
from stlkit.transforms.own import check_transformation
from stlkit.transforms.pairs import TYPES, Pairs, sample_pairs
from stlkit.transforms.spatial import blur, resized_crop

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
