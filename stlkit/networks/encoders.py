"""Image encoders: f in the paper."""

import torch
from torch import Tensor, nn

from stlkit.networks.convolution import use_short_convolutions

MEAN = (0.43, 0.42, 0.39)
STD = (0.27, 0.26, 0.27)

# Channels and stride of each 3×3 convolution.
CONVOLUTIONS = {
    "tiny": ((8, 2), (16, 2), (32, 2)),
    "small": ((16, 1), (32, 2), (64, 2), (128, 2), (128, 1)),
}


def convolutions(name: str) -> tuple[list[nn.Module], int]:
    """The layers of a small encoder before its pooling, and their last number of channels."""
    layers: list[nn.Module] = []
    width = 3
    for channels, stride in CONVOLUTIONS[name]:
        convolution = nn.Conv2d(width, channels, 3, stride, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]
        width = channels
    return layers, width


def _convolutional(name: str) -> tuple[nn.Module, int]:
    layers, width = convolutions(name)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()), width


def _resnet(name: str) -> tuple[nn.Module, int]:
    from torchvision.models import get_model  # slow to import, and the small encoders need none

    resnet = get_model(name, zero_init_residual=True)
    width = resnet.get_submodule("fc").in_features
    resnet.fc = nn.Identity()
    return resnet, width


class Encoder(nn.Module):
    """Maps float images in [0, 1] to (N, width) features; it standardises them itself."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        self.backbone, self.width = (_convolutional if name in CONVOLUTIONS else _resnet)(name)
        use_short_convolutions(self.backbone)
        self.register_buffer("mean", torch.tensor(MEAN).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(STD).view(3, 1, 1), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        standardised = (pixels - self.mean) / self.std
        return self.backbone(standardised.contiguous(memory_format=torch.channels_last))
