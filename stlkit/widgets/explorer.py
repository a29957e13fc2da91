"""The widgets of STL's code: the explorer, transformation by example, and an upload for both."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from html import escape
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stlkit.data import Images
from stlkit.errors import InputError
from stlkit.evaluation import EquivariantSpace
from stlkit.plots import type_colours, umap_layout
from stlkit.training import Run
from stlkit.transforms import TYPES, sample_pairs
from stlkit.transforms.own import Kind, plain_name
from stlkit.transforms.pairs import Pairs, Types, checked_types
from stlkit.transforms.table import look_up
from stlkit.widgets.choosing import (
    company,
    describe,
    drawn,
    levels,
    look_the_same,
    offered,
    one_photograph,
    varied,
)
from stlkit.widgets.panel import Control, Panel, Pictures, Widget

_LEVELS, _VOTERS, _THUMBNAIL, _THIN_RINGS = 9, 10, 40, 8
_STRIP = "Point at a dot to see its pair. Or tap one, or reach them with Tab and the arrow keys."


def explorer(
    run: Run, images: Images, *, types: Types = TYPES, points: int = 600, seed: int = 0
) -> Panel:
    """Drag a transformation's intensity, and watch its code travel over a map of other codes.

    The map is a UMAP of `points` random pairs, fitted once for the run and once for its untrained
    control. The chosen pair's ten nearest codes, among those of other photographs, vote on its
    type, and the pair is placed on the most central dot of the majority. A pair of equal images
    has no type, and no place.

    Args:
        run: A run of STL.
        images: One or more that it was not trained on. Up to 64 can all be chosen, by their
            names; of a larger set, six varied ones. With fewer than 20, the map is made of the
            embedded photographs.
        types: Names of transformations, or functions of your own.
    """
    names, pictures, size = checked_types(types), Pictures(), run.settings.size
    count = max(points, 2 * _VOTERS)
    pool = drawn(company(images, size), count // 3, size, seed)
    pool = pool.take([row % len(pool) for row in range(count)])
    pairs = sample_pairs(pool.pixels, torch.Generator().manual_seed(seed), types=names)
    kinds = np.array([plain_name(name) for name in names])[pairs.types]
    captions = [describe(names[n], x) for n, x in zip(pairs.types, pairs.intensity.tolist())]
    colours = type_colours([plain_name(name) for name in names])

    shown = offered(images, size, seed)
    clean = shown.pixels
    # changed[type, level, image]
    changed = torch.stack([_views(name, levels(name, _LEVELS), clean) for name in names])
    is_same = look_the_same(clean, changed)
    # A neighbour from the same photograph would say nothing about independence of the image.
    is_related = torch.from_numpy(np.array(shown.names)[:, None] == np.array(pool.names))

    maps, places, neighbours = [], [], []
    for model in (run, run.untrained()):
        codes = _codes(model, pairs.before, pairs.after)
        layout = _layout(codes, seed)
        asked = _codes(model, clean.expand_as(changed).flatten(0, 2), changed.flatten(0, 2))
        near = _nearest(asked.unflatten(0, changed.shape[:3]), codes, is_related)
        neighbours.append(near)
        central = np.apply_along_axis(_central, 3, near, kinds, layout)
        places.append(layout[central] * [4, 3])  # in the SVG's units
        maps.append(_map(layout, pairs, captions, colours, pictures))

    def render(image: int, kind: int, level: int, model: int) -> dict[str, str]:
        near = neighbours[model][kind, level, image]
        tiles = [(clean[image], "before"), (changed[kind, level, image], "no change")]
        verdict = "<b>No change:</b> two equal images have no type to name."
        if not is_same[kind, level, image]:
            caption = describe(names[kind], levels(names[kind], _LEVELS)[level].item())
            tiles[1:] = [
                (changed[kind, level, image], caption),
                (pairs.before[near[0]], f"nearest code: {pool.names[near[0]]}"),
                (pairs.after[near[0]], captions[near[0]]),
            ]
            winner, votes = _majority(kinds[near])
            verdict = f"Of the ten nearest codes, {votes} are of <b>{escape(winner)}</b>."
        return {
            "pair": pictures.row(*tiles, columns=4),
            "verdict": verdict,
            "map": maps[model],
            "marker": _marker(places[model][kind], ~is_same[kind].numpy(), level, image),
        }

    controls = [
        Control("Image", shown.names),
        *_change_controls(names, _LEVELS, start=7),
        Control("Model", ["trained", "untrained"]),
    ]
    return Panel("transformation explorer", controls, render, pictures)


def _views(name: Kind, intensities: Iterable[Tensor], clean: Tensor) -> Tensor:
    """All of the images at each intensity, (intensities, N, 3, H, W)."""
    change = look_up(name).at_strength
    return torch.stack([change(clean, intensity.repeat(len(clean))) for intensity in intensities])


def _layout(codes: Tensor, seed: int) -> np.ndarray:
    """Each code's place, in % of the map's sides."""
    layout = umap_layout(codes.numpy(), seed=seed)
    return 4 + 92 * (layout - layout.min(0)) / np.ptp(layout, axis=0).clip(1e-9)


def _change_controls(names: Types, count: int, start: int) -> list[Control]:
    return [
        Control("Type", [plain_name(name) for name in names], start=min(1, len(names) - 1)),
        Control("Intensity", [f"{n + 1} of {count}" for n in range(count)], start, slider=True),
    ]


def _codes(run: Run, before: Tensor, after: Tensor) -> Tensor:
    """Less the image's code for no change, unless the code already starts from a difference."""
    codes = run.encode_transformation(before, after)
    if getattr(run.settings, "code_from_difference", False):
        return codes
    return codes - run.encode_transformation(before, before)


