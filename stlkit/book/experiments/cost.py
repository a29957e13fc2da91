"""`--dry-run`: what is left to train, and what that will cost in time and memory."""

import time
from dataclasses import replace
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from stlkit import devices
from stlkit.book.experiments.experiment import Model
from stlkit.book.experiments.job import Job
from stlkit.console import duration, note
from stlkit.data import Images
from stlkit.data.images import Summary
from stlkit.methods import METHODS
from stlkit.methods.method import Batch
from stlkit.profiles import choose_settings
from stlkit.settings import Settings
from stlkit.training.building import build_model
from stlkit.training.folder import RunFolder
from stlkit.training.stepper import Stepper

# The training images of the named sets, so that a dry run downloads nothing.
_COUNTS = {
    "stl10": 105_000,
    "imagenet100": 126_689,
    "cifar10": 50_000,
    "cifar100": 50_000,
    "cars3d": 15_811,
    "smallnorb": 43_740,
}
_TIMED_STEPS = 3


class Cost(NamedTuple):
    operations: int
    gigabytes: float


class KeptForBackward(torch.autograd.graph.saved_tensors_hooks):
    """Counts the numbers that the backward pass will need, apart from the weights."""

    def __init__(self) -> None:
        self._storages: dict[int, tuple[object, int]] = {}
        super().__init__(self._note, lambda tensor: tensor)

    def _note(self, tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        self._storages[id(storage)] = (storage, storage.nbytes())
        return tensor

    def gigabytes(self, model: nn.Module) -> float:
        """In mixed precision: 2 bytes for each of those numbers, and 18 for each weight.

        A weight has a gradient, up to two moments in the optimiser, and a copy in 16 bits.
        """
        weights = {id(weight.untyped_storage()) for weight in model.parameters()}
        kept = sum(size for key, (_, size) in self._storages.items() if key not in weights)
        return (kept / 2 + 18 * sum(weight.numel() for weight in model.parameters())) / 1e9


def step_cost(settings: Settings) -> Cost:
    """Of a step's networks, counted on tensors that have a shape and no values."""
    count, size = settings.batch_size, settings.size
    with torch.device("meta"):
        model = build_model(settings, Summary("", "", count, count))
    draws = model.draw(count, torch.Generator())
    draws = [{name: rows.to("meta") for name, rows in view.items()} for view in draws]
    views = model.views(torch.empty(count, 3, size, size, device="meta"), draws)
    rows = torch.arange(count, device="meta")
    kept = KeptForBackward()
    with FlopCounterMode(display=False) as counter:
        with kept:
            terms, _ = model.to("meta")(Batch(views, draws, rows, rows))
        terms["loss"].backward()
    return Cost(counter.get_total_flops(), kept.gigabytes(model))


def list_runs(job: Job) -> None:
    rows, costs = [], {}
    for model in job.experiment.models:
        if model.label not in costs:
            costs[model.label] = step_cost(job.settings(model))
        steps = _steps(job, model)
        state, done = _progress(job, model, steps)
        row = {"model": model.label, "seed": model.seed, "steps": steps, "state": state}
        row["GPU memory (GB)"] = costs[model.label].gigabytes
        row["TFLOP left"] = max(0, steps - done) * costs[model.label].operations / 1e12
        rows.append(row)
    table, rate = pd.DataFrame(rows), _rate(job) / 1e12
    table["time left"] = (table["TFLOP left"] / rate).map(duration)
    note(table.to_string(index=False, float_format="{:,.1f}".format))
    note(
        f"\n{(table['state'] != 'recorded').sum()} of {len(table)} runs are left, at "
        f"{job.profile} on {job.data}: roughly {duration(table['TFLOP left'].sum() / rate)} of "
        f"training on {devices.describe_hardware(devices.choose_device())}, going by "
        f"{_TIMED_STEPS} steps of SimCLR. AugMix and scoring come on top. The memory is an "
        "estimate, for mixed precision."
    )
    if job.transfer:
        note(f"They are scored on: {', '.join(job.transfer)}.")


def _steps(job: Job, model: Model) -> int:
    settings = job.settings(model)
    if settings.steps is not None:
        return settings.steps
    count = _COUNTS.get(job.data) or len(job.images(model)[0])
    return METHODS[model.method].stages * settings.epochs * max(1, count // settings.batch_size)


def _progress(job: Job, model: Model, steps: int) -> tuple[str, int]:
    if job.record_path(model).exists():
        return "recorded", steps
    folder = job.folder(model)
    if folder.is_dir() and (checkpoint := RunFolder(folder).newest()):
        return f"at step {checkpoint.step:,}", checkpoint.step
    return "to do", 0


def _rate(job: Job) -> float:
    """Operations a second, in training on this machine."""
    device = devices.choose_device()
    settings = choose_settings("simclr", job.profile, steps=1 + _TIMED_STEPS)
    if settings.encoder.startswith("resnet"):  # a whole batch might not fit, or take minutes
        settings = replace(settings, batch_size=4 if device.type == "cpu" else 64)
    shape = (settings.batch_size, 3, settings.size, settings.size)
    noise = Images(torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator()))
    model = build_model(settings, Summary("", "", len(noise), 0))
    stepper = Stepper(model, noise, device, devices.choose_precision(device))
    times = []
    for step in range(1 + _TIMED_STEPS):  # the first only warms up
        stepper(step)
        devices.wait_for(device)
        times.append(time.perf_counter())
    return _TIMED_STEPS * step_cost(settings).operations / (times[-1] - times[0])
