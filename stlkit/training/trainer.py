"""`train`: resolve the settings, open the folder, and fit."""

import os
import statistics
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from stlkit.errors import InputError, TrainingError
from stlkit.methods import Method
from stlkit.support import devices, processes
from stlkit.support.console import note
from stlkit.support.settings import MANNER
from stlkit.training.board import Board, probe_images
from stlkit.training.checkpoints import Checkpoint
from stlkit.training.cpu import keeping_freed_memory
from stlkit.training.folder import RunFolder
from stlkit.training.identity import objection
from stlkit.training.loop import Loop
from stlkit.training.manner import Manner
from stlkit.training.plan import Plan, frozen_run, make_plan
from stlkit.training.run import Run
from stlkit.training.stepper import Stepper
from stlkit.training.stored import checked_run


def train(
    method: str | type[Method],
    images: Any = None,
    *,
    profile: str = "quick",
    preset: str | None = None,
    frozen: Run | str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    hold_out: float | None = None,
    resume: bool = False,
    max_minutes: float | None = None,
    checkpoint_seconds: float | None = None,
    device: str | None = None,
    precision: str | None = None,
    compile: bool | None = None,
    progress: bool = True,
    callback: Callable[..., object] | None = None,
    tensorboard: bool = False,
    **overrides: Any,
) -> Run:
    """Train a method, or continue the run that `out` holds.

    Args:
        method: ``"stl"``; its bases ``"simclr"``, ``"byol"``, ``"simsiam"`` and ``"barlow"``;
            its rivals ``"essl"``, ``"augself"``, ``"sen"``, ``"equimod"`` and ``"sie"``; or, from
            the second paper, ``"abcd"``, ``"lord"``, ``"drnet"``, ``"mlvae"``, ``"autoencoder"``
            or ``"generator"``. Or a subclass of `Method` of your own.
        images: `Images`, or a source for `load_images`. By default, the profile's data.
        profile: The scale: ``"smoke"``, ``"quick"``, ``"cpu"``, ``"colab"`` or ``"paper"``.
        preset: A variation of the recipe: ``"sharp"``, ``"group"``, ``"code"`` or
            ``"imagenet100"``; for ABCD ``"matched"``, ``"partial"``, ``"code"``, ``"smallnorb"``
            or ``"celeba"``.
        frozen: For ``"generator"``: the ABCD run, or its folder, whose code is to be drawn.
        out: The run's folder. Without one, nothing is written.
        hold_out: A share of the images, such as 0.2, that training does not see. ``stlkit
            evaluate`` then scores on those. A source with a test split needs none.
        resume: Take the run in `out` for this one, though your code or your module's initial
            weights have changed. Settings and images must still be the same.
        max_minutes: Save and return after this much training, finished or not.
        checkpoint_seconds: The longest stretch of training between two checkpoints. By default
            the variable ``STLKIT_CHECKPOINT_SECONDS``; or else 30, or 300 on Google Drive, and
            longer if saving would take 2% of the time.
        device: By default CUDA, MPS or the CPU, whichever is there.
        precision: ``"fp32"``, ``"bf16"`` or ``"fp16"``. By default the variable
            ``STLKIT_PRECISION``, or else what suits the device.
        compile: Whether to use ``torch.compile``. By default, for 10,000 steps or more on one GPU
            of compute capability 8 or later.
        progress: Whether to show the bar and the forecast of the cost.
        callback: A function of ``(step, terms)`` is called for each step, from 1, with its row of
            the history as a dict. A function of one argument gets the whole history so far, every
            two seconds and at the end.
        tensorboard: Whether to log the history, and a k-NN accuracy if there are labels, to the
            folder ``tensorboard`` in `out`.
        **overrides: Settings that replace the profile's, such as ``steps``, ``seed`` or
            ``batch_size``. The page on training lists them. ``encoder`` may be ``"timm:NAME"``,
            or any module from float images in [0, 1] to features (N, d). A copy of it is trained.
            With ``pairs="azimuth"``, the two views are two images of one object that differ in
            that column of its factors; for an angle, ``pair_period`` is a whole turn. The
            choices of `load_images`, such as ``fit`` and ``table``, apply to a source.
    """
    manner = Manner(
        out=out,
        max_minutes=max_minutes,
        checkpoint_seconds=checkpoint_seconds,
        device=device,
        precision=precision,
        compile=compile,
        progress=progress,
        callback=callback,
        tensorboard=tensorboard,
    )
    processes.join(manner.device)
    plan = make_plan(
        method, images, profile, preset, frozen_run(method, frozen), hold_out, **overrides
    )
    record = plan.new_record()
    with ExitStack() as held:
        if manner.folder:
            stored = manner.folder.claim(plan.settings, plan.data, held)
            if stored:
                record = _taken_up(stored, record, manner.folder, resume)
            if stored and stored.step == plan.settings.steps:
                return _finished(record, manner, resume)
        return Run(_fit(plan, record, manner), manner.device)


