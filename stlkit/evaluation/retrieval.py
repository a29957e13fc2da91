"""Content codes, and retrieval: given one object in a pose, find that pose among another's."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from numbers import Real

import numpy as np
import pandas as pd
import torch
from scipy.special import comb
from torch import Tensor
from torch.nn import functional as F

from stlkit.data import Images
from stlkit.data.catalogue import TWINS
from stlkit.data.factors import apart, is_measured, numeric, period_of, periods_of, usual_step
from stlkit.data.images import (
    UNLABELLED,
    content_factors,
    identities_of,
    require_same_levels,
    with_domains,
)
from stlkit.data.numbers import as_factor
from stlkit.errors import InputError, unknown
from stlkit.evaluation.features import Encoder, features_of
from stlkit.evaluation.held_out import unseen
from stlkit.support.console import note, warn


@dataclass(frozen=True)
class ContentCodes:
    """The training images' rows, and then those of the held-out images.

    Attributes:
        vectors: The codes at unit length, (N, d).
        domains: The name of each image's domain.
        factors: The factors that vary within a domain. It has no columns if none is known.
        held_out: A mask of the rows to score on.
        periods: Those that the images declare, as in `Images`.
        identities: Those of the images, which tell copies. By default no image is a copy.
    """

    vectors: Tensor
    domains: np.ndarray
    factors: pd.DataFrame
    held_out: np.ndarray
    periods: Mapping[str, float] = field(default_factory=dict)
    identities: np.ndarray | None = None

    @property
    def content(self) -> np.ndarray:
        """A number for each combination of the factors, such as a pose; -1 where one is missing."""
        if self.factors.columns.empty:
            raise InputError(
                "These images have no factor that varies within a domain, so nothing says which "
                "of them match. Put a factors.csv beside them."
            )
        return self.factors.groupby(list(self.factors)).ngroup().fillna(-1).to_numpy(int)


def content_codes(encoder: Encoder, train: Images, test: Images) -> ContentCodes:
    """Encode the images that have a domain.

    Args:
        encoder: A run, or any function from float images in [0, 1] to vectors.
        train: The images that probes are fitted on.
        test: The images to score on.
    """
    train = with_domains(train, "Scoring a content code")
    if test.labels is None or (test.labels == UNLABELLED).all():
        raise InputError(f"The held-out images of {test.name} need labels, as the others have.")
    if (test.labels == UNLABELLED).any():
        test = test[test.labels != UNLABELLED]
    require_same_levels(train.reading, test)
    test = unseen(encoder, test, train)
    parts = (train, test)
    names = list(content_factors(train))
    if names and (test.factors is None or not set(names) <= set(test.factors)):
        raise InputError(f"The held-out images lack the factors {names}. Add them to factors.csv.")
    vectors = np.concatenate([features_of(encoder, part) for part in parts])
    factors = pd.DataFrame(index=range(len(vectors)))
    if names:
        factors = pd.concat([train.factors, test.factors], ignore_index=True)[names]
        factors = factors.apply(as_factor, args=(train.decimal_mark,))
    return ContentCodes(
        F.normalize(torch.from_numpy(vectors).float(), dim=1),
        np.concatenate(
            [np.array(part.classes or train.classes)[np.asarray(part.labels)] for part in parts]
        ),
        factors,
        np.arange(len(vectors)) >= len(train),
        train.periods,
        np.concatenate([identities_of(part) for part in parts]),
    )


TOP = 5
_SIMILARITIES_AT_ONCE = 2**22

Tolerance = float | Mapping[str, float] | None


@dataclass(frozen=True)
class Retrieval:
    """One row for each search. Images are named by their rows in the `ContentCodes`.

    Attributes:
        query: The held-out image that was asked, (S,).
        matches: The five nearest images, nearest first, (S, 5). A smaller gallery repeats its last.
        correct: Whether each of them has the query's factors.
        chance: The top-1 and top-5 accuracy of a random order.
        errors: For each numeric factor, how far the nearest image is from the query, in the
            factor's own units. An angle is measured the shorter way round, and is missing if its
            period is not known.
        dropped: How many searches were left out, because no image could have been correct.
    """

    query: np.ndarray
    matches: np.ndarray
    correct: np.ndarray
    chance: tuple[float, float]
    errors: pd.DataFrame = field(default_factory=pd.DataFrame)
    dropped: int = 0

    @property
    def top1(self) -> float:
        """The share of searches whose nearest image is correct."""
        return float(self.correct[:, 0].mean())

    @property
    def top5(self) -> float:
        """The share of searches with a correct image among the five nearest."""
        return float(self.correct.any(1).mean())


def retrieve(
    codes: ContentCodes,
    rule: str = "across",
    *,
    tolerance: Tolerance = None,
    periods: Mapping[str, float] | None = None,
) -> Retrieval:
    """Search by cosine for images with the factors of each held-out image.

    Images whose factors are not known take no part. A search whose gallery holds no correct image
    is left out, and a warning counts these.

    Args:
        codes: From `content_codes`.
        rule: With ``"across"``, every query searches each other domain in turn, except a twin of
            its own in Cars3D, and all factors must be equal. ``"code"`` is the rule of the
            authors' later code: one search among all other images, the query's own domain and
            twins included. It may score higher or lower than ``"across"``.
        tolerance: How far a factor may be off and still count as equal: a number for all numeric
            factors, or one for each by name, such as ``{"angle": 2}``. By default it is 0, and for
            a factor of measured values half the usual step between the images of one domain.
        periods: The length of a whole turn for factors that are angles, or 0 for one that is not.
            A column named angle, azimuth, yaw or heading that spans 180 to 360 needs none, and
            neither does an angle in ``Images.periods``.
    """
    parts = list(retrieve_in_parts(codes, rule, tolerances_of(codes, tolerance), periods))
    counts = [len(part.query) for part in parts]
    chance = np.average([part.chance for part in parts], axis=0, weights=counts)
    return Retrieval(
        np.concatenate([part.query for part in parts]),
        np.concatenate([part.matches for part in parts]),
        np.concatenate([part.correct for part in parts]),
        (chance[0], chance[1]),
        pd.concat([part.errors for part in parts], ignore_index=True),
        sum(len(query) for query, _ in _searches(codes, rule)) - sum(counts),
    )


def retrieve_in_parts(
    codes: ContentCodes,
    rule: str,
    tolerances: Mapping[str, float],
    periods: Mapping[str, float] | None,
) -> Iterator[Retrieval]:
    """`retrieve`, some queries at a time. With many domains, all searches would fill the memory."""
    if rule not in ("across", "code"):
        raise unknown("rule", rule, ("across", "code"))
    periods = periods_in(codes, periods)
    asked = kept = 0
    for query, gallery in _searches(codes, rule):
        fits = _fits(codes.factors, query, gallery, tolerances, periods)
        fits &= query[:, None] != gallery
        is_possible = fits.any(1)
        asked += len(query)
        kept += int(is_possible.sum())
        if is_possible.any():
            yield _search(codes, query[is_possible], gallery, fits[is_possible], periods)
    _report_dropped(codes, asked - kept, kept)


def _search(
    codes: ContentCodes,
    query: np.ndarray,
    gallery: np.ndarray,
    fits: np.ndarray,
    periods: Mapping[str, float],
) -> Retrieval:
    """`fits` says which images of the gallery are correct for each query."""
    itself = query[:, None] == gallery
    count = len(gallery) - int(itself.any())
    top = min(TOP, count)
    similarity = (codes.vectors[query] @ codes.vectors[gallery].T).cpu().numpy()
    nearest = torch.from_numpy(np.where(itself, -np.inf, similarity)).topk(top).indices.numpy()
    nearest = nearest[:, np.minimum(np.arange(TOP), top - 1)]
    matches, correct = gallery[nearest], np.take_along_axis(fits, nearest, 1)

    right = fits.sum(1)
    chance = (np.mean(right / count), np.mean(1 - comb(count - right, top) / comb(count, top)))
    errors = {}
    for name in numeric(codes.factors):
        values = codes.factors[name].to_numpy()
        if not np.isnan(period := periods.get(name, 0)):
            errors[name] = apart(values[query], values[matches[:, 0]], period)
    return Retrieval(query, matches, correct, chance, pd.DataFrame(errors))


def periods_in(codes: ContentCodes, periods: Mapping[str, float] | None = None) -> dict[str, float]:
    """The caller's `periods` come first, and then those that the images declare."""
    declared = {name: period for name, period in codes.periods.items() if name in codes.factors}
    return periods_of(codes.factors, declared | _by_name("periods", periods or {}, codes))


