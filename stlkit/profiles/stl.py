"""The profiles and presets of the STL paper's methods."""

from typing import Any

from stlkit.errors import InputError, unknown
from stlkit.settings import BASES, Settings

_IMPLICIT = {"base", "inv_weight", "targets", "label_layers", "prediction_weight"}
_EXPLICIT = {"base", "inv_weight", "targets", "equi_weight"}
_OF_CODE = {"code_layers", "code_projector", "equi_weight", "trans_weight"}
VARIATIONS = {"phi_rank", "code_from_difference", "trans_temperature", "group_size"}
VARIATIONS |= {"single_share", "single_weight", "composition_weight"}
_OF_METHOD = {
    **dict.fromkeys(BASES, {"inv_weight"}),
    "simclr": {"inv_weight"} | _OF_CODE,  # accepted, so that one set of overrides suits STL too
    **dict.fromkeys(("essl", "augself"), _IMPLICIT),
    **dict.fromkeys(("equimod", "sie"), _EXPLICIT),
    "sen": _EXPLICIT - {"inv_weight"},
    "stl": _EXPLICIT | _OF_CODE,
}
_OF_BASE = {
    "simclr": {"temperature"},
    "byol": {"predictor_width", "teacher_momentum"},
    "simsiam": {"predictor_width"},
    "barlow": {"redundancy_weight"},
}
# The projector's layers and the predictor's hidden width: in App. E.2, small, and at smoke.
_HEADS = {
    "byol": [((4096, 256), 4096), ((512, 128), 512), ((32, 16), 32)],
    "simsiam": [((2048, 2048), 512), ((512, 512), 128), ((32, 32), 16)],
    "barlow": [((512, 2048), 1), ((256, 512), 1), ((32, 32), 1)],
}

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
    # Ours, chosen on validation images by `stlkit reproduce stl-search`.
    "sharp": {
        "phi_rank": 128,
        "code_from_difference": True,
        "trans_temperature": 0.1,
        "single_share": 0.5,
        "single_weight": 0.2,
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


def base_of(method: str, overrides: dict[str, Any]) -> str:
    base = method if method in BASES else overrides.get("base", "simclr")
    if base not in BASES:
        raise unknown("base", base, BASES)
    return base


def settings_read(method: str, base: str) -> set[str]:
    own = _OF_METHOD.get(method, _OF_METHOD["stl"])
    if (method, base) == ("stl", "simclr"):
        own = own | VARIATIONS
    return {"encoder", "transformations", "augmix", "projector"} | own | _OF_BASE[base]


def recipe(method: str, profile: str, base: str) -> dict[str, Any]:
    scale = {"smoke": 2, "quick": 1, "cpu": 1}.get(profile, 0)
    chosen = PROFILES[profile] | {"base": base}
    if method in ("essl", "augself"):  # as wide as f_T
        chosen["label_layers"] = chosen.get("code_layers", Settings.code_layers)[:-1]
    if base in _HEADS:
        layers, hidden = _HEADS[base][scale]
        chosen |= {"projector": layers, "code_projector": layers}
        chosen |= {} if base == "barlow" else {"predictor_width": hidden}
    if base == "byol" and scale:  # at 0.996 the teacher would lag a quarter of a short run
        chosen["teacher_momentum"] = 0.99
    return chosen


def with_augmix(chain: tuple[str, ...]) -> tuple[str, ...]:
    """AugMix goes right after the crop."""
    place = chain.index("crop") + 1 if "crop" in chain else 0
    return chain if "augmix" in chain else (*chain[:place], "augmix", *chain[place:])


def check_targets(settings: Settings) -> None:
    method, chain = settings.method, settings.transformations
    possible = [*Settings.transformations, *["rotation"] * (method == "essl")]
    for name in settings.targets:
        if name not in possible:
            raise unknown(f"target for {method}", name, possible)
    if settings.composition_weight and not settings.single_share:
        raise InputError("Composing needs a third view. Set single_share too, such as 0.5.")
    if method not in _OF_METHOD or method in BASES:
        return
    if method == "stl":
        usual = settings.targets == Settings.targets
        if not (usual or settings.labelled or set(chain) - set(possible)):
            raise InputError(
                f"The images of a pair would share nothing: none of the targets "
                f"{list(settings.targets)} is among the transformations {list(chain)}. Add one."
            )
        return
    if unlabelled := [name.partition(":")[0] for name in chain if name == "augmix" or ":" in name]:
        why = ": it mixes random chains of operations, which no short vector describes"
        raise InputError(
            f"{method} learns from a label for each transformation, and {unlabelled[0]} has none"
            f"{why * (unlabelled[0] == 'augmix')}. Use stl, which needs no labels, or simclr."
        )
    if not settings.labelled and "rotation" not in settings.targets:
        raise InputError(
            f"{method} needs a label to learn from, but none of its targets "
            f"{list(settings.targets)} is among the transformations {list(chain)}. Add one."
        )
