"""The sets that need no download: crops of photographs, and synthetic toys and trucks."""

import colorsys
import math
from collections.abc import Sequence
from functools import lru_cache
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from stlkit.data.images import Images, MissingSplit, split_name
from stlkit.data.pictures import identity_of, square
from stlkit.errors import unknown

# book/data.md credits each.
_PHOTOS = {
    "astronaut": ("skimage", "data/astronaut.png"),
    "cat": ("skimage", "data/chelsea.png"),
    "coffee": ("skimage", "data/coffee.png"),
    "motorcycle": ("skimage", "data/motorcycle_left.png"),
    "rocket": ("skimage", "data/rocket.jpg"),
    "tissue": ("skimage", "data/ihc.png"),
    "temple": ("sklearn", "datasets/images/china.jpg"),
    "flower": ("sklearn", "datasets/images/flower.jpg"),
}
# Each split has its own upright strip of every photograph, so that no two share a pixel:
# the strip's edges as fractions of the width, and the crops taken from it.
_STRIPS = {"train": (0, 0.46, 256), "test": (0.46, 0.78, 192), "val": (0.78, 1, 64)}
_SIDES = (96, 224)


def open_photo(name: str) -> Image.Image:
    if name not in _PHOTOS:
        raise unknown("photo", name, _PHOTOS)
    package, path = _PHOTOS[name]
    spec = find_spec(package)  # finds the files without the second that importing takes
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"The photos come from {package}, which is not installed.")
    with Image.open(Path(spec.origin).parent / path) as photo:
        return photo.convert("RGB")


def load_photos(split: str | None, size: int | None) -> tuple[Images, int]:
    """Unlabelled, because telling which photograph a crop is from tests nothing."""
    wanted = split_name(split)
    if wanted not in _STRIPS:
        raise MissingSplit("photos", split, list(_STRIPS))
    start, end, crops = _STRIPS[wanted]
    photos = {name: open_photo(name) for name in _PHOTOS}
    random = np.random.RandomState(list(_STRIPS).index(wanted))  # this stream never changes
    pictures, boxes = [], []
    for name, photo in list(photos.items()) * crops:
        first, last = int(start * photo.width), int(end * photo.width)
        side = random.randint(_SIDES[0], min(_SIDES[1], last - first) + 1)
        top = random.randint(photo.height - side + 1)
        left = random.randint(first, last - side + 1)
        pictures.append(square(photo.crop((left, top, left + side, top + side)), size or 96))
        boxes.append((name, top, left, side))
    pixels = torch.from_numpy(np.stack([picture.pixels for picture in pictures])).contiguous()
    factors = pd.DataFrame(boxes, columns=["photo", "top", "left", "side"])
    images = Images(pixels, factors=factors, name="photos", identities=_known_by(factors))
    return images, sum(picture.enlarged for picture in pictures)


def _known_by(descriptions: pd.DataFrame) -> np.ndarray:
    """A picture that is made at any size is known by the row that describes it."""
    rows = descriptions.to_csv(index=False, header=False).splitlines()
    return np.array([identity_of(row.encode()) for row in rows], np.int64)


# A part is a box or a ball: its centre, its half-sizes, and its tone (1 is the paint, 0 is dark).
# Each object faces +x, and y is up.
Part = tuple[str, tuple[float, float, float], tuple[float, float, float], float]
Triple = Sequence[float]
_BACKGROUND = 0.85


def both_sides(kind: str, centre: tuple, half: tuple, tone: float) -> list[Part]:
    return [(kind, (centre[0], centre[1], side * centre[2]), half, tone) for side in (1, -1)]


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


