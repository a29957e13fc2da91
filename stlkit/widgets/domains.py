"""The widgets of the ABCD paper: its autoencoder study, and its retrieval."""

from collections.abc import Callable
from html import escape
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stlkit.data import Images
from stlkit.data.factors import apart, is_measured, period_of, periods_of, usual_step
from stlkit.data.images import content_factors, with_domains
from stlkit.evaluation.features import device_of
from stlkit.evaluation.invariance import NO_CHANGE
from stlkit.networks import Perceptual
from stlkit.training import Run
from stlkit.transforms import OneOf
from stlkit.widgets.choosing import EXAMPLES, drawn, example_rows, require_images
from stlkit.widgets.panel import Control, Panel, Pictures

_STRENGTHS = ("weak", "medium", "strong")
# A caption, and the parameter at each strength. They span the ranges that the study draws from,
# except that its blur is always the medium one.
_CHANGES: dict[str, tuple[str, tuple[float, ...]]] = {
    "blur": ("blur of {:g} px", (0.5, 1, 2)),
    "high_contrast": ("contrast ×{:g}", (1.8, 2.4, 3)),
    "low_contrast": ("contrast ×{:g}", (0.8, 0.55, 0.3)),
    "high_brightness": ("brightness ×{:g}", (1.4, 1.6, 1.8)),
    "low_brightness": ("brightness ×{:g}", (0.6, 0.4, 0.2)),
    "high_saturation": ("saturation ×{:g}", (1.8, 2.4, 3)),
    "hue": ("hue +{:g} of a turn", (0.2, 0.35, 0.5)),
    "grey": ("grey", (1,)),
    "horizontal_flip": ("mirrored", (1,)),
    "vertical_flip": ("upside down", (1,)),
    "erase": ("{:.0%} erased", (0.04, 0.16, 0.33)),
    "crop": ("crop to {:.0%}", (0.9, 0.7, 0.5)),
    "rotation": ("turned by {:g}°", (10, 25, 40)),
}


@torch.no_grad()
def autoencoder_study(
    run: Run | Callable[[Tensor], Tensor],
    images: Images,
    distance: str = "simclr",
    *,
    seed: int = 0,
) -> Panel:
    """An image, its transformed copy, both reconstructions, and both scores of invariance.

    The arguments are those of `evaluation.measure_invariance`.
    """
    require_images(images)
    redraw = run.reconstruct if isinstance(run, Run) else run
    size = run.settings.size if isinstance(run, Run) else images.size
    device, pictures = device_of(run), Pictures()
    pool = drawn(images, 200, size, seed).pixels
    x = pool[example_rows(pool)].to(device)
    perceive, redrawn, cases = Perceptual(distance).to(device), redraw(x).to(device), {}
    for name, (_, values) in _CHANGES.items():
        for value in values:
            changed = _changed(x, name, value)
            output = redraw(changed).to(device)
            cases[name, value] = changed, output, perceive(x, changed), perceive(redrawn, output)

    def render(image: int, kind: int, strength: int) -> dict[str, str]:
        name, (caption, values) = [*_CHANGES.items()][kind]
        value = values[min(strength, len(values) - 1)]
        changed, output, went_in, came_out = (each[image] for each in cases[name, value])
        verdict = "This change leaves this image as it is, so there is nothing to ignore."
        if went_in > NO_CHANGE:
            verdict = (
                f"The input moves by {went_in:.2f}. The output moves by f_unnorm = "
                f"<b>{came_out:.2f}</b>, so f_norm is <b>{came_out / went_in:.2f}</b>."
            )
        only = " The change has only one strength." if len(values) == 1 else ""
        pair = pictures.row(
            (x[image], "x"),
            (changed, f"t(x): {caption.format(value)}"),
            (redrawn[image], "A(x)"),
            (output, "A(t(x))"),
        )
        return {"pair": pair, "verdict": verdict + only}

    controls = [
        Control("Image", [f"image {row + 1}" for row in range(len(x))]),
        Control("Change", [name.replace("_", " ") for name in _CHANGES]),
        Control("Strength", _STRENGTHS, start=1, slider=True),
    ]
    return Panel("autoencoder study", controls, render, pictures)


def _changed(x: Tensor, name: str, value: float) -> Tensor:
    parameters = torch.full((len(x),), float(value))
    if name in ("erase", "crop"):  # a square of that area, in the middle
        side = parameters.sqrt()
        parameters = torch.stack([(1 - side) / 2, (1 - side) / 2, side, side], dim=1)
    return OneOf([name]).apply(x, {"choice": torch.zeros(len(x)), name: parameters})


_MOST_VIEWS, _MATCHES = 24, 4
_MODELS = ("trained", "untrained")


