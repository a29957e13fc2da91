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

BRANCH_OPTIONS = {"equivariant_share": number(0.0, most=1), "filter_energies": flag(False)}
GROUP_OPTIONS = {
    "action": one_of("free", "rotations", "cayley"),
    "code_form": one_of(*_CODES),
    "shift_share": number(0.0, most=1),
    "choice_weight": number(0.0),
}


class Branched(STL):
    """The paper's step, on an encoder with a branch that adds features for φ to move."""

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


class Group(Branched):
    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        x1, x2 = batch.views
        y1, y2 = self.encoder(x1), self.encoder(x2)
        there = self.code(y1, y2)  # the way back has the code -there
        ours = {}
        if self.settings.choice_weight:
            ours["choice"] = self.choice(there, y1, y2)
        pairs = self.pairs(y1, y2, torch.cat([there, -there]))
        return with_total(self.score(batch, pairs) | ours, self.weights), y1

    def choice(self, there: Tensor, y1: Tensor, y2: Tensor) -> Tensor:
        """The partner's code must lead nearer to the second view than other pairs' codes do.

        L_equi's negatives are other images, which a φ that does nothing can already tell apart.
        """
        before, after = torch.cat([y1, y2]), torch.cat([y2, y1])
        borrowed = partner(torch.cat([there, -there]))
        count = min(_CHOICES, len(there))
        candidates = torch.stack([borrowed.roll(2 * pairs, 0) for pairs in range(count)], dim=1)
        predicted = self._move_by_each(candidates, before)
        with full_precision(predicted):
            goal = F.normalize(after[:, None, -self.moving :].float(), dim=2)
            logits = (F.normalize(predicted, dim=2) * goal).sum(2) / _CHOICE_TEMPERATURE
            return -logits.log_softmax(1)[:, 0].mean()

    def _move_by_each(self, codes: Tensor, features: Tensor) -> Tensor:
        """The part that moves of features (N, d), after each of the codes (N, C, k)."""
        if isinstance(self.phi, group_networks.Action):  # it needs no copies of the features
            return self.phi.act(codes, features[:, None, -self.moving :])
        moved = self.move(codes.flatten(0, 1), features.repeat_interleave(codes.shape[1], dim=0))
        return moved.unflatten(0, codes.shape[:2])[..., -self.moving :].float()

    def build(self) -> None:
        width = self.encoder.width
        self.moving = self.encoder.moved if self.settings.equivariant_share else width
        super().build()
        self.weights["choice"] = self.settings.choice_weight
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
