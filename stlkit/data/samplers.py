"""Which images make up each batch: shuffled, grouped by domain, or in pairs from the data."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stlkit.data.images import UNLABELLED, Images, content_factors
from stlkit.errors import InputError, unknown
from stlkit.support import processes
from stlkit.support.devices import stream

Sampler = Callable[[int], Tensor]  # from a step to the indices of its batch


def shuffled_batches(count: int, batch_size: int, seed: int) -> Sampler:
    """Full batches in a new order each epoch. The images left over sit that epoch out."""

    @lru_cache(maxsize=1)
    def order(epoch: int) -> Tensor:
        return torch.randperm(count, generator=stream(seed, "order", epoch))

    def batch(step: int) -> Tensor:
        epoch, place = divmod(step, count // batch_size)
        return order(epoch)[place * batch_size : (place + 1) * batch_size]

    return batch


def grouped_batches(labels: Tensor, domains: int, per_domain: int, seed: int) -> Sampler:
    """Batches of `per_domain` consecutive images from each of `domains` different domains.

    The domains take turns as the images of `shuffled_batches` do. On each turn a domain gives the
    next images of its own shuffled list. One that has too few gives some of them again.
    """
    sizes = labels.unique(return_counts=True)[1]
    members = labels.argsort(stable=True).split(sizes.tolist())
    choose = shuffled_batches(len(members), domains, seed)

    orders: dict[int, tuple[int, Tensor]] = {}  # each domain's latest shuffle, and its outcome

    def group(domain: int, turn: int) -> Tensor:
        own = members[domain]
        shuffle, place = divmod(turn, max(1, len(own) // per_domain))
        if domain not in orders or orders[domain][0] != shuffle:
            generator = stream(seed, f"domain {domain}", shuffle)
            orders[domain] = shuffle, torch.randperm(len(own), generator=generator)
        _, order = orders[domain]
        return own[order[(place * per_domain + torch.arange(per_domain)) % len(own)]]

    def batch(step: int) -> Tensor:
        turn = step // (len(members) // domains)
        return torch.cat([group(domain, turn) for domain in choose(step).tolist()])

    return batch


class _DomainBatches:
    """`grouped_batches`, an epoch at a time."""

    def __init__(self, rows: Tensor, sampler: Sampler, batch_size: int) -> None:
        self.rows = rows
        self.batch_at = sampler
        self.steps = len(rows) // batch_size
        self.epoch = 0

    def __len__(self) -> int:
        return max(1, self.steps // processes.count())

    def __iter__(self) -> Iterator[list[int]]:
        first = self.epoch * len(self)
        self.epoch += 1
        for step in range(first, first + len(self)):
            batch = self.batch_at(step * processes.count() + processes.rank())
            # A copy of an image would be its own negative.
            yield list(dict.fromkeys(self.rows[batch].tolist()))

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch


def domain_batches(labels: Any, domains: int = 4, per_domain: int = 32, *, seed: int = 0) -> Any:
    """A ``batch_sampler`` for a ``DataLoader``, whose batches suit `losses.domain_info_nce`.

    Each pass gives new batches, and about as many images as there are. To continue a run, call
    ``set_epoch(n)`` first. Under DDP, each process gets batches of its own.

    Args:
        labels: Each image's domain, as a number or a name. Images labelled -1 are left out.
        domains: How many domains a batch holds.
        per_domain: How many images each of them gives. A smaller domain gives all that it has.
        seed: Decides the batches. All processes need the same.
    """
    values = np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels)
    if values.ndim != 1:
        raise InputError(f"labels must hold one domain for each image; got shape {values.shape}.")
    rows = np.flatnonzero(values != UNLABELLED)
    present, numbers = np.unique(values[rows], return_inverse=True)
    if not isinstance(domains, Integral) or not 1 <= domains <= len(present):
        raise InputError(
            f"These labels name {len(present)} domains, so domains must be a whole number from 1 "
            f"to that; got {domains!r}."
        )
    if not isinstance(per_domain, Integral) or per_domain < 2:
        raise InputError(
            f"An image needs a negative from its domain, so per_domain must be a whole number of "
            f"at least 2; got {per_domain!r}."
        )
    sampler = grouped_batches(torch.from_numpy(numbers), domains, per_domain, seed)
    return _DomainBatches(torch.from_numpy(rows), sampler, domains * per_domain)


PLACE = "place"  # among a view's draws: its value of the factor, as a share of the range or period
_TOLERANCE = 0.1  # of a step, for values that were rounded when they were saved


class PairBatches:
    """A sampler of indices (N, 2), in which each two rows share a change of the factor.

    A *track* is the images of one object that agree in all other factors. A pair lies on one
    track. Two such pairs are of different objects. With `starts="shared"` they also start
    from the same value of the factor; with "own" they have nothing in common but the change.

    Attributes:
        grid: The image at each track and step of the factor, or -1.
        places: Each image's `PLACE`.
    """

    def __init__(
        self,
        images: Images,
        factor: str,
        period: float,
        batch_size: int,
        seed: int,
        starts: str = "shared",
    ) -> None:
        self.share_starts = starts == "shared"
        self.batch_size, self.seed, self.wraps = batch_size, seed, bool(period)
        factors = _factors(images, factor)
        assert images.labels is not None
        self.objects = images.labels
        usable = factors[factor].notna().to_numpy() & (images.labels != UNLABELLED).numpy()
        self.rows = torch.from_numpy(np.flatnonzero(usable))
        steps, count = _steps(factors[factor][usable], period)
        others = factors.drop(columns=factor)[usable]
        keys = [images.labels.numpy()[usable], *(others[name] for name in others)]
        tracks = others.groupby(keys, dropna=False).ngroup().to_numpy(copy=True)
        self.tracks, self.steps = torch.from_numpy(tracks), torch.from_numpy(steps)
        self.grid = torch.full((tracks.max() + 1, count), -1)
        self.grid[self.tracks, self.steps] = self.rows
        self.places = torch.zeros(len(images)).index_put((self.rows,), self.steps / count)

        on_a_track = self.rows[(self.grid >= 0).sum(1)[self.tracks] > 1]
        if len(self.objects[on_a_track].unique()) < 2:
            raise InputError(
                f"pairs={factor!r} needs two objects or more, each with images that differ in "
                f"{factor} and agree in the other factors, {list(others)}. {images.name} has too "
                "few. Take columns that change along with it out of factors.csv."
            )
        places = torch.stack([self.objects[self.rows], self.steps]).unique(dim=1)[1]
        if self.share_starts and len(places.unique()) == len(places):
            raise InputError(
                f"No two objects of {images.name} have the same value of {factor}, so partners "
                "cannot share a start. Pass pair_starts='own'."
            )

    def __call__(self, step: int) -> Tensor:
        generator = stream(self.seed, "pairs", step)
        wanted, found = self.batch_size // 2, torch.empty(0, 2, 2).long()
        while len(found) < wanted:
            found = torch.cat([found, self._groups(4 * wanted, generator)])
        return found[:wanted].flatten(0, 1)

    def _groups(self, tries: int, generator: torch.Generator) -> Tensor:
        """Random groups, less those that ask for an image which the data lacks."""
        count = self.grid.shape[1]
        starts = torch.randint(len(self.rows), (tries, 2), generator=generator)
        goals = torch.randint(count, (tries, 1), generator=generator)
        tracks, begins = self.tracks[starts], self.steps[starts]
        if self.share_starts:
            begins = begins[:, :1].expand_as(begins)
        ends = begins + goals - begins[:, :1]
        is_inside = ((ends >= 0) & (ends < count)) | self.wraps
        pairs = torch.stack([self.grid[tracks, begins], self.grid[tracks, ends % count]], 2)
        are_strangers = self.objects[pairs[:, 0, 0]] != self.objects[pairs[:, 1, 0]]
        return pairs[(is_inside & (pairs >= 0).all(2)).all(1) & are_strangers]


def change_label(first: Tensor, second: Tensor, period: float) -> Tensor:
    """Two numbers for a method with labels, which are zero for no change."""
    change = second - first
    if not period:
        return torch.stack([change, change.square()], dim=1)
    angle = 2 * torch.pi * change
    return torch.stack([angle.sin(), 1 - angle.cos()], dim=1)


def _factors(images: Images, factor: str) -> pd.DataFrame:
    factors = content_factors(images)
    if factors.columns.empty:
        raise InputError(
            f"pairs={factor!r} needs a subfolder for each object, and a factors.csv with a column "
            f"{factor} that varies within an object. {images.name} has no such column."
        )
    if factor not in factors:
        raise unknown("factor for pairs", factor, factors.columns)
    if not pd.api.types.is_numeric_dtype(factors[factor]):
        raise InputError(f"Pairs share a change of {factor}, so its values must be numbers.")
    return factors


def _steps(values: pd.Series, period: float) -> tuple[np.ndarray, int]:
    """Each value as a number of even steps from the least, and how many steps there are."""
    offsets = (values - values.min()).to_numpy(float)
    gaps = np.diff(np.unique(offsets))
    if period and offsets.max() > period:
        raise InputError(
            f"{values.name} spans {offsets.max():g}, which is more than pair_period={period:g}. "
            "Give the length of a whole turn in the factor's own unit."
        )
    span = period or offsets.max()
    count = round(span / gaps.min())
    steps = offsets * count / span
    if count > 4 * len(gaps) + 4 or np.abs(steps - steps.round()).max() > _TOLERANCE:
        raise InputError(
            f"Two objects must share a change of {values.name}, so its values must lie in even "
            f"steps{' around pair_period' if period else ''}. Round them in factors.csv."
        )
    steps = steps.round().astype(int)
    return (steps % count, count) if period else (steps, count + 1)
