"""Measuring a thing only if it has no record yet."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from stlkit.console import note
from stlkit.data import Images
from stlkit.data.images import summarise
from stlkit.errors import InputError
from stlkit.results.records import read_record, write_record
from stlkit.settings import Settings
from stlkit.training import devices, processes
from stlkit.training.checkpoints import stored_settings

Record = dict[str, Any]


def once(
    path: Path,
    experiment: str,
    settings: Settings,
    images: Images,
    test: Images,
    measure: Callable[[], dict[str, Any]],
) -> Record:
    """The record at `path`. If there is none, `measure` gives its hardware, seconds and metrics."""
    data = asdict(summarise(images)) | {"test": asdict(summarise(test))}
    tables = [
        part.factors.to_csv(index=False) for part in (images, test) if part.factors is not None
    ]
    factors = hashlib.sha256("".join(tables).encode()).hexdigest()[:16] if tables else None
    processes.join(devices.choose_device())
    if not processes.from_first(path.exists):
        facts: dict[str, Any] = {"settings": asdict(settings), "data": data | {"factors": factors}}
        facts |= rounded(measure())
        processes.from_first(lambda: write_record(path, experiment, **facts))
        return processes.from_first(lambda: read_record(path))
    record = processes.from_first(lambda: read_record(path))
    recorded = dict(record["data"])
    scored_with = recorded.pop("factors", factors)  # that entry is optional
    if recorded == data and scored_with != factors:
        raise InputError(
            f"{path} was scored with another factors.csv. Delete that record to score its run "
            "again, or choose another --out."
        )
    if (stored_settings(record["settings"], path), recorded) != (settings, data):
        raise InputError(f"{path} records other settings or data. Choose another --out.")
    note(f"{path} exists; not run again.")
    return record


def rounded(values: Any) -> Any:
    """Five significant figures, and null for what is missing."""
    text = json.dumps(values)
    return json.loads(
        text, parse_float=lambda x: float(f"{float(x):.5g}"), parse_constant=lambda _: None
    )


def describe(name: str, settings: Settings, data: str) -> str:
    """A line of `--dry-run`."""
    length = f"{settings.epochs} epochs" if settings.steps is None else f"{settings.steps:,} steps"
    return f"{name}, seed {settings.seed}: {length} with batches of {settings.batch_size} on {data}"
