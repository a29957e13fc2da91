"""The STL paper's claims."""

from dataclasses import replace

import pandas as pd

from stlkit.book.ledger.rule import NOT_RUN, Measured, Row, exceeds, scale_of
from stlkit.results import load_records, paper_table, scores_table, transfer_table

_WITH_LABELS = ["E-SSL", "AugSelf", "SEN", "EquiMod", "SIE"]
_TWO = ["AugSelf", "EquiMod"]


def rows() -> list[Row]:
    records = load_records("stl")
    scale = scale_of(next(record for record in records if record["label"] == "STL"))

    def measured(table: pd.DataFrame, column: str, decimals: int, sign: int = 1) -> Measured:
        values = table.groupby("model")[column].agg(list).to_dict()
        return Measured(
            {str(name): each for name, each in values.items()}, decimals, scale, "", sign
        )

    transfer, codes = transfer_table(records), scores_table(records, "codes")
    probes = scores_table(records, "prediction").assign(type=lambda table: 100 * table["type"])
    ranks = scores_table(records, "equivariance").query("family == 'all' and predictor == 'φ'")
    outside = measured(transfer, "mean", 1)
    by_table = {
        "stl-5": _prediction(measured(probes, "type", 1), measured(probes, "all", 3, -1)),
        "stl-6": _equivariance(measured(ranks, "mrr", 2)),
        "stl-7": _losses(
            outside,
            measured(transfer, "in-domain", 1),
            measured(probes, "type", 1),
            measured(codes, "image", 2, -1),
        ),
        "stl-8": _targets(outside),
        "stl-9": _bases(outside),
        "stl-11": _transfer(outside, measured(transfer, "in-domain", 1)),
    }

    figures = [
        measured(codes, "type", 2).beats(
            "Fig. 1",
            "Codes cluster by type: 10-NN accuracy, against untrained",
            "STL",
            ["untrained"],
        )
    ]
    ours, verdict = exceeds(codes.query("model == 'STL'")["crop apart"].tolist(), 1, 2)
    claim = "Colour changes lie near each other: their distance to crops, over that among them"
    figures.append(Row("Fig. 1", claim, "no number", ours, scale, "", verdict))
    for kind in ("crop", "brightness", "contrast", "saturation", "hue"):
        claim = f"Codes order {kind} by intensity: Spearman's ρ, against untrained"
        figures.append(measured(codes, kind, 2).beats("Fig. 4", claim, "STL", ["untrained"]))
    return [
        *(replace(row, command="stl-7") for row in figures),
        _cost(),
        *_not_run(),
        *(replace(row, command=table) for table, found in by_table.items() for row in found),
    ]


def _means(table: str, *keys: str) -> pd.Series:
    return paper_table(table).query("dataset == 'Mean'").set_index([*keys, "method"])["accuracy"]


def _cost() -> Row:
    record = next(each for each in load_records("stl-1") if each["settings"]["device"] == "cpu")
    steps = pd.DataFrame(record["metrics"]).query("scale == 'paper' and pipeline == 'stlkit'")
    seconds = steps.pivot_table("seconds", "round", "method")
    ours, verdict = exceeds((seconds["stl"] / seconds["simclr"]).tolist(), 1.15, 2, sign=-1)
    printed = paper_table("stl-1").set_index("method")["ratio"]["STL"]
    claim = "A step costs about a tenth more than SimCLR's: a ratio below 1.15"
    scale = "ResNet-18 on two CPU cores, over rounds"
    return Row("Table 1", claim, f"{printed:g}", ours, scale, "stl-1", verdict)


def _not_run() -> list[Row]:
    claims = {
        2: ("From ImageNet100, STL transfers better than SimCLR", _means("stl-2")),
        3: (
            "On ImageNet100 itself, STL is as good",
            paper_table("stl-3").set_index("method")["accuracy"],
        ),
        4: (
            "STL is the better start for a detector: AP",
            paper_table("stl-4").set_index("method")["ap_all"],
        ),
    }
    lack = "Needs ImageNet and a GPU"
    return [
        Row(
            f"Table {n}",
            claim,
            f"{p['STL']:g} against {p['SimCLR']:g}",
            "–",
            lack,
            f"stl-{n} --profile paper",
            NOT_RUN,
        )
        for n, (claim, p) in claims.items()
    ]