def tolerances_of(codes: ContentCodes, tolerance: Tolerance) -> dict[str, float]:
    """The factors that need not be exactly equal, and how far each may be off."""
    names = numeric(codes.factors)
    if tolerance is not None and not isinstance(tolerance, Mapping):
        tolerance = dict.fromkeys(names, tolerance)
    tolerances = _by_name("tolerance", tolerance or {}, codes)
    for name in names:
        if name not in tolerances and is_measured(codes.factors[name]):
            steps = codes.factors[name].groupby(codes.domains).agg(usual_step)
            tolerances[name] = steps.median() / 2
            note(
                f"{name} holds measured values, so two count as equal within "
                f"{tolerances[name]:.3g}. Pass tolerance= to choose another limit."
            )
    return tolerances


def _by_name(argument: str, values: Mapping[str, float], codes: ContentCodes) -> dict[str, float]:
    if not isinstance(values, Mapping):
        raise InputError(f"{argument} names its factors, as in {{'angle': 360}}; got {values!r}.")
    for name, value in values.items():
        if name not in numeric(codes.factors):
            raise unknown("numeric factor", name, numeric(codes.factors))
        if not isinstance(value, Real) or not float(value) >= 0:
            raise InputError(f"{argument} must be a number, zero or more; got {value!r}.")
    return dict(values)


