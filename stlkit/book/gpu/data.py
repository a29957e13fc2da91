"""The data of `stlkit reproduce gpu`: our own small copies, or else the official downloads."""

from pathlib import Path

from stlkit.sources import ARCHIVE_SUFFIXES

CARS_COPY = "cars3d_64"
PRETRAINING_COPY = "tinyimagenet100"
TRANSFER_COPIES = (
    "flowers102_subset",
    "dtd_subset",
    "caltech101_subset",
    "food101_10class_subset",
    "scene15_subset",
    "cifar10_subset",
    "cifar100_subset",
)


def holds(folder: Path, name: str) -> bool:
    return any((folder / f"{name}{suffix}").exists() for suffix in ("", *ARCHIVE_SUFFIXES))


def holds_copies(folder: Path) -> bool:
    return any(holds(folder, name) for name in (CARS_COPY, PRETRAINING_COPY, *TRANSFER_COPIES))
