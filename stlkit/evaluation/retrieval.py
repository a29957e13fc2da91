"""Cross-domain retrieval: given one object in a pose, find that pose among another's images."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from scipy.special import comb

from stlkit.errors import InputError, unknown
from stlkit.evaluation.content import ContentCodes

TOP = 5
# Cars3D has these cars twice over, or nearly so. Retrieval between them would be trivial.
TWINS = [("car_031", "car_123"), ("car_169", "car_172"), ("car_013", "car_059")]
_SMALLNORB = {"elevation": range(9), "azimuth": range(0, 36, 2), "lighting": range(6)}


@dataclass(frozen=True)
class Retrieval:
    """One row for each search. Images are named by their rows in the `ContentCodes`.

    Attributes:
        query: The held-out image that was asked, (S,).
        matches: The five nearest images, nearest first, (S, 5). A smaller gallery repeats its last.
        correct: Whether each of them has the query's factors.
        chance: The top-1 and top-5 accuracy of a random order.
    """

    query: np.ndarray
    matches: np.ndarray
    correct: np.ndarray
    chance: tuple[float, float]

    @property
    def top1(self) -> float:
        """The share of searches whose nearest image is correct."""
        return float(self.correct[:, 0].mean())

    @property
    def top5(self) -> float:
        """The share of searches with a correct image among the five nearest."""
        return float(self.correct.any(1).mean())


def retrieve(codes: ContentCodes, rule: str = "across") -> Retrieval:
    """Search by cosine for images with the factors of each held-out image.

    A search whose gallery holds no correct image is left out.

    Args:
        codes: From `content_codes`.
        rule: With ``"across"``, every query searches each other domain in turn, except a twin of
            its own in Cars3D, and all factors must be equal. ``"code"`` is the easier rule of the
            authors' later code: one search among all other images, the query's own domain and
            twins included, in which SmallNORB's azimuth may be one step off.
    """
    if rule not in ("across", "code"):
        raise unknown("rule", rule, ("across", "code"))
    content, everything = codes.content, np.arange(len(codes.domains))
    asked = everything[codes.held_out & (content >= 0)]
    if rule == "code":
        searches = [(part, everything) for part in np.array_split(asked, 1 + len(asked) // 256)]
    else:
        searches = []
        for domain in np.unique(codes.domains):
            kin = next((pair for pair in TWINS if domain in pair), [domain])
            strangers = asked[~np.isin(codes.domains[asked], kin)]
            searches.append((strangers, everything[codes.domains == domain]))

    parts = []
    for query, gallery in searches:
        itself = query[:, None] == gallery
        fits = _fits(codes, content, query, gallery, lenient=rule == "code") & ~itself
        query, itself, fits = (rows[fits.any(1)] for rows in (query, itself, fits))
        similarity = (codes.vectors[query] @ codes.vectors[gallery].T).cpu().numpy()
        count = len(gallery) - (rule == "code")
        top = min(TOP, count)
        nearest = torch.from_numpy(np.where(itself, -np.inf, similarity)).topk(top).indices.numpy()
        nearest = nearest[:, np.minimum(np.arange(TOP), top - 1)]
        right = fits.sum(1)
        chance = np.stack([right / count, 1 - comb(count - right, top) / comb(count, top)], axis=1)
        parts.append((query, gallery[nearest], np.take_along_axis(fits, nearest, 1), chance))
    query, matches, correct, chance = (np.concatenate(column) for column in zip(*parts))
    if not len(query):
        raise InputError(
            f"No held-out image shares its {list(codes.factors)} with an image of another domain. "
            "Keep only the columns of factors.csv whose values recur across domains."
        )
    return Retrieval(query, matches, correct, (chance[:, 0].mean(), chance[:, 1].mean()))


def _is_smallnorb(factors: pd.DataFrame) -> bool:
    return list(factors) == list(_SMALLNORB) and all(
        factors[name].isin(values).all() for name, values in _SMALLNORB.items()
    )


def _fits(
    codes: ContentCodes, content: np.ndarray, query: np.ndarray, gallery: np.ndarray, lenient: bool
) -> np.ndarray:
    if not (lenient and _is_smallnorb(codes.factors)):
        return content[query, None] == content[gallery]
    tilt, turn, light = (v[query, None] - v[gallery] for v in codes.factors.to_numpy().T)
    return (tilt == 0) & (light == 0) & (np.minimum(turn % 36, -turn % 36) <= 2)
