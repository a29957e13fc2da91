"""Images from a folder or an archive."""

import posixpath
import random
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from stlkit.data import pictures, store
from stlkit.data.catalogue import source_name
from stlkit.data.described import Described, require_rows, warn_of_gaps
from stlkit.data.files import CANNOT_READ, File
from stlkit.data.images import UNLABELLED, Images
from stlkit.data.layout import Layout, read_layout
from stlkit.data.pictures import Picture, Raw, Reading, Unreadable
from stlkit.data.sheets import check_size
from stlkit.data.tables import FileTable, read_table
from stlkit.errors import InputError
from stlkit.support.console import progress_bar, warn

_PART_BYTES = 2**24
_OWN_TABLE = "factors.csv"
_TO_CONVERT = {
    *(".cr2", ".cr3", ".nef", ".arw", ".dng", ".raf", ".orf", ".jxl", ".exr", ".psd", ".svg"),
    *(".dcm", ".nii", ".fits", ".czi", ".nd2", ".lif", ".svs"),
}
EXPECTED = (
    "Expected NAME.jpg, CLASS/NAME.jpg or SPLIT/CLASS/NAME.jpg, with splits train, val, test."
)


@dataclass(frozen=True)
class Portion:
    """By default a split is read whole, and at once."""

    in_parts: bool = False
    sample: int | None = None


def read_folder(
    source: Path,
    files: list[File],
    data: Described,
    split: str | None,
    size: int | None,
    reading: Reading,
    portion: Portion,
) -> Iterator[tuple[Images, int]]:
    """Each part of the split, and how many of its images had to be enlarged."""
    candidates = _picture_files(source, files)
    paths = sorted(file.path for file in candidates)
    layout = read_layout(source, paths, split)
    chosen = _sampled(candidates, layout, portion.sample)

    table = None
    if data.table:
        table = _given_table(data, paths, layout)
    elif portion == Portion() or data.label or data.files:
        table = _own_table(files, paths, layout, data.files)

    if not reading.levels:  # all splits get the same
        levels = pictures.shared_levels(_raw_pictures(candidates, reading), reading)
        reading = replace(reading, found_levels=levels)
    size = size or _shared_size(chosen, reading)

    others = _not_candidates(files, layout)
    for part, enlarged in _parts(source, layout, chosen, size, reading, portion.in_parts):
        if table and not data.table:
            require_rows(table, part.paths or [])
        yield data.apply(replace(part, skipped=sorted(part.skipped + others)), table), enlarged
        others = []


def _picture_files(source: Path, files: list[File]) -> list[File]:
    found = [file for file in files if _suffix(file.path) in pictures.SUFFIXES]
    if not found:
        raise InputError(
            f"Found no images among the {len(files):,} files in {source}. {EXPECTED} "
            f"These endings are read: {' '.join(sorted(pictures.SUFFIXES))}. Convert any other "
            "format to PNG or TIFF."
        )
    return found


def _sampled(files: list[File], layout: Layout, sample: int | None) -> list[File]:
    """The files of the split, or always the same `sample` of them."""
    wanted = set(layout.labels)
    if sample and sample < len(wanted):
        wanted = set(random.Random(0).sample(list(layout.labels), sample))
    return [file for file in files if file.path in wanted]


def _given_table(data: Described, paths: list[str], layout: Layout) -> FileTable:
    table = data.read_table(paths)
    warn_of_gaps(table, list(layout.labels))
    if len(table.strays):
        warn(
            f"Found no file for {len(table.strays):,} of the rows of {table.name}, such as that of "
            f"{table.strays.index[0]!r}. They are left out."
        )
    return table


def _own_table(
    files: list[File], paths: list[str], layout: Layout, heading: str | None
) -> FileTable | None:
    """The factors.csv nearest above all of the split's images. Its paths start at its folder."""
    by_home = {file.path[: -len(_OWN_TABLE)]: file for file in files if _is_own_table(file)}
    homes = [home for home in by_home if all(each.startswith(home) for each in layout.folders)]
    if not homes:
        return None
    home = max(homes, key=len)
    check_size(_OWN_TABLE, size=by_home[home].size)
    within = [path.removeprefix(home) for path in paths if path.startswith(home)]
    table = read_table(_OWN_TABLE, by_home[home].read(), within, heading or "path")
    return replace(table, cells=table.cells.add_prefix(home, axis="index"))


