"""InfoNCE over the batches of all processes."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from stlkit.losses import info_nce


class _Gather(torch.autograd.Function):
    """torch.distributed's own differentiable gather scatters gradients, which is slow on gloo."""

    @staticmethod
    def forward(context: Any, rows: Tensor) -> Tensor:
        parts = [torch.empty_like(rows) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, rows)
        return torch.cat(parts)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        # Every process computes the same loss, so the sum over their gradients needs no message.
        processes = dist.get_world_size()
        return gradient.chunk(processes)[dist.get_rank()] * processes


def contrast(a: Tensor, b: Tensor, temperature: float) -> Tensor:
    """`info_nce` with the negatives of every process, so that their number changes nothing."""
    if dist.is_available() and dist.is_initialized():
        a, b = _Gather.apply(torch.stack([a, b], dim=1).float()).unbind(1)
    return info_nce(a, b, temperature)
