"""Comparing φ's predictions with real views, the way that training does."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stlkit.data import Images
from stlkit.data.batches import float_batches
from stlkit.errors import InputError
from stlkit.methods.explicit import Explicit
from stlkit.methods.stl import partner
from stlkit.training import Run
from stlkit.transforms import Augmentation
from stlkit.transforms.labels import Drawn
from stlkit.transforms.own import is_own

_CALIBRATION_IMAGES = 1024


class EquivariantSpace:
    """The space behind ``g_equi``, in which a prediction should lie next to the real view.

    Training normalises real and predicted features each with their own batch statistics, and
    the running statistics that a run keeps are a blend that suits neither. So this measures both
    sets afresh, on training views of `images`. It uses no labels, and changes no weight.

    Args:
        run: A run of STL, EquiMod, SEN or SIE.
        images: Four or more, of which the first 1,024 are used.
    """

    @torch.no_grad()
    def __init__(self, run: Run, images: Images, *, seed: int = 0) -> None:
        if not isinstance(run.model, Explicit):
            raise InputError(
                f"A run of {run.settings.method} has no φ. Use one of stl, equimod, sen or sie."
            )
        if len(images) < 4:
            raise InputError(f"The statistics need four images or more; got {len(images)}.")
        self.run, self._model = run, run.model
        self._device = next(run.model.parameters()).device
        count = min(len(images), _CALIBRATION_IMAGES) // 2 * 2
        pixels = torch.cat([*float_batches(images.pixels[:count], run.settings.size)])
        chain = Augmentation([name for name in run.settings.transformations if not is_own(name)])
        drawing = (count, run.settings.size, torch.Generator().manual_seed(seed))
        first, second = (chain.sample(*drawing, aligned=self._model.aligned) for _ in range(2))
        y1, y2 = (run.encode(chain.apply(pixels, draws)) for draws in (first, second))
        code = self.code(y1, y2, first, second)
        moved = self.move(partner(code) if self._model.aligned else code, self._model.moved(y1))
        real = self._model.moved(y2)
        predictor = [self._model.q["equi"]] if run.settings.base in ("byol", "simsiam") else []
        self._real = self._calibrated([self._model.g_equi], real)
        self._predicted = self._calibrated([self._model.g_equi, *predictor], moved)
        self._means = moved.mean(0), real.mean(0)
        self._ratio = (real.var(0).sum() / moved.var(0).sum().clamp(min=1e-12)).sqrt()

    @torch.no_grad()
    def code(self, before: Tensor, after: Tensor, first: Drawn, second: Drawn) -> Tensor:
        """φ's code for two views: STL reads their features, and the others their draws."""
        before, after = before.to(self._device), after.to(self._device)
        return self._model.describe(before, after, first, second).cpu()

    def part(self, features: Tensor) -> Tensor:
        """What φ acts on: the second half of SIE's features, and all of any other method's."""
        return self._model.moved(features)

    def move(self, code: Tensor, features: Tensor) -> Tensor:
        """φ(u, y)."""
        return self.run.apply_transformation(code, features)

    def rescale(self, moved: Tensor) -> Tensor:
        """Outputs of φ, shifted and scaled to the mean and the total variance of real features."""
        return (moved - self._means[0]) * self._ratio + self._means[1]

    def real(self, features: Tensor) -> Tensor:
        """Unit vectors for the features of real views."""
        return self._embed(self._real, features)

    def predicted(self, moved: Tensor) -> Tensor:
        """Unit vectors for outputs of φ."""
        return self._embed(self._predicted, moved)

    @torch.no_grad()
    def _embed(self, head: nn.Module, features: Tensor) -> Tensor:
        rows = features.flatten(0, -2).to(self._device)
        embedded = torch.cat([F.normalize(head(part), dim=1).cpu() for part in rows.split(4096)])
        return embedded.unflatten(0, features.shape[:-1])

    def _calibrated(self, parts: list[nn.Module], features: Tensor) -> nn.Module:
        head = deepcopy(nn.Sequential(*parts))
        torch.optim.swa_utils.update_bn([features.to(self._device)], head)
        return head.eval()
