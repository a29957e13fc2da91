"""A downloaded notebook keeps working, because it uses only what the API page lists."""

import ast
import re
from functools import cache
from importlib import import_module

import nbformat
import numpy as np
import pytest
import torch
from conftest import ROOT
from IPython.core.inputtransformer2 import TransformerManager
from torch.nn import functional as F

from stlbook.experiments.colour_and_place import colour_histogram
from stlkit.methods.matching import soft_matches

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
DIRECTIVE = re.compile(r"^\.\. auto(\w+):: ([\w.]+).*(?:\n +:members: *(.*))?", re.M)


@cache
def public_names():
    names = set()
    for kind, name, members in DIRECTIVE.findall((ROOT / "book" / "api.md").read_text("utf-8")):
        if kind == "module":
            listed = members.split(", ") if members else import_module(name).__all__
            names.update(f"{name}.{member}" for member in listed)
        else:
            names.add(name)
    return names | {"stlkit.linear_probe", "stlkit.knn_probe"}  # which the page gives in words


def code_of(path):
    """The cells, and the examples and solutions in the text."""
    pieces = []
    for cell in nbformat.read(path, 4).cells:
        if cell.cell_type == "code":
            pieces.append(TransformerManager().transform_cell(cell.source))
        else:
            pieces += re.findall(r"```python\n(.*?)```", cell.source, re.S)
    return "\n".join(pieces)


def names_used(code):
    """All that is imported, and all that is reached from there by dots, by its full name."""
    nodes = list(ast.walk(ast.parse(code)))
    used, full_names = set(), {"stlkit": "stlkit", "stlbook": "stlbook"}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            home = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                used.add(home + alias.name)
                full_names[alias.asname or alias.name] = home + alias.name
    for node in nodes:
        if isinstance(node, ast.Attribute) and re.fullmatch(r"[\w.]+", ast.unparse(node)):
            first, _, rest = ast.unparse(node).partition(".")
            if first in full_names:
                used.add(f"{full_names[first]}.{rest}")
    return {name for name in used if name.partition(".")[0] in ("stlkit", "stlbook")}


def private_names(code):
    def is_public(name):
        """It is a listed name, an attribute of one, or a module on the way to one."""
        return any(
            f"{name}.".startswith(f"{public}.") or public.startswith(f"{name}.")
            for public in public_names()
        )

    return sorted(name for name in names_used(code) if not is_public(name))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_uses_only_public_names(path):
    assert private_names(code_of(path)) == []


@pytest.mark.parametrize(
    "code, private",
    [
        ("from stlkit.plots import show, use_style", "stlkit.plots.use_style"),
        ("import stlkit\nstlkit.data.images.summarise(x)", "stlkit.data.images.summarise"),
        ("from stlkit import plots as p\np.use_style()", "stlkit.plots.use_style"),
        ("import stlbook.ledger", "stlbook.ledger"),
    ],
)
def test_a_private_name_is_noticed_however_it_is_reached(code, private):
    assert private in private_names(code)


def function_of(notebook, name):
    """A chapter cannot compare its own version with ours itself, where ours is not public."""
    nodes = ast.parse(code_of(ROOT / "notebooks" / f"{notebook}.ipynb")).body
    (definition,) = (node for node in nodes if getattr(node, "name", "") == name)
    names = {"torch": torch, "np": np, "F": F}
    exec(ast.unparse(definition), names)
    return names[name]


def test_chapter_19_matches_as_the_package_does():
    cosines = 0.5 + 0.5 * torch.rand(10, 10, generator=torch.Generator().manual_seed(0))
    theirs = soft_matches(cosines, torch.tensor(True), floor=0.7)
    assert torch.allclose(function_of("19_label_one", "sinkhorn")(cosines), theirs, atol=1e-3)


def test_chapter_18_shows_the_histogram_that_its_records_used(photos):
    pixels = photos.pixels[:8] / 255
    assert torch.allclose(function_of("18_scale", "histogram")(pixels), colour_histogram(pixels))
