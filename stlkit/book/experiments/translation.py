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
    trials = _trials(_described(train, names), _described(test, names), seed)
    if trials.empty:
        return {}
    truth = test[trials["row"]].pixels / 255
    like = train[trials["row_like"]]
    means = {d: train[train.labels == d].pixels.float().mean(0) for d in set(trials["domain"])}
    drawn = {
        "redrawn": run.translate(truth, like),
        "swapped": run.translate(train[trials["row_giver"]], like),
        "domain mean": torch.stack([means[domain] for domain in trials["domain"]]) / 255,
    }
    return {name: float(F.mse_loss(pictures, truth)) for name, pictures in drawn.items()}


def _trials(known: pd.DataFrame, asked: pd.DataFrame, seed: int) -> pd.DataFrame:
    """For each held-out image: a giver of its content from another domain, and one of its own."""
    known = known.sample(frac=1, random_state=seed)
    asked = asked.sample(min(len(asked), _MOST_IMAGES), random_state=seed)
    same_content = asked.merge(known, on="content", suffixes=("", "_giver"))
    from_elsewhere = same_content.query("domain != domain_giver")
    one_giver_each = from_elsewhere.groupby("row").sample(1, random_state=seed)
    examples = known.drop_duplicates("domain")
    return one_giver_each.merge(examples, on="domain", suffixes=("", "_like"))


def _described(images: Images, names: list[str]) -> pd.DataFrame:
    """The domain, row and content of each image for which all of these are known."""
    assert images.factors is not None
    factors, domains = images.factors[names], np.asarray(images.labels)
    table = pd.DataFrame({"domain": domains, "row": range(len(images))})
    table["content"] = pd.MultiIndex.from_frame(factors).to_flat_index()
    return table[factors.notna().all(axis=1).to_numpy() & (domains >= 0)]
