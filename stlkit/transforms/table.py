"""Every transformation by its name: the one table that training and all the scores read."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Generator, Tensor

from stlkit.errors import unknown
from stlkit.transforms import augmix, composites, operations, sampling
from stlkit.transforms.own import Function, Kind, apply_own, is_own, stored_name

Bounds = tuple[float, float]
Draw = Callable[[int, int, Generator | None], Tensor]  # of a count and the images' size


@dataclass(frozen=True)
class Transformation:
    """Its parameters are a tensor with a number, or a row of numbers, for each image."""

    apply: Function  # of images, which it may overwrite, and parameters
    draw: Draw  # parameters for a change of every image
    neutral: Any = None  # the parameters of an image that is left as it is
    bounds: Bounds | None = None  # of its strength, if it has one
    is_box: bool = False  # whether that is a box's area, and not the parameter itself
    example: Callable[[int], float] | None = None  # for a size; by default the upper bound
    label: Callable[[Tensor, int], Tensor] | None = None  # rows, from parameters and the size
    chance: float = 1  # that a chain applies it to an image
    chain_draw: Draw | None = None  # if it makes that choice itself

    def draw_in_chain(self, count: int, size: int, generator: Generator | None) -> Tensor:
        parameters = (self.chain_draw or self.draw)(count, size, generator)
        if self.chance < 1:
            left_out = ~sampling.coin(self.chance, generator, count)
            parameters[left_out] = torch.tensor(self.neutral)
        return parameters

    def apply_in_chain(self, pixels: Tensor, parameters: Tensor) -> Tensor:
        if parameters.ndim > 1:
            return self.apply(pixels, parameters)
        return operations.apply_to_(parameters != self.neutral, self.apply, pixels, parameters)

    def strength(self, parameters: Tensor) -> Tensor:
        if not self.bounds:
            return torch.ones(len(parameters))
        return parameters[:, 2] * parameters[:, 3] if self.is_box else parameters

    def at_strength(self, pixels: Tensor, strength: Tensor) -> Tensor:
        """A box is square, and in the centre. What has no strength gets one fixed draw."""
        parameters = strength
        if self.is_box:
            side = strength.sqrt()
            corner = (1 - side) / 2
            parameters = torch.stack([corner, corner, side, side], dim=1)
        elif not self.bounds:
            drawn = self.draw(1, pixels.shape[-1], torch.Generator().manual_seed(0))
            parameters = drawn.repeat_interleave(len(pixels), dim=0)
        return self.apply(pixels.clone(), parameters.to(pixels.device))

    def as_example(self, pixels: Tensor) -> Tensor:
        """The same change of all images, as `equivariance_error` makes it."""
        strength = self.bounds[1] if self.bounds else 1.0
        if self.example:
            strength = self.example(pixels.shape[-1])
        return self.at_strength(pixels, pixels.new_full((len(pixels),), strength))


def _uniform(bounds: Bounds) -> Draw:
    return lambda count, size, generator: sampling.uniform(bounds, generator, count)


def _graded(apply: Function, bounds: Bounds, neutral: float, **others: Any) -> Transformation:
    """Its parameter is its strength. Two of its labels differ by at most 1."""
    span = max(*bounds, neutral) - min(*bounds, neutral)

    def label(strength: Tensor, size: int) -> Tensor:
        return (strength[:, None] - neutral) / span

    usual = Transformation(apply, _uniform(bounds), neutral, bounds, label=label, chance=0.8)
    return replace(usual, **others)


def _switch(change: Callable[[Tensor], Tensor], chain_draw: Draw) -> Transformation:
    """It is either on or off."""
    return Transformation(
        lambda pixels, _: change(pixels),
        _uniform((1, 1)),
        neutral=False,
        label=lambda is_on, size: is_on[:, None],
        chain_draw=chain_draw,
    )


def _box(apply: Function, areas: Bounds, aspects: Bounds, **others: Any) -> Transformation:
    """Its label is the centre's row and column, the height and the width."""

    def label(box: Tensor, size: int) -> Tensor:
        return torch.cat([box[:, :2] + box[:, 2:] / 2, box[:, 2:]], dim=1)

    draw = partial(sampling.crop_boxes, areas=areas, aspects=aspects)
    return Transformation(apply, draw, bounds=areas, is_box=True, label=label, **others)


def _colour(apply: Function) -> Transformation:
    return _graded(apply, sampling.JITTER_FACTOR, 1.0, example=lambda size: 0.6)


