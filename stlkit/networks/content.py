"""Encoders that end in a short code: E in the ABCD paper."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stlkit.errors import InputError
from stlkit.networks.convolution import use_short_convolutions
from stlkit.networks.encoders import CONVOLUTIONS, convolutions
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
    """Maps float images in [0, 1], as they are, to (N, width) codes; with `unit`, of length 1."""

    def __init__(self, backbone: nn.Module, width: int, unit: bool = False) -> None:
        super().__init__()
        self.backbone, self.width, self.unit = backbone, width, unit
        use_short_convolutions(backbone)

    def forward(self, pixels: Tensor) -> Tensor:
        code = self.backbone(pixels.contiguous(memory_format=torch.channels_last))
        return F.normalize(code.float(), dim=1) if self.unit else code

    def start_from_imagenet(self, name: str) -> None:
        load_imagenet_weights(self.backbone, name, "pretrained=False")


def code_encoder(name: str, size: int, width: int, unit: bool = False) -> CodeEncoder:
    """A ResNet, or a small encoder. That one is not pooled, since pose is where things are."""
    if name not in CONVOLUTIONS:
        from torchvision.models import get_model

        return CodeEncoder(get_model(name, num_classes=width), width, unit)
    layers, channels = convolutions(name)
    for _, stride in CONVOLUTIONS[name]:
        size = -(-size // stride)
    head = nn.Linear(channels * size**2, width)
    return CodeEncoder(nn.Sequential(*layers, nn.Flatten(), head), width, unit)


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
    return CodeEncoder(nn.Sequential(*layers), width)
