"""Writing an encoder for use outside stlkit. The ending decides the format."""

import io
import os
from collections import OrderedDict
from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from stlkit.errors import InputError
from stlkit.support.storage import Output
from stlkit.training.checkpoints import own_copy

_SIGNATURE = "exported by stlkit"
_GRAPHS = (".onnx", ".pt2")
_ENCODER = Output(
    "An encoder",
    dict.fromkeys((*_GRAPHS, ".safetensors", ".pt", ".pth", ".bin", ".ckpt"), _SIGNATURE.encode()),
)


def write_encoder(encoder: Any, size: int, path: str | os.PathLike[str]) -> Path:
    target = _ENCODER.check(path)
    suffix = target.suffix.lower()
    # Through memory, since torch's own writers hide why a write has failed.
    content = _graph(encoder, size, suffix) if suffix in _GRAPHS else _weights(encoder, suffix)
    with _ENCODER.open(target) as file:
        file.write(content)
    return target


def _weights(encoder: Any, suffix: str) -> bytes:
    if any(not name.startswith("backbone.") for name in encoder.state_dict()):
        raise InputError(
            f"A {suffix} file holds the backbone alone, and this encoder has appended "
            "features to it. Export the whole encoder as .onnx or .pt2."
        )
    weights: Any = OrderedDict(
        (name.replace("_orig_mod.", ""), own_copy(tensor))  # torch.compile's wrapper adds that
        for name, tensor in encoder.backbone.state_dict().items()
    )
    if suffix == ".safetensors":
        return safetensors.torch.save(weights, {"format": "pt", "origin": _SIGNATURE})
    weights._metadata, content = {_SIGNATURE: {}}, io.BytesIO()
    torch.save(weights, content)
    return content.getvalue()


def _graph(encoder: nn.Module, size: int, suffix: str) -> bytes:
    """The whole encoder, with its standardisation, for batches of any length."""
    if suffix == ".onnx" and not (find_spec("onnx") and find_spec("onnxscript")):
        raise InputError("Exporting to ONNX needs two more packages: pip install onnx onnxscript")
    network, example = deepcopy(encoder).cpu().eval(), (torch.zeros(2, 3, size, size),)
    shapes = ({0: torch.export.Dim("batch", min=1, max=2**15)},)
    try:
        # This fails if the batch's length gets fixed, where ONNX's own tracing would go on.
        program = torch.export.export(network, example, dynamic_shapes=shapes)
        if suffix == ".pt2":
            content = io.BytesIO()
            torch.export.save(program, content, extra_files={"origin": _SIGNATURE})
            return content.getvalue()
        names: dict[str, Any] = {"input_names": ["pixels"], "output_names": ["features"]}
        onnx: Any = torch.onnx.export(
            program, example, dynamic_shapes=shapes, dynamo=True, verbose=False, **names
        )
        onnx.model.doc_string = _SIGNATURE
        return onnx.model_proto.SerializeToString()
    except Exception as error:  # the tracers have many kinds, and none is the reader's to catch
        raise InputError(
            f"PyTorch could not turn this encoder into a {suffix} graph for a batch of any length: "
            f"{str(error)[:300]}\nIf it uses len(x), write x.shape[0]. Or export its weights as "
            ".safetensors."
        ) from error
