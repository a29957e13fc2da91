"""Making views: the STL paper's chain of transformations, and ABCD's choice of one."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from stlkit.data.images import require_unit_range
from stlkit.devices import send
from stlkit.errors import InputError, unknown
from stlkit.transforms import augmix, operations, sampling
from stlkit.transforms.operations import apply_to_, can_branch
from stlkit.transforms.pairs import Function, Kind, apply_own, checked, is_own, stored_name

# On a CPU, pieces of this many values stay in the cache from one operation to the next.
_CHUNK_VALUES = 1_000_000
PAPER_CHAIN = ("crop", "jitter", "grey", "flip", "blur")


@dataclass(frozen=True)
class Transformation:
    sample: Callable[[int, int, Generator | None], Tensor]
    apply_: Callable[[Tensor, Tensor], Tensor]  # may overwrite the images
    shared: bool  # whether the two images of an aligned pair get the same draw


TRANSFORMATIONS = {
    "crop": Transformation(sampling.crop_boxes, operations.resized_crop, shared=True),
    "jitter": Transformation(sampling.jitters, operations.jitter_, shared=True),
    "grey": Transformation(sampling.greys, lambda x, on: apply_to_(on, operations.grey, x), True),
    "flip": Transformation(sampling.flips, lambda x, on: apply_to_(on, mirror, x), False),
    "blur": Transformation(
        sampling.blur_sigmas,
        lambda x, sigma: apply_to_(sigma > 0, operations.blur, x, sigma),
        False,
    ),
    "augmix": Transformation(augmix.sample, augmix.augmix, shared=True),
}


def mirror(pixels: Tensor) -> Tensor:
    return pixels.flip(3)


def _link(kind: Kind) -> Transformation:
    name = stored_name(kind)
    if name in TRANSFORMATIONS:
        return TRANSFORMATIONS[name]
    if not is_own(name):
        raise unknown("transformation", name, TRANSFORMATIONS)

    def apply_(pixels: Tensor, strength: Tensor) -> Tensor:
        return apply_to_(strength > 0, partial(apply_own, kind), pixels, strength)

    return Transformation(sampling.strengths, apply_, shared=True)


def _listed(shared: Collection[str]) -> Collection[str]:
    return [shared] if isinstance(shared, str) else shared


class Augmentation:
    """A chain of random transformations whose draws can be kept, inspected and replayed.

    Args:
        names: The links of the chain, in order. The default is the paper's chain, to which
            ``"augmix"`` can be added, and any function that passes `check_transformation`. Such
            a function is applied to four images in five, at a uniform strength.
        shared: The links that the images of an aligned pair share. By default, all but flip
            and blur.
    """

    def __init__(
        self,
        names: Sequence[str | Function] = PAPER_CHAIN,
        *,
        shared: Collection[str] | None = None,
    ) -> None:
        self._links = {stored_name(kind): _link(kind) for kind in map(checked, names)}
        if len(self._links) < len(names):
            raise InputError(f"Name each transformation once; got {list(names)}.")
        usual = [name for name, link in self._links.items() if link.shared]
        self._shared = usual if shared is None else [stored_name(name) for name in _listed(shared)]
        for name in self._shared:
            if name not in self._links and name not in TRANSFORMATIONS:
                raise unknown("shared transformation", name, self._links)

    def sample(
        self,
        count: int,
        size: int,
        generator: Generator | None = None,
        *,
        aligned: bool = False,
        group: int = 2,
    ) -> dict[str, Tensor]:
        """Draw parameters for `count` images of `size` pixels.

        With `aligned`, images 0 and 1 get the same draws of the shared links, as do 2 and 3, and
        so on (the paper's Fig. 3). A larger `group` aligns that many neighbours.

        Returns:
            A tensor with one row per image under each name. ``crop`` has top, left, height
            and width as fractions. ``jitter`` has the brightness, contrast and saturation
            factors, the hue's turns, and the order of these four. ``grey`` and ``flip`` are
            booleans. ``blur`` is σ, or 0 for none.
        """
        draws = {}
        for name, link in self._links.items():
            if aligned and name in self._shared:
                per_pair = link.sample(-(-count // group), size, generator)
                draws[name] = per_pair.repeat_interleave(group, dim=0)[:count]
            else:
                draws[name] = link.sample(count, size, generator)
        return draws

    def apply(self, pixels: Tensor, draws: Mapping[str, Tensor]) -> Tensor:
        """Apply `draws` to uint8 or float images (N, 3, H, W), on the images' device.

        Returns:
            New float images in [0, 1].
        """
        counts = {name: len(rows) for name, rows in draws.items()}
        if pixels.ndim != 4 or counts != dict.fromkeys(self._links, len(pixels)):
            raise InputError(
                f"Images of shape (N, 3, H, W) need N draws for each of {list(self._links)}; got "
                f"shape {tuple(pixels.shape)} and draws {counts}. Use sample() of this chain."
            )
        chunk = max(1, _CHUNK_VALUES // pixels.shape[1:].numel())
        if not can_branch(pixels) or 0 < len(pixels) <= chunk:
            return self._apply(pixels, draws, slice(None))
        views = torch.empty(pixels.shape)
        for start in range(0, len(pixels), chunk):
            rows = slice(start, start + chunk)
            views[rows] = self._apply(pixels, draws, rows)
        return views

    def _apply(self, pixels: Tensor, draws: Mapping[str, Tensor], rows: slice) -> Tensor:
        views = pixels[rows].detach()
        views = views.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        if pixels.dtype == torch.uint8:
            views *= 1 / 255
        for name, link in self._links.items():
            views = link.apply_(views, send(draws[name][rows], views.device))
        return views


def aligned_views(
    pixels: Tensor,
    transformations: Sequence[str | Function] | Augmentation = PAPER_CHAIN,
    *,
    generator: Generator | None = None,
) -> tuple[Tensor, Tensor]:
    """Two views of a batch for `STLLoss`: rows 0 and 1, 2 and 3, ... share their transformations.

    Args:
        pixels: An even number of images (N, 3, H, W), as uint8 or as floats in [0, 1], on any
            device. Standardise the views, and not these.
        transformations: The links of an `Augmentation`, or one that you have built.
        generator: On the CPU. By default, PyTorch's global one.

    Returns:
        Two float tensors in [0, 1], of the shape of `pixels` and on their device.
    """
    if not isinstance(pixels, Tensor) or pixels.ndim != 4 or pixels.shape[1] != 3:
        got = tuple(pixels.shape) if isinstance(pixels, Tensor) else type(pixels).__name__
        raise InputError(f"aligned_views takes a tensor of images (N, 3, H, W); got {got}.")
    if len(pixels) % 2:
        raise InputError(
            f"Aligned views come in pairs, and this batch has {len(pixels)} images. Use an even "
            "batch_size, and drop_last=True."
        )
    if pixels.dtype != torch.uint8 and can_branch(pixels):
        require_unit_range(pixels)
    chain = transformations
    if not isinstance(chain, Augmentation):
        chain = Augmentation(chain)
    count, size = len(pixels), min(pixels.shape[2:])
    first = chain.sample(count, size, generator, aligned=True)
    second = chain.sample(count, size, generator, aligned=True)
    return chain.apply(pixels, first), chain.apply(pixels, second)


DrawAmounts = Callable[[int, int, Generator | None], Tensor]


def _between(low: float, high: float) -> DrawAmounts:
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
    pixels = apply_to_(flip > 0, mirror, operations.resized_crop(pixels, box))
    pixels = apply_to_(grey > 0, operations.grey, operations.jitter_(pixels, jitter))
    return apply_to_(sigma > 0, partial(operations.blur, kernel_size=3), pixels, sigma)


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
    pixels = operations.saturation(operations.resized_crop(pixels, box), saturation)
    pixels = pixels.gather(1, order.long()[:, :, None, None].expand_as(pixels))
    return operations.contrast(pixels.clamp(min=1e-4) ** gamma[:, None, None, None], contrast)


_FIXED = _between(1, 1)
_STUDIED: dict[str, tuple[DrawAmounts, Callable[[Tensor, Tensor], Tensor]]] = {
    "horizontal_flip": (_FIXED, lambda pixels, _: mirror(pixels)),
    "vertical_flip": (_FIXED, lambda pixels, _: pixels.flip(2)),
    "low_contrast": (_between(0.3, 0.8), operations.contrast),
    "low_brightness": (_between(0.2, 0.6), operations.brightness),
    "hue": (_hue_turns, operations.hue),
    "erase": (partial(sampling.crop_boxes, areas=(0.02, 0.33), aspects=(0.3, 3.3)), _erase),
    "rotation": (_between(-40, 40), _rotate),
    "grey": (_FIXED, lambda pixels, _: operations.grey(pixels)),
    "crop": (partial(sampling.crop_boxes, areas=(0.5, 1)), operations.resized_crop),
    "high_brightness": (_between(1.4, 1.8), operations.brightness),
    "high_contrast": (_between(1.8, 3), operations.contrast),
    "high_saturation": (_between(1.8, 3), operations.saturation),
    "blur": (_FIXED, partial(operations.blur, kernel_size=5)),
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
