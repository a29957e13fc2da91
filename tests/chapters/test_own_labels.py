"""Chapter 19 on a reader's own folder of six people, run again and again as its table grows."""

import nbformat
import pandas as pd
import pytest
from conftest import ROOT
from helpers import png, write

from stlbook.experiments import job_for
from stlkit.errors import InputError
from stlkit.profiles import choose_settings
from stlkit.results import load_records
from stlkit.support.settings import differences

CELLS = nbformat.read(ROOT / "notebooks" / "19_label_one.ipynb", 4).cells
CODE = [cell.source for cell in CELLS if cell.cell_type == "code"]
PATHS = [f"person {person}/{sign}.png" for person in range(6) for sign in range(4)]


def run_all(last, **parameters):
    """From the parameters to the first cell that contains `last`."""
    names = {}
    exec(CODE[1], names)
    names.update(profile="smoke", **parameters)
    for source in CODE[2:]:
        exec(source, names)
        if last in source:
            break
    return names


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write(tmp_path / "mine", {path: png(seed, 32, 32) for seed, path in enumerate(PATHS)})


def test_without_a_table_it_checks_what_it_can_and_says_what_it_needs(folder, capsys):
    with pytest.raises(InputError, match="Write a table"):
        run_all("filled.csv", hands="mine")
    assert "round trips return" in capsys.readouterr().out


def test_one_labelled_person_is_enough_and_a_correction_reaches_the_new_table(folder, capsys):
    table = pd.DataFrame({"path": PATHS, "letter": [""] * 20 + list("abcd")})
    table.to_csv(folder / "factors.csv", index=False)
    names = run_all("encoder.pt2", hands="mine")
    assert "Labelling a second domain will tell" in capsys.readouterr().out
    assert names["filled"]["letter"].count() == 24 and len(names["new_signs"]) == 4

    table.replace({"letter": {"a": "z"}}).to_csv(folder / "factors.csv", index=False)
    again = run_all("filled.csv", hands="mine")
    assert again["folder"] == names["folder"]
    assert set(pd.read_csv(again["folder"] / "filled.csv")["letter"]) == set("zbcd")


def test_a_table_may_name_the_domains_and_the_column(folder, capsys):
    table = pd.DataFrame({"file": PATHS, "who": list("uuuuvvvvwwww") * 2, "day": [1, 2] * 12})
    table["letter"] = pd.Series(list("abcd") * 2)
    table.to_csv("list.csv", index=False)
    run_all("filled.csv", hands="mine", table="list.csv", label="who", column="letter")
    assert "of 8 answers" in capsys.readouterr().out


def test_the_figure_of_the_controls_credits_each_run_that_it_draws(folder, monkeypatch):
    credits = []
    monkeypatch.setattr("stlbook.evidence.display", lambda shown, raw: credits.append(shown))
    names = run_all("evidence = ", hands="mine")
    exec(next(source for source in CODE if "sns.heatmap" in source), names)
    counts = [int(credit["text/plain"].partition("(")[2].split()[0]) for credit in credits]
    assert len(counts) == 5 and sum(counts) == sum(map(len, names["found"].values()))


def test_the_shell_commands_fit_the_page():
    (commands,) = (cell.source.split("```")[1] for cell in CELLS if "```bash" in cell.source)
    assert max(map(len, commands.splitlines())) <= 70


def test_the_chapters_call_is_the_recorded_one(tmp_path):
    job = job_for("hands-checked", "quick", None, tmp_path)
    called = choose_settings("abcd", "quick", "partial", steps=900)
    assert not differences(called, job.settings(job.experiment.models[0]))
    assert {record["settings"]["steps"] for record in load_records("hands-checked")} == {900}
