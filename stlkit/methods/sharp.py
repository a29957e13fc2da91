"""Our departures from the STL paper's recipe. Together they make the preset "sharp"."""

from collections.abc import Sequence
from itertools import combinations

import torch
from torch import Generator, Tensor, nn

from stlkit.errors import InputError
from stlkit.losses import info_nce
from stlkit.methods.bases import Pairs, Terms
from stlkit.methods.method import Batch, Draws, Method
from stlkit.methods.stl_loss import STLLoss
from stlkit.methods.targets import aligned_chain
from stlkit.networks import Hypernetwork, LowRankHypernetwork, mlp
from stlkit.options import flag, number, whole
from stlkit.processes import gathered
from stlkit.settings import Settings
from stlkit.transforms import TYPES, Augmentation
from stlkit.transforms.own import is_own
from stlkit.transforms.pairs import single_draws

# At these defaults, every departure is off.
OPTIONS = {
    "phi_rank": whole(0, least=0),
    "code_from_difference": flag(False),
    "trans_temperature": number(0.0),
    "group_size": whole(2, least=2),
    "single_share": number(0.0, most=1),
    "single_weight": number(1.0),
    "composition_weight": number(0.0),
}
# Chosen on validation images by `stlkit reproduce stl-search`.
PRESET = {
    "phi_rank": 128,
    "code_from_difference": True,
    "trans_temperature": 0.1,
    "single_share": 0.5,
    "single_weight": 0.2,
}


def is_varied(settings: Settings) -> bool:
    return any(getattr(settings, name) != option.default for name, option in OPTIONS.items())


def check(settings: Settings) -> None:
    if settings.composition_weight and not settings.single_share:
        raise InputError("Composing needs a third view. Set single_share too, such as 0.5.")
    if settings.single_share and not _third_view_links(settings):
        raise InputError(
            "The third view makes one change with crop, jitter or a function of your own, and the "
            "transformations have none of these. Add one, or set single_share=0."
        )


def _third_view_links(settings: Settings) -> list[str]:
    chain = settings.transformations
    return [name for name in ("crop", "jitter") if name in chain] + list(filter(is_own, chain))


