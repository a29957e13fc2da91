"""The profiles and presets of the ABCD paper's methods."""

from typing import Any

_ADAM = {"size": 64, "optimizer": "adam", "weight_decay": 0.0}
_DRAWING = _ADAM | {"batch_size": 128, "learning_rate": 3e-4, "schedule": "cosine"}
_DRAWING |= {"decoder": (256, 256, 256, 256, 256, 64)}
_PERCEIVING = _DRAWING | {"domain_width": 256, "distance": "vgg16", "code_learning_rate": 3e-3}
_RESNET = {"encoder": "resnet18", "pretrained": True, "content_width": 128}
_DCGAN = _ADAM | {"encoder": "dcgan", "decoder": (512, 256, 128, 64), "schedule": "constant"}

# Each method at the paper's scale, for Cars3D. A method reads only the settings named here.
PAPER: dict[str, dict[str, Any]] = {
    "abcd": _ADAM
    | _RESNET
    | {"transformations": ("blur", "high_contrast", "high_saturation"), "negatives": "domain"}
    | {"batch_size": 512, "images_per_domain": 32, "temperature": 0.3}
    | {"learning_rate": 1e-3, "schedule": "thirds"},
    "autoencoder": _DRAWING | {"encoder": "lord", "content_width": 128},
    "generator": _PERCEIVING,
    "lord": _PERCEIVING | _RESNET,
    "drnet": _DCGAN
    | {"content_width": 10, "domain_width": 128}
    | {"batch_size": 100, "images_per_domain": 4, "learning_rate": 2e-3},
    "mlvae": _DCGAN
    | {"content_width": 10, "domain_width": 10, "optimizer": "adamw"}
    | {"batch_size": 256, "images_per_domain": 8, "learning_rate": 1e-3},
}

_SHORT_RUN = {"size": 32, "optimizer": "adamw", "schedule": "one_cycle", "learning_rate": 3e-3}
_NARROW = {"decoder": (64, 32, 16, 16, 8)}
_SMALL_ENCODER = {"encoder": "small", "pretrained": False, "content_width": 32}
_SMALL: dict[str, dict[str, Any]] = {
    "abcd": _SMALL_ENCODER | {"content_width": 64, "learning_rate": 8e-3, "weight_decay": 0.1},
    "autoencoder": _NARROW | {"learning_rate": 1e-3},
    "generator": {"decoder": (64, 32, 16, 16, 16), "domain_width": 32}
    | {"learning_rate": 8e-3, "code_learning_rate": 0.05},
    "lord": _NARROW | _SMALL_ENCODER | {"domain_width": 32, "code_learning_rate": 0.2},
    "drnet": {"decoder": (64, 32, 16), "domain_width": 32},
    "mlvae": {"decoder": (64, 32, 16)},
}
# ABCD and its rivals see the same number of images, and LORD does so in each stage.
_BATCH_AND_STEPS = {"smoke": (32, 12), "quick": (64, 300), "cpu": (128, 1500)}
# These two are no one's rivals, and draw better for their time with small batches.
_OWN_BATCH_AND_STEPS = {
    "autoencoder": {"smoke": (32, 12), "quick": (32, 500), "cpu": (32, 3000)},
    "generator": {"smoke": (32, 12), "quick": (16, 900), "cpu": (16, 3000)},
}
_COLAB_EPOCHS = 25  # for the methods that draw images; ABCD's whole schedule fits a sitting

PRESETS: dict[str, dict[str, Any]] = {
    # The authors' later code, but with supervised ImageNet weights where it has MoCo's.
    "code": {
        "encoder": "resnet50",
        "transformations": ("blur", "high_contrast", "high_saturation", "crop"),
        "batch_size": 128,
        "temperature": 0.2,
        "learning_rate": 1e-4,
    },
    "smallnorb": {"temperature": 0.2},
    "celeba": {"temperature": 0.1, "batch_size": 128, "images_per_domain": 8},
}


def recipe(method: str, profile: str) -> dict[str, Any]:
    paper = PAPER[method]
    if profile not in _BATCH_AND_STEPS:
        return paper | (
            {"epochs": _COLAB_EPOCHS} if profile == "colab" and method != "abcd" else {}
        )
    batch_size, steps = _OWN_BATCH_AND_STEPS.get(method, _BATCH_AND_STEPS)[profile]
    small: dict[str, Any] = paper | _SHORT_RUN | _SMALL[method]
    small |= {"batch_size": batch_size, "steps": steps * (2 if method == "lord" else 1)}
    if "distance" in small:
        small["distance"] = default_distance(profile)
    if method == "abcd":
        small["images_per_domain"] = batch_size // (4 if profile == "smoke" else 2)
    if profile == "smoke":
        if small.get("encoder") == "small":
            small["encoder"] = "tiny"
        if "decoder" in small:
            small["decoder"] = (8,) * len(small["decoder"])
    return small


def default_distance(profile: str) -> str:
    """The profiles of the embedded data download nothing, and VGG-16 is too slow for a CPU."""
    return {"smoke": "simclr", "quick": "simclr", "cpu": "resnet18"}.get(profile, "vgg16")
