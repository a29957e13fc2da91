"""Features from a run, or from any function of images."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from stlkit.data import Images
from stlkit.data.batches import float_batches
from stlkit.errors import InputError
from stlkit.training import Run

Encoder = Run | Callable[[Tensor], Tensor]


@torch.no_grad()
def features_of(encoder: Encoder, images: Images | Tensor) -> np.ndarray:
    encode = encoder.encode if isinstance(encoder, Run) else encoder
    features = torch.cat([torch.as_tensor(encode(batch)).cpu() for batch in float_batches(images)])
    if features.ndim != 2 or len(features) != len(images) or not features.isfinite().all():
        raise InputError(
            f"The encoder must return one finite vector per image; for {len(images)} images it "
            f"gave shape {tuple(features.shape)} and {(~features.isfinite()).sum()} NaN or inf."
        )
    return features.double().numpy()
