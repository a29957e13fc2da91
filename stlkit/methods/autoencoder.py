"""The plain autoencoder whose invariances the ABCD paper studies (its §3.2)."""

from torch import Tensor, nn
from torch.nn import functional as F

from stlkit.losses.stl import Terms
from stlkit.methods import recipes
from stlkit.methods.method import Batch, Method
from stlkit.networks.backbones import encoder_option
from stlkit.networks.decoders import DCGANDecoder, DCGANEncoder, LordGenerator
from stlkit.networks.encoders import code_encoder, lord_encoder
from stlkit.support.settings import whole, widths


class Autoencoder(Method):
    """With the encoder "dcgan" its decoder is DCGAN's too, and with any other it is LORD's."""

    options = {
        "encoder": encoder_option("lord", "dcgan"),
        "content_width": whole(128),
        "decoder": widths(256, 256, 256, 256, 256, 64),
    }
    recipe = recipes.AUTOENCODER
    two_views = False

    def build_encoder(self) -> nn.Module:
        settings = self.settings
        if settings.encoder == "dcgan":  # a Gaussian's mean is a plain linear output
            return DCGANEncoder(settings.size, settings.decoder, settings.content_width, True)
        if settings.encoder == "lord":
            return lord_encoder(settings.size, settings.content_width, settings.decoder)
        return code_encoder(settings.as_given("encoder"), settings.size, settings.content_width)

    def build(self) -> None:
        settings = self.settings
        sizes = settings.size, settings.decoder, settings.content_width
        self.decoder: DCGANDecoder | LordGenerator
        if settings.encoder == "dcgan":
            self.decoder = DCGANDecoder(*sizes, skips=False)
            return
        self.decoder = LordGenerator(*sizes, domain_width=0)
        # Ten layers with no norm: at PyTorch's default scale, the image fades out on its way.
        unnormed = list(self.encoder.modules()) if settings.encoder == "lord" else []
        for layer in (*unnormed, *self.decoder.start):
            if isinstance(layer, nn.Linear | nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, a=0.01)

    def reconstruct(self, pixels: Tensor) -> Tensor:
        return self.decoder(self.encoder(pixels))

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        (x,) = batch.views
        code = self.encoder(x)
        error = F.mse_loss(self.decoder(code).float(), x)
        # The codes are not directions: an offset that all share is no collapse.
        return {"loss": error, "reconstruction": error}, code - code.mean(0)
