"""The notebooks' first cell, and the repository's address that it installs from."""

import json
import os
import shutil
import subprocess
import sys
import types
from pathlib import Path

import nbformat
import papermill
import pytest
import torch
from helpers import write

from stlbook.downloads import offer_downloads
from stlbook.site import read_address
from stlkit import chapter
from stlkit.chapter import colab, set_up
from stlkit.cli import main
from stlkit.errors import InputError
from stlkit.support.storage import downloads_folder

ADDRESS = "https://github.com/OWNER/NAME"
# It stands in for Colab's own module, which Colab imports before any cell runs.
STAND_IN = """
import os, shutil, sys, types
sys.modules["google.colab"] = colab = types.ModuleType("google.colab")
colab.files = types.SimpleNamespace(upload=lambda: {shutil.move(os.environ["UPLOAD"], "."): b""})
colab.drive = types.SimpleNamespace(mount=lambda at: os.makedirs(f"{at}/MyDrive", exist_ok=True))
"""


@pytest.fixture
def book(root, tmp_path, monkeypatch):
    shutil.copytree(root / "notebooks", tmp_path / "notebooks")
    shutil.copy(root / "_config.yml", tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def first_cells(root):
    notebooks = (nbformat.read(path, 4) for path in root.glob("notebooks/*.ipynb"))
    return {next(c.source for c in each.cells if c.cell_type == "code") for each in notebooks}


@pytest.fixture
def first_cell(book, monkeypatch):
    """Runs it as on Colab, and returns what it asked pip to install."""

    def run(upload=dict, pip_status=0):
        asked, files = [], types.SimpleNamespace(upload=upload)
        monkeypatch.setitem(
            sys.modules, "google.colab", types.SimpleNamespace(drive=0, files=files)
        )
        result = types.SimpleNamespace(returncode=pip_status, stderr="no space left")
        monkeypatch.setattr(
            subprocess, "run", lambda command, **_: asked.append(command[-1]) or result
        )
        (cell,) = first_cells(book)
        exec(cell, {})
        return asked

    return run


def test_one_setting_tells_every_notebook_where_to_install_from(book, first_cell):
    assert main(["link", ADDRESS + ".git"]) == 0 and read_address(book) == ADDRESS
    assert first_cell() == [f"git+{ADDRESS}"]


def test_the_first_cell_survives_a_renamed_wheel_a_cancelled_upload_and_a_failed_install(
    book, first_cell
):
    def upload():
        write(book / "a.zip", {"stlkit/a.py": b"", "stlkit-0.2.dist-info/RECORD": b""})
        return {(book / "a.zip").rename("stlkit-0.2-py3-none-any (1).whl").name: b""}

    assert main(["link", ""]) == 0
    with pytest.raises(RuntimeError, match="No wheel came"):
        first_cell()
    with pytest.raises(RuntimeError, match="could not install .*\nno space left"):
        first_cell(upload, pip_status=1)
    assert first_cell() == ["stlkit-0.2-py3-none-any.whl"] == [p.name for p in book.glob("*.whl")]


def test_a_run_is_found_on_drive_with_its_images(smoke, tmp_path, monkeypatch):
    mounted, home = [], tmp_path / "drive" / "MyDrive" / "stlkit" / "runs" / "mine"
    smoke(out=home, steps=1)
    chapter.note_source(home, "toys")
    stand_in = types.SimpleNamespace(drive=types.SimpleNamespace(mount=mounted.append))
    monkeypatch.setitem(sys.modules, "google.colab", stand_in)
    monkeypatch.setattr(colab, "CONTENT", tmp_path)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    given = chapter.find_run("runs/mine")
    assert (len(given.run.history), given.source) == (1, "toys")
    assert mounted == [str(tmp_path / "drive")]


@pytest.mark.parametrize("has_gpu", [False, True])
def test_on_colab_it_works_on_drive_and_says_if_there_is_no_gpu(
    tmp_path, monkeypatch, capsys, has_gpu
):
    monkeypatch.setitem(sys.modules, "google.colab", types.SimpleNamespace())
    monkeypatch.setattr("torch.cuda.is_available", lambda: has_gpu)
    monkeypatch.setattr(colab, "CONTENT", tmp_path)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="not mounted"):
        set_up(keep_on_drive=True)
    home = tmp_path / "drive" / "MyDrive" / "stlkit"
    home.parent.mkdir(parents=True)
    (tmp_path / "stlkit-1-py3-none-any.whl").touch()
    set_up(keep_on_drive=True)
    assert (
        Path.cwd() == home and downloads_folder() == home / "downloads" and list(home.glob("*.whl"))
    )
    assert ("This runtime has no GPU" in capsys.readouterr().out) != has_gpu


