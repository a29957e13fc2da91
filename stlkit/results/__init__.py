"""The papers' tables, our measured records, and the shipped weights."""

from stlkit.results.records import load_records
from stlkit.results.tables import over_seeds, paper_table, scores_table, transfer_table

__all__ = ["load_records", "over_seeds", "paper_table", "scores_table", "transfer_table"]
