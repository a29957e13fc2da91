"""Crop and blur. Both are linear along each axis, so each is two matrix products per image."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from stlkit.errors import InputError
from stlkit.transforms.rows import per_image


def _multiply(rows: Tensor, pixels: Tensor, columns: Tensor) -> Tensor:
    across = torch.bmm(pixels.flatten(1, 2), columns.mT).view(pixels.shape)
    return (rows[:, None] @ across).clamp_(0, 1)


def _stretch_matrix(start: Tensor, length: Tensor, size: int) -> Tensor:
    """(N, size, size) weights that stretch a part of an axis over all of it, bilinearly."""
    grid = torch.arange(size, dtype=start.dtype, device=start.device)
    inside = ((grid + 0.5) * length[:, None] - 0.5).clamp(max=length[:, None] * size - 1)
    position = (inside.clamp(min=0) + start[:, None] * size).clamp(0, size - 1)
    return (position[:, :, None] - grid).abs_().neg_().add_(1).clamp_(min=0)


def resized_crop(pixels: Tensor, box: Tensor | Sequence[float]) -> Tensor:
    """Cut out a box and stretch it back to the full size.

    Args:
        pixels: Float images (N, 3, H, W) in [0, 1].
        box: Top, left, height and width as fractions of the image, of shape (4,) or (N, 4).
    """
    top, left, height, width = per_image(pixels, torch.as_tensor(box), 4).unbind(1)
    rows = _stretch_matrix(top, height, pixels.shape[2])
    return _multiply(rows, pixels, _stretch_matrix(left, width, pixels.shape[3]))


def blur(pixels: Tensor, sigma: Tensor | float, kernel_size: int | None = None) -> Tensor:
    """Gaussian blur with mirrored edges.

    Args:
        pixels: Float images (N, 3, H, W) in [0, 1].
        sigma: The standard deviation in pixels, one number or one per image.
        kernel_size: An odd width. By default a tenth of the image: 3 at 32 px, 9 at 96 px
            and 23 at 224 px.
    """
    sigma = per_image(pixels, sigma)
    side = min(pixels.shape[2:])
    kernel_size = kernel_size or max(3, side // 10 | 1)
    if kernel_size % 2 == 0 or not 0 < kernel_size < 2 * side:
        raise InputError(f"kernel_size must be odd and below {2 * side}; got {kernel_size}.")
    reach = kernel_size // 2
    taps = torch.arange(-reach, reach + 1, dtype=pixels.dtype, device=pixels.device)
    weights = (-0.5 * (taps / sigma[:, None].clamp(min=1e-3)) ** 2).softmax(1)
    # Denormal weights change nothing, and would slow a CPU down many times over.
    weights = torch.where(weights < 1e-9, 0, weights)

    def matrix(size: int) -> Tensor:
        identity = torch.eye(size, dtype=pixels.dtype, device=pixels.device)
        shifts = F.pad(identity, (reach, reach), mode="reflect").unfold(1, size, 1)
        return (weights @ shifts.permute(1, 2, 0).flatten(1)).view(-1, size, size)

    height, width = pixels.shape[2:]
    rows = matrix(height)
    return _multiply(rows, pixels, rows if height == width else matrix(width))
