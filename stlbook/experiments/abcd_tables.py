"""The ABCD paper's tables, and our runs beyond it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from stlbook.experiments import printing
from stlbook.experiments.abcd_scores import (
    BASELINES,
    CHECKED_LABELS,
    CONTENT,
    INVARIANCE,
    NEW_DOMAINS,
    NEW_HANDS,
    TRANSLATION,
    VIEWPOINT,
    WITH_LABELS,
)
from stlbook.experiments.experiment import FULL, Experiment, Job, Model, Score, seeded
from stlbook.tables import paper_set
from stlkit.data import Images, load_images
from stlkit.data.images import content_factors, hold_out
from stlkit.errors import InputError
from stlkit.methods import METHODS
from stlkit.profiles import choose_settings
from stlkit.transforms import STUDIED

ABCD = Model("ABCD")
UNTRAINED = Model("untrained", overrides={"steps": 0})
RIVALS = [Model("ML-VAE", "mlvae"), Model("DrNet", "drnet"), Model("LORD", "lord")]
_WITH_CROP = METHODS["abcd"].presets["code"]["transformations"]
_STUDIED_IMAGES = {"smoke": 16, "quick": 100, "cpu": 100, "colab": 2000, "paper": 2000}


def _positives(label: str, names: Sequence[str]) -> Model:
    return Model(label, overrides={"transformations": list(names)})


IMAGENET_RESNET = {"encoder": "resnet18", "pretrained": True, "learning_rate": 5e-3}


def _resnet(steps: int, remark: str = "") -> Model:
    overrides = {**IMAGENET_RESNET, "size": 64, "steps": steps}
    return Model(f"ResNet-18, 64 px{remark}", overrides=overrides)


# For the small network, chosen on validation images. Its wider codes gave the toy away.
_NARROW = {"content_width": 4, "temperature": 0.5, "steps": 1000}


def _preset_for_the_set(job: Job, model: Model) -> dict[str, Any]:
    """The paper tunes ABCD's temperature and batch to two of its sets."""
    name = paper_set(job.data_name).lower()
    if name not in METHODS[model.method].presets:
        return {}
    is_small = job.profile == "cpu" and not model.overrides.get("pretrained")
    return _NARROW if name == "smallnorb" and is_small else {"preset": name}


def _on_equal_terms(job: Job, model: Model) -> dict[str, Any]:
    """In the small profiles, DrNet and ML-VAE get ABCD's encoder and the width of its code."""
    if model.method not in ("drnet", "mlvae") or job.profile in FULL:
        return _preset_for_the_set(job, model)
    abcd = choose_settings("abcd", job.profile, **_preset_for_the_set(job, ABCD))
    return {"encoder": abcd.encoder, "content_width": abcd.content_width}


def _with_factors(
    job: Job, images: Images, test: Images, angles: tuple[str, ...] = ()
) -> tuple[Images, Images]:
    known = content_factors(images).columns
    if known.empty or not set(angles) <= set(known):
        raise InputError(
            f"{job.name} needs a factors.csv beside the images of {images.name}, with "
            f"{' and '.join(angles) or 'factors'} that vary within a domain. abcd-3 needs none."
        )
    return images, test


def table(*models: Model) -> Experiment:
    return Experiment(
        "abcd",
        "abcd",
        models,
        [CONTENT, TRANSLATION, BASELINES],
        printing.results,
        ("toy_trucks", "cars3d"),
        held_out=0.1,
        keywords=_on_equal_terms,
    )


def _is_shoes(images: Images) -> bool:
    return images.classes == ["edges", "photo"]


def _studied_images(job: Job, images: Images, test: Images) -> tuple[Images, Images]:
    if _is_shoes(images):  # the paper studies the photographs alone
        images, test = images[images.labels == 1], test[test.labels == 1]
    order = torch.randperm(len(test), generator=torch.Generator().manual_seed(0))
    return images, test[order[: _STUDIED_IMAGES[job.profile]]]


def _autoencoder(label: str, length: float = 1, **overrides: Any) -> Model:
    return Model(label, "autoencoder", overrides, length=length)


