"""The transformations g of `equivariance_error`, and how each moves the places of a map."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from stlkit.errors import InputError
from stlkit.evaluation.places import Grid
from stlkit.transforms.own import checked
from stlkit.transforms.table import look_up

Change = Callable[[Tensor], Tensor]
MOVEMENTS = ("rot90", "flip", "shift")  # a report has their errors, and does not probe them


def has_strength(kind: Any) -> bool:
    """A function has one if its second argument has no default, or is called `strength`."""
    if not callable(kind):
        return kind not in MOVEMENTS and look_up(kind).bounds is not None
    try:
        second = [*inspect.signature(kind).parameters.values()][1]
    except (IndexError, ValueError):  # torch's own functions show no signature
        return False
    is_required = second.default is second.empty and second.kind != second.VAR_KEYWORD
    return is_required or second.name == "strength"


def changes_of(types: Sequence[Any]) -> dict[str, Change]:
    """Each type under its name, as a function of the images alone."""
    changes = {}
    for kind in [types] if isinstance(types, str) else types:
        name = getattr(getattr(kind, "func", kind), "__name__", str(kind))  # a partial has a func
        if name in changes:
            raise InputError(f"Two of the types are named {name}. Define each with def.")
        if callable(kind) and not has_strength(kind):
            changes[name] = kind
        else:
            changes[name] = look_up(checked(kind)).as_example
    if not changes:
        raise InputError("Give one type or more, such as types=['rot90'].")
    return changes


class Origins(NamedTuple):
    """Where each pixel of a transformed image came from."""

    points: Tensor  # (1, 2, H, W): across and down, in pixels from the middle of the image
    is_inside: Tensor  # (1, 1, H, W): whether it came from the image at all, and is no fill

    def keep_the_border(self) -> bool:
        """Whether the outermost pixels stay outermost, as in a quarter turn but not in a shift."""
        outermost = self.points.abs().amax(1)[0] > self.points.shape[-1] / 2 - 1
        edges = torch.cat([outermost[[0, -1]], outermost.T[[0, -1]]])
        return bool(edges.all() and self.is_inside.all())


def origins_of(change: Change, images: Tensor) -> Origins | None:
    """None if it does not move pixels. One that does so also moves an image of coordinates."""
    size = images.shape[-1]
    axis = (torch.arange(size, device=images.device) + 0.5) / size
    across, down = torch.meshgrid(axis, axis, indexing="xy")
    black = torch.zeros_like(images[:1])
    points = (change(torch.stack([across, down, black[0, 0]])[None])[:, :2] - 0.5) * size
    is_inside = (change(black + 1) - change(black))[:, :1] > 0.99
    changed = change(images.clone())
    fetched = values_at_points(images, points[0].flatten(1).T).mT.reshape_as(images)
    missed = ((fetched - changed) * is_inside).abs().sum()
    if missed < 0.25 * ((images - changed) * is_inside).abs().sum():
        return Origins(points.cpu(), is_inside.cpu())
    return None


def values_at_points(maps: Tensor, points: Tensor) -> Tensor:
    """The maps (N, C, H, W) at points (P, 2), given in places from the middle, as (N, P, C)."""
    side = maps.shape[-1]
    points = points.to(maps.device).clamp(-(side - 1) / 2, (side - 1) / 2)
    grid = (2 * points / side).expand(len(maps), 1, -1, -1)
    return F.grid_sample(maps, grid, align_corners=False)[:, :, 0].mT


def moved_places(grid: Grid, origins: Origins, margin: int) -> tuple[Tensor, Tensor]:
    """The places that lie inside a margin both before and after, and where each came from."""
    axis = torch.arange(grid.side) - (grid.side - 1) / 2
    places = torch.cartesian_prod(axis, axis).flip(1)  # row by row, as (across, down)
    reach, pixels = (grid.side - 1) / 2 - margin, places * grid.spacing
    was_inside = origins.points.abs().amax(1, keepdim=True) < reach * grid.spacing + 0.51
    usable = values_at_points((origins.is_inside & was_inside).float(), pixels).flatten() > 0.99
    usable &= places.abs().amax(1) <= reach
    usable &= pixels.abs().amax(1) < origins.points.shape[-1] / 2 - 0.49  # over the image
    return usable.nonzero()[:, 0], values_at_points(origins.points, pixels[usable])[
        0
    ] / grid.spacing
