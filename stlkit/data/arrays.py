"""Images that are already in Python: an array, a tensor, or a torch `Dataset`."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, Subset

from stlkit.data import store
from stlkit.data.files import MAX_ARCHIVE_ENTRIES
from stlkit.data.images import UNLABELLED, Images, MissingSplit, split_name
from stlkit.data.pictures import MIXED_SIZE, Raw, Reading, Unreadable, from_image, from_raw, to_rgb
from stlkit.errors import InputError

IN_MEMORY = (np.ndarray, Tensor, Dataset)
_CHANNELS = (1, 3, 4)  # grey, RGB and RGBA
_MOST_CLASSES = 1000


def load_in_memory(
    source: Any, split: str | None, size: int | None, reading: Reading
) -> tuple[Images, int]:
    """The images, and how many of them had to be enlarged."""
    is_array = not isinstance(source, Dataset)
    is_stream = isinstance(source, IterableDataset)
    name = "array" if is_array else type(source).__name__
    if split_name(split) not in ("train", "all"):
        raise MissingSplit(f"This {name}", split, [])
    if is_array:
        _check_batch(tuple(source.shape))
    labels: list[Any] = []

    def pictures() -> Iterator[Image.Image]:
        """Each is copied before the next is asked for, since a Dataset may use its buffer again."""
        labels.clear()
        items = source if is_stream else (source[index] for index in range(len(source)))
        for index, item in enumerate(items):
            image, label = _image_and_label(item)
            labels.append(_plain(label))
            yield _as_picture(f"Image number {index}", image, reading)

    remaining = pictures()
    if (first := next(remaining, None)) is None:
        raise InputError(f"This {name} holds no images.")
    side = size or min(first.size)
    if not (size or is_array or is_stream):
        is_mixed = any(sorted(each.size) != sorted(first.size) for each in remaining)
        side, remaining = MIXED_SIZE if is_mixed else side, pictures()
        next(remaining)

    every: Iterator[Image.Image] = chain([first], remaining)
    if is_stream:
        every = _checked_stream(name, every, None if size else sorted(first.size))
    count = None if is_stream else len(source)
    decode = partial(from_image, size=side, fit=reading.fit)
    stored = store.decode_all(decode, enumerate(every), count, side)
    numbers, classes = _numbered(labels, [_classes_at(source, row) for row in range(len(labels))])
    images = Images(stored.pixels, numbers, classes, name=name, identities=stored.identities)
    return images, stored.enlarged


def _checked_stream(
    name: str, pictures: Iterator[Image.Image], sides: list[int] | None
) -> Iterator[Image.Image]:
    """A stream is read only once, and may never end. With `sides`, all must have those."""
    for index, picture in enumerate(pictures):
        if sides and sorted(picture.size) != sides:
            raise InputError(f"The images of this {name} differ in size. Pass size=.")
        if index == MAX_ARCHIVE_ENTRIES:
            raise InputError(f"This {name} is past the limit of {index:,} images. Let it end.")
        yield picture


def _check_batch(shape: tuple[int, ...]) -> None:
    if len(shape) not in (3, 4) or (len(shape) == 3 and min(shape[1:]) <= max(_CHANNELS)):
        raise InputError(
            f"An array of images has the shape (N, H, W), (N, H, W, 3) or (N, 3, H, W); got "
            f"{shape}. For a single image, pass image[None]."
        )


def _image_and_label(item: Any) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        raise InputError(
            f"The items of a Dataset must be images, or (image, label); these are dicts of "
            f"{list(item)}. Wrap it in a Dataset that picks those two."
        )
    if not isinstance(item, tuple | list):
        return item, None
    return item[0], item[1] if len(item) > 1 else None


def _as_picture(name: str, image: Any, reading: Reading) -> Image.Image:
    try:
        if isinstance(image, Image.Image) and not image.mode.startswith(("I", "F")):
            return to_rgb(name, image, reading)
        values = _channels_last(_as_array(image))
        values = values if reading.levels else _as_bytes(values)
        return to_rgb(name, from_raw(name, Raw(values, values.shape[2] == 4), reading), reading)
    except Unreadable as reason:
        raise InputError(f"{name} cannot be used: {reason}.") from None


def _as_array(image: Any) -> np.ndarray:
    if isinstance(image, Tensor):
        return (image.float() if image.is_floating_point() else image).numpy(force=True)
    if not isinstance(image, np.ndarray | Image.Image):
        raise Unreadable(f"it is a {type(image).__name__}. Give a Pillow image, array or tensor")
    return np.asarray(image)


def _channels_last(values: np.ndarray) -> np.ndarray:
    if values.ndim == 2:
        return values[:, :, None]
    is_first = values.ndim == 3 and values.shape[0] in _CHANNELS
    is_last = values.ndim == 3 and values.shape[2] in _CHANNELS
    if is_first == is_last:
        raise Unreadable(
            f"its shape {values.shape} does not say where the colours are. Give (H, W), or an "
            "axis of 1, 3 or 4 channels at just one end"
        )
    return values.transpose(1, 2, 0) if is_first else values


def _as_bytes(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind not in "fb":
        raise Unreadable(
            f"its type {values.dtype} does not say which value is white. Say so, as in "
            "levels=(0, 4095), or convert it to uint8"
        )
    if not (values.min() >= -1e-3 and values.max() <= 1 + 1e-3):
        raise Unreadable(
            f"floats must lie in [0, 1], and its values span {values.min():.3g} to "
            f"{values.max():.3g}. Divide by 255, or take Normalize out of the transform"
        )
    return np.rint(255 * values.astype(np.float32).clip(0, 1)).astype(np.uint8)


def _classes_at(dataset: Any, index: int) -> Any:
    """The names of the classes by which item `index` was labelled, also behind torch's wrappers."""
    if hasattr(dataset, "classes"):
        return dataset.classes
    if isinstance(dataset, Subset):
        return _classes_at(dataset.dataset, int(dataset.indices[index]))
    if isinstance(dataset, ConcatDataset):
        part = bisect_right(dataset.cumulative_sizes, index)
        start = dataset.cumulative_sizes[part - 1] if part else 0
        return _classes_at(dataset.datasets[part], index - start)
    return None


