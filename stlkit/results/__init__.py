"""The papers' tables, and our records: measured results, each with all that repeats it."""

import json
import os
from pathlib import Path
from typing import Any

import pandas as pd

from stlkit.data.catalogue import paper_name
from stlkit.errors import InputError, unknown
from stlkit.results.paired import paired_gap
from stlkit.support.storage import RECORDS, RESULTS, check_format

__all__ = [
    "load_records",
    "over_seeds",
    "paired_gap",
    "paper_name",
    "paper_table",
    "scores_table",
    "transfer_table",
]


FORMAT = 1


def read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
        check_format(record["format"], FORMAT, path)
        if "experiment" not in record:  # such as the scores that `stlkit evaluate` writes
            raise KeyError("experiment")
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError):
        raise InputError(f"{path} is not a record of stlkit. Move it out of that folder.") from None
    return record


def records_in(folder: Path) -> list[dict[str, Any]]:
    return [read_record(path) for path in sorted(folder.glob("*.json"))]


def load_records(
    experiment: str, folder: str | os.PathLike[str] | None = None
) -> list[dict[str, Any]]:
    """The records of an experiment, in the order of their file names.

    Args:
        experiment: A name that ``stlkit reproduce`` takes, such as ``"stl-fig1"``. The models
            behind each paper's tables are shared among them, and are all under ``"stl"`` and
            ``"abcd"``.
        folder: The ``--out`` folder of that command. By default, the records that ship.
    """
    home = Path(folder) if folder else RECORDS
    found = [record for record in records_in(home) if record["experiment"] == experiment]
    if not found:
        table = {"abcd": "abcd-3", "stl": "stl-11"}.get(experiment, experiment)
        command = f"stlkit reproduce {table}"
        raise InputError(f"{home} has no record of {experiment!r}. `{command}` writes them.")
    return found


def paper_table(name: str) -> pd.DataFrame:
    """A table as printed: ``"stl-1"`` to ``"stl-11"``, ``"abcd-1"`` to ``"abcd-8"``."""
    files = {}
    for path in sorted((RESULTS / "papers").glob("*.csv")):
        paper, table = path.stem.split("_")[:2]
        files[f"{paper}-{int(table.removeprefix('table'))}"] = path
    if name not in files:
        raise unknown("table", name, files)
    return pd.read_csv(files[name])


def scores_table(records: list[dict[str, Any]], part: str = "scores") -> pd.DataFrame:
    """The model, data, seed and minutes of each record that has `part`, and that part's scores.

    The records of ``"abcd"`` have ``scores``. Those of ``"stl"`` have ``training``, and by their
    table ``prediction``, ``codes`` and ``validation``, or several rows of ``transfer``,
    ``equivariance`` and ``laws``.
    """
    rows = []
    for record in records:
        facts = {
            "model": record["label"],
            "data": record["data"]["name"],
            "seed": record["settings"]["seed"],
            "minutes": record["seconds"] / 60,
        }
        scores = record["metrics"].get(part, [])
        for row in scores if isinstance(scores, list) else [scores]:
            rows.append({**facts, **row})
    return pd.DataFrame(rows)


def transfer_table(records: list[dict[str, Any]], score: str = "accuracy") -> pd.DataFrame:
    """Linear accuracies in %, a row for each record of ``"stl"`` that has any.

    The columns are ``model``, ``seed``, ``in-domain``, each transfer set by its own name, and
    ``mean``, which is over the transfer sets and is missing where one of them is. With
    ``score="validation"`` they are those of the validation images.
    """
    scores = scores_table(records, "transfer")
    scored = [record for record in records if "transfer" in record["metrics"]]
    if len(runs := sorted({(r["data"]["name"], r["settings"]["profile"]) for r in scored})) > 1:
        raise InputError(
            f"These records are of several data sets or profiles, {runs}, which one table would "
            "mix. Choose among them by record['data']['name'] and record['settings']['profile']."
        )
    scores["set"] = scores["set"].mask(scores["set"] == scores["data"], "in-domain")
    table = 100 * scores.pivot_table(score, ["model", "seed"], "set", sort=False)
    outside = table.drop(columns="in-domain", errors="ignore")
    if len(outside.columns):
        table["mean"] = outside.mean(axis=1, skipna=False)
    return table.rename_axis(columns=None).reset_index()


def over_seeds(scores: pd.DataFrame, by: str | list[str], decimals: int = 2) -> pd.DataFrame:
    """Each column of `scores` as the text "mean ± standard deviation", for each group `by`."""

    def summary(values: pd.Series) -> str:
        if values.isna().any():  # a mean over the cells that are left would mislead
            return "–"
        spread = f" ± {values.std():.{decimals}f}" if len(values) > 1 else ""
        return f"{values.mean():.{decimals}f}{spread}"

    return scores.groupby(by, sort=False).agg(summary)
