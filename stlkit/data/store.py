"""Decoding in parallel into one tensor: in memory, or memory-mapped when the set is large."""

import hashlib
import io
import json
import mmap
import os
import shutil
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import islice
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from stlkit.data.pictures import Picture, Unreadable
from stlkit.errors import InputError
from stlkit.support.console import progress_bar
from stlkit.support.storage import atomic_write, cache_folder, explained, locked

MEMORY_LIMIT = 2**30  # bytes of pixels; a larger set is memory-mapped
CACHE_FORMAT = 1  # part of the key: an entry of another format is decoded anew
_TASK_SIZE = 8  # images per hand-over to a thread
_MAP_NORESERVE = 0x4000  # without it, Linux refuses a private map larger than its memory

Decoder = Callable[[Any], Picture]
Items = Iterable[tuple[int, Any]]  # each image's final place, and what the decoder takes


class Stored(NamedTuple):
    pixels: Tensor
    left_out: dict[int, str]  # the reason, by place
    enlarged: int
    identities: np.ndarray


def decode_all(
    decode: Decoder,
    items: Items,
    count: int | None,
    size: int,
    key: str = "",
    is_outdated: Callable[[dict[int, str]], bool] = lambda left_out: False,
) -> Stored:
    """Decode `count` items. A large set with a `key` is decoded once and then found again."""
    needed = MEMORY_LIMIT + 1 if count is None else count * 3 * size**2  # a stream may be long
    if needed <= MEMORY_LIMIT or not key:
        on_disk = _using_the_cache() if needed > MEMORY_LIMIT else nullcontext()
        with on_disk, _scratch(needed) as scratch:
            facts = _fill(scratch, decode, items, count, size)
            return _stored(scratch, size, facts)

    name = hashlib.sha256(f"{CACHE_FORMAT} {size} {key}".encode(errors="replace")).hexdigest()[:24]
    folder = cache_folder() / "images"
    raw = folder / f"{name}.pixels"
    manifest = folder / f"{name}.json"

    def cached() -> Stored | None:
        with suppress(OSError, ValueError, KeyError, RuntimeError), raw.open("rb") as file:
            stored = _stored(file, size, json.loads(manifest.read_bytes()))
            is_whole = len(stored.pixels) + len(stored.left_out) == count
            return stored if is_whole and not is_outdated(stored.left_out) else None
        return None

    if stored := cached():  # without a lock, so that a read-only cache serves what it has
        return stored
    with _using_the_cache(), locked(folder / f"{name}.lock"):  # of several processes, one decodes
        if stored := cached():
            return stored
        for leftover in folder.glob(f"{name}.*.partial"):  # of a process that was killed
            leftover.unlink()
        _require_disk(needed)
        with atomic_write(raw) as file:
            facts = _fill(file, decode, items, count, size)
        with atomic_write(manifest) as file:
            file.write(json.dumps({"format": CACHE_FORMAT, **facts}).encode())
        with raw.open("rb") as file:
            return _stored(file, size, facts)


def _stored(file: IO[bytes], size: int, facts: dict[str, Any]) -> Stored:
    identities = np.array(facts["identities"], np.int64)
    return Stored(_as_tensor(file, size), dict(facts["left_out"]), facts["enlarged"], identities)


def _using_the_cache() -> AbstractContextManager[None]:
    return explained(
        f"keep the decoded images in {cache_folder()}", "Set STLKIT_CACHE to another folder."
    )


def select(pixels: Tensor, rows: np.ndarray) -> Tensor:
    """`pixels[rows]`, which goes to a temporary file if it is large."""
    needed = len(rows) * pixels.shape[1:].numel()
    if needed <= MEMORY_LIMIT:
        return pixels[rows]
    with _using_the_cache(), _scratch(needed) as file:
        for start in range(0, len(rows), 256):
            file.write(pixels[rows[start : start + 256]].cpu().numpy().tobytes())
        return _as_tensor(file, pixels.shape[-1])


def _scratch(needed: int) -> IO[bytes]:
    if needed <= MEMORY_LIMIT:
        return _Memory()
    _require_disk(needed)
    return tempfile.TemporaryFile(dir=cache_folder())


class _Memory(io.BytesIO):
    def close(self) -> None:
        """Stay open: a tensor shares this buffer."""


def _require_disk(needed: int) -> None:
    folder = cache_folder()
    folder.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"The decoded images need {needed / 2**30:.1f} GiB, and {folder} has "
            f"{free / 2**30:.1f} GiB free. Pass a smaller size=, or set STLKIT_CACHE to a "
            "folder on a larger disk."
        )


def _in_parallel(decode: Decoder, items: Items) -> Iterator[tuple[int, Picture | str]]:
    """Threads suffice, since Pillow lets go of the interpreter while it works."""

    def attempt(item: Any) -> Picture | str:
        try:
            return decode(item)
        except Unreadable as reason:
            return str(reason)

    def work(task: list[tuple[int, Any]]) -> list[tuple[int, Picture | str]]:
        return [(place, attempt(item)) for place, item in task]

    workers = min(16, os.cpu_count() or 1)
    waiting: deque[Future[list[tuple[int, Picture | str]]]] = deque()
    items = iter(items)
    with ThreadPoolExecutor(workers) as pool:
        while task := list(islice(items, _TASK_SIZE)):
            waiting.append(pool.submit(work, task))
            if len(waiting) > 2 * workers:  # so that reading cannot run ahead and fill memory
                yield from waiting.popleft().result()
        while waiting:
            yield from waiting.popleft().result()


def _fill(
    file: IO[bytes], decode: Decoder, items: Items, count: int | None, size: int
) -> dict[str, Any]:
    """Write the pixels, and return what else there is to know, as the cache's JSON has it."""
    row = 3 * size**2
    left_out, kept, enlarged = {}, {}, 0
    with progress_bar(total=count, desc="decoding", delay=3) as bar:
        for place, result in _in_parallel(decode, items):
            if isinstance(result, str):
                left_out[place] = result
            else:
                file.seek(place * row)
                file.write(result.pixels.tobytes())
                enlarged += result.enlarged
                kept[place] = result.identity
            bar.update()
    for target, place in enumerate(sorted(kept)):  # close the gaps
        if target != place:
            file.seek(place * row)
            content = file.read(row)
            file.seek(target * row)
            file.write(content)
    file.truncate(len(kept) * row)
    identities = [kept[place] for place in sorted(kept)]
    return {"left_out": [*left_out.items()], "enlarged": enlarged, "identities": identities}


def _as_tensor(file: IO[bytes], size: int) -> Tensor:
    """A file is mapped copy-on-write, so that changing the tensor never changes the cache."""
    file.flush()
    buffer: Any
    if file.seek(0, os.SEEK_END) == 0:
        return torch.empty(0, 3, size, size, dtype=torch.uint8)
    if isinstance(file, io.BytesIO):
        buffer = file.getbuffer()
    elif sys.platform == "linux":
        buffer = mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
    else:
        try:
            buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        except OSError:  # Windows wants swap space for all that might be copied
            buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return torch.from_numpy(np.frombuffer(buffer, np.uint8)).view(-1, 3, size, size)
