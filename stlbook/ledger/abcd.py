"""The ABCD paper's claims."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from stlbook.ledger.rule import (
    NOT_RUN,
    UNLIKE,
    Measured,
    Row,
    Section,
    exceeds,
    named,
    of_experiment,
    scale_of,
    summary,
    values_of,
    verdict,
)
from stlbook.tables import (
    ROWS,
    STUDY_TABLES,
    paper_set,
    printed_study,
    study_distance,
    study_of,
    study_table,
)
from stlkit.evaluation import rank_agreement
from stlkit.results import paper_table, scores_table
from stlkit.results.paired import Records

_RIVALS = ["LORD", "DrNet", "ML-VAE"]
_CHANCE_OF_RHO = 12**-0.5  # the deviation of Spearman's ρ between unrelated orders of 13
_IN_WORDS = {"SimSiam positives": "SimSiam's positives"}
_MEASURES = {  # the paper's column, what it is, and whether more is better
    "domain": ("domain_accuracy", "Domain accuracy: how often a probe names the object", -1),
    "factors": ("factor_accuracy", "Content accuracy: how often a probe names the pose", 1),
    "top1": ("top1", "Top-1: how often the nearest picture has the same pose", 1),
}


def _by_data(records: Records, *labels: str) -> list[Records]:
    """The runs on each set that has ABCD and one of those models, at ABCD's profile.

    ABCD's run comes first in each, and Cars3D first among them.
    """
    found = {}
    for abcd in (r for r in of_experiment(records, "abcd") if r["label"] == "ABCD"):
        same = [r for r in of_experiment(records, "abcd") if _setting(r) == _setting(abcd)]
        if any(record["label"] in labels for record in same):
            found[abcd["data"]["name"]] = [abcd, *(r for r in same if r is not abcd)]
    return [found[name] for name in sorted(found, key=paper_set)]


def _setting(record: dict) -> tuple[str, str]:
    return record["data"]["name"], record["settings"]["profile"]


def _title(runs: Records) -> str:
    name = runs[0]["data"]["name"]
    return paper_set(name) if paper_set(name).lower() in name.lower() else name


def _measured(runs: Records, column: str) -> Measured:
    _, measure, sign = _MEASURES[column]
    values = values_of(runs, "scores", column)
    return Measured(values, 3, scale_of(runs[0]), sign, measure, _IN_WORDS)


def _without_training(runs: Records, column: str) -> tuple[str, ...]:
    """The best of the features that need no training, or for a probe the untrained network."""
    if not (values := values_of(runs, "baselines", column)):
        return _measured(runs, column).figure_of("untrained", "no training")
    best = max(values, key=lambda name: np.mean(values[name]))
    return best, summary(values[best], 3)


def _ablations(records: Records) -> list[Row]:
    """The paper makes them on SmallNORB, where our small ABCD does not learn the pose at all."""
    claims = [
        ("Contrasting a picture only with others of the same object hides the object", "domain"),
        ("Matching a picture with its transformed copy aligns poses across objects", "factors"),
        ("ABCD's choice of positives hides the object better than SimSiam's", "domain"),
    ]
    rivals = ["random negatives", "no positives", "SimSiam positives"]
    if not (sets := _by_data(records, *rivals)):
        return []
    printed, found = paper_table("abcd-2").set_index("variant"), []
    for (claim, column), rival, main in zip(claims, rivals, (1, 2, 0)):
        its = printed[_MEASURES[column][0]]
        figures = its["C-Invariant Only"], its[ROWS["abcd-2"][rival]]
        row, *others = (
            _measured(runs, column).beats("Table 2", claim, "ABCD", [rival], figures, main=main)
            for runs in sets
        )
        row = row.noting("The paper's figures are on SmallNORB")
        for runs, other in zip(sets[1:], others):
            row = row.noting(f"On {_title(runs)} we have {other.ours}: {other.verdict}")
        found.append(replace(row, baseline=_without_training(sets[0], column)))
    return found


def _against_rivals(source: str, claims: dict[str, str], records: Records) -> list[Row]:
    """A verdict needs a rival with ABCD's encoder and image size."""
    found, tables = [], paper_table("abcd-3").merge(paper_table("abcd-5"), how="left")
    for runs in _by_data(records, *_RIVALS):
        printed = tables[tables["dataset"] == paper_set(_title(runs))].set_index("method")
        network = {r["label"]: (r["settings"]["encoder"], r["settings"]["size"]) for r in runs}
        alike = [rival for rival in _RIVALS if network.get(rival) == network["ABCD"]]
        for column, aim in claims.items():
            its, sign = printed[_MEASURES[column][0]], _MEASURES[column][2]
            figures = its["ABCD"], sign * (sign * its[alike or _RIVALS]).max()
            claim = f"On {_title(runs)}, ABCD {aim} better than methods that redraw images"
            row = _measured(runs, column).beats(source, claim, "ABCD", alike or _RIVALS, figures)
            row = replace(row, baseline=_without_training(runs, column))
            if column == "top1":
                row = replace(row, main=4).noting(_with_a_crop(runs))
            found.append(row if alike else replace(row, verdict=UNLIKE))
    return found


