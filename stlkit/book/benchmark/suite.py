"""Which trials a profile runs, and running them in interleaved rounds."""

import io
import json
import os
import shutil
import signal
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

from stlkit.book.benchmark.trial import AUGMENTED_IMAGES, WITHOUT, Trial
from stlkit.book.recording import new_record, rounded, save_record
from stlkit.book.threads import SHORT_WAITS
from stlkit.console import note, progress_bar
from stlkit.data import Images, load_images
from stlkit.data.images import summarise
from stlkit.devices import choose_device, describe_hardware
from stlkit.errors import InputError, TrainingError
from stlkit.results import paper_table
from stlkit.results.records import read_record

_MOST_IMAGES = 4500
# (Loader workers, threads). A baseline gets each way to share two cores; its best one counts.
_SHARINGS = ((0, 2), (1, 1), (2, 2))


def _table_1(ours: Trial) -> list[Trial]:
    return [replace(ours, method=method) for method in ("stl", "simclr", "augself", "equimod")]


def _step_trials(ours: Trial, sharings: tuple[tuple[int, int], ...]) -> list[Trial]:
    trials = [replace(ours, pipeline="plain", workers=w, threads=t) for w, t in sharings]
    trials += _table_1(ours)
    if find_spec("lightly"):
        theirs = replace(ours, method="simclr", pipeline="lightly")
        trials += [replace(theirs, workers=w, threads=t) for w, t in sharings]
    return trials


def plan(profile: str, experiment: str = "stl-1") -> tuple[list[Trial], int]:
    """The trials, and how many times each of them gets a turn."""
    if profile == "smoke":
        return [Trial("step", "smoke", pipeline) for pipeline in ("plain", "stlkit")], 1
    small, large = Trial("step", profile, warm_up=5, repeats=20), Trial("step", "paper")
    if experiment == "stl-steps":
        if profile != "cpu":
            raise InputError("stl-steps times the CPU. Use it with --profile cpu.")
        small = replace(small, warm_up=3, repeats=6, rounds=3)
        trials = [replace(small, pipeline=each) for each in WITHOUT] + _table_1(small)
        return trials + [replace(large, pipeline=each) for each in ("stlkit", *WITHOUT)], 2
    if profile in ("colab", "paper"):
        # A GPU is not shared, and compiling is slow, so each contender has one turn of 3 rounds.
        ours = Trial("step", "paper", device="cuda", warm_up=20, repeats=50, rounds=3)
        plain = replace(ours, pipeline="plain", workers=2, warm_up=5, repeats=6)
        return [plain, *_table_1(ours), *_table_1(replace(ours, pipeline="compiled"))[:2]], 1
    trials = [
        Trial("augment", size, pipeline, threads=1, repeats=4)
        for size in (96, 32)
        for pipeline in ("plain", "stlkit")
    ]
    trials += _step_trials(small, _SHARINGS)
    if profile == "quick":
        return trials, 1
    trials += _step_trials(large, ((2, 2),))
    return trials + [Trial("load", copies, warm_up=0) for copies in (1, 10)], 3


def reproduce_speed(
    profile: str, data: str, out: Path, dry_run: bool, experiment: str = "stl-1"
) -> None:
    trials, turns = plan(profile, experiment)
    if dry_run:
        note(f"{turns} turns of:\n{pd.DataFrame(map(asdict, trials))}")
        return
    device = choose_device(trials[0].device)
    path = out / f"{experiment}-{profile}-{device.type}.json"
    record = read_record(path) if path.exists() else None
    if record and record["settings"].get("finished", True):
        note(f"{path} exists; not run again.")
    else:
        if not find_spec("lightly") and device.type == "cpu":
            note("lightly is not installed, so its rows are left out.")
        images = load_images(data, size=96)[:_MOST_IMAGES]
        if len(images) < AUGMENTED_IMAGES:
            raise InputError(f"The benchmark needs {AUGMENTED_IMAGES} images; got {len(images)}.")
        hardware = describe_hardware(device)
        if record and record["hardware"] != hardware:
            raise InputError(f"{path} was begun on {record['hardware']}. Choose another --out.")
        settings = {"profile": profile, "rounds": turns * trials[0].rounds, "device": device.type}
        record = record or new_record(
            experiment,
            settings={**settings, "finished": False, "failed": []},
            data=asdict(summarise(images)),
            device=device.type,
            hardware=hardware,
            seconds=0,
            metrics=[],
        )
        _take_turns(trials, turns, images, record, path)
    _show(record, path)


