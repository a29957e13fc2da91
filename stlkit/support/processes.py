"""Several processes under torchrun. With one process, all of this does nothing."""

import atexit
import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

T = TypeVar("T")


def _joined() -> bool:
    return dist.is_available() and dist.is_initialized()


def count() -> int:
    return dist.get_world_size() if _joined() else 1


def rank() -> int:
    return dist.get_rank() if _joined() else 0


def join(device: torch.device) -> None:
    """Meet the other processes, if torchrun started any."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not _joined():
        # The others wait while the first scores a run, which can take hours.
        backend, patience = "nccl" if device.type == "cuda" else "gloo", timedelta(hours=12)
        dist.init_process_group(backend, timeout=patience)
        atexit.register(_leave)


def _leave() -> None:
    if _joined():
        dist.destroy_process_group()


def synchronise_batch_norm(model: nn.Module, device: torch.device) -> None:
    """PyTorch can do this on CUDA only; on a CPU each process keeps its own statistics."""
    if count() > 1 and device.type == "cuda":
        nn.SyncBatchNorm.convert_sync_batchnorm(model)


def parallel(model: nn.Module, partly_unused: bool) -> nn.Module:
    if count() == 1:
        return model
    return nn.parallel.DistributedDataParallel(model, find_unused_parameters=partly_unused)


def from_first(action: Callable[[], T]) -> T:
    """Run `action` in the first process alone; all get its result, or all raise its error."""
    if count() == 1:
        return action()
    outcome: list[Any] = [None, None]
    if rank() == 0:
        try:
            outcome[0] = action()
        except Exception as error:
            outcome[1] = error
    dist.broadcast_object_list(outcome)
    if outcome[1] is not None:
        raise outcome[1]
    return outcome[0]


def from_all(value: T) -> list[T]:
    """Every process's `value`."""
    values = [value] * count()
    if count() > 1:
        dist.all_gather_object(values, value)
    return values


def in_any(*conditions: bool) -> list[bool]:
    """For each condition, whether it holds in any process."""
    return [any(column) for column in zip(*from_all(conditions))]


def mean(values: Tensor) -> Tensor:
    """The mean over the processes, each of which may have seen only its share of a batch."""
    if count() == 1:
        return values
    total = values.clone()
    dist.all_reduce(total)
    return total / count()


class _Gather(torch.autograd.Function):
    """torch.distributed's own differentiable gather scatters gradients, which is slow on gloo."""

    @staticmethod
    def forward(context: Any, rows: Tensor) -> Tensor:
        parts = [torch.empty_like(rows) for _ in range(count())]
        dist.all_gather(parts, rows)
        return torch.cat(parts)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        # Every process computes the same loss, so the sum over their gradients needs no message.
        return gradient.chunk(count())[rank()] * count()


def gathered(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The rows of every process, so that a loss over the batch does not depend on their number."""
    if _joined():
        a, b = _Gather.apply(torch.stack([a, b], dim=1).float()).unbind(1)
    return a, b
