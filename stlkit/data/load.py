"""`load_images`: one entrance for every kind of source."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from stlkit.console import warn
from stlkit.data.arrays import IN_MEMORY, load_in_memory
from stlkit.data.folders import folder_in_parts, load_folder
from stlkit.data.images import Images
from stlkit.data.layout import MissingSplit
from stlkit.data.listed import load_listed
from stlkit.data.native.downloads import fetch
from stlkit.data.photos import load_photos
from stlkit.data.public import load_public
from stlkit.data.toys import load_toys
from stlkit.data.trucks import load_trucks
from stlkit.errors import InputError
from stlkit.sources import LISTED_SETS, NATIVE_SETS, locate

_EMBEDDED = {"photos": load_photos, "toys": load_toys, "toy_trucks": load_trucks}
_LISTED = 10


def load_images(source: Any, split: str | None = None, size: int | None = None) -> Images:
    """Load images as one tensor, each cropped to its central square.

    A warning lists the files that were left out, and counts the images that were enlarged.

    Args:
        source: A folder, a zip or tar archive, or a name: ``"photos"``, ``"toys"``,
            ``"toy_trucks"``, ``"stl10"``, ``"cifar10"``, ``"cifar100"``, ``"cars3d"``,
            ``"smallnorb"``, ``"celeba"``, ``"edges2shoes"``, that of a folder or archive in
            ``STLKIT_DATA``, or that of a transfer set such as ``"flowers102"``.
            Or images in Python: an array or
            tensor (N, H, W), (N, H, W, 3) or (N, 3, H, W), of uint8 or of floats in [0, 1]; or a
            torch ``Dataset`` whose items are images, or (image, label).
        split: ``"train"`` (the default), ``"val"`` or ``"test"``. A source without splits is
            all training images.
        size: The side in pixels. By default images keep their size if they share one, and are
            otherwise brought to 96 px. The four sets of the second paper come at 64 px.
    """
    if size is not None and (not isinstance(size, Integral) or isinstance(size, bool) or size < 1):
        raise InputError(f"size must be a whole number of pixels, such as 32; got {size!r}.")
    if isinstance(source, IN_MEMORY):
        images, enlarged = load_in_memory(source, split, size)
    elif isinstance(found := locate(source), Path):
        images, enlarged = load_folder(found, split, size)
    elif found in _EMBEDDED:
        images, enlarged = _EMBEDDED[found](split, size)
    elif found in LISTED_SETS:
        images, enlarged = load_listed(found, split, size)
    elif found in NATIVE_SETS:
        images, enlarged = load_folder(fetch(found), split, size)
        images = replace(images, name=found)
    else:
        images, enlarged = load_public(found, split, size)

    _warn_of_losses(images.name, len(images), images.size, images.skipped, enlarged)
    return images


def load_in_parts(source: Any, split: str | None, size: int) -> Iterator[Images]:
    """`load_images`, with never more than a part of a folder or an archive in memory."""
    if isinstance(source, IN_MEMORY) or not isinstance(found := locate(source), Path):
        yield load_images(source, split, size)
        return
    count, enlarged, skipped = 0, 0, []
    for part, enlarged_here in folder_in_parts(found, split, size):
        count += len(part)
        enlarged += enlarged_here
        skipped += part.skipped
        if len(part):
            yield part
    _warn_of_losses(part.name, count, size, sorted(skipped), enlarged)


def load_sample(source: Any, size: int, count: int) -> Images:
    """Up to `count` random training images. Of a folder or an archive, no others are decoded."""
    if isinstance(source, IN_MEMORY) or not isinstance(found := locate(source), Path):
        images = load_images(source, None, size)
    else:
        ((images, enlarged),) = folder_in_parts(found, None, size, count)
        _warn_of_losses(images.name, len(images), size, images.skipped, enlarged)
    return images[np.random.default_rng(0).permutation(len(images))[:count]]


def _warn_of_losses(
    name: str, count: int, size: int, skipped: list[tuple[str, str]], enlarged: int
) -> None:
    if skipped:
        lines = [f"  {path!r}: {reason}" for path, reason in skipped[:_LISTED]]
        if len(skipped) > _LISTED:
            lines.append("  ... and more, all listed in the attribute `skipped` of load_images")
        warn("\n".join([f"{name}: left out {len(skipped):,} of the files.", *lines]))
    if enlarged:
        warn(
            f"{name}: enlarged {enlarged:,} of {count:,} images to {size} px, "
            "which adds no detail. Pass a smaller size= to avoid it."
        )


def load_train_and_test(
    source: Any, size: int | None = None, fraction: float = 0.2
) -> tuple[Images, Images]:
    """The training images, and images to report results on.

    The second part is the test split, or else the validation split, or else `fraction` of the
    images, which is always the same part and is taken out of the first part. If the
    training images have labels, a split without any is passed over.
    """
    train = load_images(source, "train", size)
    for split in ("test", "val"):
        try:
            held_out = load_images(source, split, train.size)
        except MissingSplit:
            continue
        if held_out.labels is not None or train.labels is None:
            return train, held_out
    return train.split(fraction, seed=0)
