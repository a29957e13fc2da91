"""Image encoders: f in the STL paper, and E, which ends in a short code, in the ABCD paper."""

import math
from collections import OrderedDict
from collections.abc import Sequence

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stlkit.errors import InputError
from stlkit.networks.backbones import (
    MODULE,
    TIMM,
    Backbone,
    encoder_name,
    foreign_backbone,
    is_foreign,
    timm_model,
)
from stlkit.support.devices import laid_out
from stlkit.support.storage import data_folder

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


def _backbone(encoder: str | nn.Module, size: int, pretrained: bool) -> Backbone:
    name = encoder_name(encoder)
    if is_foreign(name):
        return foreign_backbone(encoder, size)
    if name in CONVOLUTIONS:
        layers, width = convolutions(name)
        pooled = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
        return Backbone(pooled, width, MEAN, STD)

    from torchvision.models import get_model  # slow to import, and the small encoders need none

    resnet = get_model(name, zero_init_residual=True)
    width = resnet.get_submodule("fc").in_features
    resnet.fc = nn.Identity()
    mean, std = (IMAGENET_MEAN, IMAGENET_STD) if pretrained else (MEAN, STD)
    return Backbone(resnet, width, mean, std)


def _is_frozen(part: nn.Module) -> bool:
    return {weight.requires_grad for weight in part.parameters()} == {False}


class FeatureEncoder(nn.Module):
    """Maps float images in [0, 1] to (N, width) features; it standardises them itself."""

    mean: Tensor
    std: Tensor

    def __init__(self, encoder: str | nn.Module, size: int = 32, pretrained: bool = False) -> None:
        super().__init__()
        self.name, self.size = encoder_name(encoder), size
        self.backbone, self.width, mean, std = _backbone(encoder, size, pretrained)
        self.register_buffer("mean", torch.tensor(mean).float().view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).float().view(3, 1, 1), persistent=False)
        self.frozen = [name for name, part in self.backbone.named_modules() if _is_frozen(part)]

    def train(self, mode: bool = True) -> "FeatureEncoder":
        """What a reader has frozen keeps its batch statistics, too."""
        super().train(mode)
        for name in self.frozen:
            self.backbone.get_submodule(name).eval()
        return self

    def forward(self, pixels: Tensor) -> Tensor:
        if self.name.startswith(MODULE):  # it gets what PyTorch code usually gets
            return self.backbone(pixels.contiguous())
        return self.backbone(laid_out((pixels - self.mean) / self.std))

    def load_pretrained(self) -> None:
        """What `pretrained=True` does. A reader's own module has brought its weights along."""
        if self.name.startswith(TIMM) and has_values(self.backbone):
            pretrained = timm_model(self.name, self.size, pretrained=True)
            self.backbone.load_state_dict(pretrained.state_dict())
        elif not is_foreign(self.name):
            load_imagenet_weights(self.backbone, self.name, "pretrained=False")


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
        if isinstance(features := getattr(self.backbone, "features", None), FeatureEncoder):
            features.load_pretrained()
        else:
            load_imagenet_weights(self.backbone, self.name, "pretrained=False")


def code_encoder(
    encoder: str | nn.Module, size: int, width: int, unit: bool = False, gaussian: bool = False
) -> CodeEncoder:
    """An encoder with a linear layer on top. A small one is not pooled, to keep the pose."""
    name = encoder_name(encoder)
    outputs = 2 * width if gaussian else width
    backbone: nn.Module
    if is_foreign(name):
        features = FeatureEncoder(encoder, size)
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
    """LORD's own encoder, as wide and as deep as the `LordGenerator` with these channels."""
    halvings = len(decoder) - 2
    channels = [max(4, decoder[0] >> max(0, 2 - depth)) for depth in range(halvings + 1)]
    layers: list[nn.Module] = [nn.Conv2d(3, channels[0], 7, padding=3), nn.LeakyReLU(inplace=True)]
    for inputs, outputs in zip(channels, channels[1:]):
        layers += [nn.Conv2d(inputs, outputs, 4, 2, 1), nn.LeakyReLU(inplace=True)]
    flat = channels[-1] * coarsest_side(size, halvings) ** 2
    layers += [nn.Flatten(), nn.Linear(flat, 256), nn.LeakyReLU()]
    layers += [nn.Linear(256, 256), nn.LeakyReLU(), nn.Linear(256, width)]
    return CodeEncoder("lord", nn.Sequential(*layers), width)


IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
_MODELS = {"resnet18": "resnet18.a1_in1k", "resnet50": "resnet50.a1_in1k", "vgg16": "vgg16.tv_in1k"}


def has_values(network: nn.Module) -> bool:
    """A network on the meta device is only there to be measured, and needs no download."""
    return not any(weight.is_meta for weight in network.parameters())


def load_imagenet_weights(network: nn.Module, name: str, otherwise: str) -> None:
    """Fill all of `network` but its classifier. `otherwise` is the way to do without."""
    if not has_values(network):
        return
    wanted = [key for key in network.state_dict() if not key.startswith("fc.")]
    by_hand = data_folder() / f"{_MODELS[name]}.safetensors"
    try:
        weights = safetensors.torch.load_file(by_hand) if by_hand.exists() else _download(name)
        network.load_state_dict({key: weights[key] for key in wanted}, strict=False)
    except Exception as error:  # the hub's client raises its HTTP library's errors, too
        raise InputError(
            f"Could not get the ImageNet weights of {name}: {str(error)[:200]}\nDownload "
            f"model.safetensors of timm/{_MODELS[name]} from the Hugging Face hub by hand, and "
            f"save it as {by_hand}. Or pass {otherwise}."
        ) from None


def _download(name: str) -> dict[str, Tensor]:
    from huggingface_hub import hf_hub_download

    return safetensors.torch.load_file(
        hf_hub_download(f"timm/{_MODELS[name]}", "model.safetensors")
    )
