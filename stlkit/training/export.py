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

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def write_weights(network: nn.Module, path: str | os.PathLike[str]) -> Path:
    target = _file(path, "encoder.pt")
    weights = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    with atomic_write(target) as file:
        if target.suffix == ".safetensors":
            file.write(safetensors.torch.save(weights))
        else:
            torch.save(weights, file)
    return target


def write_features(features: Tensor, images: Images, path: str | os.PathLike[str]) -> Path:
    target = _file(path, "features.csv")
    table = pd.DataFrame(features.double().numpy().round(6)).add_prefix("y")
    labels = [-1] * len(images) if images.labels is None else images.labels.tolist()
    classes = ["" if n < 0 else images.classes[n] if images.classes else str(n) for n in labels]
    for name, texts in {"class": classes, "path": images.paths or [""] * len(images)}.items():
        table.insert(0, name, ["'" * text.startswith(_FORMULA_STARTS) + text for text in texts])
    with atomic_write(target) as file:
        text = table.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        file.write(text.encode(errors="backslashreplace"))
    return target


def _file(path: str | os.PathLike[str], example: str) -> Path:
    target = Path(path).expanduser()
    if target.is_dir():
        raise InputError(f"{target} is a folder. Name a file, such as {target / example}.")
    target.parent.mkdir(parents=True, exist_ok=True)
    return target
