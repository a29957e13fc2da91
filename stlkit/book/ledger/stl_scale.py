"""The STL paper's main claim, judged from the runs of several lengths on Tiny ImageNet."""

import math
from dataclasses import replace
from functools import cache

from stlkit.book.ledger.rule import Measured, Row, scale_of
from stlkit.results import load_records, paper_table, transfer_table
from stlkit.results.paired import Records, paired_gap

TRANSFER = "Transfer accuracy (%), the mean over other data sets"
IN_DOMAIN = "Accuracy (%) on the classes of the pretraining set"


@cache
def by_length(method: str) -> dict[int, Records]:
    """The records of "STL", say, under the number of times that they multiply the usual length."""
    found: dict[int, Records] = {}
    for record in load_records("stl-scale"):
        name, _, times = record["label"].partition(" × ")
        if name == method:
            found.setdefault(int(times or 1), []).append(record)
    return dict(sorted(found.items()))


def lead_over_simclr(times: int, sets: list[str]) -> tuple[float, float]:
    """STL's lead and its standard error. One pair of runs borrows the error of the shortest."""
    stl, simclr = by_length("STL"), by_length("SimCLR")
    gap, error = paired_gap(stl[times], simclr[times], sets)
    if math.isnan(error):
        error = paired_gap(stl[1], simclr[1], sets)[1] * math.sqrt(len(stl[1]))
    return gap, error


def rows() -> list[Row]:
    longest = max(by_length("STL").keys() & by_length("SimCLR").keys())
    better = "STL's features transfer to other data sets better than SimCLR's"
    no_worse = "On the pretraining set itself, STL loses less than a point to SimCLR"
    return [
        replace(_against_simclr(better, 1), main=1),
        _against_simclr(no_worse, 1, in_domain=True),
        replace(
            _against_simclr(f"{better}, also when we train {longest} times as long", longest),
            source="Table 11, longer runs",
            main=2,
        ),
    ]


def _against_simclr(claim: str, times: int, in_domain: bool = False) -> Row:
    records = [*by_length("STL")[times], *by_length("SimCLR")[times]]
    own_set, *others = (row["set"] for row in records[0]["metrics"]["transfer"])
    gap, error = lead_over_simclr(times, [own_set] if in_domain else others)
    column, its_row, measure = (
        ("in-domain", "STL10", IN_DOMAIN) if in_domain else ("mean", "Mean", TRANSFER)
    )
    p = paper_table("stl-11").set_index(["dataset", "method"])["accuracy"][its_row]
    table = transfer_table(records)
    values = table.groupby(table["model"].str.split().str[0])[column].agg(list).to_dict()
    seeds = "One seed" if len(values["STL"]) == 1 else f"{len(values['STL'])} seeds"
    scale = (
        f"{seeds}, {scale_of(records[0])}. Paired by seed and test image, the gap "
        f"is {gap:+.1f}, with a standard error of {error:.1f}"
    )
    measured = Measured(values, 1, scale, "stl-scale", measure=measure)
    printed, margin = (p["STL"], p["SimCLR"]), 1 if in_domain else 0
    return measured.beats(
        "Table 11", claim, "STL", ["SimCLR"], printed, margin, paired=(gap, error)
    )
