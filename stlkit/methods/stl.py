"""STL (Yu et al., 2024): learn transformations from pairs of views, without their labels."""

import torch
from torch import Tensor, nn

from stlkit.methods.base import Batch
from stlkit.methods.explicit import Explicit
from stlkit.methods.joint import Pairs
from stlkit.networks import Hypernetwork, mlp
from stlkit.transforms import Augmentation
from stlkit.transforms.labels import WIDTHS, Drawn


def partner(rows: Tensor) -> Tensor:
    """Swap rows 0 and 1, 2 and 3, and so on."""
    return rows.unflatten(0, (-1, 2)).flip(1).flatten(0, 1)


class STL(Explicit):
    aligned = True

    def build_augmentation(self) -> Augmentation:
        names, targets = self.settings.transformations, set(self.settings.targets)
        if "jitter" in targets:  # the authors' training shares grey with it
            targets.add("grey")
        return Augmentation(names, shared=[n for n in names if n in targets or n not in WIDTHS])

    def build_heads(self, width: int) -> None:
        settings, code_width = self.settings, self.settings.code_layers[-1]
        self.g_inv = self.projector(width, settings.projector)
        self.g_equi = self.projector(width, settings.projector)
        self.g_trans = self.projector(code_width, settings.code_projector)
        self.f_T, self.phi = self.build_code_networks(width)

    def build_code_networks(self, width: int) -> tuple[nn.Module, nn.Module]:
        layers = self.settings.code_layers
        return mlp(2 * width, layers), Hypernetwork(layers[-1], width)

    def code(self, before: Tensor, after: Tensor) -> Tensor:
        """The transformation code of two views' features (Eq. 5)."""
        return self.f_T(torch.cat([before, after], dim=1))

    def describe(self, before: Tensor, after: Tensor, first: Drawn, second: Drawn) -> Tensor:
        return self.code(before, after)

    def pairs(self, batch: Batch, y1: Tensor, y2: Tensor) -> Pairs:
        codes = torch.cat([self.code(y1, y2), self.code(y2, y1)])
        return {
            # Eq. 11: the two views of an image agree.
            "inv": (self.g_inv(y1), self.g_inv(y2)),
            # Eq. 12: the partner's code carries each view to the other.
            "equi": self.equi_pair(partner(codes), y1, y2),
            # Eq. 13: partners have the same code.
            "trans": (self.g_trans(codes[0::2]), self.g_trans(codes[1::2])),
        }
