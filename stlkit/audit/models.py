"""From what a reader names to a run, with the way in which it reads images."""

import os
from dataclasses import replace
from typing import Any

from stlkit.data.described import TABLE_CHOICES
from stlkit.data.images import Summary
from stlkit.data.pictures import CHOICES, Reading
from stlkit.errors import InputError, unknown
from stlkit.networks.backbones import TIMM, timm_input_size, try_out
from stlkit.profiles import choose_settings
from stlkit.support.console import warn
from stlkit.support.devices import choose_device
from stlkit.training import Run, load_run
from stlkit.training.checkpoints import Checkpoint

ModelSource = Run | str | os.PathLike[str]


def open_model(model: ModelSource, size: int | None = None) -> Run:
    """`size` is for a model from timm, which otherwise gets the one that it was trained at."""
    if isinstance(model, str) and model.startswith(TIMM):
        size = timm_input_size(model) if size is None else size
        # A pretrained network is a run that has taken no step.
        settings = choose_settings("simclr", "smoke", encoder=model, pretrained=True, size=size)
        try_out(model, size)
        no_data = Summary("no data", "", 0, 0)
        stored = Checkpoint(settings.with_values(steps=0), no_data, reading=Reading(fit=model))
        return Run(stored, choose_device())
    if not isinstance(model, Run | str | os.PathLike):
        raise InputError(
            "A model is a run, its folder, the name of shipped weights or 'timm:NAME'; got "
            f"{type(model).__name__}. A module goes into linear_probe or report."
        )
    run = model if isinstance(model, Run) else load_run(model)
    if not run.finished:
        warn(f"This run is unfinished: {run}.")
    return run


def by_name(models: Any) -> dict[str, Any]:
    listed = models if isinstance(models, list | tuple) else [models]
    names = [getattr(m, "__name__", type(m).__name__) if callable(m) else str(m) for m in listed]
    if not names:
        raise InputError("Name one model or more.")
    return {
        name if names.count(name) == 1 else f"{name} ({place})": model
        for place, (name, model) in enumerate(zip(names, listed), 1)
    }


def reading_for(run: Run | None, choices: dict[str, Any]) -> Reading:
    """Images are read as the run's own were, unless the reader chooses otherwise."""
    for name in choices.keys() - set(CHOICES):
        raise unknown("choice for reading images", name, [*CHOICES, *TABLE_CHOICES])
    return replace(run.reading if run else Reading(), **choices)


def control_of(run: Run) -> Run:
    """The run at its start; or, for a pretrained network as it came, at random weights."""
    if run.settings.steps == 0 and run.settings.pretrained:
        settings = run.settings.with_values(pretrained=False)
        return Run(Checkpoint(settings, run.data), run.device)
    return run.untrained()
