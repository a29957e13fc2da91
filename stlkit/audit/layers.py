"""The equivariance report at several depths of a network, from one pass through it."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stlkit.data import Images
from stlkit.report import measure_moves, score_moves
from stlkit.training import Run

_MOST_LAYERS = 5
_THUMBNAIL = 4


def layers_of(backbone: nn.Module) -> dict[str, nn.Module]:
    """A few places between a network's input and its output, from first to last."""
    modules = dict(backbone.named_modules())
    stages = [name for name, module in modules.items() if hasattr(module, "feature_info")]
    if stages:  # timm knows where its networks' stages end
        prefix = f"{stages[0]}." if stages[0] else ""
        described: Any = modules[stages[0]].feature_info
        names = [prefix + stage["module"] for stage in described]
    else:
        names = [name for name in modules if name in ("layer1", "layer2", "layer3", "layer4")]
    found = {name: modules[name] for name in names if name in modules}
    if not found:
        activations = [
            each for each in modules.values() if isinstance(each, nn.ReLU | nn.LeakyReLU)
        ]
        found = {f"layer {number}": each for number, each in enumerate(activations, 1)}
    places = np.linspace(0, len(found) - 1, min(len(found), _MOST_LAYERS)).round().astype(int)
    return dict(list(found.items())[place] for place in places)


class _Depths(nn.Module):
    """Maps images to the features of every depth, side by side."""

    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.encoder = encoder
        self.widths: dict[str, int] = {}

    def forward(self, pixels: Tensor) -> Tensor:
        found = {"pixels": F.adaptive_avg_pool2d(pixels, _THUMBNAIL).flatten(1)}

        def keep(name: str) -> Callable[..., None]:
            return lambda module, inputs, output: found.update({name: self._averaged(output)})

        with ExitStack() as hooks:
            for name, layer in layers_of(self.encoder.backbone).items():
                hooks.enter_context(layer.register_forward_hook(keep(name)))
            found["output"] = self.encoder(pixels)
        self.widths = {name: features.shape[1] for name, features in found.items()}
        return torch.cat(list(found.values()), dim=1)

    def _averaged(self, output: Tensor) -> Tensor:
        """Over the places of a map, or over a transformer's tokens."""
        if output.ndim == 4 and getattr(self.encoder.backbone, "output_fmt", "") != "NHWC":
            return output.mean((2, 3))
        return output.reshape(len(output), -1, output.shape[-1]).mean(1)


def layer_table(run: Run, images: Images, pairs_per_type: int) -> pd.DataFrame:
    """The columns of a `Report`, with a row for each ``layer`` and ``transformation``."""
    depths = _Depths(run.model.encoder)
    moves = measure_moves(depths, images, pairs_per_type=pairs_per_type)
    tables, start = {}, 0
    for layer, width in depths.widths.items():
        columns = slice(start, start := start + width)
        here = moves._replace(clean=moves.clean[:, columns], after=moves.after[:, columns])
        tables[layer] = score_moves(here)
    return pd.concat(tables, names=["layer"]).reset_index()
