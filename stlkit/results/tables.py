"""Tables for the chapters."""

from typing import Any

import pandas as pd

from stlkit.errors import unknown
from stlkit.storage import RESULTS


def paper_table(name: str) -> pd.DataFrame:
    """A table as printed in its paper: ``"stl-1"``, ``"stl-5"``, ``"stl-11"``, or ``"abcd-1"``
    to ``"abcd-8"``.
    """
    files = {}
    for path in sorted((RESULTS / "papers").glob("*.csv")):
        paper, table = path.stem.split("_")[:2]
        files[f"{paper}-{int(table.removeprefix('table'))}"] = path
    if name not in files:
        raise unknown("table", name, files)
    return pd.read_csv(files[name])


def scores_table(records: list[dict[str, Any]]) -> pd.DataFrame:
    """A row for each record of ``"abcd"``: its model, data, seed, minutes and scores."""
    return pd.DataFrame(
        {
            "model": record["label"],
            "data": record["data"]["name"],
            "seed": record["settings"]["seed"],
        }
        | {"minutes": record["seconds"] / 60, **record["metrics"]["scores"]}
        for record in records
    )


def over_seeds(scores: pd.DataFrame, by: str | list[str], decimals: int = 2) -> pd.DataFrame:
    """Each column of `scores` as the text "mean ± standard deviation", for each group `by`."""

    def summary(values: pd.Series) -> str:
        if values.isna().any():  # a mean over the cells that are left would mislead
            return "–"
        spread = f" ± {values.std():.{decimals}f}" if len(values) > 1 else ""
        return f"{values.mean():.{decimals}f}{spread}"

    return scores.groupby(by, sort=False).agg(summary)
