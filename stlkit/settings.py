"""Everything that decides what a run learns: options with their checks, and a run's settings."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, make_dataclass
from functools import cache
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from stlkit.errors import InputError, unknown


class Own(str):
    """A name that carries the object it stands for.

    A file gets the name alone. So no code is ever stored, and whoever loads the run has to
    supply the object again.
    """

    value: Any

    def __new__(cls, name: str, value: Any) -> "Own":
        own = super().__new__(cls, name)
        own.value = value
        return own

    def __reduce__(self) -> Any:
        return str, (str(self),)


@dataclass(frozen=True)
class Option:
    """A setting's default, with the check that any other value must pass.

    A check returns the value in the form that a stored run gives back, so the two compare equal.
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


@dataclass(frozen=True)
class Settings:
    """What the loop reads. `make_settings` adds a field for each option of the method."""

    method: str
    profile: str
    seed: int
    size: int
    batch_size: int
    epochs: int
    steps: int | None  # takes the place of `epochs` when given
    optimizer: str
    schedule: str
    learning_rate: float
    weight_decay: float

    if TYPE_CHECKING:  # the options' fields

        def __getattr__(self, name: str) -> Any: ...

    def __reduce__(self) -> Any:
        return make_settings, (vars(self),)


@cache
def _with_fields(names: tuple[str, ...]) -> type[Settings]:
    return make_dataclass("Settings", names, bases=(Settings,), frozen=True)


def make_settings(values: dict[str, Any]) -> Settings:
    options = sorted(values.keys() - Settings.__dataclass_fields__.keys())
    return _with_fields(tuple(options))(**values)


def own_objects(settings: Settings) -> dict[str, Any]:
    """The reader's method, encoder and transformations, by their names."""
    names = [settings.method, settings.encoder, *getattr(settings, "transformations", ())]
    return {str(name): name.value for name in names if isinstance(name, Own)}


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
