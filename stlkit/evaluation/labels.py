"""Filling the blank cells of a column from the nearest labelled images."""

import numpy as np
import pandas as pd
import torch
from torch.nn import functional as F

from stlkit.data import Images
from stlkit.data.described import column_of
from stlkit.errors import InputError
from stlkit.evaluation.features import Encoder, features_of

_ROWS_AT_ONCE = 256


def fill_labels(encoder: Encoder, images: Images, column: str) -> pd.DataFrame:
    """Give each image whose cell in `column` is blank the value of the nearest labelled image.

    Args:
        encoder: A run, or any function from float images in [0, 1] to vectors.
        images: With that column among their factors, and two values or more in it.

    Returns:
        A row for each image, with its ``path``, the `column`, a ``confidence``, and whether the
        value was ``given``. Given values are never changed, and have a confidence of 1. For the
        others it is 1 − d₁ / d₂, where d₁ is the distance to the nearest labelled image and d₂
        that to the nearest with another value. It ranks the answers, and is not a probability.
    """
    values = column_of(images.factors, column)
    return nearest_labels(features_of(encoder, images), values, images.paths or [""] * len(images))


def nearest_labels(features: np.ndarray, values: pd.Series, paths: list[str]) -> pd.DataFrame:
    """The table of `fill_labels`, from the features and the named column of the images."""
    kinds, names = pd.factorize(values)
    if len(names) < 2 or values.name in ("path", "confidence", "given"):
        raise InputError(
            f"The column {values.name!r} has {len(names)} different values. Label an image of "
            "each kind, in a column that is not named path, confidence or given."
        )
    given, confidence = kinds >= 0, np.ones(len(values))
    vectors = F.normalize(torch.from_numpy(features))
    of_kind, blanks = torch.from_numpy(kinds[given]), np.flatnonzero(~given)
    for start in range(0, len(blanks), _ROWS_AT_ONCE):
        rows = blanks[start : start + _ROWS_AT_ONCE]
        distances = torch.cdist(vectors[rows], vectors[given])
        nearest = distances.new_full((len(rows), len(names)), torch.inf)
        nearest.scatter_reduce_(1, of_kind.expand_as(distances), distances, "amin")
        two = nearest.topk(2, largest=False)
        kinds[rows] = two.indices[:, 0]
        confidence[rows] = 1 - (two.values[:, 0] / two.values[:, 1]).nan_to_num(1)
    return pd.DataFrame(
        {"path": paths, values.name: names.take(kinds), "confidence": confidence, "given": given}
    )
