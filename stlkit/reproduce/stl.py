"""The experiments on the STL paper."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from stlkit.benchmark import reproduce_speed
from stlkit.console import note
from stlkit.data import Images, load_train_and_test
from stlkit.evaluation import knn_probe, linear_probe, score_codes, transformation_codes
from stlkit.profiles import choose_settings
from stlkit.reproduce.once import Record, describe, once
from stlkit.results import over_seeds, paper_table
from stlkit.settings import Settings
from stlkit.training import Run, load_run, train
from stlkit.training.fitting import fit_settings
from stlkit.training.run import save_compact

SEEDS = (0, 1, 2)
METHODS = ("stl", "simclr")
SHIPPED_LENGTH = {"stl": 6, "simclr": 3}  # times the profile's schedule


def reproduce(experiment: str, profile: str, data: str, out: Path, dry_run: bool) -> None:
    if experiment == "stl-1":
        reproduce_speed(profile, data, out, dry_run)
        return
    seeds = SEEDS[:1] if experiment == "weights" else SEEDS
    grid = [choose_settings(method, profile, seed=seed) for method in METHODS for seed in seeds]
    if experiment == "weights":
        grid = [_longer(settings, SHIPPED_LENGTH[settings.method]) for settings in grid]
    if dry_run:
        note("\n".join(describe(settings.method, settings, data) for settings in grid))
        return
    images, test = load_train_and_test(data, grid[0].size)
    rows = []
    for settings in grid:
        metrics = _measure(experiment, fit_settings(settings, images), images, test, out)["metrics"]
        rows += [
            {"model": f"{settings.method}, {state}", **each} for state, each in metrics.items()
        ]
    note(f"\nOurs, at {profile} on {images.name}:\n{over_seeds(pd.DataFrame(rows), 'model', 3)}")
    paper = paper_table("stl-11").query("dataset == 'STL10' and method in ['SimCLR', 'STL']")
    note(f"\nThe paper's linear accuracy in %, at full scale:\n{paper.to_string(index=False)}")


def _longer(settings: Settings, times: int) -> Settings:
    if settings.steps is None:
        return replace(settings, epochs=times * settings.epochs)
    return replace(settings, steps=times * settings.steps)


def _measure(
    experiment: str, settings: Settings, images: Images, test: Images, out: Path
) -> Record:
    method, profile, seed = settings.method, settings.profile, settings.seed
    name = f"{experiment}-{method}-{profile}-{images.name}-seed{seed}"

    def train_and_score() -> dict[str, Any]:
        run = train(
            method, images, profile=profile, seed=seed, steps=settings.steps, out=out / name
        )
        if experiment == "weights":  # score what ships, after its rounding
            save_compact(run, out / f"{method}.safetensors")
            run = load_run(out / f"{method}.safetensors")
        states = {"untrained": run.untrained(), "trained": run}
        metrics = {state: _scores(model, images, test) for state, model in states.items()}
        return {"hardware": run.hardware, "seconds": run.seconds, "metrics": metrics}

    return once(out / f"{name}.json", experiment, settings, images, test, train_and_score)


def _scores(run: Run, images: Images, test: Images) -> dict[str, float]:
    scores: dict[Any, float] = {}
    if images.labels is not None:
        scores = {"linear": linear_probe(run, images, test), "knn": knn_probe(run, images, test)}
    if run.settings.method == "stl":
        scores |= score_codes(transformation_codes(run, test)).to_dict()
    return scores