_AUTOENCODERS = [
    *seeded(
        _autoencoder("autoencoder"),
        _autoencoder("a sixth as long", 1 / 6),
        _autoencoder("a thirtieth as long", 1 / 30),
    ),
    _autoencoder("three times as long", 3),
    _autoencoder("code of 16", content_width=16),
    _autoencoder("code of 256", content_width=256),
]
# The two ends of our autoencoders' ranking on Cars3D.
_ENDS = [
    _positives("most ignored", ["blur", "grey", "high_saturation"]),
    _positives("most ignored, without blur", ["grey", "high_saturation"]),
    _positives("least ignored", ["high_brightness", "low_brightness", "low_contrast"]),
]
# Tries for SmallNORB's elevation, which its backdrop gives away. None knows the grid of views.
_ERASING = {"transformations": ["erase"], "content_width": 16}
_FOR_THE_ELEVATION = [
    Model("erasing positives", overrides=_ERASING),
    Model("erasing positives, longer", overrides=_ERASING, length=3),
    Model("matching", overrides={"match_weight": 4.0, "content_width": 16}),
    Model("erasing positives, matching", overrides=_ERASING | {"match_weight": 4.0}),
]
_VARIANTS = [
    ABCD,
    Model("random negatives", overrides={"negatives": "random"}),
    _positives("no positives", []),
    _positives("SimSiam positives", ["simsiam"]),
    _positives("ABCD with crop", _WITH_CROP),
]
_COMPARISON = table(UNTRAINED, *RIVALS[1:], *seeded(ABCD, RIVALS[0]))
EXPERIMENTS = {
    "abcd-1": replace(
        table(*_AUTOENCODERS), records="abcd-1", scores=[INVARIANCE], select=_studied_images
    ),
    "abcd-2": replace(table(UNTRAINED, *seeded(*_VARIANTS)), data=("toy_trucks", "smallnorb")),
    "abcd-ends": table(*seeded(*_ENDS)),
    "abcd-elevation": replace(
        table(UNTRAINED, ABCD, *_FOR_THE_ELEVATION),
        scores=[CONTENT, BASELINES, WITH_LABELS],
        data=("toy_trucks", "smallnorb"),
        select=_with_factors,
    ),
    "abcd-3": _COMPARISON,
    "abcd-5": replace(_COMPARISON, select=_with_factors),
    "abcd-fig2": replace(
        table(*seeded(Model("generator", "generator", frozen=ABCD))), select=_with_factors
    ),
    "abcd-length": table(_resnet(125, ", 125 steps"), _resnet(500), _resnet(2000, ", 2,000 steps")),
    "abcd-singles": table(*(_positives(f"only {n.replace('_', ' ')}", [n]) for n in STUDIED)),
    "abcd-weights": replace(table(ABCD), ships=ABCD),
}


CHAINED = Model("chained positives", overrides={"transformations": ["chained"]})
MATCHED = Model("matched", overrides={"preset": "matched"})


def _brief(model: Model) -> Model:
    """A part of the profile's length, with two domains a batch."""
    batch = {"batch_size": 82, "images_per_domain": 41}
    return replace(model, length=0.4, overrides=model.overrides | batch)


def _features(label: str, encoder: str, size: int) -> Model:
    return Model(
        label, "simclr", {"encoder": encoder, "pretrained": True, "size": size, "steps": 0}
    )


def _new_domains(images: Images) -> np.ndarray:
    """A tenth of each domain's images, and every sixth domain whole."""
    labels = np.asarray(images.labels)
    return hold_out(labels, 0.1, seed=0) | (labels % 6 == 4)


def _last_of_each_category(images: Images) -> np.ndarray:
    """Three objects in ten."""
    assert images.factors is not None
    category = images.factors.get("category", np.zeros(len(images)))
    objects = pd.Series(np.asarray(images.labels)).groupby(category)
    return (objects.rank(method="dense", pct=True) > 0.71).to_numpy(copy=True)


def _holding_out(
    name: str,
    models: list[Model],
    scores: Sequence[Score],
    data: str,
    choose: Callable[[Images], np.ndarray],
    angles: tuple[str, ...] = (),
) -> Experiment:
    """`choose` gives the mask of the images to hold out, in place of a tenth of each domain's."""

    def select(job: Job, images: Images, test: Images) -> tuple[Images, Images]:
        _with_factors(job, images, test, angles)
        whole = load_images(job.data, "train", images.size, fit="centre")
        return whole[~choose(whole)], whole[choose(whole)]

    sources = ("toy_trucks", data)
    return Experiment(name, name, models, scores, printing.results, sources, 0.1, select=select)


_ON_REAL_OBJECTS = [_brief(ABCD), _brief(MATCHED), _brief(CHAINED)]
_LONGER = [replace(m, label=f"{m.label}, longer", length=1) for m in _ON_REAL_OBJECTS[:2]]
_DINO = "timm:vit_small_patch14_dinov2.lvd142m"
_PRETRAINED = [
    _features("ImageNet features", "resnet18", 64),
    _features("DINOv2 features", _DINO, 70),
]
_LONG = {"size": 64, "steps": 3000, "batch_size": 96, "images_per_domain": 48}
_FROM_IMAGENET = Model(
    "matched, ResNet-18",
    overrides={"preset": "matched", **IMAGENET_RESNET, **_LONG, "transformations": _WITH_CROP},
)
_UNMATCHED = Model(
    "no matching, ResNet-18", overrides=_FROM_IMAGENET.overrides | {"match_weight": 0}
)
# Added after the two above showed, on the test images, that matching adds half-turns.
_LONGEST = Model("matched, ResNet-18, longer", overrides=_FROM_IMAGENET.overrides | {"steps": 6000})
_VIEWPOINTS = [
    *seeded(UNTRAINED, *_ON_REAL_OBJECTS[:2], *_LONGER),
    _ON_REAL_OBJECTS[2],
    *_PRETRAINED,
]
_ANGLES = ("azimuth", "elevation")


