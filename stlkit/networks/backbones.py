"""Networks from elsewhere: timm's, and a reader's own module."""

from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from stlkit.errors import InputError, unknown
from stlkit.options import Option
from stlkit.own import Own

TIMM, MODULE = "timm:", "module:"
BUILT_IN = ("tiny", "small", "resnet18", "resnet50")


class Backbone(NamedTuple):
    network: nn.Module
    width: int  # of its features
    mean: tuple[float, ...]  # by which it expects its input to be standardised
    std: tuple[float, ...]


def is_foreign(name: str) -> bool:
    return name.startswith((TIMM, MODULE))


def encoder_option(default: str) -> Option:
    """It takes `default`, any name in `BUILT_IN`, "timm:NAME" or a module."""
    known = list(dict.fromkeys((*BUILT_IN, default)))

    def check(name: str, value: Any) -> str:
        if isinstance(value, nn.Module):
            return Own(MODULE + type(value).__name__, deepcopy(value))
        if not isinstance(value, str) or not (value in known or is_foreign(value)):
            raise unknown(name, value, [*known, "timm:NAME", "an nn.Module"])
        return value

    return Option(default, check)


def check_pretrained(name: str, pretrained: bool) -> None:
    if pretrained and not (name.startswith("resnet") or is_foreign(name)):
        raise InputError(
            f"There are no ImageNet weights for the encoder {name!r}. Pass encoder='resnet18', "
            "encoder='timm:NAME' or pretrained=False."
        )


def foreign_backbone(name: str, size: int) -> Backbone:
    if name.startswith(TIMM):
        network = timm_model(name, size, pretrained=False)
        mean, std = network.pretrained_cfg["mean"], network.pretrained_cfg["std"]
    elif isinstance(name, Own):
        network, mean, std = deepcopy(name.value).cpu(), (0, 0, 0), (1, 1, 1)
    else:
        kind = name.removeprefix(MODULE)
        raise InputError(
            f"This run's encoder is a module of its author's, a {kind}, and a run stores no code. "
            f"Build one like it, and pass it as encoder={kind}(...). Its weights are then replaced."
        )
    return Backbone(network, _width(network, name, size), tuple(mean), tuple(std))


def _timm_for(name: str) -> Any:
    try:
        import timm
    except ImportError:
        raise InputError(f"The encoder {name!r} needs timm: pip install timm") from None
    model = name.removeprefix(TIMM)
    # Only timm's own architectures: the name may come from a stranger's file, and timm would
    # also take it as an address to load from.
    if not timm.is_model(model) or ":" in model:
        raise InputError(f"timm has no model {model!r}. timm.list_models() lists those it has.")
    return timm


def timm_input_size(name: str) -> int:
    """The side of the images that a model was trained on."""
    model = name.removeprefix(TIMM)
    try:
        facts = _timm_for(name).get_pretrained_cfg(model)
    except RuntimeError:
        facts = None
    if facts is None or not facts.has_weights:
        raise InputError(f"timm has no weights for {model!r}. See timm.list_pretrained().")
    return facts.input_size[-1]


def timm_model(name: str, size: int, pretrained: bool) -> Any:
    timm, model = _timm_for(name), name.removeprefix(TIMM)
    try:
        fixed_size = getattr(timm.get_pretrained_cfg(model), "fixed_input_size", False)
        # A transformer has an embedding for each position, so it must know the size.
        options: dict[str, Any] = {"img_size": size} if fixed_size else {}
        return timm.create_model(model, pretrained=pretrained, num_classes=0, **options)
    except Exception as error:  # timm passes on the errors of the hub's client, too
        remedy = "Check the connection, or pass pretrained=False." if pretrained else ""
        raise InputError(f"timm could not make {model} at {size} px: {error}\n{remedy}") from None


@torch.no_grad()
def _width(network: nn.Module, name: str, size: int) -> int:
    """Found by a trial pass, in evaluation mode so that it leaves no trace."""
    contract = f"An encoder maps float images (N, 3, {size}, {size}) to features (N, d)"
    try:
        features = network.eval()(torch.rand(2, 3, size, size))
    except Exception as error:
        raise InputError(
            f"{contract}, but {name} failed on them: {error}\nIf it needs another size, pass size=."
        ) from error
    network.train()
    if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != 2:
        got = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise InputError(
            f"{contract}, but for two images {name} returned {got}. Wrap it in a module that "
            "pools or picks its features."
        )
    return features.shape[1]
