"""The networks that draw images: LORD's generator, and DCGAN's pair for DrNet and ML-VAE."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stlkit.errors import InputError
from stlkit.networks.encoders import coarsest_side
from stlkit.support.devices import laid_out


class AdaIN(nn.Module):
    """Standardise each channel of each image, then scale and shift it as the domain says."""

    def __init__(self, channels: int, domain_width: int) -> None:
        super().__init__()
        self.style = nn.Linear(domain_width, 2 * channels)

    def forward(self, maps: Tensor, domain: Tensor) -> Tensor:
        scale, shift = self.style(domain)[:, :, None, None].chunk(2, dim=1)
        # Group norm, unlike instance norm, keeps the channels last in memory.
        return torch.addcmul(shift, F.group_norm(maps, maps.shape[1]), 1 + scale)


class LordGenerator(nn.Module):
    """Draws an image from a content code and, unless `domain_width` is 0, a domain code.

    `channels` lists the first map, each block that doubles it, and the last 5×5 convolution.
    """

    def __init__(
        self, size: int, channels: Sequence[int], code_width: int, domain_width: int
    ) -> None:
        super().__init__()
        if len(channels) < 3:
            raise InputError(f"decoder needs three numbers of channels or more; got {channels}.")
        *maps, last = channels
        side = coarsest_side(size, len(maps) - 1)
        flat = maps[0] * side**2
        widths = [code_width, max(1, flat // 8), max(1, flat // 4), flat]
        self.start = nn.Sequential()
        for inputs, outputs in zip(widths, widths[1:]):
            self.start.append(nn.Linear(inputs, outputs))
            self.start.append(nn.LeakyReLU())
        self.start.append(nn.Unflatten(1, (maps[0], side, side)))
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Upsample(scale_factor=2), nn.Conv2d(a, b, 3, 1, 1), nn.LeakyReLU(inplace=True)
            )
            for a, b in zip(maps, maps[1:])
        )
        self.norms = nn.ModuleList(
            AdaIN(each, domain_width) if domain_width else nn.BatchNorm2d(each) for each in maps[1:]
        )
        self.finish = nn.Sequential(
            nn.Conv2d(maps[-1], last, 5, padding=2),
            nn.LeakyReLU(inplace=True),
            nn.Conv2d(last, 3, 7, padding=3),
            nn.Sigmoid(),
        )

    def forward(self, code: Tensor, *domain: Tensor) -> Tensor:
        maps = laid_out(self.start(code))
        for block, norm in zip(self.blocks, self.norms):
            maps = norm(block(maps), *domain)
        return self.finish(maps)


def free_codes(count: int, width: int) -> nn.Embedding:
    """A learnt vector for each of `count` images or domains."""
    start = torch.empty(count, width).uniform_(-0.05, 0.05)
    return nn.Embedding.from_pretrained(start, freeze=False)


def _block(layer: nn.Module, channels: int) -> nn.Sequential:
    return nn.Sequential(layer, nn.BatchNorm2d(channels), nn.LeakyReLU(0.2, inplace=True))


class DCGANEncoder(nn.Module):
    """Its code lies in (-1, 1) or, if `gaussian`, is the mean of a Gaussian."""

    def __init__(
        self, size: int, channels: Sequence[int], width: int, gaussian: bool = False
    ) -> None:
        super().__init__()
        self.width = width
        widths = [3, *reversed(channels)]
        blocks = [_block(nn.Conv2d(a, b, 4, 2, 1), b) for a, b in zip(widths, widths[1:])]
        flat = channels[0] * coarsest_side(size, len(channels)) ** 2
        head: list[nn.Module] = [nn.Flatten()]
        if gaussian:
            head += [nn.Linear(flat, 2 * width)]
        else:
            head += [nn.Linear(flat, width), nn.BatchNorm1d(width), nn.Tanh()]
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
        side = coarsest_side(size, len(channels))
        joined = 2 if skips else 1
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
