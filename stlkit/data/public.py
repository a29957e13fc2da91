"""The STL paper's sets by name: STL-10, CIFAR, the transfer sets and ImageNet100."""

import os
import pickle
import tarfile
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from http.client import HTTPException
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stlkit.data import store
from stlkit.data.catalogue import PUBLIC_SETS, official_folder
from stlkit.data.images import Images, MissingSplit, split_name
from stlkit.data.pictures import Picture, Reading, Unreadable, from_array, from_bytes
from stlkit.errors import InputError
from stlkit.storage import cache_folder, data_folder, downloads_folder, locked

DOWNLOAD_FAILURES = (
    *(OSError, RuntimeError, EOFError, HTTPException),
    *(tarfile.TarError, zlib.error, pickle.UnpicklingError),
)
# PaddlePaddle's copies of the official archives, for when their own host is down.
MIRRORS = {
    "cifar10": ["https://dataset.bj.bcebos.com/cifar/cifar-10-python.tar.gz"],
    "cifar100": ["https://dataset.bj.bcebos.com/cifar/cifar-100-python.tar.gz"],
}


def download(name: str, addresses: Sequence[str], target: Path, md5: str | None = None) -> None:
    """From the first address that delivers it. A file that is there, and sound, is kept."""
    import pooch

    pooch.get_logger().setLevel("WARNING")  # the progress bar says as much
    failures, fetch = [], pooch.HTTPDownloader(progressbar=True, timeout=60)
    known = md5 and f"md5:{md5}"
    for address in addresses:
        try:
            pooch.retrieve(address, known, target.name, target.parent, downloader=fetch)
            with target.open("rb") as file:
                if file.read(2) == b"\x1f\x8b":
                    return
            target.unlink()
            raise OSError("the server sent something other than a gzip file")
        except (OSError, ValueError) as error:
            failures.append(f"{address}: {error}")
    checksum = f" (its MD5 is {md5})" if md5 else ""
    raise InputError(
        f"Could not get {name}: {'; '.join(failures)}\nDownload {addresses[0]} by hand{checksum}, "
        f"save it as {target}, and run again. STLKIT_DATA chooses that folder."
    )


def load_public(
    name: str, split: str | None, size: int | None, fit: str | None
) -> tuple[Images, int]:
    """The images, and how many of them had to be enlarged."""
    wanted = split_name(split)
    if wanted not in ("train", "test"):
        raise MissingSplit(name, split, ["train", "test"])
    if name == "stl10":
        # The paper pretrains on the labelled and the unlabelled images together.
        splits = ["train", "unlabeled"] if wanted == "train" else ["test"]
        parts = [_fetch(name, split=part) for part in splits]
        arrays = [part.data for part in parts]
        labels = np.concatenate([part.labels for part in parts])
    else:
        parts = [_fetch(name, train=wanted == "train")]
        arrays, labels = [parts[0].data.transpose(0, 3, 1, 2)], np.array(parts[0].targets)
    side = size or arrays[0].shape[-1]
    stored = store.decode_all(
        lambda array: from_array(array, side, fit),
        enumerate(chain(*arrays)),
        len(labels),
        side,
        key=f"{data_folder().resolve()} {name} {wanted} {fit}",
    )
    classes = list(getattr(parts[0], "classes", map(str, range(labels.max() + 1))))
    numbers = torch.from_numpy(labels).long()
    images = Images(stored.pixels, numbers, classes, name=name, identities=stored.identities)
    return images, stored.enlarged


def _fetch(name: str, **part: Any) -> Any:
    from torchvision import datasets

    reader, folder = getattr(datasets, PUBLIC_SETS[name]), data_folder()
    with locked(cache_folder() / f"{name}.lock"):  # of several processes, one downloads
        with suppress(*DOWNLOAD_FAILURES):  # torchvision checks the unpacked files
            return reader(str(folder), **part)
        archive = folder / reader.filename
        if not archive.exists():
            archive = downloads_folder() / reader.filename
        download(name, [reader.url, *MIRRORS.get(name, [])], archive, reader.tgz_md5)
        try:
            datasets.utils.extract_archive(archive, folder)
            return reader(str(folder), **part)
        except DOWNLOAD_FAILURES as error:
            raise InputError(
                f"Could not unpack {archive} into {folder}: {error}\nFree some space, or set "
                "STLKIT_DATA to another folder."
            ) from None


Listing = list[tuple[Path, str]]  # each file and the name of its class
_CALTECH_PER_CLASS = 30
_WITH_VALIDATION = ("flowers102", "aircraft", "dtd")
# What to do where torchvision has no download, or its download fails.
_BY_HAND = {
    "food101": "unpack food-101.tar.gz to food-101/",
    "mit67": "unpack indoorCVPR_09.tar to mit67/Images/, and put TrainImages.txt and "
    "TestImages.txt from https://web.mit.edu/torralba/www/ into mit67/",
    "pets": "unpack Oxford-IIIT Pet's images.tar.gz and annotations.tar.gz in oxford-iiit-pet/",
    "flowers102": "put jpg/ of 102flowers.tgz, imagelabels.mat and setid.mat into flowers-102/",
    "caltech101": "unpack 101_ObjectCategories.tar.gz in caltech101/",
    "stanford_cars": "put cars_train/, cars_test/, devkit/ and cars_test_annos_withlabels.mat "
    "into stanford_cars/, as torchvision's StanfordCars describes",
    "aircraft": "unpack fgvc-aircraft-2013b.tar.gz to fgvc-aircraft-2013b/",
    "dtd": "unpack dtd-r1.0.1.tar.gz to dtd/dtd/",
    "sun397": "unpack SUN397.tar.gz to SUN397/, and "
    "https://vision.princeton.edu/projects/2010/SUN/download/Partitions.zip into that folder",
    "imagenet100": "put or link ImageNet's train/ and val/ into imagenet/, each with a folder "
    "for every class, such as n01558993/",
}