def render(
    parts: Sequence[Part],
    azimuth: float,
    elevation: float,
    size: int,
    paints: Sequence[Triple],
    lights: Sequence[Triple],
) -> Tensor:
    """One pose under every paint and light, as uint8 (paints × lights, 3, size, size)."""
    turn, tilt = math.radians(azimuth), math.radians(elevation)
    right = torch.tensor([math.cos(turn), 0, -math.sin(turn)])
    back = torch.tensor([math.sin(turn), math.tan(tilt), math.cos(turn)]) * math.cos(tilt)
    camera = torch.stack([right, torch.linalg.cross(back, right), back])
    fine = 2 * size  # four rays a pixel smooth the edges
    axis = (torch.arange(fine) + 0.5) / fine * 2 - 1
    up, across = torch.meshgrid(-axis, axis, indexing="ij")
    origins = torch.stack([across, up, torch.full_like(up, 3)], dim=2).view(-1, 3) @ camera

    depths, normals = zip(*(_hit(part, origins, -back) for part in parts))
    depth, nearest = torch.stack(depths).min(0)
    normal = torch.stack(normals)[nearest, torch.arange(len(nearest))]
    tone = torch.tensor([float(part[3]) for part in parts])[nearest]
    towards_light = F.normalize(torch.tensor(lights), dim=1) @ camera
    covered = depth.isfinite()
    shade = (0.3 + 0.7 * (towards_light @ normal.T).clamp(min=0)) * covered

    def coarse(layers: Tensor) -> Tensor:
        return F.avg_pool2d(layers.view(-1, 1, fine, fine), 2)

    unpainted = coarse(0.15 * shade * (1 - tone) + _BACKGROUND * ~covered)
    pixels = torch.tensor(paints)[:, None, :, None, None] * coarse(shade * tone) + unpainted
    return (pixels * 255).round().byte().flatten(0, 1)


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
PAINTS = ("red", "yellow", "green", "cyan", "blue", "magenta")  # a sixth of a turn apart
AZIMUTHS = tuple(range(15, 360, 30))  # at 0 a toy faces right, at 180 left
ELEVATIONS = (10, 30, 50)
LIGHTS = {"left": (-0.8, 0.3, 0.5), "above": (0, 0.9, 0.45), "right": (0.8, 0.3, 0.5)}


@lru_cache(maxsize=1)  # each split is cut from the whole set
def _render_toys(size: int) -> Tensor:
    paints = [colorsys.hsv_to_rgb(k / 6, 0.75, 0.95) for k in range(len(PAINTS))]
    lights = list(LIGHTS.values())
    poses = product(SHAPES.values(), AZIMUTHS, ELEVATIONS)
    return torch.cat([render(*pose, size, paints, lights) for pose in poses])


def load_toys(split: str | None, size: int | None) -> tuple[Images, int]:
    """The label is the object: a shape in a colour. A fifth of its views are for testing."""
    poses = list(product(SHAPES, AZIMUTHS, ELEVATIONS))
    pixels = _render_toys(size or 96).clone()
    factors = pd.DataFrame(
        [(*pose, *look) for pose in poses for look in product(PAINTS, LIGHTS)],
        columns=["shape", "azimuth", "elevation", "colour", "lighting"],
    )
    objects = factors["colour"] + " " + factors["shape"]
    classes = sorted(set(objects))
    labels = torch.tensor([classes.index(name) for name in objects])
    images = Images(
        pixels, labels, classes, factors=factors, name="toys", identities=_known_by(factors)
    )
    return synthetic_split(images, split), 0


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


KINDS = ("flatbed", "lorry", "pickup", "tanker")
_OF_EACH_KIND = 6
_TRUCK_AZIMUTHS = tuple(7.5 + 15 * step for step in range(24))  # at 0 a truck faces right
_TRUCK_ELEVATIONS = (10, 30)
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
def _render_trucks(size: int) -> Tensor:
    random, views = np.random.RandomState(0), []
    for kind, _ in product(KINDS, range(_OF_EACH_KIND)):
        parts = _truck(kind, random)
        paint = colorsys.hsv_to_rgb(*random.uniform((0, 0.1, 0.4), (1, 0.9, 1)).tolist())
        for azimuth, elevation in product(_TRUCK_AZIMUTHS, _TRUCK_ELEVATIONS):
            views.append(render(parts, azimuth, elevation, size, [paint], [LIGHTS["above"]]))
    return torch.cat(views)


def load_trucks(split: str | None, size: int | None) -> tuple[Images, int]:
    """The label is the truck. Unlike the toys, trucks are alike enough to align their poses."""
    factors = pd.DataFrame(
        product(KINDS, range(_OF_EACH_KIND), _TRUCK_AZIMUTHS, _TRUCK_ELEVATIONS),
        columns=["kind", "number", "azimuth", "elevation"],
    )
    identities = _known_by(factors)
    labels, classes = pd.factorize(factors["kind"] + " " + factors.pop("number").astype(str))
    pixels = _render_trucks(size or 96).clone()
    images = Images(
        pixels,
        torch.tensor(labels),
        list(classes),
        factors=factors,
        name="toy_trucks",
        identities=identities,
    )
    return synthetic_split(images, split), 0
