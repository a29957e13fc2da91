import json

import pandas as pd
import pytest
from helpers import encoded, write
from torchvision.transforms.functional import to_pil_image

import stlkit
from stlbook.experiments import EXPERIMENTS
from stlbook.experiments.abcd_tables import ABCD
from stlbook.experiments.experiment import Job
from stlkit.cli import main
from stlkit.errors import InputError
from stlkit.results import load_records, over_seeds, scores_table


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
    assert capsys.readouterr().out.count("to do") == 6 and not list(tmp_path.iterdir())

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


def test_the_abcd_tables_print_ours_beside_the_papers_and_share_their_runs(toys, tmp_path, capsys):
    images = toys[(toys.labels < 4).numpy() & (toys.factors["lighting"] == "left")]
    files = {
        f"{n}/{row}.png": encoded(to_pil_image(images.pixels[row]))
        for row, n in enumerate(images.labels.tolist())
    }
    table = images.factors.assign(path=list(files)).to_csv(index=False)
    write(tmp_path / "my cars3d.zip", files | {"factors.csv": table.encode()})

    def reproduce(experiment, *flags):
        common = ["--profile", "smoke", "--data", "my cars3d.zip", "--out", "out"]
        assert main(["reproduce", experiment, *common, *flags]) == 0
        return capsys.readouterr().out

    assert all(reproduce(f"abcd-{n}", "--dry-run") for n in range(1, 6))
    assert not (tmp_path / "out").exists()
    printed = {number: reproduce(f"abcd-{number}", "--all") for number in range(1, 6)}
    for number, figure in {1: "0.260", 2: "0.597", 3: "0.955", 4: "11.0", 5: "0.920"}.items():
        assert "at smoke on my cars3d" in printed[number] and figure in printed[number]
    assert "simclr distance" in printed[1]
    assert "most ignored, without blur" in reproduce("abcd-ends", "--seeds", "0")
    assert printed[5].count("not run again") == 9
    scores = scores_table(load_records("abcd", "out"))
    assert scores.groupby("model")["seed"].count()[["ABCD", "no positives", "LORD"]].tolist() == [
        3,
        3,
        1,
    ]
    assert "swapped" in reproduce("abcd-fig2")

    common = ["--profile", "smoke", "--data", "my cars3d.zip", "--out", "out"]
    for name, content, message in [
        ("abcd-3", {"factors.csv": table.replace(",15,", ",45,").encode()}, "another factors.csv"),
        ("abcd-5", {}, "needs a factors.csv"),
    ]:
        write(tmp_path / "my cars3d.zip", files | content)
        assert main(["reproduce", name, *common]) == 1 and message in capsys.readouterr().err


@pytest.mark.parametrize("data", ["./smallnorb", "My SmallNORB"])
def test_the_papers_temperature_follows_the_sets_name(tmp_path, data):
    (tmp_path / data).mkdir()
    assert Job("", EXPERIMENTS["abcd-3"], "paper", tmp_path, data).settings(ABCD).temperature == 0.2
