"""`stlkit label`: the blank cells of a table's column, filled from the given ones."""

import os
from typing import Any

import pandas as pd

from stlkit.audit.models import Model, open_model, reading_for
from stlkit.data.load import described, load_as
from stlkit.errors import InputError
from stlkit.evaluation import (
    fill_labels,
)
from stlkit.training.export import LABELS, write_labels


def label(
    model: Model,
    data: Any,
    column: str,
    out: str | os.PathLike[str],
    *,
    size: int | None = None,
    **choices: Any,
) -> pd.DataFrame:
    """Write `evaluation.fill_labels` for the training images of `data` to the CSV file `out`.

    The other arguments are those of `embed`. Among `choices`, ``table`` names the file that has
    the `column`.
    """
    target, source = LABELS.check(out), described(data, choices)
    if (table := getattr(source, "table", None)) and table.resolve() == target.resolve():
        raise InputError(f"{out} is the table that is being read. Choose another name for out.")
    run = open_model(model, size)
    images = load_as(source, None, run.settings.size, reading_for(run, choices))
    filled = fill_labels(run, images, column)
    write_labels(out, filled)
    return filled
