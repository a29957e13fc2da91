"""SEN, EquiMod and SIE as the STL paper compares them: its φ and its losses, fed with labels."""

import torch
from torch import Tensor
from torch.nn import functional as F

from stlkit.methods.base import Batch
from stlkit.methods.explicit import Explicit
from stlkit.methods.joint import Pairs
from stlkit.networks import Hypernetwork
from stlkit.transforms.labels import WIDTHS, Drawn, relative_labels


class SEN(Explicit):
    """Park et al., 2022: L_equi alone."""

    def build_heads(self, width: int) -> None:
        self.g_equi = self.projector(width, self.settings.projector)
        self.phi = Hypernetwork(1 + sum(WIDTHS[name] for name in self.settings.labelled), width)

    def describe(self, before: Tensor, after: Tensor, first: Drawn, second: Drawn) -> Tensor:
        return self.label(first, second)

    def label(self, first: Drawn, second: Drawn) -> Tensor:
        delta = relative_labels(first, second, self.settings.labelled, self.settings.size)
        # φ is linear in its code, so without the 1 "no change" would be the zero map.
        return F.pad(torch.cat([*delta.values()], dim=1), (0, 1), value=1)

    def pairs(self, batch: Batch, y1: Tensor, y2: Tensor) -> Pairs:
        first, second = batch.draws
        codes = [self.describe(y1, y2, first, second), self.describe(y2, y1, second, first)]
        return {"equi": self.equi_pair(torch.cat(codes), y1, y2)}


class EquiMod(SEN):
    """Devillers and Lefort, 2022: L_inv and L_equi on the same features."""

    def build_heads(self, width: int) -> None:
        self.g_inv = self.projector(width, self.settings.projector)
        super().build_heads(width)

    def pairs(self, batch: Batch, y1: Tensor, y2: Tensor) -> Pairs:
        return {"inv": (self.g_inv(y1), self.g_inv(y2))} | super().pairs(batch, y1, y2)


class SIE(SEN):
    """Garrido et al., 2023: L_inv on the first half of the features, L_equi on the second."""

    def build_heads(self, width: int) -> None:
        self.g_inv = self.projector(width // 2, self.settings.projector)
        super().build_heads(width // 2)

    def moved(self, features: Tensor) -> Tensor:
        return features.chunk(2, dim=-1)[1]

    def pairs(self, batch: Batch, y1: Tensor, y2: Tensor) -> Pairs:
        z1, z2 = (self.g_inv(y.chunk(2, dim=1)[0]) for y in (y1, y2))
        return {"inv": (z1, z2)} | super().pairs(batch, y1, y2)
