"""`load_images`: one entrance for every kind of source, and the parts to train and score on."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from stlkit.data.arrays import IN_MEMORY, load_in_memory
from stlkit.data.catalogue import LISTED_SETS, NATIVE_SETS, Source, locate, paper_name, source_name
from stlkit.data.described import Described, described, warn_of_gaps
from stlkit.data.downloads import fetch
from stlkit.data.embedded import load_photos, load_toys, load_trucks
from stlkit.data.files import open_files
from stlkit.data.folders import Portion, read_folder
from stlkit.data.images import (
    UNLABELLED,
    Images,
    MissingSplit,
    require_same_levels,
    resized,
    split_name,
)
from stlkit.data.native import as_hands, read_native
from stlkit.data.pictures import AS_IT_COMES, Reading
from stlkit.data.public import load_listed, load_public
from stlkit.errors import InputError
from stlkit.support.console import warn

_EMBEDDED = {"photos": load_photos, "toys": load_toys, "toy_trucks": load_trucks}
_LISTED = 10


def load_images(
    source: Any,
    split: str | None = None,
    size: int | None = None,
    *,
    fit: str | None = None,
    levels: Sequence[float] | None = None,
    bands: Sequence[int] | None = None,
    page: int | None = None,
    background: str | None = None,
    table: str | os.PathLike[str] | None = None,
    files: str | None = None,
    label: str | None = None,
    groups: str | None = None,
) -> Images:
    """Load images as one tensor of squares.

    A warning lists the files that were left out, and counts the images that were enlarged.

    Args:
        source: A folder, a zip or tar archive, or a name: ``"photos"``, ``"toys"``,
            ``"toy_trucks"``, ``"stl10"``, ``"cifar10"``, ``"cifar100"``, ``"cars3d"``,
            ``"smallnorb"``, ``"celeba"``, ``"edges2shoes"``, ``"sign_digits"``, that of a folder
            or archive in ``STLKIT_DATA``, or that of a transfer set such as ``"flowers102"``.
            Or images in Python: `Images`; an array or
            tensor (N, H, W), (N, H, W, 3) or (N, 3, H, W), of uint8 or of floats in [0, 1]; or a
            torch ``Dataset`` whose items are images, or (image, label).
        split: ``"train"`` (the default), ``"val"`` or ``"test"``. A source without splits is
            all training images.
        size: The side in pixels. By default images keep their size if they share one, and are
            otherwise brought to 96 px. The four sets of the second paper come at 64 px.
        fit: ``"whole"`` resizes all of a picture to the square. ``"centre"`` cuts out its central
            square, as the papers do, and is the default for their named sets only.
        levels: For more than 8 bits, the values to show as black and white, such as
            ``(0, 4095)``. By default one range is found for the whole source.
        bands: For more than three bands, the numbers of those to show, such as ``[0, 1, 2]``.
        page: For a stack or an animation, the number of the picture to take, from 0.
        background: The colour behind what is transparent. A plain cut-out goes on white.
        table: A CSV file or Excel workbook, one of whose columns names the files. The others
            become ``factors``, in which a blank cell is unknown. A column holds numbers only if
            they print just as they were typed, and otherwise text.
        files: The heading of the column that names the files, if several could.
        label: The column that gives the labels, or domains, in place of the subfolders.
        groups: The column, such as a patient's number, whose values `Images.split` keeps on one
            side in place of the folders; or ``"none"``.
    """
    data = described(source, {"table": table, "files": files, "label": label, "groups": groups})
    choices: Any = fit, levels, bands, page, background
    return load_as(data, split, size, Reading(*choices))


def load_as(
    source: Any, split: str | None, size: int | None, reading: Reading, sample: int | None = None
) -> Images:
    """Of a folder or archive, `sample` reads no more than so many images."""
    (images,) = _load(source, split, size, reading, Portion(sample=sample))
    return images


def load_in_parts(
    source: Any, split: str | None, size: int | None, reading: Reading
) -> Iterator[Images]:
    """A folder or archive a part at a time, and any other source as one part."""
    return _load(source, split, size, reading, Portion(in_parts=True))


def _load(
    source: Any, split: str | None, size: int | None, reading: Reading, portion: Portion
) -> Iterator[Images]:
    if size is not None and (not isinstance(size, Integral) or isinstance(size, bool) or size < 1):
        raise InputError(f"size must be a whole number of pixels, such as 32; got {size!r}.")
    data = source if isinstance(source, Described) else Described(source)
    count = enlarged = 0
    skipped = []
    for part, enlarged_here in _read(data, split, size, reading, portion):
        count += len(part)
        enlarged += enlarged_here
        skipped += part.skipped
        if part.reading is AS_IT_COMES:
            part = replace(part, reading=replace(reading, found_levels=None))
        if len(part):
            yield part
    _warn_of_losses(part.name, count, part.size, sorted(skipped), enlarged)


def _read(
    data: Described, split: str | None, size: int | None, reading: Reading, portion: Portion
) -> Iterator[tuple[Images, int]]:
    """Each part, and how many of its images had to be enlarged."""
    if isinstance(data.source, Images):
        images, enlarged = _read_again(data.source, split, size, reading), 0
    elif isinstance(data.source, IN_MEMORY):
        images, enlarged = load_in_memory(data.source, split, size, reading)
    elif isinstance(found := locate(data.source), str):
        images, enlarged = _read_named(found, split, size, reading)
    else:
        with open_files(found) as files:
            native = read_native(found, files, split, size)
            if native is None:
                yield from read_folder(found, files, data, split, size, reading, portion)
                return
        images, enlarged = native
    yield _with_table(images, data), enlarged


def _read_again(images: Images, split: str | None, size: int | None, reading: Reading) -> Images:
    if split_name(split) not in ("train", "all"):
        raise MissingSplit(images.name, split, [])
    require_same_levels(reading, images)
    return resized(images, size or images.size)


def _read_named(
    name: str, split: str | None, size: int | None, reading: Reading
) -> tuple[Images, int]:
    if name in _EMBEDDED:
        return _EMBEDDED[name](split, size)
    if name in LISTED_SETS:
        return load_listed(name, split, size, reading)
    if name not in NATIVE_SETS:
        return load_public(name, split, size, reading.fit)
    download = fetch(name)
    ((images, enlarged),) = _read(Described(download), split, size, reading, Portion())
    if name == "sign_digits":
        images = as_hands(images)
    remark = images.name.removeprefix(source_name(download))  # such as _part
    return replace(images, name=name + remark), enlarged


def _with_table(images: Images, data: Described) -> Images:
    if not data.table:
        return data.apply(images, None)
    if images.paths is None:
        raise InputError(f"A table names files, and {images.name} has none. Leave it out.")
    table = data.read_table(list(dict.fromkeys(images.paths)))
    warn_of_gaps(table, images.paths)
    return data.apply(images, table)


def _warn_of_losses(
    name: str, count: int, size: int, skipped: list[tuple[str, str]], enlarged: int
) -> None:
    if skipped:
        lines = [f"  {path!r}: {reason}" for path, reason in skipped[:_LISTED]]
        if len(skipped) > _LISTED:
            lines.append("  ... and more, all listed in the attribute `skipped` of load_images")
        warn("\n".join([f"{name}: left out {len(skipped):,} of the files.", *lines]))
    if enlarged:
        warn(
            f"{name}: enlarged {enlarged:,} of {count:,} images to {size} px, "
            "which adds no detail. Pass a smaller size= to avoid it."
        )


def load_train_and_test(
    source: Any, size: int | None = None, fraction: float = 0.2, **choices: Any
) -> tuple[Images, Images]:
    """The training images, and images to report results on.

    The second part is the test split, or else the validation split, or else `fraction` of the
    images, which is always the same part and is taken out of the first part. If the
    training images have labels, a split without any is passed over. `choices` are the further
    keywords of `load_images`.
    """
    source = described(source, choices)
    train = load_images(source, "train", size, **choices)
    if held_out := held_out_split(source, train, ("test", "val")):
        return train, held_out
    return train.split(fraction, seed=0)


def held_out_split(source: Any, train: Images, splits: Sequence[str]) -> Images | None:
    """The first of `splits` that the source has, read as `train` was."""
    for split in splits:
        with suppress(MissingSplit):
            held_out = load_as(source, split, train.size, train.reading)
            if held_out.labels is not None or train.labels is None:
                return held_out
    return None


# Of the training images, for the sets that have no validation split of their own.
_VALIDATION_SHARE = {
    "MIT67": 670 / 5360,
    "Pets": 740 / 3680,
    "Cars": 1650 / 8144,
    "Caltech101": 505 / 3030,
    "SUN397": 3970 / 19850,
}
_USUAL_SHARE = 0.1
_BY_CLASS = ("Caltech101", "SUN397")  # their validation parts have as many of every class
_PER_CLASS = ("Pets", "Flowers", "Caltech101", "Aircraft")


@dataclass(frozen=True)
class Task:
    """Labelled images to fit on, to choose settings on, and to report on.

    Attributes:
        per_class: Whether the metric is the mean of the classes' accuracies, or plain top-1.
    """

    train: Images
    validation: Images
    test: Images
    per_class: bool = False


def load_task(source: Source, size: int | None = None, **choices: Any) -> Task:
    """A source of `load_images` in three parts.

    The test part is that of `load_train_and_test`. A source with both a validation and a test
    split keeps them. Otherwise validation takes a random part of the training images, always the
    same one: as many as Table 10 says, or a tenth. A folder whose name starts like one of that
    table's sets, such as ``flowers102_subset``, gets that set's metric. `choices` are the further
    keywords of `load_images`.
    """
    source = described(source, choices)
    train, test = load_train_and_test(source, size, **choices)
    if train.labels is None or test.labels is None:
        raise InputError(f"{train.name} has no labels. Sort its images into a subfolder per class.")
    train, name = train[train.labels != UNLABELLED], paper_name(train.name)
    per_class = name in _PER_CLASS
    validation = held_out_split(source, train, ["val"])
    if validation and validation.paths != test.paths:
        return Task(train, validation, test, per_class)
    share = _VALIDATION_SHARE.get(name, _USUAL_SHARE)
    if name in _BY_CLASS:
        return Task(*train.split(share), test, per_class)
    held = np.random.default_rng(0).permutation(len(train)) < max(1, round(share * len(train)))
    return Task(train[~held], train[held], test, per_class)
