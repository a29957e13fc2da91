"""STL's objective (Yu et al., 2024, Section 3), for the trainer and for anyone's own loop."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from stlkit.errors import InputError
from stlkit.losses import info_nce
from stlkit.networks.mlp import mlp
from stlkit.support.processes import gathered

Terms = dict[str, Tensor]  # scalars by name
Embeddings = dict[str, tuple[Tensor, Tensor]]  # for each term, two sets that should agree by row


class Hypernetwork(nn.Module):
    """φ(u, y) = Σₖ uₖ Wₖ y: a code u chooses the linear map that moves the features y."""

    def __init__(self, code_width: int, feature_width: int) -> None:
        super().__init__()
        # weight[:, :, k] is Wₖ. It starts as nn.Linear(code_width, feature_width²) would.
        bound = code_width**-0.5
        shape = (feature_width, feature_width, code_width)
        self.weight = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))

    def forward(self, code: Tensor, features: Tensor) -> Tensor:
        # One product with y ⊗ u stores d·k numbers per image, where its own matrix has d·d.
        outer = features[:, :, None] * code[:, None, :]
        return nn.functional.linear(outer.flatten(1), self.weight.flatten(1))

    @property
    def widths(self) -> tuple[int, int]:
        """Of the code, and of the features."""
        return self.weight.shape[2], self.weight.shape[0]


def partner(rows: Tensor) -> Tensor:
    """Swap rows 0 and 1, 2 and 3, and so on."""
    return rows.unflatten(0, (-1, 2)).flip(1).flatten(0, 1)


class STLHeads(nn.Module):
    """What STL computes from features. `STLLoss` and the trainer's `STL` are both subclasses."""

    g_inv: nn.Module
    g_equi: nn.Module
    g_trans: nn.Module
    f_T: nn.Module
    phi: nn.Module

    def code(self, before: Tensor, after: Tensor) -> Tensor:
        """The code u of the transformation between two views, from their features (Eq. 5)."""
        return self.f_T(torch.cat([before, after], dim=1))

    def codes(self, y1: Tensor, y2: Tensor) -> Tensor:
        """The codes from the first view to the second, followed by those of the way back."""
        return torch.cat([self.code(y1, y2), self.code(y2, y1)])

    def move(self, code: Tensor, features: Tensor) -> Tensor:
        """φ(u, y): the features after the transformation that `code` describes (Eq. 6)."""
        return self.phi(code, features)

    def pairs(self, y1: Tensor, y2: Tensor, codes: Tensor) -> Embeddings:
        """What should agree. As in the authors' training, each call of a head has its own batch."""
        y2_hat, y1_hat = self.move(partner(codes), torch.cat([y1, y2])).chunk(2)
        real = torch.cat([self.g_equi(y1), self.g_equi(y2)])
        predicted = torch.cat([self.g_equi(y1_hat), self.g_equi(y2_hat)])
        return {
            # Eq. 11: the two views of an image agree.
            "inv": (self.g_inv(y1), self.g_inv(y2)),
            # Eq. 12: the partner's code carries each view to the other.
            "equi": (real, predicted),
            # Eq. 13: partners have the same code.
            "trans": (self.g_trans(codes[0::2]), self.g_trans(codes[1::2])),
        }


def contrast(pairs: Embeddings, temperature: float) -> Terms:
    """Eq. 10, for each term. Under DDP, the negatives come from all processes."""
    return {term: info_nce(*gathered(a, b), temperature) for term, (a, b) in pairs.items()}


def with_total(terms: Terms, weights: dict[str, float]) -> Terms:
    """Eq. 14: the terms, after their weighted sum, which is called "loss"."""
    weighted = [weights[term] * value for term, value in terms.items()]
    return {"loss": torch.stack(weighted).sum(), **terms}


class STLLoss(STLHeads):
    """STL's three losses, with the networks that they train. Give its parameters to the optimiser.

    The defaults are the paper's. Under DDP, the negatives come from all processes.

    Args:
        width: The number d of the encoder's features. φ has d² weights for each entry of the code.
        projector: The layers' widths in ``g_inv`` and ``g_equi``.
        code_layers: Those in ``f_T``. The last is the width of the code.
        code_projector: Those in ``g_trans``.
        temperature: Of InfoNCE.
        inv_weight: Of the invariance loss in the total.
        equi_weight: Of the equivariance loss.
        trans_weight: Of the transformation loss.
        code_networks: Makes another ``f_T`` and another ``phi``.

    Attributes:
        f_T: The transformation encoder. It reads the features of two views, side by side.
        phi: Maps a code and features to features. Assign another module to try your own.
    """

    def __init__(
        self,
        width: int,
        *,
        projector: Sequence[int] = (512, 512, 128),
        code_layers: Sequence[int] = (512, 512, 128),
        code_projector: Sequence[int] = (512, 512, 128),
        temperature: float = 0.2,
        inv_weight: float = 1.0,
        equi_weight: float = 1.0,
        trans_weight: float = 0.2,
        code_networks: Callable[[], tuple[nn.Module, nn.Module]] | None = None,
    ) -> None:
        super().__init__()
        self.width = width
        self.temperature = temperature
        self.weights = {"inv": inv_weight, "equi": equi_weight, "trans": trans_weight}
        self.g_inv = mlp(width, projector)
        self.g_equi = mlp(width, projector)
        self.g_trans = mlp(code_layers[-1], code_projector)
        if code_networks:
            self.f_T, self.phi = code_networks()
        else:
            self.f_T = mlp(2 * width, code_layers)
            self.phi = Hypernetwork(code_layers[-1], width)

    def forward(
        self,
        y1: Tensor,
        y2: Tensor,
        score: Callable[[Embeddings], Terms] | None = None,
        codes: Tensor | None = None,
    ) -> Terms:
        """The scalars ``loss``, ``inv``, ``equi`` and ``trans``.

        Args:
            y1: The features (N, d) of the first of two `aligned_views`.
            y2: Those of the second.
            score: Takes the place of InfoNCE, to train on another base. It maps a dict with a pair
                of embeddings for each term to a dict with a loss for each.
            codes: Those of both directions, (2N, k), if you have already computed them.
        """
        if y1.shape != y2.shape or y1.shape[1:] != (self.width,) or len(y1) % 2:
            raise InputError(
                f"This STLLoss takes the features of two aligned views, each (N, {self.width}) "
                f"with N even; got {tuple(y1.shape)} and {tuple(y2.shape)}. For the last batch of "
                "an epoch, set drop_last=True."
            )
        if codes is None:
            codes = self.codes(y1, y2)
        pairs = self.pairs(y1, y2, codes)
        terms = contrast(pairs, self.temperature) if score is None else score(pairs)
        return with_total(terms, self.weights)
