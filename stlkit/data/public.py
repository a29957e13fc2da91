"""STL-10 and CIFAR by name, read and downloaded by torchvision."""

import pickle
import tarfile
import zlib
from http.client import HTTPException
from itertools import chain
from typing import Any

import numpy as np
import torch

from stlkit.data import store
from stlkit.data.decode import from_array
from stlkit.data.images import Images
from stlkit.data.layout import MissingSplit, split_name
from stlkit.errors import InputError
from stlkit.sources import PUBLIC_SETS
from stlkit.storage import cache_folder, data_folder, locked

DOWNLOAD_FAILURES = (
    *(OSError, RuntimeError, EOFError, HTTPException),
    *(tarfile.TarError, zlib.error, pickle.UnpicklingError),
)


def load_public(name: str, split: str | None, size: int | None) -> tuple[Images, int]:
    """The images, and how many of them had to be enlarged."""
    wanted = split_name(split)
    if wanted not in ("train", "test"):
        raise MissingSplit(name, split, ["train", "test"])
    if name == "stl10":
        # The paper pretrains on the labelled and the unlabelled images together.
        splits = ["train", "unlabeled"] if wanted == "train" else ["test"]
        parts = [_fetch(name, split=part) for part in splits]
        arrays = [part.data for part in parts]
        labels = np.concatenate([part.labels for part in parts])
    else:
        parts = [_fetch(name, train=wanted == "train")]
        arrays, labels = [parts[0].data.transpose(0, 3, 1, 2)], np.array(parts[0].targets)
    side = size or arrays[0].shape[-1]
    stored = store.decode_all(
        lambda array: from_array(array, side),
        enumerate(chain(*arrays)),
        len(labels),
        side,
        key=f"{data_folder().resolve()} {name} {wanted}",
    )
    classes = list(getattr(parts[0], "classes", map(str, range(labels.max() + 1))))
    return Images(
        stored.pixels, torch.from_numpy(labels).long(), classes, name=name
    ), stored.enlarged


def _fetch(name: str, **part: Any) -> Any:
    from torchvision import datasets

    reader, folder = getattr(datasets, PUBLIC_SETS[name]), data_folder()
    cache_folder().mkdir(parents=True, exist_ok=True)
    try:
        with locked(cache_folder() / f"{name}.lock"):  # of several processes, one downloads
            return reader(str(folder), download=True, **part)
    except DOWNLOAD_FAILURES as error:
        raise InputError(
            f"Could not get {name}: {error}\nDownload {reader.url} by hand (its MD5 is "
            f"{reader.tgz_md5}), save it as {folder / reader.filename}, and run again. "
            "STLKIT_DATA chooses that folder."
        ) from None
