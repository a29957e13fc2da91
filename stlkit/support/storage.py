"""Where stlkit finds and keeps files, and how it writes them whole or not at all.

It imports no torch, so that `stlkit book` starts at once.
"""

import errno
import mmap
import os
import re
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from filelock import FileLock

from stlkit.errors import InputError

INSTALLED = Path(__file__).parents[2]  # the folder that holds both packages
RECORDS = INSTALLED / "stlbook" / "records"
RESULTS = INSTALLED / "stlkit" / "results"
SHIPPED_WEIGHTS = RESULTS / "weights"
_REMEDIES = {
    errno.ENOSPC: "Free some space. ",
    errno.EDQUOT: "Free some space. ",
    errno.EACCES: "Check the permissions. ",
    errno.EPERM: "Check the permissions. ",
    errno.EROFS: "Check the permissions. ",
    errno.ENOENT: "The folder has been deleted, moved or unmounted. ",
}


def cache_folder() -> Path:
    """The folder for what can be rebuilt: decoded images and compiled code."""
    return Path(os.environ.get("STLKIT_CACHE") or "~/.cache/stlkit").expanduser()


def data_folder() -> Path:
    """The folder in which data sets are looked for, and to which they are downloaded."""
    return Path(os.environ.get("STLKIT_DATA") or cache_folder() / "data").expanduser()


def downloads_folder() -> Path:
    """Where downloaded archives are kept. On Colab that is Drive, which outlasts the runtime."""
    return Path(os.environ.get("STLKIT_DOWNLOADS") or data_folder()).expanduser()


def is_on_drive(path: Path) -> bool:
    """Whether `path` lies on Google Drive, as Colab mounts it."""
    return bool({"MyDrive", "My Drive", "Shareddrives"} & set(path.resolve().parts))


@contextmanager
def explained(action: str, otherwise: str, kind: type[Exception] = InputError) -> Iterator[None]:
    """Turn what the file system refuses into an error with its cause and that cause's remedy."""
    try:
        yield
    except OSError as error:
        remedy = _REMEDIES.get(error.errno or 0, "")
        raise kind(f"Cannot {action}: {error.strerror or error}. {remedy}{otherwise}") from None


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the name `path` only once all of it is on disk.

    Until then it is STEM.RANDOM.SUFFIX.partial, so that two jobs never write into one file.
    """
    partial = path.with_name(f"{path.stem[:50]}.{secrets.token_hex(4)}{path.suffix}.partial")
    try:
        with partial.open("x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        with suppress(OSError):  # it must not hide the error that brought us here
            partial.unlink()


@dataclass(frozen=True)
class Output:
    """A kind of file that a reader names. Every such file is opened here.

    It replaces only an earlier file of its own kind, so that no input and no other work is lost.
    """

    kind: str
    marks: dict[str, bytes]  # for each ending, a pattern that only our files hold

    def check(self, path: str | os.PathLike[str]) -> Path:
        """Refuse a file that could not be written, before any time is spent on its contents."""
        target = Path(path).expanduser()
        endings = ", ".join(self.marks)
        with explained(f"write {target}", "You can also choose another place."):
            if target.is_dir():
                raise InputError(f"{target} is a folder. Name a file that ends in {endings}.")
            if (mark := self.marks.get(target.suffix.lower())) is None:
                raise InputError(
                    f"{self.kind} cannot be written as {target.name}, and nothing was replaced. "
                    f"The ending decides the format: {endings}."
                )
            if target.exists() and not _is_empty_or_holds(target, mark):
                raise InputError(
                    f"{target} exists, and is not known as an earlier output of this kind, so it "
                    "is not replaced. Choose another name, or delete it first."
                )
            target.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=target.parent).close()
        return target

    @contextmanager
    def open(self, path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
        target = self.check(path)
        otherwise = "Any earlier file is intact. You can also choose another place."
        with explained(f"write {target}", otherwise), atomic_write(target) as file:
            yield file


def _is_empty_or_holds(path: Path, pattern: bytes) -> bool:
    if not path.stat().st_size:  # as tempfile leaves it
        return path.is_file()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return re.search(pattern, content, re.DOTALL) is not None


def locked(path: Path, wait: bool = True) -> FileLock:
    """The system drops such a lock when its process dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path, timeout=-1 if wait else 0)


def check_format(found: int, newest: int, path: Path) -> None:
    """Refuse a file from a later release, rather than misread it or treat it as damaged."""
    if found > newest:
        raise InputError(
            f"{path} has format version {found}, and this stlkit reads up to {newest}. "
            "Upgrade stlkit."
        )
