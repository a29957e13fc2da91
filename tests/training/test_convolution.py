import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from stlkit.networks.encoders import FeatureEncoder
from stlkit.training.cpu import Conv3x3, use_short_convolutions


def value_and_gradients(network, maps):
    result = network(maps)
    weights = torch.arange(result.numel()).sin().view(result.shape)
    return result, *torch.autograd.grad((result * weights).sum(), [maps, *network.parameters()])


@pytest.mark.parametrize("dtype, tolerance", [(torch.double, 1e-12), (torch.float, 3e-5)])
@pytest.mark.parametrize("shape", [(side, side) for side in range(1, 8)] + [(3, 5)])
def test_it_equals_the_direct_convolution(shape, dtype, tolerance):
    layer = Conv3x3(5, 7, 3, padding=1, bias=False).to(dtype)
    plain = nn.Conv2d(5, 7, 3, padding=1, bias=False)
    plain.weight = layer.weight
    maps = torch.randn(32, 5, *shape, dtype=dtype, requires_grad=True)
    short, direct = value_and_gradients(layer, maps), value_and_gradients(plain, maps)
    for ours, theirs in zip(short, direct):
        assert (ours - theirs).norm() <= tolerance * theirs.norm()


@pytest.mark.parametrize("side", [1, 2, 4, 6])
def test_in_16_bits_it_loses_no_more_than_their_rounding(side):
    layer = Conv3x3(5, 7, 3, padding=1, bias=False)
    maps = torch.randn(32, 5, side, side, requires_grad=True)
    exact = value_and_gradients(layer, maps)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = value_and_gradients(layer, maps)
    for ours, theirs in zip(rounded, exact):
        assert 0 < (ours - theirs).norm() <= 0.01 * theirs.norm()


@pytest.mark.parametrize("name", ["small", "resnet18"])
def test_encoders_get_the_same_features_from_less_arithmetic(name):
    encoder, pixels, results = FeatureEncoder(name), torch.rand(32, 3, 32, 32), []
    for layer in encoder.modules():
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.ones_(layer.weight)  # or a ResNet's branches would start at zero
    for _ in range(2):
        with FlopCounterMode(display=False) as counter:
            results.append((encoder(pixels), counter.get_total_flops()))
        use_short_convolutions(encoder)
    (direct, more), (short, fewer) = results
    assert (short - direct).norm() < 1e-4 * direct.norm()
    assert fewer < 0.9 * more
