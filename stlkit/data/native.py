"""The ABCD paper's four sets, and the hands, in the formats that their authors publish."""

import gzip
import io
import math
import posixpath
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageFilter

from stlkit.data import store
from stlkit.data.catalogue import source_name
from stlkit.data.files import MAX_FILE_BYTES, File, open_files
from stlkit.data.images import Images, MissingSplit, split_name
from stlkit.data.pictures import Picture, Unreadable, identity_of, open_image
from stlkit.errors import InputError


def base_name(file: File) -> str:
    return posixpath.basename(file.path)


def damaged(source: Path, file: File, why: object) -> InputError:
    """A benchmark with images missing is another benchmark, so nothing is skipped."""
    return InputError(f"{file.path} in {source} is damaged: {why}. Delete it and fetch it again.")


def content_of(source: Path, file: File) -> bytes:
    try:
        return file.read()
    except Unreadable as reason:
        raise damaged(source, file, reason) from None


def photograph(source: Path, file: File, content: bytes, shape: tuple[int, int]) -> Image.Image:
    try:
        image = open_image(file.path, content)
        if image.size != shape:
            raise Unreadable(f"it is {image.width}×{image.height}, not {shape[0]}×{shape[1]}")
        return image.convert("RGB")
    except (Unreadable, OSError, SyntaxError) as reason:
        raise damaged(source, file, reason) from None


def resampled(image: Image.Image, size: int, method: Image.Resampling) -> Picture:
    pixels = np.asarray(image.resize((size, size), method).convert("RGB"))
    return Picture(pixels.transpose(2, 0, 1), min(image.size) < size, identity_of(image.tobytes()))


def cache_key(source: Path, files: list[File]) -> str:
    return f"{source.resolve()} {[file[:3] for file in files]}"


_CAR = re.compile(r"car_\d+_mesh\.mat")
_POSES = list(product(range(4), range(24)))
_CAR_SHAPE = (128, 128, 3, 24, 4)  # row, column, channel, azimuth, elevation


def _is_cars3d(files: list[File]) -> bool:
    return any(_CAR.fullmatch(base_name(file)) for file in files)


def _read_cars3d(
    source: Path, files: list[File], split: str | None, size: int
) -> tuple[Images, int]:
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
            array = _car_array(source, file)
            car = names.index(base_name(file).removesuffix(".mat"))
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
        identities=stored.identities,
        periods={"azimuth": 24},
    )
    return images, stored.enlarged


def _car_array(source: Path, file: File) -> np.ndarray:
    from scipy.io import loadmat

    content = io.BytesIO(content_of(source, file))
    try:
        array = loadmat(content, variable_names=["im"]).get("im")
    except Exception as error:  # the parser raises all kinds on damaged input
        raise damaged(source, file, error) from None
    if array is None or array.shape != _CAR_SHAPE or array.dtype != np.uint8:
        raise damaged(source, file, f"it has no uint8 array 'im' of shape {_CAR_SHAPE}")
    return array


_NORB_HALVES = ("5x46789x9x18x6x2x96x96-training", "5x01235x9x18x6x2x96x96-testing")
_NORB_PARTS = ("dat", "cat", "info")  # the images, their categories, and the other factors
NORB_FILES = [f"smallnorb-{half}-{part}.mat" for half in _NORB_HALVES for part in _NORB_PARTS]
_CATEGORIES = ("animal", "human", "airplane", "truck", "car")
_MAGIC: dict[int, np.dtype] = {0x1E3D4C55: np.dtype("u1"), 0x1E3D4C54: np.dtype("<i4")}
_ROW_SHAPES = {"dat": (2, 96, 96), "cat": (), "info": (4,)}


def _is_smallnorb(files: list[File]) -> bool:
    return any(base_name(file).removesuffix(".gz") in NORB_FILES for file in files)


