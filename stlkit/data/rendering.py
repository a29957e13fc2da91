"""A ray tracer for objects that are made of boxes and balls."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

# A part is a box or a ball: its centre, its half-sizes, and its tone (1 is the paint, 0 is dark).
# Each object faces +x, and y is up.
Part = tuple[str, tuple[float, float, float], tuple[float, float, float], float]
Triple = Sequence[float]
_BACKGROUND = 0.85


def both_sides(kind: str, centre: tuple, half: tuple, tone: float) -> list[Part]:
    return [(kind, (centre[0], centre[1], side * centre[2]), half, tone) for side in (1, -1)]


def _hit(part: Part, origins: Tensor, ray: Tensor) -> tuple[Tensor, Tensor]:
    """How far each ray travels to the part (infinity if it misses), and the normal there."""
    kind, centre, half_sizes, _ = part
    half = torch.tensor(half_sizes)
    origins, ray = (origins - torch.tensor(centre)) / half, ray / half  # now a unit box or ball
    if kind == "box":
        near, face = ((-ray.sign() - origins) / ray).max(1)
        far = ((ray.sign() - origins) / ray).amin(1)
        return near.where(near < far, torch.inf), -F.one_hot(face, 3) * ray.sign()
    along, speed = origins @ ray, ray @ ray
    gap = along**2 - speed * ((origins**2).sum(1) - 1)
    near = (-along - gap.clamp(min=0).sqrt()) / speed
    normal = F.normalize((origins + near[:, None] * ray) / half, dim=1)
    return near.where(gap > 0, torch.inf), normal


def render(
    parts: Sequence[Part],
    azimuth: float,
    elevation: float,
    size: int,
    paints: Sequence[Triple],
    lights: Sequence[Triple],
) -> Tensor:
    """One pose under every paint and light, as uint8 (paints × lights, 3, size, size)."""
    turn, tilt = math.radians(azimuth), math.radians(elevation)
    right = torch.tensor([math.cos(turn), 0, -math.sin(turn)])
    back = torch.tensor([math.sin(turn), math.tan(tilt), math.cos(turn)]) * math.cos(tilt)
    camera = torch.stack([right, torch.linalg.cross(back, right), back])
    fine = 2 * size  # four rays a pixel smooth the edges
    axis = (torch.arange(fine) + 0.5) / fine * 2 - 1
    up, across = torch.meshgrid(-axis, axis, indexing="ij")
    origins = torch.stack([across, up, torch.full_like(up, 3)], dim=2).view(-1, 3) @ camera

    depths, normals = zip(*(_hit(part, origins, -back) for part in parts))
    depth, nearest = torch.stack(depths).min(0)
    normal = torch.stack(normals)[nearest, torch.arange(len(nearest))]
    tone = torch.tensor([float(part[3]) for part in parts])[nearest]
    towards_light = F.normalize(torch.tensor(lights), dim=1) @ camera
    covered = depth.isfinite()
    shade = (0.3 + 0.7 * (towards_light @ normal.T).clamp(min=0)) * covered

    def coarse(layers: Tensor) -> Tensor:
        return F.avg_pool2d(layers.view(-1, 1, fine, fine), 2)

    unpainted = coarse(0.15 * shade * (1 - tone) + _BACKGROUND * ~covered)
    pixels = torch.tensor(paints)[:, None, :, None, None] * coarse(shade * tone) + unpainted
    return (pixels * 255).round().byte().flatten(0, 1)
