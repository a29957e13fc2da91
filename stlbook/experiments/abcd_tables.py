"""The ABCD paper's tables, and our runs beyond it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from stlbook.experiments import printing
from stlbook.experiments.abcd_scores import (
    CHECKED_LABELS,
    CONTENT,
    INVARIANCE,
    NEW_DOMAINS,
    NEW_HANDS,
    TRANSLATION,
    VIEWPOINT,
)
from stlbook.experiments.experiment import Experiment, Job, Model, Score, seeded
from stlbook.tables import paper_set
from stlkit.data import Images, load_images
from stlkit.data.images import content_factors, hold_out
from stlkit.errors import InputError
from stlkit.methods import METHODS
from stlkit.transforms import STUDIED

ABCD = Model("ABCD")
UNTRAINED = Model("untrained", overrides={"steps": 0})
RIVALS = [Model("ML-VAE", "mlvae"), Model("DrNet", "drnet"), Model("LORD", "lord")]
_WITH_CROP = METHODS["abcd"].presets["code"]["transformations"]
_STUDIED_IMAGES = {"smoke": 16, "quick": 200, "cpu": 400, "colab": 2000, "paper": 2000}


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


def _equally_narrow(job: Job, model: Model) -> dict[str, Any]:
    """The rivals get ABCD's narrow code, or the width alone could decide which hides the toy."""
    if model.method != "abcd" and _preset_for_the_set(job, ABCD) == _NARROW:
        return {"content_width": _NARROW["content_width"]}
    return _preset_for_the_set(job, model)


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
        [CONTENT, TRANSLATION],
        printing.results,
        ("toys", "cars3d"),
        held_out=0.1,
        keywords=_preset_for_the_set,
    )


def _is_shoes(images: Images) -> bool:
    return images.classes == ["edges", "photo"]


def _studied_images(job: Job, images: Images, test: Images) -> tuple[Images, Images]:
    if _is_shoes(images):  # the paper studies the photographs alone
        images, test = images[images.labels == 1], test[test.labels == 1]
    order = torch.randperm(len(test), generator=torch.Generator().manual_seed(0))
    return images, test[order[: _STUDIED_IMAGES[job.profile]]]


def _study(name: str, *autoencoders: Model) -> Experiment:
    return replace(table(*autoencoders), records=name, scores=[INVARIANCE], select=_studied_images)


# The two ends of the ranking by our autoencoder on Cars3D: at 64 px under the paper's distance,
# and at 32 px under the ResNet's, where the crop, which helps a great deal, is among the last.
_ENDS = [
    _positives("most ignored", ["blur", "grey", "hue"]),
    _positives("least ignored", ["high_brightness", "low_brightness", "low_contrast"]),
    _positives("most invariant positives", ["blur", "grey", "high_saturation"]),
    _positives("least invariant positives", ["crop", "high_brightness", "low_contrast"]),
    _positives("least invariant, no crop", ["high_brightness", "low_contrast"]),
]


def _on_equal_terms(model: Model, *lengths: float) -> list[Model]:
    """With the small encoder that ABCD and LORD have, for several multiples of the usual length."""
    same = replace(model, overrides={"encoder": "small", "pretrained": False, "size": 32})
    return [replace(same, label=f"{model.label} × {times:g}", length=times) for times in lengths]


def _autoencoder(width: int, steps: int) -> Model:
    """With batch norm in its encoder, it gets as far as colour within minutes."""
    overrides = {"encoder": "small", "learning_rate": 3e-3, "content_width": width, "steps": steps}
    return Model(f"code of {width}, {steps:,} steps", "autoencoder", overrides)


_COURSE = [_autoencoder(width, steps) for width in (64, 16) for steps in (300, 1500, 9000)]
_VARIANTS = [
    ABCD,
    Model("random negatives", overrides={"negatives": "random"}),
    _positives("no positives", []),
    _positives("SimSiam positives", ["simsiam"]),
    _positives("ABCD with crop", _WITH_CROP),
]
_EQUALS = [
    *(each for model in (ABCD, *RIVALS[:2]) for each in _on_equal_terms(model, 1, 3)),
    *_on_equal_terms(RIVALS[2], 0.15, 0.5),
]
_COMPARISON = table(UNTRAINED, *RIVALS, *seeded(ABCD))
EXPERIMENTS = {
    "abcd-1": _study("abcd-1", Model("autoencoder", "autoencoder")),
    "abcd-1-64px": _study("abcd-1-64px", Model("autoencoder, 64 px", "autoencoder", {"size": 64})),
    "abcd-1-course": replace(_study("abcd-1-course", *seeded(*_COURSE)), prefix="abcd-1-course"),
    "abcd-2": replace(table(UNTRAINED, *seeded(*_VARIANTS)), data=("toys", "smallnorb")),
    "abcd-ends": table(*seeded(*_ENDS)),
    "abcd-rivals": replace(
        table(*_EQUALS), records="abcd-rivals", prefix="abcd-rivals", keywords=_equally_narrow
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
    score: Score,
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
    return Experiment(name, name, models, [score], printing.results, sources, 0.1, select=select)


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
    return Experiment(name, name, longer, [NEW_HANDS], printing.results, data, select=select)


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
_WITHOUT_MATCHING = [UNTRAINED, _PRETRAINED[0], _SIMCLR, ABCD]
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
    "hands": _hands("hands", [*seeded(*_TWO_MATCHINGS), *_WITHOUT_MATCHING]),
    "hands-checked": replace(
        _hands("hands-checked", [_PARTIAL]),
        scores=[CHECKED_LABELS],
        select=_nothing_held_out,
    ),
    "hands-controls": _hands("hands-controls", seeded(*_ONE_CHANGE_EACH)),
    "hands-missing": _hands("hands-missing", [*seeded(*_TWO_MATCHINGS), CHAINED], _thinned),
    "hands-repeated": _hands("hands-repeated", _TWO_MATCHINGS, _repeated),
    "hands-unequal": _hands("hands-unequal", _TWO_MATCHINGS, _unequal),
    "gpu-abcd": _ON_A_GPU,
    "gpu-abcd-seeds": replace(_ON_A_GPU, models=seeded(ABCD, seeds=[1, 2])),
}
