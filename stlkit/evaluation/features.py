"""Features from a run, or from any function of images, computed where the model is."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stlkit.console import progress_bar
from stlkit.data import Images
from stlkit.data.batches import float_batches
from stlkit.errors import InputError
from stlkit.networks.modes import evaluating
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


def encode(encoder: Encoder, images: Images | Tensor) -> Tensor:
    """The features (N, d), left on the model's device."""
    network = encoder.model.encoder if isinstance(encoder, Run) else encoder
    parts = []
    with (
        evaluating(),
        progress_bar(total=len(images), desc="encoding", delay=10, leave=False) as bar,
    ):
        for batch in batches_for(encoder, images):
            parts.append(_as_tensor(network(batch)))
            bar.update(len(batch))
    features = torch.cat(parts)
    if features.ndim != 2 or len(features) != len(images) or not features.isfinite().all():
        raise InputError(
            f"The encoder must return one finite vector per image; for {len(images)} images it "
            f"gave shape {tuple(features.shape)} and {(~features.isfinite()).sum()} NaN or inf."
        )
    return features


def _as_tensor(output: Any) -> Tensor:
    """Which of several outputs is meant is the reader's choice, and it changes every score."""
    if isinstance(output, Mapping):
        options = {repr(key): value for key, value in output.items()}
    elif isinstance(output, tuple | list) and any(map(torch.is_tensor, output)):
        options = {str(place): value for place, value in enumerate(output)}
    else:
        return torch.as_tensor(output)
    shapes = {key: tuple(value.shape) for key, value in options.items() if torch.is_tensor(value)}
    likely = next((key for key, shape in shapes.items() if len(shape) == 2), "...")
    raise InputError(
        f"The encoder must return one vector per image, and it returned a "
        f"{'dict' if isinstance(output, Mapping) else 'tuple or list'} with "
        f"{', '.join(f'{key} of shape {shape}' for key, shape in shapes.items())}. Pick one, as in "
        f"lambda x: model(x)[{likely}]."
    )


def features_of(encoder: Encoder, images: Images | Tensor) -> np.ndarray:
    return encode(encoder, images).cpu().double().numpy()
