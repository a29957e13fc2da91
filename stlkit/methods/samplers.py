"""Randomness that is a function of the seed and the step, and so needs no saving."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from torch import Generator, Tensor


def stream(seed: int, purpose: str, position: int = 0) -> Generator:
    """An independent generator for each seed, purpose and position."""
    entropy = np.random.SeedSequence([seed, position, *purpose.encode()])
    return Generator().manual_seed(int(entropy.generate_state(1)[0]))


def shuffled_batches(count: int, batch_size: int, seed: int) -> Callable[[int], Tensor]:
    """Full batches in a new order each epoch. The images left over sit that epoch out."""

    @lru_cache(maxsize=1)
    def order(epoch: int) -> Tensor:
        return torch.randperm(count, generator=stream(seed, "order", epoch))

    def batch(step: int) -> Tensor:
        epoch, place = divmod(step, count // batch_size)
        return order(epoch)[place * batch_size : (place + 1) * batch_size]

    return batch


def domain_batches(
    labels: Tensor, domains: int, per_domain: int, seed: int
) -> Callable[[int], Tensor]:
    """Batches of `per_domain` consecutive images from each of `domains` different domains.

    The domains take turns as the images of `shuffled_batches` do. On each turn a domain gives the
    next images of its own shuffled list. One that has too few gives some of them again.
    """
    members = labels.argsort(stable=True).split(labels.unique(return_counts=True)[1].tolist())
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
