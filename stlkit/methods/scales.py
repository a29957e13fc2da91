"""What the methods of each paper share at each profile. A method's own recipe refines it."""

from typing import Any

from stlkit.settings import Recipe

STL_SCALE = Recipe(
    colab={"steps": 20_000},
    small={
        "size": 32,
        # At 32 px a blur looks like a mild crop, and hides the crop's size from the code.
        "transformations": ("crop", "jitter", "grey", "flip"),
        "encoder": "small",
        "optimizer": "adamw",
        "schedule": "one_cycle",
        "learning_rate": 3e-3,
        "weight_decay": 1e-2,
    },
    cpu={"batch_size": 128, "steps": 1000},
    quick={"batch_size": 64, "steps": 400},
    smoke={"batch_size": 32, "steps": 12, "encoder": "tiny"},
)

# A method takes from these the settings that it has.
STL_PRESETS: dict[str, dict[str, Any]] = {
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

ABCD_SCALE = Recipe(
    paper={"size": 64, "optimizer": "adam", "weight_decay": 0.0},
    colab={"epochs": 25},
    small={"size": 32, "optimizer": "adamw", "schedule": "one_cycle", "learning_rate": 3e-3},
    # ABCD and its rivals see the same number of images. The embedded profiles download nothing,
    # and VGG-16 is too slow for a CPU.
    cpu={"batch_size": 128, "steps": 1500, "distance": "resnet18"},
    quick={"batch_size": 64, "steps": 300, "distance": "simclr"},
    smoke={"batch_size": 32, "steps": 12, "distance": "simclr"},
)
ABCD_DATA = ("toys", "cars3d")
