"""From measurements to a verdict. Gaps in transfer are paired by seed and by test image."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from stlbook.tables import common_sets
from stlkit.results import paper_table, scores_table
from stlkit.results.paired import Records, paired_gap

VERDICTS = HOLDS, FAILS, SMALL, UNCLEAR, NOT_RUN, UNLIKE = (
    "holds at this scale",
    "does not hold at this scale",
    "far smaller than in the paper",
    "inconclusive",
    "not run",
    "not comparable",
)
_TOO_SMALL = 0.2  # of the paper's gap


@dataclass(frozen=True)
class Row:
    """One claim. Every field is plain text."""

    source: str
    claim: str
    printed: str
    ours: str
    scale: str
    verdict: str
    measure: str = ""  # what the figures are, with ↑ or ↓ for the direction that favours the claim
    main: int = 0  # its place among the paper's main claims, from 1, or 0 if it is not one
    command: str = ""  # the experiment that writes its records
    # A comparison also has `printed` and `ours` as pairs of a model's name and its figure.
    printed_by_model: tuple[tuple[str, str], ...] = ()
    ours_by_model: tuple[tuple[str, str], ...] = ()
    baseline: tuple[str, ...] = ()  # the name and the figure of the strongest cheap one we tried

    def noting(self, remark: str) -> "Row":
        """With one more sentence about its runs, unless `remark` is empty."""
        return replace(self, scale=f"{self.scale}. {remark}") if remark else self


@dataclass(frozen=True)
class Section:
    """How the claims of one table or figure are judged."""

    command: str  # the experiment that writes the records
    rows: Callable[[Records], list[Row]]  # it picks its own from any records


def of_experiment(records: Records, name: str) -> Records:
    return [record for record in records if record["experiment"] == name]


def named(measure: str, sign: int = 1) -> str:
    return f"{measure}\N{NO-BREAK SPACE}{'↑' if sign > 0 else '↓'}"


def verdict(gap: float, error: float, printed_gap: float = 0) -> str:
    """`gap` is positive if the claim is true, and `error` is its standard error."""
    least = max(0, _TOO_SMALL * printed_gap)
    if gap - 2 * error > 0:
        return HOLDS if gap >= least else SMALL
    return FAILS if gap + 2 * error < least else UNCLEAR


def standard_error(*sides: Sequence[float], spread: float = math.nan) -> float:
    """Of a difference of means. A lone run takes the other side's deviation, or else `spread`."""
    known = [float(np.std(side, ddof=1)) for side in sides if len(side) > 1]
    deviations = (np.std(s, ddof=1) if len(s) > 1 else (known or [spread])[0] for s in sides)
    return math.sqrt(sum(deviation**2 / len(side) for deviation, side in zip(deviations, sides)))


def largest_deviation(values: Mapping[str, Sequence[float]]) -> float:
    """Of any model that has several seeds."""
    seeded = (each for each in values.values() if len(each) > 1)
    return max((float(np.std(each, ddof=1)) for each in seeded), default=math.nan)


def summary(values: Sequence[float], decimals: int) -> str:
    spread = f" ± {np.std(values, ddof=1):.{decimals}f}" if len(values) > 1 else ""
    return f"{np.mean(values):.{decimals}f}{spread}".replace(" ", "\N{NO-BREAK SPACE}")


def scale_of(record: dict[str, Any]) -> str:
    settings = record["settings"]
    return f"{settings['steps']:,} steps at {settings['size']} px on {record['data']['name']}"


