"""Embeddings from the batches of all processes."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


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


def gathered(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The rows of every process, so that a loss over the batch does not depend on their number."""
    if dist.is_available() and dist.is_initialized():
        a, b = _Gather.apply(torch.stack([a, b], dim=1).float()).unbind(1)
    return a, b
