"""The STL paper's claims."""

from dataclasses import replace

import pandas as pd

from stlkit.book.ledger import stl_scale
from stlkit.book.ledger.ranks import measured_rank
from stlkit.book.ledger.rule import NOT_RUN, Measured, Row, exceeds, named, scale_of
from stlkit.book.ledger.transfer import IN_DOMAIN, TRANSFER, by_label, in_paper, measured_transfer
from stlkit.results import load_records, paper_table, scores_table

_WITH_LABELS = ["E-SSL", "AugSelf", "SEN", "EquiMod", "SIE"]
_TWO = ["AugSelf", "EquiMod"]
_IN_WORDS = {
    "only equivariance": "that loss alone",
    "STL without L_trans": "without that loss",
    "SimCLR+AugMix": "SimCLR with AugMix",
    "STL+AugMix": "STL with AugMix",
}


def rows() -> list[Row]:
    records = load_records("stl")
    scale = scale_of(next(record for record in records if record["label"] == "STL"))

    def measured(
        table: pd.DataFrame, column: str, measure: str, decimals: int, sign: int = 1
    ) -> Measured:
        values = table.groupby("model")[column].agg(list).to_dict()
        by_model = {str(name): each for name, each in values.items()}
        return Measured(by_model, decimals, scale, "", sign, measure, _IN_WORDS)

    codes = scores_table(records, "codes")
    probes = scores_table(records, "prediction").assign(type=lambda table: 100 * table["type"])
    ranks = replace(measured_rank(records, scale, ""), in_words=_IN_WORDS)
    runs = by_label(records)
    outside, inside = (
        replace(measured_transfer(runs, scale, "", in_domain), in_words=_IN_WORDS)
        for in_domain in (False, True)
    )
    types = measured(probes, "type", "Accuracy (%) of a probe that names the type", 1)
    errors = measured(probes, "all", "Squared error of a probe that predicts the parameters", 3, -1)
    image = measured(codes, "image", "Share of the code's variance that is due to the image", 2, -1)
    by_table = {
        "stl-5": _prediction(types, errors),
        "stl-6": _equivariance(ranks),
        "stl-7": _losses(outside, inside, types, image),
        "stl-8": _targets(outside),
        "stl-9": _bases(outside),
        "stl-11": _transfer(outside),
    }

    claim = "Without labels, STL's codes cluster by the type of transformation"
    clusters = measured(codes, "type", "Accuracy of naming the type from the 10 nearest codes", 2)
    figures = [clusters.beats("Fig. 1", claim, "STL", ["untrained"], main=5)]
    ours, verdict = exceeds(codes.query("model == 'STL'")["crop apart"].tolist(), 1, 2)
    claim = "The codes of colour changes lie nearer to each other than to those of crops"
    measure = named(
        "Distance to crops, divided by that to other colour changes, which should exceed 1"
    )
    figures.append(Row("Fig. 1", claim, "no number", ours, scale, "", verdict, measure))
    measure = "Rank correlation (Spearman's ρ) of the predicted with the true intensity"
    for kind in ("crop", "brightness", "contrast", "saturation", "hue"):
        change = "a crop" if kind == "crop" else f"a change of {kind}"
        claim = f"STL's code tells how strong {change} was"
        figures.append(
            measured(codes, kind, measure, 2).beats("Fig. 4", claim, "STL", ["untrained"])
        )
    return [
        *(replace(row, command="stl-7") for row in figures),
        _cost(),
        *_not_run(),
        *stl_scale.rows(),
        *(replace(row, command=table) for table, found in by_table.items() for row in found),
    ]


def _cost() -> Row:
    record = next(each for each in load_records("stl-1") if each["settings"]["device"] == "cpu")
    steps = pd.DataFrame(record["metrics"]).query("scale == 'paper' and pipeline == 'stlkit'")
    seconds = steps.pivot_table("seconds", "round", "method")
    ours, verdict = exceeds((seconds["stl"] / seconds["simclr"]).tolist(), 1.15, 2, sign=-1)
    printed = paper_table("stl-1").set_index("method")["ratio"]["STL"]
    claim = "A training step of STL costs only about a tenth more than one of SimCLR"
    measure = named("STL's time divided by SimCLR's, which should be below 1.15", -1)
    scale = "ResNet-18 on two CPU cores, over rounds of timing"
    return Row("Table 1", claim, f"{printed:g}", ours, scale, "stl-1", verdict, measure)


def _not_run() -> list[Row]:
    def row(number: int, claim: str, measure: str, printed: pd.Series, main: int = 0) -> Row:
        figures = {name: f"{printed[name]:g}" for name in ("STL", "SimCLR")}
        return Row(
            f"Table {number}",
            claim,
            " against ".join(figures.values()),
            "–",
            "Needs ImageNet and a GPU",
            f"stl-{number} --profile paper",
            NOT_RUN,
            named(measure),
            main,
            tuple(figures.items()),
        )

    accuracy = paper_table("stl-3").set_index("method")["accuracy"]
    precision = paper_table("stl-4").set_index("method")["ap_all"]
    claim = "STL also transfers better than SimCLR after pretraining on ImageNet100"
    return [
        row(2, claim, TRANSFER, in_paper("stl-2"), main=4),
        row(3, "On ImageNet100 itself, STL is as accurate as SimCLR", IN_DOMAIN, accuracy),
        row(4, "STL is a better start for an object detector", "Average precision (%)", precision),
    ]


def _prediction(types: Measured, errors: Measured) -> list[Row]:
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


def _equivariance(ranks: Measured) -> list[Row]:
    p = paper_table("stl-6").query("transformation == 'all'").set_index("method")["mrr"]
    rivals = ["SEN", "EquiMod", "SIE"]
    return [
        ranks.beats(
            "Table 6",
            "STL predicts a transformed image's features better than methods that are told the "
            "transformation",
            "STL",
            rivals,
            (p["STL"], p[rivals].max()),
            main=7,
        ),
        ranks.beats(
            "Table 6",
            "The transformation loss improves the prediction of a transformed image's features",
            "STL",
            ["STL without L_trans"],
            (p["STL"], p["STL w/o L_trans"]),
        ),
    ]


def _losses(outside: Measured, inside: Measured, types: Measured, image: Measured) -> list[Row]:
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
    claim = "The transformation loss makes the code depend less on the image"
    return [
        *(
            scores.beats(
                "Table 7", text, "STL", [rival], (printed[c]["STL"], printed[c][names[rival]])
            )
            for scores, text, rival, c in claims
        ),
        image.beats("§3.2", claim, "STL", [without]),
    ]


def _targets(outside: Measured) -> list[Row]:
    printed = in_paper("stl-8", "transformation")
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


def _bases(outside: Measured) -> list[Row]:
    found = []
    for base in ("BYOL", "SimSiam", "Barlow Twins"):
        p, model, rivals = (
            in_paper("stl-9", "base")[base],
            f"STL on {base}",
            [f"{r} on {base}" for r in _TWO],
        )
        found += [
            outside.beats(
                "Table 9",
                f"Adding STL to {base} improves its transfer",
                model,
                [base],
                (p["STL"], p["base"]),
            ),
            outside.beats(
                "Table 9",
                f"Added to {base}, STL transfers better than AugSelf and EquiMod",
                model,
                rivals,
                (p["STL"], p[_TWO].max()),
            ),
        ]
    return found


def _transfer(outside: Measured) -> list[Row]:
    p = in_paper("stl-11")
    claims = [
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
    ]
