"""The STL paper's tables and our search for a recipe: their models, and what is measured."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from stlkit.console import note
from stlkit.errors import InputError
from stlkit.reproduce.boxes import measure_detection
from stlkit.reproduce.cost import list_runs
from stlkit.reproduce.once import Record
from stlkit.reproduce.pretrained import Model, Study, measure
from stlkit.results import over_seeds, paper_table, scores_table, transfer_table

_NAMES = {"simclr": "SimCLR", "essl": "E-SSL", "augself": "AugSelf", "sen": "SEN"}
_NAMES |= {"equimod": "EquiMod", "sie": "SIE", "stl": "STL"}
_BASES = {"byol": "BYOL", "simsiam": "SimSiam", "barlow": "Barlow Twins"}
_RIVALS = ("augself", "equimod", "stl")
_TARGETS = {
    "crop": ["crop"],
    "colour": ["jitter"],
    "all": ["crop", "jitter", "grey", "flip", "blur"],
}


def _plain(*methods: str) -> list[Model]:
    return [Model(_NAMES[method], method) for method in methods]


def _augmix(method: str) -> Model:
    return Model(f"{_NAMES[method]}+AugMix", method, overrides={"augmix": True})


def _without(term: str) -> Model:
    return Model(f"STL without L_{term}", "stl", overrides={f"{term}_weight": 0})


def _seeded(*models: Model) -> list[Model]:
    return [replace(model, seed=seed) for model in models for seed in (0, 1, 2)]


_UNTRAINED = Model("untrained", "stl", overrides={"steps": 0})
_MAIN = [_UNTRAINED, *_plain("simclr"), _augmix("simclr"), *_plain(*[*_NAMES][1:]), _augmix("stl")]
_ONLY_EQUI = Model("only equivariance", "stl", overrides={"inv_weight": 0, "trans_weight": 0})
_COMBINED = {"phi_rank": 128, "code_from_difference": True, "trans_temperature": 0.1}
# Each length makes up for the cost of a step at `cpu`, measured against the paper's recipe.
_SEARCH: dict[str, tuple[dict[str, Any], float]] = {
    "low-rank phi": ({"phi_rank": 128}, 1.07),
    "difference": ({"code_from_difference": True}, 1),
    "heavier L_trans": ({"trans_weight": 1}, 1),
    "colder L_trans": ({"trans_temperature": 0.1}, 1),
    "groups of 4": ({"group_size": 4}, 1),
    "singles": ({"single_share": 0.5}, 0.88),
    "singles and composition": ({"single_share": 0.5, "composition_weight": 0.5}, 0.75),
    "combined": (_COMBINED | {"single_share": 0.5}, 0.9),
    "combined, gentler, fewer": (_COMBINED | {"single_share": 0.25, "single_weight": 0.3}, 0.98),
}
_SHARP = Model("STL, sharp", "stl", overrides={"preset": "sharp"}, length=0.9)
GRIDS = {
    "stl-2": _MAIN,
    "stl-3": _MAIN,
    "stl-4": [*_plain("simclr", *_RIVALS), _augmix("stl")],
    "stl-5": _seeded(_UNTRAINED, *_plain(*_NAMES)),
    "stl-6": _seeded(
        _UNTRAINED, *_plain("sen", "equimod", "sie"), _without("trans"), *_plain("stl")
    ),
    "stl-7": _seeded(
        _UNTRAINED,
        *_plain("simclr"),
        _ONLY_EQUI,
        *map(_without, ("inv", "equi", "trans")),
        *_plain("stl"),
    ),
    "stl-8": [
        _UNTRAINED,
        *_plain(*_RIVALS),
        *(
            Model(f"{_NAMES[method]}, {name}", method, overrides={"targets": targets})
            for name, targets in _TARGETS.items()
            for method in _RIVALS
        ),
    ],
    "stl-9": [
        _UNTRAINED,
        *_plain("simclr", *_RIVALS),
        *(
            model
            for base, name in _BASES.items()
            for model in (
                Model(name, base),
                *(Model(f"{_NAMES[m]} on {name}", m, overrides={"base": base}) for m in _RIVALS),
            )
        ),
    ],
    "stl-11": _seeded(*_MAIN),
    "stl-search": [  # its own records, so that a choice cannot lean on another table's scores
        *_seeded(Model("unchanged", "stl")),
        *(Model(name, "stl", 0, changes, length) for name, (changes, length) in _SEARCH.items()),
        replace(_SHARP, label="combined, gentler"),
    ],
    "stl-sharp": _seeded(_UNTRAINED, *_plain("stl"), _SHARP),
}
_ON_IMAGENET = ("stl-2", "stl-3", "stl-4")
_PARTS = {
    "stl-5": ["prediction"],
    "stl-6": ["equivariance", "laws"],
    "stl-7": ["transfer", "prediction", "codes"],
    "stl-search": ["transfer", "validation"],
    "stl-sharp": ["transfer", "codes", "equivariance", "laws"],
}
_FOUR = ["cifar10", "cifar100", "flowers102", "dtd"]
_ELEVEN = [*_FOUR, "food101", "mit67", "pets", "caltech101", "stanford_cars", "aircraft", "sun397"]


def plan(
    experiment: str, profile: str, data: str | None, out: Path, transfer: Sequence[str] | None
) -> Study:
    embedded, full = profile in ("smoke", "quick"), profile in ("colab", "paper")
    if embedded:  # the photographs have no labels, which Table 3 needs
        data = data or ("toys" if experiment == "stl-3" else "photos")
    data = data or ("imagenet100" if experiment in _ON_IMAGENET else "stl10")
    if experiment in ("stl-3", "stl-5", "stl-6"):
        if transfer:
            raise InputError(f"{experiment} scores on the images of --data. Leave out --transfer.")
        transfer = []
    elif not transfer:
        real = ["voc"] if experiment == "stl-4" else _ELEVEN if profile == "paper" else _FOUR
        transfer = ["toys"] if embedded else real
    preset = "imagenet100" if full and experiment in _ON_IMAGENET else None
    return Study(profile, data, transfer, out, preset)


def reproduce(experiment: str, study: Study, dry_run: bool) -> None:
    grid = GRIDS[experiment]
    if dry_run:
        list_runs(grid, study)
        return
    if experiment == "stl-3" and study.images[0].labels is None:
        raise InputError(f"Table 3 classifies the images of {study.data}, which have no labels.")
    if experiment == "stl-4":
        records = measure_detection(grid, study)
    else:
        records = [measure(model, study, parts(experiment, model)) for model in grid]
    with pd.option_context("display.width", 200, "display.max_columns", 20):
        note(f"\nOurs, at {study.profile} on {study.images[0].name}:")
        note("\n\n".join(table.to_string() for table in _ours(experiment, records)))
        if experiment[-1].isdigit():
            note(f"\nThe paper's, at full scale:\n{_printed(experiment).to_string()}")


def parts(experiment: str, model: Model) -> list[str]:
    wanted = _PARTS.get(experiment, ["transfer"])
    return [part for part in wanted if part != "codes" or model.method == "stl"]


def _ours(experiment: str, records: list[Record]) -> list[pd.DataFrame]:
    def scores(part: str) -> pd.DataFrame:
        return scores_table(records, part).drop(columns=["data", "seed", "minutes"])

    if experiment == "stl-4":
        return [over_seeds(scores("scores"), "model")]
    if experiment == "stl-6":
        ranks = scores("equivariance").query("predictor == 'φ'").drop(columns="predictor")
        return [over_seeds(ranks, ["family", "model"], 3)]
    if experiment == "stl-search":  # no test score, so that none can sway the choice
        transfer = transfer_table(records, "validation").drop(columns="seed")
        return [over_seeds(transfer, "model", 1), over_seeds(scores("validation"), "model", 3)]
    tables = [over_seeds(scores("codes"), "model", 3)] if experiment == "stl-sharp" else []
    if experiment != "stl-5":
        tables.append(over_seeds(transfer_table(records).drop(columns="seed"), "model", 1))
    if experiment in ("stl-5", "stl-7"):
        columns = ["model", "crop", "colour", "all", "type"]
        tables.append(over_seeds(scores("prediction")[columns], "model", 3))
    return tables


def _printed(experiment: str) -> pd.DataFrame:
    table = paper_table(experiment)
    if "dataset" not in table:
        return table.set_index("method")
    keys = list(table.columns[: table.columns.to_list().index("dataset")])
    return table.pivot_table("accuracy", keys, "dataset", sort=False)
