"""The data of `stlkit reproduce gpu`: our own small copies, or else the official downloads."""

from pathlib import Path

from stlkit.sources import ARCHIVE_SUFFIXES

CARS_COPIES = ("cars3d_64",)
PRETRAINING_COPIES = ("tinyimagenet100",)
TRANSFER_COPIES = (
    "flowers102_subset",
    "dtd_subset",
    "caltech101_subset",
    "food101_10class_subset",
    "scene15_subset",
    "cifar10_subset",
    "cifar100_subset",
)


def first_present(folder: Path, names: tuple[str, ...]) -> str | None:
    for name in names:
        if any((folder / f"{name}{suffix}").exists() for suffix in ("", *ARCHIVE_SUFFIXES)):
            return name
    return None


def holds_copies(folder: Path) -> bool:
    return first_present(folder, CARS_COPIES + PRETRAINING_COPIES + TRANSFER_COPIES) is not None
