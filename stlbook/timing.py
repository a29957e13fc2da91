"""The cost benchmarks: STL's Table 1 beside a plain pipeline and lightly, and ABCD's Table 4."""

import math
import os
import time
import timeit
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from importlib.util import find_spec
from itertools import count, product, repeat
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch.utils.benchmark import Timer

from stlbook import baselines
from stlbook.experiments import abcd_tables
from stlbook.experiments.experiment import Job
from stlbook.experiments.runner import describe_data, require_same
from stlbook.recording import new_record, rounded, save_record
from stlbook.tables import paper_set
from stlkit.data import Images, load_images
from stlkit.data.images import resized, summarise
from stlkit.errors import InputError, TrainingError
from stlkit.profiles import choose_settings
from stlkit.results import paper_table, read_record
from stlkit.support import devices
from stlkit.support.console import note, progress_bar
from stlkit.training.cpu import Conv3x3, keeping_freed_memory
from stlkit.training.plan import fit_images, fit_settings
from stlkit.training.stepper import Stepper, build_model
from stlkit.transforms import Augmentation

_AUGMENTED_IMAGES, _MOST_IMAGES = 256, 4500
_WITHOUT = _NO_SHORT_CONVOLUTIONS, _NO_KEPT_MEMORY = "no short convolutions", "no kept memory"
# (Loader workers, threads). A baseline gets each way to share two cores; its best one counts.
_SHARINGS = ((0, 2), (1, 1), (2, 2))


@dataclass(frozen=True)
class Trial:
    task: str  # "augment" or "step"
    scale: str | int  # the image size, or the profile
    pipeline: str = "stlkit"  # or "compiled", "plain", "lightly", or one of `_WITHOUT`
    method: str = "stl"
    device: str = "cpu"
    threads: int = 2
    workers: int = 0  # of a baseline's DataLoader
    warm_up: int = 0  # besides the timer's own two
    repeats: int = 1
    rounds: int = 1


def _table_1(ours: Trial) -> list[Trial]:
    return [replace(ours, method=method) for method in ("stl", "simclr", "augself", "equimod")]


def _step_trials(ours: Trial, sharings: tuple[tuple[int, int], ...]) -> list[Trial]:
    others = [("plain", "stl")]
    if find_spec("lightly"):
        others.append(("lightly", "simclr"))
    return _table_1(ours) + [
        replace(ours, pipeline=pipeline, method=method, workers=workers, threads=threads)
        for (pipeline, method), (workers, threads) in product(others, sharings)
    ]


def plan(profile: str, experiment: str = "stl-1") -> tuple[list[Trial], int]:
    """The trials, and how many times each of them gets a turn."""
    if profile == "smoke":
        return [Trial("step", "smoke", pipeline) for pipeline in ("plain", "stlkit")], 1
    small, large = Trial("step", profile, warm_up=3, repeats=20), Trial("step", "paper")
    if experiment == "stl-steps":
        if profile != "cpu":
            raise InputError("stl-steps times the CPU. Use it with --profile cpu.")
        trials = [replace(small, pipeline=each) for each in _WITHOUT] + _table_1(small)
        return trials + [replace(large, pipeline=each) for each in ("stlkit", *_WITHOUT)], 3
    if profile in ("colab", "paper"):
        # A GPU is not shared, and compiling is slow, so each contender has one turn of 3 rounds.
        ours = Trial("step", "paper", device="cuda", warm_up=20, repeats=50, rounds=3)
        plain = replace(ours, pipeline="plain", workers=2, warm_up=5, repeats=6)
        return [plain, *_table_1(ours), *_table_1(replace(ours, pipeline="compiled"))[:2]], 1
    pipelines = product((96, 32), ("plain", "stlkit"))
    trials = [Trial("augment", *each, threads=1, repeats=4) for each in pipelines]
    trials += _step_trials(small, _SHARINGS)
    return (trials, 1) if profile == "quick" else (trials + _step_trials(large, ((2, 2),)), 3)


