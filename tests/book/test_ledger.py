"""The rule behind the verdicts, and the figures that the README and the errata quote."""

import math
import re

import nbformat
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from stlbook.experiments import BENCHMARKS, EXPERIMENTS
from stlbook.ledger import (
    PAPERS,
    as_markdown,
    chapters_showing,
    gpu,
    in_full,
    in_words,
    judged,
    main_claims,
    rows_of,
)
from stlbook.ledger.rule import (
    FAILS,
    HOLDS,
    NOT_RUN,
    SMALL,
    UNCLEAR,
    UNLIKE,
    Measured,
    by_label,
    measured_transfer,
    standard_error,
    verdict,
)
from stlkit.results import load_records, paper_table, records_in, scores_table
from stlkit.results.paired import packed
from stlkit.support.storage import RECORDS


@pytest.mark.parametrize(
    "gap, error, printed, expected",
    [
        (3, 1, 5, HOLDS),
        (3, 1, 15, HOLDS),
        (3, 1, 16, SMALL),
        (1, 1, 5, UNCLEAR),
        (-3, 1, 0, FAILS),
        (0.1, 0.2, 5, FAILS),
        (0.1, 0.2, -5, UNCLEAR),
        (3, math.nan, 0, UNCLEAR),
    ],
)
def test_the_rule(gap, error, printed, expected):
    assert verdict(gap, error, printed) == expected


def test_a_lone_run_borrows_a_deviation_and_meets_the_best_rival():
    assert standard_error([1, 2, 3], [5]) == pytest.approx((1 / 3 + 1) ** 0.5)
    errors = Measured({"a": [1], "b": [9], "c": [2], "d": [7, 8, 9]}, 0, "", sign=-1)
    assert errors.beats("", "", "a", ["b"]).verdict == HOLDS
    row = errors.beats("", "", "a", ["b", "c"])
    assert (row.ours, row.verdict) == ("1 against 2 (c)", UNCLEAR)
    assert Measured({"a": [9], "b": [1]}, 0, "").beats("", "", "a", ["b"]).verdict == UNCLEAR


def probed(label, *counts):
    """A record for each seed, which got that many of 10,000 images of the set "other" right."""

    def row(name, count):
        return {"set": name, "accuracy": count / 1e4, "right": packed(np.arange(10_000) < count)}

    facts = {"label": label, "data": {"name": "own"}}
    return [
        {
            **facts,
            "settings": {"seed": s},
            "metrics": {"transfer": [row("own", 0), row("other", n)]},
        }
        for s, n in enumerate(counts)
    ]


def test_pairing_sees_a_steady_lead_under_the_spread_of_the_seeds():
    runs = by_label(probed("a", 4100, 5100, 6100) + probed("b", 4000, 5000, 6000))
    row = measured_transfer(runs, "Tiny").beats("", "", "a", ["b"])
    assert row.verdict == HOLDS
    assert row.scale == "Tiny. The paired gap over 3 seeds is +1.0, with a standard error of 0.1"
    assert measured_transfer(runs, "", in_domain=True).values == {"a": [0] * 3, "b": [0] * 3}


def test_a_lone_pair_of_probes_borrows_the_largest_deviation_or_stays_inconclusive():
    lone = probed("a", 6000) + probed("b", 5000)
    row = measured_transfer(by_label(lone), "").beats("", "", "a", ["b"])
    assert row.verdict == UNCLEAR and row.scale.endswith("one seed is +10.0")
    measured = measured_transfer(by_label(lone + probed("c", 4800, 5000, 5200)), "")
    assert measured.paired_lead("a", "b") == pytest.approx((10, (2 * 2**2 + 0.3**2) ** 0.5), 1e-3)


def all_rows():
    return [*map(rows_of, PAPERS), gpu.rows()]


def test_every_table_has_a_row_and_a_command_and_only_missing_data_is_not_run():
    for rows, tables in zip(all_rows(), ({*range(1, 10), 11}, {*range(1, 7)})):
        assert {int(n) for row in rows for n in re.findall(r"Tables? (\d+)", row.source)} == tables
        for row in rows:
            assert row.command.split()[0] in {*EXPERIMENTS, *BENCHMARKS}
            assert (row.verdict == NOT_RUN) == row.scale.startswith("Needs")
            assert "nan" not in row.ours


def test_models_with_different_encoders_get_no_verdict():
    records = [r for r in load_records("abcd") if r["label"] in ("ABCD", "ML-VAE")]
    assert UNLIKE not in {row.verdict for row in judged("ABCD", "Table 3", records)}
    for record in (r for r in records if r["label"] == "ML-VAE"):
        record["settings"]["encoder"] = "dcgan"
    assert {row.verdict for row in judged("ABCD", "Table 3", records)} == {UNLIKE}


def test_a_claim_has_one_row_and_none_is_green_where_the_paper_shows_the_opposite():
    for rows in map(rows_of, PAPERS):
        assert len({row.claim for row in rows}) == len(rows)
        for row in rows:
            if row.verdict == HOLDS and row.printed_by_model and "loses less" not in row.claim:
                ours, rival = (float(figure) for _, figure in row.printed_by_model)
                assert (ours > rival) == row.measure.endswith("↑")


