"""The synthetic toys: shaded 3-D objects whose every factor is known."""

import colorsys
from functools import lru_cache
from itertools import product

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stlkit.data.images import Images
from stlkit.data.layout import MissingSplit, split_name
from stlkit.data.rendering import Part, both_sides, render

SHAPES: dict[str, list[Part]] = {
    "chair": [
        ("box", (0, -0.1, 0), (0.4, 0.07, 0.4), 1),
        ("box", (-0.35, 0.35, 0), (0.06, 0.4, 0.4), 1),
        *both_sides("box", (0.32, -0.42, 0.32), (0.06, 0.27, 0.06), 0.3),
        *both_sides("box", (-0.32, -0.42, 0.32), (0.06, 0.27, 0.06), 0.3),
    ],
    "duck": [
        ("ball", (-0.1, -0.22, 0), (0.62, 0.4, 0.45), 1),
        ("ball", (0.3, 0.36, 0), (0.3, 0.3, 0.3), 1),
        ("ball", (0.64, 0.32, 0), (0.22, 0.07, 0.15), 0.1),
        ("ball", (-0.68, 0.02, 0), (0.16, 0.2, 0.16), 1),
    ],
    "elephant": [
        ("ball", (-0.2, 0.05, 0), (0.55, 0.4, 0.38), 1),
        ("ball", (0.42, 0.28, 0), (0.28, 0.28, 0.26), 1),
        ("box", (0.68, -0.08, 0), (0.07, 0.34, 0.07), 1),
        ("ball", (0.3, 0.3, 0), (0.06, 0.3, 0.58), 0.4),
        *both_sides("box", (0.1, -0.42, 0.2), (0.1, 0.22, 0.1), 1),
        *both_sides("box", (-0.5, -0.42, 0.2), (0.1, 0.22, 0.1), 1),
    ],
    "plane": [
        ("ball", (0, 0, 0), (0.92, 0.22, 0.22), 1),
        ("box", (0.12, 0, 0), (0.2, 0.04, 0.85), 1),
        ("box", (-0.7, 0.24, 0), (0.12, 0.24, 0.04), 1),
        ("ball", (0.48, 0.16, 0), (0.22, 0.14, 0.13), 0.1),
    ],
    "steamer": [
        ("ball", (0, -0.3, 0), (0.9, 0.28, 0.42), 1),
        ("box", (-0.25, 0.05, 0), (0.32, 0.17, 0.22), 1),
        ("box", (0.32, 0.25, 0), (0.1, 0.4, 0.1), 0.1),
    ],
    "truck": [
        ("box", (-0.28, 0.12, 0), (0.48, 0.36, 0.34), 1),
        ("box", (0.5, -0.06, 0), (0.26, 0.2, 0.3), 0.6),
        *both_sides("ball", (0.48, -0.34, 0.32), (0.2, 0.2, 0.1), 0),
        *both_sides("ball", (-0.45, -0.34, 0.32), (0.2, 0.2, 0.1), 0),
    ],
}
COLOURS = ("red", "yellow", "green", "cyan", "blue", "magenta")  # a sixth of a turn apart
AZIMUTHS = tuple(range(15, 360, 30))  # at 0 a toy faces right, at 180 left
ELEVATIONS = (10, 30, 50)
LIGHTS = {"left": (-0.8, 0.3, 0.5), "above": (0, 0.9, 0.45), "right": (0.8, 0.3, 0.5)}


@lru_cache(maxsize=1)  # each split is cut from the whole set
def _render_all(size: int) -> Tensor:
    paints = [colorsys.hsv_to_rgb(k / 6, 0.75, 0.95) for k in range(len(COLOURS))]
    lights = list(LIGHTS.values())
    poses = product(SHAPES.values(), AZIMUTHS, ELEVATIONS)
    return torch.cat([render(*pose, size, paints, lights) for pose in poses])


def load_toys(split: str | None, size: int | None) -> tuple[Images, int]:
    """The label is the object: a shape in a colour. A fifth of its views are for testing."""
    poses = list(product(SHAPES, AZIMUTHS, ELEVATIONS))
    pixels = _render_all(size or 96).clone()
    factors = pd.DataFrame(
        [(*pose, *look) for pose in poses for look in product(COLOURS, LIGHTS)],
        columns=["shape", "azimuth", "elevation", "colour", "lighting"],
    )
    objects = factors["colour"] + " " + factors["shape"]
    classes = sorted(set(objects))
    labels = torch.tensor([classes.index(name) for name in objects])
    return synthetic_split(Images(pixels, labels, classes, factors=factors, name="toys"), split), 0


def synthetic_split(images: Images, split: str | None) -> Images:
    wanted = split_name(split)
    if wanted not in ("train", "test", "all"):
        raise MissingSplit(images.name, split, ["train", "test", "all"])
    if wanted == "all":
        return images
    objects = pd.Series(np.asarray(images.labels))
    shuffled = objects.iloc[np.random.RandomState(0).permutation(len(objects))]
    is_test = (shuffled.groupby(shuffled).cumcount() % 5 == 4).sort_index().to_numpy()
    return images[is_test if wanted == "test" else ~is_test]
