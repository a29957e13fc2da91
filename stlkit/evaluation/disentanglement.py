"""Whether a content code hides its domain and reveals its factors."""

import math
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.neighbors import KNeighborsRegressor
from torch import Tensor, nn
from torch.nn import functional as F

from stlkit.data.factors import apart, as_coordinates, from_coordinates
from stlkit.data.images import hold_out
from stlkit.errors import InputError
from stlkit.evaluation.probes import adam
from stlkit.evaluation.retrieval import (
    ContentCodes,
    Tolerance,
    periods_in,
    retrieve_in_parts,
    tolerances_of,
)
from stlkit.support.devices import choose_device, stream

_BATCH, _PATIENCE = 128, 8
_TRIPS, _MOST_STARTS = 500, 50
_LEAST_STEPS = 20  # in an epoch, or on a small set the probe would give up before it began
_MOST_COMBINATIONS = 128  # Cars3D's 96 poses are one label; SmallNORB's 972 views are three


def deep_probe(
    vectors: Tensor, targets: ArrayLike, held_out: ArrayLike, *, seed: int = 0, epochs: int = 100
) -> float:
    """The held-out accuracy, from 0 to 1, of an MLP with five hidden layers of 128.

    A weak probe would flatter a code that should hide something. This is the one of the ABCD
    authors' code: Adam, batches of 128, and the best epoch by a tenth of the other rows.

    Args:
        vectors: The codes, (N, d). The probe is trained on a GPU if there is one.
        targets: Each row's class, as a number or a name.
        held_out: A mask of the rows to score on. The probe is fitted on the others.
        seed: Decides the weights, the batches and the validation part.
        epochs: The most to train for. It stops sooner after eight without a gain.
    """
    labels, held = np.unique(targets, return_inverse=True)[1], np.asarray(held_out, bool)
    if not len(vectors) == len(labels) == len(held) or not 0 < held.sum() < len(held) - 1:
        raise InputError(
            f"A probe needs a target and a mask entry for each of its {len(vectors)} vectors, with "
            f"some on either side; got {len(labels)} and {len(held)}, {held.sum()} held out."
        )
    x = torch.as_tensor(vectors).detach().float()
    x = x.to(choose_device()) if x.is_cpu else x
    y = torch.from_numpy(labels).to(x.device)
    known = np.flatnonzero(~held)
    checking = hold_out(labels[known], 0.1, seed)
    fit, check = torch.from_numpy(known[~checking]), known[checking] if checking.any() else known
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.set_rng_state(stream(seed, "probe").get_state())
        probe = _mlp(x.shape[1], int(y.max()) + 1).to(x.device)
        optimizer = adam(probe)
        best_probe, best_accuracy, last_gain = probe, -1.0, 0
        batches = max(1, len(fit) // _BATCH)
        passes = math.ceil(_LEAST_STEPS / batches)
        for epoch in range(epochs):
            probe.train()
            order = torch.cat([fit[torch.randperm(len(fit))] for _ in range(passes)])
            for rows in order.to(x.device).tensor_split(batches * passes):
                optimizer.zero_grad()
                F.cross_entropy(probe(x[rows]), y[rows]).backward()
                optimizer.step()
            accuracy = _accuracy(probe, x[check], y[check])
            if accuracy > best_accuracy:
                last_gain = epoch
            # A few validation rows tie often, and then the later probe is the better one.
            if accuracy >= best_accuracy:
                best_probe, best_accuracy = deepcopy(probe), accuracy
            if epoch - last_gain >= _PATIENCE:
                break
    return _accuracy(best_probe, x[held], y[held])


def _mlp(inputs: int, classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for width in (inputs, 128, 128, 128, 128):
        layers += [nn.Linear(width, 128, bias=False), nn.BatchNorm1d(128), nn.LeakyReLU()]
    return nn.Sequential(*layers, nn.Linear(128, classes))


@torch.no_grad()
def _accuracy(probe: nn.Module, x: Tensor, y: Tensor) -> float:
    guesses = torch.cat([probe.eval()(rows).argmax(1) for rows in x.split(4096)])
    return float((guesses == y).float().mean())


def score_content(
    codes: ContentCodes,
    *,
    seed: int = 0,
    epochs: int = 100,
    tolerance: Tolerance = None,
    periods: Mapping[str, float] | None = None,
) -> pd.DataFrame:
    """The ABCD paper's scores of a code (its Tables 3 and 5), as fractions.

    The factors are one label if they have up to 128 combinations. Otherwise each gets its own
    probe, and the accuracies are averaged. If the held-out domains are new, as in CelebA, the
    domain probe is fitted on 70% of the held-out images and scored on the rest.

    `tolerance` and `periods` are those of `retrieve`. A factor with a tolerance, as any factor of
    measured values has, is a quantity and no class. Its probe is a regression on the five nearest
    training codes.

    Returns:
        The rows ``majority``, for the best guess in hindsight that ignores the code, and
        ``code``. The columns are ``domain`` and, where factors are known, ``factors``, ``top1``
        and ``top5``. ``factors`` is missing if no held-out value occurs in training. Each quantity
        adds two median errors in its own units: ``NAME probe error`` and ``NAME retrieval error``.

        With three domains or more, ``round trip`` needs no factor. From a held-out image it goes
        to the nearest of a second domain, from there to the nearest of a third, and from there
        to the nearest of the first. The score is how often it ends where it began. Matches must
        be consistent to be right, but can be consistent and wrong.
    """
    pictures = _pictures(codes)
    # No probe is fitted on a copy of an image that it is scored on.
    is_usable = codes.held_out | ~np.isin(pictures, pictures[codes.held_out])

    def probe(rows: np.ndarray, targets: np.ndarray, held: np.ndarray) -> list[float]:
        rows = rows & is_usable
        targets, held = targets[rows], held[rows]
        if not np.isin(targets[held], targets[~held]).any():
            return [np.nan, np.nan]
        accuracy = deep_probe(codes.vectors[rows], targets, held, seed=seed, epochs=epochs)
        return [pd.Series(targets[held]).value_counts(normalize=True).max(), accuracy]

    scores = {"domain": probe(*_domain_task(codes, seed))}
    trips = round_trip(codes, seed)
    is_known = codes.factors.notna().all(axis=1).to_numpy() & (not codes.factors.columns.empty)
    if len(set(codes.domains[is_known])) < 2 or not (is_known & codes.held_out).any():
        return pd.DataFrame(scores | trips, ["majority", "code"])

    tolerances = tolerances_of(codes, tolerance)
    quantities = [name for name, limit in tolerances.items() if limit]
    tops, errors = _retrieval_scores(codes, tolerances, periods, quantities)
    classes = codes.factors.drop(columns=quantities)
    if not classes.columns.empty:
        content = replace(codes, factors=classes).content
        labels = [content]
        if content.max() >= _MOST_COMBINATIONS:
            labels = [pd.factorize(classes[name])[0] for name in classes]
        each = [probe(content >= 0, label, codes.held_out) for label in labels]
        scores["factors"] = np.mean(each, axis=0).tolist()
    scores |= tops
    for name in quantities:
        period = periods_in(codes, periods).get(name)
        blind, regressed = _regression_errors(codes, name, period, is_usable)
        scores[f"{name} probe error"] = [blind, regressed]
        scores[f"{name} retrieval error"] = [blind, errors[name]]
    return pd.DataFrame(scores | trips, ["majority", "code"])


def _pictures(codes: ContentCodes) -> np.ndarray:
    """A number for each image, which it shares with its copies in the same domain."""
    if codes.identities is None:
        return np.arange(len(codes.domains))
    return pd.MultiIndex.from_arrays([codes.domains, codes.identities]).factorize()[0]


def _retrieval_scores(
    codes: ContentCodes,
    tolerances: Mapping[str, float],
    periods: Mapping[str, float] | None,
    quantities: list[str],
) -> tuple[dict[str, list[float]], pd.Series]:
    """Chance and the score, for top-1 and top-5; and the median error of each quantity."""
    means, counts, errors = [], [], []
    for part in retrieve_in_parts(codes, "across", tolerances, periods):
        means.append([[part.chance[0], part.top1], [part.chance[1], part.top5]])
        counts.append(len(part.query))
        errors.append(part.errors[quantities])
    top1, top5 = np.average(means, axis=0, weights=counts).tolist()
    return {"top1": top1, "top5": top5}, pd.concat(errors, ignore_index=True).median()


def round_trip(codes: ContentCodes, seed: int = 0) -> dict[str, list[float]]:
    """Chance, and how often nearest neighbours lead through two other domains and back."""
    random, vectors = np.random.default_rng(seed), codes.vectors.cpu()
    pictures = _pictures(codes)
    members = list(pd.Series(0, codes.domains).groupby(level=0).indices.values())
    sizes = [len(np.unique(pictures[rows])) for rows in members]
    # A trip from a domain's only image could not fail.
    homes = [n for n, rows in enumerate(members) if sizes[n] > 1 and codes.held_out[rows].any()]
    if len(members) < 3 or not homes:
        return {}
    trips = []
    for home in np.resize(random.permutation(homes), _TRIPS):
        starts = random.permutation(members[home][codes.held_out[members[home]]])[:_MOST_STARTS]
        here = starts
        for stop in [*random.choice(np.delete(range(len(members)), home), 2, False), home]:
            nearest = (vectors[here] @ vectors[members[stop]].T).argmax(1).numpy()
            here = members[stop][nearest]
        trips.append([1 / sizes[home], np.mean(pictures[here] == pictures[starts])])
    return {"round trip": np.mean(trips, axis=0).tolist()}


def _regression_errors(
    codes: ContentCodes, name: str, period: float | None, is_usable: np.ndarray
) -> list[float]:
    """The median error of the best constant guess, and that of the probe."""
    values, vectors = codes.factors[name].to_numpy(float), codes.vectors.cpu().numpy()
    is_usable = is_usable & ~np.isnan(values)
    fit, held = is_usable & ~codes.held_out, is_usable & codes.held_out
    if not fit.any():
        return [np.nan, np.nan]
    probe = KNeighborsRegressor(min(5, fit.sum()), metric="cosine", weights="distance")
    probe.fit(vectors[fit], as_coordinates(values[fit], period))
    guesses = from_coordinates(probe.predict(vectors[held]), period)
    constants = np.quantile(values[held], np.linspace(0, 1, 101))[:, None]
    blind = np.median(apart(constants, values[held], period), axis=1).min()
    return [float(blind), float(np.median(apart(guesses, values[held], period)))]


def _domain_task(codes: ContentCodes, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows to use, the targets, and the rows to score on."""
    _, labels, sizes = np.unique(codes.domains, return_inverse=True, return_counts=True)
    seen = np.isin(labels, labels[~codes.held_out])
    if seen[codes.held_out].any():
        return seen, labels, codes.held_out
    rows = codes.held_out & (sizes[labels] > 1)
    return rows, labels, rows & hold_out(np.where(rows, labels, -1), 0.3, seed)
