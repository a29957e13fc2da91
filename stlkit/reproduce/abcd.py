"""The ABCD paper's Tables 2, 3 and 5, and the runs that go beyond them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from stlkit.console import note
from stlkit.data.domains import content_factors
from stlkit.errors import InputError
from stlkit.profiles.abcd import PRESETS
from stlkit.reproduce.models import Model, measure, paper_set, train_and_test, trained
from stlkit.reproduce.once import Record, describe
from stlkit.results import over_seeds, paper_table, scores_table
from stlkit.training.run import save_compact

SEEDS = (0, 1, 2)
_RESNET = {"encoder": "resnet18", "pretrained": True, "learning_rate": 5e-3}
_RESNET_STEPS = {32: 300, 64: 500}
_WITH_CROP = {"transformations": PRESETS["code"]["transformations"]}


def seeded(label: str, method: str = "abcd", **overrides: Any) -> list[Model]:
    return [Model(label, method, seed, overrides) for seed in SEEDS]


UNTRAINED = Model("untrained", overrides={"steps": 0})
BASELINES = [Model("ML-VAE", "mlvae"), Model("DrNet", "drnet"), Model("LORD", "lord")]
_RIVALS = [UNTRAINED, *BASELINES, *seeded("ABCD")]
GRIDS = {
    "abcd-2": [
        UNTRAINED,
        *seeded("SimSiam positives", transformations=["simsiam"]),
        *seeded("random negatives", negatives="random"),
        *seeded("no positives", transformations=[]),
        *seeded("ABCD"),
        *seeded("ABCD with crop", **_WITH_CROP),
    ],
    "abcd-3": _RIVALS,
    "abcd-5": _RIVALS,
    "abcd-fig2": [Model("generator", "generator")],
    "abcd-resnet": [
        Model("ResNet-18, 32 px, untrained", overrides=_RESNET | {"size": 32, "steps": 0}),
        *(
            Model(
                f"ResNet-18, {size} px{extra}",
                overrides=_RESNET | {"size": size, "steps": steps} | positives,
            )
            for size, steps in _RESNET_STEPS.items()
            for extra, positives in {"": {}, ", with crop": _WITH_CROP}.items()
        ),
    ],
    "abcd-weights": [Model("ABCD")],
}
_PROBES, _RETRIEVAL = ["domain", "factors"], ["top1", "top5"]
# The columns to print, and the table of the paper to print beside them.
_BESIDE = {
    "abcd-2": (_PROBES, "abcd-2"),
    "abcd-3": (_PROBES, "abcd-3"),
    "abcd-5": (_RETRIEVAL, "abcd-5"),
}
_PRINTED_AS = {
    "Majority": "majority",
    "SimSiam Transformations": "SimSiam positives",
    "Negatives From Random Classes": "random negatives",
    "No Positive Pairs": "no positives",
    "C-Invariant Only": "ABCD",
}


def reproduce(experiment: str, profile: str, data: str, out: Path, dry_run: bool) -> None:
    grid = GRIDS[experiment]
    if experiment in ("abcd-5", "abcd-fig2") and not dry_run:
        images, _ = train_and_test(data, grid[0].settings(profile, data).size)
        if content_factors(images).columns.empty:
            raise InputError(
                f"{experiment} scores against known factors, and {images.name} has none that vary "
                "within a domain. Put a factors.csv beside the images; abcd-3 works without one."
            )
    records = run_grid(grid, profile, data, out, dry_run)
    if dry_run:
        return
    if experiment == "abcd-weights":
        save_compact(trained(Model("ABCD"), profile, data, out), out / "abcd.safetensors")
    if experiment == "abcd-fig2":
        note(f"\nMean squared pixel errors:\n{pd.Series(records[0]['metrics']['translation'])}")
    else:
        show(records, profile, experiment)


def run_grid(
    grid: Sequence[Model], profile: str, data: str, out: Path, dry_run: bool
) -> list[Record]:
    if dry_run:
        note("\n".join(describe(m.label, m.settings(profile, data), data) for m in grid))
        return []
    return [measure(model, profile, data, out) for model in grid]


def show(records: list[Record], profile: str, experiment: str = "") -> None:
    name = records[0]["data"]["name"]
    majority = pd.DataFrame([{"model": "majority", **records[0]["metrics"]["majority"]}])
    scores = pd.concat([majority, scores_table(records)])
    columns, printed = _BESIDE.get(experiment, (_PROBES + _RETRIEVAL, None))
    table = over_seeds(scores.reindex(columns=["model", *columns]), "model", 3)
    heading = f"Ours, at {profile} on {name}, as mean ± s.d. over seeds"
    if printed:
        paper, dataset = paper_table(printed), "SmallNORB"  # Table 2 is on that set alone
        if "dataset" in paper:
            dataset = paper_set(name)
            paper = paper[paper["dataset"] == dataset].drop(columns="dataset")
        paper = paper.set_index(paper.columns[0]).rename(_PRINTED_AS)
        table = table.join(paper.set_axis([f"paper's {each}" for each in columns], axis=1))
        heading += f", beside the paper's on {dataset} at full scale"
    note(f"\n{heading}:\n{table.to_string(na_rep='–')}")
