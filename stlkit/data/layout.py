"""What a source's folders mean: [wrapping folders/][split/][class/]name."""

import re
from collections import Counter, defaultdict
from itertools import product
from typing import NamedTuple

from stlkit.data.images import SPLITS, UNLABELLED, MissingSplit, split_name
from stlkit.errors import InputError

Folders = dict[str, tuple[str, ...]]  # by path: the folders that lead to the file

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


def read_layout(source: object, paths: list[str], split: str | None) -> Layout:
    root, wanted = _wrapping(paths), split_name(split)
    folders = {path: tuple(path.removeprefix(root).split("/")[:-1]) for path in paths}
    if splits := _split_folders(source, set(folders.values())):
        homes = tuple(f"{root}{top}/" for top, name in splits.items() if name == wanted)
        if not homes:
            raise MissingSplit(source, split or wanted, _sizes(folders, splits))
        folders = _within_splits(folders, splits)
        chosen = [path for path in folders if path.startswith(homes)]
    elif wanted in ("train", "all"):
        homes, chosen = (root,), paths
    else:
        raise MissingSplit(source, split, [])
    _refuse_if_doubtful(source, set(folders.values()), has_splits=bool(splits))

    classes = sorted({parts[0] for parts in folders.values() if parts})
    number = {name: index for index, name in enumerate(classes)}
    return Layout(
        labels={path: number[folders[path][0]] if folders[path] else UNLABELLED for path in chosen},
        classes=classes,
        folders=homes,
        strays=[path for path in paths if path not in folders],
        groups={path: "/".join(folders[path][:2]) for path in chosen},
    )


def _split_folders(source: object, folders: set[tuple[str, ...]]) -> dict[str, str]:
    """The top folders that are splits, each with the name of its split."""
    tops = {parts[0] for parts in folders if parts}
    splits = _splits_among(tops)
    if len(splits) != 1:
        return splits
    (only,) = splits
    # A lone "train" of loose images, beside "bus" and "car", is a class.
    if not any(len(parts) > 1 and parts[0] == only for parts in folders):
        return splits if folders == {(only,)} else {}
    if len(tops) > 1:
        raise InputError(
            f"{source} has {sorted(tops)[:8]}, so {only!r} may be a split or a class. If it is a "
            "split, name the others val and test, or pass that folder alone. If all are classes, "
            "put them together into one folder named train."
        )
    return splits


def _sizes(folders: Folders, splits: dict[str, str]) -> dict[str, int]:
    names = [splits[parts[0]] for parts in folders.values() if parts and parts[0] in splits]
    return Counter(sorted(names))


def _within_splits(folders: Folders, splits: dict[str, str]) -> Folders:
    """For the files that lie in a split, the folders from the class down."""
    found = {}
    for top in splits:
        inside = {path: parts[1:] for path, parts in folders.items() if parts[:1] == (top,)}
        while _is_only_a_wrapper({parts[:1] for parts in inside.values()}, top):
            inside = {path: parts[1:] for path, parts in inside.items()}
        found.update(inside)
    return dict(sorted(found.items()))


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
