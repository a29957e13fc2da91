"""The STL paper's sets by name: STL-10, CIFAR, the transfer sets and ImageNet100."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain, compress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stlkit.data import store
from stlkit.data.catalogue import PUBLIC_SETS, is_in_data_folder, official_folder
from stlkit.data.downloads import DOWNLOADS, INCOMPLETE, read_unpacked
from stlkit.data.images import Images, MissingSplit, split_name
from stlkit.data.pictures import Picture, Reading, Unreadable, from_array, from_bytes
from stlkit.errors import InputError
from stlkit.support.storage import data_folder, downloads_folder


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
        parts = [_read_public(name, split=part) for part in splits]
        arrays = [part.data for part in parts]
        labels = np.concatenate([part.labels for part in parts])
    else:
        parts = [_read_public(name, train=wanted == "train")]
        arrays = [parts[0].data.transpose(0, 3, 1, 2)]
        labels = np.array(parts[0].targets)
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


def _read_public(name: str, **part: Any) -> Any:
    """torchvision's reader checks the unpacked files against their MD5s."""
    root = data_folder()
    is_here = (root / DOWNLOADS[name][0].name).exists()
    archives = root if is_here else downloads_folder()
    return read_unpacked(name, root, lambda: _dataset(PUBLIC_SETS[name], root, **part), archives)


Listing = list[tuple[Path, str]]  # each file and the name of its class
_CALTECH_PER_CLASS = 30
# Two sets have no list of their files, so only a count shows that some are missing. The counts
# are those of the paper's Table 10, and ImageNet has 50 validation images of each class.
_CALTECH_COUNT = 8677
_IMAGENET100_COUNTS = {"train": 126_689, "test": 5000}
_WITH_VALIDATION = ("flowers102", "aircraft", "dtd")
# How each set is laid out.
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
    wanted = split_name(split)
    splits = ["train", "val", "test"] if name in _WITH_VALIDATION else ["train", "test"]
    if wanted not in splits:
        raise MissingSplit(name, split, splits)
    root = data_folder() if is_in_data_folder(name) else official_folder()
    listing = _fetch_listing(name, root, wanted)
    paths = [path for path, _ in listing]
    stamps = [(path, path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    side = size or 96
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


def _fetch_listing(name: str, root: Path, split: str) -> Listing:
    read = partial(_whole_listing, name, root, split)
    try:
        if name in DOWNLOADS and root == official_folder():  # elsewhere, the files are not ours
            return read_unpacked(name, root, read)
        return read()
    except InputError:
        raise
    except INCOMPLETE as error:
        raise InputError(
            f"Could not get {name}: {error}\nTo fetch it by hand, go to {root} and "
            f"{_BY_HAND[name]}."
        ) from None


def _whole_listing(name: str, root: Path, split: str) -> Listing:
    listing = sorted(_READERS[name](root, split))
    if not listing:
        raise OSError("it has no images")
    for path, _ in listing:
        if not path.exists():
            raise OSError(f"{path} is missing")
    return listing


def _require_count(found: int, expected: int) -> None:
    if found != expected:
        raise OSError(f"it has {found:,} of {expected:,} images")


def _torchvision(reader: str) -> Callable[[Path, str], Listing]:
    def read(root: Path, split: str) -> Listing:
        data = _dataset(reader, root, split=split, loader=Path)
        files = (data[index] for index in range(len(data)))
        if reader == "Flowers102":  # its makers give only numbers
            return [(path, f"{label + 1:03}") for path, label in files]
        return [(path, data.classes[label]) for path, label in files]

    return read


def _dataset(reader: str, root: Path, **options: Any) -> Any:
    from torchvision import datasets

    return getattr(datasets, reader)(str(root), **options)


def _pets(root: Path, split: str) -> Listing:
    home = root / "oxford-iiit-pet"
    lines = (home / "annotations" / ("test.txt" if split == "test" else "trainval.txt")).read_text()
    names = [line.split()[0] for line in lines.splitlines() if line.strip()]
    return [(home / "images" / f"{name}.jpg", name.rpartition("_")[0]) for name in names]


def _caltech(root: Path, split: str) -> Listing:
    """It has no official split. Thirty images of each class, always the same, are for training."""
    random = np.random.RandomState(0)  # this generator's stream never changes
    home = root / "caltech101" / "101_ObjectCategories"
    names = sorted({folder.name for folder in home.iterdir()} - {"BACKGROUND_Google"})
    classes = {name: sorted((home / name).glob("image_*.jpg")) for name in names}
    _require_count(sum(map(len, classes.values())), _CALTECH_COUNT)
    listing = []
    for name, files in classes.items():
        for_training = random.permutation(len(files)) < _CALTECH_PER_CLASS
        chosen = for_training if split == "train" else ~for_training
        listing += [(file, name) for file in compress(files, chosen)]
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
    listing = [(file, name) for name in classes for file in (home / name).glob("[!.]*.JPEG")]
    _require_count(len(listing), _IMAGENET100_COUNTS[split])
    return listing


_READERS = {
    "food101": _torchvision("Food101"),
    "mit67": _mit67,
    "pets": _pets,
    "flowers102": _torchvision("Flowers102"),
    "caltech101": _caltech,
    "stanford_cars": _torchvision("StanfordCars"),
    "aircraft": _torchvision("FGVCAircraft"),
    "dtd": _torchvision("DTD"),
    "sun397": _sun397,
    "imagenet100": _imagenet100,
}
