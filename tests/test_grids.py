"""`stlkit reproduce` for the STL paper's tables."""

import json

import pytest

from stlkit.cli import main
from stlkit.profiles import PROFILES
from stlkit.reproduce import grids
from stlkit.results import load_records, paper_table, transfer_table


@pytest.fixture
def reproduce(tmp_path, capsys, monkeypatch):
    """Runs a table at `smoke`, cut down to its last two kinds of model."""
    for name, grid in grids.GRIDS.items():
        monkeypatch.setitem(grids.GRIDS, name, [model for model in grid if model.seed == 0][-2:])

    def run(*arguments):
        status = main(["reproduce", *arguments, "--profile", "smoke", "--out", str(tmp_path)])
        return status, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize("table", grids.GRIDS)
def test_a_table_prints_ours_beside_the_papers(reproduce, tmp_path, table):
    status, output = reproduce(table)
    assert (
        status == 0
        and "Ours, at smoke" in output
        and ("The paper's" in output) == table[-1].isdigit()
    )
    assert len(load_records("stl-4" if table == "stl-4" else "stl", tmp_path)) == 2


def test_tables_share_runs_and_add_only_what_a_record_lacks(reproduce, tmp_path):
    reproduce("stl-6")
    path = tmp_path / "stl-stl-smoke-photos-seed0.json"
    before = json.loads(path.read_text())["metrics"]
    assert "\nstl on photos" not in reproduce("stl-7")[1]
    after = json.loads(path.read_text())["metrics"]
    assert after.items() > before.items() and "transfer" in after

    for folder in tmp_path.glob("stl-*/"):  # a record needs no run
        folder.rename(folder.with_name(f"old-{folder.name}"))
    stamp = path.stat().st_mtime_ns
    assert reproduce("stl-7")[0] == 0 and path.stat().st_mtime_ns == stamp
    assert not list(tmp_path.glob("stl-*/"))


def test_a_record_never_mixes_the_scores_of_two_runs(reproduce, tmp_path):
    reproduce("stl-6")
    path = tmp_path / "stl-stl-smoke-photos-seed0.json"
    record = json.loads(path.read_text())
    record["metrics"]["training"]["loss"] += 0.01  # as if other hardware had trained it
    path.write_text(before := json.dumps(record))
    status, output = reproduce("stl-7")
    assert status == 1 and "describes another run" in output and path.read_text() == before


def test_a_dry_run_shows_what_is_left_and_a_broken_run_goes_on(reproduce, smoke, tmp_path):
    smoke(images="photos", out=tmp_path / "stl-stl-smoke-photos-seed0", max_minutes=0)
    listing = reproduce("stl-2", "--dry-run")[1]
    assert "at step 1" in listing and "to do" in listing and "2 of 2 runs are left" in listing
    assert not list(tmp_path.glob("*.json"))
    assert "from step 1" in reproduce("stl-2")[1]
    assert "0 of 2 runs are left" in reproduce("stl-2", "--dry-run")[1]


def test_a_missing_transfer_set_fails_before_any_training(reproduce, tmp_path):
    status, output = reproduce("stl-11", "--transfer", "nowhere")
    assert status == 1 and "Found no folder" in output and not list(tmp_path.glob("stl-*"))


@pytest.mark.parametrize("profile", PROFILES)
def test_every_model_has_valid_settings_and_one_meaning(profile, tmp_path):
    meanings = {}
    for table, grid in grids.GRIDS.items():
        study = grids.plan(table, profile, None, tmp_path, None)
        for model in grid:
            settings = study.settings(model)
            assert meanings.setdefault(study.folder(model), settings) == settings
    if profile == "paper":
        assert len(grids.plan("stl-2", profile, None, tmp_path, None).transfer) == 11
        assert {(s.encoder, s.size) for s in meanings.values()} == {
            ("resnet18", 96),
            ("resnet50", 224),
        }


def test_the_records_cover_the_grids_and_every_model_learnt():
    records = load_records("stl")
    found = {(r["label"], r["settings"]["seed"]): r for r in records}
    for table in grids.GRIDS.keys() - {"stl-2", "stl-3", "stl-4"}:
        for model in grids.GRIDS[table]:
            assert (
                set(grids.parts(table, model)) <= found[model.label, model.seed]["metrics"].keys()
            )
    assert set(paper_table("stl-11")["method"]) <= {label for label, _ in found}
    scores = transfer_table(records).set_index(["model", "seed"])["in-domain"].sort_index()
    for (label, seed), accuracy in scores.drop("untrained").items():
        assert accuracy > scores["untrained", seed], label
        assert found[label, seed]["metrics"]["training"]["rank"] > 2, label
