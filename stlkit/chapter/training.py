"""The runs that a notebook trains: the names of their folders, and how long they will take."""

import hashlib
from typing import Any

from stlkit.data.images import Images, summarise
from stlkit.errors import InputError
from stlkit.support.console import duration
from stlkit.support.devices import choose_device as choose_device  # the chapters get it here
from stlkit.support.settings import MANNER
from stlkit.training.own_code import Digests
from stlkit.training.trainer import seconds_left


def run_folder(
    method: str, data: str | Images, profile: str, seed: int, overrides: dict[str, Any]
) -> str:
    """A folder name that differs whenever the run would, so that a sweep needs no care.

    `data` is the training images, or only their name. Images from files add a hash of their
    pixels to the name, so that a changed folder, or another of the same name, gets a new run.
    """
    if not isinstance(data, str):
        data = f"{data.name}-{summarise(data).hash[:6]}" if data.paths else data.name
    if own := sorted(overrides.keys() & {"profile", "seed", "out", "callback"}):
        raise InputError(f"The notebook sets {own} itself. Take them out of overrides.")
    for name in overrides.keys() & {"transformations", "targets"}:
        if isinstance(links := overrides[name], list | tuple) and any(map(callable, links)):
            known = [Digests({name: link}).compiled if callable(link) else link for link in links]
            overrides = overrides | {name: known}
    changes = sorted(item for item in overrides.items() if item[0] not in MANNER)
    suffix = "-" + hashlib.sha256(repr(changes).encode()).hexdigest()[:6] if changes else ""
    return f"{method}-{profile}-{data}-seed{seed}{suffix}"


def announce(*runs: dict[str, Any]) -> None:
    """Say how long all these runs will take, except at ``smoke`` and ``quick``.

    Each run is a dict of the keywords of a call of `train`, with ``method`` and ``profile``.
    """
    if long := [run for run in runs if run["profile"] not in ("smoke", "quick")]:
        total = duration(sum(seconds_left(**run) for run in long))
        print(f"The training that is left in this chapter will take about {total}.")
