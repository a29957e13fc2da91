"""Classifiers on frozen features."""

import warnings

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from stlkit.data import Images
from stlkit.data.images import UNLABELLED, hold_out
from stlkit.errors import InputError, unknown
from stlkit.evaluation.features import Encoder, features_of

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
        factor: A column of ``factors`` to predict in place of the label.
        seed: Chooses the validation part.
    """
    features, labels, test_features, test_labels = _labelled_features(encoder, train, test, factor)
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
    features, labels, test_features, test_labels = _labelled_features(encoder, train, test, factor)
    classifier = KNeighborsClassifier(min(k, len(labels)), metric="cosine", weights="distance")
    return float(classifier.fit(features, labels).score(test_features, test_labels))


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
    return (
        labels.map(dict(enumerate(images.classes))) if images.classes else labels.where(labels >= 0)
    )


def _labelled_features(
    encoder: Encoder, train: Images, test: Images, factor: str | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    targets = pd.concat([_targets(train, factor), _targets(test, factor)])
    labels, test_labels = np.split(pd.factorize(targets, sort=True)[0], [len(train)])
    known, test_known = labels != UNLABELLED, test_labels != UNLABELLED
    classes, shared = np.unique(labels[known]), np.isin(test_labels[test_known], labels)
    if len(classes) < 2 or not shared.any():
        raise InputError(
            f"A probe needs two or more classes, and test images of those classes. {train.name} "
            f"has {len(classes)}, which cover {shared.sum()} of the {len(test)} test images."
        )
    features, test_features = (
        features_of(encoder, train[known]),
        features_of(encoder, test[test_known]),
    )
    return features, labels[known], test_features, test_labels[test_known]
