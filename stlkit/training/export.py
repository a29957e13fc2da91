"""Writing weights and features for use outside stlkit."""

import csv
import os
from pathlib import Path

import pandas as pd
import safetensors.torch
import torch
from torch import Tensor, nn

from stlkit.data import Images
from stlkit.errors import InputError
from stlkit.storage import atomic_write
from stlkit.training.checkpoints import own_copy

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def write_weights(network: nn.Module, path: str | os.PathLike[str]) -> Path:
    target = _file(path, "encoder.pt")
    weights = {name: own_copy(tensor) for name, tensor in network.state_dict().items()}
    with atomic_write(target) as file:
        if target.suffix == ".safetensors":
            file.write(safetensors.torch.save(weights))
        else:
            torch.save(weights, file)
    return target


def write_features(features: Tensor, images: Images, path: str | os.PathLike[str]) -> Path:
    target = _file(path, "features.csv")
    table = pd.DataFrame(features.double().numpy().round(6)).add_prefix("y")
    table.insert(0, "path", [_as_text(path) for path in images.paths or [""] * len(images)])
    table.insert(1, "class", [_as_text(name) for name in _class_names(images)])
    with atomic_write(target) as file:
        text = table.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        file.write(text.encode(errors="backslashreplace"))
    return target


def _class_names(images: Images) -> list[str]:
    if images.labels is None:
        return [""] * len(images)
    names = dict(enumerate(images.classes))
    return ["" if label < 0 else names.get(label, str(label)) for label in images.labels.tolist()]


def _as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from reading the cell as a formula."""
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell


def _file(path: str | os.PathLike[str], example: str) -> Path:
    target = Path(path).expanduser()
    if target.is_dir():
        raise InputError(f"{target} is a folder. Name a file, such as {target / example}.")
    target.parent.mkdir(parents=True, exist_ok=True)
    return target
