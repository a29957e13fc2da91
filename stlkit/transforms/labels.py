"""The labels that STL's rivals are given, made from the parameters of the views."""

from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor

from stlkit.errors import InputError
from stlkit.transforms.table import PAPER_CHAIN, look_up

Drawn = Mapping[str, Tensor]  # the transformations' parameters for one view
MIRRORS = {"flip": 1, "horizontal_flip": 1, "vertical_flip": 0}  # the column of a crop's label


def unchanged(count: int, names: Iterable[str] = PAPER_CHAIN) -> dict[str, Tensor]:
    """The draws of clean images."""
    return {
        name: torch.tensor([look_up(name).neutral]).repeat_interleave(count, 0) for name in names
    }


def label_of(name: str, parameters: Tensor, size: int) -> Tensor:
    label = look_up(name).label
    if label is None:
        raise InputError(
            f"This method learns from a label for each target, and {name} has none: it mixes "
            "random chains of operations, which no short vector describes. Use stl, which needs "
            "no labels, or give targets without it."
        )
    return label(parameters.float(), size)


def label_width(name: str) -> int:
    size = 32  # any will do
    return label_of(name, look_up(name).draw(1, size, torch.Generator()), size).shape[1]


def labels(draws: Drawn, targets: Sequence[str], size: int) -> dict[str, Tensor]:
    """The label a of one view: for each target, a row for each image."""
    return {name: label_of(name, draws[name], size) for name in targets}


def relative_labels(
    first: Drawn, second: Drawn, targets: Sequence[str], size: int
) -> dict[str, Tensor]:
    """The label δ = a₁ - a₂ of two views, which is zero if they were made alike.

    Left and right are those of the first view, so its flip changes the sign of the crops' column
    difference. The label of the flip itself is 1 if only one of the views is flipped, and that of
    ``rot90`` names the turn between them.

    Args:
        first: The first views' draws, from `Augmentation.sample`.
        second: The second views'.
        targets: The links to label. Each gets a tensor with a row for each image.
        size: The images' side in pixels.
    """
    before, after = labels(first, targets, size), labels(second, targets, size)
    relative = {name: before[name] - after[name] for name in targets}
    for mirror, column in MIRRORS.items():
        if "crop" in relative and mirror in first:
            relative["crop"][:, column] *= 1 - 2 * first[mirror].float()
        if mirror in relative:
            relative[mirror] = relative[mirror].abs()
    if "rot90" in relative:
        relative["rot90"] = label_of("rot90", (first["rot90"] - second["rot90"]) % 4, size)
    return relative
