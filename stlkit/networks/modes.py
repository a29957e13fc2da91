"""Evaluation mode for a model that may hide behind a function, and the way back.

A model from someone's loop is still in training mode, in which scoring it would draw dropout's
noise and overwrite its batch statistics. Readers often hand it over as `lambda x: model(x)`, so
this file uses two tricks to find it:

- It looks at the variables that a function refers to. That finds a model of which only methods are
  called, as in timm's `model.forward_head(model.forward_features(x))`.
- It hooks the calls of all modules while it is at work. That finds a model that lies deeper, in an
  object, a dict or a second function.
"""

import inspect
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import torch
from torch import nn


@contextmanager
def evaluating(*functions: Any) -> Iterator[None]:
    """Put the modules behind `functions`, and any that is called, in evaluation mode; and back."""
    with torch.no_grad(), uncompiled(), ExitStack() as way_back:

        def switch(module: nn.Module, inputs: Any = None) -> None:
            modes = {part: part.training for part in module.modules()}
            if any(modes.values()):
                way_back.callback(_restore, modes)
                with suppress(NotImplementedError):  # torch.export's modules have one mode only
                    module.eval()  # and not the flag alone: libraries build their filters here

        for function in functions:
            for module in modules_behind(function):
                switch(module)
        with nn.modules.module.register_module_forward_pre_hook(switch):
            yield


def _restore(modes: dict[nn.Module, bool]) -> None:
    """A module comes before its parts, so a part that had a mode of its own gets it again."""
    for module, mode in modes.items():
        if module.training != mode:
            module.train(mode)


def modules_behind(function: Any) -> list[nn.Module]:
    """A module itself, or those that a method, a partial or a function refers to."""
    named = [function, getattr(function, "__self__", None)]
    if isinstance(function, partial):
        return [m for each in (function.func, *function.args) for m in modules_behind(each)]
    if inspect.isfunction(function):
        variables = inspect.getclosurevars(function)
        named += [*variables.nonlocals.values(), *variables.globals.values()]
    return [each for each in named if isinstance(each, nn.Module)]


def uncompiled() -> AbstractContextManager[Any]:
    """torch.compile cannot trace our hooks. Unless it is loaded, there is nothing to switch off."""
    is_loaded = "torch._dynamo" in sys.modules
    return torch.compiler.set_stance("force_eager") if is_loaded else nullcontext()
