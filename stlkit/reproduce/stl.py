"""The STL paper's Fig. 1 and Table 1, and the weights that ship."""

from pathlib import Path
from typing import Any

import pandas as pd

from stlkit.benchmark import reproduce_speed
from stlkit.console import note
from stlkit.data import Images, load_train_and_test
from stlkit.evaluation import knn_probe, linear_probe, score_codes, transformation_codes
from stlkit.profiles import choose_settings
from stlkit.reproduce.once import Record, describe, once
from stlkit.reproduce.pretrained import lengthened
from stlkit.results import over_seeds, paper_table
from stlkit.training import Run, load_run, train
from stlkit.training.fitting import fit_settings
from stlkit.training.run import save_compact

# Each model's name, method and preset, and its length in units of the profile's schedule.
_Entry = tuple[str, str, str | None, float]
_FIGURE_1: list[_Entry] = [("stl", "stl", None, 1), ("simclr", "simclr", None, 1)]
_SHIPPED: list[_Entry] = [
    ("stl", "stl", None, 6),
    ("simclr", "simclr", None, 3),
    ("stl-sharp", "stl", "sharp", 5.4),
    ("equimod", "equimod", None, 1),
]


def reproduce(experiment: str, profile: str, data: str, out: Path, dry_run: bool) -> None:
    if experiment == "stl-1":
        reproduce_speed(profile, data, out, dry_run)
        return
    usual, shipping = choose_settings("stl", profile), experiment == "weights"
    grid: list[tuple[str, str, dict[str, Any]]] = [
        (
            name,
            method,
            {"profile": profile, "preset": preset, "seed": seed} | lengthened(usual, times),
        )
        for name, method, preset, times in (_SHIPPED if shipping else _FIGURE_1)
        for seed in range(1 if shipping else 3)
    ]
    if dry_run:
        note(
            "\n".join(describe(n, choose_settings(m, **keywords), data) for n, m, keywords in grid)
        )
        return
    images, test = load_train_and_test(data, usual.size)
    rows = []
    for name, method, keywords in grid:
        metrics = _measure(experiment, name, method, keywords, images, test, out)["metrics"]
        rows += [{"model": f"{name}, {state}", **each} for state, each in metrics.items()]
    note(f"\nOurs, at {profile} on {images.name}:\n{over_seeds(pd.DataFrame(rows), 'model', 3)}")
    paper = paper_table("stl-11").query("dataset == 'STL10' and method in ['SimCLR', 'STL']")
    note(f"\nThe paper's linear accuracy in %, at full scale:\n{paper.to_string(index=False)}")


def _measure(
    experiment: str,
    model: str,
    method: str,
    keywords: dict[str, Any],
    images: Images,
    test: Images,
    out: Path,
) -> Record:
    settings = fit_settings(choose_settings(method, **keywords), images)
    name = f"{experiment}-{model}-{settings.profile}-{images.name}-seed{settings.seed}"

    def train_and_score() -> dict[str, Any]:
        length: dict[str, Any] = {"steps": settings.steps}  # as the folders of long runs store it
        rest = {key: value for key, value in keywords.items() if key != "epochs"}
        run = train(method, images, out=out / name, **rest | length)
        if experiment == "weights":  # score what ships, after its rounding
            save_compact(run, out / f"{model}.safetensors")
            run = load_run(out / f"{model}.safetensors")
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
