"""The chapters' sources, and their behaviour under papermill. `make test` also runs them all."""

import nbformat
import papermill
import pytest
import torch
from conftest import ROOT
from matplotlib.mathtext import MathTextParser

import stlkit
from stlkit import plots
from stlkit.chapter import begin
from stlkit.errors import InputError
from stlkit.publish.execute import declared_parameters

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_chapter_is_clean_listed_and_checks_its_parameters(path):
    notebook = nbformat.read(path, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in code)
    assert "widgets" not in notebook.metadata
    assert f"notebooks/{path.stem}" in (ROOT / "_toc.yml").read_text()

    names = set(declared_parameters(path))
    assert names == set(papermill.inspect_notebook(path)) >= {"profile", "seed"}
    assert code[0].metadata.tags == ["parameters"]
    (call,) = (line for line in code[1].source.splitlines() if line.startswith("begin(globals()"))
    assert all(f" {name}=" in call for name in names - {"profile", "seed"})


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
    (folder,) = (tmp_path / "runs").iterdir()
    assert len(stlkit.load_run(folder).history) == 5
    assert "5 steps on toys" in run("05", tmp_path, run=f"runs/{folder.name}")


def test_users_text_stays_text_in_figures(monkeypatch):
    shown, name = [], r"<b>$5 \oops $9"
    monkeypatch.setattr(plots.figures, "display", lambda content, **_: shown.append(content))
    monkeypatch.setattr(MathTextParser, "parse", lambda *_, **__: pytest.fail("read as TeX"))
    plots.show(plots.image_grid({name: torch.rand(1, 3, 4, 4)}, [name]), caption=name, alt=name)
    assert "&lt;b&gt;$5" in shown[1]["text/html"]