def _with_a_crop(runs: Records) -> str:
    if figure := _measured(runs, "top1").figure_of("ABCD with crop", ""):
        return (
            f"With a crop among its positives, as in its authors' later code, ABCD has {figure[1]}"
        )
    return ""


def _on_smallnorb(records: Records) -> list[Row]:
    """The paper does not say among which pictures a query searches, and that decides its figure."""
    runs = [r for r in of_experiment(records, "abcd") if paper_set(_title([r])) == "SmallNORB"]
    own = [r for r in runs if r["label"] == "ABCD" and "one gallery" in r["metrics"]]
    if not own:
        return []
    printed = paper_table("abcd-5").query("dataset == 'SmallNORB' and method == 'ABCD'")["top1"]
    claim = "On SmallNORB, ABCD finds another object in the same pose and light"
    ours = summary(values_of(own, "scores", "top1")["ABCD"], 3)
    at_once = summary([record["metrics"]["one gallery"] for record in own], 3)
    scale = f"{scale_of(own[0])}. Searching all other toys at once, it has {at_once}"
    measure = named(_MEASURES["top1"][1])
    return [Row(_SMALLNORB, claim, f"{printed.item():g}", ours, scale, UNLIKE, measure)]


def _other_sets(records: Records) -> list[Row]:
    done = {paper_set(r["data"]["name"]) for r in records if r["settings"].get("method") == "lord"}
    source, scale = "Tables 3 to 5, on other sets", "Needs the rivals' records on that set"
    return [
        Row(source, f"ABCD also leads its rivals on {name}", "see the paper", "–", scale, NOT_RUN)
        for name in ("SmallNORB", "CelebA")
        if name not in done
    ]


def _studies(records: Records) -> dict[str, Records]:
    """For each set, the autoencoders of the usual length and width."""
    found: dict[str, Records] = {}
    for record in records:
        is_usual = record.get("label", "autoencoder") == "autoencoder"  # a label is optional
        if is_usual and "invariance" in record["metrics"]:
            found.setdefault(record["data"]["name"], []).append(record)
    return found


def _ranking(runs: Records) -> pd.Series:
    return pd.concat([study_of(record)["f_norm"] for record in runs], axis=1).mean(axis=1)


def _of_studies(runs: Records) -> str:
    return f"{scale_of(runs[0])}, under the {study_distance(runs[0])} distance"


def _three_choices(records: Records) -> list[Row]:
    if not (studies := _studies(records)):
        return []
    ranks = pd.DataFrame({name: _ranking(runs).rank() for name, runs in studies.items()})
    printed, found = paper_table("abcd-1").set_axis(ranks.index)["f_norm"].rank(), []
    for name in ("blur", "high_contrast", "high_saturation"):
        figure, judged = exceeds(ranks.loc[name].tolist(), 3.5, 1, sign=-1)
        claim = f"{name.replace('_', ' ').capitalize()} "
        claim += "is among the three transformations that autoencoders ignore most"
        measure = named("Its rank of 13, where 1 is the most ignored", -1)
        each = ", ".join(f"{rank:g} on {data}" for data, rank in ranks.loc[name].items())
        scale = f"The mean over the data sets of {each}"
        found.append(Row("Table 1", claim, f"{printed[name]:g}", figure, scale, judged, measure))
    return found


