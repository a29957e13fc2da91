"""Changes of colour and of place, equal to torchvision's, with parameters for each image."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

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


def mirror(pixels: Tensor) -> Tensor:
    return pixels.flip(3)


def _require_square(pixels: Tensor) -> None:
    if pixels.shape[2] != pixels.shape[3]:
        raise InputError(f"Only square images can be turned; got shape {tuple(pixels.shape)}.")


def quarter_turns(pixels: Tensor, turns: Tensor) -> Tensor:
    """Anticlockwise, from 0 to 3 times."""
    _require_square(pixels)
    turns = turns.round()[:, None, None, None]
    pixels = torch.where(turns % 2 == 1, pixels.rot90(1, (2, 3)), pixels)
    return torch.where(turns >= 2, pixels.flip(2, 3), pixels).contiguous()


def shift(pixels: Tensor, fraction: Tensor) -> Tensor:
    """Down and to the right, by whole pixels. What leaves on one side comes back on the other."""
    for axis in (2, 3):
        side = pixels.shape[axis]
        steps = (fraction * side).round().long()
        origins = (torch.arange(side, device=pixels.device) - steps[:, None]) % side
        origins = origins[:, None, :, None] if axis == 2 else origins[:, None, None, :]
        pixels = pixels.gather(axis, origins.expand_as(pixels))
    return pixels


def rotate(pixels: Tensor, degrees: Tensor) -> Tensor:
    """Anticlockwise, to the nearest pixel, with white corners."""
    _require_square(pixels)
    cos, sin, zero = degrees.deg2rad().cos(), degrees.deg2rad().sin(), torch.zeros_like(degrees)
    matrices = torch.stack([cos, -sin, zero, sin, cos, zero], dim=1).view(-1, 2, 3)
    grid = F.affine_grid(matrices, list(pixels.shape), align_corners=False)
    return 1 - F.grid_sample(1 - pixels, grid, mode="nearest", align_corners=False)


def erase(pixels: Tensor, box: Tensor) -> Tensor:
    """Paint a box black. It is given as for `resized_crop`."""

    def covered(start: Tensor, length: Tensor, side: int) -> Tensor:
        centres = (torch.arange(side, device=pixels.device) + 0.5) / side
        return (centres > start[:, None]) & (centres < (start + length)[:, None])

    top, left, height, width = box.unbind(1)
    rows, columns = covered(top, height, pixels.shape[2]), covered(left, width, pixels.shape[3])
    return pixels.masked_fill(rows[:, None, :, None] & columns[:, None, None, :], 0)
