"""Factors that are quantities: which were measured, which are angles, and how far apart two are."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

_ANGLE = re.compile("angle|azimuth|yaw|heading|(^|[^a-z])deg", re.IGNORECASE)
_LEAST_READINGS = 20
# Both sets number their azimuths, and do not give them in degrees.
CARS3D = {"elevation": range(4), "azimuth": range(24)}
SMALLNORB = {"elevation": range(9), "azimuth": range(0, 36, 2), "lighting": range(6)}


def numeric(factors: pd.DataFrame) -> list[str]:
    return list(factors.select_dtypes("number"))


def is_measured(values: pd.Series) -> bool:
    """Whether these are readings of a continuous quantity, and not the labels of a few settings.

    Readings have decimals. Either they hardly ever recur, or they lie in tight clusters.
    """
    if not pd.api.types.is_float_dtype(values):
        return False
    distinct = np.unique(values.dropna())
    if len(distinct) < _LEAST_READINGS or (distinct % 1 == 0).all():
        return False
    is_clustered = usual_step(values) > 4 * np.median(np.diff(distinct))
    return bool(len(distinct) > 0.75 * values.count() or is_clustered)


def usual_step(values: pd.Series) -> float:
    """The gap between neighbours. Gaps count by their length, so repeated readings do not."""
    gaps = np.sort(np.diff(np.unique(values.dropna())))
    return float(gaps[np.searchsorted(gaps.cumsum(), gaps.sum() / 2)]) if len(gaps) else 0.0


def lies_on(factors: pd.DataFrame, grid: Mapping[str, range]) -> bool:
    return list(factors) == list(grid) and all(factors[n].isin(grid[n]).all() for n in grid)


def periods_of(factors: pd.DataFrame, given: Mapping[str, float] | None = None) -> dict[str, float]:
    """The length of a whole turn, for each factor that is an angle."""
    periods = {name: 360.0 for name in numeric(factors) if _ANGLE.search(str(name))}
    for grid in (CARS3D, SMALLNORB):
        if lies_on(factors, grid):
            periods["azimuth"] = grid["azimuth"].stop
    return {name: period for name, period in {**periods, **(given or {})}.items() if period}


def apart(a: Any, b: Any, period: float | None) -> np.ndarray:
    """The absolute difference; for an angle, the shorter way round."""
    gap = np.abs(np.asarray(a, float) - np.asarray(b, float))
    return np.minimum(gap % period, -gap % period) if period else gap


def as_coordinates(values: Any, period: float | None) -> np.ndarray:
    """What a regression should predict, (N, 1 or 2). An angle becomes a point on a circle."""
    values = np.asarray(values, float)
    if not period:
        return values[:, None]
    radians = 2 * np.pi * values / period
    return np.stack([np.cos(radians), np.sin(radians)], axis=1)


def from_coordinates(points: np.ndarray, period: float | None) -> np.ndarray:
    if not period:
        return points.reshape(-1)
    return np.arctan2(points[:, 1], points[:, 0]) * period / (2 * np.pi)
