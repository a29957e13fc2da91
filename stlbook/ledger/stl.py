"""The STL paper's claims."""

from dataclasses import replace
from functools import partial

import pandas as pd

from stlbook.ledger.rule import (
    NOT_RUN,
    Measured,
    Row,
    Section,
    by_label,
    exceeds,
    in_paper,
    measured_rank,
    measured_transfer,
    named,
    of_experiment,
    scale_of,
    values_of,
)
from stlkit.results import paper_table
from stlkit.results.paired import Records

_WITH_LABELS = ["E-SSL", "AugSelf", "SEN", "EquiMod", "SIE"]
_TWO = ["AugSelf", "EquiMod"]
_BETTER = "STL's features transfer to other data sets better than SimCLR's"
_IN_WORDS = {
    "only equivariance": "that loss alone",
    "STL without L_trans": "without that loss",
    "SimCLR+AugMix": "SimCLR with AugMix",
    "STL+AugMix": "STL with AugMix",
}


def _own(records: Records, on_imagenet: bool = False) -> Records:
    """The models that the tables share. Those of Tables 2 and 3 have another pretraining set."""
    found = of_experiment(records, "stl")
    return [r for r in found if r["data"]["name"].startswith("imagenet100") == on_imagenet]


def _scale(records: Records) -> str:
    trained = (record for record in records if record["label"] == "STL")
    return scale_of(next(trained, records[0])) if records else ""


def _measured(records: Records, part: str, column: str, measure: str, sign: int = 1) -> Measured:
    records, in_percent = _own(records), "%" in measure
    values = values_of(records, part, column)
    unit = 100 if in_percent else 1
    values = {name: [unit * value for value in each] for name, each in values.items()}
    decimals = 1 if in_percent else 3 if part == "prediction" else 2
    return Measured(values, decimals, _scale(records), sign, measure, _IN_WORDS)


def _accuracy(records: Records, in_domain: bool = False, on_imagenet: bool = False) -> Measured:
    records = _own(records, on_imagenet)
    measured = measured_transfer(by_label(records), _scale(records), in_domain)
    return replace(measured, in_words=_IN_WORDS)


def _types(records: Records) -> Measured:
    return _measured(records, "prediction", "type", "Accuracy (%) of a probe that names the type")


def _clusters(records: Records) -> list[Row]:
    claim = "Without labels, STL's codes cluster by the type of transformation"
    types = _measured(
        records, "codes", "type", "Accuracy of naming the type from the 10 nearest codes"
    )
    found = [types.beats("Fig. 1", claim, "STL", ["untrained"], main=5)]
    if ratios := values_of(_own(records), "codes", "crop apart").get("STL"):
        ours, verdict = exceeds(ratios, 1, 2)
        claim = "The codes of colour changes lie nearer to each other than to those of crops"
        measure = (
            "Distance to crops, divided by that to other colour changes, which should exceed 1"
        )
        found.append(Row("Fig. 1", claim, "no number", ours, types.scale, verdict, named(measure)))
    return found


def _intensities(records: Records) -> list[Row]:
    measure, found = "Rank correlation (Spearman's ρ) of the predicted with the true intensity", []
    for kind in ("crop", "brightness", "contrast", "saturation", "hue"):
        change = "a crop" if kind == "crop" else f"a change of {kind}"
        claim = f"STL's code tells how strong {change} was"
        scores = _measured(records, "codes", kind, measure)
        found.append(scores.beats("Fig. 4", claim, "STL", ["untrained"]))
    return found


def _cost(records: Records) -> list[Row]:
    found = []
    for record in of_experiment(records, "stl-1"):
        steps = pd.DataFrame(record["metrics"]).query("scale == 'paper' and pipeline == 'stlkit'")
        seconds = steps.pivot_table("seconds", "round", "method")
        if not {"stl", "simclr"} <= set(seconds):
            continue
        ours, verdict = exceeds((seconds["stl"] / seconds["simclr"]).tolist(), 1.15, 2, sign=-1)
        printed = paper_table("stl-1").set_index("method")["ratio"]["STL"]
        claim = "A training step of STL costs only about a tenth more than one of SimCLR"
        measure = named("STL's time divided by SimCLR's, which should be below 1.15", -1)
        scale = f"ResNet-18 on {record['hardware']}, over rounds of timing"
        found.append(Row("Table 1", claim, f"{printed:g}", ours, scale, verdict, measure))
    return found


def _on_imagenet(number: int, records: Records) -> list[Row]:
    if number == 2:
        claim = "STL also transfers better than SimCLR after pretraining on ImageNet100"
        scores, printed = _accuracy(records, on_imagenet=True), in_paper("stl-2")
    elif number == 3:
        claim = "On ImageNet100 itself, STL loses less than a point to SimCLR"
        scores = _accuracy(records, in_domain=True, on_imagenet=True)
        printed = paper_table("stl-3").set_index("method")["accuracy"]
    else:
        claim = "STL is a better start for an object detector"
        boxes = of_experiment(records, "stl-4")
        scores = Measured(
            values_of(boxes, "scores", "AP"), 1, _scale(boxes), 1, "Average precision (%)"
        )
        printed = paper_table("stl-4").set_index("method")["ap_all"]
    figures = printed["STL"], printed["SimCLR"]
    margin = 1 if number == 3 else 0
    main = 4 if number == 2 else 0
    row = scores.beats(f"Table {number}", claim, "STL", ["SimCLR"], figures, margin, main)
    return [replace(row, scale="Needs ImageNet and a GPU") if row.verdict == NOT_RUN else row]


