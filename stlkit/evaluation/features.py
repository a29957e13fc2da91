"""Features from a run, or from any function of images, computed where the model is."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stlkit.data import Images
from stlkit.data.images import float_batches
from stlkit.errors import InputError
from stlkit.networks.modes import evaluating, modules_behind
from stlkit.support.console import progress_bar
from stlkit.training import Run
from stlkit.training.run import batches_of_run

Encoder = Run | Callable[[Tensor], Tensor]


def device_of(encoder: Any) -> torch.device:
    """Where a run, a module or a method's owner is. Other functions get images on the CPU."""
    encoder = getattr(encoder, "__self__", encoder)  # as of `run.reconstruct`
    if isinstance(encoder, Run):
        return encoder.device
    weights = list(encoder.parameters()) if isinstance(encoder, nn.Module) else []
    return weights[0].device if weights else torch.device("cpu")


def size_of(encoder: Encoder) -> int | None:
    """A run sees images at its training size, and any other function at their own."""
    return encoder.settings.size if isinstance(encoder, Run) else None


def batches_for(encoder: Encoder, images: Images | Tensor) -> Iterator[Tensor]:
    if isinstance(encoder, Run):
        return batches_of_run(encoder, images)
    return float_batches(images, device=device_of(encoder))


def encode(encoder: Encoder, images: Images | Tensor) -> Tensor:
    """The features (N, d), left on the model's device."""
    network = encoder.model.encoder if isinstance(encoder, Run) else encoder
    dtype = dtype_of(network)
    parts: list[Tensor] = []
    with (
        evaluating(network),
        progress_bar(total=len(images), desc="encoding", delay=3, leave=False) as bar,
    ):
        for batch in batches_for(encoder, images):
            batch = batch.to(dtype=dtype)
            if not (parts or isinstance(encoder, Run)):
                _require_no_sampling(network, batch[:2])
            parts.append(_as_vectors(network(batch), len(batch)))
            bar.update(len(batch))
    features = torch.cat(parts)
    if not features.isfinite().all():
        raise InputError(
            f"The encoder must return one finite vector per image, and "
            f"{(~features.isfinite()).sum()} of its numbers are NaN or inf."
        )
    return features


def dtype_of(network: Any) -> torch.dtype | None:
    types = {weight.dtype for module in modules_behind(network) for weight in module.parameters()}
    return types.pop() if types in ({torch.bfloat16}, {torch.half}, {torch.double}) else None


def _require_no_sampling(network: Callable[[Tensor], Any], pixels: Tensor) -> None:
    once, again = (_as_vectors(network(pixels.clone()), len(pixels)).cpu() for _ in range(2))
    if (once - again).double().norm() > 1e-3 * once.double().norm():
        raise InputError(
            "The encoder gives random features: two calls on the same images differ. Call eval() "
            "on its model, and if it samples, as a VAE does, return the mean."
        )


def _as_vectors(output: Any, count: int) -> Tensor:
    """Which of several outputs is meant, and how to pool, is the reader's choice."""
    must = "The encoder must return one finite vector per image, and it returned"
    picks = {}
    if isinstance(output, Mapping):
        picks, kind = {f"[{key!r}]": value for key, value in output.items()}, "dict"
    elif isinstance(output, tuple | list) and any(map(torch.is_tensor, output)):
        picks, kind = {f"[{place}]": value for place, value in enumerate(output)}, "tuple or list"
    elif not isinstance(output, Tensor | np.ndarray | tuple | list):
        picks = {f".{name}": getattr(output, name) for name in dir(output)}
        kind = type(output).__name__
    if picks:
        shapes = {
            pick: tuple(value.shape) for pick, value in picks.items() if torch.is_tensor(value)
        }
        likely = next((pick for pick, shape in shapes.items() if len(shape) == 2), "[...]")
        listed = ", ".join(f"{pick} of shape {shape}" for pick, shape in shapes.items())
        raise InputError(
            f"{must} a {kind} with {listed or 'no tensor'}. Pick one, as in "
            f"lambda x: model(x){likely}."
        )
    vectors = torch.as_tensor(output)
    if count == 1 == vectors.ndim or (vectors.shape[2:] == (1, 1) and len(vectors) == count):
        vectors = vectors.reshape(count, -1)  # it was squeezed, or is a pooled map
    if vectors.ndim != 2 or len(vectors) != count:
        raise InputError(
            f"{must} the shape {tuple(vectors.shape)} for {count} images. Pool a map (N, C, H, W) "
            "with lambda x: model(x).mean((2, 3)), and tokens (N, T, d) with model(x).mean(1)."
        )
    return vectors.float() if vectors.element_size() < 4 else vectors


def features_of(encoder: Encoder, images: Images | Tensor) -> np.ndarray:
    return encode(encoder, images).cpu().double().numpy()
