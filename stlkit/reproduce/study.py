"""The ABCD paper's Table 1: the autoencoder study, and whether it predicts good positives."""

from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch.nn import functional as F

from stlkit.console import note
from stlkit.data import Images
from stlkit.data.domains import content_factors
from stlkit.evaluation import measure_invariance, rank_agreement
from stlkit.profiles.abcd import default_distance
from stlkit.reproduce import abcd
from stlkit.reproduce.models import Model, curves, train_and_test
from stlkit.reproduce.once import Record, describe, once
from stlkit.results import paper_table
from stlkit.training import train
from stlkit.training.fitting import fit_settings
from stlkit.transforms import STUDIED

_AUTOENCODER = Model("autoencoder", "autoencoder")
_MOST_IMAGES = {"smoke": 16, "quick": 200, "cpu": 400}
_TABLES = {"cars3d": "abcd-6", "edges2shoes": "abcd-7", "celeba": "abcd-8"}


def reproduce(experiment: str, profile: str, data: str, out: Path, dry_run: bool) -> None:
    if dry_run:
        note(describe("autoencoder", _AUTOENCODER.settings(profile, data), data))
        note("Then, if the images have domains and factors:")
        abcd.run_grid(loop_grid(STUDIED), profile, data, out, dry_run)
        return
    record, distance = measure_study(profile, data, out), default_distance(profile)
    ours = pd.DataFrame(record["metrics"]["invariance"][distance], STUDIED, dtype=float)
    name = record["data"]["name"]
    number = next((table for key, table in _TABLES.items() if key in name.lower()), "abcd-1")
    printed = paper_table(number)
    beside = printed[["f_norm", "f_unnorm"]].set_axis(STUDIED).add_prefix("paper's ")
    table = ours[["f_norm", "f_unnorm"]].join(beside).sort_values("f_norm")
    note(
        f"\nOurs, at {profile} on {name} under the {distance} distance, beside the paper's Table "
        f"{number[-1]} under VGG-16's:\n{table.round(3).to_string(na_rep='–')}\n"
        f"Spearman's ρ with the paper:\n{rank_agreement(ours, printed).round(2).to_string()}"
    )
    images, _ = train_and_test(data, record["settings"]["size"])
    if not content_factors(images).columns.empty and not _is_shoes(images):
        grid = loop_grid(tuple(ours["f_norm"].dropna().sort_values().index))
        abcd.show(abcd.run_grid(grid, profile, data, out, dry_run), profile)


def loop_grid(ranking: tuple[str, ...]) -> list[Model]:
    """ABCD with either end of the ranking as its positives."""
    return [
        *abcd.seeded("most invariant positives", transformations=sorted(ranking[:3])),
        *abcd.seeded("least invariant positives", transformations=sorted(ranking[-3:])),
    ]


def _is_shoes(images: Images) -> bool:
    return images.classes == ["edges", "photo"]


def measure_study(profile: str, data: str, out: Path) -> Record:
    settings, name = _AUTOENCODER.settings(profile, data), _AUTOENCODER.name(profile, data)
    images, test = train_and_test(data, settings.size)
    if _is_shoes(images):  # the paper studies the photographs alone
        images, test = images[images.labels == 1], test[test.labels == 1]
    order = torch.randperm(len(test), generator=torch.Generator().manual_seed(0))
    test = test[order[: _MOST_IMAGES.get(profile, 2000)]]

    def train_and_score() -> dict[str, Any]:
        run = train("autoencoder", images, profile=profile, out=out / name)
        truth, mean = test.pixels / 255, images.pixels[:: 1 + len(images) // 2000].float().mean(0)
        errors = {
            "reconstruction": run.reconstruct(test),
            "mean image": mean.expand_as(truth) / 255,
        }
        # A second distance shows how much of the ranking is the distance's doing.
        tables = [measure_invariance(run, test, d) for d in {default_distance(profile), "simclr"}]
        metrics = {
            "invariance": {
                table["distance"].iloc[0]: table.drop(columns="distance").to_dict("list")
                for table in tables
            },
            "transformations": STUDIED,
            "squared error": {key: float(F.mse_loss(x, truth)) for key, x in errors.items()},
            "curves": curves(run),
        }
        return {"hardware": run.hardware, "seconds": run.seconds, "metrics": metrics}

    settings = fit_settings(settings, images)
    return once(out / f"{name}.json", "abcd-1", settings, images, test, train_and_score)
