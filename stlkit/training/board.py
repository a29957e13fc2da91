"""`tensorboard=True`: the history, and a k-NN accuracy from time to time."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from stlkit.data import Images
from stlkit.data.images import UNLABELLED, float_batches, held_out_part, numbered_labels, resized
from stlkit.data.load import held_out_split
from stlkit.errors import InputError
from stlkit.networks.modes import evaluating
from stlkit.support.neighbours import knn_answers
from stlkit.training.stepper import Stepper

_MONITORS = ("spread", "rank")
_PROBES_A_RUN, _MOST_KNOWN, _MOST_ASKED = 10, 2000, 1000


def summary_writer() -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise InputError("tensorboard=True needs TensorBoard: pip install tensorboard") from None
    return SummaryWriter


Probed = tuple[str, Images, Images]  # the tag, the images that vote, and those asked about


def probe_images(source: Any, images: Images, held_out: Images | None) -> Probed | None:
    if not (held_out or isinstance(source, Images)):
        held_out = held_out_split(source, images, ("val", "test"))
    tag = "held_out" if held_out else "seen"
    if images.labels is None:
        return None
    if not held_out:  # taking images away from training would change the run
        held = held_out_part(images, 0.2, seed=0)
        images, held_out = images[~held], images[held]
    known, asked = _labelled(images, _MOST_KNOWN), _labelled(held_out, _MOST_ASKED)
    return (tag, known, resized(asked, images.size)) if len(known) and len(asked) else None


def _labelled(images: Images, most: int) -> Images:
    rows = np.flatnonzero(numbered_labels(images) != UNLABELLED)
    return images[np.random.default_rng(0).permutation(rows)[:most]]


class Board:
    """A `StepCallback` that writes to TensorBoard."""

    def __init__(self, folder: Path, stepper: Stepper, start: int, probed: Probed | None) -> None:
        # A killed run has logged steps past its last checkpoint, and takes them again.
        self.writer = summary_writer()(str(folder), purge_step=start + 1, flush_secs=10)
        self.stepper, self.probed = stepper, probed
        self.total = stepper.model.settings.steps or 0
        if start == 0:
            self._probe(0)

    def __call__(self, step: int, terms: dict[str, float]) -> None:
        for name, value in terms.items():
            group = "collapse" if name in _MONITORS else "loss"
            self.writer.add_scalar(f"{group}/{name}", value, step)
        if step % max(1, self.total // _PROBES_A_RUN) == 0 or step == self.total:
            self._probe(step)

    def close(self) -> None:
        self.writer.close()

    def _probe(self, step: int) -> None:
        if self.probed is None:
            return
        tag, *parts = self.probed
        known, asked = map(self._examples, parts)
        if np.isfinite(known[0]).all() and np.isfinite(asked[0]).all():  # or the loop will stop
            self.writer.add_scalar(f"{tag}/knn_accuracy", knn_answers(known, asked).mean(), step)

    def _examples(self, images: Images) -> tuple[np.ndarray, np.ndarray]:
        encoder = self.stepper.model.encoder
        with evaluating(encoder):
            parts = [encoder(x) for x in float_batches(images, device=self.stepper.device)]
        return torch.cat(parts).float().cpu().numpy(), numbered_labels(images)
