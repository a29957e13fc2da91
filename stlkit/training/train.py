"""`train`: from a method's name and some images to a run. Every adjustment is stated."""

import math
import os
import statistics
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import torch

from stlkit import devices, processes
from stlkit.console import note, warn
from stlkit.data import Images, load_images
from stlkit.data.described import TABLE_CHOICES, described
from stlkit.data.images import pixel_hashes, resized, summarise, with_domains
from stlkit.data.pictures import CHOICES
from stlkit.errors import InputError, TrainingError, unknown
from stlkit.methods import Method, method_named, name_of
from stlkit.methods.lord import on_frozen_code
from stlkit.networks.backbones import try_out
from stlkit.profiles import all_keywords, choose_settings, default_data, keywords_of
from stlkit.settings import MANNER, Own, Settings
from stlkit.storage import is_on_drive
from stlkit.training.checkpoints import Checkpoint, RunFolder
from stlkit.training.cpu import keeping_freed_memory, sharing_cores
from stlkit.training.identity import fingerprint, require_same_code
from stlkit.training.loop import Board, Loop, probe_images, summary_writer, takes_step_and_terms
from stlkit.training.run import Run, load_run, open_run
from stlkit.training.stepper import Stepper, build_model, load_weights, restore_training_state

_STEPS_WORTH_COMPILING = 10_000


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
        resume: Take the run in `out` for this one, though your module starts from other weights
            or your code computes something else. Settings and images must still be the same.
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
    method = name_of(method)
    for_loading = {*CHOICES, *TABLE_CHOICES} & (overrides.keys() - keywords_of(method))
    choices = {name: overrides.pop(name) for name in for_loading}
    known = {*MANNER, *CHOICES, *all_keywords(), *keywords_of(method), "profile", "preset", "out"}
    known |= set(TABLE_CHOICES)
    for name in overrides.keys() - known:
        raise unknown("keyword", name, sorted(known))
    settings = choose_settings(method, profile, preset, **overrides)
    if source := _frozen_run(method, frozen):
        settings = on_frozen_code(settings, source.model, overrides)
    if compile not in (None, True, False):
        raise InputError(f"compile must be True, False or None; got {compile!r}.")
    budget = math.inf if max_minutes is None else 60 * _time_limit("max_minutes", max_minutes)
    folder = None if out is None else RunFolder(Path(out).expanduser())
    is_for_steps = callback is not None and takes_step_and_terms(callback)
    if tensorboard:
        _check_tensorboard(folder)
    interval, is_flexible = _checkpoint_interval(checkpoint_seconds, folder)
    target = devices.choose_device(device)
    precision = devices.choose_precision(target, precision)
    processes.join(target)

    given = described(default_data(profile, method) if images is None else images, choices)
    if isinstance(given, Images) and choices:
        raise InputError(f"These images are already read. Pass {[*choices]} to load_images.")
    loaded = (
        given
        if isinstance(given, Images)
        else load_images(given, "train", settings.size, **choices)
    )
    loaded, held_out = loaded.split(hold_out) if hold_out else (loaded, None)
    images = fit_images(loaded, settings, size_was_given="size" in overrides or bool(source))
    settings, data = fit_settings(settings, images), summarise(images)
    if any(each != (settings, data.hash) for each in processes.from_all((settings, data.hash))):
        raise InputError("The processes have different data or settings. Give all the same ones.")
    try_out(settings.encoder, settings.size)
    model = build_model(settings, data)
    if source:
        model.encoder.load_state_dict(source.model.encoder.state_dict())

    record = Checkpoint(settings, data, reading=images.reading, classes=images.classes)
    record.given_size, record.evidence["seen"] = loaded.size, torch.from_numpy(pixel_hashes(loaded))
    if isinstance(settings.encoder, Own):
        record.start = settings.encoder.value.state_dict()
    if folder:
        record.fingerprint = fingerprint(model, images, target)

    with ExitStack() as held:
        stored = folder and processes.from_first(lambda: folder.claim(settings, data, held))
        if stored and not resume:
            require_same_code(stored, record.fingerprint, settings, out)
        if stored and stored.fingerprint:
            record = replace(stored, settings=settings)
        elif stored:  # format 1 gains what it lacks
            record.weights, record.state, record.history = (
                stored.weights,
                stored.state,
                stored.history,
            )
            record.seconds, record.hardware = stored.seconds, stored.hardware
        if stored and stored.step == settings.steps:
            run = open_run(record, settings, target)
            note(f"{out} already holds this run, finished. Loaded it without training.")
            return run
        record.hardware = devices.describe_hardware(target, precision)
        if compile is None:
            is_long = (settings.steps or 0) - record.step >= _STEPS_WORTH_COMPILING
            compile = is_long and devices.has_native_bf16(target) and processes.count() == 1
        if progress:
            note(
                f"{method} on {data.name} ({len(images):,} images, {settings.size} px): "
                f"{settings.steps:,} steps of {settings.batch_size}, {target.type}, {precision}."
            )
        held.enter_context(devices.private_randomness(target))
        is_cpu = target.type == "cpu"
        held.enter_context(keeping_freed_memory() if is_cpu else devices.fastest_convolutions())
        held.enter_context(sharing_cores())
        try:
            stepper = Stepper(model, images, target, precision, compile)
            if stored:
                load_weights(model, record.weights)
                restore_training_state(stepper.optimizers, stepper.scaler, record.state)
                note(f"Continuing {out} from step {record.step:,}.")
                record.weights, record.state, stored = {}, {}, None
            loop = Loop(stepper, record, folder, budget, interval, is_flexible, progress)
            if callback is not None and processes.rank() == 0:
                (loop.step_callbacks if is_for_steps else loop.history_callbacks).append(callback)
            if tensorboard and folder and processes.rank() == 0:
                probed = probe_images(given, images, held_out)
                board = Board(folder.path / "tensorboard", stepper, record.step, probed)
                loop.step_callbacks.append(held.enter_context(closing(board)))
            return Run(loop.run(), target)
        except torch.OutOfMemoryError:
            raise TrainingError(
                f"The GPU has too little memory for batches of {settings.batch_size} at "
                f"{settings.size} px. Lower batch_size or size, or spread the batch with torchrun."
            ) from None


