"""A set of images, held as one uint8 tensor: its parts, its domains and its batches."""

import hashlib
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from stlkit.data import store
from stlkit.data.catalogue import TWINS
from stlkit.data.numbers import as_factor
from stlkit.data.pictures import AS_IT_COMES, Reading, from_array, identity_of
from stlkit.errors import InputError
from stlkit.support.console import counted, warn

UNLABELLED = -1


@dataclass(frozen=True)
class Summary:
    """What a run remembers of its training images."""

    name: str
    hash: str
    count: int
    classes: int


@dataclass(frozen=True, eq=False, repr=False)
class Images:
    """Square RGB images, with whatever is known about them. ``images[indices]`` is a subset.

    Attributes:
        pixels: uint8 of shape (N, 3, size, size); memory-mapped when large.
        labels: int64 of shape (N,), with -1 for an unlabelled image; or None.
        classes: The name of each label.
        paths: Each image's path within its source, or None if it came from no file.
        factors: A DataFrame of ground-truth factors with one row per image, or None.
        skipped: The path and the reason for each file that was left out.
        name: The source's name.
        reading: The choices of `load_images` with which the pictures were read.
        identities: A number for each image, by which a run knows it again at any size. It is a
            hash of the file, or of the pixels as they were passed.
        groups: The folder of each image, which `split` keeps on one side; or "" for none.
        periods: The length of a whole turn, for each factor that the source declares an angle.
        decimal_mark: That of the table, for when a column of text is asked for its numbers.
    """

    pixels: Tensor
    labels: Tensor | None = None
    classes: list[str] = field(default_factory=list)
    paths: list[str] | None = None
    factors: pd.DataFrame | None = None
    skipped: list[tuple[str, str]] = field(default_factory=list)
    name: str = "images"
    reading: Reading = AS_IT_COMES
    identities: np.ndarray | None = None
    groups: list[str] | None = None
    periods: dict[str, float] = field(default_factory=dict)
    decimal_mark: str = "."

    def __post_init__(self) -> None:
        if not isinstance(self.pixels, Tensor):
            raise InputError("Images takes a tensor. For an array, call stlkit.load_images(array).")
        if self.labels is not None:
            labels = np.asarray(
                self.labels.cpu() if isinstance(self.labels, Tensor) else self.labels
            )
            if labels.dtype.kind not in "iub" or labels.size != len(labels):
                raise InputError(
                    "labels must be one whole number for each image. Their names go into classes."
                )
            object.__setattr__(self, "labels", torch.tensor(labels.ravel().astype(np.int64)))
        shape, kind = tuple(self.pixels.shape), self.pixels.dtype
        if kind != torch.uint8 or len(shape) != 4 or shape[1] != 3 or shape[2] != shape[3]:
            raise InputError(
                f"pixels must be a uint8 tensor (N, 3, size, size); got {kind} of shape {shape}."
            )
        for name in ("labels", "paths", "factors", "identities", "groups"):
            column = getattr(self, name)
            if column is not None and len(column) != len(self):
                raise InputError(f"{len(self)} images need as many {name}; got {len(column)}.")

    @property
    def size(self) -> int:
        """The side of the images in pixels."""
        return self.pixels.shape[-1]

    def __len__(self) -> int:
        return len(self.pixels)

    def __repr__(self) -> str:
        parts = [f"{counted(len(self), 'image')} of {self.size} px"]
        if self.labels is None:
            parts.append("no labels")
        else:
            parts.append(counted(len(self.classes), "class"))
            if unlabelled := int((self.labels == UNLABELLED).sum()):
                parts.append(f"{unlabelled:,} unlabelled")
        if self.skipped:
            parts.append(f"{counted(len(self.skipped), 'file')} left out")
        if self.reading.shown:
            parts.append("{:g} shown as black and {:g} as white".format(*self.reading.shown))
        return f"{self.name}: {', '.join(parts)}"

    def __getitem__(self, indices: Any) -> "Images":
        if isinstance(indices, Tensor):
            indices = indices.cpu().numpy()
        rows = np.ascontiguousarray(np.arange(len(self))[indices])
        return replace(
            self,
            pixels=store.select(self.pixels, rows),
            labels=None if self.labels is None else self.labels[rows],
            paths=None if self.paths is None else [self.paths[row] for row in rows],
            identities=None if self.identities is None else self.identities[rows],
            groups=None if self.groups is None else [self.groups[row] for row in rows],
            factors=None
            if self.factors is None
            else self.factors.iloc[rows].reset_index(drop=True),
        )

    def split(self, fraction: float, seed: int = 0) -> tuple["Images", "Images"]:
        """Hold out `fraction` of the images at random, the same share of each class.

        Copies of a picture stay on one side. So do the images of a folder, such as the views of
        one object, unless the folders simply sort the classes. In a labelled set, the other
        unlabelled images stay in the rest, since no probe could use them.

        Returns:
            The rest, and the held-out part.
        """
        held = held_out_mask(self, fraction, seed)
        return self[~held], self[held]


