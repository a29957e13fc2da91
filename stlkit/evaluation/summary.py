"""What `stlkit evaluate` measures of a run, and on which images."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from scipy.stats import entropy

from stlkit.console import note, warn
from stlkit.data import Images
from stlkit.data.images import held_out_part, pixel_hashes, some, summarise
from stlkit.data.load import held_out_split, load_as
from stlkit.data.pictures import Reading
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
from stlkit.evaluation.probes import knn_accuracy, labelled_features, linear_accuracy
from stlkit.settings import Own
from stlkit.training import Run
from stlkit.transforms import TYPES

_SHARE = 0.2
_PAIRS, _RANKED_IMAGES, _MOST_FOR_RANK = 2000, 50, 10_000
Scores = dict[str, float]


def fitted_and_held_out(
    runs: dict[str, Run], data: Any, readings: dict[str, Reading]
) -> tuple[dict[str, tuple[Images, Images]], str]:
    """The same two parts for every run, each as that run reads them; and the scores' suffix."""

    @cache
    def load(side: int, reading: Reading) -> tuple[Images, Images | None]:
        whole = load_as(data, "train", side, reading)
        return whole, held_out_split(data, whole, ("test", "val"))

    loaded, seen = {}, []
    for name, run in runs.items():
        loaded[name] = whole, test = load(run.settings.size, readings[name])
        if run._checkpoint.given_size:  # it knows its images only as it read them
            whole, test = load(
                run._checkpoint.given_size, replace(readings[name], fit=run._reading.fit)
            )
        seen.append(
            run._saw(test) | np.isin(pixel_hashes(test), pixel_hashes(whole))
            if test
            else _saw(run, whole)
        )
    is_seen, (whole, test) = np.any(seen, axis=0), next(iter(loaded.values()))
    held = ~is_seen if test else held_out_part(whole, _SHARE, 0, barred=is_seen)
    suffix = "" if held.any() or not is_seen.any() else " (seen)"
    if suffix:
        remedy = "For held-out scores, train with hold_out=0.2, or score on other images."
        problem = (
            f"Training saw all the images of {whole.name} that could be held out, or their like."
        )
        if any(map(_reads_labels, runs.values())):
            raise InputError(f"{problem} {remedy}")
        note(f"{problem} It saw no label, so the scores are given, marked as seen. {remedy}")
        held = is_seen if test else held_out_part(whole, _SHARE, 0)
    elif test and is_seen.any():
        note(f"Left out {is_seen.sum():,} held-out images that are among the training images.")
    if not held.any():
        whole.split(_SHARE)  # which says why
    return {
        name: (whole, test[held]) if test else (whole[~held], whole[held])
        for name, (whole, test) in loaded.items()
    }, suffix


def _saw(run: Run, images: Images) -> np.ndarray:
    """Format 1 has only the name and a hash of all the images, so the usual parts are tried."""
    if run._checkpoint.given_size or images.name != run.data.name:
        return run._saw(images) | (summarise(images).hash == run.data.hash)
    parts = (~held_out_part(images, share, 0) for share in (0.1, 0.2))
    matching = (part for part in parts if summarise(images[part]).hash == run.data.hash)
    return next(matching, np.ones(len(images), bool))


def _reads_labels(run: Run) -> bool:
    is_own = isinstance(run.settings.method, Own)
    return is_own or run.model.needs_domains or bool(getattr(run.settings, "pairs", ""))


def effective_rank(features: np.ndarray) -> float:
    """The exponential of the entropy of the singular values, as shares of their sum."""
    values = np.linalg.svd(features, compute_uv=False)
    return float(np.exp(entropy(values))) if values.any() else 0.0


def probe_scores(run: Run, train: Images, test: Images) -> Scores:
    if train.labels is None or test.labels is None or len(train.classes) == 1:
        return {"effective rank": effective_rank(features_of(run, some(test, _MOST_FOR_RANK)))}
    known, asked = labelled_features(run, train, test)
    return {
        "linear": linear_accuracy(known, asked),
        "knn": knn_accuracy(known, asked),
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
