"""`--dry-run` for the STL paper's grids: what is left to train, and what that will cost."""

import time
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
import torch
from torch.utils.flop_counter import FlopCounterMode

from stlkit.console import duration, note
from stlkit.data import Images
from stlkit.data.images import Summary
from stlkit.methods import METHODS
from stlkit.methods.base import Batch
from stlkit.profiles import choose_settings
from stlkit.reproduce.pretrained import Model, Study
from stlkit.settings import Settings
from stlkit.training import devices
from stlkit.training.folder import RunFolder
from stlkit.training.stepper import Stepper, build_model

# So that a dry run downloads nothing.
_COUNTS = {"stl10": 105_000, "imagenet100": 126_689, "cifar10": 50_000, "cifar100": 50_000}
_TIMED_STEPS = 3


def list_runs(grid: Sequence[Model], study: Study) -> None:
    rows, work = [], {}
    for model in grid:
        settings, folder = study.settings(model), study.folder(model)
        steps = settings.steps
        if steps is None:
            count = _COUNTS.get(study.data) or len(study.images[0])
            steps = settings.epochs * max(1, count // settings.batch_size)
        if study.record_path(model).exists():
            state, left = "recorded", 0
        elif folder.is_dir() and (checkpoint := RunFolder(folder).newest()):
            state, left = f"at step {checkpoint.step:,}", max(0, steps - checkpoint.step)
        else:
            state, left = "to do", steps
        if model.label not in work:
            work[model.label] = step_operations(settings)
        row = {"model": model.label, "seed": model.seed, "steps": steps, "state": state}
        rows.append(row | {"TFLOP left": left * work[model.label] / 1e12})
    table, rate = pd.DataFrame(rows), _rate(study) / 1e12
    table["time left"] = (table["TFLOP left"] / rate).map(duration)
    note(table.to_string(index=False, formatters={"TFLOP left": "{:,.1f}".format}))
    note(
        f"\n{(table['state'] != 'recorded').sum()} of {len(table)} runs are left, at "
        f"{study.profile} on {study.data}: roughly {duration(table['TFLOP left'].sum() / rate)} of "
        f"pretraining on {devices.describe_hardware(devices.choose_device())}, going by "
        f"{_TIMED_STEPS} steps of SimCLR. AugMix and scoring come on top."
    )
    if study.transfer:
        note(f"They are scored on: {', '.join(study.transfer)}.")


def step_operations(settings: Settings) -> int:
    """The floating-point operations of a step's networks, counted without computing any."""
    count, size = settings.batch_size, settings.size
    with torch.device("meta"):
        model = METHODS[settings.method](settings, Summary("", "", count, 0))
    draws = model.draw(count, torch.Generator())
    draws = [{name: rows.to("meta") for name, rows in view.items()} for view in draws]
    views = model.views(torch.empty(count, 3, size, size, device="meta"), draws)
    with FlopCounterMode(display=False) as counter:
        model(Batch(views, draws, torch.empty(0), torch.empty(0)))[0]["loss"].backward()
    return counter.get_total_flops()


def _rate(study: Study) -> float:
    """Operations a second, in training on this machine."""
    settings, device = (
        choose_settings("simclr", study.profile, study.preset),
        devices.choose_device(),
    )
    if settings.encoder.startswith("resnet"):  # a whole batch might not fit, or take minutes
        settings = replace(settings, batch_size=4 if device.type == "cpu" else 64)
    settings = replace(settings, steps=1 + _TIMED_STEPS)
    shape = (settings.batch_size, 3, settings.size, settings.size)
    noise = Images(torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator()))
    model = build_model(settings, Summary("", "", len(noise), 0))
    stepper = Stepper(model, noise, device, devices.choose_precision(device))
    times = []
    for step in range(1 + _TIMED_STEPS):  # the first only warms up
        stepper(step)
        devices.wait_for(device)
        times.append(time.perf_counter())
    return _TIMED_STEPS * step_operations(settings) / (times[-1] - times[0])
