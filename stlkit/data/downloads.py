"""Where the data sets come from, and how a file gets here whole.

A file takes its name only once its checksum is right. Until then it is NAME.partial, which the
next attempt continues.
"""

import gzip
import hashlib
import os
import pickle
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from itertools import product
from pathlib import Path
from typing import TypeVar

import requests
import urllib3

from stlkit.data.native import CELEBA_FACES, CELEBA_IDENTITIES, CELEBA_PARTITION, NORB_FILES
from stlkit.errors import InputError
from stlkit.support.console import note, progress_bar
from stlkit.support.storage import cache_folder, data_folder, downloads_folder, explained, locked

T = TypeVar("T")

# What a reader raises for a set that is missing, or only partly there.
INCOMPLETE = (OSError, RuntimeError, ValueError, EOFError, pickle.UnpicklingError)
_NETWORK_FAILURES = (requests.RequestException, urllib3.exceptions.HTTPError)
_SECONDS_OF_SILENCE = 60
_SECONDS_OF_TRIAL = 3.0
_ATTEMPTS = 2  # for each address


@dataclass(frozen=True)
class Download:
    """One published file.

    Attributes:
        address: Where its publisher keeps it.
        md5: Its checksum. A file without one is a gzip file, whose own checksum is used.
        folder: Where it is unpacked, within the folder of its set.
        mirror: Another address of the same bytes.
        saved_as: Its name here, if that is not the end of its address.
        inner: An archive within it, which is unpacked in turn.
    """

    address: str
    md5: str | None
    folder: str = ""
    mirror: str | None = None
    saved_as: str | None = None
    inner: str | None = None

    @property
    def name(self) -> str:
        return self.saved_as or self.address.rpartition("/")[2]


_CIFAR = "https://www.cs.toronto.edu/~kriz"
_PADDLE = "https://dataset.bj.bcebos.com/cifar"
_OXFORD = "https://www.robots.ox.ac.uk/~vgg/data"
_VOC = "https://thor.robots.ox.ac.uk/pascal/VOC"
_NORB = "https://cs.nyu.edu/~ylclab/data/norb-v1.0-small"
_NORB_MD5 = [  # in the order of NORB_FILES
    "66054832f9accfe74a0f4c36a75bc0a2",
    "23c8b86101fbf0904a000b43d3ed2fd9",
    "51dee1210a742582ff607dfd94e332e3",
    "e4ad715691ed5a3a5f138751a4ceb071",
    "5aa791cd7e6016cf957ce9bdb93b8603",
    "a9454f3864d7fd4bb3ea7fc3eb84924e",
]
_HANDS = "https://github.com/ardamavi/Sign-Language-Digits-Dataset"
_HANDS_COMMIT = "4b09433ef9d5c60602e8805bb54b8aa2428527f8"  # a later one may renumber the hands
_CELEBA = "https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html"

