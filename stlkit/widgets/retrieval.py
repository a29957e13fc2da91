"""ABCD's retrieval: turn one object, and watch the others follow."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stlkit.data import Images
from stlkit.data.domains import content_factors, with_domains
from stlkit.evaluation import quantities
from stlkit.training import Run
from stlkit.widgets.choosing import EXAMPLES
from stlkit.widgets.panel import Control, Panel
from stlkit.widgets.pictures import Pictures

_MOST_VIEWS, _MATCHES = 24, 4
_MODELS = ("trained", "untrained")


def pose_retrieval(run: Run, images: Images) -> Panel:
    """Step through the pictures of one domain, beside the nearest codes of four others.

    The slider follows the factor with the most values, or else the order of the files. The four
    domains are spread evenly from the one whose codes come nearest to the farthest.

    Args:
        run: A run of ABCD or of one of its rivals.
        images: With a subfolder for each domain.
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
        poses = factors[turned].map(lambda value: _worded(turned, value)).to_numpy()
        if (poses[asked] == poses[asked[0]]).all():
            steps = poses[asked[0]].tolist()

    def render(place: int, step: int, model: int) -> dict[str, str]:
        query, rows = asked[place, step], matches[model, place, step]
        captions = ["query", *(names[int(labels[row])] for row in rows)]
        verdict = "There is no factors.csv to say which matches are right."
        if turned is not None:
            marks = ["", *np.where(right[model, place, step], " ✓", " ✗")]
            captions = [f"{a}: {b}{c}" for a, b, c in zip(captions, poses[[query, *rows]], marks)]
            verdict = (
                f"<b>{right[model, place, step].sum()}</b> of {len(rows)} matches are turned the "
                f"same way. Over all objects and turns here, the {_MODELS[model]} model gets "
                f"<b>{right[model].sum()}</b> of {right[model].size} right."
            )
        tiles = zip(images.pixels[[query, *rows]], captions)
        return {"pair": pictures.row(*tiles), "verdict": verdict}

    controls = [
        Control("Object", [names[domain] for domain in domains]),
        Control("Turn", steps, slider=True),
        Control("Model", _MODELS),
    ]
    return Panel("pose retrieval", controls, render, pictures)


def _queries(labels: Tensor, factors: pd.DataFrame, turned: str | None) -> dict[int, np.ndarray]:
    """For a few domains, equally many rows, each in another pose."""
    views = {}
    is_measured = turned is not None and quantities.is_measured(factors[turned])
    for domain in labels.unique().tolist():
        rows = np.flatnonzero(labels == domain)
        if turned is not None:
            own = factors.iloc[rows]
            rest = own.drop(columns=turned)
            # The other factors stay fixed, wherever the domain has such a picture.
            departures = (rest != rest.iloc[len(rest) // 2]).sum(axis=1)
            if is_measured:  # its repeats are never exactly equal
                departures = departures[departures == departures.min()]
            order = own[turned][departures.sort_values(kind="stable").index]
            rows = order.drop_duplicates().sort_values().index.to_numpy()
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
    if not quantities.is_measured(factor):
        return values[asked] == values[found]
    period = quantities.periods_of(factor.to_frame(), None).get(str(factor.name))
    step = factor.groupby(labels.numpy()).agg(quantities.usual_step).median()
    return quantities.apart(values[asked], values[found], period) <= step / 2


def _worded(name: str, value: object) -> str:
    return f"{name} {value:g}" if isinstance(value, float) else f"{name} {value}"


def _spread(values: np.ndarray, count: int) -> np.ndarray:
    return values[np.linspace(0, len(values) - 1, min(count, len(values))).round().astype(int)]
