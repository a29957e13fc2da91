"""`evaluate`: the usual scores of a model, each beside its untrained control."""

import json
import os
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import entropy

from stlkit.audit.models import Model, by_name, control_of
from stlkit.console import note, progress_bar, warn
from stlkit.data import Images, load_train_and_test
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
from stlkit.evaluation.probes import labelled_features, linear_accuracy
from stlkit.neighbours import knn_accuracy
from stlkit.storage import check_output, output_file
from stlkit.training import Run

FORMAT = 1
_PAIRS, _RANKED_IMAGES, _MOST_FOR_RANK = 2000, 50, 10_000
Scores = dict[str, float]


def evaluate(
    models: Model | Sequence[Model],
    data: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    size: int | None = None,
) -> pd.DataFrame:
    """Score each model on the held-out images of `data`, trained and untrained.

    Args:
        models: One model, or a list, such as the runs of a sweep.
        data: Its test split is held out, or else its validation split, or else a fifth.
        out: A JSON file to write the scores to.
        size: For models from timm, in place of the input size that they were trained at.

    Returns:
        Two rows for each model, ``trained`` and ``untrained``. The columns are the settings in
        which the models differ, ``linear`` and ``knn`` if there are labels, ``effective rank``,
        and the scores of each run's own method.
    """
    if out is not None:
        check_output(out, "scores.json")
    runs = by_name(models, size)
    images_at = cache(lambda side: load_train_and_test(data, side))
    settings = _differing_settings(runs)
    results, rows = [], {}
    with progress_bar(total=2 * len(runs), desc="scoring") as bar:
        for name, run in runs.items():
            train, test = images_at(run.settings.size)
            result: dict[str, Any] = {"model": name, "settings": settings[name]}
            for state, each in {"trained": run, "untrained": control_of(run)}.items():
                result[state] = {**_probes(each, train, test), **_own(each, train, test)}
                rows[name, state] = {**settings[name], **result[state]}
                bar.update()
            results.append(result)
    if train.labels is None:
        note(f"{train.name} has no classes, so there is no accuracy. Subfolders would be classes.")
    if out is not None:
        facts = {"name": train.name, "train": len(train), "held out": len(test)}
        text = json.dumps({"format": FORMAT, "data": facts, "models": results})
        plain = json.loads(text, parse_constant=lambda _: None)  # JSON has no NaN
        with output_file(out, "scores.json") as file:
            file.write(json.dumps(plain, indent=1).encode() + b"\n")
    return pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows, names=["model", "weights"]))


def effective_rank(features: np.ndarray) -> float:
    """The exponential of the entropy of the singular values, as shares of their sum."""
    values = np.linalg.svd(features, compute_uv=False)
    return float(np.exp(entropy(values))) if values.any() else 0.0


def _differing_settings(runs: dict[str, Run]) -> dict[str, dict[str, Any]]:
    """Among runs of one method, as those of a sweep are. Other models differ in everything."""
    each = {name: vars(run.settings) for name, run in runs.items()}
    first, *others = each.values()
    if any(other[key] != first[key] for other in others for key in ("method", "profile")):
        return {name: {} for name in runs}
    shared = [key for key in first if all(key in other for other in others)]
    keys = [key for key in shared if any(other[key] != first[key] for other in others)]
    return {name: {key: values[key] for key in keys} for name, values in each.items()}


def _probes(run: Run, train: Images, test: Images) -> Scores:
    if train.labels is None or test.labels is None or len(train.classes) == 1:
        return {"effective rank": effective_rank(features_of(run, some(test, _MOST_FOR_RANK)))}
    known, asked = labelled_features(run, train, test)
    return {
        "linear": linear_accuracy(known, asked),
        "knn": knn_accuracy(known, asked),
        "effective rank": effective_rank(asked[0]),
    }


def _own(run: Run, train: Images, test: Images) -> Scores:
    scores: Scores = {}
    try:
        if hasattr(run.model, "code"):
            chosen = some(test, _PAIRS)
            found = score_codes(
                transformation_codes(run, chosen, pairs_per_image=_PAIRS // len(chosen))
            )
            scores["type"] = found.pop("type")
            scores.update(found.add_suffix(" strength").to_dict())
        if hasattr(run.model, "phi"):
            space = EquivariantSpace(run, some(train, 1024))
            ranks = score_equivariance(space, some(test, _RANKED_IMAGES))
            scores["MRR"] = float(ranks["mrr"].loc["all", "φ"])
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
