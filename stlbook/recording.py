"""Writing what the repository keeps: records, and weights to ship."""

import json
import subprocess
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from stlkit import __version__
from stlkit.results import FORMAT
from stlkit.support.storage import INSTALLED, Output
from stlkit.training import Run
from stlkit.training.checkpoints import write_checkpoint

_RECORD = Output("A record", {".json": rb'"format": \d+,\s+"experiment"'})


def new_record(
    experiment: str,
    *,
    settings: dict[str, Any],
    data: dict[str, Any],
    device: str,
    hardware: str,
    metrics: Any,
    seconds: float = 0,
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
    with _RECORD.open(path) as file:
        file.write(json.dumps(record, indent=1, allow_nan=False).encode() + b"\n")


def rounded(values: Any) -> Any:
    """Five significant figures, and null for what is missing."""
    text = json.dumps(values)
    return json.loads(
        text, parse_float=lambda x: float(f"{float(x):.5g}"), parse_constant=lambda _: None
    )


def save_compact(run: Run, folder: Path) -> Path:
    """Write a run beside its folder: nothing that only training needs, and matrices in fp16."""
    path = folder.with_name(f"{folder.name}.safetensors")
    kept = {name: t for name, t in run.model.state_dict().items() if not name.startswith("bank.")}
    weights = {name: t.half() if t.ndim > 1 else t for name, t in kept.items()}
    write_checkpoint(path, replace(run._checkpoint, weights=weights))
    return path


def _commit() -> str | None:
    """The checkout's commit, marked if the code differs from it; None outside a checkout."""
    root = INSTALLED
    if not (root / ".git").exists():
        return None
    try:
        command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
        return subprocess.check_output(command, cwd=root, text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        return None
