"""Classifiers on frozen features, and the linear evaluation of the STL paper's App. C."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import RidgeCV
from sklearn.metrics import accuracy_score, recall_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor
from torch.nn import functional as F

from stlkit.data import Images, Task
from stlkit.data.factors import as_coordinates, is_quantity, period_of, periods_of
from stlkit.data.images import UNLABELLED, hold_out, require_same_levels
from stlkit.data.numbers import as_factor, as_quantity
from stlkit.errors import InputError, unknown
from stlkit.evaluation.features import Encoder, device_of, features_of
from stlkit.evaluation.held_out import unseen
from stlkit.support.neighbours import Examples, knn_answers

_PENALTIES = (500, 50, 5, 0.5, 0.05)
_MOST_CLASSES_TO_CHOOSE_ON = 100
_TOLERANCE = 1e-3  # of the summed loss's gradient, in coordinates in which its curvature is about 1


def linear_probe(
    encoder: Encoder,
    train: Images,
    test: Images,
    *,
    factor: str | None = None,
    kind: str | None = None,
    periods: Mapping[str, float] | None = None,
    seed: int = 0,
) -> float:
    """The test accuracy, from 0 to 1, of logistic regression on standardised features.

    The L2 penalty is the best of five on a fifth of `train`; the classifier is then fitted again
    on all of `train`. Unlabelled images are left out, and so are test images that a run trained on.

    Args:
        encoder: A run, or any function from float images in [0, 1] to vectors.
        train: The images to fit on.
        test: The images to score on.
        factor: A column of ``factors`` to predict in place of the label. If it is a quantity, the
            probe is a ridge regression and the result is its R².
        kind: ``"classes"`` or ``"quantity"``. Names, and up to 20 values, are plainly classes. More
            values with decimals are plainly a quantity. More whole numbers must be declared.
        periods: As in `evaluation.retrieve`. An angle's R² is that of its cosine and its sine.
        seed: Chooses the validation part.
    """
    if factor is not None and is_quantity(_targets(train, factor), kind, train.decimal_mark):
        ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 4, 8)))
        return _r_squared(ridge, encoder, train, test, factor, periods)
    known, asked = labelled_features(encoder, train, unseen(encoder, test, train), factor=factor)
    return float(linear_answers(known, asked, seed).mean())


def linear_answers(known: Examples, asked: Examples, seed: int = 0) -> np.ndarray:
    """Whether logistic regression on `known` names each of `asked` rightly."""
    scaler = StandardScaler().fit(known[0])
    x, test_x = (torch.from_numpy(scaler.transform(part[0])).float() for part in (known, asked))
    y = torch.from_numpy(known[1])
    start = torch.zeros(x.shape[1] + 1, int(y.max()) + 1)
    weights = fit_linear(x, y, _best_penalty(x, y, seed), start, 500)
    return logits(test_x, weights).argmax(1).numpy() == asked[1]


def _best_penalty(features: Tensor, labels: Tensor, seed: int) -> float:
    """A fit costs images × classes, so the penalty is chosen on some of the classes."""
    classes = np.random.default_rng(seed).permutation(np.unique(labels))
    rows = np.flatnonzero(np.isin(labels, classes[:_MOST_CLASSES_TO_CHOOSE_ON]))
    held = hold_out(labels.numpy()[rows], 0.2, seed)
    if not held.any():  # one image a class leaves none to choose on
        return 0.5
    x = features[rows]
    y = labels[rows].unique(return_inverse=True)[1]
    scores, weights = {}, torch.zeros(x.shape[1] + 1, int(y.max()) + 1)
    for penalty in _PENALTIES:
        weights = fit_linear(x[~held], y[~held], penalty, weights, 500)
        scores[penalty] = float((logits(x[held], weights).argmax(1) == y[held]).float().mean())
    return max(scores, key=scores.__getitem__)


@torch.enable_grad()
def fit_linear(
    features: Tensor, labels: Tensor, strength: float, start: Tensor, iterations: int = 5000
) -> Tensor:
    """Minimise the summed cross-entropy plus strength × (|W|² + |b|²) by full-batch L-BFGS.

    `start` and the result are (d + 1, classes), with the biases in the last row.
    """
    # Features are strongly correlated, which slows L-BFGS down. So it works in coordinates in
    # which the objective curves about equally in every direction. The minimum is the same.
    inputs = _with_ones(features)
    energies, axes = (t.to(inputs) for t in torch.linalg.eigh((inputs.T @ inputs).cpu().double()))
    scale = (energies.clamp(min=0) / start.shape[1] + 2 * strength).rsqrt()[:, None]
    # L-BFGS reads dozens of single numbers in each iteration, and on a GPU each would be a wait.
    inputs, variables = inputs @ axes, (axes.T @ start / scale).cpu().requires_grad_()
    optimizer = torch.optim.LBFGS(
        [variables],
        max_iter=iterations,
        max_eval=2 * iterations,
        tolerance_grad=_TOLERANCE,
        history_size=10,
        line_search_fn="strong_wolfe",
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        weights = scale * variables.to(scale.device)
        losses = F.cross_entropy(inputs @ weights, labels, reduction="none")
        loss = losses.cpu().double().sum() + strength * weights.square().cpu().double().sum()
        loss.backward()
        return loss.detach()

    optimizer.step(objective)
    return axes @ (scale * variables.detach().to(scale.device))


def logits(features: Tensor, weights: Tensor) -> Tensor:
    return _with_ones(features) @ weights


def _with_ones(features: Tensor) -> Tensor:
    return F.pad(features, (0, 1), value=1)


def knn_probe(
    encoder: Encoder,
    train: Images,
    test: Images,
    *,
    factor: str | None = None,
    kind: str | None = None,
    periods: Mapping[str, float] | None = None,
    k: int = 20,
) -> float:
    """The test accuracy, from 0 to 1, of a vote among the `k` nearest training images by cosine.

    Nearer neighbours count for more. The other arguments are those of `linear_probe`.
    """
    if factor is not None and is_quantity(_targets(train, factor), kind, train.decimal_mark):
        k = min(k, _quantity(train, factor).count())
        neighbours = KNeighborsRegressor(k, metric="cosine", weights="distance")
        return _r_squared(neighbours, encoder, train, test, factor, periods)
    known, asked = labelled_features(encoder, train, unseen(encoder, test, train), factor=factor)
    return float(knn_answers(known, asked, k).mean())


def _r_squared(
    model: Any, encoder: Encoder, train: Images, test: Images, factor: str, periods: Any
) -> float:
    require_same_levels(train.reading, test)
    given = {**train.periods, **(periods or {})}
    period = period_of(factor, periods_of(_quantity(train, factor).to_frame(), given))

    def examples(images: Images) -> Examples:
        values = _quantity(images, factor)
        features = features_of(encoder, images)[values.notna()]
        return features, as_coordinates(values.dropna(), period)

    return float(model.fit(*examples(train)).score(*examples(unseen(encoder, test, train))))


def _quantity(images: Images, factor: str) -> pd.Series:
    return as_quantity(_targets(images, factor), images.decimal_mark)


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
    for part in held_out:
        require_same_levels(train.reading, part)
    targets = pd.concat([_targets(part, factor) for part in parts], ignore_index=True)
    if factor is not None:  # among numbers, NA is no class
        targets = as_factor(targets, train.decimal_mark)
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
    if strangers and factor is None:
        raise InputError(
            f"{train.name}: no training image has the classes {strangers[:10]}, so no probe could "
            "name them. Check the spelling of the folders, or take those held-out images out."
        )
    known = [each != UNLABELLED for each in labels]
    return [
        (features_of(encoder, part if mask.all() else part[mask]), each[mask])
        for part, each, mask in zip(parts, labels, known)
    ]


@dataclass(frozen=True)
class Transfer:
    """The result of `linear_transfer`. Accuracies run from 0 to 1, in the task's metric.

    Attributes:
        accuracy: On the test images.
        strength: The penalty that validation chose.
        validation: The validation accuracy at each strength, from weak to strong.
        right: Whether each labelled test image was classified rightly, for paired comparisons.
    """

    accuracy: float
    strength: float
    validation: pd.Series
    right: np.ndarray = field(default_factory=lambda: np.zeros(0, bool), repr=False)


def linear_transfer(
    encoder: Encoder, task: Task, *, strengths: int = 45, iterations: int = 5000
) -> Transfer:
    """Choose a penalty on validation images, refit with those too, and score on test images.

    Args:
        encoder: A run, or any function from float images in [0, 1] to vectors. Its features are
            used as they are, without scaling.
        task: From `data.load_task`.
        strengths: How many penalties to try, evenly spaced in logarithm from 1e-6 to 1e5. They
            are tried from strong to weak, each from the last one's solution, and the strongest of
            the best wins.
        iterations: The most that L-BFGS may take for one fit. It stops when it has converged.
    """
    if strengths < 1 or iterations < 1:
        raise InputError(f"strengths and iterations must be positive; got {strengths, iterations}.")
    return sweep_penalties(encoder, task, np.logspace(-6, 5, strengths).tolist(), iterations)


def sweep_penalties(
    encoder: Encoder,
    task: Task,
    penalties: Sequence[float],
    iterations: int,
    until_overfitted: bool = False,
) -> Transfer:
    """`linear_transfer`, with these penalties.

    With `until_overfitted` it ends a factor of 100 below the penalty of the least validation
    loss. Weaker ones only overfit further, and their fits are by far the slowest.
    """
    device = device_of(encoder)
    held_out = unseen(encoder, task.test, task.train)
    parts = labelled_features(encoder, task.train, task.validation, held_out)
    train, validation, test = (
        (torch.tensor(x, dtype=torch.float32).to(device), torch.tensor(y).to(device))
        for x, y in parts
    )

    def score(weights: Tensor, features: Tensor, labels: Tensor) -> float:
        truth, predicted = labels.cpu(), logits(features, weights).argmax(1).cpu()
        if task.per_class:
            return recall_score(truth, predicted, labels=truth.unique(), average="macro")
        return accuracy_score(truth, predicted)

    classes = 1 + max(int(labels.max()) for _, labels in parts)
    weights = best = torch.zeros(train[0].shape[1] + 1, classes, device=device)
    scores: dict[float, float] = {}
    losses: dict[float, float] = {}
    for strength in sorted(penalties, reverse=True):
        if until_overfitted and losses and _is_past_the_best(strength, scores, losses):
            break
        weights = fit_linear(*train, strength, weights, iterations)
        accuracy = score(weights, *validation)
        best = weights if accuracy > max(scores.values(), default=-1) else best
        scores[strength] = accuracy
        losses[strength] = F.cross_entropy(logits(validation[0], weights), validation[1]).item()
    chosen = max(scores, key=lambda strength: scores[strength])
    features, labels = (torch.cat(both) for both in zip(train, validation))
    final = fit_linear(features, labels, chosen, best, iterations)
    right = (logits(test[0], final).argmax(1) == test[1]).cpu().numpy()
    return Transfer(float(score(final, *test)), chosen, pd.Series(scores).sort_index(), right)


def _is_past_the_best(
    strength: float, scores: dict[float, float], losses: dict[float, float]
) -> bool:
    """Features that hardly vary leave the loss flat at first, and that is no minimum."""
    first, best = max(losses), min(losses, key=losses.__getitem__)
    has_learnt = losses[best] < 0.99 * losses[first] and scores[best] > scores[first]
    return has_learnt and 100 * strength < best
