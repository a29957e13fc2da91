"""The small network from which projectors, predictors and f_T are made."""

from collections.abc import Sequence

from torch import nn


def mlp(inputs: int, widths: Sequence[int]) -> nn.Sequential:
    """Linear layers without biases, with batch norm and ReLU after all but the last."""
    layers: list[nn.Module] = []
    for width in widths:
        layers += [nn.Linear(inputs, width, bias=False), nn.BatchNorm1d(width), nn.ReLU(True)]
        inputs = width
    return nn.Sequential(*layers[:-2])