def seconds_left(method: str, images: Images, out: Any = None, **keywords: Any) -> float:
    """How long `train` with these arguments would still take, going by six steps of a copy."""
    own = {name: keywords[name] for name in keywords.keys() - MANNER - {"callback"}}
    with warnings.catch_warnings(action="ignore"):  # `train` will say what it adjusts
        settings = choose_settings(method, **own)
        images = fit_images(images, settings, size_was_given="size" in own)
        settings = fit_settings(settings, images)
    stored = RunFolder(Path(out)).newest() if out and Path(out).is_dir() else None
    if not (left := max(0, (settings.steps or 0) - (stored.step if stored else 0))):
        return 0
    device, times = devices.choose_device(keywords.get("device")), []
    precision = devices.choose_precision(device, keywords.get("precision"))
    with devices.private_randomness(device):
        stepper = Stepper(build_model(settings, summarise(images)), images, device, precision)
        for sixth in (0, 5, 1, 2, 3, 4):  # a method may have stages; the first two warm up
            start = time.monotonic()
            stepper(sixth * (settings.steps or 0) // 6)["loss"].item()
            times.append(time.monotonic() - start)
    return left * statistics.median(times[2:])


def _check_tensorboard(folder: RunFolder | None) -> None:
    if folder is None:
        raise InputError("tensorboard=True writes into the run's folder. Pass out= too.")
    summary_writer()


def _checkpoint_interval(given: Any, folder: RunFolder | None) -> tuple[float, bool]:
    """The seconds between checkpoints, and whether that is only our default."""
    if given is None and (text := os.environ.get("STLKIT_CHECKPOINT_SECONDS")):
        try:
            given = float(text)
        except ValueError:
            given = text
    if given is not None:
        return _time_limit("checkpoint_seconds", given), False
    return (300 if folder and is_on_drive(folder.path) else 30), True


def _frozen_run(method: str, frozen: Run | str | os.PathLike[str] | None) -> Run | None:
    source = frozen if frozen is None or isinstance(frozen, Run) else load_run(frozen)
    if (source and source.settings.method) != ("abcd" if method == "generator" else None):
        raise InputError(
            "A generator is fitted on the code of an ABCD run, and no other method takes one: "
            "train('generator', images, frozen=abcd_run), or --set frozen=RUN_FOLDER."
        )
    return source


def _time_limit(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not float(value) >= 0:
        raise InputError(f"{name} must be a number, zero or more; got {value!r}.")
    return float(value)


def fit_images(images: Images, settings: Settings, size_was_given: bool) -> Images:
    """The images at the training size, less those that the method cannot use."""
    if images.size < settings.size and not size_was_given:
        warn(
            f"Training at {images.size} px, the size of these images, instead of the profile's "
            f"{settings.size}. Load them larger, or pass size={settings.size} to enlarge them."
        )
    else:
        images = resized(images, settings.size)
    if method_named(settings.method).needs_domains:
        return with_domains(images, settings.method)
    return images


def fit_settings(settings: Settings, images: Images) -> Settings:
    """The settings with the real size, a batch that fits, and the length in steps."""
    method = method_named(settings.method)
    settings = (_fit_groups if method.grouped else _fit_batch)(settings, images)
    steps = settings.steps
    if steps is None:
        steps = method.stages * settings.epochs * (len(images) // settings.batch_size)
    return replace(settings, size=images.size, steps=steps)


def _fit_batch(settings: Settings, images: Images) -> Settings:
    # Each process needs whole pairs, and two of them for batch norm.
    unit = processes.count() * (2 if method_named(settings.method).aligned else 1)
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
    return replace(settings, batch_size=batch_size)


def _fit_groups(settings: Settings, images: Images) -> Settings:
    """Each process needs whole groups, and two of them to tell one domain from another."""
    assert images.labels is not None
    sizes, unit = images.labels.unique(return_counts=True)[1], processes.count()
    if len(sizes) < 2 * unit:
        raise InputError(
            f"{unit} processes need {2 * unit} domains; {images.name} has {len(sizes)}. Use fewer."
        )
    group = min(settings.images_per_domain, int(sizes.median()), settings.batch_size // (2 * unit))
    group = max(2, group)
    domains = min(settings.batch_size // group, len(sizes), len(images) // group)
    domains = max(2 * unit, domains // unit * unit)
    group = min(group, len(images) // domains)
    if (domains * group, group) != (settings.batch_size, settings.images_per_domain):
        warn(
            f"Using batches of {domains} domains × {group} images, instead of "
            f"{settings.batch_size} images in groups of {settings.images_per_domain}. A batch is "
            f"two or more whole groups for each process, and {images.name} has {len(sizes)} "
            f"domains of {sizes.min()} to {sizes.max()} images."
        )
    fitted: dict[str, Any] = {"batch_size": domains * group, "images_per_domain": group}
    return replace(settings, **fitted)
