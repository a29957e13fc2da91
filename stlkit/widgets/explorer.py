"""The transformation explorer."""

from collections import Counter
from html import escape

import numpy as np
import torch

from stlkit.data import Images
from stlkit.plots import umap_layout
from stlkit.plots.style import type_colours
from stlkit.training import Run
from stlkit.transforms import TYPES, sample_pairs
from stlkit.transforms.own import plain_name
from stlkit.transforms.pairs import Types, transform, type_names
from stlkit.widgets.choosing import describe, examples, levels, numbered, shuffled
from stlkit.widgets.panel import Control, Panel
from stlkit.widgets.pictures import Pictures

_LEVELS, _VOTERS, _THUMBNAIL = 9, 10, 40


def explorer(
    run: Run, images: Images, *, types: Types = TYPES, points: int = 600, seed: int = 0
) -> Panel:
    """Drag a transformation's intensity, and watch its code travel over a map of other codes.

    The map is a UMAP of `points` random pairs, fitted once for the run and once for its untrained
    control. The chosen pair is placed at the median position of its ten nearest codes.

    Args:
        run: A run of STL.
        images: Images that it was not trained on.
        types: Names from ``transforms.TYPES``, or functions of your own.
    """
    names, pictures = type_names(types), Pictures()
    pool = shuffled(images, max(1, points // 3), run.settings.size, seed)
    clean = examples(pool)
    others = pool[[not any(image.equal(each) for each in clean) for image in pool]]
    others = others if len(others) else pool
    before = others[torch.arange(max(points, 2 * _VOTERS)) % len(others)]
    pairs = sample_pairs(before, torch.Generator().manual_seed(seed), types=names)
    kinds = [names[place] for place in pairs.types]
    captions = [describe(*each) for each in zip(kinds, pairs.intensity.tolist())]
    colours = type_colours([plain_name(name) for name in names])

    # changed[type, level, image]
    changed = torch.stack(
        [transform(n, clean, x.repeat(len(clean))) for n in names for x in levels(n, _LEVELS)]
    ).unflatten(0, (len(names), _LEVELS))

    def draw_map(layout: np.ndarray) -> str:
        dots = []
        for row, (x, y) in enumerate(layout):
            both = {"before": pairs.before[row], "after": pairs.after[row]}
            tip = "".join(pictures.picture(image, alt, _THUMBNAIL) for alt, image in both.items())
            colour, far_side = colours[plain_name(kinds[row])], "right" if x < 50 else "left"
            dots.append(
                f'<span class="stl-point" tabindex="-1" style="left:{x:.1f}%;top:{y:.1f}%;'
                f'background:{colour}"></span><span class="stl-tip" style="{far_side}:4px">'
                f"{tip}<span>{escape(captions[row])}</span></span>"
            )
        keys = (
            f'<span class="stl-key"><i style="background:{colour}"></i>{escape(name)}</span>'
            for name, colour in colours.items()
        )
        return f'<div class="stl-plane">{"".join(dots)}</div>{"".join(keys)}'

    maps, places, neighbours = [], [], []
    for model in (run, run.untrained()):
        codes = model.encode_transformation(pairs.before, pairs.after)
        layout = umap_layout(codes.numpy(), seed=seed)
        layout = 4 + 92 * (layout - layout.min(0)) / np.ptp(layout, axis=0).clip(1e-9)
        asked = model.encode_transformation(
            clean.expand_as(changed).flatten(0, 2), changed.flatten(0, 2)
        )
        nearest = torch.cdist(asked, codes).topk(_VOTERS, largest=False).indices
        neighbours.append(nearest.view(*changed.shape[:3], _VOTERS).numpy())
        places.append(np.median(layout[neighbours[-1]], axis=3) * [4, 3])  # in the SVG's units
        maps.append(draw_map(layout))

    def render(image: int, kind: int, level: int, model: int) -> dict[str, str]:
        near = neighbours[model][kind, level, image]
        ((winner, votes),) = Counter(plain_name(kinds[row]) for row in near).most_common(1)
        caption = describe(names[kind], levels(names[kind], _LEVELS)[level].item())
        return {
            "pair": pictures.row(
                (clean[image], "before"),
                (changed[kind, level, image], caption),
                (pairs.before[near[0]], "the nearest code is of this image,"),
                (pairs.after[near[0]], f"with {captions[near[0]]}"),
            ),
            "verdict": f"Of the ten nearest codes, {votes} are of <b>{escape(winner)}</b>.",
            "map": maps[model],
            "marker": _marker(places[model][kind], level, image),
        }

    controls = [
        Control("Image", numbered(len(clean))),
        Control("Type", [*colours], start=min(1, len(names) - 1)),
        Control("Intensity", [f"{n + 1} of {_LEVELS}" for n in range(_LEVELS)], 7, slider=True),
        Control("Model", ["trained", "untrained"]),
    ]
    return Panel("transformation explorer", controls, render, pictures)


def _marker(places: np.ndarray, level: int, image: int) -> str:
    """The image's path over all levels, its point, and small rings for the other images."""
    path = " ".join(f"{x:.0f},{y:.0f}" for x, y in places[:, image])
    rings = "".join(f'<circle cx="{x:.0f}" cy="{y:.0f}" r="4"/>' for x, y in places[level])
    x, y = places[level, image]
    return (
        '<div class="stl-plane"><svg viewBox="0 0 400 300" fill="none" stroke="#D55E00" '
        f'aria-hidden="true"><polyline points="{path}" stroke-dasharray="3"/>{rings}'
        f'<circle class="stl-here" cx="{x:.0f}" cy="{y:.0f}" r="6" fill="white" stroke-width="4"/>'
        "</svg></div>"
    )
