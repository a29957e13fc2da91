"""`stlkit label`: the blank cells of a table's column, filled from the given ones."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stlkit.audit.models import Model, open_model, reading_for
from stlkit.data import Images
from stlkit.data.described import described
from stlkit.data.images import MissingSplit, numbered_labels
from stlkit.data.load import load_as
from stlkit.data.numbers import unless_changed
from stlkit.data.pictures import Reading
from stlkit.data.writing import LABELS, write_labels
from stlkit.errors import InputError
from stlkit.evaluation.features import features_of
from stlkit.evaluation.labels import nearest_labels


def label(
    model: Model,
    data: Any,
    column: str,
    out: str | os.PathLike[str],
    *,
    size: int | None = None,
    **choices: Any,
) -> pd.DataFrame:
    """Write `evaluation.fill_labels` for the images of all splits to the CSV file `out`.

    The other arguments are those of `embed`. Among `choices`, ``table`` names the file that has
    the `column`. If `out` holds other labels, they are kept as ``NAME.1.csv``.
    """
    choices["label"] = column  # the names of classes are the cells as they were typed
    target, source = LABELS.check(out), described(data, choices)
    if source.table and Path(source.table).expanduser().resolve() == target.resolve():
        raise InputError(f"{out} is the table that is being read. Choose another name for out.")
    run = open_model(model, size)
    features, cells, paths = [], [], []
    for images in _splits(source, run.settings.size, reading_for(run, choices)):
        features.append(features_of(run, images))
        cells += [images.classes[n] if n >= 0 else None for n in numbered_labels(images)]
        paths += images.paths or [""] * len(images)
    filled = nearest_labels(np.concatenate(features), pd.Series(cells, name=column), paths)
    write_labels(out, filled)
    filled[column] = unless_changed(filled[column], images.decimal_mark)
    return filled


def _splits(source: Any, size: int, reading: Reading) -> Iterator[Images]:
    for split in ("train", "val", "test"):
        with suppress(MissingSplit):
            yield load_as(source, split, size, reading)