_IF_FOLDERS_MEAN_NOTHING = "If the folders mean nothing, load the images with groups='none'."


def held_out_mask(images: Images, fraction: float, seed: int = 0) -> np.ndarray:
    """The mask of `Images.split`. A part that is far from the one asked for is refused."""
    if not 0 < fraction < 1:
        raise InputError(f"fraction must lie between 0 and 1, such as 0.1; got {fraction}.")
    held = held_out_part(images, fraction, seed)
    if not held.any():
        raise InputError(
            f"A fraction of {fraction} holds out none of these {len(images)} images, as each class "
            "keeps one, and copies and folders stay together. Use more images per class, or a "
            f"larger fraction. {_IF_FOLDERS_MEAN_NOTHING}"
        )
    labels = numbered_labels(images)
    usable = len(images) if images.labels is None else (labels != UNLABELLED).sum()
    is_too_small = held.sum() < fraction * usable / 4 and _binding_folders(images).notna().any()
    if is_too_small or set(labels[held]) - set(labels[~held]) - {UNLABELLED}:
        raise InputError(
            f"With each folder on one side, a fraction of {fraction} of {images.name} would be "
            f"{counted(int(held.sum()), 'image')}, which are too few or take a whole class. Use "
            f"more folders for each class, or another fraction. {_IF_FOLDERS_MEAN_NOTHING}"
        )
    return held


def some(images: Images, count: int) -> Images:
    """Always the same random ones, since files come sorted by class."""
    order = torch.randperm(len(images), generator=torch.Generator().manual_seed(0))
    if images.labels is not None:  # STL-10's labelled images come first
        order = order[(images.labels[order] == UNLABELLED).byte().argsort(stable=True)]
    return images[order[:count]]


def held_out_part(
    images: Images, fraction: float, seed: int, barred: np.ndarray | None = None
) -> np.ndarray:
    """A mask, which may be empty. No `barred` image is in it, nor any that belongs with one."""
    labels, families = numbered_labels(images), _families(images)
    if (labels == UNLABELLED).all():
        labels = np.zeros_like(labels)
    # Families are drawn within their class. Those of several classes are drawn among themselves.
    classes = pd.Series(labels)[labels != UNLABELLED].groupby(families[labels != UNLABELLED])
    strata = classes.first().where(classes.nunique() == 1, labels.max() + 1)
    free = strata if barred is None else strata[~strata.index.isin(families[barred])]
    share = fraction * len(strata) / max(1, len(free))
    if len(free) == len(strata) or share < 0.9:
        free = free[hold_out(free.to_numpy(), share, seed)]
    return np.isin(families, free.index)


