"""Fetching one archive, from the first of its addresses that delivers it."""

import hashlib
import time
from collections.abc import Sequence
from http.client import HTTPException
from pathlib import Path
from typing import IO
from urllib.request import urlopen

from stlkit.console import note, progress_bar
from stlkit.errors import InputError
from stlkit.storage import atomic_write

_PATIENCE_SECONDS = 20
_SLOW = 250_000  # bytes a second


class _TooSlow(OSError):
    pass


def download(name: str, addresses: Sequence[str], target: Path, md5: str | None = None) -> None:
    """A slow address gives way to the next. If no other works, it gets all the time it needs."""
    attempts = [(address, address != addresses[-1]) for address in addresses]
    failures = []
    while attempts:
        address, impatient = attempts.pop(0)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(target) as file:
                _copy(name, address, file, impatient)
                _check(file, md5)
            return
        except (OSError, HTTPException) as error:
            failures.append(f"{address}: {error}")
            if isinstance(error, _TooSlow):
                attempts.append((address, False))
            if attempts:
                note(f"{failures[-1]}. Trying {attempts[0][0]}.")
    checksum = f" (its MD5 is {md5})" if md5 else ""
    raise InputError(
        f"Could not get {name}: {'; '.join(failures)}\nDownload {addresses[0]} by hand{checksum}, "
        f"save it as {target}, and run again. STLKIT_DATA chooses that folder."
    )


def has_md5(path: Path, md5: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest() == md5


def _copy(name: str, address: str, file: IO[bytes], impatient: bool) -> None:
    start = time.monotonic()
    with urlopen(address, timeout=60) as response:
        length = response.length
        with progress_bar(total=length, desc=name, delay=3, unit_scale=True) as bar:
            while chunk := response.read1(2**20):
                bar.update(file.write(chunk))
                seconds = time.monotonic() - start
                if impatient and seconds > _PATIENCE_SECONDS and file.tell() < _SLOW * seconds:
                    raise _TooSlow(f"it sends only {file.tell() / seconds / 1000:.0f} kB a second")
    if length is not None and file.tell() != length:
        raise OSError(f"the download broke off after {file.tell():,} of {length:,} bytes")


def _check(file: IO[bytes], md5: str | None) -> None:
    file.seek(0)
    if file.read(2) != b"\x1f\x8b":
        raise OSError("the server sent something other than a gzip file")
    file.seek(0)
    if md5 and hashlib.file_digest(file, "md5").hexdigest() != md5:  # type: ignore[call-overload]
        raise OSError("its file has another checksum than the official one")