def _augmentations(trial: Trial, images: Images) -> Iterator[object]:
    pixels = resized(images[:_AUGMENTED_IMAGES], int(trial.scale)).pixels
    pairs, chain = baselines.PairViews(pixels), Augmentation()
    while True:
        if trial.pipeline == "plain":
            yield torch.utils.data.default_collate([pairs[index] for index in range(len(pairs))])
        else:
            draws = [chain.sample(len(pixels), int(trial.scale), aligned=True) for _ in range(2)]
            yield [chain.apply(pixels, view) for view in draws]


def _steps(trial: Trial, images: Images) -> Iterator[object]:
    settings = choose_settings(trial.method, str(trial.scale), steps=10_000)
    images, device = resized(images, settings.size), devices.choose_device(trial.device)
    model = build_model(settings, summarise(images))
    if trial.pipeline in ("plain", "lightly"):
        steps = baselines.plain_steps if trial.pipeline == "plain" else baselines.lightly_steps
        return steps(model, images.pixels, device, trial.workers)
    precision = devices.choose_precision(device)
    stepper = Stepper(model, images, device, precision, trial.pipeline == "compiled")
    for layer in model.modules() if trial.pipeline == _NO_SHORT_CONVOLUTIONS else ():
        if isinstance(layer, Conv3x3):
            layer.least_batch = math.inf
    return map(stepper, count())


def _seconds_each(work: Iterator[object], repeats: int, threads: int) -> float:
    return Timer("next(work)", globals={"work": work}, num_threads=threads).timeit(repeats).mean


def measure(trial: Trial, images: Images) -> list[float]:
    """For each round, the mean time of a repeat."""
    work = (_augmentations if trial.task == "augment" else _steps)(trial, images)
    keeps_memory = trial.task == "step" and trial.pipeline in ("stlkit", _NO_SHORT_CONVOLUTIONS)
    memory = keeping_freed_memory() if keeps_memory else nullcontext()
    with devices.fastest_convolutions(), memory, warnings.catch_warnings():
        warnings.filterwarnings("error", "torch.compile failed")  # or eager would pass for it
        for _ in range(trial.warm_up):
            next(work)
        return [_seconds_each(work, trial.repeats, trial.threads) for _ in range(trial.rounds)]


def reproduce_speed(experiment: str, profile: str, data: str, out: Path, dry_run: bool) -> None:
    trials, turns = plan(profile, experiment)
    if dry_run:
        note(f"{turns} turns of:\n{pd.DataFrame(map(asdict, trials))}")
        return
    os.environ["LIGHTLY_DID_VERSION_CHECK"] = "True"  # or importing it goes online
    device, images = devices.choose_device(trials[0].device), load_images(data, size=96)
    if len(images := images[:_MOST_IMAGES]) < _AUGMENTED_IMAGES:
        raise InputError(f"The benchmark needs {_AUGMENTED_IMAGES} images; got {len(images)}.")
    path = out / f"{experiment}-{profile}-{device.type}.json"
    hardware = devices.describe_hardware(device)
    settings = {"profile": profile, "rounds": turns * trials[0].rounds, "device": device.type}
    settings.update(finished=False, failed=[])
    record = new_record(
        experiment,
        settings=settings,
        data=asdict(summarise(images)),
        device=device.type,
        hardware=hardware,
        metrics=[],
    )
    record = read_record(path) if path.exists() else record
    if record["settings"].get("finished", True):
        note(f"{path} exists; not run again.")
    elif record["hardware"] != hardware:
        raise InputError(f"{path} was begun on {record['hardware']}. Choose another --out.")
    else:
        _take_turns(trials, turns, images, record, path)

    if record["metrics"]:
        table = pd.DataFrame(record["metrics"]).astype({"scale": str})
        groups = table.groupby(["task", "scale", "method", "pipeline", "workers"], sort=False)
        note(f"Median seconds:\n{groups['seconds'].median().round(4).to_string()}")
    note(
        f"\nThe paper's Table 1, ResNet-50 on a GPU:\n{paper_table('stl-1').to_string(index=False)}"
    )
    if failed := record["settings"].get("failed"):
        errors = "\n".join(f"{row['pipeline']} {row['method']}: {row['error']}" for row in failed)
        raise TrainingError(f"These trials failed. Delete {path} to try again.\n{errors}")