def _taken_up(stored: Checkpoint, new: Checkpoint, folder: RunFolder, resume: bool) -> Checkpoint:
    """The folder's progress, as the progress of the run that was asked for."""
    if not resume and (reason := objection(stored.identity, new.identity)):
        raise InputError(
            f"{folder.path} {reason}. To train anew, choose another out folder, or delete this "
            "one. If it is the same run, pass resume=True, which takes the weights from the folder."
        )
    return replace(
        stored,
        settings=new.settings,
        identity=new.identity,
        reading=new.reading,
        classes=new.classes,
        seen=replace(new.seen.joined(stored.seen), has_identities=new.seen.has_identities),
        start=stored.start or new.start,
    )


def _finished(record: Checkpoint, manner: Manner, resume: bool) -> Run:
    folder = manner.folder
    assert folder
    run = checked_run(record, manner.device)
    if resume:  # so that the folder knows this code from now on
        processes.from_first(lambda: folder.save(record))
    note(f"{folder.path} already holds this run, finished. Loaded it without training.")
    return run


def _fit(plan: Plan, record: Checkpoint, manner: Manner) -> Checkpoint:
    """Take the steps that `record` still lacks."""
    settings, device = plan.settings, manner.device
    model = plan.new_model()
    record.hardware = devices.describe_hardware(device, manner.precision)
    if manner.progress:
        note(
            f"{settings.method} on {plan.data.name} ({plan.data.count:,} images, {settings.size} "
            f"px): {settings.steps:,} steps of {settings.batch_size}, {device.type}, "
            f"{manner.precision}."
        )
    for_speed = keeping_freed_memory() if device.type == "cpu" else devices.fastest_convolutions()
    with devices.private_randomness(device), for_speed, ExitStack() as held:
        try:
            compiled = manner.compiles((settings.steps or 0) - record.step)
            stepper = Stepper(model, plan.images, device, manner.precision, compiled)
            loop = Loop(stepper, record, manner)
            if manner.tensorboard and manner.folder and processes.rank() == 0:
                probed = probe_images(plan.source, plan.images, plan.held_out)
                board = Board(manner.folder.path / "tensorboard", stepper, record.step, probed)
                loop.step_callbacks.append(held.enter_context(closing(board)))
            return loop.run()
        except torch.OutOfMemoryError:
            raise TrainingError(
                f"The GPU has too little memory for batches of {settings.batch_size} at "
                f"{settings.size} px. Lower batch_size or size, or spread the batch with torchrun."
            ) from None


def seconds_left(method: Any, images: Any, out: Any = None, **keywords: Any) -> float:
    """How long `train` with these arguments would still take, going by six steps of a copy."""
    own = {name: keywords[name] for name in keywords.keys() - MANNER - {"callback"}}
    if "frozen" in own:
        own["frozen"] = frozen_run(method, own["frozen"])
    with warnings.catch_warnings(action="ignore"):  # `train` will say what it adjusts
        plan = make_plan(method, images, **own)
    steps = plan.settings.steps or 0
    stored = RunFolder(Path(out)).newest() if out and Path(out).is_dir() else None
    left = steps - (stored.step if stored else 0)
    if left <= 0:
        return 0
    device = devices.choose_device(keywords.get("device"))
    precision = devices.choose_precision(device, keywords.get("precision"))
    times = []
    with devices.private_randomness(device):
        stepper = Stepper(plan.new_model(), plan.images, device, precision)
        for sixth in (0, 5, 1, 2, 3, 4):  # a method may have stages; the first two warm up
            start = time.monotonic()
            stepper(sixth * steps // 6)["loss"].item()
            times.append(time.monotonic() - start)
    return left * statistics.median(times[2:])
