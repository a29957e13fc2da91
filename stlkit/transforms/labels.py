"""The labels of transformations that STL's rivals are given (the paper's App. D)."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from stlkit.transforms.sampling import blur_range

WIDTHS = {"crop": 4, "jitter": 4, "grey": 1, "flip": 1, "blur": 1}
Drawn = Mapping[str, Tensor]  # the transformations' parameters for one view


def labels(draws: Drawn, targets: Sequence[str], size: int) -> dict[str, Tensor]:
    """The label a of one view: for each target, a row for each image.

    A crop is its centre's row and column, its height and its width, as fractions of the image.
    The four jitter values run from -0.5 to 0.5, and are zero for no change. Grey and flip are
    0 or 1, and blur is σ as a fraction of the largest.
    """
    found = {}
    for name in targets:
        rows = draws[name].float()
        if name == "crop":
            found[name] = torch.cat([rows[:, :2] + rows[:, 2:] / 2, rows[:, 2:]], dim=1)
        elif name == "jitter":
            found[name] = torch.cat([(rows[:, :3] - 1) / 0.8, rows[:, 3:4] / 0.2], dim=1)
        else:
            found[name] = rows[:, None] / (blur_range(size)[1] if name == "blur" else 1)
    return found


def relative_labels(
    first: Drawn, second: Drawn, targets: Sequence[str], size: int
) -> dict[str, Tensor]:
    """The label δ = a₁ - a₂ of two views, which is zero if they were made alike.

    Left and right are those of the first view, so its flip changes the sign of the crops' column
    difference. The label of the flip itself is 1 if only one of the views is flipped.

    Args:
        first: The first views' draws, from `Augmentation.sample`.
        second: The second views'.
        targets: The links to label. Each gets a tensor with a row for each image.
        size: The images' side in pixels.
    """
    before, after = labels(first, targets, size), labels(second, targets, size)
    relative = {name: before[name] - after[name] for name in targets}
    if "crop" in relative and "flip" in first:
        relative["crop"][:, 1] *= 1 - 2 * first["flip"].float()
    if "flip" in relative:
        relative["flip"] = relative["flip"].abs()
    return relative


def unchanged(count: int) -> dict[str, Tensor]:
    """The draws of clean images."""
    return {
        "crop": torch.tensor([0.0, 0, 1, 1]).repeat(count, 1),
        "jitter": torch.tensor([1.0, 1, 1, 0, 0, 1, 2, 3]).repeat(count, 1),
        "grey": torch.zeros(count, dtype=torch.bool),
        "flip": torch.zeros(count, dtype=torch.bool),
        "blur": torch.zeros(count),
    }
