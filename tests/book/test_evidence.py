"""Whose records a chapter shows, and a reader's own version of a paper's table."""

import json

import papermill
import pytest

from stlbook import evidence
from stlbook.evidence import Evidence, show_verdicts
from stlbook.experiments import job_for
from stlbook.tables import as_in_the_paper
from stlkit.errors import InputError
from stlkit.results import load_records, paper_table
from stlkit.training.trainer import seconds_left


@pytest.fixture
def shown(monkeypatch):
    texts = []

    def keep(output, raw=False):
        texts.append(output["text/plain"] if raw else output.to_string())

    monkeypatch.setattr(evidence, "display", keep)
    return texts


def copy_as_yours(folder, labels, profile="colab", **probe):
    for number, record in enumerate(r for r in load_records("stl") if r["label"] in labels):
        record["settings"]["profile"] = profile
        record["metrics"]["prediction"].update(probe if record["label"] == "STL" else {})
        (folder / f"{profile}-{number}.json").write_text(json.dumps(record))


def test_a_folder_with_some_records_gives_yours_there_and_ours_elsewhere(tmp_path, shown):
    copy_as_yours(tmp_path, ["STL", "SimCLR"], type=0.25)
    source = Evidence(str(tmp_path), "quick")
    found = source.of("stl-5", "prediction")
    assert found.is_yours and found.among(["SIE", "STL"]) == ["STL"] and "Your records" in shown[0]
    show_verdicts("STL", "Table 5", found)
    assert "type_accuracy" in shown[2] and "25.00" in shown[2]
    assert "25.0 ± 0.0 against 68.6 ± 2.0; does not hold" in shown[-1].replace("\xa0", " ")
    show_verdicts("STL", "Table 5, other methods", found)
    assert "AugSelf's and EquiMod's: –; not run" in shown[-1]

    assert not source.of("stl-7", need=["only equivariance"]).is_yours
    assert "since your folder lacks these" in shown[-1] and "stlkit reproduce stl-7" in shown[-1]


def test_a_figure_is_credited_to_every_experiment_that_it_draws_on(shown):
    Evidence("", "quick").of("stl-group", models=["STL, group", "STL, with the branch"])
    assert shown[0].endswith("stlkit reproduce stl-group; stlkit reproduce stl-branch")


def test_records_of_two_profiles_are_never_mixed_and_a_missing_folder_is_named(tmp_path, shown):
    copy_as_yours(tmp_path, ["STL"]), copy_as_yours(tmp_path, ["STL"], "paper")
    assert {r["settings"]["profile"] for r in Evidence(str(tmp_path), "paper").of("stl-5")} == {
        "paper"
    }
    with pytest.raises(InputError, match="which one figure would mix"):
        Evidence(str(tmp_path), "quick").of("stl-5")
    with pytest.raises(InputError, match="which is no folder"):
        Evidence(str(tmp_path / "typo"), "quick").of("stl-5")


def test_by_default_a_table_is_the_papers_rows_on_the_papers_set(tmp_path):
    def runs(name, **choices):
        job = job_for(name, "colab", None, tmp_path, **choices)
        return job.data, sorted((model.label, model.seed) for model in job.experiment.models)

    assert runs("stl-5") == ("stl10", [(m, 0) for m in sorted(paper_table("stl-5")["method"])])
    assert runs("abcd-2")[0] == "smallnorb" and len(runs("abcd-2", seeds=[3, 4])[1]) == 8
    assert len(runs("stl-5", every=True)[1]) == 24


@pytest.mark.parametrize("data, width", [("cars3d", 64), ("smallnorb", 4)])
def test_on_a_cpu_the_rivals_get_the_encoder_and_the_width_that_abcd_gets(tmp_path, data, width):
    job = job_for("abcd-5", "cpu", data, tmp_path, only=["ABCD", "ML-VAE", "DrNet"])
    settings = map(job.settings, job.experiment.models)
    assert {(each.encoder, each.content_width) for each in settings} == {("small", width)}


@pytest.mark.parametrize(
    "name", ["stl-5", "stl-6", "stl-7", "stl-8", "stl-9", "stl-11", "abcd-2", "abcd-5"]
)
def test_a_table_has_the_papers_rows_and_columns(name, shown):
    ours, printed = as_in_the_paper(name, Evidence("", "cpu").of(name, on="_")).values()
    assert set(printed.index) <= set(ours.index)
    assert len(ours.columns.intersection(printed.columns)) >= min(5, len(printed.columns))


def test_one_call_takes_a_chapter_from_nothing_to_the_readers_own_study(root, tmp_path):
    parameters = {"profile": "smoke", "reproduce": True}
    path = root / "notebooks" / "10_autoencoder_invariance.ipynb"
    text = json.dumps(
        papermill.execute_notebook(path, None, parameters, cwd=tmp_path, progress_bar=False)
    )
    assert "Your records (3 runs on toy_trucks, profile smoke)" in text
    assert "The verdicts from your records" in text
    assert "The book's records" not in text


def test_the_forecast_counts_only_the_steps_that_are_left(smoke, photos, tmp_path):
    keywords = {"profile": "smoke", "steps": 3, "out": tmp_path}
    assert seconds_left("stl", photos, **keywords) > 0 and not list(tmp_path.iterdir())
    smoke(**keywords)
    assert seconds_left("stl", photos, **keywords) == 0
