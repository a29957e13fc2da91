"""`train`: from a method's name and some images to a run."""

import inspect
import math
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from stlkit.console import note, warn
from stlkit.data import Images, load_images
from stlkit.data.images import resized, summarise
from stlkit.errors import InputError, TrainingError, unknown
from stlkit.methods import METHODS
from stlkit.profiles import OVERRIDABLE, choose_settings, default_data
from stlkit.settings import Settings
from stlkit.sources import Source
from stlkit.training import devices, processes
from stlkit.training.checkpoints import Checkpoint
from stlkit.training.folder import RunFolder
from stlkit.training.loop import Loop
from stlkit.training.run import Run
from stlkit.training.stepper import Stepper, build_model

_STEPS_WORTH_COMPILING = 10_000


def train(
    method: str,
    images: Images | Source | None = None,
    *,
    profile: str = "quick",
    preset: str | None = None,
    out: str | os.PathLike[str] | None = None,
    max_minutes: float | None = None,
    checkpoint_seconds: float = 30,
    device: str | None = None,
    precision: str | None = None,
    compile: bool | None = None,
    progress: bool = True,
    callback: Callable[[pd.DataFrame], object] | None = None,
    **overrides: Any,
) -> Run:
    """Train a method, or continue the run that `out` holds.

    Args:
        method: ``"stl"`` or ``"simclr"``.
        images: `Images`, or a source for `load_images`. By default, the profile's data.
        profile: The scale: ``"smoke"``, ``"quick"``, ``"cpu"``, ``"colab"`` or ``"paper"``.
        preset: A variation of the recipe: ``"code"`` or ``"imagenet100"``.
        out: The run's folder. Without one, nothing is written.
        max_minutes: Save and return after this much training, finished or not.
        checkpoint_seconds: The longest stretch of training between two checkpoints.
        device: By default CUDA, MPS or the CPU, whichever is there.
        precision: ``"fp32"``, ``"bf16"`` or ``"fp16"``. By default, what suits the device.
        compile: Whether to use ``torch.compile``. By default, for 10,000 steps or more on one GPU
            of compute capability 8 or later.
        progress: Whether to show the bar and the forecast of the cost.
        callback: Called with the history so far, every two seconds and at the end.
        **overrides: Settings that replace the profile's, such as ``steps``, ``seed`` or
            ``batch_size``. The page on training lists them.
    """
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    for name in overrides.keys() - set(OVERRIDABLE):
        raise unknown(
            "keyword", name, [*OVERRIDABLE, *list(inspect.signature(train).parameters)[2:-1]]
        )
    settings = choose_settings(method, profile, preset, **overrides)
    if compile not in (None, True, False):
        raise InputError(f"compile must be True, False or None; got {compile!r}.")
    budget = math.inf if max_minutes is None else 60 * _time_limit("max_minutes", max_minutes)
    interval = _time_limit("checkpoint_seconds", checkpoint_seconds)
    target = devices.choose_device(device)
    precision = devices.choose_precision(target, precision)
    processes.join(target)

    images = _at_training_size(images, settings, size_was_given="size" in overrides)
    settings, data = fit_settings(settings, images), summarise(images)
    if len(set(processes.from_all((settings, data.hash)))) > 1:
        raise InputError("The processes have different data or settings. Give all the same ones.")
    model = build_model(settings, data)
    folder = None if out is None else RunFolder(Path(out).expanduser())

    with ExitStack() as held:
        stored = folder and processes.from_first(lambda: folder.claim(settings, data, held))
        if stored and stored.step == settings.steps:
            note(f"{out} already holds this run, finished. Loaded it without training.")
            return Run(stored, target)
        record = stored or Checkpoint(settings, data)
        record.hardware = devices.describe_hardware(target)
        if compile is None:
            is_long = (settings.steps or 0) - record.step >= _STEPS_WORTH_COMPILING
            compile = is_long and devices.has_native_bf16(target) and processes.count() == 1
        if progress:
            note(
                f"{method} on {data.name} ({len(images):,} images, {settings.size} px): "
                f"{settings.steps:,} steps of {settings.batch_size}, {target.type}, {precision}."
            )
        if target.type == "cuda":
            held.enter_context(devices.fastest_convolutions())
        try:
            stepper = Stepper(model, images, target, precision, compile)
            if stored:
                note(f"Continuing {out} from step {stored.step:,}.")
                stepper.restore(stored.weights, stored.state)
                record.weights, record.state = {}, {}
            callback = callback if processes.rank() == 0 else None
            return Run(
                Loop(stepper, record, folder, budget, interval, progress, callback).run(), target
            )
        except torch.OutOfMemoryError:
            raise TrainingError(
                f"The GPU has too little memory for batches of {settings.batch_size} at "
                f"{settings.size} px. Lower batch_size or size, or spread the batch with torchrun."
            ) from None


def _time_limit(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not float(value) >= 0:
        raise InputError(f"{name} must be a number, zero or more; got {value!r}.")
    return float(value)


def _at_training_size(
    images: Images | Source | None, settings: Settings, size_was_given: bool
) -> Images:
    if isinstance(images, torch.Tensor):
        raise InputError("To train on a uint8 tensor, wrap it: stlkit.Images(pixels).")
    if not isinstance(images, Images):
        source = default_data(settings.profile) if images is None else images
        return load_images(source, "train", settings.size)
    if images.size < settings.size and not size_was_given:
        warn(
            f"Training at {images.size} px, the size of these images, instead of the profile's "
            f"{settings.size}. Load them larger, or pass size={settings.size} to enlarge them."
        )
        return images
    return resized(images, settings.size)


def fit_settings(settings: Settings, images: Images) -> Settings:
    """The settings with the real size, a batch that fits, and the length in steps."""
    # Each process needs whole pairs, and two of them for batch norm.
    unit = processes.count() * (2 if METHODS[settings.method].aligned else 1)
    if len(images) < max(4, 2 * unit):
        raise InputError(
            f"Training needs at least {max(4, 2 * unit)} images; {images.name} has {len(images)}."
        )
    batch_size = max(2 * unit, min(settings.batch_size, len(images)) // unit * unit)
    if batch_size != settings.batch_size:
        why = f"there are only {len(images)} images"
        if len(images) >= settings.batch_size:
            why = f"it must be a multiple of {unit}, and at least {2 * unit}, to be shared evenly"
        warn(f"Using batches of {batch_size} instead of {settings.batch_size}: {why}.")
    steps = (
        settings.epochs * (len(images) // batch_size) if settings.steps is None else settings.steps
    )
    return replace(settings, size=images.size, batch_size=batch_size, steps=steps)
