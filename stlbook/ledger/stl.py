"""The STL paper's claims."""

from collections.abc import Callable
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
from stlbook.tables import ROWS
from stlkit.results import paper_table
from stlkit.results.paired import Records

_WITH_LABELS = ["E-SSL", "AugSelf", "SEN", "EquiMod", "SIE"]
_TWO = ["AugSelf", "EquiMod"]
_PROBED_OTHERS = "Table 5, other methods"
_OTHERS = "Table 11, other methods"
_BASELINE = "Table 11, against a baseline of ours"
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
        records, "codes", "type", "Share of types that the 10 nearest codes name rightly"
    )
    row = types.beats("Fig. 1, right", claim, "STL", ["untrained"], main=5)
    subtracted = _measured(records, "subtraction", "type", types.measure)
    name = "subtracting untrained features"
    found = [replace(row, baseline=subtracted.figure_of("untrained", name))]
    if ratios := values_of(_own(records), "codes", "crop apart").get("STL"):
        ours, verdict = exceeds(ratios, 1, 2)
        claim = "The codes of colour changes lie nearer to each other than to those of crops"
        measure = (
            "Distance to crops, divided by that to other colour changes, which should exceed 1"
        )
        found.append(
            Row(row.source, claim, "no number", ours, types.scale, verdict, named(measure))
        )
    return found


def _weights(records: Records) -> list[Row]:
    if not (runs := of_experiment(records, "stl-buys")):
        return []
    claim = "STL's matrices for different colour changes lie closer together than EquiMod's"
    measure = "Distance to the matrices for crops, divided by that to other colour changes'"
    ratios = Measured(values_of(runs, "weights", "crop apart"), 2, _scale(runs), 1, measure)
    return [ratios.beats("Fig. 1, left", claim, "STL", ["EquiMod"])]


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


def _prediction(source: str, rivals: list[str], records: Records) -> list[Row]:
    types, measure = _types(records), "Squared error of a probe that predicts the parameters"
    errors = _measured(records, "prediction", "all", measure, -1)
    printed, found = paper_table("stl-5").set_index("method"), []
    names = " and ".join(f"{rival}'s" for rival in rivals)
    for scores, column, what, best in [
        (types, "type_accuracy", "type", max),
        (errors, "mse_all", "parameters", min),
    ]:
        claim = f"STL's features reveal the {what} of a transformation better than {names}"
        figures = printed[column]["STL"], best(printed[column][rivals])
        row = scores.beats(source, claim, "STL", rivals, figures)
        main = 6 if scores is types and rivals == ["SimCLR"] else 0
        found.append(replace(row, main=main, baseline=scores.figure_of("untrained", "no training")))
    return found


def _equivariance(records: Records) -> list[Row]:
    ranks = replace(measured_rank(_own(records), _scale(_own(records))), in_words=_IN_WORDS)
    p, rivals = _printed_ranks(), ["SEN", "EquiMod", "SIE"]
    claim = (
        "STL predicts a transformed image's features better than methods that are told the "
        "transformation"
    )
    ahead = ranks.beats("Table 6", claim, "STL", rivals, (p["STL"], p[rivals].max()), main=7)
    added = values_of(_own(records), "equivariance", "mrr", family="all", predictor="offset")
    name = "adding another image's change"
    ahead = replace(ahead, baseline=replace(ranks, values=added).figure_of("STL", name))
    ahead = ahead.noting(_against_equimod_at_length(records, measured_rank))
    claim = "The transformation loss improves the prediction of a transformed image's features"
    figures = p["STL"], p["STL w/o L_trans"]
    return [ahead, ranks.beats("Table 6", claim, "STL", ["STL without L_trans"], figures)]


