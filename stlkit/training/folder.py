"""A run on disk: run.json says whose folder it is, and the last two checkpoints hold it."""

import json
import re
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path

from filelock import Timeout

from stlkit.data.images import Summary
from stlkit.errors import InputError, TrainingError
from stlkit.support import processes
from stlkit.support.console import note, warn
from stlkit.support.settings import Settings, differences
from stlkit.support.storage import Output, check_format, explained, is_on_drive, locked
from stlkit.training.checkpoints import Checkpoint, Damaged, read_checkpoint, write_checkpoint

_MANIFEST_FORMAT = 1
_MANIFEST = Output("A run's manifest", {".json": rb'^{\s+"format": 1,\s+"settings"'})
_CHECKPOINT = re.compile(r"step-(\d+)\.safetensors")
_ELSEWHERE = "Choose another out folder, or delete this one to start again."


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._manifest = path / "run.json"

    def claim(self, settings: Settings, data: Summary, held: ExitStack) -> Checkpoint | None:
        """Lock the folder until `held` closes, and return the checkpoint to go on from."""
        return processes.from_first(lambda: self._claim(settings, data, held))

    def _claim(self, settings: Settings, data: Summary, held: ExitStack) -> Checkpoint | None:
        with explained(f"use {self.path} as a run folder", "You can also choose another."):
            try:
                held.enter_context(locked(self.path / "run.lock", wait=False))
            except Timeout:
                raise InputError(
                    f"Another run is training in {self.path}. Wait, or choose another out folder. "
                    "If none is, delete its run.lock."
                ) from None
            return self._take_over(settings, data)

    def _take_over(self, settings: Settings, data: Summary) -> Checkpoint | None:
        with suppress(FileNotFoundError, json.JSONDecodeError, UnicodeError, KeyError, TypeError):
            found = json.loads(self._manifest.read_bytes())["format"]
            check_format(found, _MANIFEST_FORMAT, self._manifest)
        checkpoint = self.newest(set_aside=True)
        if checkpoint:
            self._require_same(settings, data, checkpoint.settings, checkpoint.data)
        elif self._manifest.exists():
            note(f"{self.path} was begun by a run that saved nothing. Taking it over.")
        if not (checkpoint and self._manifest.exists()):
            manifest = {
                "format": _MANIFEST_FORMAT,
                "settings": vars(settings),
                "data": asdict(data),
            }
            with _MANIFEST.open(self._manifest) as file:
                file.write(json.dumps(manifest, indent=2).encode())
        for leftover in self.path.glob("step-*.safetensors.partial"):
            leftover.unlink()
        return checkpoint

    def newest(self, set_aside: bool = False) -> Checkpoint | None:
        """The newest whole checkpoint. With `set_aside`, damaged ones after it are renamed."""
        damaged: list[Path] = []
        for path in reversed(self._checkpoints()):
            try:
                checkpoint = read_checkpoint(path)
            except Damaged:
                damaged.append(path)
                continue
            for bad in damaged:
                warn(f"{bad} is damaged. Falling back to the checkpoint of step {checkpoint.step}.")
                if set_aside:
                    bad.replace(bad.with_name(bad.name + ".damaged"))
            return checkpoint
        if damaged:
            raise InputError(f"Every checkpoint in {self.path} is damaged. {_ELSEWHERE}")
        return None

    def save(self, checkpoint: Checkpoint) -> None:
        way_back = "The same command continues from the last checkpoint that the folder has."
        with explained(f"write a checkpoint to {self.path}", way_back, TrainingError):
            write_checkpoint(self.path / f"step-{checkpoint.step:07d}.safetensors", checkpoint)
        for old in self._checkpoints()[:-2]:
            with suppress(OSError):  # Windows refuses while a reader has it; the next save retries
                if is_on_drive(old):  # a deleted file lies in Drive's bin, and counts for its quota
                    old.write_bytes(b"")
                old.unlink()

    def _checkpoints(self) -> list[Path]:
        matches = (_CHECKPOINT.fullmatch(path.name) for path in self.path.iterdir())
        return [self.path / m[0] for m in sorted(filter(None, matches), key=lambda m: int(m[1]))]

    def _require_same(
        self, settings: Settings, data: Summary, stored: Settings, stored_data: Summary
    ) -> None:
        found = differences(settings, stored)
        if data.hash != stored_data.hash:
            found.append(f"the data is {_described(stored_data)} there and {_described(data)} here")
            if (data.name, data.count) == (stored_data.name, stored_data.count):
                found.append(
                    "if the files are the same and not square, the run may have taken their "
                    "central squares, as earlier releases did, and continues with fit='centre'"
                )
        if found:
            raise InputError(f"{self.path} holds another run: {'; '.join(found)}. {_ELSEWHERE}")


def _described(data: Summary) -> str:
    return f"{data.name} ({data.count:,} images, hash {data.hash})"
