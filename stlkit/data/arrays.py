"""Images that are already in Python: an array, a tensor, or a torch `Dataset`."""

from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from stlkit.console import warn
from stlkit.data import store
from stlkit.data.decode import MIXED_SIZE, Picture, Unreadable, square, to_rgb
from stlkit.data.images import UNLABELLED, Images
from stlkit.data.layout import MissingSplit, split_name
from stlkit.errors import InputError

IN_MEMORY = (np.ndarray, Tensor, Dataset)
_CHANNELS = (1, 3, 4)  # grey, RGB and RGBA
_MOST_CLASSES = 1000
_NEARLY_BLACK = 16  # the grey level of white, if 12 bits are taken for 16


def load_in_memory(source: Any, split: str | None, size: int | None) -> tuple[Images, int]:
    """The images, and how many of them had to be enlarged."""
    is_array = not isinstance(source, Dataset)
    name = "array" if is_array else type(source).__name__
    if split_name(split) not in ("train", "all"):
        raise MissingSplit(f"This {name}", split, [])
    if is_array:
        _check_batch(tuple(source.shape))
    elif isinstance(source, IterableDataset):
        source = list(source)
    if len(source) == 0:
        raise InputError(f"This {name} holds no images.")

    side = size or _shared_size(source)
    labels: list[Any] = []

    def numbered_images() -> Iterator[tuple[int, Any]]:
        for index in range(len(source)):
            image, label = _image_and_label(source[index])
            labels.append(label)
            yield index, (index, image)

    def decode(item: tuple[int, Any]) -> Picture:
        return square(_as_picture(*item), side)

    stored = store.decode_all(decode, numbered_images(), len(source), side)
    if 0 < stored.pixels[:256].max() <= _NEARLY_BLACK:
        warn(
            f"The images of this {name} are nearly black. If they have 10 or 12 bits in 16, divide "
            "them by their white value, or load their files, whose range is then found."
        )
    numbers, classes = _numbered(labels, getattr(source, "classes", None))
    return Images(stored.pixels, numbers, classes, name=name), stored.enlarged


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


def _shared_size(source: Any) -> int:
    shapes = set()
    count = 1 if isinstance(source, np.ndarray | Tensor) else len(source)
    for index in range(count):
        image, _ = _image_and_label(source[index])
        shapes.add(tuple(sorted(_as_picture(index, image).size)))
        if len(shapes) > 1:
            return MIXED_SIZE
    return shapes.pop()[0]


def _as_picture(index: int, image: Any) -> Image.Image:
    try:
        if not isinstance(image, Image.Image):
            image = Image.fromarray(_as_bytes(_channels_last(_as_array(image))))
        return to_rgb(image)
    except Unreadable as reason:
        raise InputError(f"Image number {index} cannot be used: {reason}.") from None


def _as_array(image: Any) -> np.ndarray:
    if isinstance(image, Tensor):
        return (image.float() if image.is_floating_point() else image).numpy(force=True)
    if not isinstance(image, np.ndarray):
        raise Unreadable(f"it is a {type(image).__name__}. Give a Pillow image, array or tensor")
    return image


def _channels_last(values: np.ndarray) -> np.ndarray:
    if values.ndim == 2:
        return values
    is_first = values.ndim == 3 and values.shape[0] in _CHANNELS
    is_last = values.ndim == 3 and values.shape[2] in _CHANNELS
    if is_first == is_last:
        raise Unreadable(
            f"its shape {values.shape} does not say where the colours are. Give (H, W), or an "
            "axis of 1, 3 or 4 channels at just one end"
        )
    values = values.transpose(1, 2, 0) if is_first else values
    return values[:, :, 0] if values.shape[2] == 1 else values


def _as_bytes(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind not in "fb":
        raise Unreadable(
            f"its type {values.dtype} does not say which value is white. Convert it to uint8, or "
            "to floats in [0, 1]"
        )
    if not (values.min() >= -1e-3 and values.max() <= 1 + 1e-3):
        raise Unreadable(
            f"floats must lie in [0, 1], and its values span {values.min():.3g} to "
            f"{values.max():.3g}. Divide by 255, or take Normalize out of the transform"
        )
    return np.rint(255 * values.astype(np.float32).clip(0, 1)).astype(np.uint8)


def _numbered(labels: list[Any], classes: Any) -> tuple[Tensor | None, list[str]]:
    """The labels as numbers, and the name of each number."""
    labels = [_plain(label) for label in labels]
    present = {label for label in labels if label is not None and label != UNLABELLED}
    if not present:
        return None, []
    if not all(isinstance(label, int) and label >= 0 for label in present):
        classes = sorted(map(str, present))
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