def _is_own_table(file: File) -> bool:
    return posixpath.basename(file.path).lower() == _OWN_TABLE


def _parts(
    source: Path, layout: Layout, files: list[File], size: int, reading: Reading, in_parts: bool
) -> Iterator[tuple[Images, int]]:
    step = max(1, _PART_BYTES // (3 * size**2)) if in_parts else len(files)
    count = 0
    with progress_bar(in_parts, total=len(files), desc=source_name(source)) as bar:
        for start in range(0, len(files), step):
            part, enlarged = _decoded(source, layout, files[start : start + step], size, reading)
            count += len(part)
            if not count and start + step >= len(files):
                raise InputError(
                    f"None of the {len(files):,} image files in {source} can be read. "
                    f"{': '.join(part.skipped[0])}. Check that they copied whole."
                )
            bar.update(len(part) + len(part.skipped))
            yield part, enlarged


def _decoded(
    source: Path, layout: Layout, files: list[File], size: int, reading: Reading
) -> tuple[Images, int]:
    """Read `files` in their order, which is the quickest, and store them in that of their paths."""
    paths = sorted(file.path for file in files)
    place = {path: index for index, path in enumerate(paths)}

    def decode(item: tuple[str, bytes | Unreadable]) -> Picture:
        path, content = item
        if isinstance(content, Unreadable):
            raise content
        return pictures.from_bytes(path, content, size, reading)

    def can_be_read_now(left_out: dict[int, str]) -> bool:
        locked = {paths[place] for place, reason in left_out.items() if CANNOT_READ in reason}
        return any(isinstance(_content(file), bytes) for file in files if file.path in locked)

    items = ((place[file.path], (file.path, _content(file))) for file in files)
    key = f"{source.resolve()} {[file[:3] for file in files]} {reading}"
    stored = store.decode_all(decode, items, len(files), size, key, can_be_read_now)
    kept = [path for path in paths if place[path] not in stored.left_out]
    labels = torch.tensor([layout.labels[path] for path in kept], dtype=torch.long)
    labelled = bool((labels != UNLABELLED).any())
    images = Images(
        stored.pixels,
        labels=labels if labelled else None,
        classes=layout.classes if labelled else [],
        paths=kept,
        skipped=[(paths[place], why) for place, why in stored.left_out.items()],
        name=source_name(source),
        reading=reading,
        identities=stored.identities,
        groups=[layout.groups[path] for path in kept],
    )
    return images, stored.enlarged


def _content(file: File) -> bytes | Unreadable:
    try:
        return file.read()
    except Unreadable as reason:
        return reason


def _raw_pictures(files: list[File], reading: Reading) -> Iterator[tuple[str, Raw]]:
    files = [file for file in files if _suffix(file.path) in pictures.DEEP_SUFFIXES]
    with progress_bar(iterable=files, desc="checking bit depths", delay=3) as bar:
        for file in bar:
            with suppress(Unreadable):
                opened = pictures.open_picture(file.path, file.read(), reading.page)
                if isinstance(opened, Raw):
                    yield file.path, opened


def _shared_size(files: list[File], reading: Reading) -> int:
    shapes = set()
    for file in files:
        with suppress(Unreadable):
            content = file.read()
            opened = pictures.open_picture(file.path, content, reading.page)
            shape = tuple(
                sorted(opened.values.shape[:2] if isinstance(opened, Raw) else opened.size)
            )
            if shape not in shapes:
                pictures.from_bytes(file.path, content, 1, reading)  # a damaged file has no say
            shapes.add(shape)
        if len(shapes) > 1:
            break
    return shapes.pop()[0] if len(shapes) == 1 else pictures.MIXED_SIZE


def _suffix(path: str) -> str:
    return posixpath.splitext(path)[1].lower()


def _not_candidates(files: list[File], layout: Layout) -> list[tuple[str, str]]:
    to_convert = dict.fromkeys(_TO_CONVERT, "a format that is not read; convert it to PNG or TIFF")
    files = [file for file in files if not _is_own_table(file)]
    others = [
        (file.path, to_convert.get(_suffix(file.path), "not an image, by its ending"))
        for file in files
        if file.path.startswith(layout.folders) and _suffix(file.path) not in pictures.SUFFIXES
    ]
    return others + [(path, "outside the split folders") for path in layout.strays]
