"""Records laid out as a paper's table: with its rows, its column names and its units."""

from collections.abc import Container

import pandas as pd

from stlkit.data.catalogue import paper_name
from stlkit.results import over_seeds, paper_table, scores_table, transfer_table
from stlkit.results.paired import Records
from stlkit.transforms import STUDIED


def _same(*labels: str) -> dict[str, str]:
    return {label: label for label in labels}


_THREE = ("AugSelf", "EquiMod", "STL")
_NINE = _same("SimCLR", "SimCLR+AugMix", "E-SSL", *_THREE, "SEN", "SIE", "STL+AugMix")
_WITHOUT = {f"STL without L_{term}": f"STL w/o L_{term}" for term in ("inv", "equi", "trans")}
_TARGETS = {", crop": "crop", ", colour": "color", "": "crop+color", ", all": "all"}
_BASES = ("BYOL", "SimSiam", "Barlow Twins")
_FOUR = _same("LORD", "DrNet", "ML-VAE", "ABCD")
# For each table, from our label of a model to the name of the paper's row.
ROWS = {
    "stl-2": _NINE,
    "stl-3": _NINE,
    "stl-4": _same("SimCLR", *_THREE, "STL+AugMix"),
    "stl-5": _same("SimCLR", *_THREE),
    "stl-6": _same("SEN", "EquiMod", "SIE", "STL") | {"STL without L_trans": "STL w/o L_trans"},
    "stl-7": {"SimCLR": "Only Invariance", "only equivariance": "Only Equivariance", "STL": "STL"}
    | _WITHOUT,
    "stl-8": {m + end: f"{name}, {m}" for end, name in _TARGETS.items() for m in _THREE},
    "stl-9": {base: f"{base}, base" for base in _BASES}
    | {f"{m} on {base}": f"{base}, {m}" for base in _BASES for m in _THREE},
    "stl-11": _NINE,
    "abcd-1": _same("autoencoder"),
    "abcd-2": {
        "SimSiam positives": "SimSiam Transformations",
        "random negatives": "Negatives From Random Classes",
        "no positives": "No Positive Pairs",
        "ABCD": "C-Invariant Only",
    },
    "abcd-3": _FOUR,
    "abcd-5": _FOUR,
}
STUDY_TABLES = {"cars3d": "abcd-6", "edges2shoes": "abcd-7", "celeba": "abcd-8"}
_COLUMNS = {
    **{name: f"mse_{name}" for name in ("crop", "all")},
    **{"colour": "mse_color", "type": "type_accuracy", "AP": "ap_all", "AP50": "ap50"},
    **{"AP75": "ap75", "domain": "domain_accuracy", "factors": "factor_accuracy"},
}


def paper_set(name: str) -> str:
    """Which of the ABCD paper's sets a source is, by its name. Any other is put beside Cars3D."""
    known = ("Cars3D", "SmallNORB", "CelebA")
    return next((each for each in known if each.lower() in name.lower()), known[0])


def study_distance(record: dict) -> str:
    """Of those under which an autoencoder was scored, the nearest to the paper's."""
    measured = record["metrics"]["invariance"]
    return next(name for name in ("vgg16", "resnet18", "simclr") if name in measured)


def study_of(record: dict) -> pd.DataFrame:
    """An autoencoder's ``f_norm`` and ``f_unnorm`` for each of the 13 transformations.

    They are taken from its record, under the distance that is nearest to the paper's.
    """
    scores = record["metrics"]["invariance"][study_distance(record)]
    return pd.DataFrame(scores, STUDIED, dtype=float)


def study_table(record: dict) -> str:
    for key, table in STUDY_TABLES.items():
        if key in record["data"]["name"].lower():
            return table
    return "abcd-1"


def printed_study(record: dict) -> pd.DataFrame:
    """The paper's `study_of` for the record's images, or else its mean over three sets."""
    return paper_table(study_table(record)).set_axis(STUDIED)


