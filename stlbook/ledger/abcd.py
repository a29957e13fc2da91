"""The ABCD paper's claims."""

from dataclasses import replace
from functools import partial

import pandas as pd

from stlbook.ledger.rule import (
    NOT_RUN,
    UNCLEAR,
    UNLIKE,
    Measured,
    Row,
    Section,
    exceeds,
    largest_deviation,
    named,
    of_experiment,
    scale_of,
    values_of,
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
from stlkit.results import paper_table, scores_table
from stlkit.results.paired import Records

_RIVALS = ["LORD", "DrNet", "ML-VAE"]
_THE_RIVALS = "methods that redraw images"
_BY_THE_RESNET = ", ranked at 32 px under a ResNet's distance"
_EQUAL = "Tables 3 to 5, on equal terms"
_PRETRAINED = "ResNet-18, 64 px"
_CHANCE_OF_RHO = 12**-0.5  # the deviation of Spearman's ρ between unrelated orders of 13
_IN_WORDS = {_PRETRAINED: "ABCD", "SimSiam positives": "SimSiam's positives"}
_RHO = "Rank correlation (Spearman's ρ)"
_MEASURES = {  # the paper's column, what it is, and whether more is better
    "domain": ("domain_accuracy", "Domain accuracy: how often a probe names the object", -1),
    "factors": ("factor_accuracy", "Content accuracy: how often a probe names the pose", 1),
    "top1": ("top1", "Top-1: how often the nearest picture has the same pose", 1),
}


def _by_data(records: Records, *labels: str) -> dict[str, Records]:
    """The runs on each set that has ABCD and one of those models, at ABCD's profile."""
    found = {}
    for abcd in (r for r in of_experiment(records, "abcd") if r["label"] == "ABCD"):
        same = [r for r in of_experiment(records, "abcd") if _setting(r) == _setting(abcd)]
        if any(record["label"] in labels for record in same):
            found[abcd["data"]["name"]] = [abcd, *(r for r in same if r is not abcd)]
    return found


def _setting(record: dict) -> tuple[str, str]:
    return record["data"]["name"], record["settings"]["profile"]


def _measured(runs: Records, column: str) -> Measured:
    _, measure, sign = _MEASURES[column]
    values = values_of(runs, "scores", column)
    return Measured(values, 3, scale_of(runs[0]), sign, measure, _IN_WORDS)


def _ablations(records: Records) -> list[Row]:
    claims = [
        ("contrasting a picture only with others of the same object hides the object", "domain"),
        ("matching a picture with its transformed copy aligns poses across objects", "factors"),
        ("ABCD's choice of positives hides the object better than SimSiam's", "domain"),
    ]
    rivals, found = ["random negatives", "no positives", "SimSiam positives"], []
    printed, sets = paper_table("abcd-2").set_index("variant"), _by_data(records, *rivals)
    for name, runs in sets.items():
        for place, ((claim, column), rival) in enumerate(zip(claims, rivals), 1):
            its = printed[_MEASURES[column][0]]
            figures = its["C-Invariant Only"], its[ROWS["abcd-2"][rival]]
            main = place if place < 3 and name == min(sets, key=paper_set) else 0
            row = _measured(runs, column).beats(
                "Table 2", f"On {_title(name)}, {claim}", "ABCD", [rival], figures, main=main
            )
            aside = "; the paper's figures are on SmallNORB"
            if paper_set(name) == "SmallNORB":
                aside = f", with a code of {runs[0]['settings']['content_width']} numbers"
            found.append(replace(row, scale=row.scale + aside))
    return found


def _title(name: str) -> str:
    return paper_set(name) if paper_set(name).lower() in name.lower() else name


def _against_rivals(source: str, claims: dict[str, str], records: Records) -> list[Row]:
    """A verdict needs a rival with ABCD's encoder and image size."""
    found, tables = [], paper_table("abcd-3").merge(paper_table("abcd-5"), how="left")
    for name, runs in _by_data(records, *_RIVALS).items():
        printed = tables[tables["dataset"] == paper_set(name)].set_index("method")
        network = {r["label"]: (r["settings"]["encoder"], r["settings"]["size"]) for r in runs}
        for model in (label for label in ("ABCD", _PRETRAINED) if label in network):
            alike = [rival for rival in _RIVALS if network.get(rival) == network[model]]
            start = "With the same encoder" if alike else "With another encoder than theirs"
            for column, claim in claims.items():
                its, (_, _, sign) = printed[_MEASURES[column][0]], _MEASURES[column]
                figures = its["ABCD"], sign * (sign * its[alike or _RIVALS]).max()
                text = f"{start}, on {_title(name)}, ABCD {claim} better than {_THE_RIVALS}"
                row = _measured(runs, column).beats(source, text, model, alike or _RIVALS, figures)
                own = next(record for record in runs if record["label"] == model)
                row = replace(row, scale=f"{own['settings']['encoder']} encoder, {scale_of(own)}")
                found.append(
                    row if alike or row.verdict == NOT_RUN else replace(row, verdict=UNLIKE)
                )
    return found


def _equal_terms(records: Records) -> list[Row]:
    """Both "best" and "faster", from one curve of retrieval against time for each method."""
    every = sorted(of_experiment(records, "abcd-rivals"), key=lambda record: record["seconds"])
    usual = [r for r in of_experiment(records, "abcd") if r["label"] == "ABCD"]
    found: list[Row] = []
    for setting in sorted({_setting(record) for record in every}):
        runs = [record for record in every if _setting(record) == setting]
        longest = {r["label"].partition(" × ")[0]: r for r in runs}
        if "ABCD" not in longest or len(longest) == 1:
            continue
        seeded = [record for record in usual if _setting(record) == setting]
        rows = [*_best_of(longest, seeded), _fastest_of(runs, longest["ABCD"])]
        minutes = ", ".join(f"{name} {r['seconds'] / 60:.0f}" for name, r in longest.items())
        widths = ", ".join(str(r["settings"]["content_width"]) for r in longest.values())
        scale = f"One run each on {setting[0]}. Minutes: {minutes}. Their codes' widths: {widths}"
        found += [replace(row, scale=scale, main=0 if found else row.main) for row in rows]
    return found


def _best_of(runs: dict[str, dict], seeded: Records) -> list[Row]:
    """The `seeded` runs lend their spread."""
    found, title = [], _title(runs["ABCD"]["data"]["name"])
    for column, aim in (_RETRIEVED | {"domain": _PROBED["domain"]}).items():
        claim = f"On {title}, with the same encoder and similar time, ABCD {aim} better than "
        measured = replace(
            _measured([record | {"label": name} for name, record in runs.items()], column),
            spread=largest_deviation(values_of(seeded, "scores", column)),
        )
        main = 4 if column == "top1" else 0
        found.append(measured.beats(_EQUAL, claim + _THE_RIVALS, "ABCD", _RIVALS, main=main))
    return found


def _fastest_of(runs: Records, abcd: dict) -> Row:
    top1 = abcd["metrics"]["scores"]["top1"]
    rivals = (r for r in runs if r["settings"]["method"] != "abcd")
    first = next((r for r in rivals if r["metrics"]["scores"]["top1"] >= top1), None)
    figure, verdict = "no rival reaches it", UNCLEAR
    if first:
        own = (r for r in runs if r["settings"]["method"] == "abcd")
        pace = pd.Series([r["seconds"] / r["settings"]["steps"] for r in own])  # the clock's noise
        ratio = first["seconds"] / abcd["seconds"]
        spread = ratio * 2**0.5 * pace.std() / pace.mean()
        figure, verdict = exceeds([ratio], 10**0.5, 1, spread=spread)
    claim = f"On {_title(abcd['data']['name'])}, with the same encoder, "
    claim += "ABCD learns to retrieve an order of magnitude faster"
    measure = named(
        "The first rival's time to equal it, divided by ABCD's, which should exceed 3.2"
    )
    return Row(_EQUAL, claim, "no number", figure, "", verdict, measure, main=5)


def _other_sets(records: Records) -> list[Row]:
    done = {paper_set(r["data"]["name"]) for r in records if r["settings"].get("method") == "lord"}
    source, scale = "Tables 3 to 5, on other sets", "Needs the rivals' records on that set"
    return [
        Row(source, f"ABCD also leads on {name}", "see the paper", "–", scale, NOT_RUN)
        for name in ("SmallNORB", "CelebA")
        if name not in done
    ]


def _studies(records: Records) -> dict[str, dict]:
    """For each set, the autoencoder with the largest images."""
    found = [record for record in records if "invariance" in record["metrics"]]
    return {r["data"]["name"]: r for r in sorted(found, key=lambda r: r["settings"]["size"])}


def _of_studies(studies: list[dict]) -> str:
    sets = ", ".join(record["data"]["name"] for record in studies)
    size, distance = studies[0]["settings"]["size"], study_distance(studies[0])
    return f"One autoencoder at {size} px for each set ({sets}), under the {distance} distance"


def _three_choices(records: Records) -> list[Row]:
    if not (studies := list(_studies(records).values())):
        return []
    ranks = pd.DataFrame([study_of(record)["f_norm"].rank() for record in studies])
    printed, found = paper_table("abcd-1").set_axis(ranks.columns)["f_norm"].rank(), []
    for name in ("blur", "high_contrast", "high_saturation"):
        figure, verdict = exceeds(ranks[name].tolist(), 3.5, 1, sign=-1)
        claim = f"{name.replace('_', ' ').capitalize()} "
        claim += "is among the three transformations that autoencoders ignore most"
        measure = named("Its rank of 13, where 1 is the most ignored", -1)
        rank = f"{printed[name]:g}"
        found.append(Row("Table 1", claim, rank, figure, _of_studies(studies), verdict, measure))
    return found


def _orders(records: Records) -> list[Row]:
    by_table = {study_table(record): record for record in _studies(records).values()}
    found, measure = [], named(f"{_RHO} of our order with the paper's")
    for table, title in zip(STUDY_TABLES.values(), ("Cars3D", "Edges2Shoes", "CelebA")):
        claim = f"On {title}, the 13 transformations rank as in the paper's Table {table[-1]}"
        figure, verdict, scale = "–", NOT_RUN, "Needs a record on that set"
        if record := by_table.get(table):
            rho = study_of(record)["f_norm"].corr(printed_study(record)["f_norm"], "spearman")
            figure, verdict = exceeds([rho], 0, 2, spread=_CHANCE_OF_RHO)
            scale = _of_studies([record])
        found.append(Row("Tables 6 to 8", claim, "–", figure, scale, verdict, measure))
    return found


def _ends(records: Records) -> list[Row]:
    """The paper's central idea, tested with the two ends of an autoencoder's ranking."""
    comparisons = {
        ("most ignored", "least ignored"): "",
        ("most invariant positives", "least invariant positives"): _BY_THE_RESNET,
        ("most invariant positives", "least invariant, no crop"): f"{_BY_THE_RESNET}, crops aside",
    }
    found = []
    for column, aim in {"top1": "matches poses", "domain": "hides the object"}.items():
        for (most, least), aside in comparisons.items():
            claim = f"ABCD {aim} better with positives that an autoencoder ignores most than with "
            claim += f"those that it ignores least{aside}"
            main = 3 if column == "top1" and not aside else 0
            if runs := [r for r in of_experiment(records, "abcd") if r["label"] in (most, least)]:
                found.append(_measured(runs, column).beats("§4", claim, most, [least], main=main))
    return found


def _singles(records: Records) -> list[Row]:
    """The same idea, with each transformation as ABCD's only positive."""
    runs = [r for r in of_experiment(records, "abcd") if r["label"].startswith("only ")]
    if not runs or not (study := _studies(records).get(runs[0]["data"]["name"])):
        return []
    scores = scores_table(runs).set_axis([r["settings"]["transformations"][0] for r in runs])
    scale, found = f"One run for each of {len(runs)} transformations, {scale_of(runs[0])}", []
    for column, aim in {"top1": "matches poses", "domain": "hides the object"}.items():
        rho = study_of(study)["f_norm"].corr(-_MEASURES[column][2] * scores[column], "spearman")
        figure, verdict = exceeds([rho], 0, 2, spread=(len(runs) - 1) ** -0.5)
        claim = f"The more an autoencoder ignores its only positive, the better ABCD {aim}"
        found.append(Row("§4, one by one", claim, "no number", figure, scale, verdict, named(_RHO)))
    return found


def _time(records: Records) -> list[Row]:
    hours = paper_table("abcd-4").query("dataset == 'Cars3D'").set_index("stage")["hours"]
    printed, found = f"{hours['end_of_stage2'] / hours['total']:.1f}", []
    claim = "With the same encoder, an epoch of ABCD is an order of magnitude faster than LORD's"
    measure = named("LORD's time divided by ABCD's, which should exceed √10 ≈ 3.2")
    for record in of_experiment(records, "abcd-4"):
        seconds = pd.DataFrame(record["metrics"]["seconds an epoch"])
        ratios = (seconds["LORD, stage 1"] + seconds["LORD, stage 2"]) / seconds["ABCD"]
        ours, verdict = exceeds(ratios.tolist(), 10**0.5, 1)
        scale = f"At {record['settings']['profile']} on {record['hardware']}, over rounds of timing"
        found.append(Row("Table 4", claim, printed, ours, scale, verdict, measure))
    return found


def _translation(records: Records) -> list[Row]:
    if not (runs := [r for r in of_experiment(records, "abcd") if r["label"] == "generator"]):
        return []
    errors = scores_table(runs, "translation")
    ours, verdict = exceeds((errors["swapped"] / errors["domain mean"]).tolist(), 1, 2, sign=-1)
    claim = "From ABCD's code, a generator can draw one object in the pose of another"
    measure = named("Its pixel error, divided by that of the object's average picture", -1)
    return [Row("Fig. 2", claim, "no number", ours, scale_of(runs[0]), verdict, measure)]


_PROBED = {"domain": "hides the object", "factors": "keeps the pose"}
_RETRIEVED = {"top1": "finds another object in the same pose"}
SECTIONS = {
    "Table 1": Section("abcd-1", _three_choices),
    "Tables 6 to 8": Section("abcd-1", _orders),
    "§4": Section("abcd-ends", _ends),
    "§4, one by one": Section("abcd-singles", _singles),
    "Table 2": Section("abcd-2", _ablations),
    "Table 3": Section("abcd-3", partial(_against_rivals, "Table 3", _PROBED)),
    "Table 4": Section("abcd-4", _time),
    "Table 5 and Fig. 3": Section(
        "abcd-5", partial(_against_rivals, "Table 5 and Fig. 3", _RETRIEVED)
    ),
    _EQUAL: Section("abcd-rivals", _equal_terms),
    "Fig. 2": Section("abcd-fig2", _translation),
    "Tables 3 to 5, on other sets": Section("abcd-3 --data SET", _other_sets),
}
