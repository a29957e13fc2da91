"""The ABCD paper's Table 4: the time of an epoch, with the methods taking turns."""

import time
from pathlib import Path
from typing import Any

import pandas as pd

from stlkit.console import note
from stlkit.data import Images
from stlkit.data.images import summarise
from stlkit.reproduce.abcd import BASELINES
from stlkit.reproduce.models import Model, paper_set, train_and_test
from stlkit.reproduce.once import once
from stlkit.results import paper_table
from stlkit.sources import locate, source_name
from stlkit.training import devices
from stlkit.training.fitting import fit_images, fit_settings
from stlkit.training.stepper import Stepper, build_model

_MODELS = [Model("ABCD"), *BASELINES]
_ROUNDS, _STEPS = 5, 5


def reproduce(experiment: str, profile: str, data: str, out: Path, dry_run: bool) -> None:
    if dry_run:
        note(f"{_ROUNDS} rounds of {_STEPS} steps of: {', '.join(m.label for m in _MODELS)}")
        return
    settings = _MODELS[0].settings(profile, data)
    images, test = train_and_test(data, settings.size)
    path = out / f"abcd-4-{profile}-{source_name(locate(data))}.json"
    record = once(path, experiment, settings, images, test, lambda: _time(profile, data, images))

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


def _time(profile: str, data: str, images: Images) -> dict[str, Any]:
    device, began, contenders = devices.choose_device(), time.monotonic(), {}
    precision = devices.choose_precision(device)
    for model in _MODELS:
        settings = model.settings(profile, data)
        usable = fit_images(images, settings, size_was_given=True)
        settings = fit_settings(settings, usable)
        method = build_model(settings, summarise(usable))
        stepper = Stepper(method, usable, device, precision)
        for stage in range(method.stages):
            name = model.label + (f", stage {stage + 1}" if method.stages > 1 else "")
            first = stage * (settings.steps or 0) // method.stages
            contenders[name] = (stepper, first, len(usable) / settings.batch_size)

    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    with devices.fastest_convolutions():
        for _ in range(1 + _ROUNDS):  # the first only warms up
            for name, (stepper, first, epoch_length) in contenders.items():
                start = time.perf_counter()
                for step in range(first, first + _STEPS):
                    stepper(step)
                devices.wait_for(device)
                seconds[name].append((time.perf_counter() - start) / _STEPS * epoch_length)
    return {
        "hardware": devices.describe_hardware(device, precision),
        "seconds": time.monotonic() - began,
        "metrics": {"seconds an epoch": {name: each[1:] for name, each in seconds.items()}},
    }
