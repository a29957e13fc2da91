"""Calling a network without changing it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn


@contextmanager
def evaluating() -> Iterator[None]:
    """Call every module in evaluation mode, also one behind a lambda, and then put it back.

    A model from someone's loop is still in training mode, in which scoring it would overwrite its
    batch statistics.
    """
    switched: list[nn.Module] = []

    def switch(module: nn.Module, inputs: Any) -> None:
        if module.training:
            module.training = False
            switched.append(module)

    try:
        with nn.modules.module.register_module_forward_pre_hook(switch), torch.no_grad():
            yield
    finally:
        for module in switched:
            module.training = True
