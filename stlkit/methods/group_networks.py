"""The preset "group": codes and maps φ that obey the laws of a group action by construction."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stlkit.losses import full_precision
from stlkit.networks.encoders import FeatureEncoder
from stlkit.networks.mlp import mlp
from stlkit.support.devices import laid_out

_FILTERS = 32


class AntisymmetricCode(nn.Module):
    """u = h(y₁, y₂) − h(y₂, y₁): no change has the code 0, and the way back has the code −u."""

    def __init__(self, moved: int, layers: Sequence[int]) -> None:
        super().__init__()
        self.moved, self.h = moved, mlp(2 * moved, layers)

    def forward(self, both: Tensor) -> Tensor:
        y1, y2 = (view[:, -self.moved :] for view in both.chunk(2, dim=1))
        there, back = self.h(torch.cat([torch.cat([y1, y2], 1), torch.cat([y2, y1], 1)])).chunk(2)
        return there - back


class DifferenceCode(nn.Module):
    """u = c(y₂) − c(y₁). Besides being antisymmetric, the codes along a path add up."""

    def __init__(self, moved: int, layers: Sequence[int]) -> None:
        super().__init__()
        self.moved, self.c = moved, mlp(moved, layers)

    def forward(self, both: Tensor) -> Tensor:
        before, after = self.c(torch.cat(both.chunk(2, dim=1))[:, -self.moved :]).chunk(2)
        return after - before


class Action(nn.Module):
    """φ(u, y), which moves the last `moved` features and leaves the others alone."""

    def __init__(self, code_width: int, width: int, moved: int) -> None:
        super().__init__()
        self.widths, self.moved = (code_width, width), moved

    def forward(self, code: Tensor, features: Tensor) -> Tensor:
        still, part = features.split([self.widths[1] - self.moved, self.moved], dim=-1)
        return torch.cat([still.float(), self.act(code, part)], dim=-1)

    def act(self, code: Tensor, part: Tensor) -> Tensor:
        """φ on the part that moves. The leading axes of the two broadcast."""
        raise NotImplementedError


class Rotations(Action):
    """Turns each plane of features by an angle, and shifts the last `shifted` features.

    Angles and shifts are linear in the code, so φ(u) φ(v) = φ(u + v) exactly.
    """

    def __init__(self, code_width: int, width: int, moved: int, shifted: int) -> None:
        super().__init__(code_width, width, moved)
        self.planes = (moved - shifted) // 2
        self.amounts = nn.Linear(code_width, moved - self.planes, bias=False)

    def act(self, code: Tensor, part: Tensor) -> Tensor:
        planes = self.planes
        with full_precision(code):
            amounts = self.amounts(code.float())
            angle, shift = amounts[..., :planes], amounts[..., planes:]
            x, y, rest = part.float().tensor_split([planes, 2 * planes], dim=-1)
            cos, sin = angle.cos(), angle.sin()
            return torch.cat([cos * x - sin * y, sin * x + cos * y, rest + shift], dim=-1)


class Cayley(Action):
    """φ(u, y) = (I − G/2)⁻¹ (I + G/2) y, where G = Σₖ uₖ Gₖ sums learnt antisymmetric generators.

    This is exp(G) to second order. φ(0) is the identity and φ(−u) undoes φ(u), but φ(u) φ(v) is
    in general not φ(u + v).
    """

    def __init__(self, code_width: int, width: int, moved: int) -> None:
        super().__init__(code_width, width, moved)
        self.generators = nn.Parameter(
            torch.randn(code_width, moved, moved) * (code_width * moved) ** -0.5 / 2
        )

    def act(self, code: Tensor, part: Tensor) -> Tensor:
        with full_precision(code):
            total = torch.tensordot(code.float(), self.generators - self.generators.mT, dims=1)
            identity = torch.eye(self.moved, device=code.device)
            # It is never singular, and `solve` would wait for the GPU to check that.
            matrix, _ = torch.linalg.solve_ex(identity - total / 2, identity + total / 2)
            return torch.einsum("...ij,...j->...i", matrix, part.float())


class FilterEnergies(nn.Module):
    """The logarithms of the mean and the largest response of learnt colour and edge filters.

    Brightness, contrast and saturation multiply such responses, and so shift their logarithms by
    about the same amount in every image.
    """

    width = 4 * _FILTERS

    def __init__(self, size: int) -> None:
        super().__init__()
        self.shrink = nn.AvgPool2d(max(1, size // 16))
        self.colours = nn.Conv2d(3, _FILTERS, 2, stride=2)
        self.edges = nn.Conv2d(3, _FILTERS, 4, stride=2, padding=1, bias=False)
        with torch.no_grad():  # half of the colour filters start blind to grey, and edges to flat
            colours = self.colours.weight.mean((2, 3), keepdim=True)
            colours[: _FILTERS // 2] -= colours[: _FILTERS // 2].mean(1, keepdim=True)
            self.colours.weight.copy_(colours)
            self.get_parameter("colours.bias")[: _FILTERS // 2] = 0
            self.edges.weight -= self.edges.weight.mean((2, 3), keepdim=True)

    def forward(self, pixels: Tensor) -> Tensor:
        small = laid_out(self.shrink(pixels))
        maps = [self.colours(small).relu(), self.edges(small).relu()]
        pooled = [each for found in maps for each in (found.mean((2, 3)), found.amax((2, 3)))]
        return (torch.cat(pooled, dim=1) + 0.01).log()


class PartedEncoder(FeatureEncoder):
    """The backbone's features, followed by `moved` more that learn to be equivariant.

    These are computed from the backbone's, or with `filters` from `FilterEnergies`.
    """

    def __init__(
        self, encoder: str | nn.Module, size: int, pretrained: bool, share: float, filters: bool
    ) -> None:
        super().__init__(encoder, size, pretrained)
        self.moved = max(2, 2 * round(share * self.width / 2))
        self.filters = FilterEnergies(size) if filters else None
        inputs = FilterEnergies.width if filters else self.width
        self.head = nn.Sequential(nn.BatchNorm1d(inputs), mlp(inputs, (256, self.moved)))
        self.width += self.moved

    def forward(self, pixels: Tensor) -> Tensor:
        features = super().forward(pixels)
        source = self.filters(pixels) if self.filters else features
        return torch.cat([features, self.head(source)], dim=1)
