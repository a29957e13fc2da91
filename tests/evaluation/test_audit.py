"""`stlkit evaluate`, `embed` and `report`."""

import csv
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from helpers import encoded, png, write
from PIL import Image
from torch import nn
from torchvision.transforms import Normalize

import stlkit
from stlkit import audit
from stlkit.audit.models import control_of, open_model
from stlkit.audit.page import readable_until
from stlkit.cli import main
from stlkit.data import folders, load_train_and_test
from stlkit.evaluation.summary import effective_rank

NAMES = ["=1+1", "<script>$x$"]


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch, photos):
    """An archive that is not in the order of its names, with classes that look like code."""
    monkeypatch.chdir(tmp_path)
    pictures = photos.pixels[::4][:60].permute(0, 2, 3, 1).numpy()
    files = {
        f"{NAMES[n < 30]}/{99 - n}.png": encoded(Image.fromarray(p)) for n, p in enumerate(pictures)
    }
    return str(write(tmp_path / "<i>set.tar.gz", files))


@pytest.fixture
def hub(monkeypatch):
    """timm's own networks, with seeded weights in place of downloaded ones."""
    create = timm.create_model

    def offline(name, pretrained=False, **options):
        with torch.random.fork_rng():
            torch.manual_seed(int(pretrained))
            return create(name, **options)

    monkeypatch.setattr(timm, "create_model", offline)


def test_evaluate_agrees_with_the_probes_and_compares_a_sweep(smoke, source, capsys):
    runs = [
        smoke("simclr", source, hold_out=0.2, temperature=t, out=f"runs/{t}") for t in (0.1, 0.5)
    ]
    assert main(["evaluate", "runs/0.1", "runs/0.5", source, "--out", "new/scores.json"]) == 0
    assert "temperature" in capsys.readouterr().out
    written = json.loads(Path("new/scores.json").read_bytes())
    second, (train, test) = written["models"][1], load_train_and_test(source, 32)
    assert (written["format"], second["settings"]) == (1, {"temperature": 0.5})
    for state, run in {"trained": runs[1], "untrained": runs[1].untrained()}.items():
        assert second[state] == {
            "linear": stlkit.linear_probe(run, train, test),
            "knn": stlkit.knn_probe(run, train, test),
            "effective rank": pytest.approx(effective_rank(run.encode(test).numpy()), rel=1e-4),
        }


@pytest.mark.parametrize(
    "method, own",
    [
        ("stl", {"type", "hue strength", "MRR"}),
        ("abcd", {"domain"}),
        ("autoencoder", {"squared error"}),
    ],
)
def test_a_run_gets_its_methods_own_scores(smoke, source, method, own):
    table = audit.evaluate(smoke(method, source, hold_out=0.2, steps=2), source)
    assert own <= set(table) and table.notna().all(axis=None) and len(table) == 2


def test_the_effective_rank_counts_equal_directions():
    assert effective_rank(np.diag([3.0, 3, 3, 0])) == pytest.approx(3)
    assert (
        effective_rank(np.ones((5, 4))) == pytest.approx(1)
        and effective_rank(np.zeros((2, 2))) == 0
    )


def test_embed_in_parts_equals_the_whole_in_both_formats(source, monkeypatch):
    monkeypatch.setattr(folders, "_PART_BYTES", 7 * 3 * 32**2)
    images = stlkit.load_images(source)
    expected = stlkit.load_run("simclr").encode(images).numpy()
    assert [main(["embed", "simclr", source, "--out", f"f.{end}"]) for end in ("npz", "csv")] == [
        0,
        0,
    ]
    arrays = np.load("f.npz")
    assert arrays["features"] == pytest.approx(expected, abs=1e-4)
    assert arrays["paths"].tolist() == images.paths and arrays["classes"].tolist() == images.classes
    assert arrays["labels"].tolist() == images.labels.tolist()
    with Path("f.csv").open(encoding="utf-8") as file:
        _, *rows = csv.reader(file)
    assert (rows[0][1], rows[-1][:2]) == (NAMES[1], ["'" + images.paths[-1], "'=1+1"])
    assert np.array([row[2:] for row in rows], float) == pytest.approx(expected, abs=1e-4)


def test_embed_never_holds_all_the_pixels(smoke, tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "_PART_BYTES", 4 * 3 * 128**2)
    run, flat = smoke("simclr", size=128, steps=0), encoded(Image.new("RGB", (128, 128)))
    write(tmp_path / "large", {f"{number}.png": flat for number in range(200)})
    audit.embed(run, "large", "f.npz")  # the first call imports
    tracemalloc.start()
    audit.embed(run, "large", "f.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * 3 * 128**2 / 5


@pytest.mark.filterwarnings("ignore:.*enlarged")
@pytest.mark.parametrize("name", ["test_resnet.r160_in1k", "test_vit.r160_in1k"])
def test_a_pretrained_model_gets_its_own_size_and_normalisation(hub, tmp_path, name):
    write(tmp_path / "two", {"a.png": png(0), "b.png": png(1)})
    network = timm.create_model(name, pretrained=True, num_classes=0).eval()
    standardise = Normalize(network.pretrained_cfg["mean"], network.pretrained_cfg["std"])
    expected = network(standardise(stlkit.load_images("two", size=160).pixels / 255)).detach()
    features = np.load(audit.embed(f"timm:{name}", "two", "f.npz", fit="whole"))["features"]
    assert features == pytest.approx(expected.numpy(), abs=1e-4)
    run = open_model(f"timm:{name}")
    assert not torch.allclose(
        control_of(run).encode(stlkit.load_images("two")), expected, atol=1e-2
    )


class Grey(nn.Module):
    def forward(self, x):
        return stlkit.transforms.grey(x)


def test_the_report_finds_the_layer_that_drops_colour(smoke, photos):
    network = nn.Sequential(nn.ReLU(), Grey(), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten())
    run = smoke("simclr", encoder=network, steps=0)
    pastels = stlkit.Images((80 + 0.3 * photos.pixels).byte())
    table = audit.report(run, pastels, pairs_per_type=60, types=["saturation", "brightness"])
    strength = table.pivot_table("strength", "transformation", "layer", sort=False)
    assert list(strength) == ["pixels", *(f"layer {n}" for n in range(1, 6)), "output"]
    assert readable_until(strength.loc["saturation"]) == "last at layer 1"
    assert readable_until(strength.loc["brightness"]) == "at the output"


def test_the_page_needs_nothing_else_and_keeps_names_as_text(smoke, source, tmp_path):
    smoke("simclr", steps=0, out="_<b>$a_$")
    table = audit.report(["_<b>$a_$"], source, "report.html", pairs_per_type=40)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "_&lt;b&gt;$a_$" in page and "&lt;i&gt;set" in page and "<b>" not in page
    assert "http" not in page.replace(page[page.index("base64,") : page.index("alt=")], "")
    assert all(f">{value:.2f}<" in page for value in table[["strength", "error"]].stack().dropna())


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["embed", "simclr", "photos", "--out", "f.npy"], ".npz, .csv"),
        (["embed", "simclr", "toys", "--out", "f.npz", "--split", "val"], "no split 'val'"),
        (["evaluate", "stl", "nothing", "photos"], "Found no checkpoint"),
        (["evaluate", "timm:resnet18.nope", "photos"], "no weights for"),
        (["report", "timm:nope", "--data", "photos"], "timm has no model"),
        (["report", "stl", "--data", "photos", "--out", "."], "is a folder"),
    ],
)
def test_mistakes_are_messages(capsys, arguments, message):
    assert main(arguments) == 1 and message in capsys.readouterr().err
