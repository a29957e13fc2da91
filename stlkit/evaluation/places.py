"""Where in the image do a layer's outputs lie? Changing the image and watching them tells."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from stlkit.evaluation.layers import Layers

AsMap = Callable[[Tensor], Tensor]  # from a layer's output to a map (N, C, H, W)


@dataclass
class Grid:
    """A layer's output as a map, whose middle lies over the middle of the image."""

    as_map: AsMap
    side: int  # 1 for a vector, and 0 where the places were not found
    spacing: float = 1.0  # in pixels, from one place to the next
    margin: int = 0  # this many of the outer rings of places see the image's border


def find_grids(layers: Layers, names: list[str]) -> dict[str, Grid]:
    grids = _laid_out(layers, names)
    maps = [name for name in names if grids[name].side > 1]

    def read(pixels: Tensor) -> dict[str, Tensor]:
        return layers.read(pixels, maps, lambda name, output: grids[name].as_map(output))

    noise = layers.noise[:2]
    size, before = noise.shape[-1], read(noise)
    framed = 1 - noise.round()
    framed[..., 1:-1, 1:-1] = noise[..., 1:-1, 1:-1]
    for name, after in read(framed).items():
        grids[name].margin = _margin(before[name], after)
        grids[name].spacing = size / grids[name].side  # unless a shift shows otherwise
    for pixels in (1, 2, 3, 4, 8, 16, 32):
        for name, after in read(noise.roll((pixels, pixels), (2, 3))).items():
            if places := _places_moved(before[name], after, grids[name].margin):
                grids[name].spacing = pixels / places
                maps.remove(name)
        if not maps:
            break
    return grids


def _laid_out(layers: Layers, names: list[str]) -> dict[str, Grid]:
    """The right layout shows a change to the image's top right quarter in its own.

    A deep layer may feel that change everywhere, so the first layer of its shape is asked too.
    """
    first = {shape: name for name, shape in reversed(layers.shapes.items())}
    asked = {*names, *(first[layers.shapes[name]] for name in names)}
    noise = layers.noise[:2]
    half, marked = noise.shape[-1] // 2, noise.clone()
    marked[:, :, :half, half:] = 1 - noise[:, :, :half, half:].round()
    before = layers.read(noise, asked)
    effects = layers.read(marked, asked, lambda name, after: (after - before[name]).square())

    grids = {}
    for name in names:
        shape = layers.shapes[name]
        layouts = _layouts(shape)
        best = layouts[0] if len(layouts) == 1 else None
        for effect in (effects[name], effects[first[shape]]):
            shares = {layout: _top_right_share(layout(effect)) for layout in layouts}
            if likely := [layout for layout in layouts if shares[layout] > 0.4]:
                layouts, best = likely, max(likely, key=shares.__getitem__)
        if best:
            grids[name] = Grid(best, side=best(effects[name]).shape[-1])
        else:  # its rows, in a column
            grids[name] = Grid(lambda x: x.flatten(1, -2).mT[..., None], side=0)
    return grids


def _layouts(shape: torch.Size) -> list[AsMap]:
    """The ways in which one image's output of this shape could be a square map."""
    if math.prod(shape) == max(shape, default=1):  # a vector is a map of one place
        return [lambda x: x.reshape(len(x), -1, 1, 1)]
    layouts: list[AsMap] = []
    if shape[-2] == shape[-1]:  # channels first; there may be none, or also a group's rotations
        layouts.append(lambda x: x.reshape(len(x), -1, *shape[-2:]))
    if len(shape) == 3 and shape[0] == shape[1]:
        layouts.append(lambda x: x.movedim(3, 1))
    if len(shape) == 2:  # tokens, with any class tokens before or after the patches'
        layouts.append(lambda x: _square(x.mT))
        layouts.append(lambda x: _square(x.mT.flip(2)).flip(2, 3))
        layouts.append(_square)
    return layouts


def _square(tokens: Tensor) -> Tensor:
    side = math.isqrt(tokens.shape[2])
    return tokens[:, :, -(side**2) :].unflatten(2, (side, side))


def _top_right_share(effect: Tensor) -> float:
    effect = effect.sum((0, 1))
    half = len(effect) // 2
    return float((effect[:half, -half:].sum() / effect.sum()).nan_to_num())


def _margin(before: Tensor, framed: Tensor) -> int:
    """How many rings of places feel a change to the image's outermost pixels."""
    felt = (framed - before).abs().amax((0, 1)).cpu() > 1e-3 * float(before.std(0).mean())
    felt_at = felt.nonzero()
    rings = torch.minimum(felt_at, len(felt) - 1 - felt_at).amin(1)
    return int(rings.max()) + 1 if len(rings) else 0


def _places_moved(before: Tensor, after: Tensor, margin: int) -> int | None:
    """By how many places a map has moved down and right, if it has done exactly that."""
    end = before.shape[-1] - margin
    for places in (1, 2, 3, 4, 8, 16, 32):
        if margin + places < end:
            source = before[..., margin : end - places, margin : end - places]
            target = after[..., margin + places : end, margin + places : end]
            if (target - source).norm() < 0.01 * (source[0] - source[1]).norm():
                return places
    return None
