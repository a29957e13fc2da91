"""Features that need no training on our images: the baselines of every comparison of retrieval."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from skimage.feature import hog
from torch import Tensor
from torch.nn import functional as F

from stlkit.evaluation import ContentCodes
from stlkit.networks import Perceptual

_SECOND_STAGE = 3  # of a ResNet-18, among the layers of a perceptual distance


def gradient_histograms(pixels: Tensor) -> Tensor:
    """HOG: for each of 8 × 8 cells, how much edge it has in each of nine directions.

    The cells are normalised together, since small blocks would magnify an empty background.
    """
    cell = (pixels.shape[-1] // 8,) * 2
    rows = [
        hog(image, pixels_per_cell=cell, cells_per_block=(8, 8), channel_axis=0)
        for image in pixels.numpy()
    ]
    return torch.from_numpy(np.stack(rows)).float()


@torch.no_grad()
def imagenet_maps(pixels: Tensor) -> Tensor:
    """An ImageNet ResNet-18's second stage at 64 px. It is not pooled, so it keeps the layout."""
    network, maps = Perceptual("resnet18"), []
    network.stages = network.stages[:_SECOND_STAGE]
    for batch in pixels.split(256):
        enlarged = F.interpolate(batch, size=64, mode="bilinear")
        maps.append(network.responses(enlarged)[-1].flatten(1))
    return torch.cat(maps)


def centred(features: Tensor) -> Tensor:
    return features - features.mean(0)


def whitened(features: Tensor) -> Tensor:
    """Shrink the directions in which the rows vary more than in the average one."""
    features = centred(features)
    energies, axes = torch.linalg.eigh((features @ features.T).double())
    scales = (energies.clamp(min=0) + energies.mean() + 1e-12).rsqrt()
    return (axes * scales @ axes.T).float() @ features


def baseline_codes(
    like: ContentCodes, pixels: Tensor, pretrained: bool
) -> Iterator[tuple[str, ContentCodes]]:
    """Each baseline's codes for float `pixels`, which are the images of the rows of `like`."""
    yield "pixels", replace(like, vectors=F.normalize(pixels.flatten(1)))
    kinds = {"pixels": lambda pixels: pixels.flatten(1), "HOG": gradient_histograms}
    if pretrained:
        kinds["ImageNet maps"] = imagenet_maps
    for kind, extract in kinds.items():
        features = extract(pixels)
        for adjust in (centred, whitened):
            vectors = torch.empty_like(features)
            for domain in np.unique(like.domains):
                vectors[like.domains == domain] = adjust(features[like.domains == domain])
            yield f"{kind}, {adjust.__name__}", replace(like, vectors=F.normalize(vectors))
