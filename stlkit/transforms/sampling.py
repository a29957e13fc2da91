"""The parameters of transformations: the distributions from which they are drawn."""

import math

import torch
from torch import Generator, Tensor

CROP_AREA = (0.2, 1.0)
CROP_ASPECT = (3 / 4, 4 / 3)
JITTER_FACTOR = (0.6, 1.4)
JITTER_TURNS = (-0.1, 0.1)
SHIFT = (-0.25, 0.25)
_CROP_ATTEMPTS = 10


def uniform(bounds: tuple[float, float], generator: Generator | None, *shape: int) -> Tensor:
    low, high = bounds
    return low + (high - low) * torch.rand(shape, generator=generator)


def coin(probability: float, generator: Generator | None, count: int) -> Tensor:
    return torch.rand(count, generator=generator) < probability


def crop_boxes(
    count: int,
    size: int,
    generator: Generator | None,
    areas: tuple[float, float] = CROP_AREA,
    aspects: tuple[float, float] = CROP_ASPECT,
) -> Tensor:
    """Boxes of whole pixels, as fractions of the image, distributed as RandomResizedCrop's."""
    area = size**2 * uniform(areas, generator, count, _CROP_ATTEMPTS)
    log_aspects = (math.log(aspects[0]), math.log(aspects[1]))
    aspect = uniform(log_aspects, generator, count, _CROP_ATTEMPTS).exp()
    attempts = torch.stack([area / aspect, area * aspect], dim=2).sqrt().round()
    attempts = torch.cat([attempts, torch.full((count, 1, 2), size)], dim=1)  # the last resort
    first_that_fits = (attempts <= size).all(2).byte().argmax(1)
    sides = attempts[torch.arange(count), first_that_fits]
    corner = (torch.rand(count, 2, generator=generator) * (size - sides + 1)).floor()
    return torch.cat([corner.minimum(size - sides), sides], dim=1) / size


def jitters(count: int, size: int, generator: Generator | None, chance: float = 0.8) -> Tensor:
    """Three factors, a hue shift and their order, or else values that change nothing."""
    applied = coin(chance, generator, count)[:, None]
    factors = torch.where(applied, uniform(JITTER_FACTOR, generator, count, 3), 1)
    turns = torch.where(applied, uniform(JITTER_TURNS, generator, count, 1), 0)
    order = torch.rand(count, 4, generator=generator).argsort(1)
    return torch.cat([factors, turns, order], dim=1)


def greys(count: int, size: int, generator: Generator | None) -> Tensor:
    return coin(0.2, generator, count)


def flips(count: int, size: int, generator: Generator | None) -> Tensor:
    return coin(0.5, generator, count)


def quarter_turns(count: int, size: int, generator: Generator | None) -> Tensor:
    return torch.randint(1, 4, (count,), generator=generator).float()


def shifts(count: int, size: int, generator: Generator | None) -> Tensor:
    """Whole pixels, as fractions of the side."""
    return (uniform(SHIFT, generator, count) * size).round() / size


def far_hues(count: int, size: int, generator: Generator | None) -> Tensor:
    sign = torch.where(coin(0.5, generator, count), 1, -1)
    return sign * uniform((0.2, 0.5), generator, count)


def blur_sigmas(count: int, size: int, generator: Generator | None) -> Tensor:
    return uniform(blur_range(size), generator, count)


def blur_range(size: int) -> tuple[float, float]:
    """Below the paper's 96 px, the blur shrinks with the image."""
    scale = min(1, size / 96)
    return 0.1 * scale, 2 * scale
