"""The optimisers, and the schedules of their learning rate."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stlkit.support.settings import Settings

_WARM_UP = 0.1


def make_optimizer(parameters: Sequence[Tensor], settings: Settings) -> torch.optim.Optimizer:
    rate, decay = settings.learning_rate, settings.weight_decay
    fused = parameters[0].device.type in ("cpu", "cuda")
    if settings.optimizer == "sgd":
        sgd = torch.optim.SGD(parameters, rate, momentum=0.9, weight_decay=decay, fused=fused)
        # Fused SGD leaves its momentum uninitialised if the fp16 scaler skips the first step.
        for parameter in parameters:
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return sgd
    betas = (0.5, 0.999) if settings.optimizer == "adam" else (0.9, 0.999)
    return torch.optim.AdamW(parameters, rate, betas, weight_decay=decay, fused=fused)


def optimizers_with_codes(
    networks: list[nn.Module], codes: list[nn.Module], settings: Settings
) -> list[torch.optim.Optimizer]:
    """Free codes are updated far less often than weights, and get a rate of their own."""
    for_codes = settings.with_values(learning_rate=settings.code_learning_rate)
    return [
        make_optimizer(list(nn.ModuleList(networks).parameters()), settings),
        make_optimizer(list(nn.ModuleList(codes).parameters()), for_codes),
    ]


def learning_rate_scale(step: int, settings: Settings, images: int) -> float:
    """The fraction of the learning rate that `step` uses."""
    assert settings.steps, "the loop turns epochs into steps"
    epoch_length = images // settings.batch_size
    if settings.schedule == "constant":
        return 1.0
    if settings.schedule == "thirds":
        return 0.33 ** (step // (30 * epoch_length))
    if settings.schedule == "cosine":  # lowered once an epoch, as in the paper
        fall = (step - step % epoch_length) / settings.steps
    else:
        rise = math.ceil(_WARM_UP * settings.steps)
        if step < rise:
            return (step + 1) / rise
        fall = (step - rise) / (settings.steps - rise)
    return (1 + math.cos(math.pi * fall)) / 2
