"""Classifiers on frozen features."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from stlkit.console import warn
from stlkit.data import Images
from stlkit.data.images import UNLABELLED, hold_out
from stlkit.errors import InputError, unknown
from stlkit.evaluation import quantities
from stlkit.evaluation.features import Encoder, features_of
from stlkit.neighbours import Examples, knn_accuracy

_INVERSE_PENALTIES = (0.001, 0.01, 0.1, 1.0, 10.0)


def linear_probe(
    encoder: Encoder, train: Images, test: Images, *, factor: str | None = None, seed: int = 0
) -> float:
    """The test accuracy, from 0 to 1, of logistic regression on standardised features.

    The L2 penalty is the best of five on a fifth of `train`; the classifier is then fitted again
    on all of `train`. Unlabelled images are left out.

    Args:
        encoder: A run, or any function from float images in [0, 1] to vectors.
        train: The images to fit on.
        test: The images to score on.
        factor: A column of ``factors`` to predict in place of the label. If it holds measured
            values, the probe is a ridge regression and the result is its R². For an angle, that
            is the R² of the cosine and the sine.
        seed: Chooses the validation part.
    """
    if factor is not None and quantities.is_measured(_targets(train, factor)):
        ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 4, 8)))
        return _r_squared(ridge, encoder, train, test, factor)
    known, asked = labelled_features(encoder, train, test, factor=factor)
    return linear_accuracy(known, asked, seed)


def linear_accuracy(known: Examples, asked: Examples, seed: int = 0) -> float:
    (features, labels), (test_features, test_labels) = known, asked
    scaler = StandardScaler().fit(features)
    features, test_features = scaler.transform(features), scaler.transform(test_features)
    held = hold_out(labels, 0.2, seed)
    classifier = LogisticRegression(max_iter=500, warm_start=True)
    # On problems this small, BLAS threads cost more than they save.
    with warnings.catch_warnings(), threadpool_limits(1 if features.size < 10**7 else None, "blas"):
        warnings.simplefilter("ignore", ConvergenceWarning)  # validation judges the result
        if held.any():  # with one image per class there is nothing to choose on
            scores = [
                classifier.set_params(C=strength)
                .fit(features[~held], labels[~held])
                .score(features[held], labels[held])
                for strength in _INVERSE_PENALTIES
            ]
            classifier.set_params(C=_INVERSE_PENALTIES[np.argmax(scores)], warm_start=False)
        return float(classifier.fit(features, labels).score(test_features, test_labels))


def knn_probe(
    encoder: Encoder, train: Images, test: Images, *, factor: str | None = None, k: int = 20
) -> float:
    """The test accuracy, from 0 to 1, of a vote among the `k` nearest training images by cosine.

    Nearer neighbours count for more. The other arguments are those of `linear_probe`.
    """
    if factor is not None and quantities.is_measured(known := _targets(train, factor)):
        neighbours = KNeighborsRegressor(min(k, known.count()), metric="cosine", weights="distance")
        return _r_squared(neighbours, encoder, train, test, factor)
    known, asked = labelled_features(encoder, train, test, factor=factor)
    return knn_accuracy(known, asked, k)


def _r_squared(model: Any, encoder: Encoder, train: Images, test: Images, factor: str) -> float:
    def examples(images: Images) -> Examples:
        values = _targets(images, factor)
        period = quantities.periods_of(values.to_frame()).get(factor)
        features = features_of(encoder, images)[values.notna()]
        return features, quantities.as_coordinates(values.dropna(), period)

    return float(model.fit(*examples(train)).score(*examples(test)))


def adam(probe: torch.nn.Module) -> torch.optim.Optimizer:
    weights = list(probe.parameters())
    return torch.optim.Adam(weights, 1e-3, fused=weights[0].device.type in ("cpu", "cuda"))


def _targets(images: Images, factor: str | None) -> pd.Series:
    """Class names rather than numbers, which two sources need not share; missing if unlabelled."""
    if factor is not None:
        if images.factors is None:
            raise InputError(f"{images.name} has no factors. Put a factors.csv beside its images.")
        if factor not in images.factors:
            raise unknown("factor", factor, images.factors.columns)
        return images.factors[factor]
    if images.labels is None or (images.labels == UNLABELLED).all():
        raise InputError(
            f"A probe needs labels, and the {len(images):,} images of {images.name} have none. "
            "Sort them into one subfolder per class."
        )
    labels = pd.Series(images.labels.numpy())
    if images.classes:
        return labels.map(dict(enumerate(images.classes)))
    return labels.where(labels >= 0)


def labelled_features(
    encoder: Encoder, train: Images, *held_out: Images, factor: str | None = None
) -> list[Examples]:
    """The features and the labels of each part's labelled images, numbered alike."""
    parts = (train, *held_out)
    targets = pd.concat([_targets(part, factor) for part in parts])
    ends = np.cumsum([len(part) for part in parts])
    numbers, names = pd.factorize(targets, sort=True)
    labels = np.split(numbers, ends[:-1])
    classes = np.setdiff1d(labels[0], UNLABELLED)
    for asked in labels[1:]:
        if len(classes) < 2 or not np.isin(asked, classes).any():
            raise InputError(
                f"A probe needs two or more classes, and test images of those classes. "
                f"{train.name} has {len(classes)}, which cover {np.isin(asked, classes).sum()} of "
                f"the {len(asked)} test images."
            )
    strangers = names[np.setdiff1d(np.concatenate(labels), [*classes, UNLABELLED])].tolist()
    if strangers:
        warn(
            f"{train.name}: no training image has the classes {strangers[:10]}, so their held-out "
            "images count as mistakes. Check the spelling of the folders."
        )
    known = [each != UNLABELLED for each in labels]
    return [
        (features_of(encoder, part if mask.all() else part[mask]), each[mask])
        for part, each, mask in zip(parts, labels, known)
    ]
