"""The gap between two methods' transfer, with an interval over both seeds and test images."""

import base64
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


def paired_gap(
    ours: Records, theirs: Records, sets: list[str], lone_deviation: float = np.nan
) -> tuple[float, float]:
    """By how many points `ours` leads in the mean accuracy over `sets`, and its standard error.

    Runs are paired by seed, and answers by test image. The variance is that of the mean over the
    seeds, plus that of the choice of test images. One seed cannot measure the first part, so
    it takes `lone_deviation`, the gap's standard deviation over seeds in points, or else is NaN.
    """
    ours_by_seed, theirs_by_seed = _rows(ours), _rows(theirs)
    seeds = sorted(ours_by_seed.keys() & theirs_by_seed.keys())
    if not seeds:
        raise InputError("These two models have no seed in common, so their runs cannot be paired.")
    gaps, from_images = np.zeros(len(seeds)), 0.0
    for name in sets:
        pairs = [(ours_by_seed[seed][name], theirs_by_seed[seed][name]) for seed in seeds]
        gaps += [(a["accuracy"] - b["accuracy"]) / len(sets) for a, b in pairs]
        leads = np.mean([_unpacked(a["right"]) - _unpacked(b["right"]) for a, b in pairs], axis=0)
        from_images += leads.var(ddof=1) / len(leads) / len(sets) ** 2
    from_seeds = gaps.var(ddof=1) / len(seeds) if len(seeds) > 1 else (lone_deviation / 100) ** 2
    return 100 * float(gaps.mean()), 100 * float(np.sqrt(from_seeds + from_images))


def _rows(records: Records) -> dict[int, dict[str, Any]]:
    return {
        record["settings"]["seed"]: {row["set"]: row for row in record["metrics"]["transfer"]}
        for record in records
    }
