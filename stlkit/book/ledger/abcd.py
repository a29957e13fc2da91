"""The ABCD paper's claims."""

from dataclasses import replace

import pandas as pd

from stlkit.book.ledger.rule import NOT_RUN, Measured, Row, exceeds, scale_of
from stlkit.results import load_records, paper_table, scores_table

_RIVALS = ["LORD", "DrNet", "ML-VAE"]
_WITH_THE_PAPERS_ENCODER = "ResNet-18, 64 px"
_CHANCE_OF_RHO = 12**-0.5  # the deviation of Spearman's ρ between unrelated orders of 13


def rows() -> list[Row]:
    records = [record for record in load_records("abcd") if record["data"]["name"] == "cars3d_64"]
    singles = [record for record in records if record["label"].startswith("only ")]
    scores = scores_table([record for record in records if record not in singles])
    by_label = {record["label"]: record for record in records}
    scale = scale_of(next(record for record in records if record["label"] == "ABCD"))

    def measured(column: str, command: str, sign: int = 1) -> Measured:
        values = scores.groupby("model")[column].agg(list).to_dict()
        return Measured({str(name): each for name, each in values.items()}, 3, scale, command, sign)

    car, pose, top1 = (
        measured("domain", "abcd-2", -1),
        measured("factors", "abcd-2"),
        measured("top1", "abcd-5"),
    )
    ablated = paper_table("abcd-2").set_index("variant")

    def ablation(of: Measured, claim: str, rival: str, variant: str, column: str) -> Row:
        printed = ablated[column]["C-Invariant Only"], ablated[column][variant]
        return of.beats("Table 2", claim, "ABCD", [rival], printed)

    p = (
        paper_table("abcd-3")
        .merge(paper_table("abcd-5"))
        .query("dataset == 'Cars3D'")
        .set_index("method")
    )

    def against_rivals(of: Measured, source: str, claim: str, column: str) -> Row:
        printed = p[column]["ABCD"], of.sign * (of.sign * p[column][_RIVALS]).max()
        row = of.beats(source, claim, _WITH_THE_PAPERS_ENCODER, _RIVALS, printed)
        return replace(row, scale=_scale_of_the_comparison(by_label), command="abcd-resnet")

    return [
        *_study(),
        *_positives([record for record in singles if record["settings"]["profile"] == "quick"]),
        ablation(
            car,
            "Negatives from the domain are what disentangles: domain accuracy",
            "random negatives",
            "Negatives From Random Classes",
            "domain_accuracy",
        ),
        ablation(
            pose,
            "The positives are what aligns: content accuracy",
            "no positives",
            "No Positive Pairs",
            "factor_accuracy",
        ),
        ablation(
            car,
            "SimSiam's positives leak more of the domain",
            "SimSiam positives",
            "SimSiam Transformations",
            "domain_accuracy",
        ),
        against_rivals(car, "Table 3", "ABCD hides the domain best", "domain_accuracy"),
        against_rivals(pose, "Table 3", "ABCD keeps the content best", "factor_accuracy"),
        _time(),
        against_rivals(top1, "Table 5 and Fig. 3", "ABCD retrieves best: top-1", "top1"),
        _translation(records, scale),
        Row(
            "Tables 3 to 5, Figs. 2 and 3",
            "The same on SmallNORB and CelebA",
            "see the paper",
            "–",
            "Needs those sets",
            "abcd-3 --data smallnorb",
            NOT_RUN,
        ),
    ]


def _scale_of_the_comparison(by_label: dict[str, dict]) -> str:
    labels = [_WITH_THE_PAPERS_ENCODER, *_RIVALS]
    ours, *theirs = (round(by_label[label]["seconds"] / 60) for label in labels)
    rivals = ", ".join(f"{name} {minutes}" for name, minutes in zip(_RIVALS, theirs))
    return (
        f"One seed. The paper's ImageNet ResNet-18, {scale_of(by_label[labels[0]])}, in {ours} "
        f"core-minutes; the rivals (abcd-5) are small, at 32 px, and had {rivals}"
    )


