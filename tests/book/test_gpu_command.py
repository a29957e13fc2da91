"""`stlkit reproduce gpu` on a CPU, and the ledger's rows for what it records."""

import os
import subprocess
import sys

import pytest
import torch
from helpers import few_toys

from stlbook import gpu, ledger, timing
from stlbook.recording import new_record, save_record
from stlkit.cli import main
from stlkit.errors import TrainingError
from stlkit.results import load_records

# As on a machine that is offline, and has neither the book's tools nor stlkit installed.
ABSENT = ["umap", "papermill", "ipywidgets", "IPython", "lightly", "pycocotools", "nbformat"]


@pytest.fixture(scope="module")
def records(tmp_path_factory, toys):
    home = tmp_path_factory.mktemp("gpu")
    (home / "sitecustomize.py").write_text(
        f"import sys; sys.modules.update(dict.fromkeys({ABSENT}))"
    )
    for name in ("cars3d_64", "tinyimagenet100", "scene15_subset"):
        few_toys(toys, home / f"{name}.zip")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(home))
        patch.setenv("STLKIT_CACHE", str(home / "cache"))
        flags = ["--profile", "smoke", "--minutes", "20", "--out", str(home / "out")]
        assert main(["reproduce", "gpu", *flags, "--data", str(home), "--set", "steps=3"]) == 0
    return home / "out"


@pytest.mark.xdist_group("gpu command")
def test_every_item_leaves_its_records(records):
    assert len(load_records("gpu-tests", records)[0]["metrics"]) > 10
    assert len(load_records("stl-1", records)) == 1
    assert [r["settings"]["steps"] for r in load_records("gpu-abcd", records)] == [3, 3, 3, 0]
    found = {
        (r["label"], r["settings"]["seed"]): r["metrics"] for r in load_records("gpu-stl", records)
    }
    assert {("SimCLR", 2), ("EquiMod", 0), ("untrained", 0)} <= found.keys()
    assert found["STL", 0].keys() == {"training", "prediction", "equivariance", "codes", "transfer"}


@pytest.mark.xdist_group("gpu command")
def test_the_ledger_shows_records_from_a_gpu_and_no_others(records, tmp_path):
    assert ledger.as_markdown(str(records)) == ledger.as_markdown()
    for record in load_records("gpu-abcd", records) + load_records("gpu-stl", records):
        record.update(device="cuda", hardware="A <GPU>")
        record["settings"]["profile"] = "paper"
        save_record(
            tmp_path / f"{record['experiment']}{record['label']}{record['settings']['seed']}.json",
            record,
        )
    steps = {"plain": 0.5, "stlkit": 0.02, "compiled": 0.01}
    rounds = [
        {"pipeline": pipeline, "method": "stl", "round": n, "seconds": seconds * (1 + n / 100)}
        for pipeline, seconds in steps.items()
        for n in range(3)
    ]
    facts = {"settings": {"profile": "paper"}, "data": {}, "seconds": 1, "metrics": rounds}
    save_record(tmp_path / "cost.json", new_record("stl-1", device="cuda", hardware="A", **facts))

    rows = ledger.gpu.rows(str(tmp_path))
    minutes = [(row.ours[:4], row.verdict) for row in rows if "20 minutes" in row.claim]
    assert minutes == [("27.6", "does not hold at this scale"), ("13.8", "holds at this scale")]
    sources = {"ABCD, Table 3", "ABCD, Table 5", "STL, Table 5", "STL, Table 6", "STL, Table 11"}
    assert {row.source for row in rows} == sources | {"Our goal"}
    assert "A &lt;GPU&gt;" in ledger.as_markdown(str(tmp_path))


def test_a_failing_item_is_reported_and_one_that_overruns_is_stopped(tmp_path, monkeypatch, capsys):
    saves_when_asked = f"""
import pathlib, signal, sys, time
saved = pathlib.Path({str(tmp_path / "saved")!r})
signal.signal(signal.SIGTERM, lambda *_: sys.exit(saved.touch() or 143))
while True:
    time.sleep(0.01)
"""
    programs = {"a": "raise SystemExit(1)", "b": "pass", "c": saves_when_asked, "d": "pass"}
    monkeypatch.setattr(gpu, "ITEMS", list(programs))
    monkeypatch.setattr(gpu, "_SECONDS_TO_SAVE", 4)
    monkeypatch.setattr(gpu, "_SECONDS_TO_BEGIN", 0)
    for item, program in programs.items():
        (tmp_path / f"{item}.py").write_text(program)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(gpu, "_command", lambda item, *_: [item])
    monkeypatch.setattr(subprocess.Popen, "terminate", subprocess.Popen.kill)  # as on Windows
    assert main(["reproduce", "gpu", "--profile", "smoke", "--minutes", "0.15"]) == 1
    output = capsys.readouterr()
    outcomes = [line.split()[1] for line in output.out.splitlines()[-4:]]
    assert outcomes == ["FAILED", "done", "stopped", "not"] and "failed: a." in output.err
    assert (tmp_path / "saved").exists()


def test_a_folder_of_copies_decides_what_can_run_and_nothing_is_downloaded(tmp_path, capsys):
    (tmp_path / "cars3d_64.tar.gz").touch()
    assert main(["reproduce", "gpu", "--data", str(tmp_path), "--dry-run"]) == 0
    lines = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.split("\n") if line)
    assert lines["gpu-abcd"].endswith("--profile paper --out runs/records --data cars3d_64")
    assert lines["gpu-stl"].startswith("waiting for tinyimagenet100")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_without_a_gpu_it_says_how_to_rehearse(capsys):
    assert main(["reproduce", "gpu", "--minutes", "9"]) == 1
    assert "--profile smoke" in capsys.readouterr().err


def test_only_the_tests_that_have_not_passed_run_again(tmp_path):
    (tmp_path / "test_some.py").write_text("def test_good(): pass\ndef test_bad(): assert False\n")
    program = f"""
import pathlib, sys, {gpu.__name__} as gpu
gpu.TESTS = pathlib.Path("test_some.py")
sys.exit(gpu.run_tests(pathlib.Path()))
"""
    for summary in ("1 failed, 1 passed in", "1 failed in"):
        result = subprocess.run(
            [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True
        )
        assert result.returncode == 1 and summary in result.stdout
    (record,) = load_records("gpu-tests", tmp_path)
    assert record["metrics"] == {"test_good": "passed", "test_bad": "failed"}


def test_the_benchmark_keeps_each_trial_and_goes_on_past_a_failure(tmp_path, monkeypatch):
    trials = [timing.Trial(**vars(t) | {"device": "cpu"}) for t in timing.plan("paper")[0]]
    assert {trial.method for trial in trials} == {"stl", "simclr", "augself", "equimod"}
    outcomes = [None, TrainingError("no compiler"), KeyboardInterrupt(), *[None] * 5]

    def run(trial, images):
        if error := outcomes.pop(0):
            raise error
        return [1.0] * trial.rounds

    monkeypatch.setattr(timing, "plan", lambda *_: (trials, 1))
    monkeypatch.setattr(timing, "measure", run)
    command = ["reproduce", "stl-1", "--profile", "smoke", "--out", str(tmp_path)]
    assert [main(command), main(command), main(command)] == [130, 1, 1] and not outcomes
    (record,) = load_records("stl-1", tmp_path)
    assert len(record["metrics"]) == 3 * 6 and len(record["settings"]["failed"]) == 1
