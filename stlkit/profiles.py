"""Profiles set the scale of a run; presets vary its recipe. Both only override `Settings`."""

from dataclasses import fields
from typing import Any

from stlkit.errors import InputError, unknown
from stlkit.settings import Settings

_SMALL = {
    "size": 32,
    # At 32 px a blur looks like a mild crop, and hides the crop's size from the code.
    "transformations": ("crop", "jitter", "grey", "flip"),
    "encoder": "small",
    "projector": (256, 256, 128),
    "code_layers": (256, 256, 32),
    "code_projector": (128, 128, 32),
    "optimizer": "adamw",
    "schedule": "one_cycle",
    "learning_rate": 3e-3,
    "weight_decay": 1e-2,
}
PROFILES: dict[str, dict[str, Any]] = {
    "smoke": _SMALL
    | {"encoder": "tiny", "projector": (32, 16), "code_layers": (32, 8), "code_projector": (16, 8)}
    | {"batch_size": 32, "steps": 12},
    "quick": _SMALL | {"batch_size": 64, "steps": 400},
    "cpu": _SMALL | {"batch_size": 128, "steps": 1000},
    "colab": {"steps": 20_000},
    "paper": {},
}
PRESETS: dict[str, dict[str, Any]] = {
    # Where the authors' released training script departs from their paper.
    "code": {
        "projector": (512, 128),
        "code_layers": (128, 128),
        "code_projector": (128, 128),
        "trans_weight": 0.1,
    },
    # Appendix E.1.
    "imagenet100": {
        "size": 224,
        "encoder": "resnet50",
        "projector": (2048, 2048, 128),
        "code_projector": (2048, 2048, 128),
        "epochs": 500,
        "steps": None,
    },
}
OVERRIDABLE = [field.name for field in fields(Settings) if field.name not in ("method", "profile")]


def default_data(profile: str) -> str:
    """The source that a profile trains on when it is given none."""
    return "photos" if profile in ("smoke", "quick") else "stl10"


def choose_settings(
    method: str, profile: str, preset: str | None = None, **overrides: Any
) -> Settings:
    """The settings that `train` starts from, before it fits the batch and length to the images."""
    if profile not in PROFILES:
        raise unknown("profile", profile, PROFILES)
    if preset is not None and preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    if preset is not None and PROFILES[profile].get("encoder") and "encoder" in PRESETS[preset]:
        raise InputError(
            f"The preset {preset!r} is a full-size recipe. Use it with profile='paper'."
        )
    for name in overrides:
        if name not in OVERRIDABLE:
            raise unknown("setting", name, OVERRIDABLE)
    if "epochs" in overrides:
        if overrides.get("steps") is not None:
            raise InputError("Give the length as steps or as epochs, not as both.")
        overrides["steps"] = None
    elif overrides.get("steps") is None:
        overrides.pop("steps", None)
    return Settings(
        method, profile, **PROFILES[profile] | PRESETS.get(preset or "", {}) | overrides
    )
