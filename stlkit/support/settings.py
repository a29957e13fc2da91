"""Everything that decides what a run learns: options with their checks, and a run's settings."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from stlkit.errors import InputError, unknown


@dataclass(frozen=True)
class Option:
    """A setting's default, with the check that any other value must pass.

    A check returns the value in the form that a stored run gives back, so the two compare equal.
    It leaves a reader's module or function an object, for `choose_settings` to name.
    """

    default: Any
    check: Callable[[str, Any], Any]  # of the setting's name and a value


def _require(holds: bool, name: str, what: str, value: Any) -> None:
    if not holds:
        raise InputError(f"{name} must be {what}; got {value!r}.")


def _is_whole(value: Any, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def whole(default: int | None, least: int = 1) -> Option:
    def check(name: str, value: Any) -> int | None:
        if value is None and default is None:
            return None
        _require(_is_whole(value, least), name, f"a whole number of at least {least}", value)
        return int(value)

    return Option(default, check)


def number(default: float, positive: bool = False, most: float = math.inf) -> Option:
    def check(name: str, value: Any) -> float:
        _require(isinstance(value, Real) and math.isfinite(value), name, "a number", value)
        _require(value > 0 or not positive, name, "positive", value)
        _require(value >= 0, name, "zero or more", value)
        _require(value <= most, name, f"at most {most}", value)
        return float(value)

    return Option(default, check)


def flag(default: bool) -> Option:
    def check(name: str, value: Any) -> bool:
        _require(isinstance(value, bool), name, "True or False", value)
        return value

    return Option(default, check)


def one_of(default: str, *others: str) -> Option:
    def check(name: str, value: Any) -> str:
        if value not in (default, *others):
            raise unknown(name, value, (default, *others))
        return value

    return Option(default, check)


def text(default: str) -> Option:
    def check(name: str, value: Any) -> str:
        _require(isinstance(value, str), name, "a name", value)
        return value

    return Option(default, check)


def widths(*default: int) -> Option:
    """Of an MLP's layers, after its input."""

    def check(name: str, value: Any) -> tuple[int, ...]:
        listed = isinstance(value, list | tuple) and len(value) > 0
        valid = listed and all(_is_whole(width, 1) for width in value)
        _require(valid, name, "a list of layer widths", value)
        return tuple(map(int, value))

    return Option(default, check)


def names(*default: str) -> Option:
    def check(name: str, value: Any) -> tuple[str, ...]:
        what = "a list of names, such as ['crop', 'flip']"
        _require(isinstance(value, list | tuple), name, what, value)
        return tuple(value)

    return Option(default, check)


def storable(name: str, value: Any) -> Any:
    """The check of an option that is given as a plain default."""
    try:
        stored = json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        raise InputError(
            f"{name} is stored with the run, so it must be a finite number, text or a list of "
            f"those; got {value!r}."
        ) from None
    return tuple(stored) if isinstance(stored, list) else stored


PROFILES = ("smoke", "quick", "cpu", "colab", "paper")
# Keywords of `train` that say how a run is carried out, and not what it learns.
MANNER = {
    *("max_minutes", "checkpoint_seconds", "device", "precision", "compile"),
    *("progress", "tensorboard", "resume"),
}

# A stored run may have these, and can be continued only if it left them at these values.
RETIRED = {"group_size": 2, "composition_weight": 0, "match_start": 0.2}

# The defaults are the STL paper's, for STL-10.
LOOP_OPTIONS = {
    "seed": whole(0, least=0),
    "size": whole(96, least=8),
    "batch_size": whole(256, least=4),
    "epochs": whole(200),
    "steps": whole(None, least=0),
    "optimizer": one_of("sgd", "adamw", "adam"),
    "schedule": one_of("cosine", "one_cycle", "thirds", "constant"),
    "learning_rate": number(0.03, positive=True),
    "weight_decay": number(5e-4),
}


class Settings:
    """A run's settings, as attributes that cannot be changed. `vars(settings)` is what is stored.

    They are `method`, `profile`, the `LOOP_OPTIONS` and the method's options. A reader's method,
    encoder or transformation stands among them as a name, and `own_objects` has the object under
    that name. No file or pickle holds those objects, so whoever loads a run supplies them again.
    """

    __slots__ = ("__dict__", "own_objects")  # this keeps the objects out of `vars`
    own_objects: dict[str, Any]

    def __init__(
        self, values: Mapping[str, Any], own_objects: Mapping[str, Any] | None = None
    ) -> None:
        vars(self).update(values)
        object.__setattr__(self, "own_objects", dict(own_objects or {}))

    def with_values(self, **changes: Any) -> "Settings":
        return Settings(vars(self) | changes, self.own_objects)

    def with_objects(self, objects: dict[str, Any]) -> "Settings":
        return Settings(vars(self), self.own_objects | objects)

    def as_given(self, setting: str) -> Any:
        """A setting with the reader's objects in place of their names, if they are at hand."""
        value = getattr(self, setting)
        if isinstance(value, tuple):
            return tuple(self.own_objects.get(name, name) for name in value)
        return self.own_objects.get(value, value)

    if TYPE_CHECKING:  # the attributes depend on the method

        def __getattr__(self, name: str) -> Any: ...

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A run's settings are fixed. Pass {name} to train.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Settings) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(frozenset(vars(self).items()))

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"Settings({listed})"

    def __reduce__(self) -> Any:
        return Settings, (vars(self),)


def differences(settings: Settings, stored: Settings) -> list[str]:
    """In words, whatever keeps `stored` from being this run. Epochs only set the steps."""
    here, there = ({**RETIRED, **vars(each), "epochs": 0} for each in (settings, stored))
    return [
        f"{name} is {there.get(name)!r} there and {value!r} here"
        for name, value in here.items()
        if value != there.get(name)
    ]


Recipe = dict[str, tuple[Any, ...]]  # for each setting, its value at each of the PROFILES


def values_at(profile: str, recipe: Recipe) -> dict[str, Any]:
    """One column of the recipe."""
    if profile not in PROFILES:
        raise unknown("profile", profile, PROFILES)
    for name, row in recipe.items():
        is_row = isinstance(row, list | tuple) and len(row) == len(PROFILES)
        _require(is_row, f"A recipe's {name}", f"a value for each of {PROFILES}", row)
    return {name: row[PROFILES.index(profile)] for name, row in recipe.items()}
