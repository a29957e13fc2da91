"""Transformation by example."""

import torch
from torch import Tensor

from stlkit.data import Images
from stlkit.evaluation import EquivariantSpace
from stlkit.training import Run
from stlkit.transforms import TYPES
from stlkit.transforms.own import plain_name
from stlkit.transforms.pairs import Types, transform, type_names
from stlkit.widgets.choosing import describe, examples, levels, numbered, shuffled
from stlkit.widgets.panel import Control, Panel
from stlkit.widgets.pictures import Pictures

_LEVELS = 4


def by_example(run: Run, images: Images, *, types: Types = TYPES, seed: int = 0) -> Panel:
    """Take the code of one pair, apply φ to another image, and see which real view is nearest.

    The candidates are that image under every type, at four intensities. The arguments are those
    of `explorer`.
    """
    names, pictures = type_names(types), Pictures()
    clean = examples(shuffled(images, 200, run.settings.size, seed, least=4))
    changes = [(name, level) for name in names for level in _visible_levels(name, clean)]
    views = [transform(name, clean, level.repeat(len(clean))) for name, level in changes]
    captions = [describe(name, level.item()) for name, level in changes]
    codes = torch.stack([run.encode_transformation(clean, view) for view in views])
    space, features = EquivariantSpace(run, images, seed=seed), run.encode(clean)
    real = space.real(torch.stack([run.encode(view) for view in views]))

    def render(source: int, kind: int, level: int, target: int) -> dict[str, str]:
        change = kind * _LEVELS + level
        predicted = space.predicted(space.move(codes[change, source], features[[target]]))
        order = (real[:, target] @ predicted[0]).argsort(descending=True).tolist()
        ranked = zip(order, ("nearest", "second", "third"))
        verdict = f"The true view is number <b>{order.index(change) + 1}</b> of {len(order)}."
        if source == target:
            verdict += " But this code has seen the answer: choose another image."
        return {
            "pair": pictures.row(
                (clean[source], "the example: before"), (views[change][source], captions[change])
            ),
            "found": pictures.row(
                (clean[target], "the other image"),
                *((views[row][target], f"{place}: {captions[row]}") for row, place in ranked),
            ),
            "verdict": verdict,
        }

    controls = [
        Control("Example", numbered(len(clean))),
        Control("Type", [plain_name(name) for name in names], start=min(1, len(names) - 1)),
        Control("Intensity", [f"{n + 1} of {_LEVELS}" for n in range(_LEVELS)], slider=True),
        Control("Apply to", numbered(len(clean)), start=1),
    ]
    return Panel("transformation by example", controls, render, pictures)


def _visible_levels(name: str, clean: Tensor) -> list[Tensor]:
    """Evenly spaced, without the mildest: a pair of equal images is an example of nothing."""
    spaced = list(levels(name, _LEVELS + 1))
    sizes = [(transform(name, clean, x.repeat(len(clean))) - clean).abs().mean() for x in spaced]
    del spaced[int(torch.stack(sizes).argmin())]
    return spaced