# fmt: off
DOWNLOADS = {
    "stl10": [
        Download("http://ai.stanford.edu/~acoates/stl10/stl10_binary.tar.gz",
                 "91f7769df0f17e558f3565bffb0c7dfb"),
    ],
    "cifar10": [
        Download(f"{_CIFAR}/cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a",
                 mirror=f"{_PADDLE}/cifar-10-python.tar.gz"),
    ],
    "cifar100": [
        Download(f"{_CIFAR}/cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85",
                 mirror=f"{_PADDLE}/cifar-100-python.tar.gz"),
    ],
    "food101": [
        Download("http://data.vision.ee.ethz.ch/cvl/food-101.tar.gz",
                 "85eeb15f3717b99a5da872d97d918f87"),
    ],
    "pets": [
        Download(f"{_OXFORD}/pets/data/images.tar.gz",
                 "5c4f3ee8e5d25df40f4fd59a7f44e54c", "oxford-iiit-pet"),
        Download(f"{_OXFORD}/pets/data/annotations.tar.gz",
                 "95a8c909bbe2e81eed6a22bccdf3f68f", "oxford-iiit-pet"),
    ],
    "flowers102": [
        Download(f"{_OXFORD}/flowers/102/102flowers.tgz",
                 "52808999861908f626f3c1f4e79d11fa", "flowers-102"),
        Download(f"{_OXFORD}/flowers/102/imagelabels.mat",
                 "e0620be6f572b9609742df49c70aed4d", "flowers-102"),
        Download(f"{_OXFORD}/flowers/102/setid.mat",
                 "a5357ecc9cb78c4bef273ce3793fc85c", "flowers-102"),
    ],
    "caltech101": [
        Download("https://data.caltech.edu/records/mzrjq-6wc02/files/caltech-101.zip",
                 "3138e1922a9193bfa496528edbbc45d0", "caltech101",
                 inner="caltech-101/101_ObjectCategories.tar.gz"),
    ],
    "aircraft": [
        Download(f"{_OXFORD}/fgvc-aircraft/archives/fgvc-aircraft-2013b.tar.gz",
                 "d4acdd33327262359767eeaa97a4f732"),
    ],
    "dtd": [
        Download(f"{_OXFORD}/dtd/download/dtd-r1.0.1.tar.gz",
                 "fff73e5086ae6bdbea199a49dfb8a4c1", "dtd"),
    ],
    "voc": [
        Download(f"{_VOC}/voc2007/VOCtrainval_06-Nov-2007.tar", "c52e279531787c972589f7e41ab4ae64"),
        Download(f"{_VOC}/voc2007/VOCtest_06-Nov-2007.tar", "b6e924de25625d8de591ea690078ad9f"),
        Download(f"{_VOC}/voc2012/VOCtrainval_11-May-2012.tar", "6cd6e144f989b92b3379bac3b3de84fd"),
    ],
    "cars3d": [
        Download("http://www.scottreed.info/files/nips2015-analogy-data.tar.gz",
                 "4e866a7919c1beedf53964e6f7a23686"),
    ],
    "smallnorb": [Download(f"{_NORB}/{name}.gz", md5) for name, md5 in zip(NORB_FILES, _NORB_MD5)],
    "edges2shoes": [
        Download("http://efrosgans.eecs.berkeley.edu/pix2pix/datasets/edges2shoes.tar.gz", None),
    ],
    # GitHub packs an archive on request, so its bytes may change while its files do not.
    "sign_digits": [
        Download(f"{_HANDS}/archive/{_HANDS_COMMIT}.tar.gz", None, saved_as="master.tar.gz"),
    ],
}
# fmt: on


def fetch(name: str) -> Path:
    """The archive or folder of a set that is read without unpacking, downloaded if need be."""
    folder = data_folder() / name
    if not folder.exists():
        folder = downloads_folder() / name
    if name == "celeba":
        if not any(folder.rglob(CELEBA_IDENTITIES)):
            raise InputError(
                f"CelebA has terms to accept, so it must be fetched by hand, from {_CELEBA}. Put "
                f"{CELEBA_FACES}.zip, {CELEBA_IDENTITIES} and {CELEBA_PARTITION} into {folder}. "
                "STLKIT_DATA chooses that folder."
            )
        return folder
    files = DOWNLOADS[name]
    is_one_archive = len(files) == 1
    if is_one_archive and any(path.is_dir() for path in folder.glob("*")):
        return folder  # the reader has unpacked it
    with locked(cache_folder() / f"{name}.lock"):  # of several processes, one downloads
        for file in files:
            if is_one_archive or not (folder / file.name.removesuffix(".gz")).exists():
                download(file, folder / file.name)
    return folder / files[0].name if is_one_archive else folder


def read_unpacked(name: str, root: Path, read: Callable[[], T], archives: Path | None = None) -> T:
    """`read()`, after the set has been downloaded and unpacked into `root`, unless it is whole.

    The downloads are kept in `archives`, or else where they are unpacked.
    """
    unfinished = root / f"{name}.unfinished"  # a file that was cut off would still be found
    with locked(cache_folder() / f"{name}.lock"):  # of several processes, one downloads
        if not unfinished.exists():
            with suppress(*INCOMPLETE):
                return read()
        paths = [(archives or root / file.folder) / file.name for file in DOWNLOADS[name]]
        for file, path in zip(DOWNLOADS[name], paths):
            download(file, path)
        with explained(f"unpack {name} into {root}", "STLKIT_DATA chooses another place."):
            root.mkdir(parents=True, exist_ok=True)
            unfinished.touch()
            for file, path in zip(DOWNLOADS[name], paths):
                _unpack(file, path, root / file.folder)
            unfinished.unlink()
        return read()


