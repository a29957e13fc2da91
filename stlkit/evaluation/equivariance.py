"""Table 6 of the STL paper, and the laws of a group action: does φ do what the image does?"""

from collections.abc import Callable
from copy import deepcopy
from itertools import permutations
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stlkit.data import Images
from stlkit.data.samplers import PLACE, PairBatches
from stlkit.errors import InputError
from stlkit.evaluation.features import Encoder, batches_for, encode, size_of
from stlkit.losses.stl import partner
from stlkit.methods.method import labelled
from stlkit.methods.rivals import Explicit, label_code
from stlkit.networks.modes import evaluating
from stlkit.training import Run
from stlkit.transforms import TYPES, Augmentation, sampling
from stlkit.transforms.labels import Drawn, labels, unchanged
from stlkit.transforms.own import Kind, is_own, stored_name
from stlkit.transforms.pairs import Types

_CALIBRATION_IMAGES = 1024
OfTwo = Callable[[Tensor, Tensor], Tensor]


class EquivariantSpace:
    """The space behind ``g_equi``, in which a prediction should lie next to the real view.

    Training normalises real and predicted features each with their own batch statistics, and
    the running statistics that a run keeps are a blend that suits neither. So this measures both
    sets afresh, on training views of `images`. It uses no labels, and changes no weight.

    Args:
        run: A run of STL, EquiMod, SEN or SIE. Or the encoder of a model from your own loop.
        images: Four or more, of which the first 1,024 are used.
        seed: Chooses their views.
        code: For your own model, the map from two views' features to their code: `STLLoss.code`.
        move: Its φ, from a code and features to features: `STLLoss.move`.
        project: Its ``g_equi``. Without one, the features are compared as they are.
    """

    def __init__(
        self,
        run: Encoder,
        images: Images,
        *,
        seed: int = 0,
        code: OfTwo | None = None,
        move: OfTwo | None = None,
        project: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        self.run = run
        self._model = _model_of(run)
        self._has_labels = code is None and isinstance(self._model, Explicit)
        self._code: Any = code or getattr(self._model, "code", None)
        self._move: Any = move or getattr(self._model, "phi", None)
        if self._move is None or not (self._code or self._has_labels):
            what = f"A run of {run.settings.method}" if isinstance(run, Run) else "An encoder alone"
            raise InputError(
                f"{what} has no φ. Use a run of stl, equimod, sen or sie, or pass code= and move=."
            )
        if len(images) < 4:
            raise InputError(f"The statistics need four images or more; got {len(images)}.")

        real, moved = self._training_views(images, seed)
        head = project or getattr(self._model, "g_equi", nn.Identity())
        self._real = _calibrated(head, real)
        if project is None and hasattr(self._model, "q") and self._model.on_a_base:
            # BYOL and SimSiam send predictions through their predictor.
            head = nn.Sequential(self._model.g_equi, self._model.q["equi"])
        self._predicted = _calibrated(head, moved)
        self._real_mean, self._moved_mean = real.mean(0), moved.mean(0)
        self._ratio = (real.var(0).sum() / moved.var(0).sum().clamp(min=1e-12)).sqrt()

    def code(self, before: Tensor, after: Tensor, first: Drawn, second: Drawn) -> Tensor:
        """φ's code for two views: STL reads their features, and the others their draws."""
        if self._has_labels:
            settings = self._model.settings
            clean = unchanged(len(before), labelled(settings))
            return label_code(settings, {**clean, **first}, {**clean, **second}).to(before.device)
        return self._call(self._code, before, after)

    def part(self, features: Tensor) -> Tensor:
        """What φ acts on: the second half of SIE's features, and all of any other method's."""
        return self._model.moved(features) if hasattr(self._model, "moved") else features

    def move(self, code: Tensor, features: Tensor) -> Tensor:
        """φ(u, y). `code` has one row for each row of `features`, or a single row for all."""
        code = torch.atleast_2d(code).expand(len(features), -1)
        return self._call(self._move, code.to(features), features)

    def rescale(self, moved: Tensor) -> Tensor:
        """Outputs of φ, shifted and scaled to the mean and the total variance of real features."""
        centred = moved.to(self._device) - self._moved_mean
        return (centred * self._ratio + self._real_mean).to(moved.device)

    def real(self, features: Tensor) -> Tensor:
        """Unit vectors for the features of real views."""
        return self._embed(self._real, features)

    def predicted(self, moved: Tensor) -> Tensor:
        """Unit vectors for outputs of φ."""
        return self._embed(self._predicted, moved)

    def _training_views(self, images: Images, seed: int) -> tuple[Tensor, Tensor]:
        """The features of second views, and φ's predictions of them from the first."""
        count = min(len(images), _CALIBRATION_IMAGES) // 2 * 2
        generator = torch.Generator().manual_seed(seed)
        rows, places = torch.arange(count).expand(2, -1), None
        if self._model is not None and (factor := getattr(self._model.settings, "pairs", "")):
            period, starts = self._model.settings.pair_period, self._model.settings.pair_starts
            pairs = PairBatches(images, factor, period, count, seed, starts)
            rows, places = pairs(0).T, pairs.places
        one, other = (torch.cat(list(batches_for(self.run, images.pixels[r]))) for r in rows)
        chain = Augmentation()
        if self._model is not None:
            names = self._model.settings.transformations
            chain = Augmentation([name for name in names if not is_own(name)])
        aligned = not self._has_labels
        first = chain.sample(count, one.shape[-1], generator, aligned=aligned)
        second = chain.sample(count, one.shape[-1], generator, aligned=aligned)
        y1 = encode(self.run, chain.apply(one, first))
        y2 = encode(self.run, chain.apply(other, second))
        if places is not None:
            first[PLACE], second[PLACE] = places[rows]
        self._device = y1.device
        code = self.code(y1, y2, first, second)
        return self.part(y2), self.move(partner(code) if aligned else code, self.part(y1))

    def _embed(self, head: Callable[[Tensor], Tensor], features: Tensor) -> Tensor:
        rows = self._call(head, features.flatten(0, -2))
        return F.normalize(rows, dim=1).unflatten(0, features.shape[:-1])

    def _call(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """On the model's device, a part at a time. The result goes to where the inputs were."""
        parts = zip(*(rows.to(self._device).split(1024) for rows in inputs))
        with evaluating():
            return torch.cat([function(*part) for part in parts]).to(inputs[0].device)


def _model_of(run: Encoder) -> Any:
    return run.model if isinstance(run, Run) else None


def _calibrated(head: Callable[[Tensor], Tensor], features: Tensor) -> Callable[[Tensor], Tensor]:
    if not isinstance(head, nn.Module):
        return head
    head = deepcopy(head)
    torch.optim.swa_utils.update_bn([features], head)
    return head.eval()


FAMILIES = {"crop": ("crop",), "colour": ("jitter",), "all": ("crop", "jitter")}
RUNGS = 7
_CHAIN = ("crop", "jitter")


def score_equivariance(
    space: EquivariantSpace, images: Images, *, transformations: int = 60, seed: int = 0
) -> pd.DataFrame:
    """Predict each of an image's views from the clean image, and rank its real views by cosine.

    All images get the same transformations. The code always comes from another image.

    Returns:
        A row for each family (``crop``, ``colour``, ``all``) and predictor. These are ``φ``;
        ``identity``, which answers with the clean image; and ``offset``, which adds the change
        in the other image's features. ``mrr`` is the mean reciprocal rank of the true view,
        ``hit1`` and ``hit5`` are the shares of ranks up to 1 and 5, and ``pre`` is the mean
        squared error between the labels of the first-ranked view and of the true one.
    """
    generator = torch.Generator().manual_seed(seed)
    size = size_of(space.run) or images.size
    clean = _Views(space, images, unchanged(1))
    start = space.part(clean.features[0])
    scores = {}
    for family, names in FAMILIES.items():
        draws = unchanged(transformations)
        if "crop" in names:
            draws["crop"] = sampling.crop_boxes(transformations, size, generator)
        if "jitter" in names:
            draws["jitter"] = sampling.jitters(transformations, size, generator, chance=1)
        truth = torch.cat([*labels(draws, names, size).values()], dim=1)
        views = _Views(space, images, draws)
        real = space.real(space.part(views.features))
        moved = [space.move(clean.code(0, views, to), start) for to in range(transformations)]
        change = space.part(views.features) - start
        predictions = {
            "φ": space.predicted(torch.stack(moved)),
            "identity": space.real(start).expand_as(real),
            "offset": space.real(start + change.roll(1, dims=1)),
        }
        for name, predicted in predictions.items():
            scores[family, name] = _rank(predicted, real, truth.to(real.device))
    return pd.DataFrame(scores).T.rename_axis(["family", "predictor"])


def reciprocal_rank(space: EquivariantSpace, images: Images, kind: Kind) -> float:
    """φ's ``mrr`` for any one transformation, among the different views of 60 draws."""
    size, name = size_of(space.run) or images.size, stored_name(kind)
    drawn = Augmentation([kind]).sample(60, size, torch.Generator().manual_seed(0))[name]
    clean = _Views(space, images, unchanged(1))
    views = _Views(space, images, {name: drawn.unique(dim=0)}, [kind])
    start, real = space.part(clean.features[0]), space.real(space.part(views.features))
    moved = [space.move(clean.code(0, views, to), start) for to in range(len(real))]
    no_labels = real.new_zeros(len(real), 1)
    return _rank(space.predicted(torch.stack(moved)), real, no_labels)["mrr"]


def _rank(predicted: Tensor, real: Tensor, truth: Tensor) -> dict[str, float]:
    """Both sets of vectors are (views, images, k), and `truth` has the label of each view."""
    similarity = torch.einsum("tnk,vnk->ntv", predicted, real)
    order = similarity.argsort(dim=2, descending=True, stable=True)  # ties score chance
    is_true_view = order == torch.arange(len(real), device=order.device)[:, None]
    ranks = 1 + is_true_view.byte().argmax(2)
    return {
        "mrr": (1 / ranks).mean().item(),
        "hit1": (ranks <= 1).float().mean().item(),
        "hit5": (ranks <= 5).float().mean().item(),
        "pre": (truth[order[:, :, 0]] - truth).square().mean().item(),
    }


def ladder(kind: str) -> dict[str, Tensor]:
    """The draws of seven views, each made from the one before by the same transformation."""
    draws, steps = unchanged(RUNGS), torch.linspace(-1, 1, RUNGS)
    if kind == "crop":
        side = sampling.CROP_AREA[0] ** ((1 + steps) / 4)
        draws["crop"] = torch.stack([(1 - side) / 2, (1 - side) / 2, side, side], dim=1)
    else:
        values = steps * sampling.JITTER_TURNS[1] if kind == "hue" else 1.4**steps
        draws["jitter"][:, TYPES.index(kind) - 1] = values
    return draws


def score_group_laws(space: EquivariantSpace, images: Images) -> pd.DataFrame:
    """Walk with φ along a ladder of seven views of each image, from the middle rung.

    ``identity`` stays there, ``one move`` goes to another rung, ``inverse`` goes there and back,
    and ``composition`` goes there and on to a third. Codes come from another image.

    Returns:
        A row for each type, walk and predictor. The predictors are ``φ``; ``φ, rescaled``,
        which brings the output of the first move to the scale of real features; and
        ``identity``, which never moves.
        ``rungs off`` is how far the nearest of the image's own views lies from the goal, and
        ``same image`` is how often, among all images on the goal's rung, its own is nearest.
    """
    scores = {}
    middle = RUNGS // 2
    others = [rung for rung in range(RUNGS) if rung != middle]
    walks: dict[str, list[tuple[int, ...]]] = {
        "identity": [(middle,)],
        "one move": [(rung,) for rung in others],
        "inverse": [(rung, middle) for rung in others],
        "composition": list(permutations(others, 2)),
    }
    between: dict[str, Callable[[Tensor], Tensor]] = {
        "φ": torch.clone,
        "φ, rescaled": space.rescale,
    }
    for kind in TYPES:
        views = _Views(space, images, ladder(kind))
        start, real = space.part(views.features[middle]), space.real(space.part(views.features))
        for law, paths in walks.items():
            ends = {"identity": [real[middle]] * len(paths)}
            for name, adjust in between.items():
                ends[name] = [space.predicted(views.walk(start, middle, p, adjust)) for p in paths]
            goals = torch.tensor([path[-1] for path in paths])
            for name, end in ends.items():
                rung = torch.einsum("pnk,rnk->pnr", torch.stack(end), real).argmax(2).cpu()
                image = (torch.stack(end) @ real[goals].mT).argmax(2).cpu()
                scores[kind, law, name] = {
                    "rungs off": (rung - goals[:, None]).abs().float().mean().item(),
                    "same image": (image == torch.arange(len(images))).float().mean().item(),
                }
    return pd.DataFrame(scores).T.rename_axis(["type", "walk", "predictor"])


class _Views:
    """The features (views, images, d) of all images under each row of `draws`."""

    def __init__(
        self, space: EquivariantSpace, images: Images, draws: Drawn, links: Types = _CHAIN
    ) -> None:
        if len(images) < 2:
            raise InputError("The code must come from another image, so give two or more.")
        self.space, self.draws = space, draws
        chain, names, features = Augmentation(links), [*map(stored_name, links)], []
        for pixels in batches_for(space.run, images):
            drawn = [self._row(row, len(pixels)) for row in range(len(draws[names[0]]))]
            made = (chain.apply(pixels, {name: each[name] for name in names}) for each in drawn)
            features.append(torch.stack([encode(space.run, view) for view in made]))
        self.features = torch.cat(features, dim=1)

    def code(self, source: int, other: "_Views", target: int) -> Tensor:
        """For each image, the code of the image before it, from a view here to one of `other`."""
        count = self.features.shape[1]
        first, second = self._row(source, count), other._row(target, count)
        code = self.space.code(self.features[source], other.features[target], first, second)
        return code.roll(1, 0)

    def walk(
        self, features: Tensor, rung: int, path: tuple[int, ...], adjust: Callable[[Tensor], Tensor]
    ) -> Tensor:
        moved = self.space.move(self.code(rung, self, path[0]), features)
        return self.walk(adjust(moved), path[0], path[1:], adjust) if path[1:] else moved

    def _row(self, row: int, count: int) -> dict[str, Tensor]:
        return {name: rows[[row] * count] for name, rows in self.draws.items()}
