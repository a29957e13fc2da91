"""The STL paper's tables, our runs beyond it, and the weights that ship."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from stlbook.experiments import printing, stl_scores
from stlbook.experiments.experiment import (
    EFFORT,
    EMBEDDED,
    FULL,
    Effort,
    Experiment,
    Job,
    Model,
    Score,
    penalties,
    seeded,
)
from stlbook.experiments.stl_scores import (
    CODES,
    EQUIVARIANCE,
    LAWS,
    PREDICTION,
    ROTATIONS,
    TRAINING,
    rotation_period,
)
from stlkit.data import Images, load_images
from stlkit.data.pictures import Reading
from stlkit.errors import InputError
from stlkit.evaluation.held_out import ModelInput, parts_to_compare_on

SIMCLR, STL = Model("SimCLR", "simclr"), Model("STL", "stl")
ESSL, AUGSELF = Model("E-SSL", "essl"), Model("AugSelf", "augself")
SEN, EQUIMOD, SIE = Model("SEN", "sen"), Model("EquiMod", "equimod"), Model("SIE", "sie")
UNTRAINED = Model("untrained", "stl", {"steps": 0})
SHARP = Model("STL, sharp", "stl", {"preset": "sharp"}, length=0.9)
_THREE = [AUGSELF, EQUIMOD, STL]

PRETRAINING_COPY = "tinyimagenet100"  # our own small copies of real sets
_COPIED = ("flowers102", "dtd", "caltech101", "food101_10class", "scene15", "cifar10", "cifar100")
TRANSFER_COPIES = [f"{name}_subset" for name in _COPIED]
FOUR_SETS = ["cifar10", "cifar100", "flowers102", "dtd"]
_SEVEN_MORE = ["food101", "mit67", "pets", "caltech101", "stanford_cars", "aircraft", "sun397"]


def _with_augmix(model: Model) -> Model:
    return Model(f"{model.label}+AugMix", model.method, {"augmix": True})


def _without(term: str) -> Model:
    return Model(f"STL without L_{term}", "stl", {f"{term}_weight": 0})


def _with_targets(name: str, *targets: str) -> list[Model]:
    return [Model(f"{m.label}, {name}", m.method, {"targets": targets}) for m in _THREE]


def _on_base(name: str, base: str) -> list[Model]:
    three = [Model(f"{m.label} on {name}", m.method, {"base": base}) for m in _THREE]
    return [Model(name, base), *three]


def usual_sets(job: Job) -> Sequence[str]:
    if job.profile in EMBEDDED:
        return ["toys"]
    return FOUR_SETS + _SEVEN_MORE if job.profile == "paper" else FOUR_SETS


def _imagenet_recipe(job: Job, model: Model) -> dict[str, Any]:
    """It needs days and a large GPU, so `colab` keeps its own."""
    return {"preset": "imagenet100"} if job.profile == "paper" else {}


def _labelled(job: Job, images: Images, test: Images) -> tuple[Images, Images]:
    if images.labels is None:
        raise InputError(f"{job.name} classifies the images of {job.data}, which have no labels.")
    return images, test


def table(
    models: Sequence[Model], *scores: Score, transfer: bool = False, name: str = "stl"
) -> Experiment:
    data = ("photos", "stl10")
    experiment = Experiment(name, name, models, [TRAINING, *scores], printing.results, data)
    if transfer:
        return replace(experiment, sets=usual_sets, set_scores=stl_scores.transfer_scores)
    return experiment


_NINE = [SIMCLR, _with_augmix(SIMCLR), ESSL, AUGSELF, SEN, EQUIMOD, SIE, STL, _with_augmix(STL)]
_ONLY_EQUI = Model("only equivariance", "stl", {"inv_weight": 0, "trans_weight": 0})
_ON_IMAGENET = replace(
    table([UNTRAINED, *_NINE], transfer=True),
    data=("photos", "imagenet100"),
    keywords=_imagenet_recipe,
)

EXPERIMENTS = {
    "stl-fig1": Experiment(
        "stl-fig1",
        "stl-fig1",
        seeded(Model("stl", "stl"), Model("simclr", "simclr")),
        [stl_scores.PROBES],
        printing.probes,
        ("photos", "stl10"),
    ),
    "stl-fig4": table(seeded(UNTRAINED, STL), CODES, stl_scores.SUBTRACTION),
    "stl-2": _ON_IMAGENET,
    "stl-3": replace(_ON_IMAGENET, data=("toys", "imagenet100"), sets=None, select=_labelled),
    "stl-4": replace(
        _ON_IMAGENET,
        records="stl-4",
        models=[SIMCLR, *_THREE, _with_augmix(STL)],
        scores=[],
        sets=lambda job: ["toys" if job.profile in EMBEDDED else "voc"],
        set_scores=stl_scores.detection_scores,
    ),
    "stl-5": table(seeded(UNTRAINED, SIMCLR, ESSL, AUGSELF, SEN, EQUIMOD, SIE, STL), PREDICTION),
    "stl-6": table(
        seeded(UNTRAINED, SEN, EQUIMOD, SIE, _without("trans"), STL), EQUIVARIANCE, LAWS
    ),
    "stl-7": table(
        seeded(UNTRAINED, SIMCLR, _ONLY_EQUI, *map(_without, ("inv", "equi", "trans")), STL),
        PREDICTION,
        CODES,
        transfer=True,
    ),
    "stl-8": table(
        [
            UNTRAINED,
            *_THREE,
            *_with_targets("crop", "crop"),
            *_with_targets("colour", "jitter"),
            *_with_targets("all", "crop", "jitter", "grey", "flip", "blur"),
        ],
        transfer=True,
    ),
    "stl-9": table(
        [
            UNTRAINED,
            SIMCLR,
            *_THREE,
            *_on_base("BYOL", "byol"),
            *_on_base("SimSiam", "simsiam"),
            *_on_base("Barlow Twins", "barlow"),
        ],
        transfer=True,
    ),
    "stl-11": table(seeded(UNTRAINED, *_NINE), transfer=True),
    "stl-sharp": table(seeded(UNTRAINED, STL, SHARP), CODES, EQUIVARIANCE, LAWS, transfer=True),
    "weights": Experiment(
        "weights",
        "weights",
        [
            Model("stl", "stl", length=6),
            Model("simclr", "simclr", length=3),
            Model("stl-sharp", "stl", {"preset": "sharp"}, length=5.4, file_name="stl-sharp"),
            Model("equimod", "equimod"),
        ],
        [stl_scores.SHIPPED_PROBES],
        printing.probes,
        ("photos", "stl10"),
    ),
}


GROUP = Model("STL, group", "stl", {"preset": "group"})
UNTRAINED_GROUP = Model("untrained, group", "stl", {"preset": "group", "steps": 0})


def _at_scale(models: Sequence[Model], ships: Model | None = None) -> Experiment:
    """Tables that share their records, all scored by the converged probe on seven sets."""
    # Of our sets only the pretraining one is larger, and probing all of it outlasts a run.
    effort = {"cpu": replace(EFFORT["cpu"], transfer_images=8000)}
    experiment = table(models, PREDICTION, EQUIVARIANCE, LAWS, transfer=True, name="stl-scale")
    data = ("photos", PRETRAINING_COPY)
    return replace(experiment, data=data, sets=_seven_sets, effort=effort, ships=ships)


def _seven_sets(job: Job) -> Sequence[str]:
    return TRANSFER_COPIES if job.data_name == PRETRAINING_COPY else usual_sets(job)


def _longer(times: int, *models: Model) -> list[Model]:
    return [replace(m, label=f"{m.label} × {times}", length=times * m.length) for m in models]


def _group(label: str, **changes: Any) -> Model:
    return Model(label, "stl", {"preset": "group", **changes})


def _unseen_objects(job: Job, images: Images, test: Images) -> tuple[Images, Images]:
    whole = load_images(job.data, "train", images.size, fit="centre")
    is_held = np.asarray(whole.labels) % 6 == 5  # in Cars3D, none of these has a twin
    return whole[~is_held], whole[is_held]


@cache  # the settings are asked for many times, and loading takes seconds
def _angle_of(data: str) -> tuple[str, float]:
    return rotation_period(load_images(data, "train", 32))


def _turning(job: Job, model: Model) -> dict[str, Any]:
    """Two pictures of one object make a pair. Nothing else changes, so nothing is augmented."""
    factor, period = _angle_of(job.data)
    return {"pairs": factor, "pair_period": period, "transformations": []}


_FROM_THE_BACKBONE = _group("group, from the backbone", filter_energies=False)
_OWN_STARTS = _group("group, own starts", filter_energies=False, pair_starts="own")
_WITH_THE_BRANCH = Model(
    "STL, with the branch", "stl", {"equivariant_share": 0.25, "filter_energies": True}
)
_WITH_THE_CHOICE = Model("STL, with the choice loss", "stl", {"choice_weight": 1.0})
_WITH_BOTH = Model("STL, with both", "stl", _WITH_THE_BRANCH.overrides | _WITH_THE_CHOICE.overrides)
_PARTS_OF_GROUP = [_WITH_THE_BRANCH, _WITH_THE_CHOICE, _WITH_BOTH]
_FOUR = (SIMCLR, STL, SHARP, EQUIMOD)
_AT_THREE_LENGTHS = seeded(UNTRAINED, *_FOUR, *_longer(4, *_FOUR, AUGSELF), *_longer(16, *_FOUR))

# Each takes as long as STL's run, by the benchmark stl-steps.
_IN_EQUAL_TIME = [
    replace(SIMCLR, length=1.2),
    Model("SimCLR without colour", "simclr", {"transformations": ["crop", "flip"]}, length=1.25),
    replace(EQUIMOD, length=1.1),
    STL,
]
_WHAT_STL_BUYS = replace(
    _at_scale([UNTRAINED, *seeded(*_IN_EQUAL_TIME)]),
    records="stl-buys",
    prefix="stl-buys",
    scores=[TRAINING, stl_scores.POSITION, stl_scores.WEIGHTS],
    set_scores=partial(stl_scores.transfer_scores, histograms=True),
    keywords=lambda job, model: {"steps": 16_000} if job.profile == "colab" else {},  # one sitting
)

_NETWORKS = {
    "ResNet-18, supervised": "resnet18.a1_in1k",
    "ViT-S/16, supervised": "vit_small_patch16_224.augreg_in21k_ft_in1k",
    "ViT-S/14, DINOv2": "vit_small_patch14_dinov2.lvd142m",
}
# DINOv2's own size of 518 would cost seven times as much.
_AS_IT_COMES = {"pretrained": True, "size": 224, "steps": 0, "batch_size": 4}


def _a_few(job: Job, images: Images, test: Images) -> tuple[Images, Images]:
    some = test[np.random.default_rng(0).permutation(len(test))[:200]]
    return some, some  # nothing is trained


def _to_choose_on(job: Job, images: Images, test: Images) -> tuple[Images, Images]:
    _labelled(job, images, test)
    (parts,) = parts_to_compare_on(job.data, [ModelInput(images.size, Reading())], "val")
    return parts.fitted, parts.scored


_EACH_LEFT_OUT = [
    Model("all", "simclr"),
    Model("without crop", "simclr", {"transformations": ["jitter", "grey", "flip"]}),
    Model("without colour", "simclr", {"transformations": ["crop", "flip"]}),
    Model("without flip", "simclr", {"transformations": ["crop", "jitter", "grey"]}),
]
_TEN_TIMES_AS_LONG = seeded(*_longer(10, *_EACH_LEFT_OUT), seeds=[0, 1])
_IMAGENET = Model(
    "ImageNet", "simclr", {"encoder": "resnet18", "pretrained": True, "size": 128, "steps": 0}
)


def _on_a_gpu(*models: Model) -> Experiment:
    """Each run is sized for a few minutes of an H100."""
    effort = Effort(penalties(12), iterations=5000, rounds=4, epochs=6, images=500)
    return replace(
        table(models, PREDICTION, EQUIVARIANCE, CODES, transfer=True, name="gpu-stl"),
        sets=lambda job: (
            TRANSFER_COPIES if job.data_name == PRETRAINING_COPY else usual_sets(job)[:4]
        ),
        keywords=lambda job, model: {"size": 64, "steps": 6000} if job.profile in FULL else {},
        effort=dict.fromkeys(FULL, effort),
    )


EXPERIMENTS |= {
    "stl-scale": _at_scale(_AT_THREE_LENGTHS),
    "stl-buys": _WHAT_STL_BUYS,
    "stl-group": _at_scale(seeded(UNTRAINED_GROUP, STL, GROUP, EQUIMOD), ships=GROUP),
    "stl-branch": replace(
        table(seeded(*_PARTS_OF_GROUP), EQUIVARIANCE, LAWS, name="stl-scale"),
        data=("photos", PRETRAINING_COPY),
    ),
    "stl-ways": table(seeded(STL, EQUIMOD), stl_scores.WAYS, name="stl-ways"),
    "stl-rotations": Experiment(
        "stl-rotations",
        "stl-rotations",
        [UNTRAINED, SIMCLR, STL, GROUP, _OWN_STARTS, _FROM_THE_BACKBONE, SIE],
        [TRAINING, ROTATIONS],
        printing.results,
        ("toy_trucks", "cars3d"),
        select=_unseen_objects,
        keywords=_turning,
    ),
    "depth": Experiment(
        "depth",
        "depth",
        [
            Model(k, "simclr", {"encoder": f"timm:{v}", **_AS_IT_COMES})
            for k, v in _NETWORKS.items()
        ],
        [stl_scores.LAYERS, stl_scores.ERRORS],
        printing.results,
        ("photos", "imagenette_subset"),
        select=_a_few,
    ),
    "ignoring": Experiment(
        "ignoring",
        "ignoring",
        [*seeded(*_EACH_LEFT_OUT, STL), *_TEN_TIMES_AS_LONG, _IMAGENET],
        [stl_scores.VALIDATION],
        printing.results,
        ("toys", "cifar10"),
        select=_to_choose_on,
        keywords=lambda job, model: {} if job.profile in EMBEDDED else {"steps": 1000},
    ),
    "gpu-stl": _on_a_gpu(SIMCLR, STL, UNTRAINED),
    "gpu-stl-seeds": _on_a_gpu(*seeded(SIMCLR, STL, seeds=[1]), *seeded(SIMCLR, STL, seeds=[2])),
    "gpu-stl-rivals": _on_a_gpu(EQUIMOD, AUGSELF, SIE, replace(SHARP, length=1)),
}