def _searches(codes: ContentCodes, rule: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rows of some queries, and those of the gallery that they search."""
    known = np.flatnonzero(codes.content >= 0)
    asked = known[codes.held_out[known]]
    if rule == "code":
        yield from _in_parts(asked, known)
        return
    names, numbers = np.unique(codes.domains, return_inverse=True)
    for number in np.unique(numbers[known]):
        kin = next((pair for pair in TWINS if names[number] in pair), [names[number]])
        is_stranger = ~np.isin(names, kin)[numbers[asked]]
        yield from _in_parts(asked[is_stranger], known[numbers[known] == number])


def _in_parts(query: np.ndarray, gallery: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for part in np.array_split(query, 1 + len(query) * len(gallery) // _SIMILARITIES_AT_ONCE):
        yield part, gallery


def _fits(
    factors: pd.DataFrame,
    query: np.ndarray,
    gallery: np.ndarray,
    tolerances: Mapping[str, float],
    periods: Mapping[str, float],
) -> np.ndarray:
    fits = np.ones((len(query), len(gallery)), bool)
    for name in factors:
        values = factors[name].to_numpy()
        asked, offered = values[query, None], values[gallery]
        if tolerances.get(name) or periods.get(name, 0) > 0:
            gap = apart(asked, offered, period_of(name, periods))
            fits &= gap <= tolerances.get(name, 0) + 1e-9  # decimals are not exact in binary
        else:
            fits &= asked == offered
    return fits


def _report_dropped(codes: ContentCodes, dropped: int, kept: int) -> None:
    names = list(codes.factors)
    remedy = (
        "If the values were measured, pass a tolerance= that covers their error. Keep only the "
        "columns of the table whose values recur across domains."
    )
    if not kept:
        raise InputError(
            f"No held-out image shares its {names} with an image of another domain. {remedy}"
        )
    if dropped:
        warn(
            f"Left out {dropped:,} of {dropped + kept:,} searches, whose gallery has no image with "
            f"the query's {names}. {remedy}"
        )
