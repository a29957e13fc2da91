"""Encoders that end in a short code: E in the ABCD paper."""

import math
from collections import OrderedDict
from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from stlkit.devices import laid_out
from stlkit.errors import InputError
from stlkit.networks.backbones import is_foreign
from stlkit.networks.encoders import CONVOLUTIONS, Encoder, convolutions
from stlkit.networks.pretrained import load_imagenet_weights


def coarsest_side(size: int, halvings: int) -> int:
    if size % 2**halvings:
        raise InputError(
            f"This decoder doubles its map {halvings} times, so size must be a multiple of "
            f"{2**halvings}; got {size}. Pass a shorter decoder, or another size; a generator "
            "has that of its ABCD run."
        )
    return size // 2**halvings


class CodeEncoder(nn.Module):
    """Maps float images in [0, 1], as they are, to (N, width) codes; with `unit`, of length 1.

    The backbone may have more outputs than that, such as a Gaussian's variances after its means.
    """

    def __init__(self, name: str, backbone: nn.Module, width: int, unit: bool = False) -> None:
        super().__init__()
        self.name, self.backbone, self.width, self.unit = name, backbone, width, unit

    def outputs(self, pixels: Tensor) -> Tensor:
        return self.backbone(pixels if is_foreign(self.name) else laid_out(pixels))

    def forward(self, pixels: Tensor) -> Tensor:
        code = self.outputs(pixels)[:, : self.width]
        return F.normalize(code.float(), dim=1) if self.unit else code

    def load_pretrained(self) -> None:
        if isinstance(features := getattr(self.backbone, "features", None), Encoder):
            features.load_pretrained()
        else:
            load_imagenet_weights(self.backbone, self.name, "pretrained=False")


def code_encoder(
    name: str, size: int, width: int, unit: bool = False, gaussian: bool = False
) -> CodeEncoder:
    """An encoder with a linear layer on top. A small one is not pooled, to keep the pose."""
    outputs = 2 * width if gaussian else width
    backbone: nn.Module
    if is_foreign(name):
        features = Encoder(name, size)
        backbone = nn.Sequential(
            OrderedDict(features=features, fc=nn.Linear(features.width, outputs))
        )
    elif name in CONVOLUTIONS:
        layers, channels = convolutions(name)
        for _, stride in CONVOLUTIONS[name]:
            size = math.ceil(size / stride)
        backbone = nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels * size**2, outputs))
    else:
        from torchvision.models import get_model

        backbone = get_model(name, num_classes=outputs)
    return CodeEncoder(name, backbone, width, unit)


def lord_encoder(size: int, width: int, decoder: Sequence[int]) -> CodeEncoder:
    """LORD's own encoder, as wide and as deep as the `Generator` with these channels."""
    halvings = len(decoder) - 2
    channels = [max(4, decoder[0] >> max(0, 2 - depth)) for depth in range(halvings + 1)]
    layers: list[nn.Module] = [nn.Conv2d(3, channels[0], 7, padding=3), nn.LeakyReLU(inplace=True)]
    for inputs, outputs in zip(channels, channels[1:]):
        layers += [nn.Conv2d(inputs, outputs, 4, 2, 1), nn.LeakyReLU(inplace=True)]
    flat = channels[-1] * coarsest_side(size, halvings) ** 2
    layers += [nn.Flatten(), nn.Linear(flat, 256), nn.LeakyReLU()]
    layers += [nn.Linear(256, 256), nn.LeakyReLU(), nn.Linear(256, width)]
    return CodeEncoder("lord", nn.Sequential(*layers), width)
