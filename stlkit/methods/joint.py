"""What all methods of the STL paper share: two views, and a base loss that makes them agree."""

import math
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from stlkit.data.images import Summary
from stlkit.losses import barlow_twins, info_nce, negative_cosine
from stlkit.methods.base import Batch, Method, Terms
from stlkit.methods.gather import gathered
from stlkit.methods.optimisation import make_optimizer
from stlkit.networks import mlp
from stlkit.settings import Settings

Pairs = dict[str, tuple[Tensor, Tensor]]  # for each loss term, two sets that should agree by row


class JointEmbedding(Method):
    """A method says what should agree, and the base says how agreement is scored (App. A).

    Alone, it asks only that the two views of an image agree: that is SimCLR, BYOL, SimSiam or
    Barlow Twins, by `settings.base`. The other methods add heads, pairs and predictions.
    """

    def __init__(self, settings: Settings, data: Summary) -> None:
        super().__init__(settings, data)
        self.build_heads(self.encoder.width)
        if settings.base == "byol":
            self.teacher = self._teacher()
        if settings.base in ("byol", "simsiam"):
            widths = {"inv": settings.projector, "equi": settings.projector}
            widths["trans"] = settings.code_projector
            self.q = nn.ModuleDict(
                {
                    term: mlp(layers[-1], (settings.predictor_width, layers[-1]))
                    for term, layers in widths.items()
                    if hasattr(self, f"g_{term}")
                }
            )

    def build_heads(self, width: int) -> None:
        self.g_inv = self.projector(width, self.settings.projector)

    def pairs(self, batch: Batch, y1: Tensor, y2: Tensor) -> Pairs:
        return {"inv": (self.g_inv(y1), self.g_inv(y2))}

    def prediction_loss(self, batch: Batch, y1: Tensor, y2: Tensor) -> Tensor | None:
        """The loss of an implicit method, which predicts the transformations' labels."""
        return None

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        y1, y2 = (self.encoder(view) for view in batch.views[:2])
        pairs = targets = self.pairs(batch, y1, y2)
        if self.settings.base == "byol":
            with torch.no_grad():
                slow = (self.teacher.encoder(view) for view in batch.views[:2])
                targets = self.teacher.pairs(batch, *slow)
        terms = {term: self.disagreement(term, pairs[term], targets[term]) for term in pairs}
        if (prediction := self.prediction_loss(batch, y1, y2)) is not None:
            terms["prediction"] = prediction
        # Eq. 14
        weighted = [getattr(self.settings, f"{term}_weight") * terms[term] for term in terms]
        return {"loss": sum(weighted[1:], weighted[0]), **terms}, y1

    def disagreement(
        self, term: str, pair: tuple[Tensor, Tensor], targets: tuple[Tensor, Tensor]
    ) -> Tensor:
        settings, (a, b) = self.settings, pair
        if settings.base == "simclr":  # Eq. 10
            return info_nce(*gathered(a, b), settings.temperature)
        if settings.base == "barlow":  # Eq. 23
            return barlow_twins(*gathered(a, b), settings.redundancy_weight)
        q, (target_a, target_b) = self.q[term], (target.detach() for target in targets)
        if settings.base == "simsiam":  # Eq. 19, with the minus sign that it lacks
            return (negative_cosine(q(a), target_b) + negative_cosine(q(b), target_a)) / 2
        if term == "equi":  # Eq. 17: only predictions chase real views, and b holds both
            return 2 * (2 + 2 * negative_cosine(q(b), target_a))
        # Eq. 15 in both directions: unit vectors lie 2 - 2 cos apart, squared.
        return 4 + 2 * negative_cosine(q(a), target_b) + 2 * negative_cosine(q(b), target_a)

    def projector(self, inputs: int, widths: tuple[int, ...]) -> nn.Sequential:
        layers = mlp(inputs, widths)
        if self.settings.base == "simsiam":
            layers.append(nn.BatchNorm1d(widths[-1]))
        return layers

    def optimizers(self) -> list[torch.optim.Optimizer]:
        learnt = {name: p for name, p in self.named_parameters() if p.requires_grad}
        steady = [name for name in learnt if self.settings.base == "simsiam" and name[:2] == "q."]
        optimizer = make_optimizer([learnt[n] for n in learnt if n not in steady], self.settings)
        if not steady:
            return [optimizer]
        predictors = make_optimizer([learnt[name] for name in steady], self.settings)
        predictors.param_groups[0]["constant"] = True  # SimSiam's keep their learning rate
        return [optimizer, predictors]

    @torch.no_grad()
    def after_step(self, step: int) -> None:
        if self.settings.base == "byol":
            fall = (1 + math.cos(math.pi * step / (self.settings.steps or 1))) / 2
            student = dict(self.named_parameters())
            names, slow = zip(*self.teacher.named_parameters())
            rate = (1 - self.settings.teacher_momentum) * fall
            torch._foreach_lerp_(slow, [student[name] for name in names], rate)

    def _teacher(self) -> Any:
        """BYOL's moving average of f, f_T and the projectors. It only ever supplies targets."""
        left_out = {id(part): None for name, part in self.named_children() if name in ("phi", "h")}
        return deepcopy(self, left_out).requires_grad_(False)
