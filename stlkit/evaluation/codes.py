"""How well a transformation code tells the type and the intensity of a transformation."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from scipy.stats import spearmanr
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from stlkit.data import Images
from stlkit.data.batches import float_batches
from stlkit.errors import InputError
from stlkit.training import Run
from stlkit.transforms import TYPES, sample_pairs

NEIGHBOURS = 10


@dataclass(frozen=True)
class Codes:
    """The codes of many pairs (clean, transformed), with the truth about each.

    Attributes:
        vectors: The codes, (N, k).
        types: Each pair's type, one of ``transforms.TYPES``.
        intensity: The crop's area, the factor, or the hue's signed turns.
        image: The number of each pair's image.
    """

    vectors: np.ndarray
    types: np.ndarray
    intensity: np.ndarray
    image: np.ndarray


def transformation_codes(
    run: Run, images: Images, *, pairs_per_image: int = 2, seed: int = 0
) -> Codes:
    """Transform each image in one random way at a time, and encode the pairs.

    The same `seed` gives the same pairs, so that runs can be compared pair by pair.
    """
    if len(images) == 0 or pairs_per_image < 1:
        raise InputError("Codes need at least one image, and one pair per image.")
    generator = torch.Generator().manual_seed(seed)
    parts = []
    for _ in range(pairs_per_image):
        for batch in float_batches(images, run.settings.size):
            pairs = sample_pairs(batch, generator)
            code = run.encode_transformation(pairs.before, pairs.after)
            parts.append((code, pairs.types, pairs.intensity))
    vectors, types, intensity = (torch.cat(column).numpy() for column in zip(*parts))
    image = np.tile(np.arange(len(images)), pairs_per_image)
    return Codes(vectors, np.array(TYPES)[types], intensity, image)


def fitting_half(codes: Codes, seed: int = 0) -> np.ndarray:
    """A mask of the pairs of half of the images, so that no image is on both sides."""
    images = np.unique(codes.image)
    return np.isin(codes.image, np.random.default_rng(seed).permutation(images)[: len(images) // 2])


def score_codes(codes: Codes, *, seed: int = 0) -> pd.Series:
    """Score codes by Euclidean 10-NN, fitted on half of the images and tested on the others.

    Returns:
        Under ``type``, the five-way accuracy, whose chance level is 0.2. Under each type's name,
        Spearman's ρ between the predicted and the true intensity, whose chance level is 0.
    """
    fit = fitting_half(codes, seed)
    fewest = min((half & (codes.types == name)).sum() for half in (fit, ~fit) for name in TYPES)
    if fewest <= NEIGHBOURS:
        raise InputError(
            f"{len(codes.types)} pairs are too few: each half needs more than {NEIGHBOURS} of "
            "every type. Use two images or more, and a larger pairs_per_image."
        )
    classifier = KNeighborsClassifier(NEIGHBOURS).fit(codes.vectors[fit], codes.types[fit])
    scores = {"type": classifier.score(codes.vectors[~fit], codes.types[~fit])}
    for name in TYPES:
        known, asked = (half & (codes.types == name) for half in (fit, ~fit))
        regressor = KNeighborsRegressor(NEIGHBOURS).fit(
            codes.vectors[known], codes.intensity[known]
        )
        predicted = regressor.predict(codes.vectors[asked])
        # A constant prediction orders nothing, and has no ρ.
        scores[name] = spearmanr(predicted, codes.intensity[asked])[0] if np.ptp(predicted) else 0.0
    return pd.Series(scores)
