"""From what a reader calls a model to a run."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from stlkit.console import warn
from stlkit.data.images import Summary
from stlkit.devices import choose_device
from stlkit.errors import InputError
from stlkit.networks.backbones import TIMM, timm_input_size
from stlkit.profiles import choose_settings
from stlkit.settings import make_settings
from stlkit.training import Run, load_run
from stlkit.training.checkpoints import Checkpoint

Model = Run | str | os.PathLike[str]


def open_model(model: Model, size: int | None = None) -> Run:
    """`size` is for a model from timm, which otherwise gets the one that it was trained at."""
    if isinstance(model, str) and model.startswith(TIMM):
        size = timm_input_size(model) if size is None else size
        # A pretrained network is a run that has taken no step.
        settings = choose_settings("simclr", "smoke", encoder=model, pretrained=True, size=size)
        no_data = Summary("no data", "", 0, 0)
        return Run(Checkpoint(replace(settings, steps=0), no_data), choose_device())
    if not isinstance(model, Model):
        raise InputError(
            "A model is a run, its folder, the name of shipped weights or 'timm:NAME'; got "
            f"{type(model).__name__}. A module goes into linear_probe or equivariance_report."
        )
    run = model if isinstance(model, Run) else load_run(model)
    if not run.finished:
        warn(f"This run is unfinished: {run}.")
    return run


def by_name(models: Model | Sequence[Model], size: int | None) -> dict[str, Run]:
    """All are opened at once, so that a misspelt name shows before any time is spent."""
    listed: Any = models if isinstance(models, list | tuple) else [models]
    names = [str(model) for model in listed]
    if not names:
        raise InputError("Name one model or more.")
    return {
        name if names.count(name) == 1 else f"{name} ({place})": open_model(model, size)
        for place, (name, model) in enumerate(zip(names, listed), 1)
    }


def control_of(run: Run) -> Run:
    """The run at its start; or, for a pretrained network as it came, at random weights."""
    if run.settings.steps == 0 and run.settings.pretrained:
        settings = make_settings(dict(vars(run.settings), pretrained=False))
        return Run(Checkpoint(settings, run.data), run.device)
    return run.untrained()
