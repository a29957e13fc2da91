"""What the STL paper compares STL with: a base alone, and five methods that are given labels.

E-SSL and AugSelf are implicit: a head h must tell from the features how the views were made. SEN,
EquiMod and SIE are explicit: they have STL's φ and its losses, fed with labels in place of codes.
"""

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional as F

from stlkit.data.samplers import PLACE, change_label
from stlkit.errors import InputError
from stlkit.losses.stl import Embeddings, Hypernetwork, Terms, with_total
from stlkit.methods import recipes
from stlkit.methods.method import TARGETS, Batch, Draws, Method, labelled
from stlkit.networks.backbones import is_foreign
from stlkit.networks.mlp import mlp
from stlkit.support.settings import Settings, number, widths
from stlkit.transforms.labels import MIRRORS, Drawn, label_width, labels, relative_labels


class Rival(Method):
    """The step that all the rivals share. The option `TERM_weight` weighs each term."""

    options = {"inv_weight": number(1.0)}
    presets = recipes.RIVAL_PRESETS
    on_a_base = True

    def build(self) -> None:
        self.g_inv = mlp(self.encoder.width, self.settings.projector)

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        y1, y2 = map(self.encoder, batch.views[:2])
        terms = self.terms(batch, y1, y2)
        weights = {term: getattr(self.settings, f"{term}_weight") for term in terms}
        return with_total(terms, weights), y1

    def terms(self, batch: Batch, y1: Tensor, y2: Tensor) -> Terms:
        return self.base.losses(self, batch, self.pairs(batch, y1, y2))

    def pairs(self, batch: Batch, y1: Tensor, y2: Tensor) -> Embeddings:
        return {"inv": (self.g_inv(y1), self.g_inv(y2))}

    def teachers_pairs(self, batch: Batch, y1: Tensor, y2: Tensor) -> Embeddings:
        return self.pairs(batch, y1, y2)


class Invariant(Rival):
    """Two views must agree. By its base, that is SimCLR, BYOL, SimSiam or Barlow Twins."""

    fixed_options = frozenset({"base"})  # it is the method's name


def _require_labels(settings: Settings, has_another_task: bool = False) -> None:
    for name in labelled(settings):
        label_width(name)  # it refuses a target that has no label
    if not (labelled(settings) or has_another_task):
        raise InputError(
            f"{settings.method} needs a label to learn from, but none of its targets "
            f"{settings.targets} is among the transformations {settings.transformations}. Add one."
        )


class Implicit(Rival):
    """L_inv, and the errors of the heads in `h`, which predict labels from the features."""

    options = {
        "targets": TARGETS,
        "label_layers": widths(512, 512),
        "inv_weight": number(1.0),
        "prediction_weight": number(0.5),
    }
    recipe = recipes.IMPLICIT

    def build(self) -> None:
        super().build()
        self.h = nn.ModuleDict()

    def terms(self, batch: Batch, y1: Tensor, y2: Tensor) -> Terms:
        terms = super().terms(batch, y1, y2)
        terms["prediction"] = torch.stack(self.prediction_losses(batch, y1, y2)).sum()
        return terms

    def prediction_losses(self, batch: Batch, y1: Tensor, y2: Tensor) -> list[Tensor]:
        raise NotImplementedError


class AugSelf(Implicit):
    """Lee et al., 2021: predict the difference of two views' labels, with a head for each kind."""

    def build(self) -> None:
        super().build()
        settings, width = self.settings, self.encoder.width
        for name in labelled(settings):
            self.h[name] = mlp(2 * width, (*settings.label_layers, label_width(name)))

    def prediction_losses(self, batch: Batch, y1: Tensor, y2: Tensor) -> list[Tensor]:
        first, second = batch.draws
        there = relative_labels(first, second, list(self.h), self.settings.size)
        back = relative_labels(second, first, list(self.h), self.settings.size)
        both_orders = torch.cat([torch.cat([y1, y2], dim=1), torch.cat([y2, y1], dim=1)])
        losses = []
        for name, head in self.h.items():
            guess, truth = head(both_orders).float(), torch.cat([there[name], back[name]])
            if name in MIRRORS:
                losses.append(F.binary_cross_entropy_with_logits(guess, truth))
            else:
                losses.append(F.mse_loss(guess.tanh(), truth))
        return losses

    @classmethod
    def check(cls, settings: Settings) -> None:
        _require_labels(settings)


