"""`stlkit reproduce`: the runner, on the STL paper's tables."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from memory import KeptForBackward, step_gigabytes

from stlbook.experiments import EXPERIMENTS, runner, stl_scores
from stlbook.experiments.experiment import Job
from stlkit.cli import main
from stlkit.errors import TrainingError
from stlkit.evaluation.detection import c4_detector, images_at_once
from stlkit.networks.encoders import FeatureEncoder
from stlkit.profiles import PROFILES
from stlkit.results import load_records, paper_table, transfer_table
from stlkit.support.storage import locked

TABLES = [name for name, each in EXPERIMENTS.items() if each.prefix == "stl"]
T4_GIGABYTES = 15


@pytest.fixture
def reproduce(tmp_path, capsys, monkeypatch):
    """Runs a table at `smoke`, cut down to its last two kinds of model."""
    for name in TABLES:
        models = [model for model in EXPERIMENTS[name].models if model.seed == 0][-2:]
        monkeypatch.setitem(EXPERIMENTS, name, replace(EXPERIMENTS[name], models=models))

    def run(*arguments):
        status = main(
            ["reproduce", *arguments, "--all", "--profile", "smoke", "--out", str(tmp_path)]
        )
        return status, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize("table", TABLES)
def test_a_table_prints_ours_beside_the_papers(reproduce, tmp_path, table):
    status, output = reproduce(table)
    assert (
        status == 0
        and "Measured at smoke" in output
        and ("The paper's" in output) == table[4:].isdigit()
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


def test_a_misspelt_transfer_set_fails_before_any_training(reproduce, tmp_path):
    status, output = reproduce("stl-11", "--transfer", "nowhere")
    assert status == 1 and "Found no folder" in output and not list(tmp_path.glob("stl-*"))


def test_a_set_that_cannot_be_had_is_a_named_gap(reproduce):
    status, output = reproduce("stl-11", "--transfer", "toys", "sun397")
    assert status == 0 and "sun397 will be a gap" in output
    header, first = output.split("Measured at smoke on photos:\n")[1].splitlines()[:2]
    assert header.split() == ["toys", "sun397"] and first.split()[2:] == ["–"]


def test_set_reaches_every_model_that_has_the_setting_and_changes_no_ablation(reproduce, tmp_path):
    assert reproduce("stl-6", "--set", "steps=2", "--set", "trans_weight=3")[0] == 0
    found = {r["label"]: r["settings"] for r in load_records("stl", tmp_path)}
    assert {label: (s["steps"], s["trans_weight"]) for label, s in found.items()} == {
        "STL": (2, 3),
        "STL without L_trans": (2, 0),
    }
    assert "steps is 2 there and 12 here" in reproduce("stl-6")[1]
    assert "Did you mean 'batch_size'" in reproduce("stl-6", "--set", "batchsize=8")[1]


def test_a_fault_in_a_later_stage_shows_before_any_run_begins(reproduce, tmp_path, monkeypatch):
    def exhausted(*_, **__):
        raise TrainingError("The GPU has too little memory")

    monkeypatch.setattr(stl_scores.evaluation, "train_detector", exhausted)
    status, output = reproduce("stl-4")
    assert status == 1 and "too little memory" in output and not list(tmp_path.glob("stl-*"))


def test_a_model_that_diverges_does_not_stop_the_others(reproduce, tmp_path, monkeypatch):
    real = runner.trained

    def trained(job, model, frozen):
        if model.label != "STL":
            raise TrainingError("The run has diverged")
        return real(job, model, frozen)

    monkeypatch.setattr(runner, "trained", trained)
    status, output = reproduce("stl-6")
    assert status == 1 and "no record:\nSTL without L_trans, seed 0: The run has" in output
    assert [record["label"] for record in load_records("stl", tmp_path)] == ["STL"]


def test_a_job_passes_over_what_another_is_working_on_and_then_uses_its_record(
    reproduce, tmp_path, monkeypatch
):
    assert reproduce("stl-6")[0] == 0
    theirs = tmp_path / "stl-stl_without_l_trans-smoke-photos-seed0"
    record = theirs.with_suffix(".json").read_bytes()
    for path in list(tmp_path.glob("stl-*")):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    lock, real = locked(tmp_path / ".locks" / theirs.name), runner._complete
    lock.__enter__()

    def complete(job, model):
        if model.label == "STL":  # meanwhile, the other job finishes
            theirs.with_suffix(".json").write_bytes(record)
            lock.__exit__(None, None, None)
        return real(job, model)

    monkeypatch.setattr(runner, "_complete", complete)
    status, output = reproduce("stl-6")
    assert status == 0 and "Another job is working on STL without" in output and not theirs.exists()


def test_records_of_the_release_count_as_done(root, real_data, tmp_path, capsys):
    shutil.copytree(root / "stlbook" / "records", tmp_path, dirs_exist_ok=True)
    for name, data in {
        "weights": "stl10_subset",
        "stl-6": "stl10_subset",
        "abcd-5": "cars3d_64",
    }.items():
        assert (
            main(
                ["reproduce", name, "--data", str(real_data(data)), "--all", "--out", str(tmp_path)]
            )
            == 0
        )
        assert capsys.readouterr().out.count("not run again") == len(EXPERIMENTS[name].models)


def job_for(name, profile, out, data=""):
    has_no_download = name in (
        "abcd-viewpoint",
        "depth",
        "stl-scale",
        "stl-group",
        "stl-branch",
        "stl-buys",
    )
    if name == "stl-rotations":  # its settings depend on the data's factors
        data = "toy_trucks"
    return Job(name, EXPERIMENTS[name], profile, out, "toys" if has_no_download else data)


@pytest.mark.parametrize("profile", PROFILES)
def test_every_model_has_valid_settings_and_one_meaning(profile, tmp_path):
    meanings = {}
    for name in EXPERIMENTS:
        job = job_for(name, profile, tmp_path)
        for model in job.experiment.models:
            settings = job.settings(model)
            assert meanings.setdefault(job.folder(model), settings) == settings
    if profile == "paper":
        job = job_for("stl-2", profile, tmp_path)
        assert len(job.transfer) == 11
        assert job.settings(job.experiment.models[1]).encoder == "resnet50"


def test_every_model_at_colab_fits_a_t4_and_a_sitting(tmp_path):
    seen = {}
    for name in EXPERIMENTS.keys() - {"weights", "stl-scale"}:  # several sittings long, by design
        if name.startswith("hands"):  # its 1,900 images make short epochs
            continue
        job = job_for(name, "colab", tmp_path)
        for model in job.experiment.models:
            settings = job.settings(model)
            assert settings.steps is None or settings.steps <= 1.1 * 20_000, name
            assert settings.steps is not None or name.count("abcd"), name
            if settings.steps != 0:  # a frozen network takes no step
                seen[model.label, settings.size] = settings
    assert {(s.encoder, s.size) for s in seen.values() if s.size > 64} == {("resnet18", 96)}
    heaviest = [("STL on BYOL", 96), ("STL, sharp", 96), ("ABCD", 64), ("LORD", 64)]
    assert max(step_gigabytes(seen[model]) for model in heaviest) < 0.6 * T4_GIGABYTES
    job = job_for("stl-2", "paper", tmp_path)  # the estimate must be able to say no
    assert step_gigabytes(job.settings(job.experiment.models[-1])) > 2 * T4_GIGABYTES


@pytest.mark.parametrize("profile", ["colab", "paper"])
def test_the_part_of_a_batch_that_a_detector_takes_at_once_fits_a_t4(profile):
    schedule = stl_scores.DETECTOR_SCHEDULES[profile]
    count, side = images_at_once(schedule), max(schedule.sides)
    detector = c4_detector(FeatureEncoder("resnet50"), 20, schedule.sides, schedule.regions).to(
        "meta"
    )
    with torch.device("meta"):
        kept = KeptForBackward()
        with kept:
            maps = detector.backbone(torch.empty(count, 3, side, side * 1333 // 800))
            detector.rpn.head([maps])
            detector.roi_heads.box_head(torch.empty(count * schedule.regions, 1024, 14, 14))
    assert 1 < kept.gigabytes(detector) < 0.7 * T4_GIGABYTES


def test_the_records_cover_the_tables_and_every_model_learnt():
    records = load_records("stl")
    found = {(r["label"], r["settings"]["seed"]): r for r in records}
    for name in set(TABLES) - {"stl-2", "stl-3", "stl-4"}:
        table = EXPERIMENTS[name]
        for model in table.models:
            keys = {s.key for s in table.scores if s.applies_to(model, table.models)}
            keys |= {"transfer"} if table.sets else set()
            assert keys <= found[model.label, model.seed]["metrics"].keys()
    assert set(paper_table("stl-11")["method"]) <= {label for label, _ in found}
    scores = transfer_table(records).set_index(["model", "seed"])["in-domain"].sort_index()
    for (label, seed), accuracy in scores.drop("untrained").items():
        assert accuracy > scores["untrained", seed], label
        assert found[label, seed]["metrics"]["training"]["rank"] > 2, label
