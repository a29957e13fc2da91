"""The package as it ships: its layers, its weights, its wheel, and files of earlier releases."""

import ast
import json
import os
import shutil
import subprocess
import sys

import pytest
import torch

import stlkit
from stlkit.evaluation import score_codes, transformation_codes
from stlkit.results import load_records
from stlkit.storage import SHIPPED_WEIGHTS

LAYERS = ["losses", "networks", "data", "transforms", "methods", "training", "evaluation"]
LAYERS += ["plots", "widgets"]


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_backwards(root, layer):
    files = [*root.glob(f"stlkit/{layer}.py"), *root.glob(f"stlkit/{layer}/*.py")]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_bytes()))]
    imported = {
        n.module.removeprefix("stlkit.").split(".")[0]
        for n in nodes
        if isinstance(n, ast.ImportFrom)
    }
    assert files and not imported & set(LAYERS[LAYERS.index(layer) + 1 :])


def test_the_shipped_code_knows_transformations_of_unseen_photos():
    run, images = stlkit.load_run("stl"), stlkit.load_images("photos", "test", 32)
    trained, control = (
        score_codes(transformation_codes(m, images)) for m in (run, run.untrained())
    )
    assert trained["type"] > control["type"] + 0.2
    assert sum(path.stat().st_size for path in SHIPPED_WEIGHTS.iterdir()) < 15e6


def test_files_of_format_1_open_and_resume(root, tmp_path):
    # These files are never regenerated: they stand for what users have stored.
    folder = shutil.copytree(root / "tests" / "stored" / "format-1", tmp_path / "old")
    old = stlkit.load_run(folder / "run")
    assert (len(old.history), old.finished, old.settings.steps) == (1, False, 4)

    pixels = (torch.arange(8 * 3 * 8 * 8) * 37 % 251).byte().view(8, 3, 8, 8)
    settings = json.loads((folder / "run" / "run.json").read_text())["settings"]
    del settings["epochs"]
    run = stlkit.train(images=stlkit.Images(pixels), out=folder / "run", device="cpu", **settings)
    assert run.finished and run.history.iloc[:1].equals(old.history)
    (record,) = load_records("stl-fig1", folder)
    assert 0 < record["metrics"]["trained"]["linear"] < 1


def test_installed_from_a_wheel_it_trains_and_loads_its_weights(root, tmp_path):
    source, target = tmp_path / "source", tmp_path / "installed"
    shutil.copytree(root / "stlkit", source / "stlkit")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(root / name, source)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-index"]
    subprocess.run([*pip, "--no-build-isolation", "--target", target, source], check=True)
    shutil.rmtree(source)
    program = """
import stlkit, stlkit.results as results
print(stlkit.__file__)
run = stlkit.train("stl", profile="smoke", progress=False)
print(run.finished, stlkit.load_run("stl").finished)
print(len(results.load_records("stl-fig1")), len(results.paper_table("stl-1")))
"""
    environment = os.environ | {"PYTHONPATH": str(target)}
    output = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True
    )
    assert output.splitlines() == [str(target / "stlkit" / "__init__.py"), "True True", "6 4"]
