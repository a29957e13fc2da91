"""Implicit equivariance: a head h must tell from the features how the views were made."""

from collections.abc import Set

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional as F

from stlkit.methods.bases import Pairs, Terms
from stlkit.methods.method import Batch, Draws, Method
from stlkit.methods.scales import STL_PRESETS
from stlkit.methods.targets import TARGETS, check_labels, labelled
from stlkit.networks import mlp
from stlkit.networks.backbones import is_foreign
from stlkit.options import number, widths
from stlkit.settings import Recipe, Settings
from stlkit.transforms.labels import WIDTHS, labels, relative_labels

_OPTIONS = {
    "targets": TARGETS,
    "label_layers": widths(512, 512),
    "inv_weight": number(1.0),
    "prediction_weight": number(0.5),
}
_RECIPE = Recipe(small={"label_layers": (256, 256)}, smoke={"label_layers": (32,)})  # as in f_T


class ESSL(Method):
    """E-SSL (Dangovski et al., 2021): predict a view's own label from that view alone.

    The target "rotation" adds the original's task: which quarter turn a small extra view has had.
    """

    options = _OPTIONS
    recipe = _RECIPE
    presets = STL_PRESETS
    on_a_base = True

    def build(self) -> None:
        settings, width = self.settings, self.encoder.width
        self.g_inv = mlp(width, settings.projector)
        self.h = nn.ModuleDict()
        if outputs := sum(WIDTHS[name] for name in labelled(settings)):
            self.h["labels"] = mlp(width, (*settings.label_layers, outputs))
        if "rotation" in settings.targets:
            self.h["rotation"] = mlp(width, (*settings.label_layers, 4))

    def draw(self, count: int, generator: Generator) -> Draws:
        draws = super().draw(count, generator)
        if "rotation" in self.h:
            draws.append(self.augmentation.sample(count, self.settings.size, generator))
        return draws

    def pairs(self, batch: Batch, y1: Tensor, y2: Tensor) -> Pairs:
        return {"inv": (self.g_inv(y1), self.g_inv(y2))}

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        y1, y2 = map(self.encoder, batch.views[:2])
        terms = self.base.losses(self, batch, self.pairs(batch, y1, y2))
        losses = []
        if "labels" in self.h:
            for y, draws in zip((y1, y2), batch.draws):
                truth = labels(draws, labelled(self.settings), self.settings.size)
                guess = self.h["labels"](y).float()
                losses.append(F.mse_loss(guess, torch.cat(list(truth.values()), dim=1)) / 2)
        if "rotation" in self.h:
            losses.append(self._rotation_loss(batch.views[2]))
        terms["prediction"] = torch.stack(losses).sum()
        return self.with_total(terms), y1

    def _rotation_loss(self, view: Tensor) -> Tensor:
        # A transformer takes one size only.
        small = view if is_foreign(self.settings.encoder) else F.avg_pool2d(view, 2)
        turned = self.encoder(torch.cat([small.rot90(turns, (2, 3)) for turns in range(4)]))
        turns = torch.arange(len(turned), device=turned.device) // len(small)
        return F.cross_entropy(self.h["rotation"](turned).float(), turns)

    @classmethod
    def check(cls, settings: Settings, given: Set[str]) -> None:
        check_labels(settings, "rotation")


class AugSelf(Method):
    """Lee et al., 2021: predict the difference of two views' labels, with a head for each kind."""

    options = _OPTIONS
    recipe = _RECIPE
    presets = STL_PRESETS
    on_a_base = True

    def build(self) -> None:
        settings, width = self.settings, self.encoder.width
        self.g_inv = mlp(width, settings.projector)
        self.h = nn.ModuleDict()
        for name in labelled(settings):
            self.h[name] = mlp(2 * width, (*settings.label_layers, WIDTHS[name]))

    def pairs(self, batch: Batch, y1: Tensor, y2: Tensor) -> Pairs:
        return {"inv": (self.g_inv(y1), self.g_inv(y2))}

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        y1, y2 = map(self.encoder, batch.views)
        terms = self.base.losses(self, batch, self.pairs(batch, y1, y2))
        first, second = batch.draws
        there = relative_labels(first, second, list(self.h), self.settings.size)
        back = relative_labels(second, first, list(self.h), self.settings.size)
        both_orders = torch.cat([torch.cat([y1, y2], dim=1), torch.cat([y2, y1], dim=1)])
        losses = []
        for name, head in self.h.items():
            guess = head(both_orders).float()
            truth = torch.cat([there[name], back[name]])
            if name == "flip":
                losses.append(F.binary_cross_entropy_with_logits(guess, truth))
            else:
                losses.append(F.mse_loss(guess.tanh(), truth))
        terms["prediction"] = torch.stack(losses).sum()
        return self.with_total(terms), y1

    @classmethod
    def check(cls, settings: Settings, given: Set[str]) -> None:
        check_labels(settings)
