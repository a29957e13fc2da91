"""What `stlkit reproduce` prints at the end: the table, the paper's own, and the verdicts."""

import pandas as pd

from stlbook import ledger
from stlbook.experiments.experiment import Job, Record
from stlbook.tables import ROWS, as_in_the_paper, keep_sets
from stlkit.results import over_seeds, scores_table, transfer_table
from stlkit.support.console import note

# The parts of a record that make a table, and the columns that name its rows.
_PARTS = {
    **dict.fromkeys(("scores", "translation", "prediction", "codes", "rotations"), ["model"]),
    "equivariance": ["family", "predictor", "model"],
    "ways": ["family", "way", "model"],
    "errors": ["model", "layer", "transformation"],
}


def _heading(job: Job) -> str:
    return f"\nMeasured at {job.profile} on {job.data_name}"


def probes(job: Job, records: list[Record]) -> None:
    rows = [
        {"model": f"{model.label}, {state}", **scores}
        for model, record in zip(job.experiment.models, records)
        for state, scores in record["metrics"].items()
    ]
    note(f"{_heading(job)}:\n{over_seeds(pd.DataFrame(rows), 'model', 3).to_string()}")


def results(job: Job, records: list[Record]) -> None:
    scores = [score for model in job.experiment.models for score in job.scores(model)]
    sets = {getattr(score, "set_name", None) for score in scores} - {None}
    if sets:
        keep_sets(records, sets)
    if job.name in ROWS or "invariance" in records[0]["metrics"]:
        tables = as_in_the_paper(job.name if job.name in ROWS else "abcd-1", records)
    else:
        tables = {}
        for part in (part for part in _PARTS if any(score.key == part for score in scores)):
            table = scores_table(records, part).drop(columns=["data", "seed", "minutes"])
            tables[f"{_heading(job)}, {part}"] = over_seeds(table, _PARTS[part], 3)
        if any(score.key.startswith("transfer") for score in scores):
            table = transfer_table(records).drop(columns="seed")
            tables[f"{_heading(job)}, transfer"] = over_seeds(table, "model", 1)
    for caption, table in tables.items():
        if job.gaps and caption.lstrip().startswith("Measured"):  # a mean of the rest would mislead
            table = table.drop(columns=["mean", "Mean"], errors="ignore")
            table = table.assign(**dict.fromkeys(job.gaps, "–"))
        note(f"\n{caption.lstrip()}:\n{table.to_string(na_rep='–')}")
    if job.gaps:
        note(f"Not scored, because the data is missing: {', '.join(job.gaps)}.")
    if rows := ledger.judged_by(job.name, records):
        note(f"\nThe verdicts:\n{ledger.in_a_table(rows)['text/plain']}")
