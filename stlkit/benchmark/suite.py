"""Which trials a profile runs, and running them in interleaved rounds."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from PIL import Image

from stlkit.benchmark.trial import AUGMENTED_IMAGES, Trial
from stlkit.console import note, progress_bar
from stlkit.data import Images, load_images
from stlkit.data.images import summarise
from stlkit.errors import InputError, TrainingError
from stlkit.memory import HUGE_PAGES
from stlkit.results import paper_table
from stlkit.results.records import read_record, write_record
from stlkit.training.devices import choose_device, describe_hardware

_MOST_IMAGES = 4500
# (Loader workers, threads). A baseline gets each way to share two cores; its best one counts.
_SHARINGS = ((0, 2), (1, 1), (2, 2))


def _step_trials(ours: Trial, sharings: tuple[tuple[int, int], ...]) -> list[Trial]:
    simclr = replace(ours, method="simclr")
    trials = [replace(ours, pipeline="plain", workers=w, threads=t) for w, t in sharings]
    trials += [ours, simclr]
    if find_spec("lightly"):
        trials += [replace(simclr, pipeline="lightly", workers=w, threads=t) for w, t in sharings]
    return trials


def plan(profile: str) -> tuple[list[Trial], int]:
    """The trials, and the number of rounds."""
    if profile in ("colab", "paper"):
        ours = Trial("step", "paper", device="cuda", warm_up=20, repeats=100)
        plain = replace(ours, pipeline="plain", workers=2, warm_up=5, repeats=10)
        trials = [ours, replace(ours, method="simclr")]
        return [plain, *trials, *(replace(trial, pipeline="compiled") for trial in trials)], 3
    if profile == "smoke":
        return [Trial("step", "smoke", pipeline) for pipeline in ("plain", "stlkit")], 1
    trials = [
        Trial("augment", size, pipeline, threads=1, repeats=4)
        for size in (96, 32)
        for pipeline in ("plain", "stlkit")
    ]
    trials += _step_trials(Trial("step", profile, warm_up=5, repeats=20), _SHARINGS)
    if profile == "quick":
        return trials, 1
    trials += _step_trials(Trial("step", "paper"), ((2, 2),))
    return trials + [Trial("load", copies, warm_up=0) for copies in (1, 10)], 3


def reproduce_speed(profile: str, data: str, out: Path, dry_run: bool) -> None:
    trials, rounds = plan(profile)
    if dry_run:
        note(f"{rounds} rounds of:\n{pd.DataFrame(map(asdict, trials))}")
        return
    device = choose_device(trials[0].device)
    path = out / f"stl-1-{profile}-{device.type}.json"
    if path.exists():
        note(f"{path} exists; not run again.")
    else:
        if not find_spec("lightly") and device.type == "cpu":
            note("lightly is not installed, so its rows are left out.")
        images, start = load_images(data, size=96)[:_MOST_IMAGES], time.monotonic()
        if len(images) < AUGMENTED_IMAGES:
            raise InputError(f"The benchmark needs {AUGMENTED_IMAGES} images; got {len(images)}.")
        metrics = _run_rounds(trials, rounds, images)
        write_record(
            path,
            "stl-1",
            settings={"profile": profile, "rounds": rounds, "device": device.type},
            data=asdict(summarise(images)),
            hardware=describe_hardware(device),
            seconds=time.monotonic() - start,
            metrics=metrics,
        )
    table = pd.DataFrame(read_record(path)["metrics"]).astype({"scale": str})
    keys = ["task", "scale", "method", "pipeline", "workers"]
    note(f"Medians:\n{table.groupby(keys, sort=False)[['seconds', 'gigabytes']].median().round(3)}")
    note(
        f"\nThe paper's Table 1, ResNet-50 on a GPU:\n{paper_table('stl-1').to_string(index=False)}"
    )


def _run_rounds(trials: list[Trial], rounds: int, images: Images) -> list[dict[str, Any]]:
    results = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        torch.save(images.pixels, folder / "pixels.pt")
        for trial in trials:
            if trial.task == "load":
                _write_archive(folder / f"{trial.scale}.tar", images, int(trial.scale))
        with progress_bar(total=rounds * len(trials), desc="benchmark") as bar:
            for number in range(rounds):
                for trial in trials:
                    results.append(asdict(trial) | {"round": number} | _run(trial, folder))
                    bar.update()
    return results


def _run(trial: Trial, folder: Path) -> dict[str, Any]:
    environment = os.environ | {"STLKIT_CACHE": str(folder / "cache")}
    if trial.pipeline in ("plain", "lightly"):  # they run as they would without stlkit
        environment |= {HUGE_PAGES: "0", "LIGHTLY_DID_VERSION_CHECK": "True"}
    program = "from stlkit.benchmark.trial import main; main()"
    command = [sys.executable, "-c", program, json.dumps(asdict(trial)), str(folder)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    shutil.rmtree(folder / "cache", ignore_errors=True)
    if result.returncode:
        raise TrainingError(f"{trial} failed:\n{result.stderr[-2000:]}")
    measured = json.loads(result.stdout.splitlines()[-1])
    return {name: value and round(value, 5) for name, value in measured.items()}


def _write_archive(path: Path, images: Images, copies: int) -> None:
    with tarfile.open(path, "w") as archive:
        for index, pixels in enumerate(images.pixels):
            content = io.BytesIO()
            Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(content, "JPEG", quality=90)
            for copy in range(copies):
                entry = tarfile.TarInfo(f"class{index % 10}/{copy}-{index}.jpg")
                entry.size = len(content.getvalue())
                archive.addfile(entry, io.BytesIO(content.getvalue()))
