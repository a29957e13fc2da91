"""Crop and blur. Along either axis, each output row is a weighted sum of a few input rows."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from stlkit.errors import InputError
from stlkit.transforms.rows import can_branch, per_image

Taps = tuple[Tensor, Tensor]  # the rows to add up and their weights; both broadcast to (N, H, k)


def _mix_rows(pixels: Tensor, taps: Taps) -> Tensor:
    # embedding_bag is PyTorch's kernel for weighted sums of rows. It reads only the k rows that
    # count, and takes different rows and weights for every image.
    count, channels, height, width = pixels.shape
    rows, weights = (tensor.unsqueeze(-3) for tensor in taps)
    planes = torch.arange(count * channels, device=pixels.device).view(count, channels, 1, 1)
    rows, weights = (
        t.flatten(0, 2) for t in torch.broadcast_tensors(planes * height + rows, weights)
    )
    table = pixels.reshape(-1, width).contiguous()
    mixed = F.embedding_bag(rows, table, per_sample_weights=weights.contiguous(), mode="sum")
    return mixed.view(pixels.shape)


def _transposed(pixels: Tensor) -> Tensor:
    if not can_branch(pixels):
        return pixels.mT
    # Shuffling H·W "channels" in H groups transposes them, with a vectorised CPU kernel that
    # takes half the time of a strided copy.
    planes = pixels.reshape(1, -1, 1, pixels.shape[2:].numel()).permute(0, 3, 1, 2)
    return F.channel_shuffle(planes, pixels.shape[2]).permute(0, 2, 3, 1).reshape(pixels.mT.shape)


def _separable(pixels: Tensor, down: Taps, across: Taps) -> Tensor:
    mixed_across = _transposed(_mix_rows(_transposed(pixels), across))
    return _mix_rows(mixed_across, down).clamp_(0, 1)


def _stretch(start: Tensor, length: Tensor, size: int) -> Taps:
    """Bilinear taps that stretch a part of an axis over all of it."""
    start, length = start[:, None], length[:, None]
    centres = torch.arange(size, dtype=start.dtype, device=start.device) + 0.5
    inside = (centres * length - 0.5).clamp(max=length * size - 1).clamp(min=0)
    position = (inside + start * size).clamp(0, size - 1)
    below = position.floor()
    rows = torch.stack([below, (below + 1).clamp(max=size - 1)], dim=2).long()
    return rows, torch.stack([1 + below - position, position - below], dim=2)


def resized_crop(pixels: Tensor, box: Tensor | Sequence[float]) -> Tensor:
    """Cut out a box and stretch it back to the full size, bilinearly.

    Args:
        pixels: Float images (N, 3, H, W) in [0, 1].
        box: Top, left, height and width as fractions of the image, of shape (4,) or (N, 4).
    """
    top, left, height, width = per_image(pixels, torch.as_tensor(box), 4).unbind(1)
    down, across = _stretch(top, height, pixels.shape[2]), _stretch(left, width, pixels.shape[3])
    return _separable(pixels, down, across)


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
    kernel_size = kernel_size or default_kernel_size(side)
    if kernel_size % 2 == 0 or not 0 < kernel_size < 2 * side:
        raise InputError(f"kernel_size must be odd and below {2 * side}; got {kernel_size}.")
    offsets = torch.arange(kernel_size, device=pixels.device) - kernel_size // 2
    weights = (-0.5 * (offsets / sigma[:, None, None].clamp(min=1e-3)) ** 2).softmax(2)
    # Denormal weights change nothing, and would slow a CPU down many times over.
    weights = torch.where(weights < 1e-9, 0, weights)

    def taps(size: int) -> Taps:
        rows = (torch.arange(size, device=pixels.device)[:, None] + offsets).abs()
        return size - 1 - (size - 1 - rows).abs(), weights

    return _separable(pixels, taps(pixels.shape[2]), taps(pixels.shape[3]))


def default_kernel_size(size: int) -> int:
    return max(3, size // 10 | 1)
