"""`equivariance_report`: what any model keeps of each transformation."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.stats import spearmanr
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from torch import Tensor
from torch.nn import functional as F

from stlkit.data import Images
from stlkit.data.images import float_batches
from stlkit.errors import InputError
from stlkit.evaluation.features import Encoder, device_of, features_of
from stlkit.evaluation.layers import LEAST_IMAGES, PIXELS, Layers
from stlkit.evaluation.places import find_grids
from stlkit.support.console import progress_bar, warn
from stlkit.transforms import TYPES, sample_pairs
from stlkit.transforms.own import plain_name
from stlkit.transforms.pairs import Types, checked_types
from stlkit.transforms.table import look_up

_STILL = 0.002  # of the distance between images: a smaller move is rounding
_LEAST_PAIRS = 40
_STEADY_IMAGES = 200  # with 48, a ρ changed by up to 0.6 from one sample of images to the next
_COLUMNS = {
    "moves": "distance moved",
    "type": "type recovered",
    "strength": "strength, Spearman's ρ",
}


@dataclass(frozen=True, repr=False)
class Report:
    """The result of `equivariance_report`. A notebook shows it as its table.

    Attributes:
        table: A row for each transformation. ``moves`` is the mean distance between the features
            before and after, where 1 is that between two different images. ``type`` is the share
            of its pairs that a probe names rightly, and ``strength`` is Spearman's ρ between a
            probe's estimate and the true intensity. ``type, control`` and ``strength, control``
            are the same for probes that were fitted to shuffled answers. A single type has
            none to be told from, and so no ``type`` score. One such as a flip has no ``strength``.
    """

    table: pd.DataFrame

    def __repr__(self) -> str:
        return self.table.round(2).to_string()

    def _repr_html_(self) -> str:
        return self.table.round(2).to_html()

    def figure(self) -> Any:
        """A matplotlib figure of the table."""
        import matplotlib.pyplot as plt

        from stlkit.plots import type_colours

        table, rows = self.table, np.arange(len(self.table))
        size = (7, 1.1 + 0.28 * len(table))
        figure, panels = plt.subplots(1, 3, sharey=True, figsize=size, layout="constrained")
        for axes, (column, label) in zip(panels, _COLUMNS.items()):
            axes.barh(rows, table[column], color=[*type_colours(list(table.index)).values()])
            axes.set_xlabel(label)
            if column != "moves":
                style = {"marker": "D", "facecolor": "white", "edgecolor": "black", "s": 16}
                controls = axes.scatter(table[f"{column}, control"], rows, zorder=3, **style)
                axes.set_xlim(right=1)
        panels[0].set_yticks(rows, table.index, parse_math=False)
        panels[0].invert_yaxis()
        figure.legend([controls], ["control: shuffled answers"], loc="outside lower right")
        return figure


def equivariance_report(
    encoder: Encoder,
    images: Images | torch.Tensor,
    *,
    types: Types = TYPES,
    pairs_per_type: int = 400,
    seed: int = 0,
) -> Report:
    """How far each transformation moves an encoder's features, and what the move gives away.

    Each pair is a clean image and a copy with one transformation, at any strength of its range.
    Forests of randomised trees read the features before and their change. They are fitted on
    half of the images and scored on the others. If the features stay still, the transformation
    counts as unnoticed, even where the stillness itself would give it away.

    Args:
        encoder: A run, or any function from float images (N, 3, H, W) in [0, 1] to vectors.
            Standardise inside the function. Modules are called in evaluation mode, and left as
            they were.
        images: They are passed at their own size. A few hundred are plenty, and fewer than 200
            bring a warning.
        types: Names of transformations, or functions of your own.
        pairs_per_type: On average.
        seed: Chooses the pairs and the probes.
    """
    moves = measure_moves(encoder, images, types, pairs_per_type, seed)
    if len(images) < _STEADY_IMAGES:
        warn(
            f"With only {len(images)} images, a low score may mean that the probes had too few to "
            f"learn from. Use {_STEADY_IMAGES} or more before you conclude that something is lost."
        )
    return Report(score_moves(moves, seed))


class Moves(NamedTuple):
    names: Types
    clean: np.ndarray  # the features of each image
    after: np.ndarray  # those of each transformed copy; the rest also has a row for each copy
    owner: np.ndarray  # its image's row in `clean`
    kind: np.ndarray
    intensity: np.ndarray


def measure_moves(
    encoder: Encoder,
    images: Images | torch.Tensor,
    types: Types = TYPES,
    pairs_per_type: int = 400,
    seed: int = 0,
) -> Moves:
    names, generator = checked_types(types), torch.Generator().manual_seed(seed)
    if len(images) < LEAST_IMAGES or pairs_per_type < _LEAST_PAIRS:
        raise InputError(
            f"A report needs {LEAST_IMAGES} images and {_LEAST_PAIRS} pairs_per_type, or more; "
            f"got {len(images)} and {pairs_per_type}."
        )
    count = pairs_per_type * len(names)
    pixels = images.pixels if isinstance(images, Images) else images
    pixels = pixels[torch.randperm(len(pixels), generator=generator)[:count]]
    clean, owner = features_of(encoder, pixels), np.arange(count) % len(pixels)
    if not np.ptp(clean, axis=0).any():
        raise InputError("The encoder gives all these images the same features, so none can move.")

    parts = []
    with progress_bar(total=count, desc="transforming", delay=10, leave=False) as bar:
        for rows in torch.from_numpy(owner).split(256):
            for batch in float_batches(pixels[rows], device=device_of(encoder)):
                pairs = sample_pairs(batch, generator, types=names)
                parts.append((features_of(encoder, pairs.after), pairs.types, pairs.intensity))
                bar.update(len(batch))
    after, kind, intensity = (np.concatenate(column) for column in zip(*parts))
    return Moves(names, clean, after, owner, kind, intensity)


def score_moves(moves: Moves, seed: int = 0) -> pd.DataFrame:
    names, clean, after, owner, kind, intensity = moves
    apart = np.linalg.norm(clean - np.roll(clean, 1, axis=0), axis=1).mean()
    change = (after - clean[owner]) / max(apart, 1e-30)
    length = np.linalg.norm(change, axis=1)
    moved, fit = length > _STILL, owner % 2 == 0
    direction = moved[:, None] * change / length.clip(_STILL)[:, None]
    seen = np.c_[_few(direction, 48, fit), length * moved, _few(clean[owner], 8, fit)]

    scores = {"moves": [length[kind == index].mean() for index in range(len(names))]}
    cases: dict[str, Any] = {"": np.asarray, ", control": np.random.default_rng(seed).permutation}
    for suffix, answers in cases.items():
        forest = ExtraTreesClassifier(60, random_state=seed).fit(seen[fit], answers(kind[fit]))
        right = (forest.predict(seen) == kind) & moved
        scores["type" + suffix], scores["strength" + suffix] = [], []
        for index in range(len(names)):
            known, asked = fit & (kind == index), ~fit & (kind == index)
            forest = ExtraTreesRegressor(60, max_features=0.3, random_state=seed)
            guess = forest.fit(seen[known], answers(intensity[known])).predict(seen[asked])
            guess[~moved[asked]] = intensity[known].mean()
            scores["type" + suffix].append(right[asked].mean() if len(names) > 1 else np.nan)
            order = spearmanr(guess, intensity[asked])[0] if np.ptp(guess) else 0.0
            if not look_up(names[index]).bounds:
                order = np.nan
            scores["strength" + suffix].append(order)
    rows = pd.Index([plain_name(name) for name in names], name="transformation")
    return pd.DataFrame(scores, rows)


def _few(vectors: np.ndarray, count: int, fit: np.ndarray) -> np.ndarray:
    """Their first principal components, if there are more than `count`."""
    if vectors.shape[1] <= count:
        return vectors
    with np.errstate(invalid="ignore"):  # features that never move have no variance to share out
        return PCA(min(count, fit.sum()), random_state=0).fit(vectors[fit]).transform(vectors)


_THUMBNAIL, _ARRANGED_CHANNELS, _MOST_CHANNELS = 4, 8, 4096


def _summaries(maps: Tensor) -> list[Tensor]:
    """Each channel's mean; and for a map, a thumbnail of a few mixtures of its channels."""
    maps = maps[:, :: math.ceil(maps.shape[1] / _MOST_CHANNELS)]
    means = maps.mean((2, 3)).cpu()
    if maps.shape[2] == 1:
        return [means]
    if maps.shape[1] > _ARRANGED_CHANNELS:
        shape, generator = (_ARRANGED_CHANNELS, maps.shape[1]), torch.Generator().manual_seed(0)
        mixing = torch.randn(shape, generator=generator).to(maps)
        maps = torch.einsum("kc,nchw->nkhw", mixing, maps)
    side = min(_THUMBNAIL, maps.shape[2])
    return [means, F.adaptive_avg_pool2d(maps.cpu(), side).flatten(1)]  # MPS cannot pool it


def layer_table(
    layers: Layers, names: list[str], images: Images, pairs_per_type: int, types: Types = TYPES
) -> pd.DataFrame:
    """The columns of a `Report` for the pixels and these layers, by ``layer`` and type."""
    grids, widths = find_grids(layers, names), {}

    def side_by_side(pixels: Tensor) -> Tensor:
        found = {PIXELS: _summaries(pixels)}
        found |= layers.read(pixels, names, lambda name, y: _summaries(grids[name].as_map(y)))
        widths.update({name: [part.shape[1] for part in parts] for name, parts in found.items()})
        return torch.cat([part for parts in found.values() for part in parts], dim=1)

    moves = measure_moves(side_by_side, images, types, pairs_per_type)
    tables, start = {}, 0
    for layer, parts in widths.items():
        scores = []
        for width in parts:
            columns = slice(start, start + width)
            here = moves._replace(clean=moves.clean[:, columns], after=moves.after[:, columns])
            scores.append(score_moves(here))
            start += width
        # A layer keeps what either summary shows. The controls get the same two chances.
        tables[layer] = pd.concat(scores).groupby(level=0, sort=False).max()
    return pd.concat(tables, names=["layer"]).reset_index()
