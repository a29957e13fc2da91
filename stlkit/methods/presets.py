"""Which subclass carries out each of our presets. A reader of the papers can skip all of them.

A run stores its settings and not the name of its preset, so the settings choose the subclass.
"""

from typing import Any

from stlkit.errors import InputError
from stlkit.methods.abcd import ABCD
from stlkit.methods.group import BRANCH_OPTIONS, GROUP_OPTIONS, Branched, Group
from stlkit.methods.matching import MATCHING_OPTIONS, Matched
from stlkit.methods.method import Method
from stlkit.methods.sharp import SHARP_OPTIONS, Sharp
from stlkit.methods.stl import STL
from stlkit.support.settings import Option, Settings


def preset_options(kind: type[Method]) -> dict[str, Option]:
    """The options that our presets add to a method's own. At their defaults, it is the paper's."""
    if issubclass(kind, STL):
        return SHARP_OPTIONS | BRANCH_OPTIONS | GROUP_OPTIONS
    if issubclass(kind, ABCD):
        return MATCHING_OPTIONS
    return {}


def with_preset(kind: type[Method], settings: Settings) -> type[Method]:
    """The class to build for these settings."""
    preset = _preset_class(kind, settings)
    if preset is None or issubclass(kind, preset):
        return kind
    if issubclass(preset, kind):
        return preset
    # A reader's subclass. With the preset behind it, its calls of super() reach the preset.
    both: Any = type(kind.__name__, (kind, preset), {})
    return both


def _preset_class(kind: type[Method], settings: Settings) -> type[Method] | None:
    if issubclass(kind, ABCD) and settings.match_weight:
        return Matched
    if issubclass(kind, STL):
        if settings.action != "free":
            return Group
        if settings.equivariant_share or settings.choice_weight:
            return Branched
        if _changed(settings, SHARP_OPTIONS):
            return Sharp
    return None


def _changed(settings: Settings, options: dict[str, Option]) -> list[str]:
    return [name for name, option in options.items() if getattr(settings, name) != option.default]


def check_presets(kind: type[Method], settings: Settings) -> None:
    """Refuse settings of our presets that do not fit together."""
    if issubclass(kind, ABCD) and settings.match_weight and settings.negatives == "random":
        raise InputError("Matching needs each group from one domain. Leave negatives out.")
    if not issubclass(kind, STL):
        return
    sharp = _changed(settings, SHARP_OPTIONS)
    lawful = _changed(settings, GROUP_OPTIONS)
    group = lawful + _changed(settings, BRANCH_OPTIONS)
    if lawful and settings.action == "free":
        raise InputError(f"{lawful[0]} belongs to the preset 'group'. Pass preset='group' too.")
    if (sharp and group) or ((sharp or group) and settings.base != "simclr"):
        raise InputError(
            f"The presets 'sharp' and 'group', and their settings ({', '.join(sharp + group)}), "
            "are for stl on its usual base, simclr, and do not combine."
        )
    if settings.filter_energies and not settings.equivariant_share:
        raise InputError("With equivariant_share=0, pass filter_energies=False too.")