def pose_retrieval(run: Run, images: Images) -> Panel:
    """Step through the pictures of one domain, beside the nearest codes of four others.

    The slider follows the factor with the most values, or else the order of the files. The four
    domains are spread evenly from the one whose codes come nearest to the farthest.

    Args:
        run: A run of ABCD or of one of its rivals.
        images: With their domains as labels.
    """
    images, pictures = with_domains(images, "This widget"), Pictures()
    assert images.labels is not None
    labels, factors, names = images.labels, content_factors(images), images.classes
    turned = None if factors.columns.empty else str(factors.nunique().idxmax())
    queries = _queries(labels, factors, turned)
    matches = _matches([run, run.untrained()], images, queries)
    domains, asked = list(queries), np.stack([*queries.values()])
    steps = [f"{step + 1} of {asked.shape[1]}" for step in range(asked.shape[1])]
    if turned is not None:
        right = _agree(factors[turned], labels, asked[None, :, :, None], matches)
        is_known = factors[turned].notna().to_numpy()
        judged = is_known[asked][None, :, :, None] & is_known[matches]
        poses = factors[turned].map(lambda value: _worded(turned, value)).to_numpy()
        if (poses[asked] == poses[asked[0]]).all():
            steps = poses[asked[0]].tolist()

    def render(place: int, step: int, model: int) -> dict[str, str]:
        query, rows = asked[place, step], matches[model, place, step]
        captions = ["query", *(names[int(labels[row])] for row in rows)]
        verdict = "No known factor says which of these matches are right."
        if turned is not None and (known := judged[model, place, step]).any():
            marks = ["", *np.where(known, np.where(right[model, place, step], " ✓", " ✗"), "")]
            captions = [f"{a}: {b}{c}" for a, b, c in zip(captions, poses[[query, *rows]], marks)]
            verdict = (
                f"<b>{right[model, place, step].sum()}</b> of {known.sum()} matches have the same "
                f"{escape(turned)}. Over all the queries here, the {_MODELS[model]} model gets "
                f"<b>{right[model].sum()}</b> of {judged[model].sum()} right."
            )
        tiles = zip(images.pixels[[query, *rows]], captions)
        return {"pair": pictures.row(*tiles), "verdict": verdict}

    controls = [
        Control("Domain", [names[domain] for domain in domains]),
        Control("Query", steps, slider=True),
        Control("Model", _MODELS),
    ]
    return Panel("pose retrieval", controls, render, pictures)


def _queries(labels: Tensor, factors: pd.DataFrame, turned: str | None) -> dict[int, np.ndarray]:
    """For a few domains, equally many rows, each in another pose."""
    views = {}
    has_readings = turned is not None and is_measured(factors[turned])
    for domain in labels.unique().tolist():
        rows = np.flatnonzero(labels == domain)
        if turned is not None:
            own = factors.iloc[rows]
            rest = own.drop(columns=turned)
            # The other factors stay fixed, wherever the domain has such a picture.
            departures = (rest != rest.iloc[len(rest) // 2]).sum(axis=1)
            if has_readings:  # its repeats are never exactly equal
                departures = departures[departures == departures.min()]
            order = own[turned][departures.sort_values(kind="stable").index]
            rows = order[order.isna() | ~order.duplicated()].sort_values().index.to_numpy()
        views[domain] = rows
    usual = np.median([len(rows) for rows in views.values()])
    offered = _spread(np.array([d for d in views if len(views[d]) >= usual]), EXAMPLES).tolist()
    steps = min(_MOST_VIEWS, *(len(views[domain]) for domain in offered))
    return {domain: _spread(views[domain], steps) for domain in offered}


def _matches(models: list[Run], images: Images, queries: dict[int, np.ndarray]) -> np.ndarray:
    """The nearest rows, by model, domain, step and searched domain. The first model picks those."""
    labels = np.asarray(images.labels)
    codes = np.stack([torch.nn.functional.normalize(each.encode(images)) for each in models])
    found = []
    for domain, rows in queries.items():
        similarity = codes[:, rows] @ codes.swapaxes(1, 2)
        rest = np.setdiff1d(labels, domain)
        nearness = np.array([similarity[0][:, labels == d].max(1).mean() for d in rest])
        within = labels == _spread(rest[np.argsort(-nearness)], _MATCHES)[:, None]
        found.append(np.where(within, similarity[:, :, None], -np.inf).argmax(3))
    return np.stack(found, axis=1)


def _agree(factor: pd.Series, labels: Tensor, asked: np.ndarray, found: np.ndarray) -> np.ndarray:
    values = factor.to_numpy()
    if not is_measured(factor):
        return values[asked] == values[found]
    period = period_of(str(factor.name), periods_of(factor.to_frame()))
    step = factor.groupby(labels.numpy()).agg(usual_step).median()
    return apart(values[asked], values[found], period) <= step / 2


def _worded(name: str, value: Any) -> str:
    if pd.isna(value):
        return f"{name} unknown"
    return f"{name} {value:g}" if isinstance(value, float) else f"{name} {value}"


def _spread(values: np.ndarray, count: int) -> np.ndarray:
    return values[np.linspace(0, len(values) - 1, min(count, len(values))).round().astype(int)]
