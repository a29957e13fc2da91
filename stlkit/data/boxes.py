"""Images with boxes around their objects: Pascal VOC, and a synthetic set."""

import hashlib
import io
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from stlkit.data.catalogue import (
    Source,
    locate,
    official_folder,
    refuse_if_also_a_path,
    source_name,
)
from stlkit.data.downloads import read_unpacked
from stlkit.data.files import open_files
from stlkit.data.images import Summary
from stlkit.data.load import load_images
from stlkit.data.pictures import Unreadable, open_image
from stlkit.errors import InputError

VOC_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)


@dataclass(frozen=True)
class Scene:
    """One image and its objects.

    Attributes:
        content: The bytes of the image's file.
        boxes: Left, top, right and bottom in pixels, of shape (K, 4).
        labels: Each object's place in the classes.
        difficult: The objects that are neither trained on nor asked for.
    """

    content: bytes
    boxes: Tensor
    labels: Tensor
    difficult: Tensor

    def pixels(self) -> Tensor:
        """The image as floats in [0, 1], of shape (3, H, W)."""
        picture = np.array(open_image("", self.content).convert("RGB"))
        return torch.from_numpy(picture).permute(2, 0, 1) / 255


@dataclass(frozen=True, repr=False)
class Scenes:
    """A set of `Scene`, with the names of its ``classes``. ``scenes[:4]`` is a subset."""

    items: list[Scene]
    classes: tuple[str, ...]
    name: str

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: slice) -> "Scenes":
        return replace(self, items=self.items[rows])

    def __repr__(self) -> str:
        boxes = sum(len(scene.boxes) for scene in self.items)
        return f"{self.name}: {len(self):,} images with {boxes:,} boxes"

    def summary(self) -> Summary:
        digest = hashlib.sha256()
        for scene in self.items:
            digest.update(scene.content)
            for column in (scene.boxes, scene.labels, scene.difficult):
                digest.update(column.numpy().tobytes())
        return Summary(self.name, digest.hexdigest()[:16], len(self), len(self.classes))


def load_scenes(source: Source) -> tuple[Scenes, Scenes]:
    """Images to train a detector on, and images to score it on.

    Args:
        source: ``"voc"`` for VOC 2007 and 2012, ``"toys"`` for synthetic scenes, or a folder or
            archive in VOC's layout. Every year's ``trainval.txt`` is for training, and
            ``test.txt`` for scoring. Without one, every fifth image is held out.
    """
    if source in ("toys", "voc"):
        refuse_if_also_a_path(str(source), "a built-in set")
    if source == "toys":
        return _toy_scenes("train"), _toy_scenes("test")
    found: str | Path
    if source == "voc":
        found = read_unpacked("voc", official_folder(), _whole_voc)
    else:
        found = locate(source)
    if not isinstance(found, Path):
        raise InputError(f"{source} has no boxes. Use voc, toys, or a folder in VOC's layout.")
    name = scenes_name(source)
    train, test = (Scenes(part, VOC_CLASSES, name) for part in _read_voc(found))
    return train, test


def scenes_name(source: Source) -> str:
    return str(source) if source in ("toys", "voc") else source_name(locate(source))


def _whole_voc() -> Path:
    """The folder of VOC 2007 and 2012, if it holds all that their lists name."""
    home = official_folder() / "VOCdevkit"
    for year, part in [("VOC2007", "trainval"), ("VOC2012", "trainval"), ("VOC2007", "test")]:
        for name in (home / year / f"ImageSets/Main/{part}.txt").read_text().split():
            for path in (f"JPEGImages/{name}.jpg", f"Annotations/{name}.xml"):
                if not (home / year / path).exists():
                    raise InputError(f"{home / year} lacks {path}, which {part}.txt names.")
    return home


def _read_voc(source: Path) -> tuple[list[Scene], list[Scene]]:
    contents = {}
    with open_files(source) as files:
        for file in files:
            if "Segmentation" not in file.path and file.path.endswith((".jpg", ".xml", ".txt")):
                try:
                    contents[file.path] = file.read()
                except Unreadable as reason:
                    raise InputError(f"{file.path} in {source} is damaged: {reason}.") from None

    def listed(part: str) -> list[Scene]:
        ending = f"ImageSets/Main/{part}.txt"
        roots = sorted(path.removesuffix(ending) for path in contents if path.endswith(ending))
        names = [(root, n) for root in roots for n in contents[root + ending].decode().split()]
        return [_scene(source, contents, root, name) for root, name in names]

    train, test = listed("trainval"), listed("test")
    if len(train) < (1 if test else 5):
        raise InputError(
            f"{source} lists {len(train)} training images. Expected five or more, in VOC's "
            "layout: ImageSets/Main/trainval.txt, JPEGImages/NAME.jpg and Annotations/NAME.xml."
        )
    if not test:
        test = train[4::5]
        del train[4::5]
    return train, test


def _scene(source: Path, contents: dict[str, bytes], root: str, name: str) -> Scene:
    try:
        content = contents[f"{root}JPEGImages/{name}.jpg"]
        open_image(name, content)
        objects: Any = ElementTree.fromstring(contents[f"{root}Annotations/{name}.xml"])
        objects = objects.findall("object")
        corners = ("xmin", "ymin", "xmax", "ymax")
        boxes = [[float(each.findtext(f"bndbox/{c}")) for c in corners] for each in objects]
        classes = [each.findtext("name").strip() for each in objects]
        if strange := sorted(set(classes) - set(VOC_CLASSES)):
            raise ValueError(f"{strange[0]!r} is not one of VOC's 20 classes")
        difficult = [each.findtext("difficult", "0").strip() == "1" for each in objects]
    except (KeyError, ValueError, TypeError, AttributeError, SyntaxError, Unreadable) as error:
        why = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(
            f"The image {name} in {source} cannot be used: {why}. Mend it, or take it off the list."
        ) from None
    return Scene(
        content,
        torch.tensor(boxes).view(-1, 4) - torch.tensor([1, 1, 0, 0]),  # VOC counts pixels from 1
        torch.tensor([VOC_CLASSES.index(each) for each in classes], dtype=torch.long),
        torch.tensor(difficult, dtype=torch.bool),
    )


def _toy_scenes(split: str, count: int = 32, side: int = 96) -> Scenes:
    """Two pictures of toys on a grey ground, each somewhere in its own half."""
    toys = load_images("toys", split, 32)
    random = np.random.default_rng(0)
    scenes = []
    assert toys.labels is not None
    for rows in random.choice(len(toys), (count, 2)):
        ground = Image.new("RGB", (side, side), "grey")
        boxes = []
        for half, row in enumerate(rows):
            size = int(random.integers(side // 4, side // 2))
            left = half * side // 2 + int(random.integers(side // 2 - size + 1))
            top = int(random.integers(side - size + 1))
            toy = Image.fromarray(toys.pixels[row].permute(1, 2, 0).numpy())
            ground.paste(toy.resize((size, size)), (left, top))
            boxes.append([left, top, left + size, top + size])
        content = io.BytesIO()
        ground.save(content, "PNG")
        easy = torch.zeros(2, dtype=torch.bool)
        scenes.append(
            Scene(content.getvalue(), torch.tensor(boxes).float(), toys.labels[rows], easy)
        )
    return Scenes(scenes, tuple(toys.classes), "toys")
