"""`compare`: several recipes, each with several seeds, on the same held-out images."""

import os
import re
from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stlkit.audit.models import open_model, reading_for
from stlkit.data.described import TABLE_CHOICES, described
from stlkit.data.pictures import CHOICES
from stlkit.errors import InputError, TrainingError, unknown
from stlkit.evaluation.held_out import ModelInput, ScoringSets, parts_to_compare_on
from stlkit.evaluation.summary import method_scores, probe_answers
from stlkit.profiles import choose_settings, overridden
from stlkit.results.paired import gap_and_error
from stlkit.support.console import counted, duration, note, progress_bar
from stlkit.training import Run, train
from stlkit.training.trainer import seconds_left

Keywords = dict[str, Any]
RunScores = dict[
    str, Any
]  # of one run: each score, or for an accuracy whether each answer is right
_SET_HERE = {"images", "seed", "out", "hold_out"}


def compare(
    models: dict[str, Any],
    data: Any,
    *,
    seeds: int | Sequence[int] = 3,
    out: str | os.PathLike[str] | None = None,
    split: str = "val",
    **keywords: Any,
) -> pd.DataFrame:
    """Train each recipe with each seed, score all on the same images, and give their gaps.

    Args:
        models: By name. Each is a dict of keywords of `train`, with its ``method``; or a finished
            model: a run, its folder, the name of shipped weights, or ``"timm:NAME"``.
        data: A source for `load_images`.
        seeds: How many, or a list of them.
        out: Each run gets a folder in here, and the same call continues them.
        split: ``"val"`` scores on the validation split, or else on a fifth of the training images,
            which no run is then given. Choose on those. ``"test"`` scores the same runs on the
            test split, for a report.
        **keywords: Of `train`, for every recipe that does not set them itself; and the choices
            of `load_images`.

    Returns:
        A row for each ``model`` and ``score``. The scores are those of `audit.evaluate`. ``mean``
        and ``sd`` are over the seeds. ``gap`` is the mean less that of the first model, and
        ``error`` is the gap's standard error. It covers the seeds, by which runs are paired, and
        for an accuracy also the choice of images. A gap within two errors of zero is unclear.
    """
    if not isinstance(models, Mapping) or not models:
        raise InputError("Give the models by name, as in {'mine': {'method': 'stl'}, ...}.")
    if split not in ("val", "test"):
        raise unknown("split", split, ("val", "test"))
    seeds = _listed(seeds)
    progress = keywords.pop("progress", True)
    choices = {name: keywords.pop(name) for name in (*CHOICES, *TABLE_CHOICES) if name in keywords}
    data = described(data, choices)

    entries = {name: _entry(name, model, keywords) for name, model in models.items()}
    inputs = [_input_of(entry, choices) for entry in entries.values()]
    parts = dict(zip(entries, parts_to_compare_on(data, inputs, split)))
    calls = _calls(entries, parts, seeds, out)
    forecast = _forecast(calls, next(iter(parts.values())))
    if progress:
        note(forecast)

    results: dict[str, list[RunScores]] = {}
    for name, entry in progress_bar(progress, iterable=entries.items(), desc="models"):
        runs = [entry] if isinstance(entry, Run) else map(_trained, calls[name])
        results[name] = [_scored(run, parts[name]) for run in runs]
    return _table(results, {name for name in entries if name not in calls})


def _listed(seeds: Any) -> list[int]:
    listed = list(range(seeds)) if isinstance(seeds, Integral) else np.ravel(seeds).tolist()
    if not listed or len(set(listed)) < len(listed):
        raise InputError(f"seeds must be a count, or a list of different seeds; got {seeds!r}.")
    return listed


def _entry(name: str, model: Any, shared: Keywords) -> Run | Keywords:
    if isinstance(model, type):
        model = {"method": model}
    if not isinstance(model, Mapping):
        return open_model(model)
    recipe = {"profile": "quick"} | overridden(shared, model)
    if "method" not in recipe:
        raise InputError(f"The model {name!r} needs a method, as in {{'method': 'stl'}}.")
    if taken := sorted(recipe.keys() & _SET_HERE):
        raise InputError(f"compare sets {taken} itself, alike for all models. Leave them out.")
    if reading := sorted(model.keys() & {*CHOICES, *TABLE_CHOICES}):
        raise InputError(f"All models are scored on the same images. Pass {reading} to compare.")
    return recipe


def _input_of(entry: Run | Keywords, choices: Keywords) -> ModelInput:
    if isinstance(entry, Run):
        return ModelInput(entry.settings.size, reading_for(entry, choices), entry)
    usual = choose_settings(entry["method"], entry["profile"], entry.get("preset"))
    return ModelInput(entry.get("size", usual.size), reading_for(None, choices))


def _calls(
    entries: dict[str, Run | Keywords], parts: dict[str, ScoringSets], seeds: list[int], out: Any
) -> dict[str, list[Keywords]]:
    """For each recipe, the keywords of `train` for each seed."""
    calls = {}
    owners: dict[str, str] = {}
    for name, entry in entries.items():
        if isinstance(entry, Run):
            continue
        stem = re.sub(r"[^\w.+-]+", "_", str(name).lower())
        if out is not None and owners.setdefault(stem, name) != name:
            raise InputError(f"{owners[stem]!r} and {name!r} would share a folder. Rename one.")
        folders = [out and Path(out).expanduser() / f"{stem}-seed{seed}" for seed in seeds]
        calls[name] = [
            entry | {"images": parts[name].fitted, "seed": seed, "out": folder, "progress": False}
            for seed, folder in zip(seeds, folders)
        ]
    return calls


def _forecast(calls: dict[str, list[Keywords]], parts: ScoringSets) -> str:
    """This also tries each recipe, so that a mistake shows before any time is spent."""
    runs = [call for each in calls.values() for call in each]
    seconds = sum(seconds_left(**call) for call in runs)
    return (
        f"{counted(len(runs), 'run')} on {len(parts.fitted):,} images, scored on "
        f"{len(parts.scored):,} others. The training that is left takes about {duration(seconds)}."
    )


def _trained(call: Keywords) -> Run:
    run = train(**call)
    if not run.finished:
        raise TrainingError(f"This run is unfinished: {run}. The same call continues it.")
    return run


def _scored(run: Run, parts: ScoringSets) -> RunScores:
    result: RunScores = probe_answers(run, parts.fitted, parts.scored)
    return result | method_scores(run, parts.fitted, parts.scored)


def _table(results: dict[str, list[RunScores]], finished: set[str]) -> pd.DataFrame:
    first_name, first_runs = next(iter(results.items()))
    rows = []
    for name, runs in results.items():
        for score in runs[0]:
            ours = np.array([run.get(score, np.nan) for run in runs], float)
            by_seed = pd.Series(_mean_of_each(ours))
            gap = error = np.nan
            if score in first_runs[0]:
                theirs = np.array([run.get(score, np.nan) for run in first_runs], float)
                leads = ours - theirs  # a finished model's one row meets every seed
                by_image = [leads.mean(0)] if leads.ndim == 2 else []
                has_seeds = not {name, first_name} <= finished
                gap, error = gap_and_error(
                    _mean_of_each(leads), by_image, np.nan if has_seeds else 0
                )
            rows.append((name, score, by_seed.mean(skipna=False), by_seed.std(), gap, error))
    return pd.DataFrame(rows, columns=["model", "score", "mean", "sd", "gap", "error"])


def _mean_of_each(runs: np.ndarray) -> np.ndarray:
    """`runs` has a score for each run, or a row of answers."""
    return runs.reshape(len(runs), -1).mean(1)