def _unpack(file: Download, path: Path, folder: Path) -> None:
    from torchvision.datasets.utils import extract_archive

    if path.suffix != ".mat":
        extract_archive(path, folder)
    if file.inner:
        extract_archive(folder / file.inner, folder, remove_finished=True)


def download(file: Download, target: Path) -> None:
    """Make `target` the whole file. Anything else of that name is set aside as NAME.damaged."""
    with explained(f"download {target}", "STLKIT_DATA chooses another place."):
        if target.exists() and _is_whole(target, file):
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f"{target.name}.partial")
        failures = {}
        for _, address in product(range(_ATTEMPTS), _fastest_first(file)):
            try:
                _continue(address, partial)
            except _NETWORK_FAILURES as error:
                failures[address] = str(error)
                continue
            if _is_whole(partial, file):
                if target.exists():
                    aside = target.replace(target.with_name(f"{target.name}.damaged"))
                    note(f"{target} failed its checksum. It is now {aside.name}.")
                partial.replace(target)
                return
            partial.unlink()
            failures[address] = "what it sent fails the checksum"
    raise InputError(_how_to_go_on(file, target, failures))


def _how_to_go_on(file: Download, target: Path, failures: dict[str, str]) -> str:
    lines = [f"Could not get {file.name}."]
    if target.exists():
        lines.append(f"  {target}: it is there, but fails the checksum")
    lines += [f"  {address}: {reason}" for address, reason in failures.items()]
    checksum = f" (its MD5 is {file.md5})" if file.md5 else ""
    lines.append(
        f"Run again to continue. Or download {file.address} by hand{checksum}, and save it as "
        f"{target}. STLKIT_DATA chooses that folder."
    )
    return "\n".join(lines)


def _is_whole(path: Path, file: Download) -> bool:
    if file.md5:
        with path.open("rb") as content:
            digest = hashlib.file_digest(content, lambda: hashlib.md5(usedforsecurity=False))
        return digest.hexdigest() == file.md5
    try:
        with gzip.open(path) as unpacked:  # it compares length and CRC when it reaches the end
            return unpacked.seek(0, os.SEEK_END) > 0
    except (EOFError, zlib.error, gzip.BadGzipFile):
        return False


def _fastest_first(file: Download) -> list[str]:
    if file.mirror is None:
        return [file.address]
    return sorted([file.address, file.mirror], key=_bytes_in_a_trial, reverse=True)


def _bytes_in_a_trial(address: str) -> int:
    received = 0
    end = time.monotonic() + _SECONDS_OF_TRIAL
    with suppress(*_NETWORK_FAILURES), _request(address, 0, _SECONDS_OF_TRIAL) as response:
        response.raise_for_status()
        for chunk in _chunks(response):
            received += len(chunk)
            if time.monotonic() > end:
                break
    return received


def _continue(address: str, partial: Path) -> None:
    """Add to `partial` what it lacks. A host that cannot do that sends the file from its start."""
    start = partial.stat().st_size if partial.exists() else 0
    with _request(address, start, _SECONDS_OF_SILENCE) as response:
        if start and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # it lacks nothing
        response.raise_for_status()
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:
            start = 0
        left = response.headers.get("Content-Length", "")
        total = start + int(left) if left.isdigit() else None
        bar = progress_bar(desc=partial.stem, total=total, initial=start, unit_scale=True, delay=1)
        with bar, partial.open("ab" if start else "wb") as content:
            for chunk in _chunks(response):
                content.write(chunk)
                bar.update(len(chunk))


def _request(address: str, start: int, timeout: float) -> requests.Response:
    headers = {"Accept-Encoding": "identity"}
    if start:
        headers["Range"] = f"bytes={start}-"
    return requests.get(address, headers=headers, stream=True, timeout=timeout)


def _chunks(response: requests.Response) -> Iterator[bytes]:
    """The bytes as they are sent: some hosts call a .gz file's packing an encoding."""
    return response.raw.stream(2**14, decode_content=False)
