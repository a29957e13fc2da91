"""Decoding the chosen files of a folder or archive, all on one scale."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from stlkit.console import progress_bar, warn
from stlkit.data import decode, deep, store
from stlkit.data.decode import MIXED_SIZE, Picture, Unreadable
from stlkit.data.files import CANNOT_READ, File

Item = tuple[str, bytes | Unreadable]  # a path, and its content
_STACK = "several pages, of which only the first is read. Save each as a file to use them all"


class FileDecoder:
    """`everything` has the images of all splits, so that these get one scale."""

    def __init__(self, source: Path, everything: list[File]) -> None:
        self.source, self.everything = source, everything
        self.is_deep = next(_raw_pictures(everything), None) is not None
        self.ranges: deep.Ranges | None = None

    def decode(self, files: list[File], size: int | None) -> store.Stored:
        """Read `files` in their order, and store them in that of their paths."""
        side, paths = size or _shared_size(files), sorted(file.path for file in files)

        def can_be_read_now(left_out: dict[int, str]) -> bool:
            locked = {paths[place] for place, reason in left_out.items() if CANNOT_READ in reason}
            return any(isinstance(_content(file), bytes) for file in files if file.path in locked)

        is_cached = len(files) * 3 * side**2 > store.MEMORY_LIMIT
        key = self._key(files) if is_cached else ""
        picture, items = partial(self._picture, side), self._items(files, paths)
        stored = store.decode_all(picture, items, len(files), side, key, can_be_read_now)
        for remark, places in stored.remarks.items():
            warn(f"{len(places):,} of the files, such as {paths[places[0]]!r}, have {remark}.")
        return stored

    def _key(self, files: list[File]) -> str:
        key = f"{self.source.resolve()} {[file[:3] for file in files]}"
        if self.is_deep or any(file.path.lower().endswith((".tif", ".tiff")) for file in files):
            key += f" on the scale of {[file[:3] for file in self.everything]}"
        return key

    def _items(self, files: list[File], paths: list[str]) -> Iterator[tuple[int, Item]]:
        if self.is_deep and self.ranges is None:  # only now, to spare a cached set this pass
            self.ranges = deep.shared_ranges(_raw_pictures(self.everything))
            _say_if_unusual(self.source, self.ranges)
        place = {path: index for index, path in enumerate(paths)}
        for file in files:
            yield place[file.path], (file.path, _content(file))

    def _picture(self, size: int, item: Item) -> Picture:
        path, content = item
        if isinstance(content, Unreadable):
            raise content
        if self.is_deep and (raw := deep.read_raw(path, content)):
            picture = deep.as_picture(raw, self.ranges or {}, size)
        else:
            picture = decode.from_bytes(path, content, size)
        return picture._replace(remark=_STACK) if deep.has_more_pages(content) else picture


def _content(file: File) -> bytes | Unreadable:
    try:
        return file.read()
    except Unreadable as reason:
        return reason


def _raw_pictures(files: list[File]) -> Iterator[deep.Raw]:
    files = [file for file in files if file.path.lower().endswith(deep.SUFFIXES)]
    with progress_bar(iterable=files, desc="checking bit depths", delay=3) as bar:
        for file in bar:
            with suppress(Unreadable):
                if raw := deep.read_raw(file.path, file.read()):
                    yield raw


def _say_if_unusual(source: Path, ranges: deep.Ranges) -> None:
    for kind, (black, white) in ranges.items():
        if (black, white) != deep.USUAL[kind]:
            warn(
                f"{source.name}: {kind} values from {black:g} to {white:g} are shown as black to "
                "white, in all its pictures alike. Another source may get another range, so keep "
                "pictures that you compare in one, or convert them to 8 bits yourself."
            )


def _shared_size(files: list[File]) -> int:
    shapes = set()
    for file in files:
        with suppress(Unreadable):
            content = file.read()
            raw = deep.read_raw(file.path, content)
            sides = raw.values.shape[:2] if raw else decode.open_image(file.path, content).size
            shape = tuple(sorted(sides))
            if shape not in shapes and not raw:
                decode.from_bytes(file.path, content, 1)  # a damaged file has no say
            shapes.add(shape)
        if len(shapes) > 1:
            break
    return shapes.pop()[0] if len(shapes) == 1 else MIXED_SIZE