def _numbered(labels: list[Any], known: list[Any]) -> tuple[Tensor | None, list[str]]:
    """The labels as numbers, and the name of each number. `known` is `_classes_at` each image."""
    classes, *others = {id(each): each for each in known}.values()
    if any(not np.array_equal(other, classes) for other in others):  # numbers differ in meaning
        labels = [
            str(names[label]) if names is not None and label in range(len(names)) else label
            for label, names in zip(labels, known)
        ]
    present = {label for label in labels if label is not None and label != UNLABELLED}
    if not present:
        return None, []
    if not all(isinstance(label, int) and label >= 0 for label in present):
        classes = sorted(set(map(str, present)))
        number = {label: classes.index(str(label)) for label in present}
        return torch.tensor([number.get(label, UNLABELLED) for label in labels]), classes
    numbers = torch.tensor([UNLABELLED if label is None else label for label in labels])
    if classes is not None and max(present) < len(classes):
        return numbers, [str(name) for name in classes]
    if max(present) < max(len(labels), _MOST_CLASSES):
        return numbers, [str(number) for number in range(max(present) + 1)]
    # These are identifiers, such as a patient's. They become the names of the classes.
    labelled = numbers != UNLABELLED
    values, places = numbers[labelled].unique(return_inverse=True)
    numbers[labelled] = places
    return numbers, [str(value) for value in values.tolist()]


def _plain(label: Any) -> int | str | None:
    if isinstance(label, Tensor | np.ndarray | np.generic) and np.prod(label.shape) == 1:
        label = label.item()
    if isinstance(label, Integral) or (isinstance(label, float) and label.is_integer()):
        return int(label)
    if label is None or isinstance(label, str):
        return label
    raise InputError(
        f"A label must be a whole number or a name; got {str(label)[:80]}. To train without "
        "labels, have the Dataset return the images alone."
    )
