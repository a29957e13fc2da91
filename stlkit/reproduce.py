"""`stlkit reproduce`: the experiments behind the committed records and the shipped weights."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pandas as pd

from stlkit.benchmark import reproduce_speed
from stlkit.console import note
from stlkit.data import Images, load_train_and_test
from stlkit.data.images import summarise
from stlkit.errors import InputError, unknown
from stlkit.evaluation import knn_probe, linear_probe, score_codes, transformation_codes
from stlkit.profiles import choose_settings, default_data
from stlkit.results import over_seeds, paper_table
from stlkit.results.records import read_record, write_record
from stlkit.training import Run, load_run, train
from stlkit.training.run import save_compact
from stlkit.training.train import fit_settings

EXPERIMENTS = ("stl-fig1", "stl-1", "weights")
SEEDS = (0, 1, 2)
METHODS = ("stl", "simclr")
SHIPPED_LENGTH = {"stl": 6, "simclr": 3}  # times the profile's schedule


def reproduce(experiment: str, profile: str, data: str | None, out: Path, dry_run: bool) -> None:
    if experiment not in EXPERIMENTS:
        raise unknown("experiment", experiment, EXPERIMENTS)
    size, data = choose_settings("stl", profile).size, data or default_data(profile)
    if experiment == "stl-1":
        reproduce_speed(profile, data, out, dry_run)
        return
    grid = [
        (method, seed)
        for method in METHODS
        for seed in SEEDS[: 1 if experiment == "weights" else None]
    ]
    if dry_run:
        for method, seed in grid:
            settings = choose_settings(method, profile)
            times = SHIPPED_LENGTH[method] if experiment == "weights" else 1
            length = f"{times * (settings.steps or settings.epochs):,} "
            length += "steps" if settings.steps else "epochs"
            note(f"{method}, seed {seed}: {length} with batches of {settings.batch_size} on {data}")
        return
    images, test = load_train_and_test(data, size)
    rows = []
    for method, seed in grid:
        metrics = measure(experiment, method, profile, seed, images, test, out)["metrics"]
        rows += [{"model": f"{method}, {state}", **scores} for state, scores in metrics.items()]
    note(f"\nOurs, at {profile} on {images.name}:\n{over_seeds(pd.DataFrame(rows), 'model', 3)}")
    paper = paper_table("stl-11").query("dataset == 'STL10' and method in ['SimCLR', 'STL']")
    note(f"\nThe paper's linear accuracy in %, at full scale:\n{paper.to_string(index=False)}")


def measure(
    experiment: str, method: str, profile: str, seed: int, images: Images, test: Images, out: Path
) -> dict[str, Any]:
    """Train and score one run, unless `out` has its record already."""
    settings = fit_settings(choose_settings(method, profile, seed=seed), images)
    if experiment == "weights":
        settings = replace(settings, steps=SHIPPED_LENGTH[method] * (settings.steps or 0))
    name = f"{experiment}-{method}-{profile}-{images.name}-seed{seed}"
    path = out / f"{name}.json"
    identity = {
        "settings": asdict(settings),
        "data": asdict(summarise(images)) | {"test": asdict(summarise(test))},
    }
    if path.exists():
        record = read_record(path)
        if {key: record[key] for key in identity} != json.loads(json.dumps(identity)):
            raise InputError(f"{path} records other settings or data. Choose another --out.")
        note(f"{path} exists; not run again.")
        return record

    run = train(method, images, profile=profile, seed=seed, steps=settings.steps, out=out / name)
    if experiment == "weights":  # score what ships, after its rounding
        save_compact(run, out / f"{method}.safetensors")
        run = load_run(out / f"{method}.safetensors")
    states = {"untrained": run.untrained(), "trained": run}
    metrics = {state: _scores(model, images, test) for state, model in states.items()}
    write_record(
        path, experiment, **identity, hardware=run.hardware, seconds=run.seconds, metrics=metrics
    )
    return read_record(path)


def _scores(run: Run, images: Images, test: Images) -> dict[str, float]:
    scores: dict[Any, float] = {}
    if images.labels is not None:
        scores = {"linear": linear_probe(run, images, test), "knn": knn_probe(run, images, test)}
    if run.settings.method == "stl":
        scores |= score_codes(transformation_codes(run, test)).to_dict()
    return {name: round(score, 4) for name, score in scores.items()}
