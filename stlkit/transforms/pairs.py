"""Pairs of a clean image and a copy with one transformation, which may be a reader's own."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Generator, Tensor

from stlkit.errors import InputError
from stlkit.transforms.labels import Drawn, unchanged
from stlkit.transforms.own import Kind, checked, plain_name, stored_name
from stlkit.transforms.table import JITTER_PARTS, TYPES, look_up

Types = Sequence[Kind]

_ROUNDING = 1e-4


@dataclass(frozen=True)
class Pairs:
    """Clean and transformed images, with the truth about each transformation.

    Attributes:
        before: The clean images, float (N, 3, H, W).
        after: The transformed images.
        types: Each transformation's place in the types.
        intensity: Each one's strength, such as a crop's area, a factor or the hue's signed turns.
            It is 1 for a type that has none.
        draws: The same, as `Augmentation` would have drawn it.
    """

    before: Tensor
    after: Tensor
    types: Tensor
    intensity: Tensor
    draws: dict[str, Tensor] = field(default_factory=dict)


def checked_types(types: Types) -> list[Kind]:
    kinds = [checked(kind) for kind in types]
    names = [plain_name(kind) for kind in kinds]
    if not names or len(set(names)) < len(names):
        raise InputError(f"Give one type or more, each under a name of its own; got {names}.")
    return kinds


def types_in(chain: Types) -> list[Kind]:
    """The links of a chain, with its jitter taken apart."""
    kinds: list[Kind] = []
    for link in chain:
        kinds += JITTER_PARTS if link == "jitter" else [link]
    return list(dict.fromkeys(kinds))


def with_jitter_parts(draws: Drawn) -> dict[str, Tensor]:
    """The draws, and each column of their jitter under its own name too."""
    return {**dict(zip(JITTER_PARTS, draws["jitter"].T)), **draws}


def single_draws(
    count: int, size: int, generator: Generator | None, names: Sequence[str] = TYPES
) -> tuple[Tensor, dict[str, Tensor]]:
    """For each of `count` images one type, and the draws that make just that.

    The parts of the jitter are drawn into its columns. A type that has no neutral parameters, such
    as AugMix, has zeros for the other images.
    """
    types = torch.randint(len(names), (count,), generator=generator)
    draws = unchanged(count)
    for index, name in enumerate(names):
        rows, transformation = types == index, look_up(name)
        drawn = transformation.draw(int(rows.sum()), size, generator)
        if transformation.neutral is None:
            draws[name] = drawn.new_zeros(count, *drawn.shape[1:])
        elif name not in with_jitter_parts(draws):
            draws |= unchanged(count, [name])
        column = with_jitter_parts(draws)[name]
        column[rows] = drawn.to(column.dtype)
    return types, draws


def sample_pairs(
    pixels: Tensor, generator: Generator | None = None, *, types: Types = TYPES
) -> Pairs:
    """Give each image one of the `types`, at any strength of the training range.

    A type is the name of any transformation, or a function that passes `check_transformation`.
    """
    kinds = checked_types(types)
    names = [stored_name(kind) for kind in kinds]
    before = pixels / 255 if pixels.dtype == torch.uint8 else pixels
    after, intensity = torch.empty_like(before), torch.empty(len(before))
    chosen, draws = single_draws(len(before), before.shape[-1], generator, names)
    for index in chosen.unique().tolist():
        rows, transformation = (chosen == index).nonzero()[:, 0], look_up(kinds[index])
        parameters = with_jitter_parts(draws)[names[index]][rows]
        after[rows] = transformation.apply(before[rows], parameters.to(before.device))
        intensity[rows] = transformation.strength(parameters)
    # Saturating a grey image changes only its rounding, from which a probe could read the strength.
    is_idle = (after - before).abs().amax((1, 2, 3), keepdim=True) < _ROUNDING
    return Pairs(before, torch.where(is_idle, before, after), chosen, intensity, draws)