def _prediction(types: Measured, errors: Measured) -> list[Row]:
    printed, found = paper_table("stl-5").set_index("method"), []
    for scores, column, what, best in [
        (types, "type_accuracy", "type accuracy", max),
        (errors, "mse_all", "squared error", min),
    ]:
        for rivals, names in [(["SimCLR"], "SimCLR's"), (_TWO, "AugSelf's and EquiMod's")]:
            claim = f"STL's features tell transformations better than {names}: {what}"
            figures = printed[column]["STL"], best(printed[column][rivals])
            found.append(scores.beats("Table 5", claim, "STL", rivals, figures))
    return found


def _equivariance(ranks: Measured) -> list[Row]:
    p = paper_table("stl-6").query("transformation == 'all'").set_index("method")["mrr"]
    rivals = ["SEN", "EquiMod", "SIE"]
    return [
        ranks.beats(
            "Table 6",
            "STL's φ predicts views better than one with labels: MRR",
            "STL",
            rivals,
            (p["STL"], p[rivals].max()),
        ),
        ranks.beats(
            "Table 6",
            "L_trans improves φ: MRR",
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
        (outside, "The full loss transfers better than L_equi alone", alone, "out_domain"),
        (inside, "The full loss is better in-domain than L_equi alone", alone, "in_domain"),
        (outside, "L_trans improves transfer", without, "out_domain"),
        (types, "Without L_trans, the features tell the type worse", without, "type_accuracy"),
    ]
    claim = "L_trans makes the code independent of the image: the image's share of its variance"
    return [
        *(
            scores.beats(
                "Table 7", text, "STL", [rival], (printed[c]["STL"], printed[c][names[rival]])
            )
            for scores, text, rival, c in claims
        ),
        image.beats("§3.2", f"{claim}, with and without", "STL", [without]),
    ]


def _targets(outside: Measured) -> list[Row]:
    printed = _means("stl-8", "transformation")
    targets = {"crop": ", crop", "color": ", colour", "crop+color": "", "all": ", all"}
    return [
        outside.beats(
            "Table 8",
            f"With the target “{name.replace('color', 'colour')}”, STL transfers best of the three",
            f"STL{suffix}",
            [rival + suffix for rival in _TWO],
            (printed[name]["STL"], printed[name][_TWO].max()),
        )
        for name, suffix in targets.items()
    ]


def _bases(outside: Measured) -> list[Row]:
    found = []
    for base in ("BYOL", "SimSiam", "Barlow Twins"):
        p, model, rivals = (
            _means("stl-9", "base")[base],
            f"STL on {base}",
            [f"{r} on {base}" for r in _TWO],
        )
        found += [
            outside.beats(
                "Table 9",
                f"STL improves the transfer of {base}",
                model,
                [base],
                (p["STL"], p["base"]),
            ),
            outside.beats(
                "Table 9",
                f"On {base}, STL transfers best of the three",
                model,
                rivals,
                (p["STL"], p[_TWO].max()),
            ),
        ]
    return found


def _transfer(outside: Measured, inside: Measured) -> list[Row]:
    p = _means("stl-11")
    claims = {
        "STL transfers better than SimCLR": ("STL", ["SimCLR"]),
        "STL transfers better than SimCLR with AugMix": ("STL", ["SimCLR+AugMix"]),
        "STL transfers better than the five methods with labels": ("STL", _WITH_LABELS),
        "AugMix improves STL's transfer": ("STL+AugMix", ["STL"]),
    }
    own = paper_table("stl-11").query("dataset == 'STL10'").set_index("method")["accuracy"]
    claim = "In-domain, STL loses less than a point to SimCLR"
    return [
        *(
            outside.beats("Table 11", text, m, rivals, (p[m], p[rivals].max()))
            for text, (m, rivals) in claims.items()
        ),
        inside.beats("Table 11", claim, "STL", ["SimCLR"], (own["STL"], own["SimCLR"]), margin=1),
    ]
