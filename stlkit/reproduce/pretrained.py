"""Pretraining and scoring one model of the STL paper. Its tables share these records."""

import re
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from stlkit import evaluation
from stlkit.console import note
from stlkit.data import Images, Task, load_task, load_train_and_test
from stlkit.data.images import UNLABELLED, summarise
from stlkit.errors import InputError
from stlkit.evaluation.codes import crop_apart
from stlkit.profiles import choose_settings
from stlkit.reproduce.once import Record, once, rounded
from stlkit.results.records import save_record
from stlkit.settings import Settings
from stlkit.sources import locate, source_name
from stlkit.storage import locked
from stlkit.training import Run, devices, health, processes, train
from stlkit.training.fitting import fit_settings

# How hard each profile evaluates. The full ones follow App. C, and use every test image.
_SMALL = {"strengths": 15, "iterations": 40, "rounds": 4, "epochs": 6, "images": 200}
_FULL = {"strengths": 45, "iterations": 5000, "rounds": 50, "epochs": 1, "images": 8000}
_SMOKE = {"strengths": 3, "iterations": 10, "rounds": 1, "epochs": 1, "images": 8}
EFFORT = {"smoke": _SMOKE, "quick": _SMALL, "cpu": _SMALL, "colab": _FULL, "paper": _FULL}
_PROBE_IMAGES = 5000  # as many as STL-10 has labelled


@dataclass(frozen=True)
class Model:
    label: str
    method: str
    seed: int = 0
    overrides: dict[str, Any] = field(default_factory=dict)
    length: float = 1  # times the profile's, so that a step that costs more gets the same time


@dataclass
class Study:
    """What the models of a table have in common. Images are loaded when first needed."""

    profile: str
    data: str
    transfer: Sequence[str]
    out: Path
    preset: str | None = None

    def keywords(self, model: Model) -> dict[str, Any]:
        keywords = {"profile": self.profile, "preset": self.preset, "seed": model.seed}
        if model.length != 1:
            keywords |= lengthened(choose_settings("stl", self.profile, self.preset), model.length)
        return keywords | model.overrides

    def settings(self, model: Model) -> Settings:
        return choose_settings(model.method, **self.keywords(model))

    def folder(self, model: Model) -> Path:
        label = re.sub(r"\W+", "_", model.label.lower())
        name = source_name(locate(self.data))
        return self.out / f"stl-{label}-{self.profile}-{name}-seed{model.seed}"

    def record_path(self, model: Model, suffix: str = "") -> Path:
        return self.out / f"{self.folder(model).name}{suffix}.json"

    @cached_property
    def size(self) -> int:
        return choose_settings("simclr", self.profile, self.preset).size

    @cached_property
    def images(self) -> tuple[Images, Images]:
        return load_train_and_test(self.data, self.size)

    @cached_property
    def tasks(self) -> dict[str, tuple[Task, str]]:
        """Each task and its images' hash, by name. The first is in-domain, if there are labels."""
        sources = [self.data] * (self.images[0].labels is not None) + list(self.transfer)
        tasks: dict[str, tuple[Task, str]] = {}
        for task in (load_task(source, self.size) for source in dict.fromkeys(sources)):
            parts = (task.train, task.validation, task.test)
            found = (task, "".join(summarise(part).hash[:6] for part in parts))
            if tasks.setdefault(task.train.name, found)[1] != found[1]:
                raise InputError(f"Two different sets are named {task.train.name}. Rename one.")
        return tasks

    def digests(self) -> dict[str, str]:
        """The hash of each task. Only the first process scores, so only it loads them."""
        return processes.from_first(lambda: {name: h for name, (_, h) in self.tasks.items()})

    def trained(self, model: Model) -> Run:
        return train(model.method, self.images[0], out=self.folder(model), **self.keywords(model))


def lengthened(settings: Settings, times: float) -> dict[str, Any]:
    """The keyword of `train` for a schedule that many times as long."""
    if settings.steps is None:
        return {"epochs": round(times * settings.epochs)}
    return {"steps": round(times * settings.steps)}


def measure(model: Model, study: Study, parts: Collection[str]) -> Record:
    """The model's record, after any of `parts` that it lacks have been measured and added."""
    processes.join(devices.choose_device())
    locks = study.out / ".locks"  # tables share models, and may be run side by side
    locks.mkdir(parents=True, exist_ok=True)
    with locked(locks / study.folder(model).name) if processes.rank() == 0 else nullcontext():
        return _complete(model, study, parts)


