"""The photographs and intensities that widgets offer, from one image or from thousands."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stlkit.data import Images, load_images
from stlkit.data.catalogue import locate
from stlkit.data.images import MissingSplit, float_batches
from stlkit.data.pictures import CHOICES, SUFFIXES, Reading, Unreadable, from_bytes
from stlkit.errors import InputError
from stlkit.plots import WHOLE_PHOTOS, example_photos
from stlkit.support.storage import explained
from stlkit.transforms.own import Kind, plain_name
from stlkit.transforms.table import look_up

EXAMPLES = 6


def example_rows(pixels: Tensor) -> Tensor:
    """A few of the images with much detail and unlike colours: on a plain sky nothing shows."""
    detail = pixels.std((2, 3)).mean(1)
    rich = detail.argsort(descending=True)[: max(EXAMPLES, len(pixels) // 2)]
    colours, chosen = pixels[rich].mean((2, 3)), [0]
    while len(chosen) < min(EXAMPLES, len(rich)):
        gaps = torch.cdist(colours, colours[chosen]).amin(1)
        gaps[chosen] = -1
        chosen.append(int(gaps.argmax()))
    return rich[chosen]


def look_the_same(before: Tensor, after: Tensor) -> Tensor:
    """Whether each pair of images is the same, to within half a grey level."""
    return (after - before).abs().amax((-3, -2, -1)) < 0.5 / 255


def levels(name: Kind, count: int) -> Tensor:
    low, high = look_up(name).bounds or (1, 1)
    return torch.linspace(low, high, count)


def describe(name: Kind, intensity: float) -> str:
    if name == "crop":
        return f"crop to {intensity:.0%}"
    if name == "hue":
        return f"hue {round(intensity, 3) + 0:+.3f}"
    if not look_up(name).bounds:
        return plain_name(name)
    times = "×" if look_up(name).neutral == 1 else ""
    return f"{plain_name(name)} {times}{intensity:.2f}"


MOST_OFFERED = 64  # a page holds every view of every photograph that it offers
_LEAST_COMPANY = 20


def open_photographs(source: str, size: int, **choices: Any) -> Images:
    """One image file; or a source's test or validation split; or else all of its images."""
    found = locate(source)
    if isinstance(found, Path) and found.is_file() and found.suffix.lower() in SUFFIXES:
        with explained(f"read {found}", "You can also choose another file."):
            content = found.read_bytes()
        reading = Reading(**{name: choices.get(name) for name in CHOICES})
        return one_photograph(found.name, content, size, reading)
    for split in ("test", "val"):
        with suppress(MissingSplit):
            return load_images(source, split, size, **choices)
    return load_images(source, size=size, **choices)


def one_photograph(name: str, content: bytes, size: int, reading: Reading) -> Images:
    try:
        picture = from_bytes(name, content, size, reading)
    except Unreadable as reason:
        raise InputError(f"Cannot read {name} ({reason}). Choose a JPEG or PNG file.") from None
    pixels = torch.tensor(picture.pixels)[None].contiguous()
    return Images(pixels, paths=[name], name=name, identities=np.array([picture.identity]))


def require_images(images: Any) -> None:
    if not isinstance(images, Images) or not len(images):
        raise InputError("This widget needs Images from load_images, 1 or more of them.")


def company(images: Images, size: int) -> Images:
    """Images to compare with: these, or the embedded photographs if these are too few."""
    require_images(images)
    return images if len(images) >= _LEAST_COMPANY else load_images("photos", "test", size)


@dataclass(frozen=True)
class Photographs:
    """Float images, each with the name of the photograph that it was cut from."""

    pixels: Tensor
    names: list[str]

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: list[int]) -> "Photographs":
        return Photographs(self.pixels[rows], [self.names[row] for row in rows])


def drawn(images: Images, count: int, size: int, seed: int) -> Photographs:
    order = torch.randperm(len(images), generator=torch.Generator().manual_seed(seed))
    return _named(images, order[:count].tolist(), size)


def offered(images: Images, size: int, seed: int) -> Photographs:
    """All of the images if a page can hold them, and otherwise a few varied ones."""
    if images.name == "photos" and images.paths is None:  # nobody could recognise their crops
        return Photographs(example_photos(size=size), [*WHOLE_PHOTOS])
    if len(images) <= MOST_OFFERED:
        return _named(images, list(range(len(images))), size)
    return varied(drawn(images, 200, size, seed))


def varied(pool: Photographs) -> Photographs:
    """A few with much detail and unlike colours, no two of them from one photograph."""
    by_detail = pool.pixels.std((2, 3)).mean(1).argsort().tolist()
    pool = pool.take(list({pool.names[row]: row for row in by_detail}.values()))
    return pool.take(example_rows(pool.pixels).tolist())


def _named(images: Images, rows: list[int], size: int) -> Photographs:
    if images.paths is not None:
        names = [images.paths[row].encode(errors="replace").decode() for row in rows]
    elif images.factors is not None and "photo" in images.factors:
        names = [str(name) for name in images.factors["photo"].iloc[rows]]
    else:
        names = [f"image {row + 1}" for row in rows]
    return Photographs(torch.cat([*float_batches(images.pixels[rows], size)]), names)
