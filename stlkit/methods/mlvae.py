"""ML-VAE (Bouchacourt et al., 2018): a VAE in which the images of a domain share one code."""

import torch
from torch import Generator, Tensor, nn

from stlkit.losses.stl import Terms
from stlkit.methods import recipes
from stlkit.methods.method import Batch, Draws, Method
from stlkit.networks.backbones import encoder_option
from stlkit.networks.decoders import DCGANDecoder, DCGANEncoder
from stlkit.networks.encoders import code_encoder
from stlkit.support.settings import whole, widths


def product_of_gaussians(mean: Tensor, log_variance: Tensor) -> tuple[Tensor, Tensor]:
    """Pool the evidence along dimension 1: precisions add up, and weight the means."""
    return ((-log_variance).softmax(1) * mean).sum(1), -(-log_variance).logsumexp(1)


def _divergence(mean: Tensor, log_variance: Tensor) -> Tensor:
    """KL from the standard normal, summed over everything."""
    return (mean.square() + log_variance.exp() - log_variance - 1).sum() / 2


class MLVAE(Method):
    options = {
        "encoder": encoder_option("dcgan"),  # of the content
        "decoder": widths(512, 256, 128, 64),
        "content_width": whole(10),
        "domain_width": whole(10),
        "images_per_domain": whole(8, least=2),
    }
    recipe = recipes.MLVAE
    two_views = False
    needs_domains = True
    grouped = True
    loss_scale = 2.0**7  # its loss is a sum over the pixels

    def build_encoder(self) -> nn.Module:
        settings = self.settings
        if settings.encoder == "dcgan":
            return DCGANEncoder(settings.size, settings.decoder, settings.content_width, True)
        return code_encoder(
            settings.as_given("encoder"), settings.size, settings.content_width, gaussian=True
        )

    def build(self) -> None:
        settings = self.settings
        size, channels = settings.size, settings.decoder
        self.domain_encoder = DCGANEncoder(size, channels, settings.domain_width, gaussian=True)
        width = settings.content_width + settings.domain_width
        self.decoder = DCGANDecoder(size, channels, width, skips=False)

    def draw(self, count: int, generator: Generator) -> Draws:
        content = torch.randn(count, self.settings.content_width, generator=generator)
        domain = torch.randn(count, self.settings.domain_width, generator=generator)
        return [{"content": content, "domain": domain}]

    def translate(self, pixels: Tensor, like: Tensor, labels: Tensor) -> Tensor:
        return self.decoder(torch.cat([self.encoder(pixels), self.domain_encoder(like)], dim=1))

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        (x,) = batch.views
        (noise,) = batch.draws
        size = self.settings.images_per_domain
        mean, log_variance = self.encoder.outputs(x).float().chunk(2, dim=1)
        evidence = self.domain_encoder.outputs(x).float().unflatten(0, (-1, size))
        group_mean, group_log_variance = product_of_gaussians(*evidence.chunk(2, dim=2))

        content = mean + (log_variance / 2).exp() * noise["content"]
        group_noise = noise["domain"][::size]  # one draw for each group
        domain = group_mean + (group_log_variance / 2).exp() * group_noise
        drawn = self.decoder(torch.cat([content, domain.repeat_interleave(size, dim=0)], dim=1))

        # The negative evidence lower bound, per image. A group's code is paid for once.
        terms = {
            "reconstruction": (drawn.float() - x).square().sum() / len(x),
            "content": _divergence(mean, log_variance) / len(x),
            "domain": _divergence(group_mean, group_log_variance) / len(x),
        }
        return {"loss": torch.stack(list(terms.values())).sum(), **terms}, mean
