"""The STL paper's Table 4: Faster R-CNN with a C4 backbone, trained, run and scored."""

import io
import os
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stdout
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from stlkit.data.boxes import Scene, Scenes
from stlkit.data.samplers import shuffled_batches
from stlkit.errors import InputError
from stlkit.methods.lord import weights_hash
from stlkit.methods.optimizers import make_optimizer
from stlkit.networks.backbones import is_foreign
from stlkit.networks.encoders import FeatureEncoder
from stlkit.support import devices, processes
from stlkit.support.devices import seed_for
from stlkit.support.settings import Settings
from stlkit.training import Run
from stlkit.training.checkpoints import Checkpoint
from stlkit.training.loop import Loop
from stlkit.training.manner import Manner

_ANCHORS = (32, 64, 128, 256, 512)  # for a short side of 800 px
_ASPECTS = (0.5, 1.0, 2.0)


def c4_detector(encoder: FeatureEncoder, classes: int, sides: tuple[int, ...], regions: int) -> Any:
    """The encoder's last stage describes each region; the stages before it see the whole image.

    Args:
        encoder: It is copied.
        classes: Their number, without the background.
        sides: The short sides that training chooses among. Testing uses the last.
        regions: How many regions of an image are trained on.
    """
    from torchvision.models.detection import FasterRCNN, faster_rcnn, rpn
    from torchvision.ops import MultiScaleRoIAlign

    layers = list(deepcopy(encoder.backbone).children())
    is_resnet = not isinstance(encoder.backbone, nn.Sequential)
    cut = -3 if is_resnet else -5  # both end with a pooling and one more layer
    trunk: Any = nn.Sequential(*layers[:cut])
    last_stage = nn.Sequential(*layers[cut:-2])
    first = next(layer for layer in last_stage.modules() if isinstance(layer, nn.Conv2d))
    trunk.out_channels = first.in_channels
    # As in MoCo's protocol, one more batch norm evens out the scale of self-supervised features.
    pooled = (nn.BatchNorm2d(encoder.width), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    anchors = tuple(max(4, side * sides[-1] // 800) for side in _ANCHORS)
    return FasterRCNN(
        trunk,
        min_size=sides,
        max_size=round(sides[-1] * 1333 / 800),
        image_mean=encoder.mean.flatten().tolist(),
        image_std=encoder.std.flatten().tolist(),
        rpn_anchor_generator=rpn.AnchorGenerator((anchors,), (_ASPECTS,)),
        rpn_pre_nms_top_n_train=min(12_000, 24 * regions),
        rpn_pre_nms_top_n_test=min(6_000, 12 * regions),
        rpn_post_nms_top_n_train=min(2_000, 4 * regions),
        rpn_post_nms_top_n_test=min(1_000, 2 * regions),
        box_roi_pool=MultiScaleRoIAlign(["0"], 14 if is_resnet else 4, sampling_ratio=2),
        box_head=nn.Sequential(last_stage, *pooled),
        box_predictor=faster_rcnn.FastRCNNPredictor(encoder.width, classes + 1),
        box_batch_size_per_image=regions,
    )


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


@dataclass(frozen=True)
class Schedule:
    """How a detector is trained. The defaults are App. C's, and MoCo's where that is silent.

    Attributes:
        steps: The rate rises from a third over the first 1/24 of them, and falls tenfold after
            18/24 and after 22/24.
        batch_size: Images a step, over all processes.
        learning_rate: Of SGD, with momentum 0.9 and weight decay 1e-4.
        sides: The short sides that training chooses among. Testing uses the last.
        regions: How many regions of an image are trained on.
    """

    steps: int = 24_000
    batch_size: int = 16
    learning_rate: float = 0.1
    sides: tuple[int, ...] = tuple(range(480, 801, 32))
    regions: int = 512

    def rate(self, step: int) -> float:
        """The learning rate of a step."""
        time = 24 * step / self.steps
        falls = sum(time >= start for start in (18, 22))
        return self.learning_rate * min(1, (1 + 2 * time) / 3) / 10**falls


def train_detector(
    run: Run,
    scenes: Scenes,
    schedule: Schedule,
    *,
    out: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> nn.Module:
    """Fine-tune a copy of the run's encoder inside a Faster R-CNN, and return that detector.

    With `out`, the same call continues a broken run. On a GPU it uses mixed precision. A batch goes
    through a few images at a time, so batch norm sees only those, and under torchrun those of the
    other processes too.
    """
    if not isinstance(run.model.encoder, FeatureEncoder) or is_foreign(run.settings.encoder):
        raise InputError(
            f"A detector cannot start from {run.settings.method} with the encoder "
            f"{run.settings.encoder}. Use stl or a rival, with one of stlkit's own encoders."
        )
    manner = Manner(out=out, device=run.device, progress=progress)
    processes.join(manner.device)
    record = Checkpoint(_settings(run, schedule, len(scenes)), scenes.summary())
    with devices.private_randomness(manner.device), ExitStack() as held:
        stepper = _DetectorStepper(run, scenes, schedule, record.settings, manner)
        if manner.folder:
            record = manner.folder.claim(record.settings, record.data, held) or record
        record.hardware = devices.describe_hardware(manner.device, manner.precision)
        Loop(stepper, record, manner).run()
    return stepper.model.eval()


class _DetectorStepper:
    def __init__(
        self, run: Run, scenes: Scenes, schedule: Schedule, settings: Settings, manner: Manner
    ) -> None:
        self.scenes, self.schedule, self.manner = scenes, schedule, manner
        self.seed = settings.seed
        torch.manual_seed(self.seed)
        classes = len(scenes.classes)
        self.model = c4_detector(run.model.encoder, classes, schedule.sides, schedule.regions)
        processes.synchronise_batch_norm(self.model.to(manner.device).train(), manner.device)
        self.network = processes.parallel(self.model, False)
        self.optimizer = make_optimizer(list(self.model.parameters()), settings)
        self.scaler = devices.loss_scaler(manner.device, manner.precision, 2.0**10)
        self.batches = shuffled_batches(len(scenes), schedule.batch_size, self.seed)
        self.momenta = {
            name: self.optimizer.state[weight]["momentum_buffer"]
            for name, weight in self.model.named_parameters()
        }

    def __call__(self, step: int) -> dict[str, Tensor]:
        device = self.manner.device
        # torchvision draws sizes and regions from the global generator.
        torch.manual_seed(seed_for(self.seed, f"boxes {processes.rank()}", step))
        rows = self.batches(step).chunk(processes.count())[processes.rank()]
        self.optimizer.zero_grad()
        loss = torch.zeros((), device=device)
        for part in rows.split(images_at_once(self.schedule)):
            with devices.autocast(device, self.manner.precision):
                share = _loss(self.network, [self.scenes.items[row] for row in part], device)
            share = share * (len(part) / len(rows))
            self.scaler.scale(share).backward()
            loss += share.detach()
        self.optimizer.param_groups[0]["lr"] = self.schedule.rate(step)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return {"loss": loss}

    def restore(self, record: Checkpoint) -> None:
        self.model.load_state_dict(record.weights)
        devices.restore_scaler(self.scaler, record.state)
        for name, momentum in self.momenta.items():
            momentum.copy_(record.state[name])

    def stored_in(self, record: Checkpoint) -> Checkpoint:
        state = self.momenta | devices.scaler_state(self.scaler)
        return replace(record, weights=self.model.state_dict(), state=state)


def images_at_once(schedule: Schedule) -> int:
    """As many as let a ResNet-50 fit a GPU of 15 GB."""
    return 4 if max(schedule.sides) <= 512 else 2


def _loss(network: nn.Module, scenes: Sequence[Scene], device: torch.device) -> Tensor:
    images, targets = zip(*(_example(scene, device) for scene in scenes))
    terms = network(list(images), list(targets))
    return torch.stack([term.float() for term in terms.values()]).sum()


def _settings(run: Run, schedule: Schedule, images: int) -> Settings:
    """What a folder must agree on to be continued."""
    if schedule.batch_size > images or schedule.batch_size % processes.count():
        raise InputError(
            f"A batch of {schedule.batch_size} needs as many images, and a number of processes "
            f"that divides it; there are {images} and {processes.count()}."
        )
    values = dict(vars(run.settings), method="detector", steps=schedule.steps)
    values.update(optimizer="sgd", weight_decay=1e-4)
    # The hash also stands for the rest of the schedule.
    values["frozen_hash"] = weights_hash(run.model.encoder, salt=repr(schedule))
    return Settings(values)


def _example(scene: Scene, device: torch.device) -> tuple[Tensor, Detections]:
    pixels, boxes = scene.pixels(), scene.boxes[~scene.difficult]
    if torch.rand(()) < 0.5:
        pixels, boxes = pixels.flip(2), boxes[:, [2, 1, 0, 3]]
        boxes[:, 0::2] = pixels.shape[2] - boxes[:, 0::2]
    labels = scene.labels[~scene.difficult] + 1  # 0 is the background
    return pixels.to(device), {"boxes": boxes.to(device), "labels": labels.to(device)}
