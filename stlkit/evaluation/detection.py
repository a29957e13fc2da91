"""Table 4 of the STL paper: fine-tuning an encoder as part of an object detector."""

import hashlib
import io
import math
import os
import time
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from stlkit.console import progress_bar
from stlkit.data.boxes import Scene, Scenes
from stlkit.errors import InputError, TrainingError
from stlkit.methods.joint import JointEmbedding
from stlkit.methods.optimisation import make_optimizer
from stlkit.methods.samplers import shuffled_batches, stream
from stlkit.networks.detector import c4_detector
from stlkit.settings import Settings
from stlkit.training import Run, devices, processes
from stlkit.training.checkpoints import Checkpoint
from stlkit.training.folder import RunFolder

_CHECKPOINT_SECONDS = 120
Detections = dict[str, Tensor]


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
        return self.learning_rate * min(1, (1 + 2 * time) / 3) / 10 ** ((time >= 18) + (time >= 22))


def train_detector(
    run: Run,
    scenes: Scenes,
    schedule: Schedule,
    *,
    out: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> nn.Module:
    """Fine-tune a copy of the run's encoder inside a Faster R-CNN, and return that detector.

    With `out`, the same call continues a broken run. Under torchrun the processes share each
    batch, and on GPUs their batch statistics too.
    """
    if not isinstance(run.model, JointEmbedding):
        raise InputError(f"A detector cannot start from {run.settings.method}. Use stl or a rival.")
    device = next(run.model.parameters()).device
    processes.join(device)
    settings = _settings(run, schedule, len(scenes))
    folder = None if out is None else RunFolder(Path(out).expanduser())
    with ExitStack() as held:
        held.enter_context(torch.random.fork_rng(devices=[device] * (device.type == "cuda")))
        torch.manual_seed(settings.seed)
        model = c4_detector(
            run.model.encoder, len(scenes.classes), schedule.sides, schedule.regions
        )
        processes.synchronise_batch_norm(model.to(device).train(), device)
        optimizer = make_optimizer(list(model.parameters()), settings)
        momenta = {n: optimizer.state[p]["momentum_buffer"] for n, p in model.named_parameters()}
        data = scenes.summary()
        stored = folder and processes.from_first(lambda: folder.claim(settings, data, held))
        if stored:
            model.load_state_dict(stored.weights)
            for name, momentum in momenta.items():
                momentum.copy_(stored.state[name])
        losses = stored.history["loss"] if stored else []
        state = Checkpoint(settings, data, model.state_dict(), momenta, {"loss": losses})
        state.hardware = devices.describe_hardware(device)
        forward, saved = processes.parallel(model, False), time.monotonic()
        batches = shuffled_batches(len(scenes), schedule.batch_size, settings.seed)
        bar = progress_bar(progress, total=schedule.steps, initial=len(losses), desc="detector")
        held.enter_context(bar)
        for step in range(len(losses), schedule.steps):
            # torchvision draws sizes and regions from the global generator.
            torch.manual_seed(
                stream(settings.seed, f"boxes {processes.rank()}", step).initial_seed()
            )
            rows = batches(step).chunk(processes.count())[processes.rank()]
            images, targets = zip(*(_example(scenes.items[row], device) for row in rows))
            loss = torch.stack([*forward(list(images), list(targets)).values()]).sum()
            losses.append(processes.mean(loss.detach()).item())
            if not math.isfinite(losses[-1]):
                raise TrainingError(f"The detector diverged at step {step + 1:,}. Lower its rate.")
            optimizer.param_groups[0]["lr"] = schedule.rate(step)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            bar.update()
            due = time.monotonic() - saved > _CHECKPOINT_SECONDS or step + 1 == schedule.steps
            if folder and processes.rank() == 0 and due:
                folder.save(state)
                saved = time.monotonic()
    return model.eval()


def _settings(run: Run, schedule: Schedule, images: int) -> Settings:
    """What a folder must agree on to be continued."""
    if schedule.batch_size > images or schedule.batch_size % processes.count():
        raise InputError(
            f"A batch of {schedule.batch_size} needs as many images, and a number of processes "
            f"that divides it; there are {images} and {processes.count()}."
        )
    digest = hashlib.sha256(repr(schedule).encode())  # it stands for the rest of the schedule
    for tensor in run.model.encoder.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    changes: dict[str, Any] = {"method": "detector", "frozen_hash": digest.hexdigest()[:16]}
    return replace(
        run.settings, steps=schedule.steps, optimizer="sgd", weight_decay=1e-4, **changes
    )


def _example(scene: Scene, device: torch.device) -> tuple[Tensor, Detections]:
    pixels, boxes = scene.pixels(), scene.boxes[~scene.difficult]
    if torch.rand(()) < 0.5:
        pixels, boxes = pixels.flip(2), boxes[:, [2, 1, 0, 3]]
        boxes[:, 0::2] = pixels.shape[2] - boxes[:, 0::2]
    labels = scene.labels[~scene.difficult] + 1  # 0 is the background
    return pixels.to(device), {"boxes": boxes.to(device), "labels": labels.to(device)}


@torch.no_grad()
def detect(detector: nn.Module, scenes: Scenes) -> list[Detections]:
    """For each image, the ``boxes`` found, their ``labels`` and ``scores``, the surest first."""
    device, found = next(detector.parameters()).device, []
    for scene in scenes.items:
        result = {key: x.cpu() for key, x in detector([scene.pixels().to(device)])[0].items()}
        found.append(result | {"labels": result["labels"] - 1})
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
                entry = {"id": len(objects) + 1, "image_id": image, "category_id": row["labels"]}
                entry |= {"bbox": box, "area": box[2] * box[3], "score": row.get("scores", 1)}
                objects.append(entry | {"iscrowd": row.get("difficult", False)})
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
