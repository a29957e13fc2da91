"""Features from a run, or from any function of images, computed where the model is."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stlkit.data import Images
from stlkit.data.batches import float_batches
from stlkit.errors import InputError
from stlkit.training import Run

Encoder = Run | Callable[[Tensor], Tensor]


def device_of(encoder: Any) -> torch.device:
    """Where a run or a module is. Any other function gets its images on the CPU."""
    if isinstance(encoder, Run):
        return encoder.device
    weights = list(encoder.parameters()) if isinstance(encoder, nn.Module) else []
    return weights[0].device if weights else torch.device("cpu")


def size_of(encoder: Encoder) -> int | None:
    """A run sees images at its training size, and any other function at their own."""
    return encoder.settings.size if isinstance(encoder, Run) else None


def batches_for(encoder: Encoder, images: Images | Tensor) -> Iterator[Tensor]:
    return float_batches(images, size_of(encoder), device_of(encoder))


@contextmanager
def evaluating() -> Iterator[None]:
    """Call every module in evaluation mode, also one behind a lambda, and then put it back.

    A model from someone's loop is still in training mode, in which scoring it would overwrite its
    batch statistics.
    """
    switched: list[nn.Module] = []

    def switch(module: nn.Module, inputs: Any) -> None:
        if module.training:
            module.training = False
            switched.append(module)

    try:
        with nn.modules.module.register_module_forward_pre_hook(switch), torch.no_grad():
            yield
    finally:
        for module in switched:
            module.training = True


def encode(encoder: Encoder, images: Images | Tensor) -> Tensor:
    """The features (N, d), left on the model's device."""
    network = encoder.model.encoder if isinstance(encoder, Run) else encoder
    with evaluating():
        features = torch.cat([torch.as_tensor(network(x)) for x in batches_for(encoder, images)])
    if features.ndim != 2 or len(features) != len(images) or not features.isfinite().all():
        raise InputError(
            f"The encoder must return one finite vector per image; for {len(images)} images it "
            f"gave shape {tuple(features.shape)} and {(~features.isfinite()).sum()} NaN or inf."
        )
    return features


def features_of(encoder: Encoder, images: Images | Tensor) -> np.ndarray:
    return encode(encoder, images).cpu().double().numpy()
