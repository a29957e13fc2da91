"""A trained model, with its settings and history."""

import os
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stlkit.data import Images
from stlkit.data.images import (
    UNLABELLED,
    float_batches,
    numbered_labels,
    require_same_levels,
)
from stlkit.data.writing import write_features
from stlkit.errors import InputError
from stlkit.methods.method import Batch
from stlkit.methods.rivals import Explicit, Implicit
from stlkit.training.checkpoints import Checkpoint
from stlkit.training.export import write_encoder
from stlkit.training.stepper import build_model, load_weights


class Run:
    """What `train` and `load_run` return.

    Its methods take `Images`, or a tensor (N, 3, H, W) of uint8 or of floats in [0, 1]. Images of
    another size are brought to the training size. Results come back on the CPU.

    Attributes:
        settings: The run's settings, as attributes named like the keywords of `train`.
        data: The ``name``, ``hash`` and ``count`` of the training images.
        history: A DataFrame with a row per step: ``loss``, each of its terms, and the features'
            ``spread`` and ``rank``.
        finished: False if the run stopped before its last step.
        seconds: The time spent in training.
        hardware: The processor or GPU that took the last steps, and their precision unless fp32.
        device: Where the model is.
        model: The ``nn.Module``, in evaluation mode. Its parts carry the paper's names:
            ``encoder`` and ``g_inv``, and for STL ``f_T``, ``phi``, ``g_equi`` and ``g_trans``.
    """

    def __init__(self, checkpoint: Checkpoint, device: torch.device) -> None:
        self.settings, self.data = checkpoint.settings, checkpoint.data
        self.history = checkpoint.history_table()
        self.finished = checkpoint.step == self.settings.steps
        self.seconds, self.hardware = checkpoint.seconds, checkpoint.hardware
        self.model = build_model(self.settings, self.data, prepared=not checkpoint.weights)
        if checkpoint.weights:
            load_weights(self.model, checkpoint.weights)
        self.model.to(device).eval()
        self.device = device
        self.reading, self.seen = checkpoint.reading, checkpoint.seen
        self._checkpoint = replace(checkpoint, weights={}, state={})

    def __repr__(self) -> str:
        settings, done = self.settings, len(self.history)
        steps = f"{done:,} steps" if self.finished else f"{done:,} of {settings.steps:,} steps"
        return (
            f"{settings.method}: {settings.encoder} encoder at {settings.size} px, {steps} on "
            f"{self.data.name}, seed {settings.seed}"
        )

    @torch.no_grad()
    def encode(self, pixels: Tensor | Images) -> Tensor:
        """The features y = f(x), of shape (N, d). For ABCD and its rivals, the content code."""
        features = [self.model.encoder(batch).cpu() for batch in batches_of_run(self, pixels)]
        return torch.cat([torch.empty(0, self.model.encoder.width), *features])

    def encode_transformation(self, before: Tensor | Images, after: Tensor | Images) -> Tensor:
        """The code u of whatever turned each image of `before` into that of `after`, (N, k)."""
        code = self._part("code", "no transformation code", "an stl run, such as load_run('stl')")
        if len(before) != len(after):
            raise InputError(
                f"before has {len(before)} images and after {len(after)}; pair them up."
            )
        return self._in_chunks(code, self.encode(before), self.encode(after))

    def apply_transformation(self, code: Tensor, features: Tensor) -> Tensor:
        """φ(u, y): the features (N, d) after the transformations that `code` describes.

        `code` has one row per image, or a single row for all. The result is not on the scale of
        real features: training compares the two only through ``model.g_equi``, which gives each
        its own batch statistics. `evaluation.EquivariantSpace` compares them that way. For SIE,
        pass the second half of the features.
        """
        phi = self._part("phi", "no transformation code", "an stl run")
        code = torch.atleast_2d(code)
        # A reader's own φ need not state its widths.
        code_width, width = getattr(phi, "widths", (code.shape[-1], self.model.encoder.width))
        fitting = ((1, code_width), (len(features), code_width))
        if features.shape[1:] != (width,) or code.shape not in fitting:
            raise InputError(
                f"apply_transformation takes codes (N, {code_width}) and then features "
                f"(N, {width}); got {tuple(code.shape)} and {tuple(features.shape)}."
            )
        return self._in_chunks(phi, code.float().expand(len(features), -1), features.float())

    @torch.no_grad()
    def reconstruct(self, pixels: Tensor | Images) -> Tensor:
        """An autoencoder's redrawing of each image, as floats (N, 3, size, size)."""
        reconstruct = self._part("reconstruct", "no reconstructions", "an autoencoder run")
        return self._pictures([reconstruct(batch).cpu() for batch in batches_of_run(self, pixels)])

    @torch.no_grad()
    def translate(self, pixels: Tensor | Images, like: Images) -> Tensor:
        """Each image's content, redrawn in the domain of the same row of `like`.

        LORD, DrNet and ML-VAE read the domain from the pixels of `like`. A generator reads its
        classes, which must be among those of training. The result is float (N, 3, size, size).
        """
        translate = self._part(
            "translate", "nothing to draw with", "a generator, lord, drnet or mlvae run"
        )
        if not isinstance(like, Images) or len(like) != len(pixels):
            raise InputError(f"like must be Images, one for each of the {len(pixels)} to redraw.")
        is_generator = self.settings.method == "generator"
        labels = self._domains_of(like) if is_generator else torch.zeros(len(like))
        if not len(like):
            return self._pictures([])
        return self._in_chunks(translate, self._whole(pixels), self._whole(like), labels)

    @torch.no_grad()
    def loss_terms(self, first: Tensor, second: Tensor) -> dict[str, float]:
        """The loss and its terms for two views of a batch, which for STL must be aligned.

        As in training, batch norm uses the batch's own statistics. The model is not changed.
        """
        if not self.model.two_views or isinstance(self.model, Implicit | Explicit):
            raise InputError(
                f"A run of {self.settings.method} has no loss of two views alone. Use an stl or "
                "simclr run."
            )
        count = len(first)
        if count != len(second) or count < 2 or (self.model.aligned and count % 2):
            raise InputError(
                f"The views have {count} and {len(second)} images. They need the same number, "
                "at least two, and for STL an even one."
            )
        views = [self._whole(first), self._whole(second)]
        rows = torch.arange(count, device=self.device)
        batch = Batch(views, [], rows, torch.full_like(rows, UNLABELLED))
        terms, _ = deepcopy(self.model).train()(batch)
        return {name: float(term) for name, term in terms.items()}

    def untrained(self) -> "Run":
        """The same model at its initial weights: the control for any score."""
        settings = self.settings.with_values(steps=0)
        if self._checkpoint.start:
            module = deepcopy(settings.as_given("encoder"))
            module.train()
            module.load_state_dict(self._checkpoint.start)
            settings = settings.with_objects({settings.encoder: module})
        return Run(Checkpoint(settings, self.data, reading=self.reading), self.device)

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Save the encoder for use without stlkit. The file's ending decides the format.

        ``.onnx`` and ``.pt2`` hold the whole network, which takes float images (N, 3, size, size)
        in [0, 1] and gives what `encode` gives. ``.safetensors`` and ``.pt`` hold the state dict
        of its backbone, and the page on training says what input that expects.
        """
        return write_encoder(self.model.encoder, self.settings.size, path)

    def export_features(self, images: Images, path: str | os.PathLike[str]) -> Path:
        """Save each image's features with its path and class, as CSV or, by the ending, as NumPy's.

        A CSV file has the columns ``path``, ``class``, ``y0``, ``y1``, ... A name that starts with
        ``=``, ``+``, ``-``, ``@`` or an apostrophe gets an apostrophe in front, so that a
        spreadsheet shows it as text. An ``.npz`` file has the arrays ``features``, ``paths``,
        ``labels`` (-1 for none), ``classes`` (the labels' names) and ``format``.
        """
        if not isinstance(images, Images):
            raise InputError("export_features takes Images, which know their paths and classes.")
        features, paths = self.encode(images).numpy(), images.paths or [""] * len(images)
        return write_features(path, features, numbered_labels(images), images.classes, paths)

    def _domains_of(self, like: Images) -> Tensor:
        """The labels as training numbered them."""
        known = self._checkpoint.classes
        if known is None and len(like.classes) == self.data.classes:  # format 1 has no names
            known = like.classes
        numbers = {name: number for number, name in enumerate(known or ())}
        names = dict(enumerate(like.classes))
        labels = [numbers.get(names.get(n, str(n))) for n in numbered_labels(like).tolist()]
        if None in labels:
            raise InputError(
                f"This generator knows the {self.data.classes} domains of {self.data.name} by "
                "their labels. Take like from those images."
            )
        return torch.tensor(labels, dtype=torch.long)

    def _part(self, name: str, lack: str, remedy: str) -> Any:
        if not hasattr(self.model, name):
            raise InputError(f"A run of {self.settings.method} has {lack}. Use {remedy}.")
        return getattr(self.model, name)

    def _whole(self, pixels: Tensor | Images) -> Tensor:
        return torch.cat(list(batches_of_run(self, pixels)))

    def _pictures(self, batches: list[Tensor]) -> Tensor:
        return torch.cat([torch.empty(0, 3, self.settings.size, self.settings.size), *batches])

    @torch.no_grad()
    def _in_chunks(self, network: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        chunks = zip(*(tensor.to(self.device).split(256) for tensor in inputs))
        return torch.cat([network(*chunk).cpu() for chunk in chunks])


def batches_of_run(run: Run, pixels: Tensor | Images) -> Iterator[Tensor]:
    """The images as the run's encoder takes them."""
    if isinstance(pixels, Images):
        require_same_levels(run.reading, pixels)
    return float_batches(pixels, run.settings.size, run.device, run.reading.fit)
