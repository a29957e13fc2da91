"""The chapters' sources, and their behaviour under papermill. `make test` also runs them all."""

import re

import nbformat
import pandas as pd
import papermill
import pytest
import torch
from conftest import ROOT
from matplotlib.mathtext import MathTextParser
from PIL import Image
from pybtex.database import parse_file

import stlkit
from stlbook.execute import declared_parameters, with_solutions
from stlkit import plots
from stlkit.chapter import begin
from stlkit.errors import InputError

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
pytestmark = pytest.mark.xdist_group("notebooks")  # so that UMAP is compiled once


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_chapter_is_clean_listed_and_checks_its_parameters(path):
    notebook = nbformat.read(path, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in code)
    assert "widgets" not in notebook.metadata and notebook.metadata.accelerator == "GPU"
    assert f"notebooks/{path.stem}" in (ROOT / "_toc.yml").read_text()

    names = set(declared_parameters(path))
    assert names == set(papermill.inspect_notebook(path)) >= {"profile", "seed"}
    assert code[0].source.endswith("set_up(keep_on_drive)") and code[1].metadata.tags == [
        "parameters"
    ]
    (call,) = re.findall(r"^begin\(\s*globals\(\)[^)]*", code[2].source, re.M)
    assert all(f" {name}=" in call for name in names - {"profile", "seed"})

    solutions = with_solutions(path).cells[len(notebook.cells) :]
    assert (
        len(solutions) == len(re.findall(r"^\*\*\d\.", notebook.cells[-1].source, re.M)) in (2, 3)
    )
    assert all(re.search(r"assert |check_\w+\(", cell.source) for cell in solutions)


def test_every_citation_is_in_the_bibliography():
    entries = parse_file(ROOT / "book" / "references.bib").entries.values()
    known = {(e.persons["author"][0].last_names[-1], e.fields.get("year")) for e in entries}
    prose = "".join(path.read_text("utf-8") for path in [*NOTEBOOKS, *ROOT.glob("book/*.md")])
    cited = set(re.findall(r"([A-Z]\w+)(?: et al\.|(?:, \w+)? and [A-Z]\w+),? \(?(\d{4})\b", prose))
    assert len(cited) > 20 and cited <= known


@pytest.mark.parametrize(
    "kind, given, expected",
    [
        (int, "12", 12),
        (int, 1e3, 1000),
        (float, "1e-3", 0.001),
        (list, "[32, 96]", [32, 96]),
        (list, "32,96", [32, 96]),
        (list, 32, [32]),
        (dict, '{"compile": false}', {"compile": False}),
        (dict, "{'compile': False}", {"compile": False}),
        (str, 2024, "2024"),
    ],
)
def test_parameters_given_as_text_are_converted(kind, given, expected):
    namespace = {"profile": "smoke", "seed": "3", "value": given}
    begin(namespace, value=kind)
    assert (namespace["seed"], namespace["value"], type(namespace["value"])) == (3, expected, kind)


@pytest.mark.parametrize(
    "wrong", [{"seed": "one"}, {"seed": 1.5}, {"seed": True}, {"profile": "x"}]
)
def test_other_values_are_refused(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        begin({"profile": "smoke", "seed": 0} | wrong)


def run(number, folder, **parameters):
    (path,) = (path for path in NOTEBOOKS if path.name.startswith(number))
    parameters = {"profile": "smoke"} | parameters
    executed = papermill.execute_notebook(path, None, parameters, cwd=folder, progress_bar=False)
    return "".join(
        out.get("text", "") for cell in executed.cells for out in cell.get("outputs", [])
    )


def test_a_misspelt_parameter_fails_and_is_named(tmp_path):
    with pytest.raises(papermill.PapermillExecutionError, match="'stesp'. Did you mean 'steps'"):
        run("04", tmp_path, stesp=3)


def test_chapter_4_runs_twice_in_any_folder_and_chapter_5_reads_its_run(tmp_path):
    assert "already holds" not in run("04", tmp_path, steps="5", data="toys")
    assert "already holds" in run("04", tmp_path, steps="5", data="toys")
    folder, control = sorted((tmp_path / "runs").iterdir())
    runs = [stlkit.load_run(each) for each in (folder, control)]
    assert [(run.settings.method, len(run.history)) for run in runs] == [("stl", 5), ("simclr", 5)]
    assert "Images: toys" in run("05", tmp_path, run=f"runs/{folder.name}")


def test_chapter_14_takes_a_flat_messy_folder(tmp_path, photos):
    folder = tmp_path / "my pictures é"
    folder.mkdir()
    for number, pixels in enumerate(photos.pixels[:24]):
        image = Image.fromarray(pixels.permute(1, 2, 0).numpy()).resize((40 + number, 50))
        mode, suffix = [("RGB", "JPG"), ("RGBA", "png"), ("L", "webp"), ("CMYK", "tiff")][
            number % 4
        ]
        image.convert(mode).save(folder / f"=<b>${number}$.{suffix}")
    for name in ("broken.jpg", "notes.txt", ".DS_Store"):
        (folder / name).write_text("no picture")
    output = run("14", tmp_path, data=str(folder))
    assert "2 files left out" in output and "ABCD is left out" in output
    (home,) = (tmp_path / "runs").iterdir()
    assert sum(len(pd.read_csv(table)) for table in home.glob("features-*.csv")) == 24


def test_chapter_21_advises_on_a_folder_with_a_table(tmp_path, photos):
    (tmp_path / "mine").mkdir()
    for number, pixels in enumerate(photos.pixels[:40]):
        Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(tmp_path / f"mine/{number}.png")
    rows = "".join(f"{number}.png,{'ab'[number % 2]}\n" for number in range(40))
    (tmp_path / "list.csv").write_text(f"file,kind\n{rows}")
    choices = {"table": "list.csv", "label": "kind"}
    output = run("21", tmp_path, data="mine", choices=choices, seeds=2, imagenet=False)
    assert "8 runs on 32 images, scored on 8 others" in output
    assert len(re.findall(r": (keep it|drop it|no clear difference)\.", output)) == 3


def test_chapter_14_trains_both_methods_on_flowers(tmp_path, real_data):
    run("14", tmp_path, data=str(real_data("flowers102_subset")))
    tables = [pd.read_csv(path) for path in tmp_path.glob("runs/*/features-train.csv")]
    assert [(len(table), table["class"].nunique()) for table in tables] == [(1020, 102)] * 2


def test_users_text_stays_text_in_figures(monkeypatch):
    shown, name = [], r"<b>$5 \oops $9"
    monkeypatch.setattr(plots, "display", lambda content, **_: shown.append(content))
    monkeypatch.setattr(MathTextParser, "parse", lambda *_, **__: pytest.fail("read as TeX"))
    plots.show(plots.image_grid({name: torch.rand(1, 3, 4, 4)}, [name]), caption=name, alt=name)
    assert "&lt;b&gt;$5" in shown[1]["text/html"]
