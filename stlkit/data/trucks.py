"""The synthetic toy trucks: no two have the same shape, but all have a cab at the front.

The toys of `toys.py` are too unlike for a chair's pose to say anything about an elephant's.
"""

import colorsys
from functools import lru_cache
from itertools import product

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stlkit.data.images import Images
from stlkit.data.rendering import Part, both_sides, render
from stlkit.data.toys import LIGHTS, synthetic_split

KINDS = ("flatbed", "lorry", "pickup", "tanker")
_OF_EACH_KIND = 6
_AZIMUTHS = tuple(7.5 + 15 * step for step in range(24))  # at 0 a truck faces right
_ELEVATIONS = (10, 30)
_GROUND = -0.5


def _truck(kind: str, random: np.random.RandomState) -> list[Part]:
    """Sizes are half-sizes, as in a `Part`."""
    length, width = random.uniform(0.7, 0.92), random.uniform(0.24, 0.4)
    wheel, cab = random.uniform(0.12, 0.22), random.uniform(0.2, 0.32)
    floor = _GROUND + 2 * wheel
    cab_x, load_x, load = length - 0.4, -0.32, length - 0.32
    height, tone = random.uniform(0.12, 0.26), random.uniform(0.2, 1)
    loads: dict[str, list[Part]] = {
        "flatbed": [],
        "lorry": [("box", (load_x, floor + height, 0), (load, height, width), tone)],
        "pickup": both_sides("box", (load_x, floor + 0.1, width), (load, 0.1, 0.04), tone),
        "tanker": [("ball", (load_x, floor + height, 0), (load, height + 0.05, width), tone)],
    }
    tyre = (wheel, wheel, 0.08)
    parts: list[Part] = [
        ("box", (0, floor - 0.06, 0), (length, 0.11, width), 1),
        ("box", (cab_x, floor + cab, 0), (0.2, cab, width), 1),
        ("box", (cab_x + 0.08, floor + 1.3 * cab, 0), (0.14, 0.45 * cab, width + 0.01), 0),
        *both_sides("ball", (0.62 * length, _GROUND + wheel, width), tyre, 0),
        *both_sides("ball", (-0.62 * length, _GROUND + wheel, width), tyre, 0),
        *loads[kind],
    ]
    scale = random.uniform(0.8, 1)
    return [
        (form, _times(scale, at), _times(scale, half), shade) for form, at, half, shade in parts
    ]


def _times(scale: float, vector: tuple[float, float, float]) -> tuple[float, float, float]:
    return scale * vector[0], scale * vector[1], scale * vector[2]


@lru_cache(maxsize=1)  # each split is cut from the whole set
def _render_all(size: int) -> Tensor:
    random, views = np.random.RandomState(0), []
    for kind, _ in product(KINDS, range(_OF_EACH_KIND)):
        parts = _truck(kind, random)
        paint = colorsys.hsv_to_rgb(*random.uniform((0, 0.1, 0.4), (1, 0.9, 1)).tolist())
        for azimuth, elevation in product(_AZIMUTHS, _ELEVATIONS):
            views.append(render(parts, azimuth, elevation, size, [paint], [LIGHTS["above"]]))
    return torch.cat(views)


def load_trucks(split: str | None, size: int | None) -> tuple[Images, int]:
    """The label is the truck. A fifth of its views are for testing."""
    factors = pd.DataFrame(
        product(KINDS, range(_OF_EACH_KIND), _AZIMUTHS, _ELEVATIONS),
        columns=["kind", "number", "azimuth", "elevation"],
    )
    labels, classes = pd.factorize(factors["kind"] + " " + factors.pop("number").astype(str))
    pixels = _render_all(size or 96).clone()
    images = Images(pixels, torch.tensor(labels), list(classes), factors=factors, name="toy_trucks")
    return synthetic_split(images, split), 0
