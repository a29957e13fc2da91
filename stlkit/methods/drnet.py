"""DrNet (Denton and Birodkar, 2017): an adversary drives the domain out of the pose code."""

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from stlkit.losses.stl import Terms
from stlkit.methods import recipes
from stlkit.methods.method import Batch, Method
from stlkit.methods.optimizers import make_optimizer
from stlkit.networks.backbones import encoder_option
from stlkit.networks.decoders import DCGANDecoder, DCGANEncoder
from stlkit.networks.encoders import code_encoder
from stlkit.support.settings import whole, widths

_ADVERSARIAL_WEIGHT = 1e-4


class DrNet(Method):
    options = {
        "encoder": encoder_option("dcgan"),  # of the pose; the domain's must mirror the decoder
        "decoder": widths(512, 256, 128, 64),
        "content_width": whole(10),
        "domain_width": whole(128),
        "images_per_domain": whole(4, least=2),
    }
    recipe = recipes.DRNET
    two_views = False
    needs_domains = True
    grouped = True

    def build_encoder(self) -> nn.Module:
        settings = self.settings
        if settings.encoder == "dcgan":
            return DCGANEncoder(settings.size, settings.decoder, settings.content_width)
        return code_encoder(settings.as_given("encoder"), settings.size, settings.content_width)

    def build(self) -> None:
        settings = self.settings
        size, channels, pose = settings.size, settings.decoder, settings.content_width
        self.domain_encoder = DCGANEncoder(size, channels, settings.domain_width)
        self.decoder = DCGANDecoder(size, channels, pose + settings.domain_width, skips=True)
        hidden = [nn.Linear(2 * pose, 100), nn.ReLU(), nn.Linear(100, 100), nn.ReLU()]
        self.critic = nn.Sequential(*hidden, nn.Linear(100, 1))

    def optimizers(self) -> list[torch.optim.Optimizer]:
        players = [p for name, p in self.named_parameters() if not name.startswith("critic.")]
        return [
            make_optimizer(players, self.settings),
            make_optimizer(list(self.critic.parameters()), self.settings),
        ]

    def translate(self, pixels: Tensor, like: Tensor, labels: Tensor) -> Tensor:
        *skips, domain = self.domain_encoder.layers(like)
        return self.decoder(torch.cat([domain, self.encoder(pixels)], dim=1), skips)

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        (x,) = batch.views
        size = self.settings.images_per_domain
        places = torch.arange(len(x), device=x.device).view(-1, size)
        last, spare = places.roll(1, 1).flatten(), places.roll(2, 1).flatten()
        other = last.where(batch.indices[last] != batch.indices, spare)  # small domains repeat

        def sibling(rows: Tensor) -> Tensor:
            """For each image, the row of another one from its domain."""
            return rows[other]

        # Each image is redrawn from a sibling's domain code and maps, and from its own pose.
        *skips, domain = self.domain_encoder.layers(sibling(x))
        pose = self.encoder(x)
        error = F.mse_loss(self.decoder(torch.cat([domain, pose], dim=1), skips).float(), x)
        agreement = F.mse_loss(domain.float(), sibling(domain).detach().float())

        # The critic learns whether two poses come from one domain. The encoder learns to leave
        # it undecided. Each sees the other as a constant, so one backward pass serves both.
        known = pose.detach()
        others = torch.cat([sibling(known), known.roll(size, 0)])
        same, different = self.critic(torch.cat([known.repeat(2, 1), others], dim=1)).chunk(2)
        critic = (_cross_entropy(same, 1) + _cross_entropy(different, 0)) / 2
        constant = {name: weight.detach() for name, weight in self.critic.named_parameters()}
        verdict = functional_call(self.critic, constant, torch.cat([pose, sibling(known)], dim=1))
        undecided = _cross_entropy(verdict, 0.5)

        loss = error + agreement + _ADVERSARIAL_WEIGHT * undecided + critic
        terms = {
            "loss": loss,
            "reconstruction": error,
            "agreement": agreement,
            "undecided": undecided,
            "critic": critic,
        }
        return terms, pose


def _cross_entropy(logits: Tensor, target: float) -> Tensor:
    logits = logits.float()
    return F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, target))
