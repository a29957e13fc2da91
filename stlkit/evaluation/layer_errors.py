"""Is a model equivariant? f(g·x) against g·f(x), at each of its layers."""

import math
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from stlkit.data import Images
from stlkit.data.images import float_batches, some
from stlkit.errors import InputError
from stlkit.evaluation.layers import LEAST_IMAGES, Layers, evenly, listed
from stlkit.evaluation.movements import Change, Origins, moved_places, origins_of, values_at_points
from stlkit.evaluation.places import Grid, find_grids

EXACT = 0.01  # the largest fitted error at which a layer counts as equivariant
_DEEP, _SAMPLED = 32, 12  # of a network with more layers than the first, so many are measured


def error_table(
    layers: Layers, images: Images, changes: dict[str, Change], sample: bool = True
) -> pd.DataFrame:
    """What `stlkit.equivariance_error` returns."""
    if len(images) < LEAST_IMAGES:
        raise InputError(f"Distances need {LEAST_IMAGES} images or more; got {len(images)}.")
    images = some(images, min(512, max(64, 2**21 // images.size**2)))
    batches = list(float_batches(images, device=layers.device))
    tests = {name: g if has_effect(name, g, batches) else None for name, g in changes.items()}

    is_sampled = sample and len(layers.inner) > _DEEP
    measured = evenly(layers.inner, _SAMPLED) if is_sampled else layers.inner
    rows = _rows(layers, measured + layers.final, batches, tests)
    if skipped := _before_first_breaks(pd.DataFrame(rows), layers.inner + layers.final):
        rows += _rows(layers, skipped, batches, tests)
    depths = {name: depth for depth, name in enumerate(layers.shapes)}
    table = pd.DataFrame(sorted(rows, key=lambda row: depths[row.layer]))
    _note_doubts(layers, table)
    return table.drop(columns="doubt")


def has_effect(name: str, change: Change, batches: list[Tensor]) -> bool:
    """Whether a change alters any image. One that cannot be measured is refused."""
    once, *again = (change(batches[0].clone()) for _ in range(3))
    if once.shape != batches[0].shape:
        raise InputError(f"{name} must return images of the shape that it was given.")
    if not all(once.allclose(each, atol=1e-4) for each in again):
        raise InputError(f"{name} is random. Pass a function that always does the same.")
    return any((change(x.clone()) - x).abs().max() > 0.5 / 255 for x in batches)


class _Row(NamedTuple):
    layer: str
    transformation: str
    change: float = math.nan
    error: float = math.nan
    fitted: float = math.nan
    doubt: str = ""  # one of `_DOUBTS`


_DOUBTS = {
    "alike": "No distance is given at {}: the outputs are the same for all images, or not finite.",
    "places": "No error is given at {}: the places could not be matched with the image's.",
    "samples": "No fitted error is given at {}: the images are too few for so many channels.",
    "border": "The error at {} may be the border's doing, since every place there sees the "
    "image's border. A larger size may tell.",
}


def _note_doubts(layers: Layers, table: pd.DataFrame) -> None:
    # The border is in doubt only where it might be what first breaks equivariance.
    first_breaks = table[table["fitted"] > EXACT].groupby("transformation").head(1)
    for doubt, message in _DOUBTS.items():
        rows = first_breaks if doubt == "border" else table
        if names := list(rows.loc[rows["doubt"] == doubt, "layer"].unique()):
            layers.note(message.format(listed(names)))
    if layers.dtype.itemsize < 4:
        layers.note("Rounding to 16 bits can pass for an error. Pass model.float().")


def _before_first_breaks(table: pd.DataFrame, names: list[str]) -> list[str]:
    """The layers that were skipped between each type's first break and the exact one before."""
    skipped: set[str] = set()
    for _, rows in table.dropna(subset="fitted").groupby("transformation"):
        start = 0
        for layer, fitted in zip(rows["layer"], rows["fitted"]):
            if fitted > EXACT:
                skipped.update(names[start : names.index(layer)])
                break
            start = names.index(layer)
    return [name for name in names if name in skipped - set(table["layer"])]


def _rows(
    layers: Layers, names: list[str], batches: list[Tensor], changes: dict[str, Change | None]
) -> list[_Row]:
    grids, rows = find_grids(layers, names), []
    most_places = min(64, 2**14 // sum(map(len, batches)))
    for kind, change in changes.items():
        if change is None:
            rows += [_Row(name, kind) for name in names]
            continue
        origins = origins_of(change, batches[0])
        places = {name: _Places(grids[name], origins, most_places) for name in names}
        for name, samples in _samples(layers, places, batches, change).items():
            rows.append(_compared(_Row(name, kind, doubt=places[name].doubt), *samples))
    return rows


class _Places:
    """The places at which a layer is scored, and where g·f(x) takes each from."""

    def __init__(self, grid: Grid, origins: Origins | None, most: int) -> None:
        self.grid, self.most, self.doubt = grid, most, ""
        self.targets: Tensor | None = None  # all of them
        self.sources: Tensor | None = None  # they stay where they are
        if origins is None:
            return
        if grid.side == 1:
            self.doubt = "" if origins.keep_the_border() else "border"
            return
        # What happens near the border depends on the padding, unless the border stays the border.
        margins = [0] if origins.keep_the_border() else [grid.margin, grid.side // 4, 0]
        for margin in margins if grid.side else []:
            targets, sources = moved_places(grid, origins, margin)
            if len(targets):
                self.targets, self.sources = targets, sources
                self.doubt = "border" if margin < margins[0] else ""
                return
        self.doubt = "places"

    def unmoved(self, output: Tensor) -> Tensor:
        """A layer's output at the places, as (N, places, C)."""
        rows = self.grid.as_map(output).flatten(2).mT
        targets = torch.arange(rows.shape[1]) if self.targets is None else self.targets
        return rows[:, self._some(targets).to(rows.device)].cpu()

    def moved(self, output: Tensor) -> Tensor:
        if self.sources is None:
            return self.unmoved(output)
        return values_at_points(self.grid.as_map(output), self._some(self.sources)).cpu()

    def _some(self, places: Tensor) -> Tensor:
        order = torch.randperm(len(places), generator=torch.Generator().manual_seed(0))
        return places[order[: self.most]]


def _samples(
    layers: Layers, places: dict[str, _Places], batches: list[Tensor], change: Change
) -> dict[str, tuple[Tensor, ...]]:
    """For each layer, f(x), g·f(x) and f(g·x) at its places."""
    parts: dict[str, list[tuple[Tensor, ...]]] = {name: [] for name in places}
    for x in batches:
        clean = layers.read(x, places, lambda n, y: (places[n].unmoved(y), places[n].moved(y)))
        changed = layers.read(change(x.clone()), places, lambda n, y: places[n].unmoved(y))
        for name in places:
            parts[name].append((*clean[name], changed[name]))
    return {name: tuple(map(torch.cat, zip(*parts.pop(name)))) for name in places}


def _length(differences: Tensor) -> float:
    return float(differences.flatten(1).norm(dim=1).mean())


def _compared(row: _Row, before: Tensor, moved: Tensor, after: Tensor) -> _Row:
    unit = _length(before - before.roll(1, 0))
    if not (unit > 1e-4 * _length(before) and after.isfinite().all()):  # less is rounding
        return row._replace(doubt="alike")
    row = row._replace(change=_length(after - before) / unit)
    if row.doubt == "places":
        return row
    error = _length(after - moved) / unit
    left, unseen = (length / unit for length in _fit(moved.double(), after.double()))
    fitted = min(left, error)  # the identity is a matrix too
    # Directions that the fit never saw can leave up to twice their length, even in an exact layer.
    if fitted > EXACT and left < 2 * unseen:
        return row._replace(error=error, doubt="samples")
    return row._replace(error=error, fitted=fitted)


def _fit(moved: Tensor, after: Tensor) -> tuple[float, float]:
    """Fit a matrix from g·f(x) to f(g·x) on half of the images.

    For the other half, return the error that is left, and how much of g·f(x) lies in directions
    that the first half did not span.
    """
    half = len(moved) // 2
    both = torch.cat([moved, after - moved], dim=2)
    both -= both[:half].mean((0, 1))
    targets, truth = both[:half].flatten(0, 1), both[half:]
    channels = moved.shape[2]
    known, asked = targets[:, :channels], truth[..., :channels]
    if len(known) < channels:  # n samples span n directions, however many the channels are
        basis = torch.linalg.qr(known.T).Q
        known, asked = known @ basis, asked @ basis
    gram = known.T @ known
    gram += (1e-9 * gram.diag().mean() + 1e-30) * torch.eye(len(gram))
    unseen, left = (truth - asked @ torch.linalg.solve(gram, known.T @ targets)).chunk(2, dim=2)
    return _length(left), _length(unseen)
