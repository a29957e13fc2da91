"""`embed`: a model's features for every image, with never more than a few images in memory."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from stlkit.audit.models import Model, open_model
from stlkit.data.images import UNLABELLED
from stlkit.data.load import load_in_parts
from stlkit.errors import InputError
from stlkit.evaluation.features import encode
from stlkit.storage import check_output
from stlkit.training.features_file import write_features


def embed(
    model: Model,
    data: Any,
    out: str | os.PathLike[str],
    *,
    split: str | None = None,
    size: int | None = None,
) -> Path:
    """Write the features of a split's images, with their paths and labels.

    Args:
        model: The model whose features to write.
        data: A folder or archive is read a part at a time, so it may be of any size.
        out: A file that ends in ``.npz`` or ``.csv``; see `Run.export_features`.
        split: By default the training images, which for a source without splits are all.
        size: For a model from timm, in place of the input size that it was trained at.
    """
    if Path(out).suffix.lower() not in (".npz", ".csv"):
        raise InputError(f"Features are written as .npz or .csv; got {os.fspath(out)!r}.")
    check_output(out, "features.npz")
    run = open_model(model, size)
    features, labels, paths = [], [], []
    classes: list[str] = []
    for part in load_in_parts(data, split, run.settings.size):
        features.append(encode(run, part).float().cpu().numpy())
        labels.append(
            np.full(len(part), UNLABELLED) if part.labels is None else part.labels.numpy()
        )
        paths += part.paths or [""] * len(part)
        classes = part.classes or classes
    # An archive is read in its own order. The file gets that of `load_images`.
    order = sorted(range(len(paths)), key=paths.__getitem__)
    paths = [paths[row] for row in order]
    rows = np.concatenate(features)[order], np.concatenate(labels)[order]
    return write_features(out, *rows, classes, paths)
