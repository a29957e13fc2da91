"""Our preset "group", which makes STL's φ a group action. It is not in the paper.

Its networks are in `group_networks.py`.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stlkit.losses import full_precision
from stlkit.losses.stl import Terms, partner, with_total
from stlkit.methods import group_networks
from stlkit.methods.method import Batch
from stlkit.methods.stl import STL
from stlkit.networks.mlp import mlp
from stlkit.support.settings import flag, number, one_of

_CODES = {
    "antisymmetric": group_networks.AntisymmetricCode,
    "difference": group_networks.DifferenceCode,
}
_CHOICES = 32
_CHOICE_TEMPERATURE = 0.15

BRANCH_OPTIONS = {
    "equivariant_share": number(0.0, most=1),
    "filter_energies": flag(False),
    "choice_weight": number(0.0),
}
GROUP_OPTIONS = {
    "action": one_of("free", "rotations", "cayley"),
    "code_form": one_of(*_CODES),
    "shift_share": number(0.0, most=1),
}


class Branched(STL):
    """The paper's φ with two optional parts of the preset: the branch, and the choice loss."""

    def build_encoder(self) -> nn.Module:
        settings = self.settings
        if not settings.equivariant_share:
            return super().build_encoder()
        return group_networks.PartedEncoder(
            settings.as_given("encoder"),
            settings.size,
            settings.pretrained,
            settings.equivariant_share,
            settings.filter_energies,
        )

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        x1, x2 = batch.views
        y1, y2 = self.encoder(x1), self.encoder(x2)
        codes = self.codes(y1, y2)
        ours = {}
        if self.settings.choice_weight:
            ours["choice"] = self.choice_loss(codes, y1, y2)
        terms = self.score(batch, self.pairs(y1, y2, codes)) | ours
        return with_total(terms, self.weights | {"choice": self.settings.choice_weight}), y1

    def choice_loss(self, codes: Tensor, y1: Tensor, y2: Tensor) -> Tensor:
        """The partner's code must lead nearer to the second view than other pairs' codes do.

        L_equi's negatives are other images, which a φ that does nothing can already tell apart.
        """
        before, after = torch.cat([y1, y2]), torch.cat([y2, y1])
        borrowed = partner(codes)
        count = min(_CHOICES, len(y1))
        candidates = torch.stack([borrowed.roll(2 * pairs, 0) for pairs in range(count)], dim=1)
        predicted = self.predict_by_each(candidates, before)
        goal = self.goal(after)[:, None]
        with full_precision(predicted):
            cosines = (
                F.normalize(predicted.float(), dim=2) * F.normalize(goal.float(), dim=2)
            ).sum(2)
            return -(cosines / _CHOICE_TEMPERATURE).log_softmax(1)[:, 0].mean()

    def goal(self, features: Tensor) -> Tensor:
        return self.g_equi(features)

    def predict_by_each(self, codes: Tensor, features: Tensor) -> Tensor:
        """Features (N, d) after each of the codes (N, C, k), as L_equi would see them."""
        # φ is linear in the code, so each image needs its products Wₖ y only once.
        directions = torch.einsum("ijk,nj->nki", self.phi.weight, features)
        return self.g_equi((codes @ directions).flatten(0, 1)).unflatten(0, codes.shape[:2])


class Group(Branched):
    def codes(self, y1: Tensor, y2: Tensor) -> Tensor:
        there = self.code(y1, y2)
        return torch.cat([there, -there])

    def goal(self, features: Tensor) -> Tensor:
        return features[:, -self.moving :]

    def predict_by_each(self, codes: Tensor, features: Tensor) -> Tensor:
        if isinstance(self.phi, group_networks.Action):  # it needs no copies of the features
            return self.phi.act(codes, features[:, None, -self.moving :])
        moved = self.move(codes.flatten(0, 1), features.repeat_interleave(codes.shape[1], dim=0))
        return moved.unflatten(0, codes.shape[:2])[..., -self.moving :]

    def build(self) -> None:
        width = self.encoder.width
        self.moving = self.encoder.moved if self.settings.equivariant_share else width
        super().build()
        # L_inv gets the features that stay still. The others must obey φ with no projector to help.
        if still := width - self.moving:
            self.g_inv = nn.Sequential(_Columns(0, still), mlp(still, self.settings.projector))
            self.g_equi = nn.Sequential(_Columns(still, width))

    def build_f_T(self) -> nn.Module:
        return _CODES[self.settings.code_form](self.moving, self.settings.code_layers)

    def build_phi(self) -> nn.Module:
        code_width = self.settings.code_layers[-1]
        if self.settings.action == "cayley":
            return group_networks.Cayley(code_width, self.encoder.width, self.moving)
        shifted = round(self.settings.shift_share * self.moving)
        return group_networks.Rotations(code_width, self.encoder.width, self.moving, shifted)


class _Columns(nn.Module):
    def __init__(self, start: int, stop: int) -> None:
        super().__init__()
        self.columns = slice(start, stop)

    def forward(self, features: Tensor) -> Tensor:
        return features[..., self.columns]
