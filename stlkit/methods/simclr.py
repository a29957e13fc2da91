"""SimCLR (Chen et al., 2020): two views of an image should have the same embedding."""

from torch import Tensor

from stlkit.data.images import Summary
from stlkit.methods.base import Batch, Method, Terms
from stlkit.methods.contrast import contrast
from stlkit.networks import mlp
from stlkit.settings import Settings


class SimCLR(Method):
    def __init__(self, settings: Settings, data: Summary) -> None:
        super().__init__(settings, data)
        self.g_inv = mlp(self.encoder.width, settings.projector)

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        y1, y2 = (self.encoder(view) for view in batch.views)
        inv = contrast(self.g_inv(y1), self.g_inv(y2), self.settings.temperature)
        return {"loss": self.settings.inv_weight * inv, "inv": inv}, y1