class ESSL(Implicit):
    """E-SSL (Dangovski et al., 2021): predict a view's own label from that view alone.

    The target "rotation" adds the original's task: which quarter turn a small extra view has had.
    But if the transformations have a "rotation", the target means that one.
    """

    other_targets = frozenset({"rotation"})

    def build(self) -> None:
        super().build()
        settings, width = self.settings, self.encoder.width
        if outputs := sum(label_width(name) for name in labelled(settings)):
            self.h["labels"] = mlp(width, (*settings.label_layers, outputs))
        if "rotation" in settings.targets and "rotation" not in settings.transformations:
            self.h["rotation"] = mlp(width, (*settings.label_layers, 4))

    def draw(self, count: int, generator: Generator) -> Draws:
        draws = super().draw(count, generator)
        if "rotation" in self.h:
            draws.append(self.augmentation.sample(count, self.settings.size, generator))
        return draws

    def prediction_losses(self, batch: Batch, y1: Tensor, y2: Tensor) -> list[Tensor]:
        losses = []
        if "labels" in self.h:
            for y, draws in zip((y1, y2), batch.draws):
                own = labels(draws, labelled(self.settings), self.settings.size)
                truth = torch.cat(list(own.values()), dim=1)
                losses.append(F.mse_loss(self.h["labels"](y).float(), truth) / 2)
        if "rotation" in self.h:
            view = batch.views[2]  # a transformer takes one size only
            small = view if is_foreign(self.settings.encoder) else F.avg_pool2d(view, 2)
            turned = self.encoder(torch.cat([small.rot90(turns, (2, 3)) for turns in range(4)]))
            turns = torch.arange(len(turned), device=turned.device) // len(small)
            losses.append(F.cross_entropy(self.h["rotation"](turned).float(), turns))
        return losses

    @classmethod
    def check(cls, settings: Settings) -> None:
        _require_labels(settings, has_another_task="rotation" in settings.targets)


def label_code(settings: Settings, first: Drawn, second: Drawn) -> Tensor:
    """What φ is given in place of a learnt code: the relative label of two views, and a 1."""
    delta = relative_labels(first, second, labelled(settings), settings.size)
    if settings.pairs:
        delta[PLACE] = change_label(first[PLACE], second[PLACE], settings.pair_period)
    # φ is linear in its code, so without the 1 "no change" would be the zero map.
    return F.pad(torch.cat(list(delta.values()), dim=1), (0, 1), value=settings.label_constant)


class Explicit(Rival):
    """EquiMod (Devillers and Lefort, 2022): L_inv and L_equi on the same features."""

    options = {
        "targets": TARGETS,
        "inv_weight": number(1.0),
        "equi_weight": number(1.0),
        "label_constant": number(1.0),
    }

    def build(self) -> None:
        super().build()
        self.build_equivariance(self.encoder.width)

    def build_equivariance(self, width: int) -> None:
        """The networks of L_equi, for that many features."""
        code_width = 1 + sum(label_width(name) for name in labelled(self.settings))
        if self.settings.pairs:
            code_width += 2  # for `change_label`
        self.g_equi = mlp(width, self.settings.projector)
        self.phi = Hypernetwork(code_width, width)

    def pairs(self, batch: Batch, y1: Tensor, y2: Tensor) -> Embeddings:
        return super().pairs(batch, y1, y2) | self.equivariance(batch, y1, y2)

    def equivariance(self, batch: Batch, y1: Tensor, y2: Tensor) -> Embeddings:
        """Eqs. 6 and 12."""
        first, second = batch.draws
        there = label_code(self.settings, first, second)
        back = label_code(self.settings, second, first)
        y2_hat, y1_hat = self.phi(torch.cat([there, back]), torch.cat([y1, y2])).chunk(2)
        real = torch.cat([self.g_equi(y1), self.g_equi(y2)])
        predicted = torch.cat([self.g_equi(y1_hat), self.g_equi(y2_hat)])
        return {"equi": (real, predicted)}

    @classmethod
    def check(cls, settings: Settings) -> None:
        _require_labels(settings, has_another_task=bool(settings.pairs))


class SEN(Explicit):
    """Park et al., 2022: L_equi alone."""

    def build(self) -> None:
        self.build_equivariance(self.encoder.width)

    def pairs(self, batch: Batch, y1: Tensor, y2: Tensor) -> Embeddings:
        return self.equivariance(batch, y1, y2)

    @classmethod
    def check(cls, settings: Settings) -> None:
        super().check(settings)
        if settings.inv_weight != 1:
            raise InputError("sen has no use for inv_weight, since it has no such loss.")


class SIE(Explicit):
    """Garrido et al., 2023: L_inv on the first half of the features, and L_equi on the second."""

    def build(self) -> None:
        self.still = self.encoder.width // 2
        self.g_inv = mlp(self.still, self.settings.projector)
        self.build_equivariance(self.encoder.width - self.still)

    def moved(self, features: Tensor) -> Tensor:
        """The part of the features that φ acts on."""
        return features[..., self.still :]

    def pairs(self, batch: Batch, y1: Tensor, y2: Tensor) -> Embeddings:
        invariance = {"inv": (self.g_inv(y1[:, : self.still]), self.g_inv(y2[:, : self.still]))}
        return invariance | self.equivariance(batch, self.moved(y1), self.moved(y2))
