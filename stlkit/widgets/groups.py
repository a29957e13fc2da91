"""The widgets on groups: the playground of chapter 1, and the composition of chapter 16."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from stlkit import transforms
from stlkit.data.images import float_batches
from stlkit.errors import InputError
from stlkit.widgets.panel import Control, Panel, Pictures

_MOVES: dict[str, Callable[[Tensor], Tensor]] = {
    "turn left": lambda x: x.rot90(1, (2, 3)),
    "turn right": lambda x: x.rot90(-1, (2, 3)),
    "half turn": lambda x: x.rot90(2, (2, 3)),
    "mirror": lambda x: x.flip(3),
    "brighten ×2": lambda x: transforms.brightness(x, 2),
    "darken ÷2": lambda x: transforms.brightness(x, 0.5),
    "hue +¼": lambda x: transforms.hue(x, 0.25),
    "hue −¼": lambda x: transforms.hue(x, -0.25),
    "crop a corner": lambda x: transforms.resized_crop(x, [0, 0, 0.7, 0.7]),
}
_SAME = 0.05  # grey levels: less is rounding error


def _about_order(apart: float) -> str:
    if apart < _SAME:
        return "<b>The order makes no difference.</b> "
    if round(apart, 1) < 1:
        claim = "The order hardly matters:</b> the two ends differ by only"
    else:
        claim = "The order matters:</b> the two ends differ by"
    return f"<b>{claim} {apart:.1f} grey levels of 255. "


def group_playground(image: Tensor) -> Panel:
    """Apply two transformations to an image (1, 3, H, H) in both orders, and compare."""
    x, pictures, moves = next(float_batches(image), image)[:1], Pictures(), [*_MOVES.items()]
    if len(x) == 0 or x.shape[2] != x.shape[3]:
        raise InputError(f"The playground turns a square image; got shape {tuple(image.shape)}.")

    def gap(a: Tensor, b: Tensor) -> float:
        return 255 * (a - b).square().mean().sqrt().item()

    def render(first: int, second: int) -> dict[str, str]:
        rows, ends = [], []
        for (name, move), (next_name, next_move) in (
            (moves[first], moves[second]),
            (moves[second], moves[first]),
        ):
            ends.append(next_move(move(x)))
            tiles = (x[0], "start"), (move(x)[0], name), (ends[-1][0], f"then {next_name}")
            rows.append(pictures.row(*tiles))
        left = [gap(end, x) < _SAME for end in ends]
        verdict = _about_order(gap(*ends))
        verdict += {
            (True, True): "Both rows are back at the start: these two undo each other.",
            (True, False): "Only the first row is back at the start.",
            (False, True): "Only the second row is back at the start.",
            (False, False): "Neither row is back at the start.",
        }[left[0], left[1]]
        return {"orders": "".join(rows), "verdict": verdict}

    controls = [Control("First", [*_MOVES]), Control("Second", [*_MOVES], start=3)]
    return Panel("group playground", controls, render, pictures)


_BLUE, _VERMILION = "#0072B2", "#D55E00"
_KEY = (
    "Grey dots: the true features of the whole orbit. Square: the start. Ring: the true end. "
    "Solid blue line: h, then g. Dashed orange line: gh in one step."
)


def group_composition(orbit: Tensor, features: Tensor, matrices: Mapping[str, Tensor]) -> Panel:
    """Move an image's features by two matrices in a row, and by the matrix of their product.

    Args:
        orbit: One image after 0, 1, ..., n - 1 equal steps round a circle, (n, 3, H, W).
        features: Their features, (n, d).
        matrices: Under each name, the matrices of those n group elements, (n, d, d).
    """
    _check(orbit, features, matrices)
    n, pictures = len(orbit), Pictures()
    features = features.detach().float().cpu()
    families = [each.detach().to(features) for each in matrices.values()]
    centre = features.mean(0)
    radius = (features - centre).square().sum(1).mean().sqrt().item()
    if not radius > 0:
        raise InputError("These features are the same all round the orbit, so nothing moves.")
    plane = torch.linalg.svd(features - centre).Vh[:2]
    angles = [f"{360 * step / n:.0f}°" for step in range(n)]

    def place(y: Tensor) -> str:
        # A prediction far off the orbit stays in view, at the edge.
        across, up = (plane @ (y - centre) / radius).clamp(-1.9, 1.9).tolist()
        return f"{100 + 50 * across:.0f},{100 - 50 * up:.0f}"

    dots = [place(y) for y in features]

    def render(family: int, h: int, g: int) -> dict[str, str]:
        W, gh, start = families[family], (g + h) % n, features[0]
        halfway = W[h] @ start
        two, one = W[g] @ halfway, W[gh] @ start
        apart, missed = (torch.dist(two, end).item() / radius for end in (one, features[gh]))
        return {
            "views": pictures.row(
                (orbit[0], "start"),
                (orbit[h], f"after h: {angles[h]}"),
                (orbit[gh], f"then g: {angles[gh]} in all"),
            ),
            "orbit": _drawing(dots, gh, place(halfway), place(two), place(one)),
            "verdict": (
                f"The two steps end <b>{apart:.2f}</b> from the single step, and "
                f"<b>{missed:.2f}</b> from the true features. The orbit's radius is 1. These "
                "distances count all the features, while the drawing shows only one plane of them."
            ),
            "legend": f"<small>{_KEY}</small>",
        }

    controls = [
        Control("Matrices", [*matrices]),
        Control("First, h", angles, start=max(1, n // 4), slider=True),
        Control("Then, g", angles, start=max(1, n // 6), slider=True),
    ]
    return Panel("group composition", controls, render, pictures)


def _drawing(dots: list[str], end: int, halfway: str, two: str, one: str) -> str:
    """The orbit, and the routes from its first dot in two steps and in one. Places are "x,y"."""
    start, orbit = dots[0], " ".join(f"M{dot}h0" for dot in dots)
    return (
        '<svg viewBox="0 0 200 200" width="280" role="img" aria-label="The two routes in '
        'the plane of the orbit" fill="none" stroke-width="2" stroke-linecap="round" '
        'style="max-width:100%;background:white">'
        f'<path d="{orbit}" stroke="#999" stroke-width="6"/>'
        f'<path d="M{start}m-4,-4h8v8h-8z" fill="#222"/>'
        f'<path d="M{dots[end]}m-8,0a8,8 0 0 0 16,0a8,8 0 0 0-16,0" stroke="#222"/>'
        f'<path class="stl-two" d="M{start} L{halfway} L{two}" stroke="{_BLUE}"/>'
        f'<path class="stl-one" d="M{start} L{one}" stroke="{_VERMILION}" stroke-dasharray="3 5"/>'
        "</svg>"
    )


def _check(orbit: Tensor, features: Tensor, matrices: Mapping[str, Tensor]) -> None:
    n, d = len(orbit), features.shape[-1]
    shapes = [tuple(each.shape) for each in matrices.values()]
    fits = orbit.ndim == 4 and orbit.shape[1] == 3 and features.shape == (n, d)
    if not fits or set(shapes) != {(n, d, d)} or min(n, d) < 2:
        raise InputError(
            "group_composition takes an orbit (n, 3, H, W), its features (n, d), and a dict of "
            f"matrices (n, d, d), with n and d at least 2; got {tuple(orbit.shape)}, "
            f"{tuple(features.shape)} and {shapes}."
        )
