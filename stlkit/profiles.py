"""From a method, a profile, a preset and the reader's overrides to a run's settings."""

from collections.abc import Collection, Mapping
from typing import Any

from stlkit.errors import InputError, unknown
from stlkit.methods import METHODS, Method, class_of, name_of
from stlkit.methods.bases import BASES
from stlkit.methods.method import TARGETS
from stlkit.methods.presets import check_presets, preset_options
from stlkit.networks.backbones import check_pretrained, encoder_name
from stlkit.support.console import warn
from stlkit.support.settings import (
    LOOP_OPTIONS,
    PROFILES,
    Option,
    Settings,
    flag,
    storable,
    values_at,
)
from stlkit.transforms.own import plain_name, stored_name
from stlkit.transforms.table import PAPER_CHAIN

__all__ = ["PROFILES", "choose_settings", "default_data"]

_COMMON_OPTIONS = LOOP_OPTIONS | Method.shared_options()


def default_data(profile: str, method: str | type[Method] = "stl") -> str:
    """The source that a profile trains a method on when it is given none."""
    kind = METHODS.get(method, Method) if isinstance(method, str) else method
    return values_at(profile, kind.recipe)["data"]


def choose_settings(
    method: str | type[Method], profile: str, preset: str | None = None, **overrides: Any
) -> Settings:
    """The settings that `train` starts from, before it fits the batch and length to the images."""
    name = name_of(method)
    kind = class_of(method)
    base = ""
    if kind.on_a_base:
        base = name if name in BASES else str(overrides.get("base", "simclr"))
    options = options_of(method, base)
    recipe = _recipe(kind, base, profile)
    _check_keywords(method, base, overrides)
    varied = _preset(method, profile, preset)
    for key in (recipe | varied).keys() - options.keys() - _COMMON_OPTIONS.keys():
        raise unknown(f"setting in the recipe or preset of {name}", key, sorted(options))
    if base not in ("", "simclr") and "projector" in varied and "projector" not in overrides:
        warn(
            f"The preset {preset!r} has SimCLR's projector, {varied['projector']}, and puts it in "
            f"place of the one that {base} has. To keep that, pass projector={recipe['projector']}."
        )

    chosen = recipe | varied | _with_one_length(overrides)
    values: dict[str, Any] = {"method": method, "profile": profile}
    for key, option in options.items():
        values[key] = option.check(key, chosen.get(key, option.default))
    if flag(False).check("augmix", overrides.get("augmix", False)):
        values["transformations"] = _with_augmix(values["transformations"])
    settings = _named(values)
    is_targeted = options.get("targets") is TARGETS
    if is_targeted and "targets" in chosen:
        settings = settings.with_values(targets=_given_targets(kind, settings))
    elif is_targeted:
        settings = settings.with_values(targets=_usual_targets(kind, settings))
    check_pretrained(settings.encoder, settings.pretrained)
    kind.check(settings)
    check_presets(kind, settings)
    return settings


def _named(values: dict[str, Any]) -> Settings:
    """The settings, with a name in the place of each of the reader's objects."""
    method, encoder = values["method"], values["encoder"]
    names: dict[str, Any] = {"method": name_of(method), "encoder": encoder_name(encoder)}
    given = [(names["method"], method), (names["encoder"], encoder)]
    if "transformations" in values:
        names["transformations"] = tuple(map(stored_name, values["transformations"]))
        given += zip(names["transformations"], values["transformations"])
    return Settings(values | names, {name: each for name, each in given if callable(each)})


def _usual_targets(kind: type[Method], settings: Settings) -> tuple[str, ...]:
    """The paper's two, and whatever the reader added to its chain."""
    added = [name for name in settings.transformations if name not in PAPER_CHAIN]
    if kind.aligned and "augmix" in added:  # STL's pairs share it in any case
        added.remove("augmix")
    return (*settings.targets, *added)