def _take_turns(
    trials: list[Trial], turns: int, images: Images, record: dict[str, Any], path: Path
) -> None:
    """With one turn, each trial is saved. Several turns must share a sitting to be comparable."""
    earlier = record["metrics"] + record["settings"]["failed"]
    left = [t for t in trials if not any(row.items() >= asdict(t).items() for row in earlier)]
    for turn, trial in progress_bar(iterable=[*product(range(turns), left)], desc="benchmark"):
        start = time.monotonic()
        try:
            for number, seconds in enumerate(rounded(measure(trial, images)), turn * trial.rounds):
                record["metrics"].append({**asdict(trial), "round": number, "seconds": seconds})
        except Exception as error:  # a compiler's or a driver's, which must not cost the others
            record["settings"]["failed"].append({**asdict(trial), "error": str(error)[-2000:]})
        record["seconds"] = round(record["seconds"] + time.monotonic() - start, 1)
        if turns == 1:
            save_record(path, record)
    record["settings"]["finished"] = True
    save_record(path, record)


def reproduce_epochs(profile: str, data: str, out: Path, dry_run: bool) -> None:
    models = [abcd_tables.ABCD, *abcd_tables.RIVALS]
    if dry_run:
        note(f"5 rounds of 5 steps of: {', '.join(model.label for model in models)}")
        return
    job = Job("abcd-4", abcd_tables.table(*models), profile, out, data)
    settings, (images, test) = job.settings(models[0]), job.images(models[0])
    path, described = out / f"abcd-4-{profile}-{job.data_name}.json", describe_data(images, test)
    if path.exists():
        require_same(record := read_record(path), path, settings, described)
        note(f"{path} exists; not run again.")
    else:
        measured = rounded(_time_epochs(job, images))
        record = new_record("abcd-4", settings=dict(vars(settings)), data=described, **measured)
        save_record(path, record)

    epochs = pd.DataFrame(record["metrics"]["seconds an epoch"])
    epochs["LORD, both stages"] = epochs["LORD, stage 1"] + epochs.pop("LORD, stage 2")
    dataset = paper_set(images.name)
    hours = paper_table("abcd-4").query("dataset == @dataset").set_index("stage")["hours"]
    stages = {
        "ABCD": "total",
        "LORD, stage 1": "end_of_stage1",
        "LORD, both stages": "end_of_stage2",
    }
    table = epochs.median().to_frame("seconds an epoch")
    table["times ABCD's"] = epochs.median() / epochs["ABCD"].median()
    table["the paper's ratio"] = pd.Series(stages).map(hours) / hours["total"]
    note(
        f"\nOurs, at {profile} on {images.name} ({record['hardware']}), beside the paper's on "
        f"{dataset}:\n{table.round(1).to_string(na_rep='–')}"
    )


def _processor_seconds(work: Iterator[object], device: torch.device) -> float:
    """Of one repeat. A CPU counts its own time, to which other programs add nothing."""
    if device.type != "cpu":
        return _seconds_each(work, 5, torch.get_num_threads())
    next(work)
    return timeit.timeit(lambda: next(work), timer=time.process_time, number=5) / 5


def _time_epochs(job: Job, images: Images) -> dict[str, Any]:
    device, began, contenders = devices.choose_device(), time.monotonic(), {}
    precision = devices.choose_precision(device)
    for model in job.experiment.models:
        usable = fit_images(images, job.settings(model), size_was_given=True)
        settings = fit_settings(job.settings(model), usable)
        method = build_model(settings, summarise(usable))
        stepper = Stepper(method, usable, device, precision)
        for stage in range(method.stages):
            name = model.label + (f", stage {stage + 1}" if method.stages > 1 else "")
            first = stage * (settings.steps or 0) // method.stages
            contenders[name] = map(stepper, repeat(first)), len(usable) / settings.batch_size

    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    with devices.fastest_convolutions(), keeping_freed_memory():
        for _, (name, (work, epoch_length)) in product(range(5), contenders.items()):
            seconds[name].append(_processor_seconds(work, device) * epoch_length)
    hardware, spent = devices.describe_hardware(device, precision), time.monotonic() - began
    metrics = {"seconds an epoch": seconds}
    return {"device": device.type, "hardware": hardware, "seconds": spent, "metrics": metrics}