def _prediction(records: Records) -> list[Row]:
    types, measure = _types(records), "Squared error of a probe that predicts the parameters"
    errors = _measured(records, "prediction", "all", measure, -1)
    printed, found = paper_table("stl-5").set_index("method"), []
    for scores, column, what, best in [
        (types, "type_accuracy", "type", max),
        (errors, "mse_all", "parameters", min),
    ]:
        for rivals, names in [(["SimCLR"], "SimCLR's"), (_TWO, "AugSelf's and EquiMod's")]:
            claim = f"STL's features reveal the {what} of a transformation better than {names}"
            figures = printed[column]["STL"], best(printed[column][rivals])
            main = 6 if scores is types and rivals == ["SimCLR"] else 0
            found.append(scores.beats("Table 5", claim, "STL", rivals, figures, main=main))
    return found


def _equivariance(records: Records) -> list[Row]:
    ranks = replace(measured_rank(_own(records), _scale(_own(records))), in_words=_IN_WORDS)
    p, rivals = _printed_ranks(), ["SEN", "EquiMod", "SIE"]
    claim = (
        "STL predicts a transformed image's features better than methods that are told the "
        "transformation"
    )
    ahead = ranks.beats("Table 6", claim, "STL", rivals, (p["STL"], p[rivals].max()), main=7)
    claim = "The transformation loss improves the prediction of a transformed image's features"
    figures = p["STL"], p["STL w/o L_trans"]
    return [ahead, ranks.beats("Table 6", claim, "STL", ["STL without L_trans"], figures)]


def _losses(records: Records) -> list[Row]:
    outside, inside, types = _accuracy(records), _accuracy(records, True), _types(records)
    printed = paper_table("stl-7").set_index("method")
    names = {"only equivariance": "Only Equivariance", "STL without L_trans": "STL w/o L_trans"}
    alone, without = names
    claims = [
        (outside, "STL transfers better than the equivariance loss alone", alone, "out_domain"),
        (inside, "STL is more accurate than the equivariance loss alone", alone, "in_domain"),
        (outside, "The transformation loss improves transfer", without, "out_domain"),
        (
            types,
            "The transformation loss helps features to reveal the type",
            without,
            "type_accuracy",
        ),
    ]
    return [
        scores.beats("Table 7", text, "STL", [rival], (printed[c]["STL"], printed[c][names[rival]]))
        for scores, text, rival, c in claims
    ]


def _independence(records: Records) -> list[Row]:
    claim = "The transformation loss makes the code depend less on the image"
    measure = "Share of the code's variance that is due to the image"
    image = _measured(records, "codes", "image", measure, -1)
    return [image.beats("§3.2", claim, "STL", ["STL without L_trans"])]


def _targets(records: Records) -> list[Row]:
    outside, printed = _accuracy(records), in_paper("stl-8", "transformation")
    targets = [  # the paper's name, the end of our models' names, and what the methods learn
        ("crop", ", crop", "only crops"),
        ("color", ", colour", "only colour changes"),
        ("crop+color", "", "crops and colour changes"),
        ("all", ", all", "every transformation"),
    ]
    return [
        outside.beats(
            "Table 8",
            f"When all three learn {learnt}, STL transfers better than AugSelf and EquiMod",
            f"STL{suffix}",
            [rival + suffix for rival in _TWO],
            (printed[name]["STL"], printed[name][_TWO].max()),
        )
        for name, suffix, learnt in targets
    ]


def _bases(records: Records) -> list[Row]:
    outside, found = _accuracy(records), []
    for base in ("BYOL", "SimSiam", "Barlow Twins"):
        p = in_paper("stl-9", "base")[base]
        model = f"STL on {base}"
        claim = f"Adding STL to {base} improves its transfer"
        found.append(outside.beats("Table 9", claim, model, [base], (p["STL"], p["base"])))
        claim = f"Added to {base}, STL transfers better than AugSelf and EquiMod"
        rivals = [f"{rival} on {base}" for rival in _TWO]
        found.append(outside.beats("Table 9", claim, model, rivals, (p["STL"], p[_TWO].max())))
    return found


