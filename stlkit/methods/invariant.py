"""A base alone asks only that two views agree: that is SimCLR, BYOL, SimSiam or Barlow Twins."""

from collections.abc import Set

from torch import Tensor

from stlkit.errors import InputError
from stlkit.methods.bases import Pairs, Terms
from stlkit.methods.method import Batch, Method
from stlkit.methods.scales import STL_PRESETS
from stlkit.methods.stl import CODE_OPTIONS, STL
from stlkit.networks import mlp
from stlkit.options import number
from stlkit.settings import Settings


class Invariant(Method):
    # SimCLR ignores the options of STL's code, so that one set of overrides suits both.
    options = {"inv_weight": number(1.0), **CODE_OPTIONS}
    fixed_options = frozenset({"base"})  # it is the method's name
    recipe = STL.recipe
    presets = STL_PRESETS
    on_a_base = True

    def build(self) -> None:
        self.g_inv = mlp(self.encoder.width, self.settings.projector)

    def pairs(self, batch: Batch, y1: Tensor, y2: Tensor) -> Pairs:
        return {"inv": (self.g_inv(y1), self.g_inv(y2))}

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        y1, y2 = map(self.encoder, batch.views)
        terms = self.base.losses(self, batch, self.pairs(batch, y1, y2))
        return self.with_total(terms), y1

    @classmethod
    def check(cls, settings: Settings, given: Set[str]) -> None:
        unread = sorted(given & CODE_OPTIONS.keys())
        if unread and settings.base != "simclr":
            raise InputError(f"{settings.method} has no use for {unread[0]}. Leave it out.")
