"""Reading splits and classes from paths: [wrapping folders/][split/][class/]name."""

from typing import NamedTuple

from stlkit.data.images import UNLABELLED
from stlkit.errors import InputError

EXPECTED = (
    "Expected NAME.jpg, CLASS/NAME.jpg or SPLIT/CLASS/NAME.jpg, with splits train, val, test."
)
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class MissingSplit(InputError):
    def __init__(self, source: object, wanted: object, present: dict[str, int] | list[str]) -> None:
        if isinstance(present, dict):
            present = [f"{name} ({count:,} images)" for name, count in present.items()]
        found = f"It has: {', '.join(present)}." if present else "It has no splits."
        super().__init__(
            f"{source} has no split {wanted!r}. {found} Choose among those, or load it whole "
            "and hold out a part with images.split(0.1)."
        )


def split_name(name: str | None) -> str:
    return _SPLITS.get(str(name).lower(), str(name).lower()) if name is not None else "train"


class Layout(NamedTuple):
    root: str  # the wrapping folders, each with its slash
    labels: dict[str, int]  # by path, for the images of the chosen split
    classes: list[str]  # of all splits, so that their numbers agree
    folders: tuple[str, ...]  # where the chosen split's files are
    strays: list[str]  # images that belong to no split


def read_layout(source: object, paths: list[str], split: str | None) -> Layout:
    root = _wrapping(paths)
    folders = {path: path.removeprefix(root).split("/")[:-1] for path in paths}
    tops = {parts[0] for parts in folders.values() if parts}
    splits = {top: split_name(top) for top in tops if top.lower() in _SPLITS}
    # A lone "train" of loose images, beside "bus" and "car", is a class.
    nested = any(len(parts) > 1 and parts[0] in splits for parts in folders.values())
    loose = not all(folders.values())
    has_splits = bool(splits) and (nested or len(splits) > 1 or (tops == set(splits) and not loose))
    wanted = split_name(split)

    if has_splits:
        split_of = {
            path: splits.get(parts[0]) if parts else None for path, parts in folders.items()
        }
        folders = {path: parts[1:] for path, parts in folders.items() if split_of[path]}
        for name in set(splits.values()):  # unzipping train.zip often gives train/train/
            inside = {path: parts for path, parts in folders.items() if split_of[path] == name}
            if all(parts and split_name(parts[0]) == name for parts in inside.values()):
                folders |= {path: parts[1:] for path, parts in inside.items()}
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
    number = {name: index for index, name in enumerate(classes)}
    labels = {path: number[folders[path][0]] if folders[path] else UNLABELLED for path in chosen}
    return Layout(root, labels, classes, homes, [path for path in paths if path not in folders])


def _wrapping(paths: list[str]) -> str:
    """The folders that hold everything else, down to the splits or the classes."""
    root = ""
    while True:
        inner = [path[len(root) :].split("/") for path in paths if path.startswith(root)]
        tops = {parts[0] for parts in inner if len(parts) > 1}
        if len(tops) != 1 or (top := tops.pop()).lower() in _SPLITS:
            return root
        holds_splits = any(len(parts) > 2 and parts[1].lower() in _SPLITS for parts in inner)
        if any(len(parts) == 1 for parts in inner) and not holds_splits:
            return root
        root += top + "/"
