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
