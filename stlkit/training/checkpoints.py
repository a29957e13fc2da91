"""A checkpoint is one safetensors file, so that loading one can run no code."""

import json
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from stlkit.data.images import Summary
from stlkit.data.pictures import AS_IT_COMES, Reading
from stlkit.errors import InputError
from stlkit.support.settings import Settings
from stlkit.support.storage import atomic_write, check_format, explained
from stlkit.training.identity import Identity
from stlkit.training.migrations import stored_settings, upgraded_facts
from stlkit.training.seen import Seen

FORMAT = 3


class Damaged(InputError):
    """A file is not the checkpoint that was written."""


@dataclass
class Checkpoint:
    settings: Settings
    data: Summary
    weights: dict[str, Tensor] = field(default_factory=dict)
    state: dict[str, Tensor] = field(default_factory=dict)  # of the optimisers and the scaler
    history: dict[str, list[float]] = field(default_factory=dict)  # a column per logged value
    seconds: float = 0.0
    hardware: str = ""
    reading: Reading = AS_IT_COMES
    classes: list[str] | None = None  # the names of the training labels
    identity: Identity = field(default_factory=Identity)
    seen: Seen = field(default_factory=Seen)
    start: dict[str, Tensor] = field(default_factory=dict)  # the first weights of a reader's module
    sample_features: Tensor | None = None  # by which `load_run` checks a reader's module

    @property
    def step(self) -> int:
        return len(self.history.get("loss", ()))

    def history_table(self) -> pd.DataFrame:
        steps = pd.RangeIndex(1, self.step + 1, name="step")
        return pd.DataFrame(self.history or {"loss": []}, index=steps)


def _checksum(facts: str, tensors: dict[str, Tensor]) -> str:
    checksum = zlib.crc32(facts.encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode(), checksum)
        checksum = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"


def own_copy(tensor: Tensor) -> Tensor:
    """As safetensors wants it: on the host, dense, and sharing no memory, as tied weights do."""
    return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    history = {name: torch.tensor(column) for name, column in checkpoint.history.items()}
    evidence = {"seen": torch.from_numpy(checkpoint.seen.hashes)}
    if checkpoint.sample_features is not None:
        evidence["features"] = checkpoint.sample_features
    parts = {
        "history": history,
        "weights": checkpoint.weights,
        "state": checkpoint.state,
        "evidence": evidence,
        "start": checkpoint.start,
    }
    tensors = {
        f"{part}/{name}": own_copy(tensor)
        for part, contents in parts.items()
        for name, tensor in contents.items()
    }
    facts = json.dumps(
        {
            "format": FORMAT,
            "settings": vars(checkpoint.settings),
            "data": asdict(checkpoint.data),
            "columns": list(history),
            "reading": asdict(checkpoint.reading),
            "seconds": checkpoint.seconds,
            "hardware": checkpoint.hardware,
            "classes": checkpoint.classes,
            "identity": asdict(checkpoint.identity),
            "given_size": checkpoint.seen.size,
            "has_identities": checkpoint.seen.has_identities,
        }
    )
    metadata = {"stlkit": facts, "crc32": _checksum(facts, tensors)}
    with atomic_write(path) as file:
        file.write(safetensors.torch.save(tensors, metadata))


def _read_intact(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    with explained(f"read the checkpoint {path}", "It has not been changed."):
        content = path.read_bytes()  # not mapped: Windows could then not delete the file
    try:
        tensors = safetensors.torch.load(content)
        header_length = int.from_bytes(content[:8], "little")
        metadata = json.loads(content[8 : 8 + header_length])["__metadata__"]
        facts: dict[str, Any] = json.loads(metadata["stlkit"])
        intact = metadata["crc32"] == _checksum(metadata["stlkit"], tensors)
    except (safetensors.SafetensorError, ValueError, KeyError, RuntimeError):
        intact = False
    if not intact:
        raise Damaged(
            f"{path} is damaged, or is not a checkpoint of stlkit. Pass a run folder or a whole "
            "copy of its .safetensors file; pickled files are never opened."
        )
    return facts, tensors


def read_checkpoint(path: Path) -> Checkpoint:
    facts, tensors = _read_intact(path)
    check_format(facts["format"], FORMAT, path)
    facts = upgraded_facts(facts)

    def part(prefix: str) -> dict[str, Tensor]:
        return {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}

    seen = tensors.get("evidence/seen", torch.empty(0, dtype=torch.long))
    return Checkpoint(
        settings=stored_settings(facts["settings"], path),
        data=Summary(**facts["data"]),
        weights=part("weights/"),
        state=part("state/"),
        history={name: tensors[f"history/{name}"].tolist() for name in facts["columns"]},
        seconds=facts["seconds"],
        hardware=facts["hardware"],
        reading=Reading(**facts["reading"]),
        classes=facts["classes"],
        identity=Identity(**facts["identity"]),
        seen=Seen(seen.numpy(), facts["given_size"], facts["has_identities"]),
        start=part("start/"),
        sample_features=tensors.get("evidence/features"),
    )
