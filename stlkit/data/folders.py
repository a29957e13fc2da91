"""Images from a folder or an archive."""

import posixpath
from contextlib import suppress
from pathlib import Path

import torch

from stlkit.data import decode, store
from stlkit.data.decode import MIXED_SIZE, Picture, Unreadable
from stlkit.data.factors import read_factors
from stlkit.data.files import File, open_files
from stlkit.data.images import UNLABELLED, Images
from stlkit.data.layout import EXPECTED, Layout, read_layout
from stlkit.data.native import read_native
from stlkit.errors import InputError
from stlkit.sources import source_name


def load_folder(source: Path, split: str | None, size: int | None) -> tuple[Images, int]:
    """The images, and how many of them had to be enlarged."""
    with open_files(source) as files:
        if native := read_native(source, files, split, size):
            return native
        candidates = sorted(file.path for file in files if _has_image_suffix(file.path))
        if not candidates:
            raise InputError(
                f"Found no images among the {len(files):,} files in {source}. {EXPECTED} "
                f"These endings are read: {' '.join(sorted(decode.SUFFIXES))}."
            )
        layout = read_layout(source, candidates, split)
        paths = list(layout.labels)
        place = {path: index for index, path in enumerate(paths)}
        chosen = [file for file in files if file.path in place]
        side = size or _shared_size(chosen)
        stored = store.decode_all(
            lambda item: _decode(item[0], item[1], side),
            ((place[file.path], (file.path, _content(file))) for file in chosen),
            len(chosen),
            side,
            key=f"{source.resolve()} {[file[:3] for file in chosen]}",
        )
        kept = [path for index, path in enumerate(paths) if index not in stored.left_out]
        unreadable = [(paths[index], reason) for index, reason in stored.left_out.items()]
        if not kept:
            raise InputError(
                f"None of the {len(paths):,} image files in {source} can be read. "
                f"{unreadable[0][0]}: {unreadable[0][1]}. Check that they copied whole."
            )
        table = _factor_table(files, layout)
        factors = None
        if table:
            home = table.path[: -len("factors.csv")]
            factors = read_factors(table.read(), [path.removeprefix(home) for path in kept])

    labels = torch.tensor([layout.labels[path] for path in kept])
    labelled = bool((labels != UNLABELLED).any())
    skipped = unreadable + _not_candidates([file for file in files if file != table], layout)
    images = Images(
        stored.pixels,
        labels=labels if labelled else None,
        classes=layout.classes if labelled else [],
        paths=[_shown(path, layout) for path in kept],
        factors=factors,
        skipped=sorted((_shown(path, layout), reason) for path, reason in skipped),
        name=source_name(source),
    )
    return images, stored.enlarged


def _has_image_suffix(path: str) -> bool:
    return posixpath.splitext(path)[1].lower() in decode.SUFFIXES


def _shown(path: str, layout: Layout) -> str:
    """A path without the wrapping folders, except `all/`, which stands where a split would."""
    root = layout.root
    return path.removeprefix(root[:-4] if f"/{root}".endswith("/all/") else root)


def _content(file: File) -> bytes | Unreadable:
    try:
        return file.read()
    except Unreadable as reason:
        return reason


def _decode(path: str, content: bytes | Unreadable, size: int) -> Picture:
    if isinstance(content, Unreadable):
        raise content
    return decode.from_bytes(path, content, size)


def _shared_size(files: list[File]) -> int:
    shapes = set()
    for file in files:
        with suppress(Unreadable):
            content = file.read()
            shape = tuple(sorted(decode.open_image(file.path, content).size))
            if shape not in shapes:
                decode.from_bytes(file.path, content, 1)  # a damaged file has no say
                shapes.add(shape)
        if len(shapes) > 1:
            break
    return shapes.pop()[0] if len(shapes) == 1 else MIXED_SIZE


def _factor_table(files: list[File], layout: Layout) -> File | None:
    """The factors.csv nearest above all of the split's images."""
    tables = [
        file
        for file in files
        if posixpath.basename(file.path).lower() == "factors.csv"
        and all(folder.startswith(file.path[: -len("factors.csv")]) for folder in layout.folders)
    ]
    return max(tables, key=lambda file: len(file.path), default=None)


def _not_candidates(files: list[File], layout: Layout) -> list[tuple[str, str]]:
    others = [
        (file.path, "not an image, by its ending")
        for file in files
        if file.path.startswith(layout.folders) and not _has_image_suffix(file.path)
    ]
    return others + [(path, "outside the split folders") for path in layout.strays]
