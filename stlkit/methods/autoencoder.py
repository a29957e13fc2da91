"""The plain autoencoder whose invariances the ABCD paper studies (its §3.2)."""

from torch import Tensor, nn
from torch.nn import functional as F

from stlkit.data.images import Summary
from stlkit.methods.base import Batch, Terms
from stlkit.methods.generative import Generative
from stlkit.networks.content import CodeEncoder, lord_encoder
from stlkit.networks.generator import Generator
from stlkit.settings import Settings


class Autoencoder(Generative):
    def __init__(self, settings: Settings, data: Summary) -> None:
        super().__init__(settings, data)
        self.decoder = Generator(settings.size, settings.decoder, settings.content_width, 0)
        # Ten layers with no norm: at PyTorch's default scale, the image fades out on its way.
        for layer in (*self.encoder.modules(), *self.decoder.start):
            if isinstance(layer, nn.Linear | nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, a=0.01)

    def build_encoder(self) -> CodeEncoder:
        return lord_encoder(self.settings.size, self.settings.content_width, self.settings.decoder)

    def reconstruct(self, pixels: Tensor) -> Tensor:
        return self.decoder(self.encoder(pixels))

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        (x,) = batch.views
        code = self.encoder(x)
        error = F.mse_loss(self.decoder(code).float(), x)
        # The codes are not directions: an offset that all share is no collapse.
        return {"loss": error, "reconstruction": error}, code - code.mean(0)
