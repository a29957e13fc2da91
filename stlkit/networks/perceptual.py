"""Perceptual distance: how differently a frozen network responds to two images."""

from collections.abc import Callable
from functools import partial

import safetensors.torch
import torch
from torch import Tensor, nn

from stlkit.errors import unknown
from stlkit.networks.encoders import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    MEAN,
    STD,
    FeatureEncoder,
    has_values,
    load_imagenet_weights,
)
from stlkit.support.devices import laid_out
from stlkit.support.storage import SHIPPED_WEIGHTS

# A network's stages, and the mean and the deviation by which its input is standardised.
Stages = tuple[list[nn.Module], tuple[float, ...], tuple[float, ...]]


def _vgg16() -> Stages:
    from torchvision.models import vgg

    features = vgg.make_layers(vgg.cfgs["D"])
    load_imagenet_weights(nn.ModuleDict({"features": features}), "vgg16", "distance='resnet18'")
    ends = (0, 4, 9, 14, 23, 31)  # conv1_2, conv2_2, conv3_2 and conv4_3 after ReLU, and pool5
    return [features[start:end] for start, end in zip(ends, ends[1:])], (0, 0, 0), (1, 1, 1)


def _resnet18() -> Stages:
    from torchvision.models import resnet18

    net = resnet18()
    load_imagenet_weights(net, "resnet18", "distance='simclr'")
    stem = nn.Sequential(net.conv1, net.bn1, net.relu)
    first = nn.Sequential(net.maxpool, net.layer1)
    stages = [stem, first, net.layer2, net.layer3, net.layer4]
    return stages, IMAGENET_MEAN, IMAGENET_STD


def _shipped(name: str) -> Stages:
    encoder = FeatureEncoder("small")
    prefix = "weights/encoder."
    if has_values(encoder):
        stored = safetensors.torch.load_file(SHIPPED_WEIGHTS / f"{name}.safetensors")
        encoder.load_state_dict({name: stored[prefix + name] for name in encoder.state_dict()})
    layers = list(encoder.backbone.children())
    return [nn.Sequential(*layers[start : start + 3]) for start in range(0, 15, 3)], MEAN, STD


_NETWORKS: dict[str, Callable[[], Stages]] = {
    "vgg16": _vgg16,
    "resnet18": _resnet18,
    **{name: partial(_shipped, name) for name in ("simclr", "stl")},
}


def _freeze(network: nn.Module) -> None:
    """Fold batch norm into the convolutions, and hold every weight as a buffer that is not saved.

    The weights then follow a method to its device, and stay out of its optimisers and checkpoints.
    """
    for parent in list(network.modules()):
        children = list(parent.named_children())
        for (name, layer), (next_name, norm) in zip(children, children[1:]):
            if isinstance(layer, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                parent.add_module(name, nn.utils.fuse_conv_bn_eval(layer, norm))
                parent.add_module(next_name, nn.Identity())
    for layer in network.modules():
        own = [*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)]
        for name, tensor in own:
            delattr(layer, name)
            layer.register_buffer(name, tensor.detach(), persistent=False)


class Perceptual(nn.Module):
    """The mean absolute difference of the pixels, plus that of five layers of a frozen network.

    Call it on two batches of float images in [0, 1] for the distance of each pair, of shape (N,).

    Args:
        name: ``"vgg16"`` or ``"resnet18"``, whose ImageNet weights are downloaded, or
            ``"simclr"`` or ``"stl"``, small encoders that ship with the package.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        if name not in _NETWORKS:
            raise unknown("distance", name, _NETWORKS)
        with torch.random.fork_rng(devices=[]):
            stages, mean, std = _NETWORKS[name]()
        self.stages = nn.ModuleList(stages)
        self.register_buffer("mean", torch.tensor(mean).float().view(3, 1, 1))
        self.register_buffer("std", torch.tensor(std).float().view(3, 1, 1))
        _freeze(self.eval())

    def train(self, mode: bool = True) -> "Perceptual":
        return super().train(False)

    def responses(self, pixels: Tensor) -> list[Tensor]:
        """The pixels and the five layers, for `between`."""
        layers = [pixels]
        maps = laid_out((pixels - self.mean) / self.std)
        for stage in self.stages:
            maps = stage(maps)
            layers.append(maps)
        return layers

    @staticmethod
    def between(first: list[Tensor], second: list[Tensor]) -> Tensor:
        """The distances from `responses`, so that those of an image can be used again."""
        gaps = [(a - b).abs().mean((1, 2, 3), dtype=torch.float32) for a, b in zip(first, second)]
        return torch.stack(gaps).sum(0)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return self.between(self.responses(first), self.responses(second))