def test_an_address_that_is_code_or_that_the_notebooks_lack_is_refused(book):
    before, address = first_cells(book), read_address(book)
    assert main(["link", 'https://a.example/"; print(1) #']) == 1 and first_cells(book) == before
    config = book / "_config.yml"
    config.write_text(config.read_text().replace(f'url: "{address}"', f'url: "{ADDRESS}"'))
    with pytest.raises(InputError, match="Run: stlkit link"):
        read_address(book)


@pytest.mark.skipif(
    "STLKIT_COLAB_PYTHON" not in os.environ, reason="see tests/colab-requirements.txt"
)
def test_lone_notebooks_install_replace_nothing_and_continue_from_drive(
    root, tmp_path, monkeypatch
):
    python = os.environ["STLKIT_COLAB_PYTHON"]
    monkeypatch.delenv("PYTHONPATH", raising=False)

    def pip(*arguments):
        return subprocess.check_output([python, "-m", "pip", *arguments], cwd=tmp_path, text=True)

    offer_downloads(root, tmp_path / "site", "")
    (tmp_path / "start.py").write_text(STAND_IN)
    kernel = {
        "argv": [python, "-m", "ipykernel_launcher", "-f", "{connection_file}"],
        "env": {
            "PYTHONSTARTUP": str(tmp_path / "start.py"),
            "UPLOAD": str(*tmp_path.glob("*/*.whl")),
        },
    }
    (tmp_path / "kernels/colab").mkdir(parents=True)
    names = {"display_name": "Colab", "language": "python"}
    (tmp_path / "kernels/colab/kernel.json").write_text(json.dumps(kernel | names))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))

    def run_all(name):
        pip("uninstall", "--yes", "--quiet", "stlkit")  # a new runtime has forgotten it
        notebook = nbformat.read(root / "notebooks" / f"{name}.ipynb", 4)
        cell = notebook.cells[1]
        cell.source = cell.source.replace("keep_on_drive = False", "keep_on_drive = True")
        cell.source = cell.source.replace("/content", str(tmp_path))
        moved = f"from stlkit.chapter import colab; colab.CONTENT = Path({str(tmp_path)!r})"
        cell.source = cell.source.replace("set_up(keep", f"{moved}\nset_up(keep")
        cell.source = cell.source.replace(f'"{read_address(root)}"  #', '""  #')
        options = {"kernel_name": "colab", "cwd": tmp_path, "progress_bar": False}
        return json.dumps(
            papermill.execute_notebook(notebook, None, {"profile": "smoke"}, **options)
        )

    before = {line for line in pip("list", "--format=freeze").split() if "stlkit" not in line}
    first = run_all("14_your_own_images")
    assert "widget-view" in first and "already holds" not in first
    assert before < set(pip("list", "--format=freeze").split())
    assert list(tmp_path.glob("drive/MyDrive/stlkit/runs/*/step-*.safetensors"))
    assert "This runtime has no GPU" in first or torch.cuda.is_available()
    next(tmp_path.glob("*.whl")).unlink()  # the runtime's own disk is gone
    assert "already holds" in run_all("14_your_own_images")  # and the wheel is not asked for again
