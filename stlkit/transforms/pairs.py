"""Pairs of a clean image and a copy with one transformation, which may be a reader's own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Generator, Tensor

from stlkit.errors import InputError, unknown
from stlkit.transforms import operations, sampling
from stlkit.transforms.sampling import unchanged

Function = Callable[[Tensor, Tensor], Tensor]
_TOLERANCE = 1e-4
OWN = ":own"  # ends the name of a reader's function, which may then be like one of ours


Kind = str | Function  # a transformation as a reader gives it


def stored_name(kind: Kind) -> str:
    return kind.__name__ + OWN if callable(kind) else kind


def is_own(kind: Kind) -> bool:
    return stored_name(kind).endswith(OWN)


def plain_name(kind: Kind) -> str:
    return stored_name(kind).removesuffix(OWN)


def checked(kind: Kind) -> Kind:
    if callable(kind):
        check_transformation(kind)
    elif not isinstance(kind, str):
        raise InputError(f"A transformation is a name or a function; got {kind!r}.")
    return kind


def apply_own(function: Kind, pixels: Tensor, strength: Tensor) -> Tensor:
    if not callable(function):
        raise InputError(
            f"A run stores only the name of the transformation {plain_name(function)}. Pass the "
            "function itself in its place."
        )
    # The copy lets a function work in place.
    changed = function(pixels.clone(), strength.to(pixels.device))
    return changed.detach().to(pixels.dtype).clamp(0, 1)


def check_transformation(function: Function, size: int = 32) -> str:
    """Try a transformation of your own on noise, and return its name or say what is wrong.

    It gets float images (N, 3, H, W) in [0, 1] and strengths (N,) from 0 to 1, on one device, and
    returns images like those. It must **replay**: the result may depend on an image and its own
    strength, and on nothing else. Otherwise two images cannot be given the same transformation.
    """
    name = getattr(function, "__name__", "")
    if not name.isidentifier() or name in ("crop", "brightness", "contrast", "saturation", "hue"):
        raise InputError(
            f"Define the transformation with def, under a name of its own; got {function!r}."
        )
    pixels, strength = _trial(size)

    def attempt(rows: Any) -> Tensor:
        try:
            result = function(pixels[rows].clone(), strength[rows].clone())
        except Exception as error:
            raise InputError(
                f"{name}(images, strength) failed on shapes {tuple(pixels[rows].shape)} and "
                f"{tuple(strength[rows].shape)}: {error}\nThere is one strength for each image; "
                "strength.view(-1, 1, 1, 1) lines them up with the images."
            ) from error
        if not isinstance(result, Tensor) or result.shape != pixels[rows].shape:
            got = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
            raise InputError(f"{name} must return a tensor of the images' shape; got {got}.")
        return result

    whole = attempt(slice(None))
    if not (whole.is_floating_point() and whole.min() >= -0.01 and whole.max() <= 1.01):
        raise InputError(
            f"{name} must return floats in [0, 1]; got {whole.dtype} from {whole.min():.3g} to "
            f"{whole.max():.3g}. End it with .clamp(0, 1)."
        )
    if (attempt(slice(None)) - whole).abs().max() > _TOLERANCE:
        raise InputError(
            f"{name} does not replay: two equal calls gave different images. Draw no random "
            "numbers in it, and let the strength decide everything."
        )
    if any((attempt([row]) - whole[row]).abs().max() > _TOLERANCE for row in range(len(whole))):
        raise InputError(
            f"{name} does not replay: an image's result depends on the rest of its batch. Use "
            "each image's own strength, and take no mean over the batch."
        )
    vivid = (4 * pixels - 1).clamp(0, 1)  # it may act on black, white or pure colours alone
    if (function(vivid.clone(), strength) - vivid).abs().max() <= _TOLERANCE and whole.allclose(
        pixels
    ):
        raise InputError(f"{name} changes nothing at any strength. Does it return its result?")
    return name


def _trial(size: int) -> tuple[Tensor, Tensor]:
    noise = torch.rand(8, 3, size, size, generator=torch.Generator().manual_seed(0))
    return noise * torch.linspace(1, 0.5, 8).view(-1, 1, 1, 1), torch.linspace(0, 1, 8)


TYPES = ("crop", "brightness", "contrast", "saturation", "hue")
RANGES = {
    "crop": sampling.CROP_AREA,
    "brightness": sampling.JITTER_FACTOR,
    "contrast": sampling.JITTER_FACTOR,
    "saturation": sampling.JITTER_FACTOR,
    "hue": sampling.JITTER_TURNS,
}
Types = Sequence[str | Function]


@dataclass(frozen=True)
class Pairs:
    """Clean and transformed images, with the truth about each transformation.

    Attributes:
        before: The clean images, float (N, 3, H, W).
        after: The transformed images.
        types: Each transformation's place in the types.
        intensity: The crop's area, the factor, the hue's signed turns, or an own strength.
        draws: The same, as `Augmentation` would have drawn it.
    """

    before: Tensor
    after: Tensor
    types: Tensor
    intensity: Tensor
    draws: dict[str, Tensor] = field(default_factory=dict)


def checked_types(types: Types) -> list[Kind]:
    names = [checked(each) for each in types]
    for name in names:
        if name not in TYPES and not is_own(name):
            raise unknown("type", stored_name(name), TYPES)
    if not names or len({plain_name(name) for name in names}) < len(names):
        raise InputError(f"Give one type or more, each under a name of its own; got {names}.")
    return names


def intensity_range(name: Kind) -> tuple[float, float]:
    return RANGES.get(stored_name(name), (0.0, 1.0))


def transform(name: Kind, pixels: Tensor, intensity: Tensor) -> Tensor:
    """One type, at an intensity for each image. A crop is square, and of the centre."""
    if name == "crop":
        side = intensity.sqrt()
        return operations.resized_crop(
            pixels, torch.stack([(1 - side) / 2] * 2 + [side] * 2, dim=1)
        )
    if is_own(name):
        return apply_own(name, pixels, intensity)
    return getattr(operations, stored_name(name))(pixels, intensity)


def single_draws(
    count: int, size: int, generator: Generator | None, names: Sequence[str] = TYPES
) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    """For each of `count` images one type, its intensity, and the draws that make just that."""
    types = torch.randint(len(names), (count,), generator=generator)
    intensity = torch.empty(count)
    draws = unchanged(count)
    for name in filter(is_own, names):
        draws[name] = torch.zeros(count)
    for index, name in enumerate(names):
        rows = (types == index).nonzero()[:, 0]
        if name == "crop":
            boxes = draws["crop"][rows] = sampling.crop_boxes(len(rows), size, generator)
            intensity[rows] = boxes[:, 2] * boxes[:, 3]
        else:
            intensity[rows] = sampling.uniform(intensity_range(name), generator, len(rows))
            column = draws[name] if is_own(name) else draws["jitter"][:, TYPES.index(name) - 1]
            column[rows] = intensity[rows]
    return types, intensity, draws


def sample_pairs(
    pixels: Tensor, generator: Generator | None = None, *, types: Types = TYPES
) -> Pairs:
    """Give each image one of the `types`, at any strength of the training range.

    A type is one of ``TYPES``, or a function that passes `check_transformation`.
    """
    names = checked_types(types)
    before = pixels / 255 if pixels.dtype == torch.uint8 else pixels
    after = torch.empty_like(before)
    chosen, intensity, draws = single_draws(
        len(before), before.shape[-1], generator, [*map(stored_name, names)]
    )
    for index in chosen.unique().tolist():
        rows = (chosen == index).nonzero()[:, 0]
        if names[index] == "crop":
            after[rows] = operations.resized_crop(before[rows], draws["crop"][rows])
        else:
            after[rows] = transform(names[index], before[rows], intensity[rows].to(before.device))
    return Pairs(before, after, chosen, intensity, draws)
