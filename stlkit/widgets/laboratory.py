"""The alignment laboratory: the codes of many objects, falling into step as training goes on."""

from collections.abc import Mapping
from html import escape

import numpy as np

from stlkit.data import Images
from stlkit.errors import InputError
from stlkit.evaluation import ContentCodes, deep_probe, retrieve
from stlkit.widgets.panel import Control, Panel, Pictures

Course = Mapping[int, ContentCodes]  # a run's codes after each number of steps

_QUERIES = 6
_OVERSHOOT = 45  # degrees; a match just past the end of the circle is drawn beyond it
_AXES = """<path d="M0 0V360H360" fill="none" stroke="currentColor" opacity=".6"/>
<g fill="currentColor" font-size="19" text-anchor="middle">
<text x="0" y="385">0°</text><text x="180" y="385">180°</text><text x="355" y="385">360°</text>
<text x="-28" y="366">0°</text><text x="-28" y="186">180°</text><text x="-28" y="6">360°</text>
<text x="180" y="415">the query’s azimuth</text>
<text transform="translate(-62 180) rotate(-90)">the azimuth found</text></g>"""


def alignment_lab(
    runs: Mapping[tuple[str, str], Course],
    images: Images,
    remarks: Mapping[str, str],
    *,
    epochs: int = 10,
) -> Panel:
    """Choose ABCD's negatives and positives, and drag through the steps of that run.

    Args:
        runs: For each pair of names (negatives, positives), the run's `content_codes` after some
            numbers of steps, which are the same for all runs. The first run is shown first.
        images: The images of those codes' rows, which need a factor ``azimuth`` in degrees.
        remarks: A sentence to show for each name of positives.
        epochs: Of the probe that tries to name the domain.
    """
    negatives, positives = (list(dict.fromkeys(names)) for names in zip(*runs))
    course = next(iter(runs.values()))
    steps, first = list(course), next(iter(course.values()))
    if "azimuth" not in first.factors or len(images) != len(first.domains):
        raise InputError("The laboratory needs an image and an azimuth for each row of the codes.")
    if len(runs) != len(negatives) * len(positives):
        raise InputError("The laboratory needs a run for every pair of negatives and positives.")
    queries, pictures = _one_turn(first), Pictures()

    def render(negative: int, positive: int, step: int) -> dict[str, str]:
        codes = runs[negatives[negative], positives[positive]][steps[step]]
        found = _nearest(codes, queries)
        leak = deep_probe(codes.vectors, codes.domains, codes.held_out, epochs=epochs)
        verdict = (
            f"The nearest picture has the right pose in <b>{retrieve(codes).top1:.0%}</b> of all "
            f"searches. A probe names the object from the code <b>{leak:.0%}</b> of the time, "
            f"where guessing gives {1 / (1 + len(found)):.0%}. "
        )
        return {
            "lines": _lines(codes, queries, found),
            "found": _strips(codes, queries, found, images, pictures),
            "verdict": verdict + escape(remarks.get(positives[positive], "")),
        }

    controls = [
        Control("Negatives", negatives),
        Control("Positives", positives),
        Control("Step", [str(step) for step in steps], start=len(steps) - 1, slider=True),
    ]
    return Panel("alignment laboratory", controls, render, pictures)


def _one_turn(codes: ContentCodes) -> np.ndarray:
    """The rows of the first domain at each azimuth, with its other factors at their largest."""
    own = codes.factors[codes.domains == codes.domains[0]]
    ordered = own.sort_values(["azimuth", *own.columns.drop("azimuth")])
    return ordered.drop_duplicates("azimuth", keep="last").index.to_numpy(copy=True)


def _nearest(codes: ContentCodes, queries: np.ndarray) -> np.ndarray:
    """For each other domain, its row that is nearest to each query."""
    similarity = (codes.vectors[queries] @ codes.vectors.T).numpy()
    others = np.setdiff1d(codes.domains, codes.domains[queries])
    return np.stack([np.where(codes.domains == d, similarity, -2).argmax(1) for d in others])


def _lines(codes: ContentCodes, queries: np.ndarray, found: np.ndarray) -> str:
    azimuths = codes.factors["azimuth"].to_numpy(float)
    asked, answered = azimuths[queries], azimuths[found]
    error = (answered - asked + 180) % 360 - 180
    answered = np.where(np.abs(error) < _OVERSHOOT, asked + error, answered)
    points = (" ".join(f"{x:.0f},{360 - y:.0f}" for x, y in zip(asked, line)) for line in answered)
    lines = "".join(f'<polyline points="{each}"/>' for each in points)
    return (
        '<svg viewBox="-82 -30 465 455" role="img" aria-label="The azimuth found against the '
        f'azimuth asked for, with a line for each object">{_AXES}'
        f'<g class="stl-tracks">{lines}</g></svg>'
    )


def _strips(
    codes: ContentCodes, queries: np.ndarray, found: np.ndarray, images: Images, pictures: Pictures
) -> str:
    """Some queries, above what they find in three other domains."""
    shown = np.arange(0, len(queries), max(1, len(queries) // _QUERIES))[:_QUERIES]
    content, asked = codes.content, queries[shown]
    strips = [pictures.row(*((pixels, "query") for pixels in images.pixels[asked]))]
    for rows in found[len(found) // 4 :: max(1, len(found) // 3)][:3, shown]:
        marks = np.where(content[rows] == content[asked], "✓", "✗")
        strips.append(pictures.row(*zip(images.pixels[rows], marks.tolist())))
    return "".join(strips)
