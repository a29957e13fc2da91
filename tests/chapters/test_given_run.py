"""A chapter that is given a run reads the images as that run did."""

import tarfile

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from PIL import Image

import stlkit
from stlkit.chapter import find_run, note_source
from stlkit.data import load_train_and_test

CHOICES = {
    "table": "lab.csv",
    "files": "scan",
    "label": "site",
    "fit": "centre",
    "levels": [0, 900],
}


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """Wide scans of 16 bits, and a table in which two columns name them."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scans").mkdir()
    names = [f"{number}.png" for number in range(40)]
    for name, values in zip(names, np.random.default_rng(0).integers(0, 4096, (40, 32, 48))):
        Image.fromarray(values.astype(np.uint16)).save(tmp_path / "scans" / name)
    table = {"scan": names, "repeat of": names[::-1], "site": ["north", "south"] * 20}
    pd.DataFrame(table).to_csv("lab.csv", index=False)
    return tmp_path


def train(images):
    return stlkit.train("stl", images, profile="smoke", steps=1, out="run", progress=False)


@pytest.mark.parametrize("names_the_data", [False, True])
def test_it_gets_the_very_images_that_the_run_held_out(lab, monkeypatch, names_the_data):
    images, held_out = load_train_and_test("scans", 32, **CHOICES)
    train(images)
    note_source("run", "scans", **CHOICES)
    monkeypatch.chdir(lab / "run")  # a chapter may start in another folder
    given = find_run(".", "../scans" if names_the_data else "")
    rest, scored = given.parts()
    assert rest.pixels.equal(images.pixels)
    for found in (scored, given.photographs(), given.task().test):
        assert found.pixels.equal(held_out.pixels) and found.labels.equal(held_out.labels)


def test_other_images_get_the_reading_and_not_the_table(lab, capsys):
    images, held_out = load_train_and_test("scans", 32, **CHOICES)
    train(images)
    note_source("run", "scans", **CHOICES)
    new = find_run("run", f"scans/{held_out.paths[0]}").photographs()
    assert new.pixels.equal(held_out.pixels[:1]) and "Take care" not in capsys.readouterr().out
    find_run("run", f"scans/{images.paths[0]}").photographs()
    assert "Take care" in capsys.readouterr().out
    assert find_run("run", "toys").parts()[1].classes == stlkit.load_images("toys").classes


def test_it_says_when_nothing_was_held_out(lab, capsys):
    train(stlkit.load_images("scans", size=32))
    assert len(find_run("run", "scans").parts()[1]) == 8
    assert "Take care" in capsys.readouterr().out


def test_the_first_version_of_the_note_still_opens(smoke, tmp_path):
    smoke(out=tmp_path, steps=1)
    with tarfile.open(ROOT / "tests" / "stored" / "0998954.tar.xz") as stored:
        (tmp_path / "source.json").write_bytes(stored.extractfile("source.json").read())
    assert find_run(str(tmp_path)).parts()[1].name == "toys"