def _read_smallnorb(
    source: Path, files: list[File], split: str | None, size: int
) -> tuple[Images, int]:
    """Both halves as one set, from the first camera. The halves hold different objects."""
    if split_name(split) not in ("train", "all"):
        raise MissingSplit(source, split, [])
    found = {base_name(file).removesuffix(".gz"): file for file in files}
    if missing := [name for name in NORB_FILES if name not in found]:
        raise InputError(f"{source} lacks {', '.join(missing)}. Add them, packed as .gz or not.")
    used = [found[name] for name in NORB_FILES]
    halves = [_norb_half(source, used[:3]), _norb_half(source, used[3:])]
    category = np.concatenate([half["cat"] for half in halves])
    info = np.concatenate([half["info"] for half in halves])
    if not (np.isin(category, range(5)).all() and np.isin(info[:, 0], range(10)).all()):
        raise InputError(
            f"The cat or info files in {source} are damaged: they name objects that SmallNORB "
            "does not have. Delete them and fetch them again."
        )

    stored = store.decode_all(
        lambda view: resampled(Image.fromarray(view), size, Image.Resampling.BICUBIC),
        enumerate(pair[0] for half in halves for pair in half["dat"]),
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
        identities=stored.identities,
        periods={"azimuth": 36},  # it is given in tens of degrees
    )
    return images, stored.enlarged


def _norb_half(source: Path, files: list[File]) -> dict[str, np.ndarray]:
    arrays = {}
    for part, file in zip(_NORB_PARTS, files):
        arrays[part] = _norb_array(source, file, part)
        if len(arrays[part]) != len(arrays["dat"]):
            raise damaged(source, file, "it has not as many rows as there are images")
    return arrays


def _norb_array(source: Path, file: File, part: str) -> np.ndarray:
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
        dtype = "u1" if part == "dat" else "<i4"
        is_expected = tuple(shape[1:]) == _ROW_SHAPES[part] and values.dtype == dtype
        if not is_expected or len(values) != math.prod(shape):
            raise ValueError(f"it holds {len(values):,} values, and declares the shape {shape}")
    except (ValueError, OSError, EOFError, zlib.error) as error:
        raise damaged(source, file, error) from None
    return values.reshape(shape)


CELEBA_IDENTITIES = "identity_CelebA.txt"
CELEBA_PARTITION = "list_eval_partition.txt"
CELEBA_FACES = "img_align_celeba"
_SPLITS = ["train", "val", "test"]
_LEAST_TO_TRAIN = 20  # pictures of a person
_FACE_SHAPE = (178, 218)
_CENTRE = (25, 45, 153, 173)


def _is_celeba(files: list[File]) -> bool:
    return any(base_name(file) == CELEBA_IDENTITIES for file in files)


def _read_celeba(
    source: Path, files: list[File], split: str | None, size: int
) -> tuple[Images, int]:
    if split_name(split) not in _SPLITS:
        raise MissingSplit(source, split, _SPLITS)
    found = {base_name(file): file for file in files}
    if CELEBA_PARTITION not in found:
        raise InputError(f"{source} has {CELEBA_IDENTITIES} but not {CELEBA_PARTITION}. Add it.")
    people, parts = (_table(source, found[name]) for name in (CELEBA_IDENTITIES, CELEBA_PARTITION))
    names = sorted(name for name in people if parts.get(name) == _SPLITS.index(split_name(split)))
    if split_name(split) == "train":
        counts = Counter(people[name] for name in names)
        names = [name for name in names if counts[people[name]] >= _LEAST_TO_TRAIN]
    if not names:
        raise InputError(
            f"The lists in {source} give no image of the split {split_name(split)!r}; training "
            f"needs {_LEAST_TO_TRAIN} of one person. Fetch both lists again."
        )

    def decode(item: tuple[File, bytes]) -> Picture:
        face = photograph(source, *item, _FACE_SHAPE).crop(_CENTRE)
        return resampled(face, size, Image.Resampling.BILINEAR)

    with ExitStack() as opened:
        if names[0] not in found and f"{CELEBA_FACES}.zip" in found and source.is_dir():
            files = opened.enter_context(open_files(source / found[f"{CELEBA_FACES}.zip"].path))
            found = {base_name(file): file for file in files}
        if missing := [name for name in names if name not in found]:
            raise InputError(
                f"{source} lacks {len(missing):,} of {len(names):,} images, such as {missing[0]}. "
                f"Put {CELEBA_FACES}.zip, or the folder that it holds, beside {CELEBA_IDENTITIES}."
            )
        place = {found[name].path: index for index, name in enumerate(names)}
        used = [file for file in files if file.path in place]
        items = ((place[file.path], (file, content_of(source, file))) for file in used)
        stored = store.decode_all(decode, items, len(used), size, key=cache_key(source, used))

    number = {person: label for label, person in enumerate(sorted(set(people.values())))}
    images = Images(
        stored.pixels,
        torch.tensor([number[people[name]] for name in names]),
        [str(person) for person in number],
        names,
        name=source_name(source),
        identities=stored.identities,
    )
    return images, stored.enlarged


