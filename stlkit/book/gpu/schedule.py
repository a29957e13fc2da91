"""Running the items in order of their value, each in a process of its own, until time is up."""

import json
import math
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from stlkit.book.gpu.data import CARS_COPY, PRETRAINING_COPY, holds, holds_copies
from stlkit.console import duration, note
from stlkit.errors import InputError, TrainingError
from stlkit.storage import data_folder

# Each item, and the copy of ours that it trains on.
ITEMS = {
    "tests": "",
    "stl-1": "",
    "gpu-abcd": CARS_COPY,
    "gpu-stl": PRETRAINING_COPY,
    "gpu-stl-seeds": PRETRAINING_COPY,
    "gpu-abcd-seeds": CARS_COPY,
    "gpu-stl-rivals": PRETRAINING_COPY,
}
_SECONDS_TO_SAVE = 15
_SECONDS_TO_BEGIN = 10  # for starting Python and loading the data
DONE, FAILED, STOPPED = "done", "FAILED", "stopped in time; the next call continues it"


@dataclass
class Request:
    profile: str
    out: Path
    folder: Path  # of the data
    overrides: dict[str, Any]

    def command(self, item: str) -> list[str] | None:
        """None if the item's data is not in the folder, and is not to be downloaded."""
        if item == "tests":
            return [sys.executable, "-m", "stlkit.book.gpu.checks", str(self.out)]
        command = [sys.executable, "-m", "stlkit", "reproduce", item]
        command += ["--profile", self.profile, "--out", str(self.out)]
        if item == "stl-1":  # a step takes as long on any images
            return [*command, "--data", "photos"]
        for name, value in self.overrides.items():
            command += ["--set", f"{name}={json.dumps(value)}"]
        if not holds_copies(self.folder):
            return command
        return [*command, "--data", ITEMS[item]] if holds(self.folder, ITEMS[item]) else None


def reproduce_gpu(
    minutes: float | None,
    profile: str,
    data: str | None,
    out: Path,
    dry_run: bool,
    overrides: dict[str, Any],
) -> None:
    if minutes is not None and not minutes > 0:
        raise InputError(f"--minutes must be more than 0; got {minutes}.")
    began = time.monotonic()
    deadline = math.inf if minutes is None else began + 60 * minutes
    folder = Path(data).expanduser().absolute() if data else data_folder()
    if data and not folder.is_dir():
        raise InputError(
            f"For gpu, --data is the folder that holds the sets, and {folder} is none. "
            "Create it to have them downloaded there."
        )
    request = Request(profile, out, folder, overrides)
    if profile in ("colab", "paper") and not dry_run:
        _require_cuda()

    outcomes = {}
    for item, copy in ITEMS.items():
        if (command := request.command(item)) is None:
            outcomes[item] = f"waiting for {copy} in {folder}"
        elif dry_run:
            outcomes[item] = "python " + " ".join(command[1:])
        elif time.monotonic() + _SECONDS_TO_BEGIN + _SECONDS_TO_SAVE > deadline:
            outcomes[item] = "not begun, for lack of time"
        else:
            note(f"\n== {item}, after {duration(time.monotonic() - began)} ==")
            outcomes[item] = _run(command, folder, deadline)
    note("\n" + "\n".join(f"{item:<16}{outcome}" for item, outcome in outcomes.items()))
    if failed := [item for item, outcome in outcomes.items() if outcome == FAILED]:
        raise TrainingError(f"These items failed: {', '.join(failed)}. Their errors are above.")


def _require_cuda() -> None:
    import torch

    if not torch.cuda.is_available():
        raise InputError("PyTorch finds no CUDA GPU. To rehearse on a CPU, pass --profile smoke.")


def _run(command: list[str], folder: Path, deadline: float) -> str:
    """A crash cannot take the later items with it, and a hang cannot outlast the deadline."""
    environment = dict(os.environ, STLKIT_DATA=str(folder), PYTHONUNBUFFERED="1")
    seconds = deadline - _SECONDS_TO_SAVE - time.monotonic()
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    process = subprocess.Popen(command, env=environment)
    try:
        return FAILED if process.wait(None if math.isinf(seconds) else seconds) else DONE
    except subprocess.TimeoutExpired:
        return STOPPED
    finally:
        if process.poll() is None:
            _stop(psutil.Process(process.pid))
            process.wait()
        signal.signal(signal.SIGTERM, previous)


def _stop(process: psutil.Process) -> None:
    """Training saves when it is asked to end. Every file is written whole or not at all."""
    family = [process, *process.children(recursive=True)]
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.terminate()
    _, alive = psutil.wait_procs(family, timeout=_SECONDS_TO_SAVE - 3)
    for member in alive:
        with suppress(psutil.NoSuchProcess):
            member.kill()