def _losses(records: Records) -> list[Row]:
    outside, inside, types = _accuracy(records), _accuracy(records, True), _types(records)
    printed = (
        paper_table("stl-7").set_index("method").rename({v: k for k, v in ROWS["stl-7"].items()})
    )

    def row(claim: str, scores: Measured, column: str, model: str, rival: str) -> Row:
        figures = printed[column][model], printed[column][rival]
        return scores.beats("Table 7", claim, model, [rival], figures)

    alone, without = "only equivariance", "STL without L_trans"
    return [
        row(
            "The equivariance loss alone transfers better than SimCLR",
            outside,
            "out_domain",
            alone,
            "SimCLR",
        ),
        row(
            "On the pretraining set, STL is more accurate than the equivariance loss alone",
            inside,
            "in_domain",
            "STL",
            alone,
        ),
        row("The transformation loss improves transfer", outside, "out_domain", "STL", without),
        row(
            "The transformation loss helps features to reveal the type",
            types,
            "type_accuracy",
            "STL",
            without,
        ),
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


def _longest(records: Records, *methods: str) -> Records:
    """The longest runs on Tiny ImageNet that all these methods have, under their plain names."""
    runs: dict[int, Records] = {}
    for record in of_experiment(records, "stl-scale"):
        name, _, times = record["label"].partition(" × ")
        if name in methods:
            runs.setdefault(int(times or 1), []).append(record | {"label": name})
    whole = [n for n, each in runs.items() if {r["label"] for r in each} == set(methods)]
    return runs[max(whole)] if whole else []


def _transfer(runs: Records, scale: str) -> Measured:
    return measured_transfer(by_label(runs), scale)


def _against_equimod_at_length(
    records: Records, measure: Callable[[Records, str], Measured]
) -> str:
    """A remark for a row whose own runs are short, or "" if there are no longer ones."""
    if not (longest := _longest(records, "STL", "EquiMod")):
        return ""
    row = measure(longest, "").beats("", "", "STL", ["EquiMod"])
    return f"After {_scale(longest)}, STL against EquiMod has {row.ours}"


def _against_simclr(records: Records) -> list[Row]:
    """From the longest runs that there are, since those are nearest to the paper's."""
    longest = _longest(records, "STL", "SimCLR")
    runs = longest or _own(records)
    outside, own = in_paper("stl-11"), in_paper("stl-11", dataset="STL10")
    claim = "STL's features transfer to other data sets better than SimCLR's"
    figures = outside["STL"], outside["SimCLR"]
    better = _transfer(runs, _scale(runs)).beats(
        "Table 11", claim, "STL", ["SimCLR"], figures, main=1
    )
    claim = "On the pretraining set itself, STL loses less than a point to SimCLR"
    no_worse = measured_transfer(by_label(runs), _scale(runs), in_domain=True).beats(
        "Table 11", claim, "STL", ["SimCLR"], (own["STL"], own["SimCLR"]), margin=1
    )
    return [replace(row, command="stl-scale" if longest else "") for row in (better, no_worse)]


def _against_a_histogram(records: Records) -> list[Row]:
    """The paper does not try this baseline."""
    if not (runs := of_experiment(records, "stl-buys")):
        return []
    name = "SimCLR with a colour histogram"
    scores = [row | {"label": name} for row in _with_part(runs, "with histogram", "SimCLR")]
    both = by_label([*scores, *_with_part(runs, "transfer", "STL")])
    claim = f"In equal time, STL transfers better than {name}"
    return [measured_transfer(both, _scale(runs)).beats(_BASELINE, claim, "STL", [name], main=2)]


def _with_part(records: Records, part: str, label: str) -> Records:
    """One model's records, with that part in the place of their transfer scores."""
    return [
        record | {"metrics": {"transfer": record["metrics"][part]}}
        for record in records
        if record["label"] == label and part in record["metrics"]
    ]


def _against_the_others(records: Records) -> list[Row]:
    outside, printed = _accuracy(records), in_paper("stl-11")

    def row(claim: str, model: str, rivals: list[str], main: int = 0) -> Row:
        figures = printed[model], printed[rivals].max()
        return outside.beats(_OTHERS, claim, model, rivals, figures, main=main)

    claim = "STL transfers better than five methods that are told the transformation"
    labelled = row(claim, "STL", _WITH_LABELS, main=3)
    return [
        labelled.noting(_against_equimod_at_length(records, _transfer)),
        row("STL transfers better than SimCLR with AugMix", "STL", ["SimCLR+AugMix"]),
        row("AugMix, a complex augmentation, improves STL's transfer", "STL+AugMix", ["STL"]),
    ]


def _printed_ranks() -> pd.Series:
    return paper_table("stl-6").query("transformation == 'all'").set_index("method")["mrr"]


SECTIONS = {
    "Fig. 1, right": Section("stl-fig4", _clusters),
    "Fig. 1, left": Section("stl-buys", _weights),
    "Fig. 4": Section("stl-fig4", _intensities),
    "Table 1": Section("stl-1", _cost),
    **{f"Table {n}": Section(f"stl-{n}", partial(_on_imagenet, n)) for n in (2, 3, 4)},
    "Table 5": Section("stl-5", partial(_prediction, "Table 5", ["SimCLR"])),
    _PROBED_OTHERS: Section("stl-5", partial(_prediction, _PROBED_OTHERS, _TWO)),
    "Table 6": Section("stl-6", _equivariance),
    "Table 7": Section("stl-7", _losses),
    "§3.2": Section("stl-7", _independence),
    "Table 8": Section("stl-8", _targets),
    "Table 9": Section("stl-9", _bases),
    "Table 11": Section("stl-11", _against_simclr),
    _OTHERS: Section("stl-11", _against_the_others),
    _BASELINE: Section("stl-buys", _against_a_histogram),
}
