"""Giving each image of a batch its own parameters."""

from collections.abc import Callable

import torch
from torch import Tensor

from stlkit.errors import InputError


def per_image(pixels: Tensor, value: Tensor | float, *shape: int) -> Tensor:
    """One value for the batch or one for each image, as a tensor of shape (N, *shape)."""
    if pixels.ndim != 4 or pixels.shape[1] != 3 or not pixels.is_floating_point():
        raise InputError(
            f"Transformations take float images in [0, 1] of shape (N, 3, H, W); got "
            f"{pixels.dtype} of shape {tuple(pixels.shape)}. For uint8, pass `pixels / 255`."
        )
    if isinstance(value, (int, float)):  # filling does not make the host wait, as copying would
        value = pixels.new_full((), value)
    value = torch.as_tensor(value, dtype=pixels.dtype, device=pixels.device)
    if value.shape not in (shape, (1, *shape), (len(pixels), *shape)):
        raise InputError(
            f"Parameters for {len(pixels)} images must have shape {(len(pixels), *shape)}, or "
            f"{shape} to share them; got {tuple(value.shape)}."
        )
    return value.expand(len(pixels), *shape)


def can_branch(pixels: Tensor) -> bool:
    """Whether looking at values is free. A GPU would have to stop and wait for the host."""
    return pixels.device.type == "cpu" and not torch.compiler.is_compiling()


def apply_to_(
    chosen: Tensor, function: Callable[..., Tensor], pixels: Tensor, *parameters: Tensor
) -> Tensor:
    """Transform the `chosen` images only. May overwrite `pixels`."""
    if not can_branch(pixels):
        return torch.where(chosen[:, None, None, None], function(pixels, *parameters), pixels)
    rows = chosen.nonzero()[:, 0]
    if len(rows) == 0:
        return pixels
    selected = (tensor.index_select(0, rows) for tensor in (pixels, *parameters))
    pixels.numpy()[rows.numpy()] = function(*selected).numpy()  # index_copy_ is 4× slower
    return pixels