def load_listed(
    name: str, split: str | None, size: int | None, reading: Reading
) -> tuple[Images, int]:
    """The images, and how many of them had to be enlarged."""
    wanted, root = split_name(split), official_folder()
    splits = ["train", *["val"] * (name in _WITH_VALIDATION), "test"]
    if wanted not in splits:
        raise MissingSplit(name, split, splits)
    try:
        with locked(cache_folder() / f"{name}.lock"):  # of several processes, one downloads
            listing = sorted(_READERS[name](root, wanted))
        if not listing:
            raise OSError("it has no images")
        stamps = [(path, path.stat().st_size, path.stat().st_mtime_ns) for path, _ in listing]
    except (*DOWNLOAD_FAILURES, ValueError) as error:
        raise InputError(
            f"Could not get {name}: {error}\nTo fetch it by hand, go to {root} and "
            f"{_BY_HAND[name]}. STLKIT_DATA chooses the folder above it."
        ) from None
    paths, side = [path for path, _ in listing], size or 96
    protocol = replace(reading, fit=reading.fit or "centre", page=0, background="white")

    def decode(path: Path) -> Picture:
        try:
            return from_bytes(str(path), path.read_bytes(), side, protocol)
        except (OSError, Unreadable) as reason:  # with images missing it is another benchmark
            raise InputError(f"{path} cannot be read: {reason}. Fetch {name} again.") from None

    stored = store.decode_all(decode, enumerate(paths), len(paths), side, f"{stamps} {protocol}")
    classes, labels = np.unique([label for _, label in listing], return_inverse=True)
    relative = [path.relative_to(root).as_posix() for path in paths]
    images = Images(
        stored.pixels,
        torch.tensor(labels),
        classes.tolist(),
        relative,
        name=name,
        identities=stored.identities,
    )
    return images, stored.enlarged


def _torchvision(reader: str, download: bool = True) -> Callable[[Path, str], Listing]:
    def read(root: Path, split: str) -> Listing:
        data = _dataset(reader, root, split=split, download=download, loader=Path)
        files = (data[index] for index in range(len(data)))
        if reader == "Flowers102":  # its makers give only numbers
            return [(path, f"{label + 1:03}") for path, label in files]
        return [(path, data.classes[label]) for path, label in files]

    return read


def _dataset(reader: str, root: Path, **options: Any) -> Any:
    from torchvision import datasets

    return getattr(datasets, reader)(str(root), **options)


def _pets(root: Path, split: str) -> Listing:
    _dataset("OxfordIIITPet", root, download=True)
    home = root / "oxford-iiit-pet"
    lines = (home / "annotations" / ("test.txt" if split == "test" else "trainval.txt")).read_text()
    names = [line.split()[0] for line in lines.splitlines() if line.strip()]
    return [(home / "images" / f"{name}.jpg", name.rpartition("_")[0]) for name in names]


def _caltech(root: Path, split: str) -> Listing:
    """It has no official split. Thirty images of each class, always the same, are for training."""
    listing, random = [], np.random.RandomState(0)  # this generator's stream never changes
    for name in _dataset("Caltech101", root, download=True).categories:
        files = sorted((root / "caltech101" / "101_ObjectCategories" / name).glob("image_*.jpg"))
        for_training = random.permutation(len(files)) < _CALTECH_PER_CLASS
        listing += [(f, name) for f, is_ in zip(files, for_training) if is_ == (split == "train")]
    return listing


def _from_list(file: Path, images: Path) -> Listing:
    names = [line.strip().lstrip("/") for line in file.read_text().splitlines() if line.strip()]
    return [(images / name, name.rpartition("/")[0]) for name in names]


def _mit67(root: Path, split: str) -> Listing:
    return _from_list(root / "mit67" / f"{split.title()}Images.txt", root / "mit67" / "Images")


def _sun397(root: Path, split: str) -> Listing:
    """torchvision's address for it is dead (pytorch/vision 9348)."""
    return _from_list(root / "SUN397" / f"{split.title()}ing_01.txt", root / "SUN397")


def _imagenet100(root: Path, split: str) -> Listing:
    """The classes of Tian et al. (2020). ImageNet's validation images are the test split."""
    home = root / "imagenet" / ("train" if split == "train" else "val")
    classes = Path(__file__).with_name("imagenet100.txt").read_text().split()
    files = [(entry, name) for name in classes for entry in os.scandir(home / name)]
    return [(Path(f), name) for f, name in files if f.name.endswith(".JPEG") and f.name[0] != "."]


_READERS = {
    "food101": _torchvision("Food101"),
    "mit67": _mit67,
    "pets": _pets,
    "flowers102": _torchvision("Flowers102"),
    "caltech101": _caltech,
    "stanford_cars": _torchvision("StanfordCars", download=False),
    "aircraft": _torchvision("FGVCAircraft"),
    "dtd": _torchvision("DTD"),
    "sun397": _sun397,
    "imagenet100": _imagenet100,
}
