"""The STL paper's tables, our search for a recipe, and the weights that ship."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from stlkit.book.experiments import printing, stl_scores
from stlkit.book.experiments.experiment import EMBEDDED, Experiment, Model, Score, seeded
from stlkit.book.experiments.job import Job
from stlkit.book.experiments.stl_scores import CODES, EQUIVARIANCE, LAWS, PREDICTION, TRAINING
from stlkit.data import Images
from stlkit.data.boxes import scenes_name
from stlkit.errors import InputError

SIMCLR, STL = Model("SimCLR", "simclr"), Model("STL", "stl")
ESSL, AUGSELF = Model("E-SSL", "essl"), Model("AugSelf", "augself")
SEN, EQUIMOD, SIE = Model("SEN", "sen"), Model("EquiMod", "equimod"), Model("SIE", "sie")
UNTRAINED = Model("untrained", "stl", {"steps": 0})
SHARP = Model("STL, sharp", "stl", {"preset": "sharp"}, length=0.9)
_THREE = [AUGSELF, EQUIMOD, STL]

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


def _variation(label: str, length: float = 1, **overrides: Any) -> Model:
    """The length makes up for the cost of a step at `cpu`, against the paper's recipe."""
    return Model(label, "stl", overrides, length=length)


def usual_sets(job: Job) -> Sequence[str]:
    if job.profile in EMBEDDED:
        return ["toys"]
    return FOUR_SETS + _SEVEN_MORE if job.profile == "paper" else FOUR_SETS


def _imagenet_recipe(job: Job, model: Model) -> dict[str, Any]:
    """It needs days and a large GPU, so `colab` keeps its own."""
    return {"preset": "imagenet100"} if job.profile == "paper" else {}


def _require_labels(job: Job, images: Images) -> None:
    if images.labels is None:
        raise InputError(f"Table 3 classifies the images of {job.data}, which have no labels.")


def table(models: Sequence[Model], *scores: Score, transfer: bool = False) -> Experiment:
    experiment = Experiment(
        "stl", "stl", models, [TRAINING, *scores], printing.stl_table, ("photos", "stl10")
    )
    if transfer:
        return replace(experiment, transfer=usual_sets, scores_for=stl_scores.transfer_scores)
    return experiment


_NINE = [SIMCLR, _with_augmix(SIMCLR), ESSL, AUGSELF, SEN, EQUIMOD, SIE, STL, _with_augmix(STL)]
_ONLY_EQUI = Model("only equivariance", "stl", {"inv_weight": 0, "trans_weight": 0})
_COMBINED = {"phi_rank": 128, "code_from_difference": True, "trans_temperature": 0.1}
_SEARCH = [
    *seeded(Model("unchanged", "stl")),  # its own records, so that no choice leans on test scores
    _variation("low-rank phi", 1.07, phi_rank=128),
    _variation("difference", code_from_difference=True),
    _variation("heavier L_trans", trans_weight=1),
    _variation("colder L_trans", trans_temperature=0.1),
    _variation("groups of 4", group_size=4),
    _variation("singles", 0.88, single_share=0.5),
    _variation("singles and composition", 0.75, single_share=0.5, composition_weight=0.5),
    _variation("combined", 0.9, single_share=0.5, **_COMBINED),
    _variation("combined, gentler, fewer", 0.98, single_share=0.25, single_weight=0.3, **_COMBINED),
    replace(SHARP, label="combined, gentler"),
]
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
    "stl-2": _ON_IMAGENET,
    "stl-3": replace(
        _ON_IMAGENET, data=("toys", "imagenet100"), transfer=None, require=_require_labels
    ),
    "stl-4": replace(
        _ON_IMAGENET,
        records="stl-4",
        models=[SIMCLR, *_THREE, _with_augmix(STL)],
        scores=[],
        transfer=lambda job: ["toys" if job.profile in EMBEDDED else "voc"],
        scores_for=stl_scores.detection_scores,
        suffix=lambda job: f"-on-{scenes_name(job.transfer[0])}",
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
    "stl-search": table(_SEARCH, stl_scores.VALIDATION, transfer=True),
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