class SharpLoss(STLLoss):
    """`STLLoss` with another f_T and φ, and with terms for a third view.

    The features of the third views follow those of the first, in `y1`.
    """

    def __init__(self, width: int, settings: Settings) -> None:
        self.settings = settings
        super().__init__(
            width,
            projector=settings.projector,
            code_layers=settings.code_layers,
            code_projector=settings.code_projector,
            temperature=settings.temperature,
            inv_weight=settings.inv_weight,
            equi_weight=settings.equi_weight,
            trans_weight=settings.trans_weight,
        )
        self.weights["single"] = settings.single_weight
        self.weights["composition"] = settings.composition_weight

    def code_networks(self, code_layers: Sequence[int]) -> tuple[nn.Module, nn.Module]:
        inputs = 2 * self.width + 1 if self.settings.code_from_difference else 2 * self.width
        f_T = mlp(inputs, code_layers)
        if self.settings.phi_rank:
            return f_T, LowRankHypernetwork(code_layers[-1], self.width, self.settings.phi_rank)
        return f_T, Hypernetwork(code_layers[-1], self.width)

    def code(self, before: Tensor, after: Tensor) -> Tensor:
        if not self.settings.code_from_difference:
            return super().code(before, after)
        # The direction of the change is as plain for a faint transformation as for a strong one.
        change = after.float() - before.float()
        length = (change.square().mean(1, keepdim=True) + 1e-8).sqrt()
        return self.f_T(torch.cat([before, change / length, length.log()], dim=1))

    def pairs(self, y1: Tensor, y2: Tensor) -> Pairs:
        count = len(y2)
        y1, y3 = y1[:count], y1[count:]
        thirds = len(y3)
        if not thirds and self.settings.group_size == 2:
            return super().pairs(y1, y2)

        before = torch.cat([y1, y2, y1[:thirds], y3])
        after = torch.cat([y2, y1, y3, y1[:thirds]])
        codes, single_codes = self.code(before, after).split([2 * count, 2 * thirds])
        borrowed = self._from_neighbour(codes)
        y2_hat, y1_hat = self.move(borrowed, torch.cat([y1, y2])).chunk(2)
        real = torch.cat([self.g_equi(y1), self.g_equi(y2)])
        predicted = torch.cat([self.g_equi(y1_hat), self.g_equi(y2_hat)])
        pairs = {
            "inv": (self.g_inv(y1), self.g_inv(y2)),
            "equi": (real, predicted),
            "trans": self._partners(codes),
        }
        if thirds:
            pairs["single"] = self._partners(single_codes)
        if thirds and self.settings.composition_weight:  # from view 2 to view 1, and on to 3
            arrived = self.move(self._from_neighbour(single_codes)[:thirds], y1_hat[:thirds])
            pairs["composition"] = (self.g_equi(y3), self.g_equi(arrived))
        return pairs

    def contrast(self, pairs: Pairs) -> Terms:
        terms = {}
        for term, (a, b) in pairs.items():
            if term in ("trans", "single"):
                terms[term] = self._contrast_codes(a, b)
            else:
                terms[term] = info_nce(*gathered(a, b), self.temperature)
        return terms

    def check(self, y1: Tensor, y2: Tensor) -> None:
        super().check(y2, y2)

    def _contrast_codes(self, a: Tensor, b: Tensor) -> Tensor:
        """One loss for each two places in a group, so that no partner counts as a negative."""
        group = self.settings.group_size
        parts = group * (group - 1) // 2
        temperature = self.settings.trans_temperature or self.temperature
        sides = zip(a.chunk(parts), b.chunk(parts))
        return torch.stack([info_nce(*gathered(*side), temperature) for side in sides]).mean()

    def _from_neighbour(self, codes: Tensor) -> Tensor:
        return codes.unflatten(0, (-1, self.settings.group_size)).roll(1, 1).flatten(0, 1)

    def _partners(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        group = self.settings.group_size
        places = [self.g_trans(codes[place::group]) for place in range(group)]
        first, second = zip(*combinations(places, 2))
        return torch.cat(first), torch.cat(second)


class SharpSTL(Method):
    """What `STL` becomes when any of `OPTIONS` is set."""

    aligned = True

    criterion: SharpLoss

    def build_augmentation(self) -> Augmentation:
        return aligned_chain(self.settings)

    def build(self) -> None:
        self.adopt(SharpLoss(self.encoder.width, self.settings))
        self.third_links = _third_view_links(self.settings)
        self.third_chain = Augmentation(self.third_links)

    def draw(self, count: int, generator: Generator) -> Draws:
        size, group = self.settings.size, self.settings.group_size
        draws = [
            self.augmentation.sample(count, size, generator, aligned=True, group=group)
            for _ in range(2)
        ]
        if self.settings.single_share:
            types_of = {"crop": TYPES[:1], "jitter": TYPES[1:]}
            types = [each for link in self.third_links for each in types_of.get(link, [link])]
            _, _, single = single_draws(count // group, size, generator, types)
            draws.append({n: single[n].repeat_interleave(group, dim=0) for n in self.third_links})
        return draws

    def views(self, pixels: Tensor, draws: Draws) -> list[Tensor]:
        first, second = super().views(pixels, draws[:2])
        if not self.settings.single_share:
            return [first, second]
        group = self.settings.group_size
        count = group * max(1, round(self.settings.single_share * len(pixels) / group))
        third = self.third_chain.apply(first[:count], {n: d[:count] for n, d in draws[2].items()})
        # The third views go through f with the first, so that both meet the same batch statistics.
        return [torch.cat([first, third]), second]

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        y1, y2 = map(self.encoder, batch.views)
        return self.criterion(y1, y2), y1

    def code(self, before: Tensor, after: Tensor) -> Tensor:
        return self.criterion.code(before, after)
