"""A record is one measured result, with all that is needed to repeat it, as a JSON file."""

import json
import os
import subprocess
from importlib.metadata import version
from pathlib import Path
from typing import Any

from stlkit import __version__
from stlkit.errors import InputError
from stlkit.storage import RESULTS, atomic_write, check_format

FORMAT = 1


def new_record(
    experiment: str,
    *,
    settings: dict[str, Any],
    data: dict[str, Any],
    device: str,
    hardware: str,
    seconds: float,
    metrics: Any,
    label: str = "",
) -> dict[str, Any]:
    record: dict[str, Any] = {"format": FORMAT, "experiment": experiment}
    if label:
        record["label"] = label
    versions = {name: version(name) for name in ("torch", "torchvision")}
    record.update(
        settings=settings,
        data=data,
        commit=_commit(),
        versions={"stlkit": __version__, **versions},  # it may run without being installed
        device=device,
        hardware=hardware,
        seconds=round(seconds, 1),
        metrics=metrics,
    )
    return record


def save_record(path: Path, record: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(json.dumps(record, indent=1, allow_nan=False).encode() + b"\n")


def read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
        check_format(record["format"], FORMAT, path)
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError):
        raise InputError(f"{path} is not a record of stlkit. Move it out of that folder.") from None
    return record


def records_in(folder: Path) -> list[dict[str, Any]]:
    return [read_record(path) for path in sorted(folder.glob("*.json"))]


def load_records(
    experiment: str, folder: str | os.PathLike[str] | None = None
) -> list[dict[str, Any]]:
    """The records of an experiment, in the order of their file names.

    Args:
        experiment: A name that ``stlkit reproduce`` takes, such as ``"stl-fig1"``. The models
            behind each paper's tables are shared among them, and are all under ``"stl"`` and
            ``"abcd"``.
        folder: The ``--out`` folder of that command. By default, the records that ship.
    """
    home = Path(folder) if folder else RESULTS / "records"
    found = [record for record in records_in(home) if record["experiment"] == experiment]
    if not found:
        table = {"abcd": "abcd-3", "stl": "stl-11"}.get(experiment, experiment)
        command = f"stlkit reproduce {table}"
        raise InputError(f"{home} has no record of {experiment!r}. `{command}` writes them.")
    return found


def _commit() -> str | None:
    """The checkout's commit, marked if the code differs from it; None outside a checkout."""
    root = RESULTS.parents[1]
    if not (root / ".git").exists():
        return None
    try:
        command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
        return subprocess.check_output(command, cwd=root, text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        return None
