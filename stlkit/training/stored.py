"""`load_run`: opening a stored run, with the reader's code that it needs."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from stlkit.data.catalogue import refuse_if_also_a_path
from stlkit.errors import InputError
from stlkit.methods import METHODS, Method, name_of
from stlkit.networks.backbones import MODULE, encoder_name, encoder_option
from stlkit.profiles import options_of
from stlkit.support.devices import choose_device
from stlkit.support.settings import Settings
from stlkit.support.storage import SHIPPED_WEIGHTS, explained
from stlkit.training.checkpoints import Checkpoint, read_checkpoint
from stlkit.training.folder import RunFolder
from stlkit.training.run import Run
from stlkit.training.stepper import sample_features
from stlkit.transforms.own import Kind, checked, plain_name, stored_name


def load_run(
    source: str | os.PathLike[str],
    *,
    device: str | None = None,
    encoder: nn.Module | None = None,
    method: type[Method] | None = None,
    transformations: Sequence[Kind] = (),
) -> Run:
    """Load a run. No file that this opens can run code.

    Args:
        source: A run folder, one checkpoint file, or the name of shipped weights: ``"stl"``,
            ``"stl-sharp"``, ``"stl-group"``, ``"simclr"``, ``"equimod"``, ``"abcd"`` or
            ``"abcd-matched"``. For a folder of such a name, write ``"./stl"``.
        device: Where the model runs. By default CUDA, MPS or the CPU, whichever is there.
        encoder: If the run was trained with a module of your own, one that is built like it. A
            copy of it gets the stored weights, and must then compute what the run's did.
        method: If the run was trained with a method of your own, its class.
        transformations: The functions of your own that it was trained with, if `evaluate` is to
            score them.
    """
    checkpoint = _find(source)
    settings = _with_encoder(_with_method(checkpoint.settings, method), encoder)
    settings = _with_functions(settings, transformations)
    return checked_run(replace(checkpoint, settings=settings), choose_device(device))


def checked_run(stored: Checkpoint, device: torch.device) -> Run:
    """A stored run whose settings carry the reader's code, which must fit the weights."""
    run = Run(stored, device)
    if (expected := stored.sample_features) is None:
        return run
    if (sample_features(run.model, device) - expected).norm() > 5e-3 * expected.norm():
        raise InputError(
            "With the stored weights, this encoder computes other features than the run's did. "
            "Pass a module, and a method, that are built exactly like those that were trained."
        )
    return run


def _find(source: str | os.PathLike[str]) -> Checkpoint:
    shipped = {path.stem: path for path in sorted(SHIPPED_WEIGHTS.glob("*.safetensors"))}
    path = Path(source).expanduser()
    if isinstance(source, str) and source in shipped:
        refuse_if_also_a_path(source, "the name of shipped weights")
        path = shipped[source]
    with explained(f"open {path}", "It has not been changed."):
        if path.is_file():
            return read_checkpoint(path)
        if path.is_dir() and (checkpoint := RunFolder(path).newest()):
            return checkpoint
    raise InputError(
        f"Found no checkpoint at {path.resolve()}. Pass the out folder of a run, or the name "
        f"of shipped weights: {', '.join(shipped)}."
    )


def _with_method(settings: Settings, method: type[Method] | None) -> Settings:
    stored = settings.method
    name = stored if method is None else name_of(method)
    if name != stored:
        raise InputError(f"This is a run of {stored}, and not of {name}. Check the folder.")
    if stored in METHODS:
        return settings
    if method is None:
        raise InputError(
            f"This is a run of {stored}, which stlkit does not have, and a run stores no code. If "
            f"it is your own method, pass its class as method={stored}. Otherwise upgrade stlkit."
        )
    values: dict[str, Any] = dict(vars(settings))
    for key, option in options_of(method, values.get("base", "simclr")).items():
        values.setdefault(key, option.default)
    return Settings(values, {name: method})


def _with_encoder(settings: Settings, encoder: nn.Module | None) -> Settings:
    if encoder is None:
        return settings
    if not settings.encoder.startswith(MODULE):
        raise InputError(f"This run's encoder is {settings.encoder}. Leave encoder out.")
    own = encoder_option("").check("encoder", encoder)
    return settings.with_values(encoder=encoder_name(own)).with_objects({encoder_name(own): own})


def _with_functions(settings: Settings, kinds: Sequence[Kind]) -> Settings:
    chain = getattr(settings, "transformations", ())
    for kind in map(checked, [kinds] if callable(kinds) else kinds):
        if stored_name(kind) not in chain:
            raise InputError(f"This run has no {plain_name(kind)}. Its transformations: {chain}.")
        if callable(kind):
            settings = settings.with_objects({stored_name(kind): kind})
    return settings
