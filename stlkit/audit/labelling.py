"""`stlkit label`: the blank cells of a table's column, filled from the given ones."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stlkit.audit.models import ModelSource, open_model, reading_for
from stlkit.data import Images
from stlkit.data.described import Described, described
from stlkit.data.images import MissingSplit
from stlkit.data.load import load_as
from stlkit.data.numbers import unless_changed
from stlkit.data.pictures import Reading
from stlkit.data.writing import LABELS, write_labels
from stlkit.errors import InputError
from stlkit.evaluation import labels
from stlkit.support.console import counted, note


def label(
    model: ModelSource,
    data: Any,
    column: str,
    out: str | os.PathLike[str],
    *,
    like: Any = None,
    size: int | None = None,
    **choices: Any,
) -> pd.DataFrame:
    """Write `evaluation.fill_labels` for the images of all splits to the CSV file `out`.

    It ends by printing the verdict of `evaluation.check_labels`. The other arguments are those of
    `embed`. Among `choices`, ``table`` names the file that has the `column`, and ``label`` its
    column of domains. With `like`, the labels come from that earlier source, which is then the one
    that the table describes and that is checked. If `out` holds other labels, they are kept as
    ``NAME.1.csv``.
    """
    target, source = LABELS.check(out), described(data if like is None else like, choices)
    table = source.table if isinstance(source, Described) else None
    if table and Path(table).expanduser().resolve() == target.resolve():
        raise InputError(f"{out} is the table that is being read. Choose another name for out.")
    run = open_model(model, size)
    size, reading = run.settings.size, reading_for(run, choices)

    parts = _splits(source, size, reading)
    features = labels.features_of_parts(run, parts)
    _, verdict = labels.check_features(features, parts, column)
    cells = _typed_cells(source, parts, column, reading)
    if not cells.count():
        raise InputError(
            f"No picture of {parts[0].name} has a value for {column!r}. Pass a --table in which "
            f"that column is filled in for one domain.\n{verdict}"
        )
    decimal_mark, references = parts[0].decimal_mark, cells.count()
    first = 0  # of the rows to write
    if like is not None:
        new = _splits(data, size, reading)
        verdict = f"The check is of {parts[0].name}, and not of the new pictures. {verdict}"
        first, parts = len(cells), parts + new
        features = np.concatenate([features, labels.features_of_parts(run, new)])
        cells = pd.Series([*cells, *_typed_cells(data, new, column, reading)])

    filled = labels.nearest_labels(features, cells.rename(column), labels.paths_of(parts))
    filled = filled[first:].reset_index(drop=True)
    write_labels(out, filled)
    note(f"Filled {counted(sum(~filled['given']), 'cell')} from {references:,} given, in {out}")
    note(verdict)
    filled[column] = unless_changed(filled[column], decimal_mark)
    return filled


def _splits(source: Any, size: int, reading: Reading) -> list[Images]:
    parts = []
    for split in ("train", "val", "test"):
        with suppress(MissingSplit):
            parts.append(load_as(source, split, size, reading))
    return parts


def _typed_cells(source: Any, parts: list[Images], column: str, reading: Reading) -> pd.Series:
    """A factor forgets whether 1 or 1.0 was typed, so the column is read again as the classes."""
    if not any(labels.cells_of(part, column).count() for part in parts):
        return pd.Series([None] * sum(map(len, parts)))
    source = source if isinstance(source, Described) else Described(source)
    return labels.class_names(_splits(replace(source, label=column), parts[0].size, reading))
