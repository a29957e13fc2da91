"""The profiles and presets of the STL paper's methods."""

from typing import Any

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
