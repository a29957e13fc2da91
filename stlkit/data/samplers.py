"""Which images make up each batch."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stlkit import processes
from stlkit.data.images import UNLABELLED
from stlkit.errors import InputError
from stlkit.randomness import stream

Sampler = Callable[[int], Tensor]  # from a step to the indices of its batch


def shuffled_batches(count: int, batch_size: int, seed: int) -> Sampler:
    """Full batches in a new order each epoch. The images left over sit that epoch out."""

    @lru_cache(maxsize=1)
    def order(epoch: int) -> Tensor:
        return torch.randperm(count, generator=stream(seed, "order", epoch))

    def batch(step: int) -> Tensor:
        epoch, place = divmod(step, count // batch_size)
        return order(epoch)[place * batch_size : (place + 1) * batch_size]

    return batch


def grouped_batches(labels: Tensor, domains: int, per_domain: int, seed: int) -> Sampler:
    """Batches of `per_domain` consecutive images from each of `domains` different domains.

    The domains take turns as the images of `shuffled_batches` do. On each turn a domain gives the
    next images of its own shuffled list. One that has too few gives some of them again.
    """
    sizes = labels.unique(return_counts=True)[1]
    members = labels.argsort(stable=True).split(sizes.tolist())
    choose = shuffled_batches(len(members), domains, seed)

    def group(domain: int, turn: int) -> Tensor:
        own = members[domain]
        shuffle, place = divmod(turn, max(1, len(own) // per_domain))
        order = torch.randperm(len(own), generator=stream(seed, f"domain {domain}", shuffle))
        return own[order[(place * per_domain + torch.arange(per_domain)) % len(own)]]

    def batch(step: int) -> Tensor:
        turn = step // (len(members) // domains)
        return torch.cat([group(domain, turn) for domain in choose(step).tolist()])

    return batch


class _DomainBatches:
    """`grouped_batches`, an epoch at a time."""

    def __init__(self, rows: Tensor, sampler: Sampler, batch_size: int) -> None:
        self.rows = rows
        self.batch_at = sampler
        self.steps = len(rows) // batch_size
        self.epoch = 0

    def __len__(self) -> int:
        return max(1, self.steps // processes.count())

    def __iter__(self) -> Iterator[list[int]]:
        first = self.epoch * len(self)
        self.epoch += 1
        for step in range(first, first + len(self)):
            batch = self.batch_at(step * processes.count() + processes.rank())
            # A copy of an image would be its own negative.
            yield list(dict.fromkeys(self.rows[batch].tolist()))

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch


def domain_batches(labels: Any, domains: int = 4, per_domain: int = 32, *, seed: int = 0) -> Any:
    """A ``batch_sampler`` for a ``DataLoader``, whose batches suit `losses.domain_info_nce`.

    Each pass gives new batches, and about as many images as there are. To continue a run, call
    ``set_epoch(n)`` first. Under DDP, each process gets batches of its own.

    Args:
        labels: Each image's domain, as a number or a name. Images labelled -1 are left out.
        domains: How many domains a batch holds.
        per_domain: How many images each of them gives. A smaller domain gives all that it has.
        seed: Decides the batches. All processes need the same.
    """
    values = np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels)
    if values.ndim != 1:
        raise InputError(f"labels must hold one domain for each image; got shape {values.shape}.")
    rows = np.flatnonzero(values != UNLABELLED)
    present, numbers = np.unique(values[rows], return_inverse=True)
    if not isinstance(domains, Integral) or not 1 <= domains <= len(present):
        raise InputError(
            f"These labels name {len(present)} domains, so domains must be a whole number from 1 "
            f"to that; got {domains!r}."
        )
    if not isinstance(per_domain, Integral) or per_domain < 2:
        raise InputError(
            f"An image needs a negative from its domain, so per_domain must be a whole number of "
            f"at least 2; got {per_domain!r}."
        )
    sampler = grouped_batches(torch.from_numpy(numbers), domains, per_domain, seed)
    return _DomainBatches(torch.from_numpy(rows), sampler, domains * per_domain)