def test_transfer_is_judged_from_the_longest_runs_or_else_from_a_readers_own():
    ours, _ = judged("STL", "Table 11", load_records("stl") + load_records("stl-scale"))
    yours, _ = judged("STL", "Table 11", load_records("stl"))
    assert ours.scale.startswith("16,000 steps") and ours.command == "stl-scale"
    assert yours.scale.startswith("1,000 steps") and yours.command == "stl-11"


def test_a_headline_names_the_strongest_baseline_that_was_tried():
    (row,) = judged("ABCD", "Table 5 and Fig. 3", load_records("abcd"))
    tried = scores_table(load_records("abcd"), "baselines").query("data == 'cars3d_64'")
    best = tried.loc[tried["top1"].idxmax()]
    assert row.baseline == (best["model"], f"{best['top1']:.3f}") and len(tried) == 7


def test_a_chapter_names_each_claim_with_its_verdict():
    text = in_words("STL", "Table 7")["text/plain"]
    assert "The equivariance loss alone transfers better than SimCLR: does not hold" in text


def test_every_record_belongs_to_an_experiment():
    known = {(e.records, model.label) for e in EXPERIMENTS.values() for model in e.models}
    labelled = {(r["experiment"], r["label"]) for r in records_in(RECORDS) if "label" in r}
    assert labelled <= known


def test_every_figure_is_named_and_no_claim_is_in_symbols():
    for row in (row for rows in all_rows() for row in rows):
        assert row.measure.endswith(("↑", "↓")) or not re.search(r"\d", row.printed + row.ours)
        assert len(row.ours_by_model) == 2 * (" against " in row.ours)
        assert len(row.printed_by_model) == 2 * (" against " in row.printed)
        assert not re.search(r"[_φ]|MRR|\bAP\b|-NN", row.claim + row.measure)


def test_a_figure_stands_beside_its_model_and_text_stays_text():
    errors = Measured({"a": [1], "<b>": [2], "c": [3]}, 0, "x\n\ny", -1, "Error", {"a": "A"})
    markup = in_full([errors.beats("", "<i>", "a", ["<b>", "c"], (4, 5))], "")
    cells = [cell.get_text().split() for cell in BeautifulSoup(markup, "html.parser")("td")]
    assert cells[0] == ["<i>.", "Error", "↓", "x", "y."] and "\n" not in markup
    assert cells[1:3] == [["A", "4", "best", "rival", "5"], ["A", "1", "<b>", "2"]]


def test_a_source_with_a_verdict_is_shown_in_exactly_one_chapter(root):
    counts = {source: len(names) for source, names in chapters_showing(root / "notebooks").items()}
    sources = {(p, row.source) for p in PAPERS for row in rows_of(p) if row.verdict != NOT_RUN}
    assert counts == dict.fromkeys(sources, 1)


def test_the_main_claims_come_first_and_a_row_links_to_the_chapter_that_calls_for_it(tmp_path):
    code = 'show_verdicts("STL", "Table 11")\n# show_verdicts("STL", "Table 5")'
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    nbformat.write(notebook, tmp_path / "07_transfer.ipynb")
    for markup, links in [(as_markdown(None, tmp_path), 2), (main_claims("STL", tmp_path), 1)]:
        page = BeautifulSoup(markup, "html.parser")
        expected = ("../notebooks/07_transfer.html#claims-stl-table-11", "Chapter\xa07")
        assert [(link["href"], link.get_text()) for link in page("a")] == [expected] * links
    assert "transfer to other data sets better than SimCLR's" in page.td.get_text()
    for paper in PAPERS:
        places = sorted(row.main for row in rows_of(paper) if row.main)
        assert places == list(range(1, len(places) + 1))


def test_the_readmes_findings_are_the_ledgers(root):
    def figures(text):
        return re.findall(r"\d+\.\d+", text)

    known = [
        (figures(f"{row.ours} {row.baseline[1:]}"), row.verdict)
        for rows in all_rows()
        for row in rows
    ]
    section = (root / "README.md").read_text(encoding="utf-8").split("## What reproduces")[1]
    _, _, *table = re.findall(r"^\|(.*)\|$", section.split("\n## ")[0], re.M)
    assert len(table) >= 4
    for line in table:
        _, _, *numbers, judged_as = line.split("|")
        assert (figures(" ".join(numbers)), judged_as.strip()) in known


def test_the_errata_follow_from_the_tables():
    times = paper_table("stl-1").set_index("method")["time_s"]
    assert round(times["EquiMod"] / times["SimCLR"], 2) == 1.04
    table = paper_table("stl-2").pivot(index="method", columns="dataset", values="accuracy")
    sets = table.drop(columns="Mean")
    wins = [
        (sets.drop(out).idxmax() == "STL").sum()
        for out in (["STL+AugMix", "SimCLR+AugMix"], "STL+AugMix")
    ]
    assert wins == [7, 5]
    lead = sets.loc["STL+AugMix"] - sets.drop("STL+AugMix").max()
    assert lead["SUN397"] < 0 == lead["CIFAR100"]

    first, *others = (paper_table(f"abcd-{n}").set_index("transformation") for n in (1, 6, 7, 8))
    chosen = first.rank().iloc[[12, 10, 11]]
    assert chosen.T.to_numpy().tolist() == [[1, 2, 4], [5, 3, 1]]
    mean = pd.DataFrame(sum(each.to_numpy() for each in others) / 3, first.index, first.columns)
    off = (first - mean).abs() > 0.001
    assert off.sum().tolist() == [0, 2] and off["f_unnorm"].iloc[[5, 6]].all()
