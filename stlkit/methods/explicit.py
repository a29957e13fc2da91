"""Explicit equivariance: a hypernetwork φ moves one view's features onto the other's."""

from typing import Any

import torch
from torch import Tensor, nn

from stlkit.methods.joint import JointEmbedding
from stlkit.transforms.labels import Drawn


class Explicit(JointEmbedding):
    """The methods differ in where φ's code comes from: from the views, or from their labels."""

    phi: Any  # a hypernetwork; None in BYOL's teacher
    g_equi: nn.Sequential

    def describe(self, before: Tensor, after: Tensor, first: Drawn, second: Drawn) -> Tensor:
        """The code for φ of two views, from their features or from their draws."""
        raise NotImplementedError

    def moved(self, features: Tensor) -> Tensor:
        """The part of the features that φ acts on."""
        return features

    def equi_pair(self, codes: Tensor, y1: Tensor, y2: Tensor) -> tuple[Tensor, Tensor]:
        """Eqs. 6 and 12: real and predicted views. `codes` lead from 1 to 2, then from 2 to 1."""
        # Each call of a head is its own batch-norm pass, as in the authors' training.
        y1, y2 = self.moved(y1), self.moved(y2)
        real = torch.cat([self.g_equi(y1), self.g_equi(y2)])
        if self.phi is None:
            return real, real
        y2_hat, y1_hat = self.phi(codes, torch.cat([y1, y2])).chunk(2)
        return real, torch.cat([self.g_equi(y1_hat), self.g_equi(y2_hat)])
