"""Departures from the STL paper's recipe. With the default settings, this is `STL` exactly."""

from itertools import combinations

import torch
from torch import Generator, Tensor, nn

from stlkit.losses import info_nce
from stlkit.methods.base import Batch, Draws
from stlkit.methods.gather import gathered
from stlkit.methods.joint import Pairs
from stlkit.methods.stl import STL
from stlkit.networks import Hypernetwork, LowRankHypernetwork, mlp
from stlkit.transforms import TYPES, Augmentation
from stlkit.transforms.own import is_own
from stlkit.transforms.pairs import single_draws


class VariedSTL(STL):
    def build_code_networks(self, width: int) -> tuple[nn.Module, nn.Module]:
        settings, code_width = self.settings, self.settings.code_layers[-1]
        f_T = mlp(2 * width + settings.code_from_difference, settings.code_layers)
        if settings.phi_rank:
            return f_T, LowRankHypernetwork(code_width, width, settings.phi_rank)
        return f_T, Hypernetwork(code_width, width)

    def code(self, before: Tensor, after: Tensor) -> Tensor:
        if not self.settings.code_from_difference:
            return super().code(before, after)
        # The direction of the change is as plain for a faint transformation as for a strong one.
        change = after.float() - before.float()
        length = (change.square().mean(1, keepdim=True) + 1e-8).sqrt()
        return self.f_T(torch.cat([before, change / length, length.log()], dim=1))

    def draw(self, count: int, generator: Generator) -> Draws:
        size, group = self.settings.size, self.settings.group_size
        draws = [
            self.augmentation.sample(count, size, generator, aligned=True, group=group)
            for _ in range(2)
        ]
        if self.settings.single_share:
            names = ["crop", "jitter", *self._own()]
            single = single_draws(count // group, size, generator, [*TYPES, *self._own()])[2]
            draws.append({name: single[name].repeat_interleave(group, dim=0) for name in names})
        return draws

    def views(self, pixels: Tensor, draws: Draws) -> list[Tensor]:
        first, second = super().views(pixels, draws[:2])
        if not self.settings.single_share:
            return [first, second]
        # The third views go through f with the first, so that both meet the same batch statistics.
        group = self.settings.group_size
        count = group * max(1, round(self.settings.single_share * len(pixels) / group))
        chain = Augmentation(["crop", "jitter", *self._own()])
        third = chain.apply(first[:count], {name: rows[:count] for name, rows in draws[2].items()})
        return [torch.cat([first, third]), second]

    def pairs(self, batch: Batch, y1: Tensor, y2: Tensor) -> Pairs:
        y1, y3 = y1[: len(y2)], y1[len(y2) :]
        if not len(y3) and self.settings.group_size == 2:
            return super().pairs(batch, y1, y2)
        start = y1[: len(y3)]
        every_code = self.code(torch.cat([y1, y2, start, y3]), torch.cat([y2, y1, y3, start]))
        codes, singles = every_code.split([2 * len(y2), 2 * len(y3)])
        borrowed = self._from_neighbour(codes)
        pairs = {
            "inv": (self.g_inv(y1), self.g_inv(y2)),
            "equi": self.equi_pair(borrowed, y1, y2),
            "trans": self._partners(codes),
        }
        if len(y3):
            pairs["single"] = self._partners(singles)
        if len(y3) and self.settings.composition_weight:  # from view 2 to view 1, and on to 3
            halfway = self.phi(borrowed[len(y2) :][: len(y3)], y2[: len(y3)])
            arrived = self.phi(self._from_neighbour(singles)[: len(y3)], halfway)
            pairs["composition"] = (self.g_equi(y3), self.g_equi(arrived))
        return pairs

    def disagreement(
        self, term: str, pair: tuple[Tensor, Tensor], targets: tuple[Tensor, Tensor]
    ) -> Tensor:
        settings = self.settings
        if settings.base != "simclr" or term not in ("trans", "single"):
            return super().disagreement(term, pair, targets)
        # One game for each two places in a group, so that no partner counts as a negative.
        games = settings.group_size * (settings.group_size - 1) // 2
        temperature = settings.trans_temperature or settings.temperature
        sides = zip(*(side.chunk(games) for side in pair))
        return torch.stack([info_nce(*gathered(a, b), temperature) for a, b in sides]).mean()

    def _from_neighbour(self, codes: Tensor) -> Tensor:
        return codes.unflatten(0, (-1, self.settings.group_size)).roll(1, 1).flatten(0, 1)

    def _partners(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        group = self.settings.group_size
        places = [self.g_trans(codes[place::group]) for place in range(group)]
        first, second = zip(*combinations(places, 2))
        return torch.cat(first), torch.cat(second)

    def _own(self) -> list[str]:
        return [name for name in self.settings.transformations if is_own(name)]