def _hands(
    name: str, models: list[Model], change: Callable[[Images], Images] | None = None
) -> Experiment:
    """Every fifth hand is held out whole. `change` makes the others' pictures uneven."""

    def select(job: Job, images: Images, test: Images) -> tuple[Images, Images]:
        _with_factors(job, images, test)
        whole = load_images(job.data, "train", images.size)
        is_new = np.asarray(whole.labels) % 5 == 4
        known = whole[~is_new]
        return change(known) if change else known, whole[is_new]

    longer = [m if "steps" in m.overrides else replace(m, length=3 * m.length) for m in models]
    data = ("sign_digits", "sign_digits")
    return Experiment(name, name, longer, NEW_HANDS, printing.results, data, select=select)


def _nothing_held_out(job: Job, images: Images, test: Images) -> tuple[Images, Images]:
    """As in the README, the run sees all the pictures that it will label."""
    _with_factors(job, images, test)
    whole = load_images(job.data, "train", images.size)
    return whole, whole


def _thinned(images: Images, shares: Any = 0.6) -> Images:
    return images[np.random.default_rng(0).random(len(images)) < shares]


def _unequal(images: Images) -> Images:
    """Every hand shows the first content, and one in five the last."""
    content = content_factors(images).iloc[:, 0].rank(method="dense").to_numpy()
    return _thinned(images, np.interp(content, [1, content.max()], [1, 0.2]))


def _repeated(images: Images) -> Images:
    """Three pictures in ten are there three times, each moved by one more pixel."""
    again = np.flatnonzero(np.random.default_rng(0).random(len(images)) < 0.3)
    pixels = torch.cat([images.pixels, *(images.pixels[again].roll(n, 3) for n in (1, 2))])
    return replace(images[np.r_[: len(images), again, again]], pixels=pixels)


_PARTIAL = Model("partial", overrides={"preset": "partial"})
_TWO_MATCHINGS = [MATCHED, _PARTIAL]
_SIMCLR = Model("SimCLR", "simclr", length=0.75)  # as many steps as the others, at quick
_RANDOM_NEGATIVES = Model(
    "chained positives, random negatives", overrides=CHAINED.overrides | {"negatives": "random"}
)
_ONE_CHANGE_EACH = [CHAINED, _RANDOM_NEGATIVES]
_ON_NEW_CARS = _holding_out("abcd-matched", seeded(MATCHED), NEW_DOMAINS, "cars3d", _new_domains)
_ON_A_GPU = replace(table(ABCD, UNTRAINED), records="gpu-abcd", prefix="gpu-abcd")
EXPERIMENTS |= {
    "abcd-matched": replace(_ON_NEW_CARS, ships=MATCHED),
    "abcd-matched-resnet": replace(
        _ON_NEW_CARS, models=[_UNMATCHED, _FROM_IMAGENET, *seeded(_LONGEST, seeds=[0, 1])]
    ),
    "abcd-viewpoint": _holding_out(
        "abcd-viewpoint", _VIEWPOINTS, VIEWPOINT, "eth80_64", _last_of_each_category, _ANGLES
    ),
    "hands": _hands("hands", [*seeded(*_TWO_MATCHINGS), UNTRAINED, _SIMCLR, ABCD]),
    "hands-checked": replace(
        _hands("hands-checked", [_PARTIAL]),
        scores=[CHECKED_LABELS],
        select=_nothing_held_out,
    ),
    "hands-controls": _hands("hands-controls", seeded(*_ONE_CHANGE_EACH)),
    "hands-missing": _hands(
        "hands-missing", [*seeded(*_TWO_MATCHINGS), *_ONE_CHANGE_EACH], _thinned
    ),
    "hands-repeated": _hands("hands-repeated", _TWO_MATCHINGS + _ONE_CHANGE_EACH, _repeated),
    "hands-unequal": _hands("hands-unequal", _TWO_MATCHINGS + _ONE_CHANGE_EACH, _unequal),
    "gpu-abcd": _ON_A_GPU,
    "gpu-abcd-seeds": replace(_ON_A_GPU, models=seeded(ABCD, seeds=[1, 2])),
}
