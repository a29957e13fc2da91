"""ImageNet weights, from the timm collection on the Hugging Face hub."""

import safetensors.torch
from torch import Tensor, nn

from stlkit.errors import InputError
from stlkit.storage import data_folder

_MODELS = {"resnet18": "resnet18.a1_in1k", "resnet50": "resnet50.a1_in1k", "vgg16": "vgg16.tv_in1k"}


def load_imagenet_weights(network: nn.Module, name: str, otherwise: str) -> None:
    """Fill all of `network` but its classifier. `otherwise` is the way to do without."""
    own = network.state_dict()
    wanted = [key for key in own if not key.startswith("fc.")]
    by_hand = data_folder() / f"{_MODELS[name]}.safetensors"
    try:
        weights = safetensors.torch.load_file(by_hand) if by_hand.exists() else _download(name)
        network.load_state_dict(own | {key: weights[key] for key in wanted})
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
