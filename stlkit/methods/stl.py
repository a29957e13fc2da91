"""STL (Yu et al., 2024): learn transformations from pairs of views, without their labels."""

import torch
from torch import Tensor

from stlkit.data.images import Summary
from stlkit.methods.base import Batch, Method, Terms
from stlkit.methods.contrast import contrast
from stlkit.networks import Hypernetwork, mlp
from stlkit.settings import Settings


def partner(rows: Tensor) -> Tensor:
    """Swap rows 0 and 1, 2 and 3, and so on."""
    return rows.unflatten(0, (-1, 2)).flip(1).flatten(0, 1)


class STL(Method):
    aligned = True

    def __init__(self, settings: Settings, data: Summary) -> None:
        super().__init__(settings, data)
        width, code_width = self.encoder.width, settings.code_layers[-1]
        self.g_inv = mlp(width, settings.projector)
        self.g_equi = mlp(width, settings.projector)
        self.g_trans = mlp(code_width, settings.code_projector)
        self.f_T = mlp(2 * width, settings.code_layers)
        self.phi = Hypernetwork(code_width, width)

    def code(self, before: Tensor, after: Tensor) -> Tensor:
        """The transformation code of two views' features (Eq. 5)."""
        return self.f_T(torch.cat([before, after], dim=1))

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        # Each call below is its own batch-norm pass, as in the authors' training.
        settings, tau = self.settings, self.settings.temperature
        y1, y2 = (self.encoder(view) for view in batch.views)
        codes = torch.cat([self.code(y1, y2), self.code(y2, y1)])

        # Eq. 11: the two views of an image agree.
        inv = contrast(self.g_inv(y1), self.g_inv(y2), tau)

        # Eqs. 6 and 12: the partner's code carries each view to the other.
        y2_hat, y1_hat = self.phi(partner(codes), torch.cat([y1, y2])).chunk(2)
        real = torch.cat([self.g_equi(y1), self.g_equi(y2)])
        predicted = torch.cat([self.g_equi(y1_hat), self.g_equi(y2_hat)])
        equi = contrast(real, predicted, tau)

        # Eq. 13: partners have the same code.
        trans = contrast(self.g_trans(codes[0::2]), self.g_trans(codes[1::2]), tau)

        # Eq. 14
        loss = settings.inv_weight * inv + settings.equi_weight * equi
        loss = loss + settings.trans_weight * trans
        return {"loss": loss, "inv": inv, "equi": equi, "trans": trans}, y1
