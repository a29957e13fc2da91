"""Whether the run in a folder is the one that is asked for.

A run is its settings, its data and, if it has any, the reader's own code. What it computes plays
no part, so another processor's rounding changes nothing.
"""

import sys
import zlib
from dataclasses import dataclass, field

from stlkit.data import Images
from stlkit.data.images import content_factors
from stlkit.support.settings import Settings
from stlkit.training.own_code import Digests

_ROUNDING = 1e-5  # of a tensor's length


@dataclass(frozen=True)
class Identity:
    """What tells two runs apart, besides their settings and the hash of their images."""

    factors: int | None = None  # a checksum, if they decide the batches
    unknown: str = ""  # why the rest could not be had
    python: str = ""
    # Those of `Digests`.
    compiled: dict[str, str] = field(default_factory=dict)
    written: dict[str, str] = field(default_factory=dict)
    tensors: list[tuple[float, float]] = field(default_factory=list)


def identify(settings: Settings, images: Images) -> Identity:
    factors = None
    if getattr(settings, "pairs", ""):
        factors = zlib.crc32(content_factors(images).to_numpy(str).tobytes())
    if getattr(settings, "frozen_hash", ""):  # that setting stands for the reader's encoder
        return Identity(factors)
    try:
        code = Digests(settings.own_objects)
    except Exception as error:  # any object may refuse in its own way
        return Identity(factors, f"your code refers to something that has no fixed value ({error})")
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return Identity(factors, "", python, code.compiled, code.written, code.tensors)


def objection(stored: Identity, here: Identity) -> str:
    """Why a folder's run may not be this one, as the end of a sentence. It is empty if it is."""
    if reason := stored.unknown or here.unknown:
        return f"cannot tell whether it holds this run, because {reason}"
    if stored.factors != here.factors:
        return "holds another run: the table of factors has changed"
    old, new = stored.compiled, here.compiled
    if stored.python != here.python:
        old, new = stored.written, here.written
    if changed := [name for name in {**new, **old} if old.get(name) != new.get(name)]:
        name = changed[0].rstrip("'")
        return (
            f"holds another run: in your code, {name} has changed. That may "
            "be a statement, a value, a layer, or which parts are frozen"
        )
    for (length, old_sum), (_, new_sum) in zip(stored.tensors, here.tensors):
        if abs(new_sum - old_sum) > _ROUNDING * length:
            return "holds another run: it began with other weights, as an unseeded module does"
    return ""
