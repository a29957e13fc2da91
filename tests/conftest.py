import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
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
    monkeypatch.delenv("STLKIT_PRECISION", raising=False)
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


@pytest.fixture
def server(tmp_path, monkeypatch):
    """The address at which this machine serves `tmp_path`."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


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
