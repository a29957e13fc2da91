"""Scoring translations where the factors say what the right picture would be."""

import numpy as np
import pandas as pd
import torch
from torch.nn import functional as F

from stlkit.data import Images
from stlkit.data.domains import content_factors
from stlkit.training import Run

_MOST_IMAGES = 1000


def translation_errors(run: Run, train: Images, test: Images, seed: int = 0) -> dict[str, float]:
    """Mean squared pixel errors in drawing held-out images, or nothing if no factors are known.

    ``swapped`` takes the content from another domain's image, and ``redrawn`` from the held-out
    image itself. Both take the domain from a training image. ``domain mean``, the average picture
    of the domain, is what a model would reach with no content code at all.
    """
    names = list(content_factors(train))
    if not names or test.factors is None:
        return {}
    known, asked = _described(train, names), _described(test, names)
    known = known.sample(frac=1, random_state=seed)
    asked = asked.sample(min(len(asked), _MOST_IMAGES), random_state=seed)
    trials = asked.merge(known, on="content", suffixes=("", "_giver")).query(
        "domain != domain_giver"
    )
    trials = trials.groupby("row").sample(1, random_state=seed)
    trials = trials.merge(known.drop_duplicates("domain"), on="domain", suffixes=("", "_like"))
    if trials.empty:
        return {}
    truth, like = test[trials["row"]].pixels / 255, train[trials["row_like"]]
    means = {
        d: train[train.labels == d].pixels.float().mean(0) / 255 for d in set(trials["domain"])
    }
    drawn = {
        "redrawn": run.translate(truth, like),
        "swapped": run.translate(train[trials["row_giver"]], like),
        "domain mean": torch.stack([means[domain] for domain in trials["domain"]]),
    }
    return {name: float(F.mse_loss(pictures, truth)) for name, pictures in drawn.items()}


def _described(images: Images, names: list[str]) -> pd.DataFrame:
    """The domain, row and content of each image for which all of these are known."""
    assert images.factors is not None
    factors, domains = images.factors[names], np.asarray(images.labels)
    table = pd.DataFrame({"domain": domains, "row": range(len(images))})
    table["content"] = pd.MultiIndex.from_frame(factors).to_flat_index()
    return table[factors.notna().all(axis=1).to_numpy() & (domains >= 0)]