def _positives(singles: list[dict]) -> list[Row]:
    """The paper's central idea, tested with each transformation as ABCD's only positive."""
    (study,) = (r["metrics"] for r in load_records("abcd-1") if r["data"]["name"] == "cars3d_64")
    ignored = -pd.Series(study["invariance"]["resnet18"]["f_norm"], study["transformations"])
    names = [record["settings"]["transformations"][0] for record in singles]
    scores = scores_table(singles).set_axis(names)
    scale = f"One run for each of {len(singles)} transformations, {scale_of(singles[0])}"
    found = []
    for column, sign, benefit in [("top1", 1, "retrieves"), ("domain", -1, "hides the domain")]:
        rho = ignored.corr(sign * scores[column], "spearman")
        figure, verdict = exceeds([rho], 0, 2, spread=_CHANCE_OF_RHO)
        claim = (
            f"The more an autoencoder ignores a positive, the better ABCD {benefit}: Spearman's ρ"
        )
        command = "abcd-singles --profile quick --data cars3d"
        found.append(Row("§4", claim, "no number", figure, scale, command, verdict))
    return found


def _study() -> list[Row]:
    records = {record["data"]["name"]: record["metrics"] for record in load_records("abcd-1")}
    names = next(iter(records.values()))["transformations"]
    columns = {
        name: metrics["invariance"]["resnet18"]["f_norm"] for name, metrics in records.items()
    }
    ours, found = pd.DataFrame(columns, names, dtype=float), []
    printed = paper_table("abcd-1").set_axis(names)["f_norm"].rank()
    scale = f"One autoencoder on each of {', '.join(records)}"
    for name in ("blur", "high_contrast", "high_saturation"):
        figure, verdict = exceeds(ours.rank().loc[name].tolist(), 3.5, 1, sign=-1)
        claim = f"{name.replace('_', ' ').capitalize()} "
        claim += "is among the three that autoencoders ignore most: its rank of 13"
        found.append(Row("Table 1", claim, f"{printed[name]:g}", figure, scale, "abcd-1", verdict))
    for table, name in {6: "cars3d_64", 7: "edges2shoes_subset"}.items():
        rho = ours[name].corr(paper_table(f"abcd-{table}").set_axis(names)["f_norm"], "spearman")
        figure, verdict = exceeds([rho], 0, 2, spread=_CHANCE_OF_RHO)
        claim = "The whole order by f_norm: Spearman's ρ with the paper's"
        found.append(
            Row(
                f"Table {table}",
                claim,
                "–",
                figure,
                f"One autoencoder on {name}",
                "abcd-1",
                verdict,
            )
        )
    return [
        *found,
        Row(
            "Table 8",
            "The same on CelebA",
            "–",
            "–",
            "Needs that set",
            "abcd-1 --data celeba",
            NOT_RUN,
        ),
    ]


def _time() -> Row:
    (record,) = load_records("abcd-4")
    seconds = pd.DataFrame(record["metrics"]["seconds an epoch"])
    ratios = (seconds["LORD, stage 1"] + seconds["LORD, stage 2"]) / seconds["ABCD"]
    ours, verdict = exceeds(ratios.tolist(), 10**0.5, 1)
    hours = paper_table("abcd-4").query("dataset == 'Cars3D'").set_index("stage")["hours"]
    claim = "ABCD is an order of magnitude faster than LORD: a ratio above √10"
    printed = f"{hours['end_of_stage2'] / hours['total']:.1f}"
    return Row(
        "Table 4", claim, printed, ours, "Small networks on a CPU, over rounds", "abcd-4", verdict
    )


def _translation(records: list[dict], scale: str) -> Row:
    (errors,) = (r["metrics"]["translation"] for r in records if r["label"] == "generator")
    _, translated, average = errors.values()
    ours, verdict = exceeds([translated / average], 1, 2, sign=-1)
    claim = "A generator translates with ABCD's code: its error, over that of the car's average"
    return Row("Fig. 2", claim, "no number", ours, scale, "abcd-fig2", verdict)
