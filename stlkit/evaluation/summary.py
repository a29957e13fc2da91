"""What `stlkit evaluate` measures of a run."""

from typing import Any

import numpy as np
from scipy.stats import entropy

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
from stlkit.evaluation.codes import Codes, named_rightly
from stlkit.evaluation.equivariance import FAMILIES, reciprocal_rank
from stlkit.evaluation.features import features_of
from stlkit.evaluation.probes import labelled_features, linear_answers
from stlkit.support.console import warn
from stlkit.support.neighbours import knn_answers
from stlkit.training import Run
from stlkit.transforms.own import Kind, is_own, plain_name, stored_name
from stlkit.transforms.pairs import Types, types_in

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
    chain = _chain_at_hand(run) if hasattr(run.model, "code") or hasattr(run.model, "phi") else []
    targets = getattr(run.settings, "targets", [stored_name(link) for link in chain])
    kept = [link for link in chain if stored_name(link) in targets]
    try:
        if hasattr(run.model, "code"):
            scores |= _code_scores(run, some(test, _PAIRS), chain, kept)
        if hasattr(run.model, "phi") and kept:
            scores |= _phi_scores(run, train, some(test, _RANKED_IMAGES), kept)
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


def _chain_at_hand(run: Run) -> list[Kind]:
    """The run's transformations, less a reader's functions of which it has only the names."""
    if "transformations" not in vars(run.settings):
        return []
    chain = run.settings.as_given("transformations")
    lacking = [link for link in chain if is_own(link) and not callable(link)]
    if lacking and run.settings.steps:  # its untrained control need not say so again
        names = ", ".join(map(plain_name, lacking))
        warn(
            f"The scores leave out {names}, because a run stores no code. To have them, pass "
            f"stlkit.load_run(folder, transformations=[{names}]) to stlkit.audit.evaluate."
        )
    return [link for link in chain if link not in lacking]


def _code_scores(run: Run, images: Images, chain: Types, kept: Types) -> Scores:
    """The paper's types are scored among themselves, and each other one among all of the run's."""

    def codes(types: Types) -> Codes:
        return transformation_codes(run, images, pairs_per_image=_PAIRS // len(images), types=types)

    scores: Scores = {}
    papers = types_in([link for link in ("crop", "jitter") if link in kept])
    if papers:
        found = score_codes(codes(papers))
        if len(papers) > 1:
            scores["type"] = found["type"]
        scores.update(found.drop("type").add_suffix(" strength").to_dict())
    types = types_in(chain)
    if others := [plain_name(kind) for kind in types if kind not in papers]:
        of_all = codes(types)
        strengths, is_right = score_codes(of_all).drop("type"), named_rightly(of_all)
        for name in others:
            if len(types) > 1:
                scores[f"{name} named"] = float(is_right[name].mean())
            if name in strengths:
                scores[f"{name} strength"] = float(strengths[name])
    return scores


def _phi_scores(run: Run, train: Images, test: Images, kept: Types) -> Scores:
    scores: Scores = {}
    space = EquivariantSpace(run, some(train, 1024))
    papers = tuple(link for link in ("crop", "jitter") if link in kept)
    for family, links in FAMILIES.items():
        if links == papers:
            scores["MRR"] = float(score_equivariance(space, test)["mrr"].loc[family, "φ"])
    for link in kept:
        if link not in papers:
            scores[f"{plain_name(link)} MRR"] = reciprocal_rank(space, test, link)
    return scores
