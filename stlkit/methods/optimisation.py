"""The optimisers and schedules that settings can name."""

import math

import torch
from torch import Tensor

from stlkit.settings import Settings

_WARM_UP = 0.1


def make_optimizer(parameters: list[Tensor], settings: Settings) -> torch.optim.Optimizer:
    rate, decay = settings.learning_rate, settings.weight_decay
    fused = parameters[0].device.type in ("cpu", "cuda")
    if settings.optimizer == "sgd":
        sgd = torch.optim.SGD(parameters, rate, momentum=0.9, weight_decay=decay, fused=fused)
        # Fused SGD leaves its momentum uninitialised if the fp16 scaler skips the first step.
        for parameter in parameters:
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return sgd
    return torch.optim.AdamW(parameters, rate, weight_decay=decay, fused=fused)


def learning_rate_scale(step: int, settings: Settings, images: int) -> float:
    """The fraction of the learning rate that `step` uses."""
    assert settings.steps, "the loop turns epochs into steps"
    if settings.schedule == "cosine":  # lowered once an epoch, as in the paper
        fall = (step - step % (images // settings.batch_size)) / settings.steps
    else:
        rise = math.ceil(_WARM_UP * settings.steps)
        if step < rise:
            return (step + 1) / rise
        fall = (step - rise) / (settings.steps - rise)
    return (1 + math.cos(math.pi * fall)) / 2