def _table(source: Path, file: File) -> dict[str, int]:
    try:
        lines = content_of(source, file).decode("utf-8-sig").splitlines()
        return {name: int(value) for name, value in map(str.split, filter(str.strip, lines))}
    except InputError:
        raise
    except ValueError:
        raise damaged(source, file, "each line must be a file's name and a number") from None


_PAIR = re.compile(r"(?:.*/)?(train|val)/(\d+)_AB\.jpg")
_PAIR_SHAPE = (512, 256)
_PAIR_HALVES = {"edges": (0, 0, 256, 256), "photo": (256, 0, 512, 256)}


def _is_edges2shoes(files: list[File]) -> bool:
    def is_two_squares(file: File) -> bool:
        try:
            return open_image(file.path, file.read()).size == _PAIR_SHAPE
        except Unreadable:
            return False

    return any(map(is_two_squares, [file for file in files if _PAIR.fullmatch(file.path)][:5]))


def _read_edges2shoes(
    source: Path, files: list[File], split: str | None, size: int
) -> tuple[Images, int]:
    """The two domains are ``edges`` and ``photo``, and the factor ``shoe`` pairs them up."""
    parsed = {file: match for file in files if (match := _PAIR.fullmatch(file.path))}
    used = [file for file, match in parsed.items() if match[1] == split_name(split)]
    if not used:
        raise MissingSplit(source, split, sorted({match[1] for match in parsed.values()}))
    ordered = sorted(used, key=lambda file: int(parsed[file][2]))
    place = {file.path: index for index, file in enumerate(ordered)}

    def decode(item: tuple[File, bytes, str]) -> Picture:
        file, content, half = item
        image = photograph(source, file, content, _PAIR_SHAPE).crop(_PAIR_HALVES[half])
        if half == "edges":  # or lines of one pixel would fade when the picture shrinks
            image = image.convert("L").filter(ImageFilter.MinFilter(5))
        return resampled(image, size, Image.Resampling.BICUBIC)

    def halves() -> Iterator[tuple[int, tuple[File, bytes, str]]]:
        for file in used:
            content = content_of(source, file)
            for label, half in enumerate(_PAIR_HALVES):
                yield 2 * place[file.path] + label, (file, content, half)

    stored = store.decode_all(decode, halves(), 2 * len(used), size, key=cache_key(source, used))
    matches = [parsed[file] for file in ordered for _ in _PAIR_HALVES]
    images = Images(
        stored.pixels,
        torch.arange(2).repeat(len(used)),
        list(_PAIR_HALVES),
        [f"{match[1]}/{match[2]}_AB.jpg" for match in matches],
        pd.DataFrame({"shoe": [f"{match[1]} {match[2]}" for match in matches]}),
        name=source_name(source),
        identities=stored.identities,
    )
    return images, stored.enlarged


_READERS = {
    _is_cars3d: _read_cars3d,
    _is_smallnorb: _read_smallnorb,
    _is_celeba: _read_celeba,
    _is_edges2shoes: _read_edges2shoes,
}


def read_native(
    source: Path, files: list[File], split: str | None, size: int | None
) -> tuple[Images, int] | None:
    """The images and how many had to be enlarged, if the files' names are those of a known set."""
    for recognises, read in _READERS.items():
        if recognises(files):
            return read(source, files, split, size or 64)
    return None


def as_hands(images: Images) -> Images:
    """The authors' folders are the digits. Ten successive files that show 0 to 9 are one hand."""
    found = pd.Series(images.paths).str.extract(r"Dataset/(\d)/IMG_(\d+)\.").dropna().astype(int)
    digits = found.sort_values(1)[0]
    starts = [run.start() for run in re.finditer("0123456789", "".join(map(str, digits)))]
    if not starts:
        raise InputError("sign_digits holds no whole hand. Delete it, and fetch it again.")
    return replace(
        images[digits.index.to_numpy()[np.add.outer(starts, range(10)).ravel()]],
        labels=torch.arange(len(starts)).repeat_interleave(10),
        classes=[f"hand{number:03}" for number in range(len(starts))],
        factors=pd.DataFrame({"digit": [*range(10)] * len(starts)}),
        skipped=[],
        groups=[""] * (10 * len(starts)),
    )
