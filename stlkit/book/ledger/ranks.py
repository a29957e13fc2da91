"""How well each model's φ ranks the true view, over crops and colour changes at once."""

from stlkit.book.ledger.rule import Measured
from stlkit.results import scores_table
from stlkit.results.paired import Records


def measured_rank(records: Records, scale: str, command: str) -> Measured:
    values: dict[str, list[float]] = {}
    for row in scores_table(records, "equivariance").to_dict("records"):
        if (row["family"], row["predictor"]) == ("all", "φ"):
            values.setdefault(row["model"], []).append(row["mrr"])
    return Measured(values, 2, scale, command, measure="Mean reciprocal rank of the true view")
