"""How well a transformation code tells the type and the intensity of a transformation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from scipy.stats import spearmanr
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from torch import Tensor

from stlkit.data import Images
from stlkit.errors import InputError
from stlkit.evaluation.features import Encoder, batches_for, encode
from stlkit.methods.labelled import WITH_LABELS, label_code
from stlkit.networks.modes import evaluating
from stlkit.training import Run
from stlkit.transforms import TYPES, Augmentation, sample_pairs
from stlkit.transforms.labels import unchanged
from stlkit.transforms.own import plain_name
from stlkit.transforms.pairs import Types, type_names

NEIGHBOURS = 10
Code = Callable[[Tensor, Tensor], Tensor]  # from the features before and after


@dataclass(frozen=True)
class Codes:
    """The codes of many pairs (clean, transformed), with the truth about each.

    Attributes:
        vectors: The codes, (N, k).
        types: Each pair's type, by name.
        intensity: The crop's area, the factor, or the hue's signed turns.
        image: The number of each pair's image.
    """

    vectors: np.ndarray
    types: np.ndarray
    intensity: np.ndarray
    image: np.ndarray


def transformation_codes(
    run: Encoder,
    images: Images,
    *,
    pairs_per_image: int = 2,
    seed: int = 0,
    types: Types = TYPES,
    code: Code | None = None,
) -> Codes:
    """Transform each image in one random way at a time, and encode the pairs.

    The same `seed` gives the same pairs, so that runs can be compared pair by pair. The code of
    SEN, EquiMod and SIE is the label that they are given. `types` is as for `sample_pairs`.

    For a model from your own loop, `run` is its encoder, and `code` maps the features before and
    after to the code, as `STLLoss.code` does.
    """
    if len(images) == 0 or pairs_per_image < 1:
        raise InputError("Codes need at least one image, and one pair per image.")
    generator = torch.Generator().manual_seed(seed)
    names, parts = type_names(types), []
    for _ in range(pairs_per_image):
        for batch in batches_for(run, images):
            pairs = sample_pairs(batch, generator, types=names)
            if code is None and isinstance(run, Run) and isinstance(run.model, WITH_LABELS):
                found = label_code(run.settings, unchanged(len(batch)), pairs.draws)
            else:
                found = _code_of(run, code, pairs.before, pairs.after)
            parts.append((found, pairs.types, pairs.intensity))
    vectors, chosen, intensity = (torch.cat(column).numpy() for column in zip(*parts))
    image = np.tile(np.arange(len(images)), pairs_per_image)
    return Codes(vectors, np.array([plain_name(name) for name in names])[chosen], intensity, image)


def _code_of(run: Encoder, code: Code | None, before: Tensor, after: Tensor) -> Tensor:
    if code is None and isinstance(run, Run):
        code = getattr(run.model, "code", None)
    if code is None:
        raise InputError(
            "This model has no transformation code. Use an stl run, such as load_run('stl'), or "
            "pass a function of two views' features, such as code=criterion.code."
        )
    y1, y2 = encode(run, before), encode(run, after)
    with evaluating():
        return code(y1, y2).float().cpu()


def fitting_half(codes: Codes, seed: int = 0) -> np.ndarray:
    """A mask of the pairs of half of the images, so that no image is on both sides."""
    images = np.unique(codes.image)
    return np.isin(codes.image, np.random.default_rng(seed).permutation(images)[: len(images) // 2])


def score_codes(codes: Codes, *, seed: int = 0) -> pd.Series:
    """Score codes by Euclidean 10-NN, fitted on half of the images and tested on the others.

    Returns:
        Under ``type``, the accuracy, whose chance level is 0.2 for five types. Under each type's
        name, Spearman's ρ between the predicted and the true intensity, whose chance level is 0.
    """
    fit, present = fitting_half(codes, seed), set(codes.types.tolist())
    names = [name for name in TYPES if name in present] + sorted(present - set(TYPES))
    fewest = min((half & (codes.types == name)).sum() for half in (fit, ~fit) for name in names)
    if fewest <= NEIGHBOURS:
        raise InputError(
            f"{len(codes.types)} pairs are too few: each half needs more than {NEIGHBOURS} of "
            "every type. Use two images or more, and a larger pairs_per_image."
        )
    classifier = KNeighborsClassifier(NEIGHBOURS).fit(codes.vectors[fit], codes.types[fit])
    scores = {"type": classifier.score(codes.vectors[~fit], codes.types[~fit])}
    for name in names:
        known, asked = (half & (codes.types == name) for half in (fit, ~fit))
        regressor = KNeighborsRegressor(NEIGHBOURS).fit(
            codes.vectors[known], codes.intensity[known]
        )
        predicted = regressor.predict(codes.vectors[asked])
        # A constant prediction orders nothing, and has no ρ.
        scores[name] = spearmanr(predicted, codes.intensity[asked])[0] if np.ptp(predicted) else 0.0
    return pd.Series(scores)


def image_dependence(
    run: Encoder,
    images: Images,
    *,
    transformations: int = 32,
    seed: int = 0,
    code: Code | None = None,
) -> float:
    """The share of the code's variance that is left when the transformation is held fixed.

    Up to 128 images all get the same pairs of crop and jitter. The result is 0 for a code that
    depends on the transformation alone, and near 1 for one that ignores it. `run` and `code` are as
    for `transformation_codes`.
    """
    if len(images) < 2 or transformations < 2:
        raise InputError("A variance needs two images and two transformations, or more.")
    generator, chain = torch.Generator().manual_seed(seed), Augmentation(["crop", "jitter"])
    some = images.pixels[torch.randperm(len(images), generator=generator)[:128]]
    pixels = torch.cat(list(batches_for(run, some)))

    def view() -> Tensor:
        draws = chain.sample(1, pixels.shape[-1], generator)
        return chain.apply(pixels, {name: row[[0] * len(pixels)] for name, row in draws.items()})

    codes = torch.stack([_code_of(run, code, view(), view()) for _ in range(transformations)])
    return (codes.var(1).mean() / codes.flatten(0, 1).var(0).mean()).item()
