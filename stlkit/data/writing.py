"""Writing features and labels for use outside stlkit. The ending decides the format."""

import csv
import os
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd

from stlkit.data.sheets import escaped
from stlkit.support.console import note
from stlkit.support.storage import Output

FEATURES_FORMAT = 1
FEATURES = Output(
    "Features", {".npz": rb"classes\.npy.*format\.npy", ".csv": b'^"path","class","y0"'}
)
LABELS = Output("Labels", {".csv": rb'^"path","([^"]|"")*","confidence","given"\r?\n'})
_ROWS_AT_ONCE = 4096


def write_features(
    path: str | os.PathLike[str],
    features: np.ndarray,
    labels: np.ndarray,
    classes: list[str],
    paths: list[str],
) -> Path:
    with FEATURES.open(path) as file:
        if Path(path).suffix.lower() == ".npz":
            np.savez(
                file,
                features=features,
                paths=np.array(paths, str),
                labels=labels,
                classes=np.array(classes, str),
                format=FEATURES_FORMAT,
            )
        else:
            names = {-1: "", **dict(enumerate(classes))}
            for start in range(0, max(1, len(features)), _ROWS_AT_ONCE):
                rows = slice(start, start + _ROWS_AT_ONCE)
                table = pd.DataFrame(features[rows].astype(float).round(6)).add_prefix("y")
                table.insert(0, "path", paths[rows])
                table.insert(1, "class", [names.get(n, str(n)) for n in labels[rows].tolist()])
                file.write(_csv(table, header=start == 0))
    return Path(path).expanduser()


def write_labels(path: str | os.PathLike[str], labels: pd.DataFrame) -> None:
    """An earlier table that differs is kept beside it, since it may hold corrections."""
    target, content = LABELS.check(path), _csv(labels.round({"confidence": 3}))
    earlier = target.read_bytes() if target.exists() else b""
    if earlier not in (b"", content):
        copies = (target.with_stem(f"{target.stem}.{number}") for number in count(1))
        copy = next(copy for copy in copies if not copy.exists())
        with LABELS.open(copy) as file:
            file.write(earlier)
        note(f"The earlier {target.name} is kept as {copy}.")
    with LABELS.open(target) as file:
        file.write(content)


def _csv(table: pd.DataFrame, header: bool = True) -> bytes:
    safe = table.rename(columns=escaped)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = safe[name].map(escaped)
    text = safe.to_csv(
        index=False, header=header, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"
    )
    return text.encode(errors="backslashreplace")
