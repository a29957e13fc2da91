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

    @property
    def widths(self) -> tuple[int, int]:
        """Of the code, and of the features."""
        return self.weight.shape[2], self.weight.shape[0]

    def basis(self) -> Tensor:
        """The matrices Wₖ, as (d, d, k)."""
        return self.weight


class LowRankHypernetwork(nn.Module):
    """φ(u, y) = y + B (A y ⊙ C u): all maps share a few directions, and the code weighs them."""

    def __init__(self, code_width: int, feature_width: int, rank: int) -> None:
        super().__init__()
        self.widths = (code_width, feature_width)
        self.A = nn.Linear(feature_width, rank, bias=False)
        self.B = nn.Linear(rank, feature_width, bias=False)
        self.C = nn.Linear(code_width, rank, bias=False)

    def forward(self, code: Tensor, features: Tensor) -> Tensor:
        return features + self.B(self.A(features) * self.C(code))

    def basis(self) -> Tensor:
        """The matrices Wₖ that are added to the identity, as (d, d, k)."""
        return torch.einsum("ir,rj,rk->ijk", self.B.weight, self.A.weight, self.C.weight)
