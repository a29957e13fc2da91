"""Table 5 of the STL paper: what a probe can tell of a transformation from frozen features."""

from collections.abc import Callable

import pandas as pd
import torch
from torch import Generator, Tensor, nn
from torch.nn import functional as F

from stlkit.data import Images
from stlkit.data.batches import float_batches
from stlkit.errors import InputError
from stlkit.evaluation.features import Encoder, device_of, encode, size_of
from stlkit.evaluation.probes import adam
from stlkit.networks import mlp
from stlkit.training import Run
from stlkit.transforms import TYPES, Augmentation, sample_pairs
from stlkit.transforms.labels import relative_labels

_BATCH = 256
Examples = tuple[Tensor, Tensor]  # pairs of features side by side, and the truth about each


def predict_transformations(
    encoder: Encoder,
    train: Images,
    test: Images,
    *,
    rounds: int = 50,
    epochs: int = 1,
    seed: int = 0,
) -> pd.Series:
    """Train two MLPs on the features of pairs of views, and score them on pairs of `test`.

    One regresses the relative label δ of two training views. The other tells which of five
    transformations turned a clean image into its copy. Both standardise their input, have two
    hidden layers as wide as it, up to 512, and are trained by Adam at 1e-3 on batches of 256.

    Args:
        encoder: A run, or any function from float images in [0, 1] to vectors.
        train: The images to fit on.
        test: The images to score on, twice each.
        rounds: How many fresh pairs are made of each training image.
        epochs: How often the probes pass over all of those.
        seed: Chooses the pairs and the probes' initial weights.

    Returns:
        The mean squared errors ``crop``, ``colour`` and ``all``; those of always answering zero,
        under ``crop, zero`` and so on; and the accuracy ``type``, whose chance level is 0.2.
    """
    if len(train) * rounds < 2 or len(test) == 0 or epochs < 1:
        raise InputError("The probes need two training pairs, a test image and one epoch or more.")
    generator = torch.Generator().manual_seed(seed)
    size = size_of(encoder) or train.size
    chain = ["crop", "jitter", "grey", "flip", "blur"]
    if isinstance(encoder, Run) and "blur" not in encoder.settings.transformations:
        chain.remove("blur")
    augmentation = Augmentation(chain)

    def two_views(pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        first, second = (augmentation.sample(len(pixels), size, generator) for _ in range(2))
        delta = torch.cat([*relative_labels(first, second, ("crop", "jitter"), size).values()], 1)
        return augmentation.apply(pixels, first), augmentation.apply(pixels, second), delta

    def one_change(pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        pairs = sample_pairs(pixels, generator)
        return pairs.before, pairs.after, pairs.types

    def examples(make: Callable[[Tensor], tuple[Tensor, ...]], of: Images, times: int) -> Examples:
        inputs, truths = [], []
        for _ in range(times):
            for *views, truth in map(make, float_batches(of, size, device_of(encoder))):
                both = [encode(encoder, view).float() for view in views]
                inputs.append(torch.cat(both, dim=1))
                truths.append(truth)
        return torch.cat(inputs), torch.cat(truths).to(inputs[0].device)

    probe = _fit(examples(two_views, train, rounds), 8, F.mse_loss, epochs, generator)
    inputs, delta = examples(two_views, test, 2)
    scores: dict[str, float] = {}
    for suffix, errors in {"": probe(inputs) - delta, ", zero": delta}.items():
        scores["crop" + suffix] = errors[:, :4].square().mean().item()
        scores["colour" + suffix] = errors[:, 4:].square().mean().item()
        scores["all" + suffix] = errors.square().mean().item()

    known = examples(one_change, train, rounds)
    probe = _fit(known, len(TYPES), F.cross_entropy, epochs, generator)
    inputs, types = examples(one_change, test, 2)
    scores["type"] = (probe(inputs).argmax(1) == types).float().mean().item()
    return pd.Series(scores)


@torch.enable_grad()
def _fit(
    examples: Examples, outputs: int, loss: Callable[..., Tensor], epochs: int, generator: Generator
) -> nn.Module:
    inputs, truth = examples
    hidden = min(512, inputs.shape[1])
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(generator.get_state())
        probe = mlp(inputs.shape[1], (hidden, hidden, outputs))
    # Standardising is fair to untrained encoders, whose features barely vary about their mean.
    floor = 1e-3 * inputs.var(0).mean().item() + 1e-20
    probe.insert(0, nn.BatchNorm1d(inputs.shape[1], floor, momentum=None, affine=False))
    optimizer = adam(probe.to(inputs.device))
    for _ in range(epochs):
        order = torch.randperm(len(inputs), generator=generator).to(inputs.device)
        for rows in order.tensor_split(max(1, len(order) // _BATCH)):
            optimizer.zero_grad()
            loss(probe(inputs[rows]), truth[rows]).backward()
            optimizer.step()
    return probe.eval().requires_grad_(False)
