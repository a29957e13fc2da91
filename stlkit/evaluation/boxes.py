"""Running a detector, and scoring its boxes."""

import io
from contextlib import redirect_stdout
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from stlkit.data.boxes import Scenes
from stlkit.errors import InputError

Detections = dict[str, Tensor]


@torch.no_grad()
def detect(detector: nn.Module, scenes: Scenes) -> list[Detections]:
    """For each image, the ``boxes`` found, their ``labels`` and ``scores``, the surest first."""
    device, found = next(detector.parameters()).device, []
    for scene in scenes.items:
        result = {key: x.cpu() for key, x in detector([scene.pixels().to(device)])[0].items()}
        result["labels"] = result["labels"] - 1  # 0 was the background
        found.append(result)
    return found


def average_precision(found: list[Detections], scenes: Scenes) -> pd.Series:
    """``AP``, ``AP50`` and ``AP75`` in %, by pycocotools. Difficult objects count as crowds."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    if len(found) != len(scenes):
        raise InputError(f"{len(scenes)} images need as many results; got {len(found)}.")

    def as_coco(images: list[Detections]) -> Any:
        objects: list[dict[str, Any]] = []
        for image, columns in enumerate(images):
            for values in zip(*(column.tolist() for column in columns.values())):
                row = dict(zip(columns, values))
                left, top, right, bottom = row["boxes"]
                box = [left, top, right - left, bottom - top]
                entry = {
                    "id": len(objects) + 1,
                    "image_id": image,
                    "category_id": row["labels"],
                    "bbox": box,
                    "area": box[2] * box[3],
                    "score": row.get("scores", 1),
                    "iscrowd": row.get("difficult", False),
                }
                objects.append(entry)
        index = COCO()
        index.dataset = {
            "images": [{"id": image} for image in range(len(scenes))],
            "categories": [{"id": label} for label in range(len(scenes.classes))],
            "annotations": objects,
        }
        index.createIndex()
        return index

    truth = [{"boxes": s.boxes, "labels": s.labels, "difficult": s.difficult} for s in scenes.items]
    with redirect_stdout(io.StringIO()):
        scorer = COCOeval(as_coco(truth), as_coco(found), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return pd.Series(100 * scorer.stats[:3], ["AP", "AP50", "AP75"])
