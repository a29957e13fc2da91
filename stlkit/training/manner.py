"""The keywords of `train` that say how a run is carried out, and not what it learns."""

import inspect
import math
import os
from collections.abc import Callable
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import Any

import torch

from stlkit.errors import InputError
from stlkit.support import devices, processes
from stlkit.support.storage import is_on_drive
from stlkit.training.board import summary_writer
from stlkit.training.folder import RunFolder

_STEPS_WORTH_COMPILING = 10_000


class Manner:
    """Checks each keyword, and fills in its default, before any time is spent."""

    def __init__(
        self,
        *,
        out: str | os.PathLike[str] | None = None,
        max_minutes: float | None = None,
        checkpoint_seconds: float | None = None,
        device: str | torch.device | None = None,
        precision: str | None = None,
        compile: bool | None = None,
        progress: bool = True,
        callback: Callable[..., object] | None = None,
        tensorboard: bool = False,
    ) -> None:
        self.folder = None if out is None else RunFolder(Path(out).expanduser())
        self.device = devices.choose_device(device)
        self.precision = devices.choose_precision(self.device, precision)
        self.progress = progress

        self.budget_seconds = math.inf
        if max_minutes is not None:
            self.budget_seconds = 60 * _time_limit("max_minutes", max_minutes)

        asked = _asked_interval(checkpoint_seconds)
        usual = 300 if self.folder and is_on_drive(self.folder.path) else 30
        self.checkpoint_seconds = usual if asked is None else asked
        self.may_save_later = asked is None  # if saving is slow

        if compile not in (None, True, False):
            raise InputError(f"compile must be True, False or None; got {compile!r}.")
        self._compile = compile

        self.callback = callback
        self.calls_each_step = callback is not None and _takes_step_and_terms(callback)

        self.tensorboard = tensorboard
        if tensorboard and not self.folder:
            raise InputError("tensorboard=True writes into the run's folder. Pass out= too.")
        if tensorboard:
            summary_writer()  # it says what to install

    def compiles(self, steps: int) -> bool:
        if self._compile is not None:
            return self._compile
        is_one_modern_gpu = devices.has_native_bf16(self.device) and processes.count() == 1
        return is_one_modern_gpu and steps >= _STEPS_WORTH_COMPILING


def _asked_interval(seconds: Any) -> float | None:
    if seconds is None:
        seconds = os.environ.get("STLKIT_CHECKPOINT_SECONDS") or None
        with suppress(TypeError, ValueError):
            seconds = float(seconds or "")
    return None if seconds is None else _time_limit("checkpoint_seconds", seconds)


def _time_limit(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not float(value) >= 0:
        raise InputError(f"{name} must be a number, zero or more; got {value!r}.")
    return float(value)


def _takes_step_and_terms(callback: Any) -> bool:
    """Otherwise it takes the history so far."""
    if not callable(callback):
        raise InputError(f"callback must be a function of (step, terms); got {callback!r}.")
    try:
        signature = inspect.signature(callback)
    except ValueError:  # some built-in functions have none
        return False
    for count in (1, 2):
        with suppress(TypeError):
            signature.bind(*range(count))
            return count == 2
    raise InputError(f"callback must take (step, terms), or the history; yours takes {signature}.")
