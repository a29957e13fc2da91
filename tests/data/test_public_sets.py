"""torchvision's readers, on small archives in the official formats, served from this machine."""

import hashlib
import pickle

import numpy as np
import pytest
import torch
from helpers import write
from torchvision.datasets import CIFAR10, CIFAR100, STL10

import stlkit
from stlkit.data.downloads import DOWNLOADS, Download
from stlkit.errors import InputError


def md5(content):
    return hashlib.md5(content).hexdigest()


@pytest.fixture
def serve(tmp_path, server, monkeypatch):
    def publish(reader, files):
        folder = reader.base_folder
        archive = write(tmp_path / reader.filename, {f"{folder}/{n}": c for n, c in files.items()})
        download = Download(f"{server}/{archive.name}", md5(archive.read_bytes()))
        monkeypatch.setitem(DOWNLOADS, reader.__name__.lower(), [download])
        for part in ("train_list", "test_list"):
            sums = [[name, md5(files[name])] for name, _ in getattr(reader, part)]
            monkeypatch.setattr(reader, part, sums)
        return archive

    return publish


@pytest.fixture
def stl10(serve):
    pixels = np.random.default_rng(0).integers(0, 256, (3, 10, 3, 96, 96), "uint8")
    parts = zip(("train", "unlabeled", "test"), pixels)
    files = {f"{name}_X.bin": part.swapaxes(2, 3).tobytes() for name, part in parts}
    files |= {f"{name}_y.bin": bytes([1, 2] * 5) for name in ("train", "test")}
    return serve(STL10, files | {"class_names.txt": b"airplane\nbird\n"}), torch.from_numpy(pixels)


def test_unlabelled_images_are_for_pretraining_and_not_for_probes(stl10, smoke):
    train, test = stlkit.load_images("stl10"), stlkit.load_images("stl10", "test")
    assert torch.equal(train.pixels, stl10[1][:2].flatten(0, 1))
    assert train.labels.tolist() == [0, 1] * 5 + [-1] * 10
    assert train.classes == ["airplane", "bird"]
    assert smoke(images="stl10", batch_size=4, steps=1).data.count == 20

    seen = []
    stlkit.linear_probe(lambda x: seen.append(len(x)) or x.mean((2, 3)), train, test)
    assert [count for count in seen if count > 2] == [10, 10]  # two are tried first


@pytest.mark.parametrize("reader", [CIFAR10, CIFAR100])
def test_cifar(serve, monkeypatch, reader):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 3, 32, 32), "uint8")
    labels = "labels" if reader is CIFAR10 else "fine_labels"
    batch = pickle.dumps({"data": pixels.reshape(2, -1), labels: [1, 0]})
    names = pickle.dumps({reader.meta["key"]: ["a", "b"]})
    monkeypatch.setattr(reader, "meta", reader.meta | {"md5": md5(names)})
    files = {name: batch for name, _ in reader.train_list + reader.test_list}
    serve(reader, files | {reader.meta["filename"]: names})
    images = stlkit.load_images(reader.__name__.lower(), "test")
    assert np.array_equal(images.pixels, pixels)
    assert (images.labels.tolist(), images.classes) == ([1, 0], ["a", "b"])


@pytest.mark.parametrize("spoil", [lambda f: f.unlink(), lambda f: f.write_bytes(b"other")])
def test_a_failed_download_gives_a_manual_route_that_works(stl10, spoil):
    archive, content = stl10[0], stl10[0].read_bytes()
    spoil(archive)
    with pytest.raises(InputError, match="download http://127.0.0.1.* by hand") as error:
        stlkit.load_images("stl10")
    target = stlkit.support.storage.data_folder() / archive.name
    assert str(target) in str(error.value)
    target.write_bytes(content)
    assert len(stlkit.load_images("stl10")) == 20


def test_an_archive_on_drive_outlasts_the_runtime(stl10, tmp_path, monkeypatch):
    monkeypatch.setenv("STLKIT_DOWNLOADS", str(tmp_path / "drive"))
    stlkit.load_images("stl10")
    assert [path.name for path in (tmp_path / "drive").iterdir()] == [stl10[0].name]
    stl10[0].unlink()
    monkeypatch.setenv("STLKIT_DATA", str(tmp_path / "new runtime"))
    assert len(stlkit.load_images("stl10")) == 20
