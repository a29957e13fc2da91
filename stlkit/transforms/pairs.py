"""Pairs of a clean image and a copy with one transformation: the probes of the paper's Fig. 1."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from stlkit.transforms import colour, sampling, spatial
from stlkit.transforms.labels import unchanged

TYPES = ("crop", "brightness", "contrast", "saturation", "hue")
RANGES = (sampling.CROP_AREA, *[sampling.JITTER_FACTOR] * 3, sampling.JITTER_TURNS)


@dataclass(frozen=True)
class Pairs:
    """Clean and transformed images, with the truth about each transformation.

    Attributes:
        before: The clean images, float (N, 3, H, W).
        after: The transformed images.
        types: Each transformation's place in ``TYPES``.
        intensity: The crop's area, the factor, or the hue's signed turns.
        draws: The same, as `Augmentation` would have drawn it.
    """

    before: Tensor
    after: Tensor
    types: Tensor
    intensity: Tensor
    draws: dict[str, Tensor] = field(default_factory=dict)


def sample_pairs(pixels: Tensor, generator: torch.Generator | None = None) -> Pairs:
    """Give each image one of the five types, at any strength of the training range."""
    before = pixels / 255 if pixels.dtype == torch.uint8 else pixels
    after = torch.empty_like(before)
    types = torch.randint(len(TYPES), (len(before),), generator=generator)
    intensity, draws = torch.empty(len(before)), unchanged(len(before))
    for index, name in enumerate(TYPES):
        rows = (types == index).nonzero()[:, 0]
        if len(rows) == 0:
            continue
        if name == "crop":
            boxes = sampling.crop_boxes(len(rows), before.shape[-1], generator)
            intensity[rows] = boxes[:, 2] * boxes[:, 3]
            draws["crop"][rows] = boxes
            after[rows] = spatial.resized_crop(before[rows], boxes)
        else:
            intensity[rows] = sampling.uniform(RANGES[index], generator, len(rows))
            draws["jitter"][rows, index - 1] = intensity[rows]
            after[rows] = getattr(colour, name)(before[rows], intensity[rows])
    return Pairs(before, after, types, intensity, draws)
