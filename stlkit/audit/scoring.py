"""`stlkit evaluate`: scores on held-out images, beside an untrained control."""

import json
import os
from collections.abc import Sequence
from typing import Any

import pandas as pd

from stlkit.audit.models import ModelSource, by_name, control_of, open_model, reading_for
from stlkit.data import Images
from stlkit.data.described import described
from stlkit.errors import InputError
from stlkit.evaluation.held_out import shared_parts
from stlkit.evaluation.summary import method_scores, probe_scores
from stlkit.methods import METHODS
from stlkit.support.console import note, progress_bar
from stlkit.support.storage import Output
from stlkit.training import Run

_SCORES_FORMAT = 1
_SCORES = Output("Scores", {".json": rb'^{\s+"format": \d+,\s+"data".*"models"'})


def evaluate(
    models: ModelSource | Sequence[ModelSource],
    data: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    size: int | None = None,
    **choices: Any,
) -> pd.DataFrame:
    """Score each model on the held-out images of `data`, trained and untrained.

    Args:
        models: One model, or a list, such as the runs of a sweep.
        data: Its test split is held out, or else its validation split, or else a fifth. An
            image that one of the runs was trained on is never held out.
        out: A JSON file to write the scores to.
        size: For models from timm, in place of the input size that they were trained at.
        **choices: Those of `load_images`, such as ``levels``. By default they are each run's.

    Returns:
        Two rows for each model, ``trained`` and ``untrained``. The columns are the settings in
        which the models differ, ``linear`` and ``knn`` if there are labels, ``effective rank``,
        and the scores of each run's own method. If training saw every image but no label, each
        score's name ends in ``(seen)``.
    """
    if out is not None:
        _SCORES.check(out)
    # All are opened at once, so that a misspelt name shows before any time is spent.
    runs = {name: open_model(model, size) for name, model in by_name(models).items()}
    data = described(data, choices)
    readings = [reading_for(run, choices) for run in runs.values()]
    parts = shared_parts([*runs.values()], readings, data)
    suffix = "" if parts[0].is_held_out else _mark_as_seen(runs, parts[0].scored.name)
    settings = _differing_settings(runs)
    results, rows = [], {}
    with progress_bar(total=2 * len(runs), desc="scoring") as bar:
        for (name, run), (train, test, _) in zip(runs.items(), parts):
            result: dict[str, Any] = {"model": name, "settings": settings[name]}
            for state, each in {"trained": run, "untrained": control_of(run)}.items():
                scores = probe_scores(each, train, test) | method_scores(each, train, test)
                result[state] = {score + suffix: value for score, value in scores.items()}
                rows[name, state] = {**settings[name], **result[state]}
                bar.update()
            results.append(result)
    if train.labels is None:
        note(f"{train.name} has no classes, so there is no accuracy. Pass --label for some.")
    if out is not None:
        _write_scores(out, train, test, results)
    return pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows, names=["model", "weights"]))


def _mark_as_seen(runs: dict[str, Run], data_name: str) -> str:
    problem = f"Training saw all the images of {data_name} that could be held out, or their like."
    remedy = (
        "For held-out scores, train with hold_out=0.2 and these labels, or score on other images."
    )
    if any(map(_reads_labels, runs.values())):
        raise InputError(f"{problem} {remedy}")
    note(f"{problem} It saw no label, so the scores are given, marked as seen. {remedy}")
    return " (seen)"


def _reads_labels(run: Run) -> bool:
    is_the_readers = run.settings.method not in METHODS
    return is_the_readers or run.model.needs_domains or bool(getattr(run.settings, "pairs", ""))


def _write_scores(out: Any, train: Images, test: Images, results: list[dict[str, Any]]) -> None:
    facts = {"name": train.name, "train": len(train), "held out": len(test)}
    text = json.dumps({"format": _SCORES_FORMAT, "data": facts, "models": results})
    plain = json.loads(text, parse_constant=lambda _: None)  # JSON has no NaN
    with _SCORES.open(out) as file:
        file.write(json.dumps(plain, indent=1).encode() + b"\n")


def _differing_settings(runs: dict[str, Run]) -> dict[str, dict[str, Any]]:
    """Among runs of one method, as those of a sweep are. Other models differ in everything."""
    each = {name: vars(run.settings) for name, run in runs.items()}
    first, *others = each.values()
    if any(other[key] != first[key] for other in others for key in ("method", "profile")):
        return {name: {} for name in runs}
    shared = [key for key in first if all(key in other for other in others)]
    keys = [key for key in shared if any(other[key] != first[key] for other in others)]
    return {name: {key: values[key] for key in keys} for name, values in each.items()}
