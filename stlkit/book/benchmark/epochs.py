"""The ABCD paper's Table 4: the time of an epoch, with the methods taking turns."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from stlkit import devices
from stlkit.book.experiments import abcd_tables
from stlkit.book.experiments.job import Job
from stlkit.book.experiments.printing import paper_set
from stlkit.book.experiments.runner import describe_data, require_same
from stlkit.book.recording import new_record, rounded, save_record
from stlkit.console import note
from stlkit.data import Images
from stlkit.data.images import summarise
from stlkit.results import paper_table
from stlkit.results.records import read_record
from stlkit.training.building import build_model
from stlkit.training.fitting import fit_images, fit_settings
from stlkit.training.memory import keeping_freed_memory
from stlkit.training.stepper import Stepper

_MODELS = [abcd_tables.ABCD, *abcd_tables.RIVALS]
_ROUNDS, _STEPS = 5, 5


def reproduce_epochs(profile: str, data: str | None, out: Path, dry_run: bool) -> None:
    if dry_run:
        note(f"{_ROUNDS} rounds of {_STEPS} steps of: {', '.join(m.label for m in _MODELS)}")
        return
    job = Job("abcd-4", abcd_tables.table(*_MODELS), profile, out, data or "")
    settings = job.settings(_MODELS[0])
    images, test = job.images(_MODELS[0])
    path, described = out / f"abcd-4-{profile}-{job.data_name}.json", describe_data(images, test)
    if path.exists():
        record = read_record(path)
        require_same(record, path, settings, described)
        note(f"{path} exists; not run again.")
    else:
        measured = rounded(_time(job, images))
        record = new_record("abcd-4", settings=asdict(settings), data=described, **measured)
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
    table = pd.DataFrame(
        {
            "seconds an epoch": epochs.median(),
            "times ABCD's": epochs.median() / epochs["ABCD"].median(),
            "the paper's ratio": pd.Series(stages).map(hours) / hours["total"],
        }
    )
    note(
        f"\nOurs, at {profile} on {images.name} ({record['hardware']}), beside the paper's on "
        f"{dataset}:\n{table.round(1).to_string(na_rep='–')}"
    )


def _time(job: Job, images: Images) -> dict[str, Any]:
    device, began, contenders = devices.choose_device(), time.monotonic(), {}
    precision = devices.choose_precision(device)
    for model in _MODELS:
        settings = job.settings(model)
        usable = fit_images(images, settings, size_was_given=True)
        settings = fit_settings(settings, usable)
        method = build_model(settings, summarise(usable))
        stepper = Stepper(method, usable, device, precision)
        for stage in range(method.stages):
            name = model.label + (f", stage {stage + 1}" if method.stages > 1 else "")
            first = stage * (settings.steps or 0) // method.stages
            contenders[name] = (stepper, first, len(usable) / settings.batch_size)

    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    with devices.fastest_convolutions(), keeping_freed_memory():
        for _ in range(1 + _ROUNDS):  # the first only warms up
            for name, (stepper, first, epoch_length) in contenders.items():
                start = time.perf_counter()
                for step in range(first, first + _STEPS):
                    stepper(step)
                devices.wait_for(device)
                seconds[name].append((time.perf_counter() - start) / _STEPS * epoch_length)
    return {
        "device": device.type,
        "hardware": devices.describe_hardware(device, precision),
        "seconds": time.monotonic() - began,
        "metrics": {"seconds an epoch": {name: each[1:] for name, each in seconds.items()}},
    }
