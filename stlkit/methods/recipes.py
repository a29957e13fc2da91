"""What each method trains with: a row for each setting, and a column for each profile.

A setting without a row has the default in the method's `options`, at every profile. `epochs`
counts only where `steps` is None. A preset replaces some settings, and keywords of `train` come
last. `print(stlkit.profiles.choose_settings("stl", "cpu"))` shows the outcome.
"""

from typing import Any

from stlkit.support.settings import Recipe
from stlkit.transforms.table import PAPER_CHAIN

Presets = dict[str, dict[str, Any]]


def _by_size(smoke: Any, small: Any, full: Any) -> tuple[Any, ...]:
    """A row in which quick and cpu are `small`, and colab and paper are `full`."""
    return smoke, small, small, full, full


# At 32 px a blur looks like a mild crop, and hides the crop's size from the code.
_NO_BLUR = ("crop", "jitter", "grey", "flip")
_LORD_DECODER = (256, 256, 256, 256, 256, 64)

# fmt: off
# The methods of the STL paper, and a reader's own.
STL_PAPER: Recipe = {
    #                      smoke         quick         cpu           colab         paper
    "data":               ("photos",     "photos",     "stl10",      "stl10",      "stl10"),
    "size":               (32,           32,           32,           96,           96),
    "transformations":    (_NO_BLUR,     _NO_BLUR,     _NO_BLUR,     PAPER_CHAIN,  PAPER_CHAIN),
    "encoder":            ("tiny",       "small",      "small",      "resnet18",   "resnet18"),
    "batch_size":         (32,           64,           128,          256,          256),
    "steps":              (12,           400,          1000,         20_000,       None),
    "epochs":             (200,          200,          200,          200,          200),
    "optimizer":          ("adamw",      "adamw",      "adamw",      "sgd",        "sgd"),
    "schedule":           ("one_cycle",  "one_cycle",  "one_cycle",  "cosine",     "cosine"),
    "learning_rate":      (3e-3,         3e-3,         3e-3,         0.03,         0.03),
    "weight_decay":       (1e-2,         1e-2,         1e-2,         5e-4,         5e-4),
}
STL = STL_PAPER | {
    "code_layers":    _by_size((32, 8), small=(256, 256, 32), full=(512, 512, 128)),
    "code_projector": _by_size((16, 8), small=(128, 128, 32), full=(512, 512, 128)),
}
IMPLICIT = STL_PAPER | {  # E-SSL and AugSelf, whose heads are as wide as f_T
    "label_layers":   _by_size((32,),   small=(256, 256),     full=(512, 512)),
}

# Those methods also get the rows of their base, which is SimCLR unless `base=` names another. On
# any other base, STL's code_projector is like the projector.
SIMCLR: Recipe = {
    "projector":        _by_size((32, 16), small=(256, 256, 128), full=(512, 512, 128)),
}
BARLOW_TWINS: Recipe = {
    "projector":        _by_size((32, 32), small=(256, 512),      full=(512, 2048)),
}
SIMSIAM: Recipe = {
    "projector":        _by_size((32, 32), small=(512, 512),      full=(2048, 2048)),
    "predictor_width":  _by_size(16,       small=128,             full=512),
}
BYOL: Recipe = {
    "projector":        _by_size((32, 16), small=(512, 128),      full=(4096, 256)),
    "predictor_width":  _by_size(32,       small=512,             full=4096),
    # At 0.996 the teacher would lag a quarter of a short run.
    "teacher_momentum": _by_size(0.99,     small=0.99,            full=0.996),
}