def _nearest(asked: Tensor, codes: Tensor, is_related: Tensor) -> np.ndarray:
    """The rows of the nearest `codes`. Related ones come last, and count only if others lack."""
    distance = torch.cdist(asked, codes)
    distance += is_related * (distance.max() + 1)
    return distance.topk(_VOTERS, largest=False).indices.numpy()


def _majority(kinds: np.ndarray) -> tuple[str, int]:
    return Counter(kinds.tolist()).most_common(1)[0]


def _central(near: np.ndarray, kinds: np.ndarray, layout: np.ndarray) -> int:
    """The medoid of the majority. An average could fall in the blank between two clusters."""
    rows = near[kinds[near] == _majority(kinds[near])[0]]
    return rows[np.linalg.norm(layout[rows, None] - layout[rows], axis=2).sum(1).argmin()]


def _map(
    layout: np.ndarray,
    pairs: Pairs,
    captions: list[str],
    colours: dict[str, str],
    pictures: Pictures,
) -> str:
    """The dots are radio buttons: one stop for Tab, and the arrow keys walk along each type."""
    dots, shades = [], [*colours.values()]
    for row in np.lexsort((pairs.intensity.numpy(), pairs.types.numpy())):
        (x, y), caption = layout[row], escape(captions[row])
        both = {"before": pairs.before[row], "after": pairs.after[row]}
        tip = "".join(pictures.picture(image, alt, _THUMBNAIL) for alt, image in both.items())
        dots.append(
            f'<input type="radio" name="dot" class="stl-point" aria-label="{caption}" '
            "data-lm-suppress-shortcuts "  # or JupyterLab would take the arrow keys
            f'style="left:{x:.1f}%;top:{y:.1f}%;background:{shades[pairs.types[row]]}">'
            f'<span class="stl-tip">{tip}<span>{caption}</span></span>'
        )
    keys = (
        f'<span class="stl-key"><i style="background:{colour}"></i>{escape(name)}</span>'
        for name, colour in colours.items()
    )
    # The form keeps two maps' buttons apart, and with this method it submits nothing.
    return (
        f'<form class="stl-plane" method="dialog">{"".join(dots)}</form>'
        f'<div class="stl-strip">{_STRIP}</div>{"".join(keys)}'
    )


