"""Pairs of a clean image and a copy with one transformation: the probes of the paper's Fig. 1."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Generator, Tensor

from stlkit.errors import InputError, unknown
from stlkit.transforms import colour, sampling, spatial
from stlkit.transforms.labels import unchanged
from stlkit.transforms.own import Function, apply_own, is_own, named, plain_name

TYPES = ("crop", "brightness", "contrast", "saturation", "hue")
RANGES = {
    "crop": sampling.CROP_AREA,
    "brightness": sampling.JITTER_FACTOR,
    "contrast": sampling.JITTER_FACTOR,
    "saturation": sampling.JITTER_FACTOR,
    "hue": sampling.JITTER_TURNS,
}
Types = Sequence[str | Function]


@dataclass(frozen=True)
class Pairs:
    """Clean and transformed images, with the truth about each transformation.

    Attributes:
        before: The clean images, float (N, 3, H, W).
        after: The transformed images.
        types: Each transformation's place in the types.
        intensity: The crop's area, the factor, the hue's signed turns, or an own strength.
        draws: The same, as `Augmentation` would have drawn it.
    """

    before: Tensor
    after: Tensor
    types: Tensor
    intensity: Tensor
    draws: dict[str, Tensor] = field(default_factory=dict)


def type_names(types: Types) -> list[str]:
    """`types` with each function checked and turned into its name."""
    names = [named(each) for each in types]
    for name in names:
        if name not in TYPES and not is_own(name):
            raise unknown("type", name, TYPES)
    if not names or len({plain_name(name) for name in names}) < len(names):
        raise InputError(f"Give one type or more, each under a name of its own; got {names}.")
    return names


def intensity_range(name: str) -> tuple[float, float]:
    return RANGES.get(name, (0.0, 1.0))


def transform(name: str, pixels: Tensor, intensity: Tensor) -> Tensor:
    """One type, at an intensity for each image. A crop is square, and of the centre."""
    if name == "crop":
        side = intensity.sqrt()
        return spatial.resized_crop(pixels, torch.stack([(1 - side) / 2] * 2 + [side] * 2, dim=1))
    if is_own(name):
        return apply_own(name, pixels, intensity)
    return getattr(colour, name)(pixels, intensity)


def single_draws(
    count: int, size: int, generator: Generator | None, names: Sequence[str] = TYPES
) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    """For each of `count` images one type, its intensity, and the draws that make just that."""
    types = torch.randint(len(names), (count,), generator=generator)
    intensity = torch.empty(count)
    draws = unchanged(count)
    for name in filter(is_own, names):
        draws[name] = torch.zeros(count)
    for index, name in enumerate(names):
        rows = (types == index).nonzero()[:, 0]
        if name == "crop":
            boxes = draws["crop"][rows] = sampling.crop_boxes(len(rows), size, generator)
            intensity[rows] = boxes[:, 2] * boxes[:, 3]
        else:
            intensity[rows] = sampling.uniform(intensity_range(name), generator, len(rows))
            column = draws[name] if is_own(name) else draws["jitter"][:, TYPES.index(name) - 1]
            column[rows] = intensity[rows]
    return types, intensity, draws


def sample_pairs(
    pixels: Tensor, generator: Generator | None = None, *, types: Types = TYPES
) -> Pairs:
    """Give each image one of the `types`, at any strength of the training range.

    A type is one of ``TYPES``, or a function that passes `check_transformation`.
    """
    names = type_names(types)
    before = pixels / 255 if pixels.dtype == torch.uint8 else pixels
    after = torch.empty_like(before)
    chosen, intensity, draws = single_draws(len(before), before.shape[-1], generator, names)
    for index in chosen.unique().tolist():
        rows = (chosen == index).nonzero()[:, 0]
        if names[index] == "crop":
            after[rows] = spatial.resized_crop(before[rows], draws["crop"][rows])
        else:
            after[rows] = transform(names[index], before[rows], intensity[rows].to(before.device))
    return Pairs(before, after, chosen, intensity, draws)
