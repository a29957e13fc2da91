"""Filling the blank cells of a column from the nearest labelled images, and checking that."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from stlkit.data import Images
from stlkit.data.described import column_of
from stlkit.data.images import (
    UNLABELLED,
    float_batches,
    identities_of,
    numbered_labels,
    with_domains,
)
from stlkit.errors import InputError
from stlkit.evaluation.disentanglement import round_trip
from stlkit.evaluation.features import Encoder, features_of
from stlkit.evaluation.retrieval import ContentCodes
from stlkit.support.console import note

_ROWS_AT_ONCE = 256
_THUMBNAIL = 32  # the side at which pixels are compared


def fill_labels(
    encoder: Encoder, images: Images, column: str, *, like: Images | None = None
) -> pd.DataFrame:
    """Give each image whose cell in `column` is blank the value of the nearest labelled image.

    Args:
        encoder: A run, or any function from float images in [0, 1] to vectors.
        images: With that column among their factors, and two values or more in it.
        like: Earlier images, whose labelled ones serve too. Then `images` need no table.

    Returns:
        A row for each image, with its ``path``, the `column`, a ``confidence``, and whether the
        value was ``given``. Given values are never changed, and have a confidence of 1. For the
        others it is 1 − d₁ / d₂, where d₁ is the distance to the nearest labelled image and d₂
        that to the nearest with another value. It ranks the answers, and is not a probability.
    """
    if like is None:
        parts, cells = [images], [column_of(images.factors, column)]
    else:
        references = column_of(like.factors, column)
        parts = [images, like[references.notna().to_numpy()]]
        cells = [cells_of(images, column), references.dropna()]
    values = pd.Series([cell for each in cells for cell in each], name=column, dtype=object)
    filled = nearest_labels(features_of_parts(encoder, parts), values, paths_of(parts))
    return filled[: len(images)].infer_objects()


def cells_of(images: Images, column: str) -> pd.Series:
    """They are all blank if the images have no such column yet."""
    if images.factors is None or column not in images.factors:
        return pd.Series([None] * len(images))
    return column_of(images.factors, column)


def features_of_parts(encoder: Encoder, parts: Sequence[Images]) -> np.ndarray:
    return np.concatenate([features_of(encoder, part) for part in parts if len(part)])


def paths_of(parts: Sequence[Images]) -> list[str]:
    return [path for part in parts for path in part.paths or [""] * len(part)]


def class_names(parts: Sequence[Images]) -> pd.Series:
    """That of each image, or None. Two parts may number their classes differently."""
    names = []
    for part in parts:
        known = {UNLABELLED: None, **dict(enumerate(part.classes))}
        names += [known.get(n, str(n)) for n in numbered_labels(part).tolist()]
    return pd.Series(names)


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


def check_labels(encoder: Encoder, images: Images, column: str) -> pd.DataFrame:
    """Can the labels of `fill_labels` be trusted? This prints the answer, and returns its scores.

    The encoder may have been trained on these images, provided that it never saw the `column`.

    Args:
        encoder: A run, or any function from float images in [0, 1] to vectors.
        images: Their labels are their domains.
        column: The factor to be filled. It may be blank, or not be there yet.

    Returns:
        The rows ``model`` and ``pixels, centred``, which are the pixels at up to 32 px less the
        mean picture of their domain. The column ``round trip`` is that of `score_content`, and
        needs three domains. It can show that a model fails, but never that it works. ``right`` is
        how often one labelled domain names the labelled pictures of another, among those whose
        label it has. It is missing until two domains have labels in common.
    """
    images = with_domains(images, "Checking labels")
    scores, verdict = check_features(features_of(encoder, images), [images], column)
    note(verdict)
    return scores


def check_features(
    features: np.ndarray, parts: Sequence[Images], column: str
) -> tuple[pd.DataFrame, str]:
    """The scores of `check_labels` and their verdict, from the features of all the `parts`."""
    names = class_names(parts)
    is_usable = (names.map(names.value_counts()) > 1).to_numpy(copy=True)
    domains = names[is_usable].to_numpy()
    scores = pd.DataFrame(np.nan, ["model", "pixels, centred"], ["round trip", "right"])
    if len(set(domains)) < 2:
        return scores, "Nothing was checked, since that takes domains. Name their column: --label."
    cells = pd.Series([cell for part in parts for cell in cells_of(part, column)], dtype=object)
    kinds = pd.factorize(cells)[0][is_usable]
    identities = np.concatenate([identities_of(part) for part in parts])[is_usable]
    pixels = _centred(_thumbnails(parts)[is_usable], domains)
    for name, rows in zip(scores.index, (torch.from_numpy(features[is_usable]), pixels)):
        vectors, everyone = F.normalize(rows.float()), np.ones(len(rows), bool)
        codes = ContentCodes(vectors, domains, pd.DataFrame(), everyone, identities=identities)
        if trips := round_trip(codes):
            scores.loc[name, "round trip"] = trips["round trip"][1]
        if answers := _answers(vectors, domains, kinds):
            scores.loc[name, "right"] = np.mean(answers)
    if answers:
        return scores, _verdict(scores["right"], len(answers))
    columns = () if parts[0].factors is None else parts[0].factors.columns
    doubt = _doubt(scores["round trip"], len(set(domains[kinds >= 0])))
    if len(columns) and column not in columns:  # it may be misspelt
        return scores, f"The table has no column {column!r}, only {list(columns)}. {doubt}"
    return scores, doubt


def _thumbnails(parts: Sequence[Images]) -> Tensor:
    side = min(_THUMBNAIL, parts[0].size)
    return torch.cat([batch.cpu() for part in parts for batch in float_batches(part, side)])


def _centred(pictures: Tensor, domains: np.ndarray) -> Tensor:
    rows = pictures.flatten(1)
    for members in pd.Series(domains).groupby(domains).indices.values():
        rows[members] -= rows[members].mean(0)
    return rows


def _answers(vectors: Tensor, domains: np.ndarray, kinds: np.ndarray) -> list[bool]:
    """Each labelled domain in turn names the labelled pictures of the others: was each right?"""
    answers = []
    for domain in set(domains[kinds >= 0]):
        is_reference = (domains == domain) & (kinds >= 0)
        known, references = kinds[is_reference], vectors[is_reference]
        if len(set(known)) < 2:  # such a domain could not be wrong
            continue
        asked = np.flatnonzero((domains != domain) & np.isin(kinds, known))
        for rows in np.array_split(asked, 1 + len(asked) // _ROWS_AT_ONCE):
            nearest = (vectors[rows] @ references.T).argmax(1).numpy()
            answers += (known[nearest] == kinds[rows]).tolist()
    return answers


def _verdict(right: pd.Series, count: int) -> str:
    model, pixels = right
    facts = (
        f"Between the labelled domains, the model is right in {model:.0%} of {count:,} answers "
        f"and centred pixels in {pixels:.0%}"
    )
    if model <= pixels:
        return f"{facts}, so the model is not the better one."
    if model <= 0.5:
        return f"{facts}, so the model is ahead, but do not trust its labels."
    return f"{facts}, so the model is the better one."


def _doubt(trips: pd.Series, labelled: int) -> str:
    """What can be said while no domain can name the pictures of another."""
    model, pixels = trips
    steps = {0: "Labelling two domains", 1: "Labelling a second domain"}
    step = steps.get(labelled, "Labelling the same contents in two domains")
    advice = f"{step} will tell whether the labels are right."
    if np.isnan(model):
        return advice
    facts = f"{model:.0%} of the model's round trips return, and {pixels:.0%} of centred pixels'"
    if model <= pixels:
        return f"{facts}, so by this test the model is not the better one. {advice}"
    return f"{facts}. {advice}"
