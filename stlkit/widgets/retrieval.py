"""ABCD's retrieval: turn one object, and watch the others follow."""

import numpy as np
import torch
from torch import Tensor

from stlkit.data import Images
from stlkit.data.domains import content_factors, with_domains
from stlkit.training import Run
from stlkit.widgets.choosing import EXAMPLES
from stlkit.widgets.panel import Control, Panel
from stlkit.widgets.pictures import Pictures

_MOST_VIEWS, _MATCHES = 24, 4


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
    labels, factors = images.labels, content_factors(images)
    domains = labels.unique()
    names = images.classes
    turned = None if factors.columns.empty else factors.nunique().idxmax()

    def sequence(domain: Tensor) -> np.ndarray:
        rows = (labels == domain).nonzero()[:, 0].numpy()
        if turned is None:
            return rows
        own = factors.iloc[rows].drop(columns=turned)
        rows = rows[(own == own.iloc[len(own) // 2]).all(axis=1)]  # the other factors stay fixed
        return rows[factors[turned].iloc[rows].argsort().to_numpy()]

    offered = _spread(domains, EXAMPLES)
    sequences = [sequence(domain) for domain in offered]
    steps = min(_MOST_VIEWS, max(map(len, sequences)))
    queries = [rows[np.linspace(0, len(rows) - 1, steps).round().astype(int)] for rows in sequences]
    matches: dict[Run, list[Tensor]] = {model: [] for model in (run, run.untrained())}
    searched: list[Tensor] = []
    for model, found in matches.items():
        codes = torch.nn.functional.normalize(model.encode(images))
        for place, (domain, rows) in enumerate(zip(offered, queries)):
            similarity, rest = codes[rows] @ codes.T, domains[domains != domain]
            if model is run:
                nearness = torch.stack([similarity[:, labels == d].amax(1).mean() for d in rest])
                searched.append(_spread(rest[nearness.argsort(descending=True)], _MATCHES))
            within = labels == searched[place][:, None, None]
            found.append(torch.where(within, similarity, -torch.inf).argmax(2).T)

    def render(place: int, step: int, model: int) -> dict[str, str]:
        query, rows = queries[place][step], [*matches.values()][model][place][step].tolist()
        marks, verdict = [""] * len(rows), "There is no factors.csv to say which matches are right."
        if turned is not None:
            right = (factors[turned].iloc[rows] == factors[turned].iloc[query]).tolist()
            marks = [" ✓" if each else " ✗" for each in right]
            verdict = f"<b>{sum(right)}</b> of {len(rows)} matches are turned the same way."
        tiles = ((images.pixels[r], names[int(labels[r])] + mark) for r, mark in zip(rows, marks))
        return {"pair": pictures.row((images.pixels[query], "query"), *tiles), "verdict": verdict}

    controls = [
        Control("Object", [names[int(domain)] for domain in offered]),
        Control("Turn", [f"{step + 1} of {steps}" for step in range(steps)], slider=True),
        Control("Model", ["trained", "untrained"]),
    ]
    return Panel("pose retrieval", controls, render, pictures)


def _spread(values: Tensor, count: int) -> Tensor:
    return values[torch.linspace(0, len(values) - 1, min(count, len(values))).round().long()]
