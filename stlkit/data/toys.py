"""The synthetic toys: shaded 3-D objects whose every factor is known."""

import colorsys
import math
from functools import lru_cache
from itertools import product

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from stlkit.data.images import Images
from stlkit.data.layout import MissingSplit, split_name

# A part is a box or a ball: its centre, its half-sizes, and its tone (1 is the paint, 0 is dark).
# Each toy faces +x, and y is up.
Part = tuple[str, tuple[float, float, float], tuple[float, float, float], float]


def _both_sides(kind: str, centre: tuple, half: tuple, tone: float) -> list[Part]:
    return [(kind, (centre[0], centre[1], side * centre[2]), half, tone) for side in (1, -1)]


SHAPES: dict[str, list[Part]] = {
    "chair": [
        ("box", (0, -0.1, 0), (0.4, 0.07, 0.4), 1),
        ("box", (-0.35, 0.35, 0), (0.06, 0.4, 0.4), 1),
        *_both_sides("box", (0.32, -0.42, 0.32), (0.06, 0.27, 0.06), 0.3),
        *_both_sides("box", (-0.32, -0.42, 0.32), (0.06, 0.27, 0.06), 0.3),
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
        *_both_sides("box", (0.1, -0.42, 0.2), (0.1, 0.22, 0.1), 1),
        *_both_sides("box", (-0.5, -0.42, 0.2), (0.1, 0.22, 0.1), 1),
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
        *_both_sides("ball", (0.48, -0.34, 0.32), (0.2, 0.2, 0.1), 0),
        *_both_sides("ball", (-0.45, -0.34, 0.32), (0.2, 0.2, 0.1), 0),
    ],
}
COLOURS = ("red", "yellow", "green", "cyan", "blue", "magenta")  # a sixth of a turn apart
AZIMUTHS = tuple(range(15, 360, 30))  # at 0 a toy faces right, at 180 left
ELEVATIONS = (10, 30, 50)
LIGHTS = {"left": (-0.8, 0.3, 0.5), "above": (0, 0.9, 0.45), "right": (0.8, 0.3, 0.5)}
_BACKGROUND = 0.85


def _hit(part: Part, origins: Tensor, ray: Tensor) -> tuple[Tensor, Tensor]:
    """How far each ray travels to the part (infinity if it misses), and the normal there."""
    kind, centre, half_sizes, _ = part
    half = torch.tensor(half_sizes)
    origins, ray = (origins - torch.tensor(centre)) / half, ray / half  # now a unit box or ball
    if kind == "box":
        near, face = ((-ray.sign() - origins) / ray).max(1)
        far = ((ray.sign() - origins) / ray).amin(1)
        return near.where(near < far, torch.inf), -F.one_hot(face, 3) * ray.sign()
    along, speed = origins @ ray, ray @ ray
    gap = along**2 - speed * ((origins**2).sum(1) - 1)
    near = (-along - gap.clamp(min=0).sqrt()) / speed
    normal = F.normalize((origins + near[:, None] * ray) / half, dim=1)
    return near.where(gap > 0, torch.inf), normal


def _render(shape: str, azimuth: int, elevation: int, size: int) -> Tensor:
    """One pose under every colour and light, as uint8 (colours × lights, 3, size, size)."""
    turn, tilt = math.radians(azimuth), math.radians(elevation)
    right = torch.tensor([math.cos(turn), 0, -math.sin(turn)])
    back = torch.tensor([math.sin(turn), math.tan(tilt), math.cos(turn)]) * math.cos(tilt)
    camera = torch.stack([right, torch.linalg.cross(back, right), back])
    fine = 2 * size  # four rays a pixel smooth the edges
    axis = (torch.arange(fine) + 0.5) / fine * 2 - 1
    up, across = torch.meshgrid(-axis, axis, indexing="ij")
    origins = torch.stack([across, up, torch.full_like(up, 3)], dim=2).view(-1, 3) @ camera

    depths, normals = zip(*(_hit(part, origins, -back) for part in SHAPES[shape]))
    depth, nearest = torch.stack(depths).min(0)
    normal = torch.stack(normals)[nearest, torch.arange(len(nearest))]
    tone = torch.tensor([float(part[3]) for part in SHAPES[shape]])[nearest]
    lights = F.normalize(torch.tensor(list(LIGHTS.values())), dim=1) @ camera
    covered = depth.isfinite()
    shade = (0.3 + 0.7 * (lights @ normal.T).clamp(min=0)) * covered

    def coarse(layers: Tensor) -> Tensor:
        return F.avg_pool2d(layers.view(-1, 1, fine, fine), 2)

    paints = torch.tensor([colorsys.hsv_to_rgb(k / 6, 0.75, 0.95) for k in range(len(COLOURS))])
    unpainted = coarse(0.15 * shade * (1 - tone) + _BACKGROUND * ~covered)
    pixels = paints[:, None, :, None, None] * coarse(shade * tone) + unpainted
    return (pixels * 255).round().byte().flatten(0, 1)


@lru_cache(maxsize=1)  # each split is cut from the whole set
def _render_all(size: int) -> Tensor:
    return torch.cat([_render(*pose, size) for pose in product(SHAPES, AZIMUTHS, ELEVATIONS)])


def load_toys(split: str | None, size: int | None) -> tuple[Images, int]:
    """The label is the object: a shape in a colour. A fifth of its views are for testing."""
    wanted = split_name(split)
    if wanted not in ("train", "test", "all"):
        raise MissingSplit("toys", split, ["train", "test", "all"])
    poses = list(product(SHAPES, AZIMUTHS, ELEVATIONS))
    pixels = _render_all(size or 96).clone()
    factors = pd.DataFrame(
        [(*pose, *look) for pose in poses for look in product(COLOURS, LIGHTS)],
        columns=["shape", "azimuth", "elevation", "colour", "lighting"],
    )
    objects = factors["colour"] + " " + factors["shape"]
    classes = sorted(set(objects))
    labels = torch.tensor([classes.index(name) for name in objects])
    images = Images(pixels, labels, classes, factors=factors, name="toys")
    if wanted == "all":
        return images, 0
    shuffled = objects.iloc[np.random.RandomState(0).permutation(len(objects))]
    is_test = (shuffled.groupby(shuffled).cumcount() % 5 == 4).sort_index().to_numpy()
    return images[is_test if wanted == "test" else ~is_test], 0
