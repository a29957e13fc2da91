"""How much of a transformation survives an autoencoder (the ABCD paper's §3.2)."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stlkit.data import Images
from stlkit.errors import InputError
from stlkit.evaluation.features import Encoder, batches_for, device_of
from stlkit.networks import Perceptual
from stlkit.networks.modes import evaluating
from stlkit.support.devices import stream
from stlkit.training import Run
from stlkit.transforms import STUDIED, OneOf

_RESAMPLES = 1000
NO_CHANGE = 0.005  # a distance of this order is rounding, such as more saturation on grey


@torch.no_grad()
def measure_invariance(
    run: Encoder, images: Images | Tensor, distance: str = "simclr", *, seed: int = 0
) -> pd.DataFrame:
    """Apply each of the 13 transformations t to each image x, and compare the reconstructions.

    Args:
        run: An autoencoder, A: a run, or any function from float images in [0, 1] to such images.
        images: Images that it was not trained on.
        distance: The network of the `Perceptual` distance, P.
        seed: Decides the transformations' parameters and the resampling.

    Returns:
        A row for each transformation. ``f_unnorm`` is the mean of P(Ax, Atx), and ``f_norm`` is
        that over the mean of P(x, tx); it is missing if t leaves these images as they are. Both
        have a 95% bootstrap interval over the images, in columns that end in ``_low`` and
        ``_high``. ``distance`` names P.
    """
    if len(images) < 2:
        raise InputError(f"The study needs two images or more; got {len(images)}.")
    if isinstance(run, Run):
        run.reconstruct(torch.empty(0, 3, 8, 8))  # any other method's run is refused here
    redraw: Any = run.model.reconstruct if isinstance(run, Run) else run
    device = device_of(run)
    perceive, generator = Perceptual(distance).to(device), stream(seed, "study")

    def seen(pixels: Tensor) -> list[list[Tensor]]:
        with evaluating():
            redrawn = redraw(pixels).to(device)
        return [perceive.responses(pixels), perceive.responses(redrawn)]

    gaps: dict[str, list[Tensor]] = {name: [] for name in STUDIED}
    for batch in batches_for(run, images):
        for x in batch.split(64):
            clean = seen(x)
            for name in STUDIED:
                one = OneOf([name])
                changed = seen(one.apply(x, one.sample(len(x), x.shape[-1], generator)))
                gaps[name].append(torch.stack([*map(perceive.between, clean, changed)]).cpu())

    # The first "resample" is the sample itself.
    picks = np.random.default_rng(seed).integers(len(images), size=(1 + _RESAMPLES, len(images)))
    picks[0] = np.arange(len(images))
    rows = {}
    for name, parts in gaps.items():
        before, after = torch.cat(parts, dim=1).double().numpy()[:, picks].mean(2)
        ratio = after / np.where(before[0] > NO_CHANGE, before.clip(1e-12), np.nan)
        rows[name] = {**_with_interval("f_norm", ratio), **_with_interval("f_unnorm", after)}
    return pd.DataFrame(rows).T.rename_axis("transformation").assign(distance=distance)


def _with_interval(name: str, values: np.ndarray) -> dict[str, float]:
    low, high = np.quantile(values[1:], [0.025, 0.975])
    return {name: values[0], f"{name}_low": low, f"{name}_high": high}


def rank_agreement(ours: pd.DataFrame, printed: pd.DataFrame) -> pd.Series:
    """Spearman's ρ, for both scores, between `measure_invariance` and one of the paper's tables."""
    printed = printed.set_axis(STUDIED)
    names = ("f_norm", "f_unnorm")
    return pd.Series(
        {name: ours[name].astype(float).corr(printed[name], "spearman") for name in names}
    )