def _transfer(records: Records) -> list[Row]:
    outside, p, own = _accuracy(records), in_paper("stl-11"), in_paper("stl-11", dataset="STL10")
    no_worse = "On the pretraining set itself, STL loses less than a point to SimCLR"
    inside = _accuracy(records, in_domain=True).beats(
        "Table 11", no_worse, "STL", ["SimCLR"], (own["STL"], own["SimCLR"]), margin=1
    )
    claims = [
        (f"After pretraining on {_set_of(_own(records))}, {_BETTER}", "STL", ["SimCLR"], 2),
        ("STL transfers better than SimCLR with AugMix", "STL", ["SimCLR+AugMix"], 0),
        (
            "STL transfers better than five methods that are told the transformation",
            "STL",
            _WITH_LABELS,
            3,
        ),
        ("AugMix, a complex augmentation, improves STL's transfer", "STL+AugMix", ["STL"], 0),
    ]
    return [
        outside.beats("Table 11", text, m, rivals, (p[m], p[rivals].max()), main=main)
        for text, m, rivals, main in claims
    ] + [inside]


def by_length(records: Records, method: str) -> dict[int, Records]:
    """The records of "STL", say, under the number of times that they multiply the usual length."""
    found: dict[int, Records] = {}
    for record in of_experiment(records, "stl-scale"):
        name, _, times = record["label"].partition(" × ")
        if name == method:
            found.setdefault(int(times or 1), []).append(record)
    return dict(sorted(found.items()))


def _at_each_length(records: Records, *methods: str) -> dict[int, Records]:
    """Where all the methods have runs, those under the methods' plain names."""
    lengths = {method: by_length(records, method) for method in methods}
    return {
        times: [
            {**record, "label": method} for method in methods for record in lengths[method][times]
        ]
        for times in lengths[methods[0]]
        if all(times in each for each in lengths.values())
    }


def _set_of(records: Records) -> str:
    name = records[0]["data"]["name"] if records else "STL-10"
    return {"tinyimagenet100": "Tiny ImageNet", "stl10_subset": "a part of STL-10"}.get(name, name)


def _longer(times: int) -> str:
    return f", also when we train {times} times as long" if times > 1 else ""


def _transfer_by_length(records: Records) -> list[Row]:
    source, p, found = "Table 11, longer runs", in_paper("stl-11"), []
    lengths = _at_each_length(records, "STL", "SimCLR")
    for times, runs in lengths.items():
        claim = f"After pretraining on {_set_of(runs)}, {_BETTER}{_longer(times)}"
        main = int(times == min(lengths))
        scores = measured_transfer(by_label(runs), _scale(runs))
        found.append(
            scores.beats(source, claim, "STL", ["SimCLR"], (p["STL"], p["SimCLR"]), 0, main)
        )
    for times, runs in _at_each_length(records, "STL", *_TWO).items():
        claim = f"STL transfers better than AugSelf and EquiMod{_longer(times)}"
        scores = measured_transfer(by_label(runs), _scale(runs))
        found.append(scores.beats(source, claim, "STL", _TWO, (p["STL"], p[_TWO].max())))
    return found


_AHEAD = "STL predicts a transformed image's features better than EquiMod"


def _printed_ranks() -> pd.Series:
    return paper_table("stl-6").query("transformation == 'all'").set_index("method")["mrr"]


def _rank_by_length(records: Records) -> list[Row]:
    printed = tuple(_printed_ranks()[["STL", "EquiMod"]])
    return [
        measured_rank(runs, _scale(runs)).beats(
            "Table 6, by length", _AHEAD + _longer(times), "STL", ["EquiMod"], printed
        )
        for times, runs in _at_each_length(records, "STL", "EquiMod").items()
    ]


def _rank_by_way(records: Records) -> list[Row]:
    runs, printed = of_experiment(records, "stl-ways"), tuple(_printed_ranks()[["STL", "EquiMod"]])
    ways = {
        "stored statistics": "behind the projector, with the statistics that training stored",
        "no projector": "on the features themselves",
    }
    found = []
    for way, where in ways.items():
        values = values_of(runs, "ways", "mrr", family="all", way=way)
        ranks = replace(measured_rank(runs, _scale(runs)), values=values)
        claim = f"{_AHEAD}, if we compare {where}"
        found.append(ranks.beats("Table 6, scored otherwise", claim, "STL", ["EquiMod"], printed))
    return found


SECTIONS = {
    "Fig. 1": Section("stl-fig4", _clusters),
    "Fig. 4": Section("stl-fig4", _intensities),
    "Table 1": Section("stl-1", _cost),
    **{f"Table {n}": Section(f"stl-{n}", partial(_on_imagenet, n)) for n in (2, 3, 4)},
    "Table 5": Section("stl-5", _prediction),
    "Table 6": Section("stl-6", _equivariance),
    "Table 6, scored otherwise": Section("stl-ways", _rank_by_way),
    "Table 6, by length": Section("stl-scale", _rank_by_length),
    "Table 7": Section("stl-7", _losses),
    "§3.2": Section("stl-7", _independence),
    "Table 8": Section("stl-8", _targets),
    "Table 9": Section("stl-9", _bases),
    "Table 11": Section("stl-11", _transfer),
    "Table 11, longer runs": Section("stl-scale", _transfer_by_length),
}
