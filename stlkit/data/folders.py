"""Images from a folder or an archive."""

import posixpath
import random
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch

from stlkit.console import progress_bar
from stlkit.data import decode
from stlkit.data.decoding import FileDecoder
from stlkit.data.factors import read_factors
from stlkit.data.files import File, open_files
from stlkit.data.images import UNLABELLED, Images
from stlkit.data.layout import EXPECTED, Layout, read_layout
from stlkit.data.native import read_native
from stlkit.errors import InputError
from stlkit.sources import source_name

_PART_BYTES = 2**24


def load_folder(source: Path, split: str | None, size: int | None) -> tuple[Images, int]:
    """The images, and how many of them had to be enlarged."""
    with open_files(source) as files:
        if native := read_native(source, files, split, size):
            return native
        layout, decoder, chosen = _survey(source, files, split)
        images, enlarged = _decoded(decoder, layout, chosen, size)
        _require_some(source, len(images), images.skipped)
        table, factors = _factor_table(files, layout), None
        if table:
            home = table.path[: -len("factors.csv")]
            shown = set(images.paths or ())
            kept = [path for path in layout.labels if _shown(path, layout) in shown]
            factors = read_factors(table.read(), [path.removeprefix(home) for path in kept])
    others = _not_candidates([file for file in files if file != table], layout)
    return replace(images, factors=factors, skipped=sorted(images.skipped + others)), enlarged


def folder_in_parts(
    source: Path, split: str | None, size: int, sample: int | None = None
) -> Iterator[tuple[Images, int]]:
    """`load_folder`, a few images at a time and without factors; or one part of `sample` images."""
    with open_files(source) as files:
        if native := read_native(source, files, split, size):
            yield native
            return
        layout, decoder, chosen = _survey(source, files, split)
        if sample:
            some = set(random.Random(0).sample(list(layout.labels), min(sample, len(chosen))))
            chosen = [file for file in chosen if file.path in some]
        step = sample or max(1, _PART_BYTES // (3 * size**2))
        others = _not_candidates([f for f in files if f != _factor_table([f], layout)], layout)
        count, skipped = 0, []
        with progress_bar(not sample, total=len(chosen), desc=source_name(source)) as bar:
            for start in range(0, len(chosen), step):
                part, enlarged = _decoded(decoder, layout, chosen[start : start + step], size)
                count += len(part)
                skipped += part.skipped
                yield replace(part, skipped=part.skipped + others * (start == 0)), enlarged
                bar.update(len(part) + len(part.skipped))
        _require_some(source, count, skipped)


def _survey(
    source: Path, files: list[File], split: str | None
) -> tuple[Layout, FileDecoder, list[File]]:
    """The layout, a decoder for the source, and the split's files in the order quickest to read."""
    pictures = [file for file in files if _has_image_suffix(file.path)]
    if not pictures:
        raise InputError(
            f"Found no images among the {len(files):,} files in {source}. {EXPECTED} "
            f"These endings are read: {' '.join(sorted(decode.SUFFIXES))}. Convert any other "
            "format to PNG or TIFF."
        )
    layout = read_layout(source, sorted(file.path for file in pictures), split)
    return layout, FileDecoder(source, pictures), [f for f in pictures if f.path in layout.labels]


def _decoded(
    decoder: FileDecoder, layout: Layout, files: list[File], size: int | None
) -> tuple[Images, int]:
    stored, paths = decoder.decode(files, size), sorted(file.path for file in files)
    kept = [path for place, path in enumerate(paths) if place not in stored.left_out]
    labels = torch.tensor([layout.labels[path] for path in kept], dtype=torch.long)
    labelled = bool((labels != UNLABELLED).any())
    images = Images(
        stored.pixels,
        labels=labels if labelled else None,
        classes=layout.classes if labelled else [],
        paths=[_shown(path, layout) for path in kept],
        skipped=[(_shown(paths[place], layout), why) for place, why in stored.left_out.items()],
        name=source_name(decoder.source),
    )
    return images, stored.enlarged


def _require_some(source: Path, count: int, unreadable: list[tuple[str, str]]) -> None:
    if not count:
        raise InputError(
            f"None of the {len(unreadable):,} image files in {source} can be read. "
            f"{unreadable[0][0]}: {unreadable[0][1]}. Check that they copied whole."
        )


def _has_image_suffix(path: str) -> bool:
    return posixpath.splitext(path)[1].lower() in decode.SUFFIXES


def _shown(path: str, layout: Layout) -> str:
    """A path without the wrapping folders, except `all/`, which stands where a split would."""
    root = layout.root
    return path.removeprefix(root[:-4] if f"/{root}".endswith("/all/") else root)


def _factor_table(files: list[File], layout: Layout) -> File | None:
    """The factors.csv nearest above all of the split's images."""
    tables = [
        file
        for file in files
        if posixpath.basename(file.path).lower() == "factors.csv"
        and all(folder.startswith(file.path[: -len("factors.csv")]) for folder in layout.folders)
    ]
    return max(tables, key=lambda file: len(file.path), default=None)


def _why_not(path: str) -> str:
    if posixpath.splitext(path)[1].lower() in decode.TO_CONVERT:
        return "a format that is not read; convert it to PNG or TIFF"
    return "not an image, by its ending"


def _not_candidates(files: list[File], layout: Layout) -> list[tuple[str, str]]:
    others = [
        (file.path, _why_not(file.path))
        for file in files
        if file.path.startswith(layout.folders) and not _has_image_suffix(file.path)
    ]
    others += [(path, "outside the split folders") for path in layout.strays]
    return [(_shown(path, layout), reason) for path, reason in others]
