"""The training loop: steps, and between them checks, checkpoints and progress."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from typing import Any, Protocol

import pandas as pd
import torch
from torch import Tensor

from stlkit.errors import TrainingError
from stlkit.losses.stl import Terms
from stlkit.support import processes
from stlkit.support.console import duration, note, progress_bar, warn
from stlkit.training.checkpoints import Checkpoint
from stlkit.training.manner import Manner

StepCallback = Callable[[int, dict[str, float]], object]


@contextmanager
def deferred_interrupts() -> Iterator[list[int]]:
    """Yield a list that gains a signal when it arrives, and deliver it after the block.

    A second Ctrl-C is delivered at once.
    """
    arrived: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield arrived
        return

    def defer(number: int, frame: object) -> None:
        if arrived and number == signal.SIGINT:
            raise KeyboardInterrupt
        arrived.append(number)

    previous = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    previous = {
        n: handler for n, handler in previous.items() if handler not in (None, signal.SIG_IGN)
    }
    for number in previous:
        signal.signal(number, defer)
    try:
        yield arrived
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if arrived:
        signal.raise_signal(arrived[0])


# Reading a loss makes the host wait for a GPU, so there it is done every few steps.
_GPU_STEPS_PER_CHECK = 10
WINDOW = 20  # steps over which the statistics must stay low
_LEAST = {"spread": 0.01, "rank": 1.5}
_CALLBACK_SECONDS = 2
_FORECAST_SECONDS = 3
_TRAINING_PER_SAVING = 60  # so that saving takes under 2% of a run


class Learner(Protocol):
    """What the loop drives: a `Stepper`, or the one that trains a detector."""

    model: Any

    def __call__(self, step: int) -> Terms:
        """Take a step, and return what is logged."""

    def restore(self, record: Checkpoint) -> None:
        """Go on from these weights and this state."""

    def stored_in(self, record: Checkpoint) -> Checkpoint:
        """`record`, with all that `restore` needs."""


class Loop:
    """`record` has the history and the time so far, and a stored run's weights to go on from."""

    def __init__(self, stepper: Learner, record: Checkpoint, manner: Manner) -> None:
        self.stepper, self.record, self.manner = stepper, record, manner
        self.folder = manner.folder
        self.total = record.settings.steps or 0
        if self.folder and record.weights:
            stepper.restore(record)
            record.weights, record.state = {}, {}  # the stepper has them now
            note(f"Continuing {self.folder.path} from step {record.step:,}.")
        self.masks = not_finite(stepper.model.state_dict())  # such as attention's
        self.saved_step = record.step
        self.checkpoint_seconds = manner.checkpoint_seconds
        self.warned_of_collapse = self.warned_of_saving = False

        self.step_callbacks: list[StepCallback] = []
        self.history_callbacks: list[Callable[[pd.DataFrame], object]] = []
        if manner.callback and processes.rank() == 0:
            callbacks: Any = (
                self.step_callbacks if manner.calls_each_step else self.history_callbacks
            )
            callbacks.append(manner.callback)

    def run(self) -> Checkpoint:
        """Train until the last step, the end of the budget or an interrupt."""
        record, stop = self.record, False
        stride = 1 if self.manner.device.type == "cpu" else _GPU_STEPS_PER_CHECK
        self.started = self.saved = self.reported = time.monotonic()
        self.warm: tuple[float, int] | None = None  # the time and step once start-up is paid for
        self.forecast_due = self.manner.progress
        bar = progress_bar(
            self.manner.progress, total=self.total, initial=record.step, desc=record.settings.method
        )
        with deferred_interrupts() as interrupts, bar:
            while record.step < self.total and not stop:
                steps = range(record.step, min(record.step + stride, self.total))
                before = time.monotonic()
                self._log([self.stepper(step) for step in steps])
                lap = time.monotonic() - before
                record.seconds += lap
                bar.set_postfix_str(f"loss {record.history['loss'][-1]:.2f}", refresh=False)
                bar.update(len(steps))
                stop = self._save_if_due(lap, bool(interrupts))
                self._report(steps, is_last=stop or record.step == self.total)
            bar.close()
            if record.step < self.total:
                note(f"Stopped at step {record.step:,} of {self.total:,}. {self._way_back()}")
        if self.total == 0:
            self._save()
        return replace(record, weights=self.stepper.model.state_dict())

    def _save_if_due(self, lap: float, is_interrupted: bool) -> bool:
        """Returns whether to stop. It looks a lap ahead, so that neither limit is overshot."""
        now = time.monotonic()
        soon = now + lap if self.warm else now  # the first lap may include compiling
        stop = is_interrupted or soon - self.started > self.manner.budget_seconds
        due = soon - self.saved > self.checkpoint_seconds
        stop, due = processes.in_any(stop, due)
        if due or stop or self.record.step == self.total:
            self._save()
            self.saved = time.monotonic()
            self._mind_the_cost(self.saved - now)
        return stop

    def _report(self, steps: range, is_last: bool) -> None:
        record, now = self.record, time.monotonic()
        for step, callback in product(steps, self.step_callbacks):
            callback(step + 1, {name: column[step] for name, column in record.history.items()})
        self.warm = self.warm or (now, record.step)
        since, first = self.warm
        if self.forecast_due and not is_last and now - since > _FORECAST_SECONDS:
            self._forecast((now - since) / (record.step - first), now - self.started)
            self.forecast_due = False
        if is_last or now - self.reported > _CALLBACK_SECONDS:
            for show in self.history_callbacks:
                show(record.history_table())
            self.reported = time.monotonic()

    def _log(self, rows: list[Terms]) -> None:
        history, first = self.record.history, self.record.step
        for name in dict.fromkeys([*history, *(name for row in rows for name in row)]):
            # A method may leave a term out of some steps.
            values = [(row[name] if name in row else row["loss"] * math.nan) for row in rows]
            column = processes.mean(torch.stack(values))
            history.setdefault(name, [math.nan] * first).extend(column.tolist())
        for step in range(first, self.record.step):
            if not math.isfinite(history["loss"][step]):
                terms = ", ".join(f"{name} {column[step]:.3g}" for name, column in history.items())
                raise self._diverged(f"The loss is not finite at step {step + 1:,} ({terms}).")
        if not self.warned_of_collapse and (message := collapse(history)):
            warn(message)
            self.warned_of_collapse = True

    def _save(self) -> None:
        def save() -> None:
            weights = self.stepper.model.state_dict()
            if not_finite(weights) - self.masks:
                raise self._diverged(f"The weights are not finite after step {self.record.step:,}.")
            if self.folder:
                self.folder.save(self.stepper.stored_in(self.record))

        processes.from_first(save)
        self.saved_step = self.record.step

    def _mind_the_cost(self, seconds: float) -> None:
        if self.manner.may_save_later:
            self.checkpoint_seconds = max(
                self.manner.checkpoint_seconds, _TRAINING_PER_SAVING * seconds
            )
        elif seconds > max(5, self.checkpoint_seconds / 4) and not self.warned_of_saving:
            warn(
                f"A checkpoint took {duration(seconds)}, and one is written every "
                f"{duration(self.checkpoint_seconds)}. Raise checkpoint_seconds to lose less time."
            )
            self.warned_of_saving = True

    def _diverged(self, what: str) -> TrainingError:
        kept = ""
        if self.folder and self.saved_step:
            kept = (
                f" The last good checkpoint, of step {self.saved_step:,}, is in {self.folder.path}."
            )
        precision = " or precision='fp32'" if self.manner.precision == "fp16" else ""
        return TrainingError(
            f"{what} The run has diverged: start a new one with a lower learning_rate{precision}."
            + kept
        )

    def _way_back(self) -> str:
        if self.folder:
            return f"It is saved in {self.folder.path}; the same command continues it."
        return "Nothing is saved; give an out folder to be able to continue."

    def _forecast(self, seconds_per_step: float, spent: float) -> None:
        left = (self.total - self.record.step) * seconds_per_step
        message = (
            f"At {1000 * seconds_per_step:,.0f} ms a step, this run needs {duration(left)} more."
        )
        if spent + left > self.manner.budget_seconds:
            reach = self.record.step + int((self.manner.budget_seconds - spent) / seconds_per_step)
            message += f" The time budget will stop it near step {reach:,}."
        if not self.folder and left > 600:
            message += " Without an out folder, an interruption loses it."
        note(message)


def collapse(history: dict[str, list[float]]) -> str | None:
    """A warning if the last steps' features have collapsed."""
    recent = {name: history.get(name, [])[-WINDOW:] for name in _LEAST}
    if len(recent["rank"]) < WINDOW or all(max(recent[n]) >= _LEAST[n] for n in _LEAST):
        return None
    return (
        f"The features have collapsed by step {len(history['rank']):,}: their spread is "
        f"{recent['spread'][-1]:.3f} and their rank {recent['rank'][-1]:.1f}. Check that the "
        "images differ from one another, or lower learning_rate."
    )


def not_finite(weights: dict[str, Tensor]) -> set[str]:
    floats = {name: tensor for name, tensor in weights.items() if tensor.is_floating_point()}
    checks = torch.stack([tensor.isfinite().all() for tensor in floats.values()])
    return {name for name, is_finite in zip(floats, checks.tolist()) if not is_finite}
