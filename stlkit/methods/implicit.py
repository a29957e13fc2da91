"""Implicit equivariance: a head h must tell from the features how the views were made."""

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional as F

from stlkit.methods.base import Batch, Draws
from stlkit.methods.joint import JointEmbedding
from stlkit.networks import mlp
from stlkit.transforms.labels import WIDTHS, labels, relative_labels


class ESSL(JointEmbedding):
    """E-SSL (Dangovski et al., 2021): predict a view's own label from that view alone.

    The target "rotation" adds the original's task: which quarter turn a small extra view has had.
    """

    def build_heads(self, width: int) -> None:
        super().build_heads(width)
        outputs = {"labels": sum(WIDTHS[name] for name in self.settings.labelled)}
        outputs["rotation"] = 4 * ("rotation" in self.settings.targets)
        hidden = self.settings.label_layers
        self.h = nn.ModuleDict({n: mlp(width, (*hidden, k)) for n, k in outputs.items() if k})

    def draw(self, count: int, generator: Generator) -> Draws:
        views = 2 + ("rotation" in self.h)
        return [
            self.augmentation.sample(count, self.settings.size, generator) for _ in range(views)
        ]

    def prediction_loss(self, batch: Batch, y1: Tensor, y2: Tensor) -> Tensor:
        settings, losses = self.settings, []
        if "labels" in self.h:
            for y, draws in zip((y1, y2), batch.draws):
                truth = torch.cat([*labels(draws, settings.labelled, settings.size).values()], 1)
                losses.append(F.mse_loss(self.h["labels"](y).float(), truth) / 2)
        if "rotation" in self.h:
            small = F.avg_pool2d(batch.views[2], 2)
            turned = self.encoder(torch.cat([small.rot90(turns, (2, 3)) for turns in range(4)]))
            turns = torch.arange(len(turned), device=turned.device) // len(small)
            losses.append(F.cross_entropy(self.h["rotation"](turned).float(), turns))
        return torch.stack(losses).sum()


class AugSelf(JointEmbedding):
    """Lee et al., 2021: predict the difference of two views' labels, with a head for each kind."""

    def build_heads(self, width: int) -> None:
        super().build_heads(width)
        hidden, targets = self.settings.label_layers, self.settings.labelled
        self.h = nn.ModuleDict({name: mlp(2 * width, (*hidden, WIDTHS[name])) for name in targets})

    def prediction_loss(self, batch: Batch, y1: Tensor, y2: Tensor) -> Tensor:
        (first, second), targets, size = batch.draws, self.settings.labelled, self.settings.size
        both_orders = torch.cat([torch.cat([y1, y2], dim=1), torch.cat([y2, y1], dim=1)])
        there = relative_labels(first, second, targets, size)
        back = relative_labels(second, first, targets, size)
        losses = []
        for name, head in self.h.items():
            output, truth = head(both_orders).float(), torch.cat([there[name], back[name]])
            if name == "flip":
                losses.append(F.binary_cross_entropy_with_logits(output, truth))
            else:
                losses.append(F.mse_loss(output.tanh(), truth))
        return torch.stack(losses).sum()
