"""The claims that the records of `stlkit reproduce gpu` bear on. A row appears with its records."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from stlbook.ledger.rule import (
    Measured,
    Row,
    by_label,
    exceeds,
    measured_rank,
    measured_transfer,
    named,
    scale_of,
    sets_to_judge,
)
from stlkit.results import paper_table, records_in, scores_table
from stlkit.results.paired import Records
from stlkit.support.storage import RECORDS

_RECIPE_STEPS = 82_000


def rows(folder: str | None = None) -> list[Row]:
    """From the reader's own records if they have any from a GPU, and otherwise from ours."""
    records = (folder and _from_a_gpu(Path(folder).expanduser())) or _from_a_gpu(RECORDS)
    found = []
    for record in records:
        if record["experiment"] == "stl-1" and record["metrics"]:
            found += _cost(record)
    for experiment, claims in {"gpu-abcd": _abcd, "gpu-stl": _stl}.items():
        by_data: dict[str, Records] = {}
        for record in records:
            if record["experiment"] == experiment:
                by_data.setdefault(record["data"]["hash"], []).append(record)
        for same_data in by_data.values():
            found += claims(same_data)
    return [replace(row, command="gpu") for row in found]


def _from_a_gpu(folder: Path) -> Records:
    return [
        record
        for record in records_in(folder)
        if record.get("device") == "cuda"
        and record["settings"].get("profile") in ("colab", "paper")
    ]


def _scale(record: dict) -> str:
    return f"{scale_of(record)}, {record['hardware']}"


def _cost(record: dict) -> list[Row]:
    seconds = pd.DataFrame(record["metrics"]).pivot_table(
        "seconds", "round", ["pipeline", "method"]
    )
    found = []

    def add(
        source: str, claim: str, measure: str, printed: str, values: Any, bar: float, sign: int
    ) -> None:
        ours, verdict = exceeds(values.tolist(), bar, 2, sign)
        scale = f"ResNet-18 at 96 px, {record['hardware']}, over rounds"
        found.append(Row(source, claim, printed, ours, scale, verdict, named(measure, sign)))

    ratio = f"{paper_table('stl-1').set_index('method')['ratio']['STL']:g}"
    for pipeline, manner in {"stlkit": "eager", "compiled": "compiled"}.items():
        if (pipeline, "stl") not in seconds:
            continue
        step = seconds[pipeline, "stl"]
        if (pipeline, "simclr") in seconds:
            claim = f"STL's {manner} step costs about a tenth more than SimCLR's: below 1.15 times"
            measure = "Time of STL's step, divided by SimCLR's"
            add("STL, Table 1", claim, measure, ratio, step / seconds[pipeline, "simclr"], 1.15, -1)
        if ("plain", "stl") in seconds:
            claim = f"The {manner} step is 10 times as fast as a plain pipeline with two loaders"
            add("Our goal", claim, "Speed-up", "–", seconds["plain", "stl"] / step, 10, 1)
        claim = f"The STL-10 recipe takes under 20 minutes, going by the {manner} step"
        add("Our goal", claim, "Minutes", "–", step * _RECIPE_STEPS / 60, 20, -1)
    return found


def _abcd(records: Records) -> list[Row]:
    trained = [record for record in records if record["label"] == "ABCD"]
    if not trained:
        return []
    paper = paper_table("abcd-3").merge(paper_table("abcd-5"))
    printed = paper.query("dataset == 'Cars3D' and method == 'ABCD'").iloc[0]
    scores, found = scores_table(trained), []
    for source, what, column, its_column, sign in [
        ("Table 3", "domain accuracy", "domain", "domain_accuracy", -1),
        ("Table 3", "content accuracy", "factors", "factor_accuracy", 1),
        ("Table 5", "top-1 retrieval", "top1", "top1", 1),
    ]:
        ours, verdict = exceeds(scores[column].tolist(), printed[its_column] - sign * 0.02, 3, sign)
        claim = f"The paper's recipe comes within 0.02 of its {what}"
        figure, scale = f"{printed[its_column]:g}", _scale(trained[0])
        measure = named(what.capitalize(), sign)
        found.append(Row(f"ABCD, {source}", claim, figure, ours, scale, verdict, measure))
    return found


def _stl(records: Records) -> list[Row]:
    own = [record for record in records if record["label"] == "STL"]
    if not own:
        return []
    scale, found = _scale(own[0]), []

    def compare(source: str, claim: str, measured: Measured, rivals: list[str]) -> None:
        present = [rival for rival in rivals if rival in measured.values]
        if "STL" in measured.values and present:
            found.append(measured.beats(f"STL, {source}", claim, "STL", present))

    runs = by_label([record for record in records if record["label"] in ("STL", "SimCLR")])
    for in_domain, margin, claim in [
        (False, 0, "STL transfers better than SimCLR"),
        (True, 1, "On the pretraining set itself, STL loses less than a point to SimCLR"),
    ]:
        if len(runs) == 2 and (sets := sets_to_judge(runs, in_domain)):
            where = scale if in_domain else f"{scale}, probed on {len(sets)} other sets"
            measured = measured_transfer(runs, where, in_domain)
            found.append(measured.beats("STL, Table 11", claim, "STL", ["SimCLR"], margin=margin))
    if not (types := scores_table(records, "prediction")).empty:
        claim = "STL's features tell the type of a transformation better than SimCLR's"
        values = {str(m): (100 * each).tolist() for m, each in types.groupby("model")["type"]}
        measured = Measured(values, 1, scale, measure="Accuracy (%) of a probe")
        compare("Table 5", claim, measured, ["SimCLR"])
    ranks = measured_rank(records, scale)
    for rivals, whom in [
        (["untrained"], "an untrained network"),
        (["EquiMod", "SIE"], "methods that are told the transformation"),
    ]:
        claim = f"STL predicts a transformed image's features better than {whom}"
        compare("Table 6", claim, ranks, rivals)
    return found
