"""The chain of random transformations that makes a view."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Generator, Tensor

from stlkit.data.batches import require_unit_range
from stlkit.devices import send
from stlkit.errors import InputError, unknown
from stlkit.transforms import augmix, colour, own, sampling, spatial
from stlkit.transforms.rows import apply_to_, can_branch

# On a CPU, pieces of this many values stay in the cache from one operation to the next.
_CHUNK_VALUES = 1_000_000
PAPER_CHAIN = ("crop", "jitter", "grey", "flip", "blur")


@dataclass(frozen=True)
class Transformation:
    sample: Callable[[int, int, Generator | None], Tensor]
    apply_: Callable[[Tensor, Tensor], Tensor]  # may overwrite the images
    shared: bool  # whether the two images of an aligned pair get the same draw


TRANSFORMATIONS = {
    "crop": Transformation(sampling.crop_boxes, spatial.resized_crop, shared=True),
    "jitter": Transformation(sampling.jitters, colour.jitter_, shared=True),
    "grey": Transformation(sampling.greys, lambda x, on: apply_to_(on, colour.grey, x), True),
    "flip": Transformation(sampling.flips, lambda x, on: apply_to_(on, mirror, x), False),
    "blur": Transformation(
        sampling.blur_sigmas, lambda x, sigma: apply_to_(sigma > 0, spatial.blur, x, sigma), False
    ),
    "augmix": Transformation(augmix.sample, augmix.augmix, shared=True),
}


def mirror(pixels: Tensor) -> Tensor:
    return pixels.flip(3)


def _link(name: str) -> Transformation:
    if name in TRANSFORMATIONS:
        return TRANSFORMATIONS[name]
    if not (isinstance(name, str) and own.is_own(name)):
        raise unknown("transformation", name, TRANSFORMATIONS)

    def apply_(pixels: Tensor, strength: Tensor) -> Tensor:
        return apply_to_(strength > 0, partial(own.apply_own, name), pixels, strength)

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
        names: Sequence[str | own.Function] = PAPER_CHAIN,
        *,
        shared: Collection[str] | None = None,
    ) -> None:
        self._links = {name: _link(name) for name in map(own.named, names)}
        if len(self._links) < len(names):
            raise InputError(f"Name each transformation once; got {list(names)}.")
        usual = [name for name, link in self._links.items() if link.shared]
        self._shared = usual if shared is None else [own.named(name) for name in _listed(shared)]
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
    transformations: Sequence[str | own.Function] | Augmentation = PAPER_CHAIN,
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
