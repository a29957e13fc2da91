"""Profiles set the scale of a run; presets vary its recipe. Both only override `Settings`."""

from dataclasses import fields, replace
from typing import Any

from stlkit.errors import InputError, unknown
from stlkit.profiles import abcd, stl
from stlkit.settings import Settings

PROFILES = tuple(stl.PROFILES)
PRESETS = tuple(stl.PRESETS | abcd.PRESETS)
OVERRIDABLE = [
    f.name for f in fields(Settings) if f.name not in ("method", "profile", "frozen_hash")
] + ["augmix"]

# What every method reads. The tables in `stl` and `abcd` name the rest.
_SHARED = {"seed", "size", "batch_size", "epochs", "steps"}
_SHARED |= {"optimizer", "schedule", "learning_rate", "weight_decay"}


def default_data(profile: str, method: str = "stl") -> str:
    """The source that a profile trains a method on when it is given none."""
    embedded, real = ("toys", "cars3d") if method in abcd.PAPER else ("photos", "stl10")
    return embedded if profile in ("smoke", "quick") else real


def choose_settings(
    method: str, profile: str, preset: str | None = None, **overrides: Any
) -> Settings:
    """The settings that `train` starts from, before it fits the batch and length to the images."""
    if profile not in PROFILES:
        raise unknown("profile", profile, PROFILES)
    if method in abcd.PAPER:
        recipe, read = abcd.recipe(method, profile), _SHARED | abcd.PAPER[method].keys()
    else:
        base = stl.base_of(method, overrides)
        recipe, read = stl.recipe(method, profile, base), _SHARED | stl.settings_read(method, base)
    for name in overrides:
        if name not in OVERRIDABLE:
            raise unknown("setting", name, OVERRIDABLE)
        if name not in read:
            raise InputError(f"{method} has no use for {name}. It has: {', '.join(sorted(read))}.")
    if "epochs" in overrides:
        if overrides.get("steps") is not None:
            raise InputError("Give the length as steps or as epochs, not as both.")
        overrides["steps"] = None
    elif overrides.get("steps") is None:
        overrides.pop("steps", None)
    chain = overrides.get("transformations")
    if isinstance(chain, list | tuple) and any(map(callable, chain)):
        from stlkit.transforms.own import named  # it imports torch

        if method in abcd.PAPER:
            raise InputError(f"{method} takes transformations by name only. Functions need stl.")
        overrides["transformations"] = [named(link) for link in chain]
    augmix = overrides.pop("augmix", False)
    if augmix not in (True, False):
        raise InputError(f"augmix must be True or False; got {augmix!r}.")
    varied = _preset(method, profile, preset)
    if varied.keys() & stl.VARIATIONS - read:
        raise InputError(f"The preset {preset!r} is for stl on its usual base, simclr.")
    settings = Settings(method, profile, **recipe | varied | overrides)
    if augmix:
        settings = replace(settings, transformations=stl.with_augmix(settings.transformations))
    stl.check_targets(settings)
    _check_encoder(settings, recipe.get("encoder"))
    return settings


def _preset(method: str, profile: str, name: str | None) -> dict[str, Any]:
    if name is None:
        return {}
    if method in abcd.PAPER and method != "abcd":
        raise InputError(f"{method} has no presets. Leave preset out.")
    presets = abcd.PRESETS if method == "abcd" else stl.PRESETS
    if name not in presets:
        raise unknown("preset", name, presets)
    if "encoder" in presets[name] and profile not in ("colab", "paper"):
        raise InputError(f"The preset {name!r} is a full-size recipe. Use it with profile='paper'.")
    return presets[name]


def _check_encoder(settings: Settings, usual: str | None) -> None:
    bespoke = ("lord", "dcgan")  # each belongs to one decoder
    usable = [usual] if usual in bespoke else ["tiny", "small", "resnet18", "resnet50"]
    if settings.encoder not in usable:
        raise unknown(f"encoder for {settings.method}", settings.encoder, map(str, usable))
    if settings.pretrained and not settings.encoder.startswith("resnet"):
        raise InputError(
            f"There are no ImageNet weights for the encoder {settings.encoder!r}. Pass "
            "encoder='resnet18', or pretrained=False."
        )
