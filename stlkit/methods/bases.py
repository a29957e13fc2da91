"""The four bases (App. A). A method says what should agree, and its base scores the agreement.

A method on a base has a projector `g_TERM` for each pair. BYOL gets its targets from a copy of the
method, by calling `teachers_pairs(batch, y1, y2)`.
"""

import math
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from stlkit.errors import InputError
from stlkit.losses import barlow_twins, negative_cosine
from stlkit.losses.stl import Embeddings, Terms, contrast
from stlkit.methods import recipes
from stlkit.methods.optimizers import make_optimizer
from stlkit.networks.mlp import mlp
from stlkit.support.processes import gathered
from stlkit.support.settings import Option, Recipe, Settings, number, whole, widths


def _projectors(model: Any) -> dict[str, Any]:
    children = model.named_children()
    return {name.removeprefix("g_"): part for name, part in children if name.startswith("g_")}


def _predictors(model: Any, hidden: int) -> nn.ModuleDict:
    """A predictor q after each projector."""
    predictors = nn.ModuleDict()
    for term, projector in _projectors(model).items():
        width = projector[-1].weight.shape[0]
        predictors[term] = mlp(width, (hidden, width))
    return predictors


def _predictor(model: Any, term: str) -> nn.Module:
    if term not in model.q:
        raise InputError(
            f"{model.settings.base} puts a predictor after each term's projector, and {term!r} has "
            f"none. In build, add self.g_{term} = mlp(self.encoder.width, self.settings.projector)."
        )
    return model.q[term]


class Base:
    """What a method without a base gets: no further networks, and one optimiser."""

    options: dict[str, Option] = {}
    recipe: Recipe = {}

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def equip(self, model: Any) -> None:
        """Add the networks that this base needs."""

    def losses(self, model: Any, batch: Any, pairs: Embeddings) -> Terms:
        raise NotImplementedError

    def optimizers(self, model: Any) -> list[torch.optim.Optimizer]:
        learnt = [weight for weight in model.parameters() if weight.requires_grad]
        return [make_optimizer(learnt, self.settings)]

    def follow_encoder(self, model: Any) -> None:
        """Called once the encoder has been given pretrained weights."""

    def after_step(self, model: Any, step: int) -> None:
        pass


class SimCLR(Base):
    options = {"projector": widths(512, 512, 128), "temperature": number(0.2, positive=True)}
    recipe = recipes.SIMCLR

    def losses(self, model: Any, batch: Any, pairs: Embeddings) -> Terms:
        """Eq. 10."""
        return contrast(pairs, self.settings.temperature)


class BarlowTwins(Base):
    options = {"projector": widths(512, 2048), "redundancy_weight": number(0.0051)}
    recipe = recipes.BARLOW_TWINS

    def equip(self, model: Any) -> None:
        model.loss_scale = 2.0**7  # its loss is a sum over the columns

    def losses(self, model: Any, batch: Any, pairs: Embeddings) -> Terms:
        """Eq. 23."""
        weight = self.settings.redundancy_weight
        return {term: barlow_twins(*gathered(a, b), weight) for term, (a, b) in pairs.items()}


class SimSiam(Base):
    options = {"projector": widths(2048, 2048), "predictor_width": whole(512)}
    recipe = recipes.SIMSIAM

    def equip(self, model: Any) -> None:
        for projector in _projectors(model).values():
            projector.append(nn.BatchNorm1d(projector[-1].out_features))
        model.q = _predictors(model, self.settings.predictor_width)

    def losses(self, model: Any, batch: Any, pairs: Embeddings) -> Terms:
        """Eq. 19, with the minus sign that it lacks."""
        terms = {}
        for term, (a, b) in pairs.items():
            q = _predictor(model, term)
            both = negative_cosine(q(a), b.detach()) + negative_cosine(q(b), a.detach())
            terms[term] = both / 2
        return terms

    def optimizers(self, model: Any) -> list[torch.optim.Optimizer]:
        """The predictors keep their learning rate."""
        named = model.named_parameters()
        others = [w for name, w in named if w.requires_grad and not name.startswith("q.")]
        steady = make_optimizer(list(model.q.parameters()), self.settings)
        steady.param_groups[0]["constant"] = True
        return [make_optimizer(others, self.settings), steady]


class _NoMove(nn.Module):
    def forward(self, code: Tensor, features: Tensor) -> Tensor:
        return features


class BYOL(Base):
    options = {
        "projector": widths(4096, 256),
        "predictor_width": whole(4096),
        "teacher_momentum": number(0.996, most=1),
    }
    recipe = recipes.BYOL

    def equip(self, model: Any) -> None:
        # The teacher is a moving average of f, f_T and the projectors. It only supplies targets,
        # so its copy gets stand-ins for φ and for the heads that predict labels.
        stand_ins = {"phi": _NoMove(), "h": None}
        parts = dict(model.named_children())
        replaced = {id(parts[name]): stand_ins[name] for name in stand_ins if name in parts}
        model.teacher = deepcopy(model, replaced).requires_grad_(False)
        model.q = _predictors(model, self.settings.predictor_width)

    def follow_encoder(self, model: Any) -> None:
        model.teacher.encoder.load_state_dict(model.encoder.state_dict())

    def losses(self, model: Any, batch: Any, pairs: Embeddings) -> Terms:
        with torch.no_grad():
            y1, y2 = map(model.teacher.encoder, batch.views[:2])
            targets = model.teacher.teachers_pairs(batch, y1, y2)
        terms = {}
        for term, (a, b) in pairs.items():
            q = _predictor(model, term)
            target_a, target_b = targets[term]
            if term == "equi":  # Eq. 17: only predictions chase real views, and b holds both
                terms[term] = 2 * _squared_distance(q(b), target_a)
            else:  # Eq. 15, in both directions
                terms[term] = _squared_distance(q(a), target_b) + _squared_distance(q(b), target_a)
        return terms

    def after_step(self, model: Any, step: int) -> None:
        fall = (1 + math.cos(math.pi * step / (self.settings.steps or 1))) / 2
        momentum = 1 - (1 - self.settings.teacher_momentum) * fall
        student = dict(model.named_parameters())
        teacher = dict(model.teacher.named_parameters())
        update = torch.optim.swa_utils.get_ema_multi_avg_fn(momentum)
        update(list(teacher.values()), [student[name] for name in teacher], step)


def _squared_distance(predictions: Tensor, targets: Tensor) -> Tensor:
    """Between the rows, once they have unit length."""
    return 2 + 2 * negative_cosine(predictions, targets)


BASES: dict[str, type[Base]] = {
    "simclr": SimCLR,
    "byol": BYOL,
    "simsiam": SimSiam,
    "barlow": BarlowTwins,
}
