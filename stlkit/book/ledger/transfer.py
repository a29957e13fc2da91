"""Transfer accuracies, whose gaps are paired by seed and by test image."""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from stlkit.book.ledger.rule import Measured, largest_deviation
from stlkit.results import paper_table
from stlkit.results.paired import Records, paired_gap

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


def common_sets(runs: Runs, in_domain: bool = False) -> list[str]:
    """The sets on which every run was scored: the pretraining set, or else all the others."""
    first, *others = (record for records in runs.values() for record in records)
    return [
        name
        for name in _accuracies(first)
        if (name == first["data"]["name"]) == in_domain
        and all(name in _accuracies(record) for record in others)
    ]


def lead(runs: Runs, sets: list[str], model: str, rival: str) -> tuple[float, float]:
    """The lead and its standard error. Lone runs borrow the largest deviation among `runs`."""
    of_two_runs = math.sqrt(2) * largest_deviation(_means(runs, sets))
    return paired_gap(runs[model], runs[rival], sets, lone_deviation=of_two_runs)


def measured_transfer(runs: Runs, scale: str, command: str, in_domain: bool = False) -> Measured:
    sets = common_sets(runs, in_domain)
    measure = IN_DOMAIN if in_domain else TRANSFER
    pair = partial(lead, runs, sets)
    return Measured(_means(runs, sets), 1, scale, command, measure=measure, paired_lead=pair)


def _accuracies(record: dict) -> dict[str, float]:
    return {row["set"]: 100 * row["accuracy"] for row in record["metrics"]["transfer"]}


def _means(runs: Runs, sets: list[str]) -> dict[str, list[float]]:
    return {
        model: [float(np.mean([_accuracies(r)[name] for name in sets])) for r in records]
        for model, records in runs.items()
    }