def _families(images: Images) -> np.ndarray:
    """A number for each image, which it shares with those that it must not be parted from."""
    from scipy.sparse import coo_array, csgraph

    rows = pd.Series(range(len(images)))
    is_twin = np.isin(numbered_labels(images), np.flatnonzero(np.isin(images.classes, TWINS)))
    copies = [identities_of(images), pixel_hashes(images)]
    kinships = [pd.Series(each, dtype="Int64").mask(is_twin) for each in copies]
    kinships.append(_binding_folders(images))
    first_kin = [rows.groupby(each).transform("first").fillna(rows) for each in kinships]
    ends = np.tile(rows, len(kinships)), np.concatenate(first_kin).astype(int)
    links = coo_array((np.ones(len(ends[0])), ends), (len(rows), len(rows)))
    return csgraph.connected_components(links, directed=False)[1]


def _binding_folders(images: Images) -> pd.Series:
    """Each image's folder. It is missing where that only says which class the image has."""
    groups = images.groups or [posixpath.dirname(path) for path in images.paths or ()]
    folders = pd.Series(groups or "", range(len(images)))
    labels = pd.Series(numbered_labels(images))
    class_sizes = labels.groupby(labels).transform("size")
    share_of_class = labels.groupby([labels, folders]).transform("size") / class_sizes
    is_at_home = (share_of_class > 0.75) & ((labels != UNLABELLED) | (labels == UNLABELLED).all())
    of_classes = ["", *images.classes]
    if is_at_home.sum() > (labels != UNLABELLED).sum() / 2:
        of_classes += folders[is_at_home].unique().tolist()
    return folders.mask(folders.isin(of_classes))


def numbered_labels(images: Images) -> np.ndarray:
    return np.full(len(images), UNLABELLED) if images.labels is None else images.labels.numpy()


def identities_of(images: Images) -> np.ndarray:
    """Images that were put together by hand are known by their pixels."""
    return pixel_hashes(images) if images.identities is None else images.identities


def pixel_hashes(images: Images) -> np.ndarray:
    hashes = [identity_of(each.cpu().numpy().tobytes()) for each in images.pixels]
    return np.array(hashes, np.int64)


