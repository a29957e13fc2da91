import json

import pandas as pd
import pytest

import stlkit
from stlkit.cli import main
from stlkit.errors import InputError
from stlkit.results import load_records, over_seeds


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_train_passes_its_flags_and_names_its_folder():
    flags = ["--profile", "smoke", "--steps", "3", "--seed", "2", "--set", "projector=[8,4]"]
    assert main(["train", "simclr", "photos", *flags, "--set", "compile=False"]) == 0
    run = stlkit.load_run("runs/simclr-smoke-photos-seed2")
    assert (len(run.history), run.settings.seed, run.settings.projector) == (3, 2, (8, 4))


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["train", "stl", "missing.zip"], "no folder or archive"),
        (["train", "stl", "photos", "--set", "lr=1"], "Unknown keyword 'lr'"),
        (["reproduce", "stl-99"], "Unknown experiment"),
        (["book"], "no _toc.yml"),
    ],
)
def test_errors_are_messages(capsys, arguments, message):
    assert main(arguments) == 1
    assert message in capsys.readouterr().err


def test_reproduce_writes_records_once_and_never_over_others(tmp_path, capsys):
    command = ["reproduce", "stl-fig1", "--profile", "smoke", "--out", "out"]
    assert main([*command, "--dry-run"]) == 0
    assert capsys.readouterr().out.count("12 steps") == 6 and not list(tmp_path.iterdir())

    assert main(command) == 0
    records = load_records("stl-fig1", "out")
    assert [record["settings"]["seed"] for record in records] == [0, 1, 2] * 2
    assert records[-1]["metrics"]["trained"] != records[-1]["metrics"]["untrained"]
    assert main(command) == 0
    assert capsys.readouterr().out.count("not run again") == 6

    path = next((tmp_path / "out").glob("*.json"))
    path.write_text(path.read_text().replace('"steps": 12', '"steps": 13'))
    assert main(command) == 1 and '"steps": 13' in path.read_text()
    path.write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        load_records("stl-fig1", "out")


def test_no_mean_is_taken_over_missing_cells():
    scores = pd.DataFrame({"model": ["a", "a"], "x": [1, 3], "y": [1, None]})
    assert over_seeds(scores, "model", 1).loc["a"].tolist() == ["2.0 ± 1.4", "–"]
