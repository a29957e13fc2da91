"""Cars3D (Reed et al., 2015): a MATLAB file of 96 views for each car, and a list of the cars."""

import io
import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

from stlkit.data import store
from stlkit.data.files import File
from stlkit.data.images import Images
from stlkit.data.layout import MissingSplit, split_name
from stlkit.data.native.common import base_name, cache_key, content_of, damaged, resampled
from stlkit.errors import InputError
from stlkit.sources import source_name

_CAR = re.compile(r"car_\d+_mesh\.mat")
_POSES = list(product(range(4), range(24)))
_SHAPE = (128, 128, 3, 24, 4)  # row, column, channel, azimuth, elevation


def recognises(files: list[File]) -> bool:
    return any(_CAR.fullmatch(base_name(file)) for file in files)


def read(source: Path, files: list[File], split: str | None, size: int) -> tuple[Images, int]:
    if split_name(split) not in ("train", "all"):
        raise MissingSplit(source, split, [])
    cars = {base_name(f).removesuffix(".mat"): f for f in files if _CAR.fullmatch(base_name(f))}
    first = next(iter(cars.values()))
    lists = [f for f in files if f.path == first.path.removesuffix(base_name(first)) + "list.txt"]
    listed = content_of(source, lists[0]).decode(errors="replace").split() if lists else []
    names = [name for name in dict.fromkeys(listed) if name in cars]
    if not names:
        raise InputError(
            f"{source} has Cars3D's .mat files, but no list.txt beside them that names one. That "
            "list chooses the cars of the benchmark. Copy it from the same archive."
        )
    used = [file for name, file in cars.items() if name in names]  # in the order quickest to read

    def views() -> Iterator[tuple[int, np.ndarray]]:
        for file in used:
            array, car = _array(source, file), names.index(base_name(file).removesuffix(".mat"))
            for pose, (elevation, azimuth) in enumerate(_POSES):
                yield car * len(_POSES) + pose, array[:, :, :, azimuth, elevation]

    stored = store.decode_all(
        lambda view: resampled(Image.fromarray(view), size, Image.Resampling.LANCZOS),
        views(),
        len(names) * len(_POSES),
        size,
        key=cache_key(source, used + lists),
    )
    images = Images(
        stored.pixels,
        torch.arange(len(names)).repeat_interleave(len(_POSES)),
        [name.removesuffix("_mesh") for name in names],
        factors=pd.DataFrame(_POSES * len(names), columns=["elevation", "azimuth"]),
        skipped=[
            (f"{name}.mat", "in list.txt, but missing") for name in listed if name not in cars
        ],
        name=source_name(source) + ("" if set(listed) <= cars.keys() else "_part"),
    )
    return images, stored.enlarged


def _array(source: Path, file: File) -> np.ndarray:
    from scipy.io import loadmat

    content = io.BytesIO(content_of(source, file))
    try:
        array = loadmat(content, variable_names=["im"]).get("im")
    except Exception as error:  # the parser raises all kinds on damaged input
        raise damaged(source, file, error) from None
    if array is None or array.shape != _SHAPE or array.dtype != np.uint8:
        raise damaged(source, file, f"it has no uint8 array 'im' of shape {_SHAPE}")
    return array
