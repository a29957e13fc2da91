"""From measurements to a verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

VERDICTS = HOLDS, FAILS, UNCLEAR, NOT_RUN = (
    "holds at this scale",
    "does not hold at this scale",
    "inconclusive",
    "not run",
)
_TOO_SMALL = 0.2  # of the paper's gap


@dataclass(frozen=True)
class Row:
    source: str
    claim: str
    printed: str
    ours: str
    scale: str
    command: str
    verdict: str


def verdict(gap: float, error: float, printed_gap: float = 0) -> str:
    """`gap` is positive if the claim is true, and `error` is its standard error."""
    if gap - 2 * error > 0:
        return HOLDS
    return FAILS if gap + 2 * error < max(0, _TOO_SMALL * printed_gap) else UNCLEAR


def standard_error(*sides: Sequence[float], spread: float = math.nan) -> float:
    """Of a difference of means. A lone run takes the other side's deviation, or else `spread`."""
    known = [float(np.std(side, ddof=1)) for side in sides if len(side) > 1]
    deviations = (np.std(s, ddof=1) if len(s) > 1 else (known or [spread])[0] for s in sides)
    return math.sqrt(sum(deviation**2 / len(side) for deviation, side in zip(deviations, sides)))


def summary(values: Sequence[float], decimals: int) -> str:
    spread = f"&nbsp;±&nbsp;{np.std(values, ddof=1):.{decimals}f}" if len(values) > 1 else ""
    return f"{np.mean(values):.{decimals}f}{spread}"


def scale_of(record: dict[str, Any]) -> str:
    settings = record["settings"]
    return f"{settings['steps']:,} steps at {settings['size']} px on {record['data']['name']}"


@dataclass(frozen=True)
class Measured:
    """One score of several models, with a value for each seed, and where it came from."""

    values: dict[str, list[float]]
    decimals: int
    scale: str
    command: str
    sign: int = 1  # -1 if less is better

    def beats(
        self,
        source: str,
        claim: str,
        model: str,
        rivals: Sequence[str],
        printed: tuple[float, float] | None = None,
        margin: float = 0,
    ) -> Row:
        """The claim that `model` is better than the best of `rivals`, or at most `margin` worse."""
        rival = max(rivals, key=lambda name: self.sign * np.mean(self.values[name]))
        ours, theirs = self.values[model], self.values[rival]
        seeded = (each for each in self.values.values() if len(each) > 1)
        spread = max((float(np.std(each, ddof=1)) for each in seeded), default=math.nan)
        gap = self.sign * float(np.mean(ours) - np.mean(theirs)) + margin
        printed_gap = self.sign * (printed[0] - printed[1]) if printed and not margin else 0
        found = f"{summary(ours, self.decimals)} against {summary(theirs, self.decimals)}"
        return Row(
            source,
            claim,
            "{:g} against {:g}".format(*printed) if printed else "no number",
            found + f" ({rival})" * (len(rivals) > 1),
            self.scale,
            self.command,
            verdict(gap, standard_error(ours, theirs, spread=spread), printed_gap),
        )


def exceeds(
    values: Sequence[float], bar: float, decimals: int, sign: int = 1, spread: float = math.nan
) -> tuple[str, str]:
    """Our figure, and the verdict on the claim that it is above `bar` (below, if `sign` is -1)."""
    gap = sign * (float(np.mean(values)) - bar)
    return summary(values, decimals), verdict(gap, standard_error(values, spread=spread))
