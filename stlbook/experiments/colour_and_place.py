"""What chapter 18 sets against STL: a colour histogram, and a task that needs position."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from stlkit.data import Images
from stlkit.training import Run

_LEVELS = 4  # of each channel
_PLACES = 3  # along each side


def colour_histogram(pixels: Tensor) -> Tensor:
    """The square root of the share of an image's pixels in each of 64 cells of RGB space."""
    red, green, blue = (pixels * _LEVELS).long().clamp(max=_LEVELS - 1).flatten(2).unbind(1)
    cells = (red * _LEVELS + green) * _LEVELS + blue
    counts = pixels.new_zeros(len(pixels), _LEVELS**3)
    return (counts.scatter_add(1, cells, torch.ones_like(cells).to(counts)) / cells.shape[1]).sqrt()


def with_histogram(run: Run, images: Images) -> Callable[[Tensor], Tensor]:
    """The run's features and then the histogram, scaled to vary as much as they do on `images`."""
    sample = images.pixels[:: 1 + len(images) // 500] / 255
    scale = run.encode(sample).std(0).mean() / colour_histogram(sample).std(0).mean()
    return lambda pixels: torch.cat([run.encode(pixels), scale * colour_histogram(pixels.cpu())], 1)


def placed(images: Images) -> Images:
    """In grey, each picture at half its size on top of another. Its label is its place, of nine."""
    side = images.size // 2
    grey = images.pixels.float().mean(1, keepdim=True)
    small = F.interpolate(grey, side, mode="area")
    places = torch.randint(_PLACES**2, (len(images),), generator=torch.Generator().manual_seed(0))
    pixels = grey.roll(len(grey) // 2, 0).repeat(1, 3, 1, 1)
    for picture, ground, place in zip(small, pixels, places.tolist()):
        top, left = (each * side // (_PLACES - 1) for each in divmod(place, _PLACES))
        ground[:, top : top + side, left : left + side] = picture
    return Images(pixels.round().byte(), places, name="places")
