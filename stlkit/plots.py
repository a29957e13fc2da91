"""What the chapters' figures share: one look, in colour-blind-safe palettes."""

import base64
import html
import io
import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
import torch
from IPython.display import display
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from sklearn.metrics import pairwise_distances
from torch import Tensor

from stlkit.data.embedded import open_photo
from stlkit.data.pictures import square
from stlkit.evaluation.codes import Codes, predicted_intensities, score_codes
from stlkit.transforms.table import TYPES, look_up

__all__ = [
    "COLOURS",
    "PAPERS",
    "LiveCurves",
    "code_maps",
    "example_photos",
    "image_grid",
    "intensity_figure",
    "show",
    "umap_layout",
]


_ORANGE, _SKY, _GREEN, _BLUE = "#E69F00", "#56B4E9", "#009E73", "#0072B2"
_VERMILION, _PINK, _BLACK, _GREY = "#D55E00", "#CC79A7", "#222222", "#999999"

# Each colour has one meaning. The types have Okabe and Ito's, and further methods Paul Tol's.
COLOURS = {
    **{"crop": _BLACK, "brightness": _ORANGE, "contrast": _SKY, "saturation": _GREEN, "hue": _PINK},
    **{"untrained": _GREY, "simclr": _VERMILION, "stl": _BLUE, "stl, sharp": "#332288"},
    **{"augself": "#999933", "equimod": "#882255", "abcd": "#117733", "matched": "#44AA99"},
    **{"lord": "#AA4499", "drnet": "#CC6677", "mlvae": "#DDCC77"},
    **{"loss": "#555555", "inv": _VERMILION, "equi": _BLUE, "trans": "#8C510A"},
}
PAPERS: dict[str, Any] = {"marker": "D", "facecolor": "none", "edgecolor": "#555555", "s": 24}


def type_colours(names: list[str]) -> dict[str, str]:
    """Each transformation's colour. A reader's own take the ones that are left."""
    spare = cycle([_BLUE, _GREY, _VERMILION])
    return {name: COLOURS.get(name) or next(spare) for name in names}


def use_style() -> None:
    sns.set_theme(
        context="paper",
        style="ticks",
        font="DejaVu Sans",
        font_scale=1.1,
        palette=[_BLUE, _VERMILION, _GREEN, _ORANGE, _SKY, _PINK, _BLACK],
        rc={
            "figure.constrained_layout.use": True,
            "figure.figsize": (7.5, 3),
            "axes.spines.top": False,
            "axes.spines.right": False,
            "legend.frameon": False,
        },
    )


_DPI = 160
_SCREEN_DPI = 96


def as_output(figure: Figure, alt: str) -> dict[str, Any]:
    """Arguments for IPython's `display`. The figure is closed, so that it is not shown twice."""
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=_DPI, facecolor="white")
    plt.close(figure)
    width = round(figure.get_figwidth() * _SCREEN_DPI)
    return {
        "obj": {"image/png": base64.b64encode(content.getvalue()).decode(), "text/plain": alt},
        "metadata": {"image/png": {"alt": alt, "width": width}},
    }


def show_caption(caption: str) -> None:
    markup = f'<p class="figure-caption"><em>{html.escape(caption)}</em></p>'
    display({"text/html": markup, "text/plain": caption}, raw=True)


def show(figure: Figure, caption: str, alt: str) -> None:
    """Show a figure above a caption that says what to see; `alt` describes it to the unsighted."""
    output = as_output(figure, alt)
    display(output["obj"], metadata=output["metadata"], raw=True)
    show_caption(caption)


WHOLE_PHOTOS = ("cat", "coffee", "astronaut", "flower", "motorcycle", "temple")


def example_photos(*names: str, size: int = 128) -> Tensor:
    """Whole embedded photographs, such as ``"cat"`` and ``"coffee"``, as float images.

    Without names, it gives six that are easy to recognise.
    """
    pictures = [square(open_photo(name), size, "centre").pixels for name in names or WHOLE_PHOTOS]
    return torch.tensor(np.stack(pictures)).contiguous() / 255


def image_grid(rows: Mapping[str, Tensor], titles: Sequence[str] = ()) -> Figure:
    """A labelled row of pictures for each batch (N, 3, H, W), with `titles` over the columns."""
    columns = max(map(len, rows.values()))
    side = min(1.3, 6.6 / columns)
    for_labels = 0.9 if any(rows) else 0
    for_titles = 0.35 if titles else 0
    size = (columns * side + for_labels, len(rows) * side + for_titles)
    figure, grid = plt.subplots(len(rows), columns, figsize=size, squeeze=False)
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[], frame_on=False)
    # Without parse_math=False, a class name with two dollar signs would be read as TeX.
    for row, (label, pixels) in zip(grid, rows.items()):
        row[0].set_ylabel(label, rotation=0, ha="right", va="center", size=9, parse_math=False)
        for axes, image in zip(row, pixels.detach().cpu()):
            image = image.clamp(0, 1) if image.is_floating_point() else image
            axes.imshow(image.permute(1, 2, 0).numpy(), interpolation="nearest")
    for axes, title in zip(grid[0], titles):
        axes.set_title(title, size=9, parse_math=False)
    return figure


_ALT = "Line charts of each loss term, and of the features' rank, against the training step."
_MOST_POINTS = 500
_PATIENCE = 30  # training time between redraws, as a multiple of the time that one takes