@dataclass(frozen=True)
class Measured:
    """One score of several models, with a value for each seed, and where it came from."""

    values: dict[str, list[float]]
    decimals: int
    scale: str
    sign: int = 1  # -1 if less is better
    measure: str = ""
    in_words: Mapping[str, str] = field(default_factory=dict)  # a reader's name for a model
    spread: float = math.nan  # over seeds, from elsewhere, in case every model here has one run
    # Where runs can be paired: a model's lead over a rival, and that lead's standard error.
    paired_lead: Callable[[str, str], tuple[float, float]] | None = None

    def beats(
        self,
        source: str,
        claim: str,
        model: str,
        rivals: Sequence[str],
        printed: tuple[float, float] | None = None,
        margin: float = 0,
        main: int = 0,
    ) -> Row:
        """The claim that `model` is better than the best of `rivals`, or at most `margin` worse."""
        present = [name for name in rivals if name in self.values]
        if model not in self.values or not present:
            lacking = " or ".join(rivals) if model in self.values else model
            figures = " against ".join(f"{figure:g}" for figure in printed or ())
            by_model = tuple(zip([model, rivals[0]], figures.split(" against "))) if printed else ()
            facts = figures or "no number", "–", f"Needs a record of {lacking}"
            return Row(
                source,
                claim,
                *facts,
                NOT_RUN,
                named(self.measure, self.sign),
                main,
                printed_by_model=by_model,
            )
        rival = max(present, key=lambda name: self.sign * np.mean(self.values[name]))
        ours, theirs = self.values[model], self.values[rival]
        lead, error, scale = self._lead(model, rival)
        printed_gap = self.sign * (printed[0] - printed[1]) if printed and not margin else 0
        both = summary(ours, self.decimals), summary(theirs, self.decimals)
        their_figures = [f"{figure:g}" for figure in printed or ()]
        names = [self.in_words.get(name, name) for name in (model, rival)]
        several = len(rivals) > 1  # then the paper's best rival need not be ours
        return Row(
            source,
            claim,
            " against ".join(their_figures) or "no number",
            " against ".join(both) + (f" ({rival})" if several else ""),
            scale,
            verdict(lead + margin, error, printed_gap),
            named(self.measure, self.sign),
            main,
            printed_by_model=tuple(
                zip([names[0], "best rival"] if several else names, their_figures)
            ),
            ours_by_model=tuple(zip(names, both)),
        )

    def figure_of(self, model: str, name: str) -> tuple[str, ...]:
        """As a row's baseline, which is empty if the model has no record."""
        return (name, summary(self.values[model], self.decimals)) if model in self.values else ()

    def _lead(self, model: str, rival: str) -> tuple[float, float, str]:
        """The lead, its standard error, and the scale with what the figures do not show of them."""
        ours, theirs = self.values[model], self.values[rival]
        if not self.paired_lead:
            spread = np.fmax(largest_deviation(self.values), self.spread)
            error = standard_error(ours, theirs, spread=spread)
            return self.sign * float(np.mean(ours) - np.mean(theirs)), error, self.scale
        # The verdict must follow from the figures as they are printed.
        lead, error = np.round(self.paired_lead(model, rival), 1)
        seeds = "one seed" if (count := min(len(ours), len(theirs))) == 1 else f"{count} seeds"
        known = "" if math.isnan(error) else f", with a standard error of {error:.1f}"
        return lead, error, f"{self.scale}. The paired gap over {seeds} is {lead:+.1f}{known}"


def exceeds(
    values: Sequence[float], bar: float, decimals: int, sign: int = 1, spread: float = math.nan
) -> tuple[str, str]:
    """Our figure, and the verdict on the claim that it is above `bar` (below, if `sign` is -1)."""
    gap = sign * (float(np.mean(values)) - bar)
    return summary(values, decimals), verdict(gap, standard_error(values, spread=spread))


def values_of(records: Records, part: str, column: str, **where: str) -> dict[str, list[float]]:
    """For each model, one score of each of its runs."""
    values: dict[str, list[float]] = {}
    for row in scores_table(records, part).to_dict("records"):
        if pd.notna(row.get(column)) and where.items() <= row.items():
            values.setdefault(row["model"], []).append(row[column])
    return values


def measured_rank(records: Records, scale: str) -> Measured:
    values = values_of(records, "equivariance", "mrr", family="all", predictor="φ")
    return Measured(values, 2, scale, measure="Mean reciprocal rank of the true view")


TRANSFER = "Transfer accuracy (%), the mean over other data sets"
IN_DOMAIN = "Accuracy (%) on the classes of the pretraining set"
Runs = Mapping[str, Records]  # under the names of their models


def in_paper(table: str, *keys: str, dataset: str = "Mean") -> pd.Series:
    """The accuracies that the paper prints, indexed by `keys` and then by the method."""
    printed = paper_table(table)
    return printed[printed["dataset"] == dataset].set_index([*keys, "method"])["accuracy"]


def by_label(records: Records) -> Runs:
    """Only the records that say which test images their probes got right."""
    runs: dict[str, Records] = {}
    for record in records:
        if any("right" in row for row in record["metrics"].get("transfer", [])):
            runs.setdefault(record["label"], []).append(record)
    return runs


def sets_to_judge(runs: Runs, in_domain: bool) -> list[str]:
    """Of the sets that the runs share: the pretraining set, or else all the others."""
    records = [record for each in runs.values() for record in each]
    sets = common_sets(records)
    return [name for name in sets if (name == records[0]["data"]["name"]) == in_domain]


def lead(runs: Runs, sets: list[str], model: str, rival: str) -> tuple[float, float]:
    """The lead and its standard error. Lone runs borrow the largest deviation among `runs`."""
    of_two_runs = math.sqrt(2) * largest_deviation(_means(runs, sets))
    return paired_gap(runs[model], runs[rival], sets, lone_deviation=of_two_runs)


def measured_transfer(runs: Runs, scale: str, in_domain: bool = False) -> Measured:
    sets = sets_to_judge(runs, in_domain)
    measure = IN_DOMAIN if in_domain else TRANSFER
    pair = partial(lead, runs, sets)
    return Measured(_means(runs, sets) if sets else {}, 1, scale, measure=measure, paired_lead=pair)


def _accuracies(record: dict) -> dict[str, float]:
    return {row["set"]: 100 * row["accuracy"] for row in record["metrics"]["transfer"]}


def _means(runs: Runs, sets: list[str]) -> dict[str, list[float]]:
    return {
        model: [float(np.mean([_accuracies(r)[name] for name in sets])) for r in records]
        for model, records in runs.items()
    }
