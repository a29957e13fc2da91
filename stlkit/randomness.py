"""Randomness that is a function of the seed and the step, and so needs no saving."""

import numpy as np
from torch import Generator


def seed_for(seed: int, purpose: str, position: int = 0) -> int:
    """An independent seed for each purpose and position."""
    entropy = np.random.SeedSequence([seed, position, *purpose.encode()])
    return int(entropy.generate_state(1)[0])


def stream(seed: int, purpose: str, position: int = 0) -> Generator:
    return Generator().manual_seed(seed_for(seed, purpose, position))