def common_sets(records: Records) -> list[str]:
    """The sets on which every record that has transfer scores was scored."""
    scored = [record for record in records if "transfer" in record["metrics"]]
    sets = [[row["set"] for row in record["metrics"]["transfer"]] for record in scored]
    if not sets:
        return []
    return [name for name in sets[0] if all(name in others for others in sets)]


def keep_sets(records: Records, sets: Container[str | None]) -> None:
    """Another table may have scored a model on further sets, which must not enter this mean."""
    for metrics in (record["metrics"] for record in records):
        if "transfer" in metrics:
            metrics["transfer"] = [row for row in metrics["transfer"] if row["set"] in sets]


def as_in_the_paper(name: str, records: Records) -> dict[str, pd.DataFrame]:
    """The table from `records` and the paper's own, each under its caption."""
    data = records[0]["data"]["name"]
    measured = f"Measured at {records[0]['settings']['profile']} on {data}"
    if name == "abcd-1":
        distance, name = study_distance(records[0]), study_table(records[0])
        printed = printed_study(records[0])
        ours = (
            study_of(records[0])[["f_norm", "f_unnorm"]]
            .set_axis(printed["transformation"])
            .round(3)
        )
        return {
            f"{measured}, under the {distance} distance": ours,
            f"The paper's Table {name[-1]}": printed.set_index("transformation"),
        }
    printed, caption = paper_table(name), f"The paper's Table {name.partition('-')[2]}"
    if name in ("abcd-3", "abcd-5"):
        printed = printed[printed["dataset"] == paper_set(data)].drop(columns="dataset")
    if name.startswith("abcd"):
        caption += f", on {'SmallNORB' if name == 'abcd-2' else paper_set(data)}"
    keys = list(printed.select_dtypes(exclude="number").columns.drop("dataset", errors="ignore"))
    printed["model"] = printed[keys].agg(", ".join, axis=1)
    if "dataset" in printed:
        printed = printed.pivot_table("accuracy", "model", "dataset", sort=False).reset_index()
    printed = printed.set_index("model").select_dtypes("number")
    printed = printed.drop(columns=printed.filter(regex="^l_").columns)
    ours = (
        _scores(name, records)
        .rename(columns=_COLUMNS)
        .drop(columns=["data", "seed", "minutes"], errors="ignore")
    )
    if "dataset" not in paper_table(name) or name.startswith("abcd"):
        ours = ours[["model", *printed.columns.intersection(ours.columns)]]
    table = over_seeds(ours, "model", 3 if name.startswith("abcd") else 2)
    order = [*printed.index.intersection(table.index), *table.index.difference(printed.index)]
    return {measured: table.loc[order].rename_axis(None), caption: printed.rename_axis(None)}


def _scores(name: str, records: Records) -> pd.DataFrame:
    records = [{**r, "label": ROWS[name].get(r["label"], r["label"])} for r in records]
    if name.startswith("abcd"):
        majority = pd.DataFrame([{"model": "Majority", **records[0]["metrics"]["majority"]}])
        return pd.concat([majority, scores_table(records)])
    if name == "stl-4":
        return scores_table(records)
    if name == "stl-6":
        ranks = scores_table(records, "equivariance").query("predictor == 'φ'")
        return ranks.assign(
            model=ranks["model"] + ", " + ranks["family"].replace("colour", "color")
        )
    probes = scores_table(records, "prediction")
    if name in ("stl-5", "stl-7"):
        probes["type"] *= 100
    if name == "stl-5":
        return probes
    transfer = transfer_table(records)
    if name == "stl-7":
        columns = {"in-domain": "in_domain", "mean": "out_domain", "all": "mse"}
        return transfer.merge(probes, on=["model", "seed"]).rename(columns=columns)
    own = "accuracy" if name == "stl-3" else records[0]["data"]["name"]
    return transfer.rename(columns={"in-domain": own, "mean": "Mean"}).rename(columns=paper_name)