def hold_out(labels: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """A stratified random mask. Unlike scikit-learn's, it accepts classes of a single image."""
    if (labels == UNLABELLED).all():
        labels = np.zeros_like(labels)
    random = np.random.default_rng(seed)
    classes, counts = np.unique(labels[labels != UNLABELLED], return_counts=True)
    shares = np.floor(counts * fraction).astype(int)
    # What rounding down left over goes to the classes that lost most by it.
    losers = np.lexsort((random.random(len(classes)), shares - counts * fraction))
    losers = losers[shares[losers] + 1 < counts[losers]]
    shares[losers[: round(counts.sum() * fraction) - shares.sum()]] += 1
    held = np.zeros(len(labels), bool)
    for label, share in zip(classes, shares):
        held[random.permutation(np.flatnonzero(labels == label))[:share]] = True
    return held


def require_same_levels(training: Reading, images: Images) -> None:
    if training.shown and images.reading.shown not in (None, training.shown):
        raise InputError(
            f"{images.name} was read with levels={images.reading.shown}, and the training images "
            f"with others, so one file would give two pictures. Pass levels={training.shown}."
        )


def summarise(images: Images) -> Summary:
    digest = hashlib.sha256(str(tuple(images.pixels.shape)).encode())
    for chunk in images.pixels.split(1024):
        digest.update(chunk.contiguous().cpu().numpy().data)
    if images.labels is not None:
        digest.update(images.labels.cpu().numpy().tobytes())
    return Summary(images.name, digest.hexdigest()[:16], len(images), len(images.classes))


def resized(images: Images, size: int) -> Images:
    """The images at another size, resampled as on loading."""
    if size == images.size:
        return images
    rows = images.pixels.cpu().numpy()
    stored = store.decode_all(lambda row: from_array(row, size), enumerate(rows), len(rows), size)
    return replace(images, pixels=stored.pixels, identities=identities_of(images))


SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class MissingSplit(InputError):
    def __init__(self, source: object, wanted: object, present: dict[str, int] | list[str]) -> None:
        if isinstance(present, dict):
            present = [f"{name} ({counted(count, 'image')})" for name, count in present.items()]
        found = f"It has: {', '.join(present)}." if present else "It has no splits."
        super().__init__(
            f"{source} has no split {wanted!r}. {found} Choose among those, or load it whole "
            "and hold out a part with images.split(0.1)."
        )


def split_name(name: str | None) -> str:
    return SPLITS.get(str(name).lower(), str(name).lower()) if name is not None else "train"


def with_domains(images: Images, user: str) -> Images:
    """The images that share their label with another. `user` is named in the messages."""
    labels = torch.from_numpy(numbered_labels(images))
    _, place, sizes = labels.unique(return_inverse=True, return_counts=True)
    labelled = labels != UNLABELLED
    usable = labelled & (sizes[place] > 1)
    if (domains := len(labels[usable].unique())) < 2:
        raise InputError(
            f"{user} needs labels: two or more domains of at least two images each. The "
            f"{len(images):,} images of {images.name} have {domains}. Sort them into one "
            "subfolder per domain, or name a column of a table with table= and label=."
        )
    if not images.classes:
        images = replace(images, classes=[str(label) for label in range(int(labels.max()) + 1)])
    if usable.all():
        return images
    names = dict(enumerate(images.classes))
    lone = [names.get(label, label) for label in labels[labelled & ~usable].tolist()]
    warn(
        f"{user} leaves out {int((~labelled).sum()):,} images of {images.name} without a domain, "
        f"and {len(lone):,} that are alone in theirs{f', such as {lone[0]!r}' if lone else ''}."
    )
    return images[usable]


def content_factors(images: Images) -> pd.DataFrame:
    """The factors that vary within a domain. The others only name or describe the domain."""
    if images.factors is None or images.labels is None:
        return pd.DataFrame(index=range(len(images)))
    counts = images.factors.groupby(images.labels.numpy()).nunique()
    varies = counts.drop(UNLABELLED, errors="ignore").max() > 1
    factors = images.factors.loc[:, varies].apply(as_factor, args=(images.decimal_mark,))
    # Text that never recurs, such as a remark or another file's name, matches nothing.
    texts = factors.select_dtypes(exclude="number")
    return factors.drop(columns=texts.columns[texts.nunique() == len(texts)]).reset_index(drop=True)


def require_unit_range(pixels: Tensor) -> None:
    if not (pixels.min() >= -1e-3 and pixels.max() <= 1 + 1e-3):
        raise InputError(
            f"Float images must lie in [0, 1]; these span {pixels.min():.3g} to "
            f"{pixels.max():.3g}. Divide by 255, and do not standardise them."
        )


def float_batches(
    images: Tensor | Images,
    size: int | None = None,
    device: torch.device | None = None,
    fit: str | None = None,
) -> Iterator[Tensor]:
    """Float images in [0, 1]; with `size`, as squares of that size."""
    pixels = images.pixels if isinstance(images, Images) else torch.as_tensor(images)
    usable = pixels.dtype == torch.uint8 or pixels.is_floating_point()
    if pixels.ndim != 4 or pixels.shape[1] != 3 or not usable:
        raise InputError(
            f"Images must be uint8 or float, of shape (N, 3, H, W); got {pixels.dtype} of shape "
            f"{tuple(pixels.shape)}. For a single image, pass `image[None]`. For another layout, "
            "pass them through stlkit.load_images."
        )
    height, width = pixels.shape[2:]
    count = max(1, min(256, 2**21 // (height * width)))
    for start in range(0, len(pixels), count):
        batch = pixels[start : start + count]
        if batch.is_floating_point():
            require_unit_range(batch)
        batch = batch.to(device or batch.device)
        batch = batch / 255 if batch.dtype == torch.uint8 else batch.float()
        if size and (height, width) != (size, size):
            if fit == "centre":
                side = min(height, width)
                top, left = (height - side) // 2, (width - side) // 2
                batch = batch[:, :, top : top + side, left : left + side]
            batch = F.interpolate(batch, size, mode="bicubic", antialias=True).clamp(0, 1)
        yield batch
