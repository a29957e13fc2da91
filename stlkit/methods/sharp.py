"""Our preset "sharp", which makes STL's code easier to read. It is not in the paper.

Each of its four changes has an option, and is off at that option's default.
"""

import torch
from torch import Generator, Tensor, nn

from stlkit.errors import InputError
from stlkit.losses.stl import Embeddings, Terms, contrast, with_total
from stlkit.methods.method import Batch, Draws, labelled
from stlkit.methods.stl import STL
from stlkit.networks.mlp import mlp
from stlkit.support.settings import Settings, flag, number, whole
from stlkit.transforms import Augmentation
from stlkit.transforms.own import stored_name
from stlkit.transforms.pairs import single_draws, types_in, with_jitter_parts
from stlkit.transforms.table import PAPER_CHAIN, look_up

SHARP_OPTIONS = {
    "phi_rank": whole(0, least=0),
    "code_from_difference": flag(False),
    "trans_temperature": number(0.0),
    "single_share": number(0.0, most=1),
    "single_weight": number(1.0),
}


class Sharp(STL):
    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        if len(batch.views) == 2:
            return super().forward(batch)
        # The third view goes through f with the first, and all codes go through f_T together, so
        # that they meet the same batch statistics.
        x1, x2, x3 = batch.views
        features = self.encoder(torch.cat([x1, x3]))
        y2 = self.encoder(x2)
        y1, y3 = features[: len(x1)], features[len(x1) :]
        before = torch.cat([y1, y2, y1[: len(y3)], y3])
        after = torch.cat([y2, y1, y3, y1[: len(y3)]])
        codes, singles = self.code(before, after).split([2 * len(y1), 2 * len(y3)])

        pairs = self.pairs(y1, y2, codes)
        # Eq. 13 again, for the single change that leads to the third view.
        pairs["single"] = self.g_trans(singles[0::2]), self.g_trans(singles[1::2])
        return with_total(self.score(batch, pairs), self.weights), features

    def score(self, batch: Batch, pairs: Embeddings) -> Terms:
        """Codes are contrasted at a temperature of their own."""
        if not self.settings.trans_temperature:
            return super().score(batch, pairs)
        of_codes = {term: pair for term, pair in pairs.items() if term in ("trans", "single")}
        others = {term: pair for term, pair in pairs.items() if term not in of_codes}
        return super().score(batch, others) | contrast(of_codes, self.settings.trans_temperature)

    def build(self) -> None:
        super().build()
        self.weights["single"] = self.settings.single_weight
        self.third_view = ThirdView(self.settings) if self.settings.single_share else None

    def build_f_T(self) -> nn.Module:
        if not self.settings.code_from_difference:
            return super().build_f_T()
        return _ChangeReader(*mlp(2 * self.encoder.width + 1, self.settings.code_layers))

    def build_phi(self) -> nn.Module:
        settings = self.settings
        if not settings.phi_rank:
            return super().build_phi()
        return LowRankHypernetwork(settings.code_layers[-1], self.encoder.width, settings.phi_rank)

    def draw(self, count: int, generator: Generator) -> Draws:
        draws = super().draw(count, generator)
        if self.third_view:
            draws.append(self.third_view.draw(count, generator))
        return draws

    def views(self, pixels: Tensor, draws: Draws) -> list[Tensor]:
        views = super().views(pixels, draws[:2])
        if self.third_view:
            views.append(self.third_view.of(views[0], draws[2]))
        return views


class _ChangeReader(nn.Sequential):
    """An f_T to which a faint change's direction is as plain as a strong one's."""

    def forward(self, both: Tensor) -> Tensor:
        before, after = both.chunk(2, dim=1)
        change = after.float() - before.float()
        length = (change.square().mean(1, keepdim=True) + 1e-8).sqrt()
        return super().forward(torch.cat([before, change / length, length.log()], dim=1))


class LowRankHypernetwork(nn.Module):
    """φ(u, y) = y + B (A y ⊙ C u): all maps share a few directions, and the code weighs them."""

    def __init__(self, code_width: int, feature_width: int, rank: int) -> None:
        super().__init__()
        self.widths = (code_width, feature_width)
        self.A = nn.Linear(feature_width, rank, bias=False)
        self.B = nn.Linear(rank, feature_width, bias=False)
        self.C = nn.Linear(code_width, rank, bias=False)

    def forward(self, code: Tensor, features: Tensor) -> Tensor:
        return features + self.B(self.A(features) * self.C(code))


class ThirdView:
    """For a share of the pairs, the first view with just one more change."""

    def __init__(self, settings: Settings) -> None:
        self.size = settings.size
        self.share = settings.single_share
        self.links = [name for name in ("crop", "jitter") if name in settings.transformations]
        # Any other target joins them, unless it can never be left out, or is made by the jitter.
        for name in labelled(settings):
            if name not in (*PAPER_CHAIN, *types_in(self.links)) and look_up(name).label:
                self.links.append(name)
        if not self.links:
            raise InputError(
                "The third view makes one change with crop, jitter or a target beyond the paper's "
                "chain, and the transformations have none. Add one, or set single_share=0."
            )
        self.chain = Augmentation([settings.own_objects.get(link, link) for link in self.links])

    def draw(self, count: int, generator: Generator) -> dict[str, Tensor]:
        types = [stored_name(kind) for kind in types_in(self.links)]
        _, draws = single_draws(count // 2, self.size, generator, types)
        draws = with_jitter_parts(draws)
        return {link: draws[link].repeat_interleave(2, dim=0) for link in self.links}

    def of(self, first: Tensor, draws: dict[str, Tensor]) -> Tensor:
        count = 2 * max(1, round(self.share * len(first) / 2))
        return self.chain.apply(first[:count], {link: rows[:count] for link, rows in draws.items()})
