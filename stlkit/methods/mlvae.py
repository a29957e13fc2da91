"""ML-VAE (Bouchacourt et al., 2018): a VAE in which the images of a domain share one code."""

import torch
from torch import Generator, Tensor

from stlkit.data.images import Summary
from stlkit.methods.base import Batch, Draws, Terms
from stlkit.methods.generative import Translator
from stlkit.networks.dcgan import DCGANDecoder, DCGANEncoder
from stlkit.settings import Settings


def product_of_gaussians(mean: Tensor, log_variance: Tensor) -> tuple[Tensor, Tensor]:
    """Pool the evidence along dimension 1: precisions add up, and weight the means."""
    return ((-log_variance).softmax(1) * mean).sum(1), -(-log_variance).logsumexp(1)


def _divergence(mean: Tensor, log_variance: Tensor) -> Tensor:
    """KL from the standard normal, summed over everything."""
    return (mean.square() + log_variance.exp() - log_variance - 1).sum() / 2


class MLVAE(Translator):
    grouped = True

    def __init__(self, settings: Settings, data: Summary) -> None:
        super().__init__(settings, data)
        size, channels = settings.size, settings.decoder
        self.domain_encoder = DCGANEncoder(size, channels, settings.domain_width, gaussian=True)
        width = settings.content_width + settings.domain_width
        self.decoder = DCGANDecoder(size, channels, width, skips=False)

    def build_encoder(self) -> DCGANEncoder:
        settings = self.settings
        return DCGANEncoder(settings.size, settings.decoder, settings.content_width, gaussian=True)

    def draw(self, count: int, generator: Generator) -> Draws:
        widths = {"content": self.settings.content_width, "domain": self.settings.domain_width}
        return [{name: torch.randn(count, w, generator=generator) for name, w in widths.items()}]

    def translate(self, pixels: Tensor, like: Tensor, labels: Tensor) -> Tensor:
        return self.decoder(torch.cat([self.encoder(pixels), self.domain_encoder(like)], dim=1))

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        (x,), (noise,), size = batch.views, batch.draws, self.settings.images_per_domain
        own = self.encoder.layers(x)[-1].float().chunk(2, dim=1)
        evidence = self.domain_encoder.layers(x)[-1].float().unflatten(0, (-1, size))
        shared = product_of_gaussians(*evidence.chunk(2, dim=2))

        content = own[0] + (own[1] / 2).exp() * noise["content"]
        domain = shared[0] + (shared[1] / 2).exp() * noise["domain"][::size]  # one draw a group
        drawn = self.decoder(torch.cat([content, domain.repeat_interleave(size, dim=0)], dim=1))

        # The negative evidence lower bound, per image. A group's code is paid for once.
        terms = {
            "reconstruction": (drawn.float() - x).square().sum() / len(x),
            "content": _divergence(*own) / len(x),
            "domain": _divergence(*shared) / len(x),
        }
        return {"loss": torch.stack([*terms.values()]).sum(), **terms}, own[0]