def _marker(places: np.ndarray, has_place: np.ndarray, level: int, image: int) -> str:
    """The image's path over all levels, its point, and small rings for some other images."""
    path = " ".join(f"{x:.0f},{y:.0f}" for x, y in places[has_place[:, image], image])
    others = np.delete(places[level], image, axis=0)[np.delete(has_place[level], image)]
    rings = "".join(f'<circle cx="{x:.0f}" cy="{y:.0f}" r="5"/>' for x, y in others[:_THIN_RINGS])
    if has_place[level, image]:
        x, y = places[level, image]
        rings += f'<circle class="stl-here" cx="{x:.0f}" cy="{y:.0f}" r="8" stroke-width="4"/>'
    return (
        '<div class="stl-plane"><svg viewBox="0 0 400 300" fill="none" stroke="#D55E00" '
        f'aria-hidden="true"><polyline points="{path}" stroke-dasharray="3"/>{rings}</svg></div>'
    )


_EXAMPLE_LEVELS = 4
_MOST_COMBINATIONS = 200  # of an example and an image to apply it to: a page holds them all


def by_example(run: Run, images: Images, *, types: Types = TYPES, seed: int = 0) -> Panel:
    """Take the code of one pair, apply φ to another image, and see which real view is nearest.

    The candidates are that image under every type, at four intensities. The arguments are those
    of `explorer`.
    """
    names, pictures, size = checked_types(types), Pictures(), run.settings.size
    others = company(images, size)
    targets, sources = offered(images, size, seed), varied(offered(others, size, seed))
    sources = sources.take([*range(len(sources))][: _MOST_COMBINATIONS // len(targets)])
    changes = [(name, _visible_levels(name, sources.pixels)) for name in names]
    captions = [describe(name, level.item()) for name, spaced in changes for level in spaced]
    shown = torch.cat([_views(name, spaced, sources.pixels) for name, spaced in changes])
    views = torch.cat([_views(name, spaced, targets.pixels) for name, spaced in changes])
    codes = torch.stack([run.encode_transformation(sources.pixels, view) for view in shown])
    ranking = _ranking(run, EquivariantSpace(run, others, seed=seed), codes, targets.pixels, views)
    is_blank = (
        look_the_same(sources.pixels, shown)[:, :, None]
        | look_the_same(targets.pixels, views)[:, None]
    )

    def render(source: int, kind: int, level: int, target: int) -> dict[str, str]:
        change = kind * _EXAMPLE_LEVELS + level
        order = ranking[change, source, target].tolist()
        verdict = f"The true view is number <b>{order.index(change) + 1}</b> of {len(order)}."
        if is_blank[change, source, target]:
            verdict = "<b>No change:</b> this transformation leaves one of the images as it was."
        elif sources.pixels[source].equal(targets.pixels[target]):
            verdict += " But this code has seen the answer: choose another image."
        ranked = zip(order, ("nearest", "second", "third"))
        return {
            "pair": pictures.row(
                (sources.pixels[source], "the example"), (shown[change, source], captions[change])
            ),
            "truth": pictures.row(
                (targets.pixels[target], "the other image"),
                (views[change, target], "its true view"),
            ),
            "found": pictures.row(
                *((views[row, target], f"{place}: {captions[row]}") for row, place in ranked),
                columns=4,
            ),
            "verdict": verdict,
        }

    unrelated = (place for place, name in enumerate(targets.names) if name != sources.names[0])
    controls = [
        Control("Example", sources.names),
        *_change_controls(names, _EXAMPLE_LEVELS, start=0),
        Control("Apply to", targets.names, start=next(unrelated, 0)),
    ]
    return Panel("transformation by example", controls, render, pictures)


def _ranking(
    run: Run, space: EquivariantSpace, codes: Tensor, targets: Tensor, views: Tensor
) -> Tensor:
    """At [change, source, target]: the target's views, from the nearest to φ's to the farthest."""
    features = run.encode(targets)
    real = space.real(torch.stack([run.encode(view) for view in views]))
    moved = torch.stack([space.move(code, features) for code in codes.flatten(0, 1)])
    predicted = space.predicted(moved).unflatten(0, codes.shape[:2])
    return torch.einsum("cstd,vtd->cstv", predicted, real).argsort(descending=True)


def _visible_levels(name: Kind, clean: Tensor) -> list[Tensor]:
    """Evenly spaced, without the mildest: a pair of equal images is an example of nothing."""
    spaced = list(levels(name, _EXAMPLE_LEVELS + 1))
    sizes = [(view - clean).abs().mean() for view in _views(name, spaced, clean)]
    del spaced[int(torch.stack(sizes).argmin())]
    return spaced


def photo_upload(run: Run, *, types: Types = TYPES, points: int = 600, seed: int = 0) -> Widget:
    """A button to upload one photograph, which then appears in `explorer` and `by_example`.

    The photograph goes to the notebook's kernel and is not written to disk. Without a kernel, as
    in the published book, a sentence stands in the button's place. The arguments are those of
    `explorer`.
    """
    return _Upload(run, checked_types(types), points, seed)


_ABOUT_FILES = (
    "<small>An animation gives one frame, and what is transparent gets a plain background. "
    "Jupyter drops a file of more than about 10 MB without a word. If nothing happens, "
    "choose Start again and a smaller file, or give its path as <code>data</code>.</small>"
)


class _Upload(Widget):
    def __init__(self, run: Run, types: Types, points: int, seed: int) -> None:
        super().__init__("photograph upload")
        self._run, self._types, self._points, self._seed = run, types, points, seed

    def _live(self) -> Any:
        import ipywidgets

        buttons, again = ipywidgets.HBox(), ipywidgets.Button(description="Start again")
        status, panels = ipywidgets.HTML(), ipywidgets.VBox()

        def update(change: Any) -> None:
            for name, content in _files(change["new"]):
                panels.children = []
                status.value = f"Encoding {escape(name)}…"
                try:
                    panels.children = self._panels(name, content)
                    status.value = ""
                except Exception as error:  # or Jupyter would put it in a log that nobody sees
                    status.value = f"<b>{escape(str(error))}</b>"
                    if not isinstance(error, InputError):
                        raise

        def renew(_: Any = None) -> None:
            """A file that is too large never arrives, and leaves its button dead."""
            button = ipywidgets.FileUpload(description="Your photograph", layout={"width": "200px"})
            button.observe(update, "value")
            buttons.children = [button, again]

        again.on_click(renew)
        renew()
        return ipywidgets.VBox([buttons, ipywidgets.HTML(_ABOUT_FILES), status, panels])

    def _panels(self, name: str, content: bytes) -> list[Any]:
        run, types, seed = self._run, self._types, self._seed
        # The button takes no keywords, so it makes the choices that the run did not.
        page, background = run.reading.page or 0, run.reading.background or "white"
        reading = replace(run.reading, page=page, background=background)
        photograph = one_photograph(name, content, run.settings.size, reading)
        return [
            explorer(run, photograph, types=types, points=self._points, seed=seed)._live(),
            by_example(run, photograph, types=types, seed=seed)._live(),
        ]

    def _static(self) -> str:
        return "<em>When you run this notebook, a button here takes a photograph of yours.</em>"


def _files(value: Any) -> list[tuple[str, bytes]]:
    if isinstance(value, dict):  # ipywidgets 7, which Colab has
        return [(name, bytes(file["content"])) for name, file in value.items()]
    return [(file["name"], bytes(file["content"])) for file in value]
