"""The statistics of known factors: telling classes from quantities and angles."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from stlkit.data.numbers import as_numbers
from stlkit.errors import InputError, unknown

_ANGLE = re.compile("(?<![a-z])(angle|azimuth|yaw|heading)(?![a-z])", re.IGNORECASE)
_PERHAPS_AN_ANGLE = re.compile("(?<![a-z])(deg|degrees|rad|rotation)(?![a-z])", re.IGNORECASE)
_LEAST_READINGS = 20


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


def is_quantity(values: pd.Series, kind: str | None, decimal_mark: str) -> bool:
    """Whether a probe should regress a column, or else classify it. It is declared, or plain."""
    if kind not in (None, "classes", "quantity"):
        raise unknown("kind", kind, ("classes", "quantity"))
    if kind:
        return kind == "quantity"
    numbers = as_numbers(values, decimal_mark)
    if values.nunique() <= _LEAST_READINGS or numbers.count() < values.count() / 2:
        return False
    if (numbers.dropna() % 1 == 0).all():
        raise InputError(
            f"{values.name} has {values.nunique()} whole numbers, which may name classes or "
            "measure a quantity. Pass kind='classes' for an accuracy, or kind='quantity' for R²."
        )
    return True


def usual_step(values: pd.Series) -> float:
    """The gap between neighbours. Gaps count by their length, so repeated readings do not."""
    gaps = np.sort(np.diff(np.unique(values.dropna())))
    return float(gaps[np.searchsorted(gaps.cumsum(), gaps.sum() / 2)]) if len(gaps) else 0.0


def periods_of(factors: pd.DataFrame, given: Mapping[str, float] | None = None) -> dict[str, float]:
    """The length of a whole turn for each angle, and NaN where a name leaves that open.

    Unless it is `given`, it is plain only if the name says "angle" and the values go most of the
    way round in degrees.
    """
    periods = {}
    for name in numeric(factors):
        span = factors[name].max() - factors[name].min()
        if _ANGLE.search(str(name)) or _PERHAPS_AN_ANGLE.search(str(name)):
            periods[name] = 360.0 if _ANGLE.search(str(name)) and 180 < span <= 360 else np.nan
    return {name: period for name, period in {**periods, **(given or {})}.items() if period}


def period_of(name: str, periods: Mapping[str, float]) -> float | None:
    if np.isnan(periods.get(name, 0)):
        raise InputError(
            f"{name} may be an angle, and its values do not say in which unit. Give the length of "
            f"a whole turn, or 0 if it does not wrap around, as in periods={{{name!r}: 360}}."
        )
    return periods.get(name)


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
