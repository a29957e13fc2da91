"""SmallNORB (LeCun et al., 2004). Despite their ending, its files are not MATLAB's."""

import gzip
import io
import math
import re
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

from stlkit.data import store
from stlkit.data.files import MAX_FILE_BYTES, File
from stlkit.data.images import Images
from stlkit.data.layout import MissingSplit, split_name
from stlkit.data.native.common import base_name, cache_key, content_of, damaged, resampled
from stlkit.errors import InputError
from stlkit.sources import source_name

HALVES = ("5x46789x9x18x6x2x96x96-training", "5x01235x9x18x6x2x96x96-testing")
FILES = [f"smallnorb-{half}-{part}.mat" for half in HALVES for part in ("dat", "cat", "info")]
_CATEGORIES = ("animal", "human", "airplane", "truck", "car")
_MAGIC: dict[int, np.dtype] = {0x1E3D4C55: np.dtype("u1"), 0x1E3D4C54: np.dtype("<i4")}
_ROW_SHAPES = {"dat": (2, 96, 96), "cat": (), "info": (4,)}


def recognises(files: list[File]) -> bool:
    return any(base_name(file).removesuffix(".gz") in FILES for file in files)


def read(source: Path, files: list[File], split: str | None, size: int) -> tuple[Images, int]:
    """Both halves as one set, from the first camera. The halves hold different objects."""
    if split_name(split) not in ("train", "all"):
        raise MissingSplit(source, split, [])
    found = {base_name(file).removesuffix(".gz"): file for file in files}
    if missing := [name for name in FILES if name not in found]:
        raise InputError(f"{source} lacks {', '.join(missing)}. Add them, packed as .gz or not.")
    used = [found[name] for name in FILES]
    arrays = [_array(source, file) for file in used]
    for place, (file, array) in enumerate(zip(used, arrays)):
        if len(array) != len(arrays[place // 3 * 3]):
            raise damaged(source, file, "it has not as many rows as there are images")
    category, info = np.concatenate(arrays[1::3]), np.concatenate(arrays[2::3])
    if not (np.isin(category, range(5)).all() and np.isin(info[:, 0], range(10)).all()):
        raise InputError(
            f"The cat or info files in {source} are damaged: they name objects that SmallNORB "
            "does not have. Delete them and fetch them again."
        )

    stored = store.decode_all(
        lambda view: resampled(Image.fromarray(view), size, Image.Resampling.BICUBIC),
        enumerate(pair[0] for half in arrays[0::3] for pair in half),
        len(category),
        size,
        key=cache_key(source, used),
    )
    images = Images(
        stored.pixels,
        torch.from_numpy(10 * category + info[:, 0]).long(),
        [f"{name} {instance}" for name in _CATEGORIES for instance in range(10)],
        factors=pd.DataFrame(info[:, 1:], columns=["elevation", "azimuth", "lighting"]),
        name=source_name(source),
    )
    return images, stored.enlarged


def _array(source: Path, file: File) -> np.ndarray:
    """A magic number, the number of dimensions, at least three sizes, and then the values."""
    content = content_of(source, file)
    try:
        if file.path.endswith(".gz"):
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_FILE_BYTES)
        magic, rank = np.frombuffer(content, "<u4", 2).tolist()
        if magic not in _MAGIC or not 1 <= rank <= 4:
            raise ValueError("it does not begin as a SmallNORB file does")
        shape = np.frombuffer(content, "<u4", rank, offset=8).tolist()
        values = np.frombuffer(content, _MAGIC[magic], offset=8 + 4 * max(3, rank))
        part = re.split(r"[-.]", base_name(file))[3]
        fitting = tuple(shape[1:]) == _ROW_SHAPES[part] and (values.itemsize == 1) == (
            part == "dat"
        )
        if not fitting or len(values) != math.prod(shape):
            raise ValueError(f"it holds {len(values):,} values, and declares the shape {shape}")
    except (ValueError, OSError, EOFError, zlib.error) as error:
        raise damaged(source, file, error) from None
    return values.reshape(shape)
