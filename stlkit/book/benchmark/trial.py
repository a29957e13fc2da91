"""One timed trial. It runs in a process of its own, so that its peak memory is its own too."""

import json
import math
import os
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import torch

from stlkit import devices
from stlkit.book.benchmark import baselines
from stlkit.data import Images, load_images
from stlkit.data.images import resized, summarise
from stlkit.profiles import choose_settings
from stlkit.training.building import build_model
from stlkit.training.convolution import Conv3x3
from stlkit.training.memory import keeping_freed_memory
from stlkit.training.stepper import Stepper
from stlkit.transforms import Augmentation

AUGMENTED_IMAGES = 256
# stlkit with one of its two tricks for the CPU switched off.
WITHOUT = NO_SHORT_CONVOLUTIONS, NO_KEPT_MEMORY = "no short convolutions", "no kept memory"


@dataclass(frozen=True)
class Trial:
    task: str  # "augment", "step" or "load"
    scale: str | int  # the image size, the profile, or the copies of the data
    pipeline: str = "stlkit"  # or "compiled", "plain", "lightly", or one of `WITHOUT`
    method: str = "stl"
    device: str = "cpu"
    threads: int = 2
    workers: int = 0  # of a baseline's DataLoader
    warm_up: int = 1
    repeats: int = 1
    rounds: int = 1  # within this one process


def _augmentations(trial: Trial, images: Images) -> Iterator[object]:
    pixels = resized(images[:AUGMENTED_IMAGES], int(trial.scale)).pixels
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
    if trial.pipeline == NO_SHORT_CONVOLUTIONS:
        for layer in model.modules():
            if isinstance(layer, Conv3x3):
                layer.least_batch = math.inf
    return map(stepper, count())


def _peak_gigabytes(device: torch.device) -> float | None:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved() / 1e9
    with suppress(OSError):  # getrusage would count the parent's peak as well
        status = Path("/proc/self/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    return None


def measure(trial: Trial, folder: Path) -> list[dict[str, float | None]]:
    """For each round, the mean time of a repeat, and the process's peak memory."""
    if trial.device == "cpu" and hasattr(os, "sched_setaffinity"):
        cores = 1 if trial.task == "augment" else 2
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    torch.set_num_threads(trial.threads)
    device = torch.device(trial.device)
    work: Iterator[object]
    if trial.task == "load":
        work = (load_images(folder / f"{trial.scale}.tar", size=96) for _ in count())
    else:
        images = Images(torch.load(folder / "pixels.pt", weights_only=True))
        work = (_augmentations if trial.task == "augment" else _steps)(trial, images)
    keeps_memory = trial.task == "step" and trial.pipeline in ("stlkit", NO_SHORT_CONVOLUTIONS)
    results = []
    with devices.fastest_convolutions(), keeping_freed_memory() if keeps_memory else nullcontext():
        for _ in range(trial.warm_up):
            next(work)
        for _ in range(trial.rounds):
            devices.wait_for(device)
            start = time.perf_counter()
            for _ in range(trial.repeats):
                next(work)
            devices.wait_for(device)
            seconds = (time.perf_counter() - start) / trial.repeats
            results.append({"seconds": seconds, "gigabytes": _peak_gigabytes(device)})
    return results


def main() -> None:
    warnings.filterwarnings("error", "torch.compile failed")  # or eager would pass for compiled
    print(json.dumps(measure(Trial(**json.loads(sys.argv[1])), Path(sys.argv[2]))))
