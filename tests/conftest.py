import os
from pathlib import Path

import pytest
import torch

import stlkit

ROOT = Path(__file__).parents[1]
_REAL_DATA = Path(os.environ.get("STLKIT_DATA") or ROOT.parent / "shared" / "data").absolute()


@pytest.fixture(autouse=True)
def private_folders(tmp_path_factory, monkeypatch):
    """No test reads or fills the user's cache."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("STLKIT_CACHE", str(home / "cache"))
    monkeypatch.setenv("STLKIT_DATA", str(home / "data"))
    monkeypatch.setenv("MPLBACKEND", "agg")
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def real_data():
    def find(name):
        path = _REAL_DATA / f"{name}.tar.gz"
        if not path.exists():
            pytest.skip(f"needs {name}.tar.gz in STLKIT_DATA or ../shared/data")
        return path

    return find


@pytest.fixture(scope="session")
def photos():
    return stlkit.load_images("photos", "val", 32)


@pytest.fixture(scope="session")
def toys():
    return stlkit.load_images("toys", "all", 32)


@pytest.fixture
def smoke(photos):
    """`train` at its smallest, on the CPU."""

    def train(method="stl", images=photos, **keywords):
        defaults = {"profile": "smoke", "progress": False, "device": "cpu"}
        return stlkit.train(method, images, **defaults | keywords)

    return train
