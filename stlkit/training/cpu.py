"""Two savings for a step on a CPU. None changes the mathematics."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor, nn

_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # and infinity; more than these would cost precision
_LARGEST_MAP = len(_POINTS) - 1


@cache
@torch.inference_mode(False)  # the cached tensors also serve calls that need gradients
def _transforms(side: int, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """The matrices that evaluate a flattened map, evaluate a kernel, and interpolate."""
    points = torch.tensor(_POINTS[: side + 1], dtype=torch.double)

    def evaluation(coefficients: int) -> Tensor:
        at_infinity = torch.eye(coefficients, dtype=torch.double)[-1:]
        return torch.cat([points[:, None] ** torch.arange(coefficients), at_infinity])

    kernel = evaluation(3).flip(1)  # PyTorch correlates rather than convolves
    interpolation = evaluation(side + 2).inverse()[1:-1].contiguous()  # the ends are padding
    a, b, c = (torch.kron(m, m).to(dtype) for m in (evaluation(side), kernel, interpolation))
    return a, b, c


class Conv3x3(nn.Conv2d):
    """Stride 1, padding 1 and no bias, with a third of the arithmetic on small feature maps.

    Convolving is multiplying polynomials. So evaluate the map and the kernel at a few points,
    multiply there, and interpolate (the Toom-Cook or Winograd method). A 4×4 map then takes 36
    products for each pair of channels instead of 144. cuDNN does this by itself.
    """

    least_batch: float = 32  # below it, transforming the kernels costs more than is saved

    def forward(self, maps: Tensor) -> Tensor:
        count, channels, height, side = maps.shape
        pays = height == side <= _LARGEST_MAP and count >= self.least_batch
        if not pays or torch.compiler.is_compiling():
            return super().forward(maps)
        if torch.is_autocast_enabled("cpu"):
            # Interpolating needs more than 16 bits, and PyTorch's own kernel is slow on small maps.
            padded = nn.functional.pad(maps, (1, 1, 1, 1)).permute(0, 2, 3, 1)
            shifted = [padded[:, i : i + side, j : j + side] for i in range(3) for j in range(3)]
            kernels = self.weight.permute(0, 2, 3, 1).flatten(1)
            return (torch.cat(shifted, 3) @ kernels.T).permute(0, 3, 1, 2)
        evaluate_map, evaluate_kernel, interpolate = _transforms(side, maps.dtype)
        flat = maps.permute(0, 2, 3, 1).reshape(count, side * side, channels)
        values = torch.bmm(evaluate_map.expand(count, -1, -1), flat)
        kernels = evaluate_kernel @ self.weight.permute(2, 3, 0, 1).reshape(9, -1)
        products = torch.bmm(values.transpose(0, 1), kernels.view(len(kernels), -1, channels).mT)
        result = torch.bmm(interpolate.expand(count, -1, -1), products.transpose(0, 1))
        return result.view(count, side, side, -1).permute(0, 3, 1, 2)


def use_short_convolutions(network: nn.Module) -> None:
    """Replace every fitting layer by a `Conv3x3` that has the same weights, under the same name."""
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if type(layer) is nn.Conv2d and _fits(layer):
                channels = layer.in_channels, layer.out_channels
                short = Conv3x3(*channels, 3, padding=1, bias=False, device="meta")
                short.weight = layer.weight
                parent.add_module(name, short)


def _fits(layer: nn.Conv2d) -> bool:
    shape = (layer.kernel_size, layer.stride, layer.padding, layer.dilation)
    return shape == ((3, 3), (1, 1), (1, 1), (1, 1)) and layer.bias is None and layer.groups == 1


_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Have glibc keep what a step frees, since the next step will ask for it again.

    Otherwise each large tensor goes back to Linux, and is faulted in again 4 KiB at a time.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        # These are the values to which glibc would have moved by itself.
        libc.mallopt(_M_MMAP_MAX, 65536)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)
        libc.malloc_trim(0)