def _given_targets(kind: type[Method], settings: Settings) -> tuple[str, ...]:
    targets = tuple(map(stored_name, settings.targets))
    for name in targets:
        if name in (*settings.transformations, *kind.other_targets):
            continue
        problem = (
            f"The target {plain_name(name)!r} is not among the transformations "
            f"{settings.transformations}, so nothing of it can be learnt. Add it to them."
        )
        if name not in PAPER_CHAIN:
            raise InputError(f"{problem} Give a function of your own as itself, in both lists.")
        warn(problem)  # a profile may have left it out, as the small ones do the blur
    return targets


def options_of(method: str | type[Method], base: str) -> dict[str, Option]:
    """The loop's options, the base's and the method's own."""
    kind = class_of(method)
    options: dict[str, Any] = dict(LOOP_OPTIONS)
    options.update(kind.shared_options())
    if kind.on_a_base:
        if base not in BASES:
            raise unknown("base", base, BASES)
        options.update(BASES[base].options)
    options.update(preset_options(kind))
    options.update(kind.options)
    return {
        name: option if isinstance(option, Option) else Option(option, storable)
        for name, option in options.items()
    }


def keywords_of(method: str | type[Method], base: str = "simclr") -> set[str]:
    """What a reader may override."""
    kind = class_of(method)
    keywords = (
        set(options_of(method, name_of(method) if method in BASES else base)) - kind.fixed_options
    )
    if kind.two_views:
        keywords.add("augmix")
    return keywords


def all_keywords() -> Collection[str]:
    return {keyword for method in METHODS for keyword in keywords_of(method)}


def _check_keywords(method: str | type[Method], base: str, keywords: Collection[str]) -> None:
    taken = keywords_of(method, base)
    for keyword in set(keywords) - taken:
        if keyword not in all_keywords():
            raise unknown("setting", keyword, sorted(taken))
        raise InputError(
            f"{name_of(method)} has no use for {keyword}. It has: {', '.join(sorted(taken))}."
        )


def _recipe(kind: type[Method], base: str, profile: str) -> dict[str, Any]:
    """The profile's column of the method's recipe, and of its base's."""
    values = values_at(profile, kind.recipe)
    del values["data"]  # it is no setting
    if base:
        values |= values_at(profile, BASES[base].recipe) | {"base": base}
    if base not in ("", "simclr") and "code_projector" in values:
        values["code_projector"] = values["projector"]
    # A cell that only repeats a usual default gives way to the default in a reader's `options`.
    for name in kind.options.keys() & _COMMON_OPTIONS.keys() & values.keys():
        is_readers = not isinstance(kind.options[name], Option)
        if is_readers and values[name] == _COMMON_OPTIONS[name].default:
            del values[name]
    return values


def _preset(method: str | type[Method], profile: str, name: str | None) -> dict[str, Any]:
    if name is None:
        return {}
    presets = class_of(method).presets
    if not presets:
        raise InputError(f"{name_of(method)} has no presets. Leave preset out.")
    if name not in presets:
        raise unknown("preset", name, presets)
    if "encoder" in presets[name] and profile not in ("colab", "paper"):
        raise InputError(f"The preset {name!r} is a full-size recipe. Use it with profile='paper'.")
    return presets[name]


def overridden(keywords: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Keywords of `train`, in which a length replaces the one before, whichever unit each is in."""
    lengths = {"steps", "epochs"}
    if changes.keys() & lengths:
        keywords = {name: value for name, value in keywords.items() if name not in lengths}
    return {**keywords, **changes}


def _with_one_length(overrides: dict[str, Any]) -> dict[str, Any]:
    """`steps=None` means the profile's length, and `epochs` replaces the profile's steps."""
    overrides = dict(overrides)
    if overrides.get("steps") is None:
        overrides.pop("steps", None)
    if "epochs" in overrides:
        if "steps" in overrides:
            raise InputError("Give the length as steps or as epochs, not as both.")
        overrides["steps"] = None
    return overrides


def _with_augmix(chain: tuple[str, ...]) -> tuple[str, ...]:
    """AugMix goes right after the crop."""
    place = chain.index("crop") + 1 if "crop" in chain else 0
    return chain if "augmix" in chain else (*chain[:place], "augmix", *chain[place:])
