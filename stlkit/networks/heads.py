"""Networks that act on features: projectors, the transformation encoder and φ."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def mlp(inputs: int, widths: Sequence[int]) -> nn.Sequential:
    """Linear layers without biases, with batch norm and ReLU after all but the last."""
    layers: list[nn.Module] = []
    for width in widths:
        layers += [nn.Linear(inputs, width, bias=False), nn.BatchNorm1d(width), nn.ReLU(True)]
        inputs = width
    return nn.Sequential(*layers[:-2])


class Hypernetwork(nn.Module):
    """φ(u, y) = Σₖ uₖ Wₖ y: a code u chooses the linear map that moves the features y."""

    def __init__(self, code_width: int, feature_width: int) -> None:
        super().__init__()
        # weight[:, :, k] is Wₖ. It starts as nn.Linear(code_width, feature_width²) would.
        bound = code_width**-0.5
        shape = (feature_width, feature_width, code_width)
        self.weight = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))

    def forward(self, code: Tensor, features: Tensor) -> Tensor:
        # One product with y ⊗ u stores d·k numbers per image, where its own matrix has d·d.
        outer = features[:, :, None] * code[:, None, :]
        return nn.functional.linear(outer.flatten(1), self.weight.flatten(1))
