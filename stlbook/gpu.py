"""`stlkit reproduce gpu`: the most valuable unfinished work that fits a number of minutes."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from stlbook.experiments.stl_tables import PRETRAINING_COPY, TRANSFER_COPIES
from stlbook.recording import new_record, save_record
from stlkit.data.catalogue import ARCHIVE_SUFFIXES
from stlkit.errors import InputError, TrainingError
from stlkit.results import read_record
from stlkit.support import devices
from stlkit.support.console import duration, note
from stlkit.support.storage import data_folder

# In the order of their value.
ITEMS = [
    "tests",
    "stl-1",
    "gpu-abcd",
    "gpu-stl",
    "gpu-stl-seeds",
    "gpu-abcd-seeds",
    "gpu-stl-rivals",
]
_CARS_COPY = "cars3d_64"
_ABSENT = 77  # the exit status of an item that cannot run here
_OUTCOMES = {0: "done", _ABSENT: "left out"}
_SECONDS_TO_SAVE = 15
_SECONDS_TO_BEGIN = 10
TESTS = Path(__file__).parents[1] / "tests" / "test_gpu.py"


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
    folder = Path(data).expanduser().absolute() if data else data_folder()
    if data and not folder.is_dir():
        raise InputError(
            f"For gpu, --data is the folder that holds the sets, and {folder} is none. "
            "Create it to have them downloaded there."
        )
    if profile in ("colab", "paper") and not dry_run and devices.choose_device().type != "cuda":
        raise InputError("PyTorch finds no CUDA GPU. To rehearse on a CPU, pass --profile smoke.")
    copies = [
        name
        for name in (_CARS_COPY, PRETRAINING_COPY, *TRANSFER_COPIES)
        if any((folder / f"{name}{suffix}").exists() for suffix in ("", *ARCHIVE_SUFFIXES))
    ]
    outcomes = {}
    for item in ITEMS:
        copy = _CARS_COPY if "abcd" in item else PRETRAINING_COPY
        spent = time.monotonic() - began
        left = None if minutes is None else 60 * minutes - spent - _SECONDS_TO_SAVE
        command = _command(item, profile, out, overrides, copy if copies else None)
        if item.startswith("gpu") and copies and copy not in copies:
            outcomes[item] = f"waiting for {copy} in {folder}"
        elif dry_run:
            outcomes[item] = "python -m " + " ".join(command)
        elif left is not None and left < _SECONDS_TO_BEGIN:
            outcomes[item] = "not begun, for lack of time"
        else:
            note(f"\n== {item}, after {duration(spent)} ==")
            outcomes[item] = _run(command, folder, left)
    note("\n" + "\n".join(f"{item:<16}{outcome}" for item, outcome in outcomes.items()))
    if failed := [item for item, outcome in outcomes.items() if outcome == "FAILED"]:
        raise TrainingError(f"These items failed: {', '.join(failed)}. Their errors are above.")


def _command(item: str, profile: str, out: Path, overrides: Any, data: str | None) -> list[str]:
    if item == "tests":
        return ["stlbook.gpu", str(out)]
    command = ["stlkit", "reproduce", item, "--profile", profile, "--out", str(out)]
    if item == "stl-1":  # a step takes as long on any images
        return [*command, "--data", "photos"]
    for name, value in overrides.items():
        command += ["--set", f"{name}={json.dumps(value)}"]
    return [*command, "--data", data] if data else command


def _run(command: list[str], folder: Path, seconds: float | None) -> str:
    """In a process of its own, a crash cannot take the later items, nor a hang outlast the time."""
    environment = dict(os.environ, STLKIT_DATA=str(folder), PYTHONUNBUFFERED="1")
    if seconds is not None:
        command = ["stlbook.deadline", str(seconds), *command]
    began = time.monotonic()
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    process = subprocess.Popen([sys.executable, "-m", *command], env=environment)
    try:
        with suppress(subprocess.TimeoutExpired):
            process.wait(seconds)
    except (KeyboardInterrupt, SystemExit):
        if sys.platform != "win32":  # there it would kill, and Ctrl-C has reached both processes
            process.terminate()
        raise
    finally:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_TO_SAVE - 3)
        process.kill()
        signal.signal(signal.SIGTERM, previous)
    if process.returncode in _OUTCOMES:
        return _OUTCOMES[process.returncode]
    is_out_of_time = seconds is not None and time.monotonic() - began >= seconds
    return "stopped in time; the next call continues it" if is_out_of_time else "FAILED"


class _Recorder:
    """A pytest plugin that records how each test ended. One that has passed is not run again."""

    def __init__(self, path: Path) -> None:
        device = devices.choose_device()
        hardware = devices.describe_hardware(device)
        self.path = path
        self.record = new_record(
            "gpu-tests", settings={}, data={}, device=device.type, hardware=hardware, metrics={}
        )
        if path.exists() and (earlier := read_record(path))["hardware"] == hardware:
            self.record.update(metrics=earlier["metrics"], seconds=earlier["seconds"])
        self.began = time.monotonic() - self.record["seconds"]

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        items[:] = [item for item in items if self.record["metrics"].get(item.name) != "passed"]

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            self.record["metrics"][report.nodeid.rpartition("::")[2]] = report.outcome
            self.record["seconds"] = round(time.monotonic() - self.began, 1)
            save_record(self.path, self.record)


def run_tests(out: Path) -> int:
    if not (TESTS.exists() and find_spec("pytest")):
        note("The GPU tests are left out. They need the repository, and pytest.")
        return _ABSENT
    import pytest

    recorder = _Recorder(out / f"gpu-tests-{devices.choose_device().type}.json")
    status = pytest.main([str(TESTS), "-q", "--tb=short", "-p", "no:cacheprovider"], [recorder])
    return 0 if status == pytest.ExitCode.NO_TESTS_COLLECTED else int(status)


if __name__ == "__main__":
    sys.exit(run_tests(Path(sys.argv[1])))
