"""From what each earlier release stored to what this one stores. All such steps stand here."""

import re
from pathlib import Path
from typing import Any

from stlkit.errors import InputError
from stlkit.methods import METHODS
from stlkit.networks.backbones import MODULE
from stlkit.profiles import all_keywords, options_of
from stlkit.support.settings import RETIRED, Settings
from stlkit.transforms.own import OWN


def upgraded_facts(facts: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint's JSON object, in the newest format."""
    if facts["format"] >= 3:
        return facts
    # Format 1 has none of these. Format 2 knows its images by their resized pixels alone.
    facts = {"reading": {}, "classes": None, "given_size": None, "fingerprint": {}} | facts
    facts["settings"] = _with_own_functions(facts["settings"])
    return facts | {"has_identities": False, "identity": _old_identity(facts)}


def _with_own_functions(settings: dict[str, Any]) -> dict[str, Any]:
    """A reader's function had a hash after its name, and STL's pairs shared it as a target."""
    chain = [re.sub(":.*", OWN, link) for link in settings.get("transformations", ())]
    own = [link for link in chain if link.endswith(OWN)]
    if own:
        settings = settings | {"transformations": chain}
    if own and "code_layers" in settings:  # it is STL, or a subclass
        settings["targets"] = [*settings["targets"], *own]
    return settings


def _old_identity(facts: dict[str, Any]) -> dict[str, Any]:
    settings = facts["settings"]
    factors = facts["fingerprint"].get("factors", [None])[0]
    has_own_code = (
        settings["method"] not in METHODS
        or settings["encoder"].startswith(MODULE)
        or any(":" in link for link in settings.get("transformations", ()))
    )
    if has_own_code:
        return {"unknown": "an earlier release wrote it, and kept no digest of your code"}
    if settings.get("pairs") and factors is None:
        return {"unknown": "an earlier release wrote it, and kept no checksum of the factors"}
    return {"factors": factors}


def stored_settings(values: dict[str, Any], path: Path) -> Settings:
    """The settings of a checkpoint or a record. Those that it predates take their defaults."""
    values = {
        name: tuple(each) if isinstance(each, list) else each for name, each in values.items()
    }
    if values["method"] not in METHODS:  # only its author's class knows its options
        return Settings(values)
    options = options_of(values["method"], values.get("base", "simclr"))
    known = {"method", "profile", "frozen_hash", *RETIRED, *all_keywords()}  # format 1 has them all
    if newer := sorted(values.keys() - known):
        raise InputError(f"{path} has settings that this stlkit lacks: {newer}. Upgrade stlkit.")
    for name, option in options.items():
        values[name] = option.check(name, values.get(name, option.default))
    return Settings(values)
