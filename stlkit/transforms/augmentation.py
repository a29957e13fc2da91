"""The chain of random transformations that makes a view."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Generator, Tensor

from stlkit.errors import InputError, unknown
from stlkit.transforms import augmix, colour, own, sampling, spatial
from stlkit.transforms.rows import apply_to_, can_branch

# On a CPU, pieces of this many values stay in the cache from one operation to the next.
_CHUNK_VALUES = 1_000_000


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
        names: Sequence[str | own.Function] = ("crop", "jitter", "grey", "flip", "blur"),
        *,
        shared: Collection[str] | None = None,
    ) -> None:
        self._links = {name: _link(name) for name in map(own.named, names)}
        if len(self._links) < len(names):
            raise InputError(f"Name each transformation once; got {list(names)}.")
        usual = [name for name, link in self._links.items() if link.shared]
        self._shared = usual if shared is None else shared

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
            views = link.apply_(views, draws[name][rows].to(views.device))
        return views
