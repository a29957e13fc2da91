"""Finding what the name of a source refers to. It imports no torch, so that `stlkit book` can."""

import os
from pathlib import Path

from stlkit.console import warn
from stlkit.errors import InputError
from stlkit.storage import data_folder

EMBEDDED_SETS = ("photos", "toys")
PUBLIC_SETS = {"stl10": "STL10", "cifar10": "CIFAR10", "cifar100": "CIFAR100"}
NATIVE_SETS = ("cars3d", "smallnorb", "celeba", "edges2shoes")
ARCHIVE_SUFFIXES = (".tar.gz", ".tar.bz2", ".tar.xz", ".tgz", ".tar", ".zip")

Source = str | os.PathLike[str]


def locate(source: Source) -> str | Path:
    """The name of a built-in set, or the path of a folder or archive."""
    if not isinstance(source, str | os.PathLike) or source == "":
        raise InputError(f"A source is a name or a path; got {source!r}.")
    names = [*EMBEDDED_SETS, *PUBLIC_SETS, *NATIVE_SETS]
    if isinstance(source, str) and source in names:
        if Path(source).is_dir():
            warn(f"{source!r} means the built-in set. For your folder, write './{source}'.")
        return source
    stored = [data_folder() / f"{os.fspath(source)}{suffix}" for suffix in ("", *ARCHIVE_SUFFIXES)]
    for path in (Path(source).expanduser(), *stored):
        if path.exists():
            return path
    raise InputError(
        f"Found no folder or archive {os.fspath(source)!r}, in {Path.cwd()} or in {data_folder()} "
        f"(which STLKIT_DATA sets). Pass a path that exists, or one of: {', '.join(names)}."
    )


def source_name(source: str | Path) -> str:
    """A located source's name, without folders or an archive's ending."""
    if isinstance(source, str):
        return source
    name = source.resolve().name
    suffix = next((suffix for suffix in ARCHIVE_SUFFIXES if name.lower().endswith(suffix)), "")
    return name[: len(name) - len(suffix)] or "images"
