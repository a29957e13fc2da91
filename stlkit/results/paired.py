"""The gap between two models, with an error over both seeds and held-out images."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np

from stlkit.errors import InputError

Records = list[dict[str, Any]]


def packed(right: np.ndarray) -> dict[str, Any]:
    """Which test images a probe classified rightly, as a record stores it: one bit each."""
    return {"count": len(right), "bits": base64.b64encode(np.packbits(right).tobytes()).decode()}


def _unpacked(stored: dict[str, Any]) -> np.ndarray:
    bits = np.frombuffer(base64.b64decode(stored["bits"]), np.uint8)
    return np.unpackbits(bits, count=stored["count"]).astype(float)


def gap_and_error(
    by_seed: np.ndarray, by_image: Sequence[np.ndarray] = (), lone_deviation: float = np.nan
) -> tuple[float, float]:
    """The mean of a gap between paired runs, and its standard error.

    The variance is that of the mean over the seeds, plus that of the choice of images.

    Args:
        by_seed: The gap for each seed.
        by_image: If the score is a mean accuracy over sets: for each set, the gap on each image.
        lone_deviation: The gap's standard deviation over seeds, which one seed cannot measure.
    """
    from_seeds = by_seed.var(ddof=1) / len(by_seed) if len(by_seed) > 1 else lone_deviation**2
    from_images = sum(each.var(ddof=1) / len(each) / len(by_image) ** 2 for each in by_image)
    return float(by_seed.mean()), float(np.sqrt(from_seeds + from_images))


def paired_gap(
    ours: Records, theirs: Records, sets: list[str], lone_deviation: float = np.nan
) -> tuple[float, float]:
    """By how many points `ours` leads in the mean accuracy over `sets`, and its standard error.

    Runs are paired by seed, and answers by test image. With one seed, the error needs
    `lone_deviation`, the gap's standard deviation over seeds in points, or else is NaN.
    """
    ours_by_seed, theirs_by_seed = _rows(ours), _rows(theirs)
    seeds = sorted(ours_by_seed.keys() & theirs_by_seed.keys())
    if not seeds:
        raise InputError("These two models have no seed in common, so their runs cannot be paired.")
    by_seed, by_image = np.zeros(len(seeds)), []
    for name in sets:
        pairs = [(ours_by_seed[seed][name], theirs_by_seed[seed][name]) for seed in seeds]
        by_seed += [(a["accuracy"] - b["accuracy"]) / len(sets) for a, b in pairs]
        leads = [_unpacked(a["right"]) - _unpacked(b["right"]) for a, b in pairs]
        by_image.append(np.mean(leads, axis=0))
    gap, error = gap_and_error(by_seed, by_image, lone_deviation / 100)
    return 100 * gap, 100 * error


def _rows(records: Records) -> dict[int, dict[str, Any]]:
    return {
        record["settings"]["seed"]: {row["set"]: row for row in record["metrics"]["transfer"]}
        for record in records
    }
