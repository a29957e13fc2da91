"""The 13 transformations that the ABCD paper studies, and drawing one of them for each image."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from stlkit.devices import send
from stlkit.errors import InputError, unknown
from stlkit.transforms import colour, sampling, spatial
from stlkit.transforms.augmentation import mirror
from stlkit.transforms.rows import apply_to_

Sampler = Callable[[int, int, Generator | None], Tensor]


def _between(low: float, high: float) -> Sampler:
    return lambda count, size, generator: sampling.uniform((low, high), generator, count)


def _hue_turns(count: int, size: int, generator: Generator | None) -> Tensor:
    sign = torch.where(sampling.coin(0.5, generator, count), 1, -1)
    return sign * sampling.uniform((0.2, 0.5), generator, count)


def _rotate(pixels: Tensor, degrees: Tensor) -> Tensor:
    """Anticlockwise, to the nearest pixel, with white corners."""
    cos, sin, zero = degrees.deg2rad().cos(), degrees.deg2rad().sin(), torch.zeros_like(degrees)
    matrices = torch.stack([cos, -sin, zero, sin, cos, zero], dim=1).view(-1, 2, 3)
    grid = F.affine_grid(matrices, list(pixels.shape), align_corners=False)
    return 1 - F.grid_sample(1 - pixels, grid, mode="nearest", align_corners=False)


def _erase(pixels: Tensor, box: Tensor) -> Tensor:
    size = pixels.shape[-1]
    centres = (torch.arange(size, device=pixels.device) + 0.5) / size
    start, length = box[:, :2, None], box[:, 2:, None]
    rows, columns = ((centres > start) & (centres < start + length)).unbind(1)
    return pixels.masked_fill(rows[:, None, :, None] & columns[:, None, None, :], 0)


def _simsiam_draws(count: int, size: int, generator: Generator | None) -> Tensor:
    sigma = sampling.uniform((1, 2), generator, count) * sampling.coin(0.2, generator, count)
    flip, grey = sampling.flips(count, size, generator), sampling.greys(count, size, generator)
    box = sampling.crop_boxes(count, size, generator, areas=(0.6, 1))
    jitter = sampling.jitters(count, size, generator, chance=0.3)
    return torch.cat([box, jitter, torch.stack([flip, grey, sigma], dim=1)], dim=1)


def _simsiam(pixels: Tensor, draws: Tensor) -> Tensor:
    box, jitter, (flip, grey, sigma) = draws[:, :4], draws[:, 4:12], draws[:, 12:].unbind(1)
    pixels = apply_to_(flip > 0, mirror, spatial.resized_crop(pixels, box))
    pixels = apply_to_(grey > 0, colour.grey, colour.jitter_(pixels, jitter))
    return apply_to_(sigma > 0, partial(spatial.blur, kernel_size=3), pixels, sigma)


def _chained_draws(count: int, size: int, generator: Generator | None) -> Tensor:
    box = sampling.crop_boxes(count, size, generator, areas=(0.5, 1), aspects=(1, 1))
    order = torch.rand(count, 3, generator=generator).argsort(1)
    saturation = sampling.uniform((0, 2), generator, count)
    gamma = sampling.uniform((-0.7, 0.7), generator, count).exp()
    contrast = sampling.uniform((-0.4, 0.6), generator, count).exp()
    return torch.cat([box, order, torch.stack([saturation, gamma, contrast], dim=1)], dim=1)


def _chained(pixels: Tensor, draws: Tensor) -> Tensor:
    """A new size and a new paint. The crop is square, since a stretch would look like a tilt."""
    box, order, (saturation, gamma, contrast) = draws[:, :4], draws[:, 4:7], draws[:, 7:].unbind(1)
    pixels = colour.saturation(spatial.resized_crop(pixels, box), saturation)
    pixels = pixels.gather(1, order.long()[:, :, None, None].expand_as(pixels))
    return colour.contrast(pixels.clamp(min=1e-4) ** gamma[:, None, None, None], contrast)


_FIXED = _between(1, 1)
_STUDIED: dict[str, tuple[Sampler, Callable[[Tensor, Tensor], Tensor]]] = {
    "horizontal_flip": (_FIXED, lambda pixels, _: mirror(pixels)),
    "vertical_flip": (_FIXED, lambda pixels, _: pixels.flip(2)),
    "low_contrast": (_between(0.3, 0.8), colour.contrast),
    "low_brightness": (_between(0.2, 0.6), colour.brightness),
    "hue": (_hue_turns, colour.hue),
    "erase": (partial(sampling.crop_boxes, areas=(0.02, 0.33), aspects=(0.3, 3.3)), _erase),
    "rotation": (_between(-40, 40), _rotate),
    "grey": (_FIXED, lambda pixels, _: colour.grey(pixels)),
    "crop": (partial(sampling.crop_boxes, areas=(0.5, 1)), spatial.resized_crop),
    "high_brightness": (_between(1.4, 1.8), colour.brightness),
    "high_contrast": (_between(1.8, 3), colour.contrast),
    "high_saturation": (_between(1.8, 3), colour.saturation),
    "blur": (_FIXED, partial(spatial.blur, kernel_size=5)),
}
STUDIED = tuple(_STUDIED)  # in the order of the paper's tables
_CHOICES = _STUDIED | {"simsiam": (_simsiam_draws, _simsiam), "chained": (_chained_draws, _chained)}


class OneOf:
    """Gives each image one transformation, chosen uniformly. It is used like `Augmentation`.

    Args:
        names: Any of ``STUDIED``, ``"simsiam"`` for that method's whole chain, and ``"chained"``
            for a crop followed by changes of saturation, channel order, gamma and contrast.
    """

    def __init__(self, names: Sequence[str]) -> None:
        for name in names:
            if name not in _CHOICES:
                raise unknown("transformation", name, _CHOICES)
        if len(set(names)) < len(names) or not names:
            raise InputError(f"Name one transformation or more, each once; got {list(names)}.")
        self._names = tuple(names)

    def sample(
        self, count: int, size: int, generator: Generator | None = None
    ) -> dict[str, Tensor]:
        """Under ``choice``, each image's place in the names; under each name, its parameters."""
        choice = torch.randint(len(self._names), (count,), generator=generator)
        draws = {"choice": choice}
        for name in self._names:
            sample, _ = _CHOICES[name]
            draws[name] = sample(count, size, generator)
        return draws

    def apply(self, pixels: Tensor, draws: Mapping[str, Tensor]) -> Tensor:
        """Apply `draws` to uint8 or float images (N, 3, H, H), and return new float images."""
        counts = {name: len(rows) for name, rows in draws.items()}
        if pixels.ndim != 4 or counts != dict.fromkeys(("choice", *self._names), len(pixels)):
            raise InputError(
                f"Images of shape (N, 3, H, H) need N draws from sample() of this OneOf; got shape "
                f"{tuple(pixels.shape)} and draws {counts}."
            )
        views = pixels / 255 if pixels.dtype == torch.uint8 else pixels.detach().float().clone()
        draws = {name: send(rows, views.device) for name, rows in draws.items()}
        for place, name in enumerate(self._names):
            views = apply_to_(draws["choice"] == place, _CHOICES[name][1], views, draws[name])
        return views
