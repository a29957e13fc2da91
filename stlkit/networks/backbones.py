"""Networks from elsewhere: timm's and a reader's own. They are tried, and never changed."""

from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from stlkit.errors import InputError, unknown
from stlkit.networks.modes import evaluating, uncompiled
from stlkit.support.settings import Option

TIMM, MODULE = "timm:", "module:"
BUILT_IN = ("tiny", "small", "resnet18", "resnet50")


class Backbone(NamedTuple):
    network: nn.Module
    width: int  # of its features
    mean: tuple[float, ...]  # by which it expects its input to be standardised
    std: tuple[float, ...]


def is_foreign(name: str) -> bool:
    return name.startswith((TIMM, MODULE))


def encoder_name(encoder: str | nn.Module) -> str:
    """The name under which a run stores it."""
    return encoder if isinstance(encoder, str) else MODULE + type(encoder).__name__


def encoder_option(default: str, *others: str) -> Option:
    """It takes these names, any name in `BUILT_IN`, "timm:NAME" or a module."""
    known = list(dict.fromkeys((*BUILT_IN, default, *others)))

    def check(name: str, value: Any) -> str | nn.Module:
        if isinstance(value, nn.Module):
            return _copied(value)
        if not isinstance(value, str) or not (value in known or is_foreign(value)):
            raise unknown(name, value, [*known, "timm:NAME", "an nn.Module"])
        return value

    return Option(default, check)


def unwrapped(module: Any) -> Any:
    """The network inside a wrapper for several GPUs, whose weights have the names it gave them."""
    is_wrapper = isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel)
    return module.module if is_wrapper else module


def _copied(module: nn.Module) -> nn.Module:
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise InputError("Your module has lazy layers. Call it once on a batch, and pass it again.")
    try:
        copy = deepcopy(unwrapped(module)).float()  # training chooses its own precision
        if not all(weight.is_leaf for weight in copy.parameters()):
            raise RuntimeError("the weights of a TorchScript copy stay tied to the original's")
    except Exception as error:
        raise InputError(
            f"stlkit works on a copy of your {type(module).__name__}, and cannot make one: "
            f"{str(error)[:200]}\nPass a plain module that keeps no results of earlier calls. For "
            "weight norm, use nn.utils.parametrizations.weight_norm."
        ) from error
    if unwrapped(module) is not module:
        copy.register_load_state_dict_pre_hook(_drop_wrappers_prefix)
    return copy


def _drop_wrappers_prefix(_: nn.Module, weights: dict[str, Tensor], prefix: str, *__: Any) -> None:
    """Runs of earlier releases stored a wrapped network's weights under the wrapper's names."""
    for name in [name for name in weights if name.startswith(f"{prefix}module.")]:
        weights[prefix + name.removeprefix(f"{prefix}module.")] = weights.pop(name)


def check_pretrained(name: str, pretrained: bool) -> None:
    if pretrained and not (name.startswith("resnet") or is_foreign(name)):
        raise InputError(
            f"There are no ImageNet weights for the encoder {name!r}. Pass encoder='resnet18', "
            "encoder='timm:NAME' or pretrained=False."
        )


def foreign_backbone(encoder: str | nn.Module, size: int) -> Backbone:
    name = encoder_name(encoder)
    if name.startswith(TIMM):
        network = timm_model(name, size, pretrained=False)
        mean, std = network.pretrained_cfg["mean"], network.pretrained_cfg["std"]
    elif isinstance(encoder, nn.Module):
        network, mean, std = deepcopy(encoder).cpu(), (0, 0, 0), (1, 1, 1)
    else:
        kind = name.removeprefix(MODULE)
        raise InputError(
            f"This run's encoder is a module of its author's, a {kind}, and a run stores no code. "
            f"Build one like it, and pass it as encoder={kind}(...). Its weights are then replaced."
        )
    with evaluating(network):
        width = _features(network, name, torch.rand(2, 3, size, size)).shape[1]
    return Backbone(network, width, tuple(mean), tuple(std))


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


def _features(network: nn.Module, name: str, pixels: Tensor, how: str = "") -> Tensor:
    count, _, _, size = pixels.shape
    contract = f"An encoder maps float images (N, 3, {size}, {size}) to features (N, d)"
    try:
        features = network(pixels)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{contract}, but a copy of {name} failed on them{how}: {error!r}\nIf it needs another "
            "size, pass size=. A hook or lambda in it would still refer to the original."
        ) from error
    if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != count:
        got = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise InputError(
            f"{contract}, but for N = {count}{how} {name} returned {got}. Wrap it in a module that "
            "pools or picks its features, and write flatten(1) in place of squeeze()."
        )
    return features


def _refusing_strangers(network: nn.Module, name: str) -> RemovableHandle:
    """Hook the calls of all modules: a copy whose forward is a lambda still calls the original."""
    parts = set(network.modules())

    def refuse(module: nn.Module, inputs: Any) -> None:
        learns = any(weight.requires_grad for weight in module.parameters())
        if module not in parts and (learns or (module.training and [*module.buffers()])):
            raise InputError(
                f"{name} calls a {type(module).__name__} that a copy of it does not hold, so "
                "training would neither train nor save it. Define forward in a class, and not "
                "as a lambda, and keep its layers in attributes or an nn.ModuleList."
            )

    return nn.modules.module.register_module_forward_pre_hook(refuse)


@torch.enable_grad()
def try_out(encoder: str | nn.Module, size: int) -> None:
    """Refuse a network from elsewhere that training would fail on, or silently not train."""
    name = encoder_name(encoder)
    if not is_foreign(name):
        return
    with torch.random.fork_rng(devices=[]):
        if isinstance(encoder, nn.Module):
            network = deepcopy(encoder).cpu()
        else:
            network = timm_model(name, size, pretrained=False)
        patch = getattr(getattr(network, "patch_embed", None), "patch_size", 1)
        if isinstance(patch, tuple) and size % patch[0]:
            raise InputError(
                f"{name} cuts pictures into patches of {patch[0]} px, and at {size} px would never "
                f"see two of their edges. Pass a size that is a multiple of {patch[0]}."
            )
        pixels = torch.rand(4, 3, size, size)
        with _refusing_strangers(network, name), uncompiled():
            network.eval()
            with torch.no_grad():
                once, again = (_features(network, name, pixels[:1]) for _ in range(2))
            network.train()
            features = _features(network, name, pixels, " in training mode")
    if not once.allclose(again, 1e-3, 1e-5, equal_nan=True):
        raise InputError(
            f"{name} draws random numbers in evaluation mode too. Return its mean there."
        )
    learnt = [weight for weight in network.parameters() if weight.requires_grad]
    if learnt and features.requires_grad:
        features.sum().backward(inputs=learnt)
    if learnt and all(weight.grad is None for weight in learnt):
        raise InputError(
            f"No gradient reaches the weights of a copy of {name}. Take no_grad and detach out of "
            "its forward, or freeze it with requires_grad_(False)."
        )