def _show(record: dict[str, Any], path: Path) -> None:
    if record["metrics"]:
        table = pd.DataFrame(record["metrics"]).astype({"scale": str})
        keys = ["task", "scale", "method", "pipeline", "workers"]
        medians = table.groupby(keys, sort=False)[["seconds", "gigabytes"]].median()
        note(f"Medians:\n{medians.round(4).to_string()}")
    printed = paper_table("stl-1").to_string(index=False)
    note(f"\nThe paper's Table 1, ResNet-50 on a GPU:\n{printed}")
    if failed := record["settings"].get("failed"):
        errors = "\n".join(f"{row['pipeline']} {row['method']}: {row['error']}" for row in failed)
        raise TrainingError(f"These trials failed. Delete {path} to try again.\n{errors}")


def _take_turns(
    trials: list[Trial], turns: int, images: Images, record: dict[str, Any], path: Path
) -> None:
    """Add the trials that the record lacks.

    With one turn it is saved after each. Several turns must share a sitting to be comparable.
    """
    failed = record["settings"]["failed"]
    earlier = record["metrics"] + failed
    left = [t for t in trials if not any(row.items() >= asdict(t).items() for row in earlier)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        torch.save(images.pixels, folder / "pixels.pt")
        for trial in left:
            if trial.task == "load":
                _write_archive(folder / f"{trial.scale}.tar", images, int(trial.scale))
        order = [(turn, trial) for turn in range(turns) for trial in left]
        for turn, trial in progress_bar(iterable=order, desc="benchmark"):
            start = time.monotonic()
            try:
                for number, measured in enumerate(_run(trial, folder), turn * trial.rounds):
                    record["metrics"].append({**asdict(trial), "round": number, **measured})
            except TrainingError as error:
                failed.append({**asdict(trial), "error": str(error)})
            record["seconds"] = round(record["seconds"] + time.monotonic() - start, 1)
            if turns == 1:
                save_record(path, record)
    record["settings"]["finished"] = True
    save_record(path, record)


def _run(trial: Trial, folder: Path) -> list[dict[str, Any]]:
    environment = dict(os.environ, STLKIT_CACHE=str(folder / "cache"))
    environment["LIGHTLY_DID_VERSION_CHECK"] = "True"  # or importing it goes online
    for name in SHORT_WAITS:  # every contender has the cores to itself
        environment.pop(name, None)
    program = "from stlkit.book.benchmark.trial import main; main()"
    command = [sys.executable, "-c", program, json.dumps(asdict(trial)), str(folder)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    shutil.rmtree(folder / "cache", ignore_errors=True)
    if result.returncode in (-signal.SIGTERM, -signal.SIGINT):  # stopped, which is no failure
        raise KeyboardInterrupt
    if result.returncode:
        raise TrainingError(result.stderr[-2000:])
    return rounded(json.loads(result.stdout.splitlines()[-1]))


def _write_archive(path: Path, images: Images, copies: int) -> None:
    with tarfile.open(path, "w") as archive:
        for index, pixels in enumerate(images.pixels):
            content = io.BytesIO()
            Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(content, "JPEG", quality=90)
            for copy in range(copies):
                entry = tarfile.TarInfo(f"class{index % 10}/{copy}-{index}.jpg")
                entry.size = len(content.getvalue())
                archive.addfile(entry, io.BytesIO(content.getvalue()))
