"""The networks of DrNet and ML-VAE. `channels` runs from the coarsest map to the finest."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stlkit.devices import laid_out
from stlkit.networks.content import coarsest_side


def _block(layer: nn.Module, channels: int) -> nn.Sequential:
    return nn.Sequential(layer, nn.BatchNorm2d(channels), nn.LeakyReLU(0.2, inplace=True))


class DCGANEncoder(nn.Module):
    """Its code lies in (-1, 1) or, if `gaussian`, is the mean of a Gaussian."""

    def __init__(
        self, size: int, channels: Sequence[int], width: int, gaussian: bool = False
    ) -> None:
        super().__init__()
        self.width, widths = width, [3, *reversed(channels)]
        blocks = [_block(nn.Conv2d(a, b, 4, 2, 1), b) for a, b in zip(widths, widths[1:])]
        flat = channels[0] * coarsest_side(size, len(channels)) ** 2
        head: list[nn.Module] = [nn.Flatten(), nn.Linear(flat, width * (1 + gaussian))]
        head += [] if gaussian else [nn.BatchNorm1d(width), nn.Tanh()]
        self.backbone = nn.Sequential(*blocks, nn.Sequential(*head))

    def layers(self, pixels: Tensor) -> list[Tensor]:
        """Each block's map, and last the output: for a Gaussian, means and then log variances."""
        outputs = [laid_out(pixels)]
        for block in self.backbone:
            outputs.append(block(outputs[-1]))
        return outputs[1:]

    def outputs(self, pixels: Tensor) -> Tensor:
        return self.layers(pixels)[-1]

    def forward(self, pixels: Tensor) -> Tensor:
        return self.outputs(pixels)[:, : self.width]


class DCGANDecoder(nn.Module):
    """The encoder's mirror image. With `skips`, each block also sees that encoder's map."""

    def __init__(self, size: int, channels: Sequence[int], width: int, skips: bool) -> None:
        super().__init__()
        side, joined = coarsest_side(size, len(channels)), 1 + skips
        spread = [nn.Linear(width, channels[0] * side**2), nn.Unflatten(1, (-1, side, side))]
        self.start = _block(nn.Sequential(*spread), channels[0])
        pairs = zip(channels, channels[1:])
        blocks = [_block(nn.ConvTranspose2d(joined * a, b, 4, 2, 1), b) for a, b in pairs]
        last = nn.Sequential(nn.ConvTranspose2d(joined * channels[-1], 3, 4, 2, 1), nn.Sigmoid())
        self.blocks = nn.ModuleList([*blocks, last])

    def forward(self, code: Tensor, skips: Sequence[Tensor] = ()) -> Tensor:
        maps = laid_out(self.start(code))
        for depth, block in enumerate(self.blocks, 1):
            maps = block(torch.cat([maps, skips[-depth]], dim=1) if skips else maps)
        return maps