# The methods of the ABCD paper. ABCD and its rivals see the same number of images.
ABCD_PAPER: Recipe = {
    #                      smoke         quick         cpu           colab         paper
    "data":               ("toys",       "toy_trucks", "cars3d",     "cars3d",     "cars3d"),
    "size":               (32,           32,           32,           64,           64),
    "batch_size":         (32,           64,           128,          128,          128),
    "steps":              (12,           300,          1500,         None,         None),
    "epochs":             (200,          200,          200,          25,           200),
    "optimizer":          ("adamw",      "adamw",      "adamw",      "adam",       "adam"),
    "schedule":           ("one_cycle",  "one_cycle",  "one_cycle",  "cosine",     "cosine"),
    "learning_rate":      (3e-3,         3e-3,         3e-3,         3e-4,         3e-4),
    "weight_decay":       (0.0,          0.0,          0.0,          0.0,          0.0),
}
ABCD = ABCD_PAPER | {
    "encoder":            ("tiny",       "small",      "small",      "resnet18",   "resnet18"),
    "pretrained":         (False,        False,        False,        True,         True),
    "content_width":      (64,           64,           64,           128,          128),
    "batch_size":         (32,           64,           128,          512,          512),
    "images_per_domain":  (8,            32,           64,           32,           32),
    "epochs":             (200,          200,          200,          200,          200),
    "schedule":           ("one_cycle",  "one_cycle",  "one_cycle",  "thirds",     "thirds"),
    "learning_rate":      (8e-3,         8e-3,         8e-3,         1e-3,         1e-3),
    "weight_decay":       (0.1,          0.1,          0.1,          0.0,          0.0),
}
DRNET = ABCD_PAPER | {
    "domain_width":       (32,           32,           32,           128,          128),
    "batch_size":         (32,           64,           128,          100,          100),
    "schedule":           ("one_cycle",  "one_cycle",  "one_cycle",  "constant",   "constant"),
    "learning_rate":      (3e-3,         3e-3,         3e-3,         2e-3,         2e-3),
    "decoder":            _by_size((8, 8, 8), small=(64, 32, 16), full=(512, 256, 128, 64)),
}
MLVAE = ABCD_PAPER | {
    "batch_size":         (32,           64,           128,          256,          256),
    "optimizer":          ("adamw",      "adamw",      "adamw",      "adamw",      "adamw"),
    "schedule":           ("one_cycle",  "one_cycle",  "one_cycle",  "constant",   "constant"),
    "learning_rate":      (3e-3,         3e-3,         3e-3,         1e-3,         1e-3),
    "decoder":            _by_size((8, 8, 8), small=(64, 32, 16), full=(512, 256, 128, 64)),
}
LORD = ABCD_PAPER | {
    "encoder":            ("tiny",       "small",      "small",      "resnet18",   "resnet18"),
    "pretrained":         (False,        False,        False,        True,         True),
    "content_width":      (32,           32,           32,           128,          128),
    "domain_width":       (32,           32,           32,           256,          256),
    # Each of the two stages is as long as a run of ABCD.
    "steps":              (24,           600,          3000,         None,         None),
    "code_learning_rate": (0.2,          0.2,          0.2,          3e-3,         3e-3),
    # The embedded profiles download nothing, and VGG-16 is too slow for a CPU.
    "distance":           ("simclr",     "simclr",     "resnet18",   "vgg16",      "vgg16"),
    "decoder":            _by_size((8,) * 5, small=(64, 32, 16, 16, 8), full=_LORD_DECODER),
}
# These two are no one's rivals, and draw better for their time with small batches.
AUTOENCODER = ABCD_PAPER | {
    # On a CPU, LORD's networks would not get as far as colour, and so would seem to ignore it.
    "encoder":            ("lord",       "dcgan",      "dcgan",      "lord",       "lord"),
    "content_width":      (128,          64,           64,           128,          128),
    "batch_size":         (32,           32,           32,           128,          128),
    "steps":              (12,           1500,         9000,         None,         None),
    "learning_rate":      (1e-3,         3e-3,         3e-3,         3e-4,         3e-4),
    "decoder":            _by_size((8,) * 5, small=(64, 32, 16), full=_LORD_DECODER),
}
GENERATOR = ABCD_PAPER | {
    "domain_width":       (32,           32,           32,           256,          256),
    "batch_size":         (32,           16,           16,           128,          128),
    "steps":              (12,           900,          3000,         None,         None),
    "learning_rate":      (8e-3,         8e-3,         8e-3,         3e-4,         3e-4),
    "code_learning_rate": (0.05,         0.05,         0.05,         3e-3,         3e-3),
    "distance":           ("simclr",     "simclr",     "resnet18",   "vgg16",      "vgg16"),
    "decoder":            _by_size((8,) * 5, small=(64, 32, 16, 16, 16), full=_LORD_DECODER),
}
# fmt: on

# "code" is where the authors' released training script departs from their paper, and
# "imagenet100" is Appendix E.1.
RIVAL_PRESETS: Presets = {
    "code": {"projector": (512, 128)},
    "imagenet100": {
        "size": 224,
        "encoder": "resnet50",
        "projector": (2048, 2048, 128),
        "epochs": 500,
        "steps": None,
    },
}
STL_PRESETS: Presets = {
    "code": {
        **RIVAL_PRESETS["code"],
        "code_layers": (128, 128),
        "code_projector": (128, 128),
        "trans_weight": 0.1,
    },
    "imagenet100": {**RIVAL_PRESETS["imagenet100"], "code_projector": (2048, 2048, 128)},
    # Ours, chosen on validation images. See sharp.py and group.py.
    "sharp": {
        "phi_rank": 128,
        "code_from_difference": True,
        "trans_temperature": 0.1,
        "single_share": 0.5,
        "single_weight": 0.2,
    },
    "group": {
        "action": "rotations",
        "equivariant_share": 0.25,
        "filter_energies": True,
        "shift_share": 0.75,
        "choice_weight": 1.0,
        "equi_weight": 0.0,
        "trans_weight": 0.0,
    },
}
ABCD_PRESETS: Presets = {
    # Ours, chosen on validation cars and objects. See matching.py.
    "matched": {"transformations": ("chained",), "match_weight": 4.0},
    "partial": {"transformations": ("chained",), "match_weight": 4.0, "match_floor": 0.7},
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