def _orders(records: Records) -> list[Row]:
    by_table = {study_table(runs[0]): runs for runs in _studies(records).values()}
    found, measure = [], named("Rank correlation (Spearman's ρ) of our order with the paper's")
    for table, title in zip(STUDY_TABLES.values(), ("Cars3D", "Edges2Shoes", "CelebA")):
        claim = f"On {title}, the 13 transformations rank as in the paper's Table {table[-1]}"
        figure, judged, scale = "–", NOT_RUN, "Needs a record on that set"
        if runs := by_table.get(table):
            rhos = [rank_agreement(study_of(r), printed_study(r))["f_norm"] for r in runs]
            # More seeds do not add transformations, so the error is that of 13 unrelated ranks.
            figure, judged = summary(rhos, 2), verdict(float(np.mean(rhos)), _CHANCE_OF_RHO)
            scale = _of_studies(runs)
        found.append(Row("Tables 6 to 8", claim, "–", figure, scale, judged, measure))
    return found


def _thesis(records: Records) -> list[Row]:
    """The paper's central idea, tested with the two ends of our autoencoders' ranking."""
    ends = [r for r in of_experiment(records, "abcd") if r["label"] == "most ignored"]
    if not ends:
        return []
    runs = [r for r in of_experiment(records, "abcd") if _setting(r) == _setting(ends[0])]
    scores = _measured(runs, "top1")
    claim = (
        "ABCD matches poses better with the positives that an autoencoder ignores most than with "
        "those that it ignores least"
    )
    row = scores.beats("§4", claim, "most ignored", ["least ignored"], main=3)
    if without := scores.figure_of("most ignored, without blur", ""):
        row = row.noting(f"Without blur, the other two most ignored have {without[1]}")
    return [replace(row, baseline=scores.figure_of("only crop", "a crop as the only positive"))]


def _time(records: Records) -> list[Row]:
    hours = paper_table("abcd-4").query("dataset == 'Cars3D'").set_index("stage")["hours"]
    printed, found = f"{hours['end_of_stage2'] / hours['total']:.1f}", []
    claim = (
        "An epoch of ABCD is an order of magnitude faster than one of LORD, which redraws images"
    )
    measure = named("LORD's time divided by ABCD's, which should exceed √10 ≈ 3.2")
    for record in of_experiment(records, "abcd-4"):
        seconds = pd.DataFrame(record["metrics"]["seconds an epoch"])
        ratios = (seconds["LORD, stage 1"] + seconds["LORD, stage 2"]) / seconds["ABCD"]
        ours, judged = exceeds(ratios.tolist(), 10**0.5, 1)
        scale = f"At {record['settings']['profile']} on {record['hardware']}, over rounds of timing"
        cheapest = summary((seconds["ML-VAE"] / seconds["ABCD"]).tolist(), 1)
        row = Row("Table 4", claim, printed, ours, scale, judged, measure, main=5)
        found.append(row.noting(f"For ML-VAE, which also redraws, the ratio is {cheapest}"))
    return found


def _translation(records: Records) -> list[Row]:
    if not (runs := [r for r in of_experiment(records, "abcd") if r["label"] == "generator"]):
        return []
    errors = scores_table(runs, "translation")
    ours, judged = exceeds((errors["swapped"] / errors["domain mean"]).tolist(), 1, 2, sign=-1)
    claim = "From ABCD's code, a generator can draw one object in the pose of another"
    measure = named("Its pixel error, divided by that of the object's average picture", -1)
    return [Row("Fig. 2", claim, "no number", ours, scale_of(runs[0]), judged, measure)]


_PROBED = {"domain": "hides the object", "factors": "keeps the pose"}
_RETRIEVED = {"top1": "finds another object in the same pose"}
_SMALLNORB = "Table 5, on SmallNORB"
SECTIONS = {
    "Table 1": Section("abcd-1", _three_choices),
    "Tables 6 to 8": Section("abcd-1", _orders),
    "§4": Section("abcd-ends", _thesis),
    "Table 2": Section("abcd-2", _ablations),
    "Table 3": Section("abcd-3", partial(_against_rivals, "Table 3", _PROBED)),
    "Table 4": Section("abcd-4", _time),
    "Table 5 and Fig. 3": Section(
        "abcd-5", partial(_against_rivals, "Table 5 and Fig. 3", _RETRIEVED)
    ),
    _SMALLNORB: Section("abcd-elevation", _on_smallnorb),
    "Fig. 2": Section("abcd-fig2", _translation),
    "Tables 3 to 5, on other sets": Section("abcd-3 --data SET", _other_sets),
}