def _complete(model: Model, study: Study, parts: Collection[str]) -> Record:
    images, test = study.images
    digests = study.digests() if "transfer" in parts else {}  # a missing set fails before training
    path, trained = study.record_path(model), cache(lambda: study.trained(model))

    def pretrain() -> dict[str, Any]:
        facts = {"hardware": trained().hardware, "seconds": trained().seconds}
        return facts | {"label": model.label, "metrics": {"training": _ending(trained())}}

    def run() -> Run:
        if _on_first(_ending, trained()) != metrics["training"]:
            raise InputError(
                f"{path} describes another run than {study.folder(model)}, which was probably "
                "trained again on other hardware. Move that record away to score this run afresh."
            )
        return trained()

    record = once(path, "stl", fit_settings(study.settings(model), images), images, test, pretrain)
    metrics, effort = record["metrics"], EFFORT[study.profile]
    known = {row["set"]: row["hash"] for row in metrics.get("transfer", [])}
    for name, digest in digests.items():
        if known.get(name, digest) != digest:
            raise InputError(f"{path} was scored on other images named {name}. Rename these.")
        if name not in known:
            note(f"Scoring {model.label}, seed {model.seed}: transfer to {name}.")
            row = _on_first(_transfer, run(), study, name) | {"hash": digest}
            metrics.setdefault("transfer", []).append(rounded(row))
            processes.from_first(lambda: save_record(path, record))
    for part in sorted(set(parts) - metrics.keys() - {"transfer"}):
        note(f"Scoring {model.label}, seed {model.seed}: {part}.")
        metrics[part] = rounded(_on_first(_PARTS[part], run(), images, test, effort))
        processes.from_first(lambda: save_record(path, record))
    # Another table may have scored this model on other sets, which must not enter this one's mean.
    asked = [row for row in metrics.get("transfer", []) if row["set"] in digests]
    return record | {"metrics": metrics | {"transfer": asked}}


def _ending(run: Run) -> Any:
    """The mean of each logged value over the last steps."""
    return rounded(run.history.tail(health.WINDOW).mean().dropna().to_dict())


def _on_first(function: Any, *arguments: Any) -> Any:
    return processes.from_first(lambda: function(*arguments))


def _transfer(run: Run, study: Study, name: str) -> dict[str, Any]:
    (task, _), effort = study.tasks[name], EFFORT[study.profile]
    sweep = {key: effort[key] for key in ("strengths", "iterations")}
    result = evaluation.linear_transfer(run, task, **sweep)
    return {
        "set": task.train.name,
        "accuracy": result.accuracy,
        "validation": result.validation.max(),
        "strength": result.strength,
        "classes": len(task.train.classes),
    }


def _some(images: Images, count: int) -> Images:
    """Always the same random ones, since files come sorted by class."""
    order = torch.randperm(len(images), generator=torch.Generator().manual_seed(0))
    if images.labels is not None:  # STL-10's labelled images come first
        order = order[(images.labels[order] == UNLABELLED).byte().argsort(stable=True)]
    return images[order[:count]]


def _prediction(run: Run, images: Images, test: Images, effort: dict[str, int]) -> Any:
    length = {key: effort[key] for key in ("rounds", "epochs")}
    fitted = _some(images, _PROBE_IMAGES)
    return evaluation.predict_transformations(run, fitted, test, **length).to_dict()


def _space(run: Run, images: Images) -> evaluation.EquivariantSpace:
    return evaluation.EquivariantSpace(run, _some(images, 1024))


def _rows(table: pd.DataFrame) -> Any:
    return table.reset_index().to_dict("records")


def _equivariance(run: Run, images: Images, test: Images, effort: dict[str, int]) -> Any:
    return _rows(evaluation.score_equivariance(_space(run, images), _some(test, effort["images"])))


def _laws(run: Run, images: Images, test: Images, effort: dict[str, int]) -> Any:
    some = _some(test, min(200, effort["images"]))  # "same image" depends on their number
    table = evaluation.score_group_laws(_space(run, images), some)
    return _rows(table.groupby(["walk", "predictor"], sort=False).mean())


def _codes(run: Run, images: Images, test: Images, effort: dict[str, int]) -> Any:
    codes = evaluation.transformation_codes(run, test, pairs_per_image=max(2, 400 // len(test)))
    extra = {"image": evaluation.image_dependence(run, test), "crop apart": crop_apart(codes)}
    return evaluation.score_codes(codes).to_dict() | extra


def _validation(run: Run, images: Images, test: Images, effort: dict[str, int]) -> Any:
    """The code's scores on a part of the training images, for choosing a recipe without `test`."""
    some = _some(images, 1800)
    pairs = max(2, 400 // len(some))
    codes = evaluation.transformation_codes(run, some, pairs_per_image=pairs, seed=1)
    return evaluation.score_codes(codes).to_dict()


_PARTS = {
    "validation": _validation,
    "prediction": _prediction,
    "equivariance": _equivariance,
    "laws": _laws,
    "codes": _codes,
}
