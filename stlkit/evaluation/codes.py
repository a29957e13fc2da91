"""What a code, or a probe on frozen features, can tell of a transformation (STL, Table 5)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from scipy.stats import spearmanr
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from torch import Generator, Tensor, nn
from torch.nn import functional as F

from stlkit.data import Images
from stlkit.data.images import float_batches
from stlkit.errors import InputError
from stlkit.evaluation.features import Encoder, batches_for, device_of, encode, size_of
from stlkit.evaluation.probes import adam
from stlkit.methods.method import labelled
from stlkit.methods.rivals import Explicit, label_code
from stlkit.networks.mlp import mlp
from stlkit.networks.modes import evaluating
from stlkit.training import Run
from stlkit.transforms import TYPES, Augmentation, sample_pairs
from stlkit.transforms.labels import relative_labels, unchanged
from stlkit.transforms.own import plain_name
from stlkit.transforms.pairs import Types, checked_types, with_jitter_parts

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
    names, parts = checked_types(types), []
    for _ in range(pairs_per_image):
        for batch in batches_for(run, images):
            pairs = sample_pairs(batch, generator, types=names)
            if code is None and isinstance(run, Run) and isinstance(run.model, Explicit):
                clean = unchanged(len(batch), labelled(run.settings))
                found = label_code(run.settings, clean, clean | with_jitter_parts(pairs.draws))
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
        A type that has no intensity, such as a flip, has no entry.
    """
    fit, present = fitting_half(codes, seed), set(codes.types.tolist())
    names = [name for name in TYPES if name in present] + sorted(present - set(TYPES))
    fewest = min((half & (codes.types == name)).sum() for half in (fit, ~fit) for name in names)
    if fewest <= NEIGHBOURS:
        raise InputError(
            f"{len(codes.types)} pairs are too few: each half needs more than {NEIGHBOURS} of "
            "every type. Use two images or more, and a larger pairs_per_image."
        )
    scores = {"type": named_rightly(codes, seed).mean()}
    for name in names:
        if not np.ptp(codes.intensity[codes.types == name]):
            continue
        truth, predicted = predicted_intensities(codes, name, seed)
        # A constant prediction orders nothing, and has no ρ.
        scores[name] = spearmanr(predicted, truth)[0] if np.ptp(predicted) else 0.0
    return pd.Series(scores)


def named_rightly(codes: Codes, seed: int = 0) -> pd.Series:
    """For each pair outside the fitting half, under its type: whether the neighbours name that."""
    fit = fitting_half(codes, seed)
    classifier = KNeighborsClassifier(NEIGHBOURS).fit(codes.vectors[fit], codes.types[fit])
    truth = codes.types[~fit]
    return pd.Series(classifier.predict(codes.vectors[~fit]) == truth, truth)


def predicted_intensities(codes: Codes, kind: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """For one type's pairs outside the fitting half: the truth, and the neighbours' mean."""
    fit = fitting_half(codes, seed)
    known, asked = (half & (codes.types == kind) for half in (fit, ~fit))
    regressor = KNeighborsRegressor(NEIGHBOURS).fit(codes.vectors[known], codes.intensity[known])
    return codes.intensity[asked], regressor.predict(codes.vectors[asked])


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


_BATCH = 256
_Examples = tuple[Tensor, Tensor]  # pairs of features side by side, and the truth about each


def predict_transformations(
    encoder: Encoder,
    train: Images,
    test: Images,
    *,
    rounds: int = 50,
    epochs: int = 1,
    seed: int = 0,
) -> pd.Series:
    """Train two MLPs on the features of pairs of views, and score them on pairs of `test`.

    One regresses the relative label δ of two training views. The other tells which of five
    transformations turned a clean image into its copy. Both standardise their input, have two
    hidden layers as wide as it, up to 512, and are trained by Adam at 1e-3 on batches of 256.

    Args:
        encoder: A run, or any function from float images in [0, 1] to vectors.
        train: The images to fit on.
        test: The images to score on, twice each.
        rounds: How many fresh pairs are made of each training image.
        epochs: How often the probes pass over all of those.
        seed: Chooses the pairs and the probes' initial weights.

    Returns:
        The mean squared errors ``crop``, ``colour`` and ``all``; those of always answering zero,
        under ``crop, zero`` and so on; and the accuracy ``type``, whose chance level is 0.2.
    """
    if len(train) * rounds < 2 or len(test) == 0 or epochs < 1:
        raise InputError("The probes need two training pairs, a test image and one epoch or more.")
    generator = torch.Generator().manual_seed(seed)
    size = size_of(encoder) or train.size
    chain = ["crop", "jitter", "grey", "flip", "blur"]
    settings = encoder.settings if isinstance(encoder, Run) else None
    if "blur" not in getattr(settings, "transformations", chain):
        chain.remove("blur")
    augmentation = Augmentation(chain)

    def two_views(pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        first, second = (augmentation.sample(len(pixels), size, generator) for _ in range(2))
        delta = torch.cat([*relative_labels(first, second, ("crop", "jitter"), size).values()], 1)
        return augmentation.apply(pixels, first), augmentation.apply(pixels, second), delta

    def one_change(pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        pairs = sample_pairs(pixels, generator)
        return pairs.before, pairs.after, pairs.types

    def examples(make: Callable[[Tensor], tuple[Tensor, ...]], of: Images, times: int) -> _Examples:
        inputs, truths = [], []
        for _ in range(times):
            for *views, truth in map(make, float_batches(of, size, device_of(encoder))):
                both = [encode(encoder, view).float() for view in views]
                inputs.append(torch.cat(both, dim=1))
                truths.append(truth)
        return torch.cat(inputs), torch.cat(truths).to(inputs[0].device)

    probe = fit_mlp(examples(two_views, train, rounds), 8, F.mse_loss, epochs, generator)
    inputs, delta = examples(two_views, test, 2)
    scores: dict[str, float] = {}
    for suffix, errors in {"": probe(inputs) - delta, ", zero": delta}.items():
        scores["crop" + suffix] = errors[:, :4].square().mean().item()
        scores["colour" + suffix] = errors[:, 4:].square().mean().item()
        scores["all" + suffix] = errors.square().mean().item()

    known = examples(one_change, train, rounds)
    probe = fit_mlp(known, len(TYPES), F.cross_entropy, epochs, generator)
    inputs, types = examples(one_change, test, 2)
    scores["type"] = (probe(inputs).argmax(1) == types).float().mean().item()
    return pd.Series(scores)


@torch.enable_grad()
def fit_mlp(
    examples: _Examples,
    outputs: int,
    loss: Callable[..., Tensor],
    epochs: int,
    generator: Generator,
) -> nn.Module:
    inputs, truth = examples
    hidden = min(512, inputs.shape[1])
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(generator.get_state())
        probe = mlp(inputs.shape[1], (hidden, hidden, outputs))
    # Standardising is fair to untrained encoders, whose features barely vary about their mean.
    floor = 1e-3 * inputs.var(0).mean().item() + 1e-20
    probe.insert(0, nn.BatchNorm1d(inputs.shape[1], floor, momentum=None, affine=False))
    optimizer = adam(probe.to(inputs.device))
    for _ in range(epochs):
        order = torch.randperm(len(inputs), generator=generator).to(inputs.device)
        for rows in order.tensor_split(max(1, len(order) // _BATCH)):
            optimizer.zero_grad()
            loss(probe(inputs[rows]), truth[rows]).backward()
            optimizer.step()
    return probe.eval().requires_grad_(False)
