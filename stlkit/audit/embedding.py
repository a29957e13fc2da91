"""`stlkit embed`: a model's features, written to a file."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from stlkit.audit.models import ModelSource, open_model, reading_for
from stlkit.data.described import described
from stlkit.data.images import numbered_labels
from stlkit.data.load import load_in_parts
from stlkit.data.pictures import FULL_LEVELS
from stlkit.data.writing import FEATURES, write_features
from stlkit.errors import InputError
from stlkit.evaluation.features import encode


def embed(
    model: ModelSource,
    data: Any,
    out: str | os.PathLike[str],
    *,
    split: str | None = None,
    size: int | None = None,
    **choices: Any,
) -> Path:
    """Write the features of a split's images, with their paths and labels.

    Args:
        model: The model whose features to write.
        data: A folder or archive is read a part at a time, so it may be of any size.
        out: A file that ends in ``.npz`` or ``.csv``; see `Run.export_features`.
        split: By default the training images, which for a source without splits are all.
        size: For a model from timm, in place of the input size that it was trained at.
        **choices: Those of `load_images`, such as ``levels``. By default they are the run's.
    """
    FEATURES.check(out)
    run = open_model(model, size)
    data = described(data, choices)
    reading = reading_for(run, choices)
    features, labels, paths = [], [], []
    classes: list[str] = []
    for part in load_in_parts(data, split, run.settings.size, reading):
        black, white = part.reading.shown or FULL_LEVELS[0]
        if not reading.shown and (black, white) not in FULL_LEVELS:
            raise InputError(
                f"{part.name} has more than 8 bits, and this model has no range for those. So that "
                "a file's features do not depend on the files beside it, say which values are "
                f"black and white, as in levels=[{black:g},{white:g}]."
            )
        features.append(encode(run, part.pixels).float().cpu().numpy())
        labels.append(numbered_labels(part))
        paths += part.paths or [""] * len(part)
        classes = part.classes or classes
    # An archive is read in its own order. The file gets that of `load_images`.
    order = sorted(range(len(paths)), key=paths.__getitem__)
    return write_features(
        out,
        np.concatenate(features)[order],
        np.concatenate(labels)[order],
        classes,
        [paths[row] for row in order],
    )
