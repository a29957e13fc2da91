"""Making views: the STL paper's chain of transformations, and ABCD's choice of one."""

from collections.abc import Collection, Mapping, Sequence

import torch
from torch import Generator, Tensor

from stlkit.data.images import require_unit_range
from stlkit.errors import InputError, unknown
from stlkit.support.devices import send
from stlkit.transforms.operations import apply_to_, can_branch
from stlkit.transforms.own import Kind, checked, stored_name
from stlkit.transforms.table import FOR_ABCD, PAPER_CHAIN, TRANSFORMATIONS, Transformation, look_up

# On a CPU, pieces of this many values stay in the cache from one operation to the next.
_CHUNK_VALUES = 1_000_000


def _by_name(kinds: Sequence[Kind]) -> dict[str, Transformation]:
    found = {stored_name(kind): look_up(kind) for kind in map(checked, kinds)}
    if len(found) < len(kinds):
        raise InputError(f"Name the transformations each once; got {list(kinds)}.")
    return found


def _listed(shared: Collection[str]) -> Collection[str]:
    return [shared] if isinstance(shared, str) else shared


class Augmentation:
    """A chain of random transformations whose draws can be kept, inspected and replayed.

    Args:
        names: The links of the chain, in order. The default is the paper's chain. A link is the
            name of any transformation, or a function that passes `check_transformation`. Such a
            function is applied to four images in five, at a uniform strength.
        shared: The links that the images of an aligned pair share. By default, all but flip
            and blur.
    """

    def __init__(
        self,
        names: Sequence[Kind] = PAPER_CHAIN,
        *,
        shared: Collection[str] | None = None,
    ) -> None:
        self._links = _by_name(names)
        usual = [name for name in self._links if name not in ("flip", "blur")]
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
                per_pair = link.draw_in_chain(-(-count // group), size, generator)
                draws[name] = per_pair.repeat_interleave(group, dim=0)[:count]
            else:
                draws[name] = link.draw_in_chain(count, size, generator)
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
            views = link.apply_in_chain(views, send(draws[name][rows], views.device))
        return views


def aligned_views(
    pixels: Tensor,
    transformations: Sequence[Kind] | Augmentation = PAPER_CHAIN,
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


class OneOf:
    """Gives each image one transformation, chosen uniformly. It is used like `Augmentation`.

    Args:
        names: The names of any transformations, such as those in ``STUDIED``, or functions that
            pass `check_transformation`. ``"crop"``, ``"blur"`` and ``"hue"`` are the ABCD paper's.
    """

    def __init__(self, names: Sequence[Kind]) -> None:
        if not names:
            raise InputError("Name one transformation or more, each once.")
        self._choices = {name: FOR_ABCD.get(name, row) for name, row in _by_name(names).items()}

    def sample(
        self, count: int, size: int, generator: Generator | None = None
    ) -> dict[str, Tensor]:
        """Under ``choice``, each image's place in the names; under each name, its parameters."""
        choice = torch.randint(len(self._choices), (count,), generator=generator)
        draws = {"choice": choice}
        for name, transformation in self._choices.items():
            draws[name] = transformation.draw(count, size, generator)
        return draws

    def apply(self, pixels: Tensor, draws: Mapping[str, Tensor]) -> Tensor:
        """Apply `draws` to uint8 or float images (N, 3, H, H), and return new float images."""
        counts = {name: len(rows) for name, rows in draws.items()}
        if pixels.ndim != 4 or counts != dict.fromkeys(("choice", *self._choices), len(pixels)):
            raise InputError(
                f"Images of shape (N, 3, H, H) need N draws from sample() of this OneOf; got shape "
                f"{tuple(pixels.shape)} and draws {counts}."
            )
        views = pixels / 255 if pixels.dtype == torch.uint8 else pixels.detach().float().clone()
        draws = {name: send(rows, views.device) for name, rows in draws.items()}
        for place, (name, transformation) in enumerate(self._choices.items()):
            views = apply_to_(draws["choice"] == place, transformation.apply, views, draws[name])
        return views
