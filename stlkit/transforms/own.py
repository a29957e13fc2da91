"""A reader's own transformation: its name in a run, and the trial that it must pass."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from stlkit.errors import InputError

Function = Callable[[Tensor, Tensor], Tensor]
Kind = str | Function  # a transformation as a reader gives it
OWN = ":own"  # ends the name of a reader's function, which may then be like one of ours
_TOLERANCE = 1e-4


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
    noise = torch.rand(8, 3, size, size, generator=torch.Generator().manual_seed(0))
    pixels = noise * torch.linspace(1, 0.5, 8).view(-1, 1, 1, 1)
    strength = torch.linspace(0, 1, 8)

    def attempt(rows: Any) -> Tensor:
        return _attempt(function, pixels[rows], strength[rows])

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
    change = function(vivid.clone(), strength) - vivid
    if change.abs().max() <= _TOLERANCE and whole.allclose(pixels):
        raise InputError(f"{name} changes nothing at any strength. Does it return its result?")
    return name


def _attempt(function: Function, pixels: Tensor, strength: Tensor) -> Tensor:
    name = function.__name__
    try:
        result = function(pixels.clone(), strength.clone())
    except Exception as error:
        raise InputError(
            f"{name}(images, strength) failed on shapes {tuple(pixels.shape)} and "
            f"{tuple(strength.shape)}: {error}\nThere is one strength for each image; "
            "strength.view(-1, 1, 1, 1) lines them up with the images."
        ) from error
    if not isinstance(result, Tensor) or result.shape != pixels.shape:
        got = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
        raise InputError(f"{name} must return a tensor of the images' shape; got {got}.")
    return result
