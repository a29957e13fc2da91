"""Whole chains that count as one transformation: SimSiam's, and that of our preset "matched"."""

from functools import partial

import torch
from torch import Generator, Tensor

from stlkit.transforms import operations, sampling
from stlkit.transforms.operations import apply_to_, mirror


def simsiam_draws(count: int, size: int, generator: Generator | None) -> Tensor:
    sigma = sampling.uniform((1, 2), generator, count) * sampling.coin(0.2, generator, count)
    flip, grey = sampling.flips(count, size, generator), sampling.greys(count, size, generator)
    box = sampling.crop_boxes(count, size, generator, areas=(0.6, 1))
    jitter = sampling.jitters(count, size, generator, chance=0.3)
    return torch.cat([box, jitter, torch.stack([flip, grey, sigma], dim=1)], dim=1)


def simsiam(pixels: Tensor, draws: Tensor) -> Tensor:
    box, jitter, (flip, grey, sigma) = draws[:, :4], draws[:, 4:12], draws[:, 12:].unbind(1)
    pixels = apply_to_(flip > 0, mirror, operations.resized_crop(pixels, box))
    pixels = apply_to_(grey > 0, operations.grey, operations.jitter_(pixels, jitter))
    return apply_to_(sigma > 0, partial(operations.blur, kernel_size=3), pixels, sigma)


def chained_draws(count: int, size: int, generator: Generator | None) -> Tensor:
    box = sampling.crop_boxes(count, size, generator, areas=(0.5, 1), aspects=(1, 1))
    order = torch.rand(count, 3, generator=generator).argsort(1)
    saturation = sampling.uniform((0, 2), generator, count)
    gamma = sampling.uniform((-0.7, 0.7), generator, count).exp()
    contrast = sampling.uniform((-0.4, 0.6), generator, count).exp()
    return torch.cat([box, order, torch.stack([saturation, gamma, contrast], dim=1)], dim=1)


def chained(pixels: Tensor, draws: Tensor) -> Tensor:
    """A new size and a new paint. The crop is square, since a stretch would look like a tilt."""
    box, order, (saturation, gamma, contrast) = draws[:, :4], draws[:, 4:7], draws[:, 7:].unbind(1)
    pixels = operations.saturation(operations.resized_crop(pixels, box), saturation)
    pixels = pixels.gather(1, order.long()[:, :, None, None].expand_as(pixels))
    return operations.contrast(pixels.clamp(min=1e-4) ** gamma[:, None, None, None], contrast)
