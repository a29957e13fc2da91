"""Colour transformations of float images (N, 3, H, W) in [0, 1], equal to torchvision's."""

import torch
from torch import Tensor
from torch.nn import functional as F

from stlkit.transforms.rows import apply_to_, per_image

HUE = 3  # its place among brightness, contrast, saturation and hue


def _luma(pixels: Tensor) -> Tensor:
    red, green, blue = pixels.split(1, dim=1)
    return (red * 0.2989).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def _column(pixels: Tensor, value: Tensor | float) -> Tensor:
    return per_image(pixels, value)[:, None, None, None]


def blend(pixels: Tensor, factors: Tensor) -> Tensor:
    """Brightness, contrast or saturation: in each row of `factors` (N, 3), at most one is not 1.

    All three scale the distance from an anchor: black, the mean grey, or each pixel's grey.
    So one pass serves a batch whose images are at different stages of their random order.
    """
    bright, contrasted, saturated = factors[:, :, None, None, None].unbind(1)
    luma = _luma(pixels)
    mean = luma.mean((2, 3), keepdim=True)
    anchor = luma.mul_(1 - saturated).add_(mean * (1 - contrasted))
    return torch.addcmul(anchor, pixels, bright * contrasted * saturated).clamp_(0, 1)


def _blend_one(pixels: Tensor, factor: Tensor | float, place: int) -> Tensor:
    return blend(pixels, F.pad(per_image(pixels, factor)[:, None], (place, 2 - place), value=1))


def brightness(pixels: Tensor, factor: Tensor | float) -> Tensor:
    """Scale every value by `factor`, one number or one per image, and clip to [0, 1]."""
    return _blend_one(pixels, factor, 0)


def contrast(pixels: Tensor, factor: Tensor | float) -> Tensor:
    """Scale the distance from the image's mean grey by `factor`, and clip."""
    return _blend_one(pixels, factor, 1)


def saturation(pixels: Tensor, factor: Tensor | float) -> Tensor:
    """Scale the distance from each pixel's own grey by `factor`, and clip."""
    return _blend_one(pixels, factor, 2)


def hue(pixels: Tensor, turns: Tensor | float) -> Tensor:
    """Turn every colour around the HSV colour wheel; 1 is a whole turn."""
    # The wheel is measured in sixths, with red at 0, green at 2 and blue at -2. Closed forms
    # for the way there and back spare the six-way branch of a conversion to HSV.
    shift = 6 * _column(pixels, turns)
    red, green, blue = pixels.split(1, dim=1)
    low = torch.minimum(red, green).clamp_max_(blue)
    chroma = torch.maximum(red, green).clamp_min_(blue).sub_(low)
    angle = (green + blue).sub_(red).sub_(low).div_(chroma.clamp_min(1e-12)).add_(1)
    angle = angle.clamp_(0, 3).copysign_(green - blue)
    primaries = 2 * torch.arange(3, device=pixels.device)[:, None, None]
    offset = (shift - primaries + 3) % 6 - 3
    share = (angle + offset).abs_().sub_(3).abs_().sub_(1).clamp_(0, 1)
    return share.mul_(chroma).add_(low)


def grey(pixels: Tensor) -> Tensor:
    """Replace each pixel by its grey value, in all three channels."""
    return _blend_one(pixels, 0.0, 2)


def jitter_(pixels: Tensor, parameters: Tensor) -> Tensor:
    """All four adjustments, each image in its own order. May overwrite `pixels`.

    A row of `parameters` holds the three factors, the hue's turns, and then the order in which
    they are applied, as a permutation of 0 to 3.
    """
    factors, turns, order = parameters[:, :3], parameters[:, HUE], parameters[:, 4:]
    # stages[image, slot] holds the one factor that is due in that slot, and ones otherwise.
    is_due = order[:, :, None] == torch.arange(3, device=pixels.device)
    stages = torch.where(is_due, factors[:, None], 1)
    hue_done = (order == HUE).cumsum(1) > 0
    has_effect = (stages != 1).any(2)
    before, after = has_effect & ~hue_done, has_effect & hue_done
    # Hue costs the most, so every image waits until all can take it in a single pass.
    for slot in (0, 1, 2):
        pixels = apply_to_(before[:, slot], blend, pixels, stages[:, slot])
    pixels = apply_to_(turns != 0, hue, pixels, turns)
    for slot in (1, 2, 3):
        pixels = apply_to_(after[:, slot], blend, pixels, stages[:, slot])
    return pixels