class LiveCurves:
    """A `callback` for `train` that keeps one figure of the history up to date."""

    def __init__(self) -> None:
        self._handle: Any = None
        self._due = 0.0

    def __call__(self, history: pd.DataFrame) -> None:
        start = time.monotonic()
        if start >= self._due:
            self._draw(history)
            self._due = start + _PATIENCE * (time.monotonic() - start)

    def finish(self, history: pd.DataFrame, caption: str) -> None:
        """Draw the whole history, also of a run that was loaded rather than trained."""
        if len(history):
            self._draw(history)
            show_caption(caption)

    def _draw(self, history: pd.DataFrame) -> None:
        output = as_output(_figure(history), _ALT)
        if self._handle is None:
            self._handle = display(
                output["obj"], metadata=output["metadata"], raw=True, display_id=True
            )
        else:
            self._handle.update(output["obj"], metadata=output["metadata"], raw=True)


def _figure(history: pd.DataFrame) -> Figure:
    figure, (losses, ranks) = plt.subplots(1, 2, width_ratios=(3, 2))
    thinned = slice(None, None, 1 + len(history) // _MOST_POINTS)
    smooth = history.rolling(1 + len(history) // 40, center=True, min_periods=1).mean()

    def plot(axes: Axes, name: str, colour: str | None) -> Line2D:
        (line,) = axes.plot(smooth[name].iloc[thinned], color=colour)
        axes.plot(history[name].iloc[thinned], color=line.get_color(), alpha=0.2, linewidth=0.6)
        return line

    terms = history.columns.drop(["loss", "rank", "spread"])
    lines = [plot(losses, name, COLOURS.get(name)) for name in terms]
    plot(ranks, "rank", COLOURS["loss"])
    losses.set(xlabel="step", ylabel="loss term")
    ranks.set(xlabel="step", ylabel="effective rank", ylim=0)
    legend = losses.legend(lines, ["term"] * len(lines))
    for text, name in zip(legend.get_texts(), terms):  # a name may have $ or start with _
        text.set(text=name, parse_math=False)
    return figure


def umap_layout(vectors: np.ndarray, *, seed: int = 0, neighbours: int = 15) -> np.ndarray:
    """UMAP's coordinates (N, 2) for `vectors`, by Euclidean distance.

    The first call after installation compiles UMAP, which takes a minute or two. A seed fixes
    the layout on one machine only, so compute scores on the vectors and never on the layout.
    """
    with ExitStack() as held:
        # numba shares PyTorch's pool of threads, and sets its size.
        held.callback(torch.set_num_threads, torch.get_num_threads())
        held.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")  # about optional packages, and seeds switching off threads
        from umap import UMAP

        # For a few thousand points, exact distances spare compiling the approximate search.
        exact = len(vectors) < 4096
        neighbours = min(neighbours, len(vectors) - 1)
        metric = "precomputed" if exact else "euclidean"
        reducer = UMAP(n_neighbors=neighbours, metric=metric, n_epochs=200, random_state=seed)
        return reducer.fit_transform(pairwise_distances(vectors) if exact else vectors)


def code_maps(codes: Mapping[str, Codes], columns: int, seed: int = 0) -> Figure:
    """A UMAP for each set of codes, in which a dot grows with the size of its change.

    `codes` maps each panel's title to a result of `transformation_codes`.
    """
    rows = -(-len(codes) // columns)
    side = min(3.3, 7.2 / columns)
    figure, _ = plt.subplots(rows, columns, figsize=(side * columns, side * rows + 0.7))
    for axes in figure.axes:
        axes.axis("off")
    for axes, (title, each) in zip(figure.axes, codes.items()):
        x, y = umap_layout(each.vectors, seed=seed).T
        for kind in TYPES:
            chosen = each.types == kind
            size = np.abs(each.intensity[chosen] - (0 if kind == "hue" else 1))
            style: Any = {"color": COLOURS[kind], "linewidth": 0, "alpha": 0.75, "label": kind}
            axes.scatter(x[chosen], y[chosen], 1 + 14 * (size / size.max()) ** 2, **style)
        axes.axis("on")
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set(visible=True, color="0.85")
        accuracy = score_codes(each, seed=seed)["type"]
        axes.set_title(f"{title}\ntype accuracy {accuracy:.0%}", parse_math=False)
    handles = figure.axes[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=5, markerscale=2.5)
    return figure


def intensity_figure(codes: Mapping[str, Codes], seed: int = 0) -> Figure:
    """The intensity read from each code against the true one: a row for each set of codes.

    `codes` maps each row's label to a result of `transformation_codes`.
    """
    size = (7.2, 1.55 * len(codes) + 0.6)
    figure, grid = plt.subplots(len(codes), 5, figsize=size, sharex="col", squeeze=False)
    for row, (name, each) in zip(grid, codes.items()):
        scores = score_codes(each, seed=seed)
        for axes, kind in zip(row, TYPES):
            ends = look_up(kind).bounds
            truth, read = predicted_intensities(each, kind, seed)
            axes.plot(ends, ends, color="0.8", zorder=0)
            axes.scatter(truth, read, 3, COLOURS[kind], linewidth=0)
            heading = f"{kind}\n" if axes in grid[0] else ""
            axes.set(title=f"{heading}ρ = {scores[kind]:.2f}", xticks=ends, yticks=[])
        row[0].set_ylabel(name, parse_math=False)
    figure.supxlabel("the true intensity", size=10)
    figure.supylabel("the intensity read from the code", size=10)
    return figure
