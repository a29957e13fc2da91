"""The package as it ships: its layers, its weights, its wheel, and files of earlier releases."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys

import torch

import stlkit
from stlkit.chapter.first_cell import SHORT_WAITS
from stlkit.evaluation import score_codes, transformation_codes
from stlkit.results import load_records
from stlkit.support.storage import SHIPPED_WEIGHTS

# The library, in the order in which its parts may import one another.
LAYERS = [
    "errors",
    "support",
    "networks",
    "losses",
    "data",
    "transforms",
    "methods",
    "profiles",
    "training",
]
LAYERS += ["evaluation", "plots", "report", "results", "widgets", "audit", "exercises", "chapter"]
OUTSIDE = {"cli", "__main__", "__init__"}


def imports_by_part(root):
    parts = {}
    for file in root.glob("stlkit/**/*.py"):
        names = parts.setdefault(
            file.relative_to(root / "stlkit").parts[0].removesuffix(".py"), set()
        )
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                paths = [(prefix + alias.name).split(".") for alias in node.names]
                names.update(path[1] for path in paths if path[0] == "stlkit" and path[1:])
                names.update(path[0] for path in paths if path[0] == "stlbook")
    return parts


def test_imports_point_one_way(root):
    parts = imports_by_part(root)
    assert set(LAYERS) <= parts.keys() and "training" in parts["evaluation"]
    for part in parts.keys() - OUTSIDE:
        assert not parts[part] & {*OUTSIDE, "stlbook"}, part
        assert not parts[part] & set(LAYERS[LAYERS.index(part) + 1 :]), part


def test_the_architecture_page_lists_the_parts_in_that_order_and_only_real_files(root):
    page = (root / "book" / "architecture.md").read_text("utf-8")
    layout = page[page.index("| In `stlkit/` | Its job") : page.index("| In `stlbook/`")]
    firsts = re.findall(r"^\| (.*?) \|", layout, re.M)[1:]
    assert re.findall(r"`(\w+)", "".join(firsts)) == [*LAYERS, "cli"]
    for name in re.findall(r"`([\w/]+\.py)`", page):
        homes = ("stlkit", "stlbook", "tests")
        assert any(any((root / home).rglob(name)) for home in homes), name


def test_the_loss_alone_loads_few_modules():
    program = "import sys, stlkit; stlkit.STLLoss; print(sum('stlkit' in m for m in sys.modules))"
    assert int(subprocess.check_output([sys.executable, "-c", program])) <= 10


def test_importing_changes_no_variable_and_the_released_paths_work():
    program = """
import importlib, os, sklearn, torch, torchvision
before = dict(os.environ)
import stlkit
for name in ("chapter", "exercises"):
    importlib.import_module("stlkit." + name)
print([getattr(stlkit, name) for name in stlkit.__all__] and dict(os.environ) == before)
"""
    clean = {name: value for name, value in os.environ.items() if name not in SHORT_WAITS}
    assert (
        subprocess.check_output([sys.executable, "-c", program], env=clean, text=True) == "True\n"
    )


def test_the_command_line_shortens_the_threads_waits_before_torch_is_loaded():
    program = """
import os, sys
from stlkit import chapter, cli
cli.main(["link", "no address"])
print("torch" in sys.modules, os.environ.get("GOMP_SPINCOUNT"))
"""
    clean = {name: value for name, value in os.environ.items() if name not in SHORT_WAITS}
    for own, expected in [
        ({}, SHORT_WAITS["GOMP_SPINCOUNT"]),
        ({"OMP_WAIT_POLICY": "ACTIVE"}, "None"),
    ]:
        output = subprocess.check_output(
            [sys.executable, "-c", program], env=clean | own, text=True
        )
        assert output.split() == ["False", expected]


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
    for name in ("stlkit", "stlbook"):
        shutil.copytree(root / name, source / name, ignore=shutil.ignore_patterns("*.pyc*"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(root / name, source)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-index"]
    subprocess.run([*pip, "--no-build-isolation", "--target", target, source], check=True)
    shutil.rmtree(source)
    program = """
import torch, stlkit, stlkit.results as results
print(stlkit.__file__)
run = stlkit.train("stl", profile="smoke", progress=False)
print(run.finished, stlkit.load_run("stl").finished)
class Mine(stlkit.Method):
    def forward(self, batch):
        y1, y2 = map(self.encoder, batch.views)
        return {"loss": stlkit.losses.info_nce(y1, y2, 0.2)}, y1
module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3072, 4))
pixels = torch.rand(32, 3, 32, 32)
stlkit.train(Mine, pixels.numpy(), profile="smoke", encoder=module, out="mine", progress=False)
run = stlkit.load_run("mine", method=Mine, encoder=module)
y1, y2 = map(run.encode, stlkit.aligned_views(pixels))
print(*stlkit.STLLoss(4)(y1, y2), len(stlkit.domain_batches([0, 0, 1, 1], 2, 2)))
print(len(results.load_records("stl-fig1")), len(results.paper_table("stl-1")))
import stlbook.ledger
print(stlbook.__file__, "<table>" in stlbook.ledger.as_markdown())
"""
    environment = os.environ | {"PYTHONPATH": str(target)}
    output = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True
    )
    home = str(target / "stlkit" / "__init__.py")
    book = f"{target / 'stlbook' / '__init__.py'} True"
    assert output.splitlines() == [home, "True True", "loss inv equi trans 1", "6 4", book]