def _jitter_label(jitter: Tensor, size: int) -> Tensor:
    """Its four values run from -0.5 to 0.5, and are zero for no change."""
    return torch.cat([(jitter[:, :3] - 1) / 0.8, jitter[:, 3:4] / 0.2], dim=1)


def _turn_label(turns: Tensor, size: int) -> Tensor:
    """A column for each turn, since three quarters are no further from none than one is."""
    return (turns[:, None] == torch.arange(1, 4, device=turns.device)).float()


TRANSFORMATIONS = {
    # The STL paper's chain
    "crop": _box(
        operations.resized_crop,
        sampling.CROP_AREA,
        sampling.CROP_ASPECT,
        neutral=(0.0, 0.0, 1.0, 1.0),
        example=lambda size: 0.5,
    ),
    "jitter": Transformation(
        operations.jitter_,
        partial(sampling.jitters, chance=1),
        neutral=(1.0, 1.0, 1.0, 0.0, 0.0, 1.0, 2.0, 3.0),
        label=_jitter_label,
        chain_draw=sampling.jitters,
    ),
    "grey": _switch(operations.grey, sampling.greys),
    "flip": _switch(operations.mirror, sampling.flips),
    "blur": _graded(
        operations.blur,
        sampling.blur_range(96),
        0.0,
        draw=sampling.blur_sigmas,
        example=lambda size: size / 16,
        label=lambda sigma, size: sigma[:, None] / sampling.blur_range(size)[1],
        chance=0.5,
    ),
    # The parts of its jitter
    "brightness": _colour(operations.brightness),
    "contrast": _colour(operations.contrast),
    "saturation": _colour(operations.saturation),
    "hue": _graded(operations.hue, sampling.JITTER_TURNS, 0.0),
    # The others of the ABCD paper's study
    "horizontal_flip": _switch(operations.mirror, sampling.flips),
    "vertical_flip": _switch(lambda pixels: pixels.flip(2), sampling.flips),
    "low_contrast": _graded(operations.contrast, (0.3, 0.8), 1.0),
    "high_contrast": _graded(operations.contrast, (1.8, 3.0), 1.0),
    "low_brightness": _graded(operations.brightness, (0.2, 0.6), 1.0),
    "high_brightness": _graded(operations.brightness, (1.4, 1.8), 1.0),
    "high_saturation": _graded(operations.saturation, (1.8, 3.0), 1.0),
    "rotation": _graded(operations.rotate, (-40.0, 40.0), 0.0),
    "erase": _box(
        operations.erase, (0.02, 0.33), (0.3, 3.3), neutral=(0.0, 0.0, 0.0, 0.0), chance=0.8
    ),
    # Movements that lose nothing
    "rot90": _graded(
        operations.quarter_turns,
        (1.0, 3.0),
        0.0,
        draw=sampling.quarter_turns,
        example=lambda size: 1,
        label=_turn_label,
        chance=0.75,
    ),
    "shift": _graded(
        operations.shift,
        sampling.SHIFT,
        0.0,
        draw=sampling.shifts,
        example=lambda size: (size // 8 | 1) / size,  # odd, so that no stride of 2 divides it
    ),
    # Whole chains, which no short label describes
    "augmix": Transformation(augmix.augmix, augmix.sample),
    "simsiam": Transformation(composites.simsiam, composites.simsiam_draws),
    "chained": Transformation(composites.chained, composites.chained_draws),
}

# The ABCD paper gives three of the names a meaning of its own.
FOR_ABCD = {
    "crop": _box(operations.resized_crop, (0.5, 1.0), sampling.CROP_ASPECT),
    "blur": Transformation(partial(operations.blur, kernel_size=5), _uniform((1, 1))),
    "hue": Transformation(operations.hue, sampling.far_hues),
}

PAPER_CHAIN = ("crop", "jitter", "grey", "flip", "blur")
JITTER_PARTS = ("brightness", "contrast", "saturation", "hue")
TYPES = ("crop", *JITTER_PARTS)
STUDIED = (  # in the order of the ABCD paper's tables
    *("horizontal_flip", "vertical_flip", "low_contrast", "low_brightness", "hue", "erase"),
    *("rotation", "grey", "crop", "high_brightness", "high_contrast", "high_saturation", "blur"),
)


def look_up(kind: Kind) -> Transformation:
    """A name's row of the table, or a row for a reader's function."""
    if is_own(kind):
        return _graded(partial(apply_own, kind), (0.0, 1.0), 0.0)
    if kind not in TRANSFORMATIONS:
        raise unknown("transformation", stored_name(kind), TRANSFORMATIONS)
    return TRANSFORMATIONS[stored_name(kind)]
