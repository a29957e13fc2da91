"""The data sets that have names, and where a name or a path leads.

It imports no torch, so that `stlkit book` starts at once.
"""

import os
from pathlib import Path

from stlkit.errors import InputError
from stlkit.support.storage import data_folder

EMBEDDED_SETS = ("photos", "toys", "toy_trucks")
PUBLIC_SETS = {"stl10": "STL10", "cifar10": "CIFAR10", "cifar100": "CIFAR100"}
# Each name, and the STL paper's name for the set.
LISTED_SETS = {
    "food101": "Food",
    "mit67": "MIT67",
    "pets": "Pets",
    "flowers102": "Flowers",
    "caltech101": "Caltech101",
    "stanford_cars": "Cars",
    "aircraft": "Aircraft",
    "dtd": "DTD",
    "sun397": "SUN397",
    "imagenet100": "ImageNet100",
}
NATIVE_SETS = ("cars3d", "smallnorb", "celeba", "edges2shoes", "sign_digits")
# Cars3D has these cars twice over, or nearly so. The benchmark counts each as a car of its own.
TWINS = [("car_031", "car_123"), ("car_169", "car_172"), ("car_013", "car_059")]
BUILT_IN_SETS = (*EMBEDDED_SETS, *PUBLIC_SETS, *NATIVE_SETS, *LISTED_SETS)
# torchvision or the publisher unpacks these sets into a folder of the set's own name. One of these
# paths tells such a folder from a reader's own pictures.
_PUBLISHERS_PATHS = {
    "caltech101": ["caltech101/101_ObjectCategories"],
    "dtd": ["dtd/dtd/labels", "dtd/labels"],
    "mit67": ["mit67/TrainImages.txt"],
    "stanford_cars": ["stanford_cars/devkit"],
    "sun397": ["SUN397/ClassName.txt"],
}
ARCHIVE_SUFFIXES = (".tar.gz", ".tar.bz2", ".tar.xz", ".tgz", ".tar", ".zip")

Source = str | os.PathLike[str]


def official_folder() -> Path:
    """Where the transfer sets are unpacked, clear of any folders of the user's by their names."""
    return data_folder() / "official"


def is_in_data_folder(name: str) -> bool:
    """Whether the data folder itself holds this transfer set, as its publisher packs it."""
    return any((data_folder() / path).exists() for path in _PUBLISHERS_PATHS.get(name, []))


def stored_copy(name: str) -> Path | None:
    """The folder or archive of this name in the data folder."""
    paths = (data_folder() / f"{name}{suffix}" for suffix in ("", *ARCHIVE_SUFFIXES))
    return next((path for path in paths if path.exists()), None)


def locate(source: Source) -> str | Path:
    """The name of a built-in set, or the path of a folder or archive."""
    if not isinstance(source, str | os.PathLike) or source == "":
        raise InputError(
            f"A source is a name, a path, an array, a tensor or a torch Dataset; got "
            f"{repr(source)[:80]}. For a DataLoader, pass its .dataset."
        )
    if isinstance(source, str) and source in BUILT_IN_SETS:
        refuse_if_also_a_path(source, "a built-in set")
        if source in LISTED_SETS and not is_in_data_folder(source):
            return stored_copy(source) or source  # a reader's own "pets" come first
        return source
    path = Path(source).expanduser()
    if path.exists():
        return path
    if copy := stored_copy(os.fspath(source)):
        return copy
    raise InputError(
        f"Found no folder or archive {os.fspath(source)!r}, in {Path.cwd()} or in {data_folder()} "
        f"(which STLKIT_DATA sets). Pass a path that exists, or one of: "
        f"{', '.join(BUILT_IN_SETS)}."
    )


def refuse_if_also_a_path(name: str, shipped: str) -> None:
    if Path(name).exists():
        raise InputError(
            f"{name!r} is both {shipped} and a path in {Path.cwd()}. For yours, write './{name}'. "
            "For the other, work in another folder."
        )


def source_name(source: str | Path) -> str:
    """A located source's name, without folders or an archive's ending."""
    if isinstance(source, str):
        return source
    name = source.resolve().name
    suffix = next((suffix for suffix in ARCHIVE_SUFFIXES if name.lower().endswith(suffix)), "")
    return name[: len(name) - len(suffix)] or "images"


def paper_name(name: str) -> str:
    """The STL paper's name for a set or a part of it, such as dtd_subset; or else `name`."""
    for known, printed in (PUBLIC_SETS | LISTED_SETS).items():
        if name == known or name.startswith(f"{known}_"):
            return printed
    return name
