"""What `stlkit evaluate` measures of a run."""

from typing import Any

import numpy as np
from scipy.stats import entropy

from stlkit.console import warn
from stlkit.data import Images
from stlkit.data.images import some
from stlkit.errors import InputError
from stlkit.evaluation import (
    EquivariantSpace,
    content_codes,
    score_codes,
    score_content,
    score_equivariance,
    transformation_codes,
)
from stlkit.evaluation.features import features_of
from stlkit.evaluation.probes import labelled_features, linear_answers
from stlkit.neighbours import knn_answers
from stlkit.training import Run
from stlkit.transforms import TYPES

_PAIRS, _RANKED_IMAGES, _MOST_FOR_RANK = 2000, 50, 10_000
Scores = dict[str, float]


def effective_rank(features: np.ndarray) -> float:
    """The exponential of the entropy of the singular values, as shares of their sum."""
    values = np.linalg.svd(features, compute_uv=False)
    return float(np.exp(entropy(values))) if values.any() else 0.0


def probe_scores(run: Run, train: Images, test: Images) -> Scores:
    return {name: float(np.mean(each)) for name, each in probe_answers(run, train, test).items()}


def probe_answers(run: Run, train: Images, test: Images) -> dict[str, Any]:
    """The effective rank and, for each probe, whether it names each labelled image rightly."""
    if train.labels is None or test.labels is None or len(train.classes) == 1:
        return {"effective rank": effective_rank(features_of(run, some(test, _MOST_FOR_RANK)))}
    known, asked = labelled_features(run, train, test)
    return {
        "linear": linear_answers(known, asked),
        "knn": knn_answers(known, asked),
        "effective rank": effective_rank(asked[0]),
    }


def method_scores(run: Run, train: Images, test: Images) -> Scores:
    scores: Scores = {}
    learnt = {"crop", "jitter"} & set(getattr(run.settings, "transformations", ()))
    learnt &= set(getattr(run.settings, "targets", learnt))
    types = [kind for kind in TYPES if ("crop" if kind == "crop" else "jitter") in learnt]
    try:
        if hasattr(run.model, "code") and types:
            chosen = some(test, _PAIRS)
            pairs: Any = {"pairs_per_image": _PAIRS // len(chosen), "types": types}
            found = score_codes(transformation_codes(run, chosen, **pairs))
            if len(types) > 1:
                scores["type"] = found["type"]
            scores.update(found.drop("type").add_suffix(" strength").to_dict())
        if hasattr(run.model, "phi") and types:
            space = EquivariantSpace(run, some(train, 1024))
            ranks = score_equivariance(space, some(test, _RANKED_IMAGES))
            family = "all" if len(learnt) == 2 else "crop" if "crop" in learnt else "colour"
            scores["MRR"] = float(ranks["mrr"].loc[family, "φ"])
        if run.model.needs_domains:
            content = score_content(content_codes(run, train, test), epochs=30)
            scores.update(content.loc["code"].to_dict())
        if hasattr(run.model, "reconstruct"):
            chosen = some(test, _PAIRS)
            scores["squared error"] = float(
                (run.reconstruct(chosen) - chosen.pixels / 255).square().mean()
            )
    except InputError as error:
        warn(f"Some of {run.settings.method}'s own scores are left out. {error}")
    return scores
