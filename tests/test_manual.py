"""The Python examples of the README and the manual run, page by page, at the smallest size."""

import re
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import timm
import torch
from helpers import encoded, write
from torch import nn
from torch.testing import assert_close
from torch.utils.data import TensorDataset
from torchvision.transforms.functional import to_pil_image

import stlkit

ROOT = Path(__file__).parents[1]
OBJECTS, POSES = 8, 10


def examples(page):
    return re.findall(r"^```python\n(.*?)^```$", page.read_text("utf-8"), re.M | re.S)


def run_page(page, **assumed):
    """The names that the page's examples leave behind, given those that it assumes."""
    names = {"__name__": "manual", **assumed}
    for number, code in enumerate(examples(ROOT / page), 1):
        exec(compile(code, f"{page}, example {number}", "exec"), names)
    return names


@pytest.fixture(scope="module")
def trucks():
    """Each truck in the same poses, truck by truck."""
    whole = stlkit.load_images("toy_trucks", "all", 32)
    rows = [torch.where(whole.labels == truck)[0][::4][:POSES] for truck in range(OBJECTS)]
    return whole[torch.cat(rows)]


@pytest.fixture(autouse=True)
def readers_folder(tmp_path, monkeypatch, trucks):
    """The files that the examples name, and a `train` that is brief and downloads nothing."""
    files = {f"{row:03}.png": encoded(to_pil_image(x)) for row, x in enumerate(trucks.pixels)}
    table = pd.DataFrame({"file": list(files), "person": trucks.labels.numpy()})
    table["sign"] = pd.Series([f"sign {pose}" for pose in range(POSES)])  # the first person's
    table.to_csv(tmp_path / "list.csv", index=False)
    write(tmp_path / "my_photos", files)
    sorted_files = {f"{who}/{name}": files[name] for name, who in zip(files, table["person"])}
    write(tmp_path / "my_images.zip", sorted_files)
    write(tmp_path / "my_objects.zip", sorted_files)
    monkeypatch.chdir(tmp_path)

    train, create_model = stlkit.train, timm.create_model

    def briefly(method, images, **keywords):
        stlkit.profiles.choose_settings("stl", keywords.get("profile", "quick"))  # it must exist
        as_at_cpu = {"encoder": "small"} if method == "stl" else {}
        brief = {"profile": "smoke", "steps": 2, "progress": False, "device": "cpu"}
        return train(method, images, **as_at_cpu | keywords | brief)

    def with_random_weights(name, **keywords):
        return create_model(name, **keywords | {"pretrained": False})

    monkeypatch.setattr(stlkit, "train", briefly)
    monkeypatch.setattr(timm, "create_model", with_random_weights)


def test_readme(monkeypatch):
    monkeypatch.setattr(stlkit, "compare", partial(stlkit.compare, profile="smoke", steps=2))
    names = run_page("README.md", model=nn.Conv2d(3, 4, 3, padding=1))
    filled, errors = names["filled"], names["errors"].set_index("transformation")["error"]
    assert list(filled) == ["path", "sign", "confidence", "given"]
    assert filled["given"].sum() == POSES and filled["sign"].count() == OBJECTS * POSES
    assert list(names["table"]["model"].unique()) == ["all", "keep colour", "ImageNet"]
    assert errors["shift"] < 0.01 < errors["rot90"]
    assert_close(stlkit.load_run("runs/stl").encode(names["images"]), names["features"])


def test_data(trucks):
    names = run_page("book/data.md")
    assert (len(names["rest"]), len(names["validation"])) == (OBJECTS * (POSES - 1), OBJECTS)
    assert names["hands"].labels.equal(trucks.labels)
    assert names["hands"].factors["sign"].count() == POSES


def test_training(trucks):
    pixels = trucks.pixels[:4] / 255
    names = run_page("book/training.md", pixels=pixels)
    assert_close(names["features"], names["run"].encode(pixels), atol=1e-4, rtol=1e-4)
    assert len(names["losses"]) == 2
    assert names["turns"].finished and names["turns"].settings.pairs == "azimuth"


def test_domains():
    names = run_page("book/domains.md")
    assert names["run"].settings.match_floor == 0.7
    assert list(names["scores"]) == ["domain", "round trip"]
    assert names["pictures"].shape == (8, 3, 32, 32)


def test_own_code(trucks):
    encoder = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    before = encoder[0].weight.clone()
    dataset, labels = TensorDataset(trucks.pixels / 255, trucks.labels), trucks.labels.tolist()
    names = run_page("book/own_code.md", encoder=encoder, width=8, dataset=dataset, labels=labels)
    assert set(names["terms"]) == {"loss", "inv", "equi", "trans"} and names["loss"].isfinite()
    assert not encoder[0].weight.equal(before)
    assert isinstance(names["run"].model, names["Mine"])
    assert names["run"].settings.temperature == 0.1
    assert isinstance(names["shifted"].model.phi, names["Shift"])
    assert list(names["table"]["model"].unique()) == ["STL", "shifted", "shipped"]


def test_every_page_with_examples_has_a_test():
    pages = [page for page in [ROOT / "README.md", *ROOT.glob("book/*.md")] if examples(page)]
    assert pages and all(f"test_{page.stem.lower()}" in globals() for page in pages)
