"""ImageNet weights, from the timm collection on the Hugging Face hub."""

import safetensors.torch
from torch import Tensor, nn

from stlkit.errors import InputError
from stlkit.networks.backbones import TIMM, is_foreign, timm_model
from stlkit.storage import data_folder

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
_MODELS = {"resnet18": "resnet18.a1_in1k", "resnet50": "resnet50.a1_in1k", "vgg16": "vgg16.tv_in1k"}


def has_values(network: nn.Module) -> bool:
    """A network on the meta device is only there to be measured, and needs no download."""
    return not any(weight.is_meta for weight in network.parameters())


def load_pretrained(network: nn.Module, name: str, size: int) -> None:
    """What `pretrained=True` does. A reader's own module has brought its weights along."""
    if name.startswith(TIMM) and has_values(network):
        network.load_state_dict(timm_model(name, size, pretrained=True).state_dict())
    elif not is_foreign(name):
        load_imagenet_weights(network, name, "pretrained=False")


def load_imagenet_weights(network: nn.Module, name: str, otherwise: str) -> None:
    """Fill all of `network` but its classifier. `otherwise` is the way to do without."""
    if not has_values(network):
        return
    wanted = [key for key in network.state_dict() if not key.startswith("fc.")]
    by_hand = data_folder() / f"{_MODELS[name]}.safetensors"
    try:
        weights = safetensors.torch.load_file(by_hand) if by_hand.exists() else _download(name)
        network.load_state_dict({key: weights[key] for key in wanted}, strict=False)
    except Exception as error:  # the hub's client raises its HTTP library's errors, too
        raise InputError(
            f"Could not get the ImageNet weights of {name}: {str(error)[:200]}\nDownload "
            f"model.safetensors of timm/{_MODELS[name]} from the Hugging Face hub by hand, and "
            f"save it as {by_hand}. Or pass {otherwise}."
        ) from None


def _download(name: str) -> dict[str, Tensor]:
    from huggingface_hub import hf_hub_download

    return safetensors.torch.load_file(
        hf_hub_download(f"timm/{_MODELS[name]}", "model.safetensors")
    )
