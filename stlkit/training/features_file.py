"""Writing features with their paths and labels, for use outside stlkit."""

import csv
import os
from pathlib import Path

import numpy as np
import pandas as pd

from stlkit.storage import output_file

FORMAT = 1
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")
_ROWS_AT_ONCE = 4096


def write_features(
    path: str | os.PathLike[str],
    features: np.ndarray,
    labels: np.ndarray,
    classes: list[str],
    paths: list[str],
) -> Path:
    with output_file(path, "features.csv") as file:
        if Path(path).suffix.lower() == ".npz":
            np.savez(
                file,
                features=features,
                paths=np.array(paths, str),
                labels=labels,
                classes=np.array(classes, str),
                format=FORMAT,
            )
        else:
            names = {-1: "", **dict(enumerate(classes))}
            for start in range(0, max(1, len(features)), _ROWS_AT_ONCE):
                rows = slice(start, start + _ROWS_AT_ONCE)
                named = [names.get(label, str(label)) for label in labels[rows].tolist()]
                file.write(_csv(features[rows], named, paths[rows], header=start == 0))
    return Path(path).expanduser()


def _csv(features: np.ndarray, classes: list[str], paths: list[str], header: bool) -> bytes:
    table = pd.DataFrame(features.astype(float).round(6)).add_prefix("y")
    table.insert(0, "path", [_as_text(path) for path in paths])
    table.insert(1, "class", [_as_text(name) for name in classes])
    text = table.to_csv(
        index=False, header=header, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"
    )
    return text.encode(errors="backslashreplace")


def _as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from reading the cell as a formula."""
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell
