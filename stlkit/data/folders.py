"""Images from a folder or an archive: [wrapping folders/][split/][class/]name."""

import posixpath
import random
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import torch

from stlkit.console import progress_bar
from stlkit.data import pictures, store
from stlkit.data.catalogue import source_name
from stlkit.data.factors import read_factors
from stlkit.data.files import CANNOT_READ, File, open_files
from stlkit.data.images import SPLITS, UNLABELLED, Images, MissingSplit, split_name
from stlkit.data.native import read_native
from stlkit.data.pictures import Picture, Raw, Reading, Unreadable
from stlkit.errors import InputError

_PART_BYTES = 2**24
_TO_CONVERT = {
    *(".cr2", ".cr3", ".nef", ".arw", ".dng", ".raf", ".orf", ".jxl", ".exr", ".psd", ".svg"),
    *(".dcm", ".nii", ".fits", ".czi", ".nd2", ".lif", ".svs"),
}
EXPECTED = (
    "Expected NAME.jpg, CLASS/NAME.jpg or SPLIT/CLASS/NAME.jpg, with splits train, val, test."
)
_WORD = "|".join(sorted(SPLITS, key=len, reverse=True))
_SPLIT_FOLDER = re.compile(rf"({_WORD})[ _-]?(set|data|dataset|split|images?|imgs?|20\d\d)?")
_HOLDS_IMAGES = {"images", "image", "imgs", "img", "jpegimages"}
_HOLDS_TARGETS = {"masks", "mask", "labels", "annotations", "segmentations", "ground_truth"}


class Layout(NamedTuple):
    labels: dict[str, int]  # by path, for the images of the chosen split
    classes: list[str]  # of all splits, so that their numbers agree
    folders: tuple[str, ...]  # where the chosen split's files are
    strays: list[str]  # images that belong to no split
    groups: dict[str, str]  # by path: its folder, down to one below the class


def read_folder(
    source: Path,
    split: str | None,
    size: int | None,
    reading: Reading,
    in_parts: bool = False,
    sample: int | None = None,
    with_factors: bool = True,
) -> Iterator[tuple[Images, int]]:
    """The images, and how many of them had to be enlarged: all at once, in parts, or a sample."""
    with open_files(source) as files:
        if native := read_native(source, files, split, size):
            yield native
            return
        candidates = [file for file in files if _suffix(file.path) in pictures.SUFFIXES]
        if not candidates:
            raise InputError(
                f"Found no images among the {len(files):,} files in {source}. {EXPECTED} "
                f"These endings are read: {' '.join(sorted(pictures.SUFFIXES))}. Convert any other "
                "format to PNG or TIFF."
            )
        layout = read_layout(source, sorted(file.path for file in candidates), split)
        wanted = set(layout.labels)
        if sample and sample < len(wanted):
            wanted = set(random.Random(0).sample(list(layout.labels), sample))
        chosen = [file for file in candidates if file.path in wanted]
        if not reading.levels:  # all splits get the same
            levels = pictures.shared_levels(_raw_pictures(candidates, reading), reading)
            reading = replace(reading, found_levels=levels)
        size = size or _shared_size(chosen, reading)
        table = _factor_table(files, layout)
        others = _not_candidates([file for file in files if file is not table], layout)

        step, count = max(1, _PART_BYTES // (3 * size**2)) if in_parts else len(chosen), 0
        with progress_bar(in_parts, total=len(chosen), desc=source_name(source)) as bar:
            for start in range(0, len(chosen), step):
                part, enlarged = _decoded(
                    source, layout, chosen[start : start + step], size, reading
                )
                count += len(part)
                if not count and start + step >= len(chosen):
                    raise InputError(
                        f"None of the {len(chosen):,} image files in {source} can be read. "
                        f"{': '.join(part.skipped[0])}. Check that they copied whole."
                    )
                if table and with_factors and not (in_parts or sample):
                    home = table.path[: -len("factors.csv")]
                    paths = [path.removeprefix(home) for path in part.paths or ()]
                    part = replace(part, factors=read_factors(table.read(), paths))
                bar.update(len(part) + len(part.skipped))
                yield replace(part, skipped=sorted(part.skipped + others * (start == 0))), enlarged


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
    to_convert = dict.fromkeys(_TO_CONVERT, "a format that is not read; convert it to PNG or TIFF")
    others = [
        (file.path, to_convert.get(_suffix(file.path), "not an image, by its ending"))
        for file in files
        if file.path.startswith(layout.folders) and _suffix(file.path) not in pictures.SUFFIXES
    ]
    return others + [(path, "outside the split folders") for path in layout.strays]


def read_layout(source: object, paths: list[str], split: str | None) -> Layout:
    root = _wrapping(paths)
    folders = {path: path.removeprefix(root).split("/")[:-1] for path in paths}
    tops = {parts[0] for parts in folders.values() if parts}
    splits = _splits_among(tops)
    # A lone "train" of loose images, beside "bus" and "car", is a class.
    nested = any(len(parts) > 1 and parts[0] in splits for parts in folders.values())
    loose = not all(folders.values())
    has_splits = bool(splits) and (nested or len(splits) > 1 or (tops == set(splits) and not loose))
    wanted = split_name(split)
    if has_splits and len(splits) == 1 < len(tops):
        raise InputError(
            f"{source} has {sorted(tops)[:8]}, so {min(splits)!r} may be a split or a class. If "
            "it is a split, name the others val and test, or pass that folder alone. If all are "
            "classes, put them together into one folder named train."
        )

    if has_splits:
        split_of = {
            path: splits.get(parts[0]) if parts else None for path, parts in folders.items()
        }
        folders = {path: parts[1:] for path, parts in folders.items() if split_of[path]}
        for top in splits:
            inside = [path for path in folders if path.startswith(f"{root}{top}/")]
            while _is_only_a_wrapper({tuple(folders[path][:1]) for path in inside}, top):
                folders |= {path: folders[path][1:] for path in inside}
        chosen = [path for path in folders if split_of[path] == wanted]
        if not chosen:
            found = list(split_of.values())
            counts = {name: found.count(name) for name in sorted(set(splits.values()))}
            raise MissingSplit(source, split or wanted, counts)
        homes = tuple(f"{root}{top}/" for top, name in splits.items() if name == wanted)
    elif wanted in ("train", "all"):
        chosen, homes = paths, (root,)
    else:
        raise MissingSplit(source, split, [])

    classes = sorted({parts[0] for parts in folders.values() if parts})
    _refuse_if_doubtful(source, {tuple(parts) for parts in folders.values()}, has_splits)
    number = {name: index for index, name in enumerate(classes)}
    labels = {path: number[folders[path][0]] if folders[path] else UNLABELLED for path in chosen}
    groups = {path: "/".join(folders[path][:2]) for path in chosen}
    return Layout(labels, classes, homes, [path for path in paths if path not in folders], groups)


def _split_of(folder: str) -> str | None:
    match = _SPLIT_FOLDER.fullmatch(folder.lower())
    return SPLITS[match[1]] if match else None


def _splits_among(folders: set[str]) -> dict[str, str]:
    """Folders such as training_set; or seg_train and seg_test, if there are no others."""
    named = {folder: split for folder in folders if (split := _split_of(folder))}
    prefixed = [re.fullmatch(rf"(.+[ _-])({_WORD})", folder.lower()) for folder in folders]
    if len(folders) > 1 and all(prefixed) and len({match[1] for match in prefixed if match}) == 1:
        return {folder: SPLITS[match[2]] for folder, match in zip(folders, prefixed) if match}
    return named


def _is_only_a_wrapper(subfolders: set[tuple[str, ...]], split: str) -> bool:
    """Unzipping train.zip often gives train/train/, and detection sets have train/images/."""
    if len(subfolders) != 1 or not (only := next(iter(subfolders))):
        return False
    is_same_split = _split_of(only[0]) is not None and _split_of(only[0]) == _split_of(split)
    return only[0] == split or is_same_split or only[0].lower() in _HOLDS_IMAGES


def _refuse_if_doubtful(source: object, folders: set[tuple[str, ...]], has_splits: bool) -> None:
    """`folders` start at the classes. Names alone never decide: they only make us ask."""
    siblings = defaultdict(set)
    for parts in folders:
        for depth, name in enumerate(parts):
            siblings[parts[:depth]].add(name)
    for above, names in sorted(siblings.items()):
        lowered, where = {name.lower() for name in names}, "/".join([str(source), *above])
        if lowered & _HOLDS_IMAGES and lowered & _HOLDS_TARGETS:
            raise InputError(
                f"{where} has the folders {sorted(names)[:8]}, and masks would be read as "
                "pictures. Move the masks out, or pass the folder that has the pictures alone."
            )
        if (above or not has_splits) and (pair := _like_two_splits(names)):
            raise InputError(
                f"{where} has the folders {pair[0]!r} and {pair[1]!r}, which look like splits. If "
                "they are, arrange the files as train/CLASS/NAME.jpg and test/CLASS/NAME.jpg. If "
                "they are classes, put all classes together into one folder named train."
            )


def _like_two_splits(names: set[str]) -> tuple[str, str] | None:
    """Such as trainA and testA, or train and test1; but not train_station and test_tube."""
    found = []
    for name in sorted(names):
        words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
        for word in SPLITS.keys() & words:
            found.append((name, SPLITS[word], [other for other in words if other != word]))
    for (first, split, rest), (second, other_split, other_rest) in product(found, found):
        if split == "train" != other_split and rest in ([], other_rest):
            return first, second
    return None


def _wrapping(paths: list[str]) -> str:
    """The folders that hold everything else, down to the splits or the classes."""
    root = ""
    while True:
        inner = [path[len(root) :].split("/") for path in paths if path.startswith(root)]
        tops = {parts[0] for parts in inner if len(parts) > 1}
        if len(tops) != 1 or _split_of(top := tops.pop()):
            return root
        holds_splits = any(len(parts) > 2 and _split_of(parts[1]) for parts in inner)
        if any(len(parts) == 1 for parts in inner) and not holds_splits:
            return root
        root += top + "/"
