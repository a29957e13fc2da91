"""Writing an encoder for use outside stlkit. The file's ending decides the format."""

import io
import os
from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from stlkit.console import warn
from stlkit.errors import InputError
from stlkit.storage import output_file
from stlkit.training.checkpoints import own_copy

_FOR_TORCH_SAVE = ("", ".pt", ".pth", ".bin", ".ckpt")


def write_encoder(encoder: Any, size: int, path: str | os.PathLike[str]) -> Path:
    suffix = Path(path).suffix.lower()
    # Through memory, since torch's own writers hide why a write has failed.
    if suffix in (".onnx", ".pt2"):
        content = _graph(encoder, size, suffix)
    else:
        content = _weights(encoder.backbone, suffix)
    with output_file(path, "encoder.pt") as file:
        file.write(content)
    return Path(path).expanduser()


def _weights(network: nn.Module, suffix: str) -> bytes:
    weights = {name: own_copy(tensor) for name, tensor in network.state_dict().items()}
    if suffix == ".safetensors":
        return safetensors.torch.save(weights)
    if suffix not in _FOR_TORCH_SAVE:
        warn(
            f"There is no export to {suffix}, so this file holds a state dict for torch.load. The "
            "other formats are .onnx, .pt2 and .safetensors."
        )
    content = io.BytesIO()
    torch.save(weights, content)
    return content.getvalue()


def _graph(encoder: nn.Module, size: int, suffix: str) -> bytes:
    """The whole encoder, with its standardisation, for batches of any length."""
    if suffix == ".onnx" and not (find_spec("onnx") and find_spec("onnxscript")):
        raise InputError("Exporting to ONNX needs two more packages: pip install onnx onnxscript")
    network, example = deepcopy(encoder).cpu().eval(), (torch.zeros(2, 3, size, size),)
    shapes = ({0: torch.export.Dim("batch", min=1, max=2**15)},)
    try:
        if suffix == ".onnx":
            names: dict[str, Any] = {"input_names": ["pixels"], "output_names": ["features"]}
            onnx: Any = torch.onnx.export(
                network, example, dynamic_shapes=shapes, dynamo=True, verbose=False, **names
            )
            return onnx.model_proto.SerializeToString()
        content = io.BytesIO()
        torch.export.save(torch.export.export(network, example, dynamic_shapes=shapes), content)
        return content.getvalue()
    except Exception as error:  # the tracers have many kinds, and none is the reader's to catch
        raise InputError(
            f"PyTorch could not turn this encoder into a {suffix} graph: {str(error)[:300]}\n"
            "Export its weights as .safetensors instead."
        ) from error
