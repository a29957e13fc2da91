"""Subsets, splits, the embedded sets and the memory-mapped cache."""

import shutil

import numpy as np
import pytest
import torch
from helpers import png, write
from hypothesis import given, settings
from hypothesis import strategies as st

from stlkit import Images, load_images
from stlkit.data import load_train_and_test, pictures, store
from stlkit.data.embedded import open_photo
from stlkit.data.images import hold_out, summarise
from stlkit.errors import InputError
from stlkit.support.storage import cache_folder


@pytest.mark.parametrize(
    "indices", [[5, 2], torch.tensor([5, 2]), np.array([5, 2]), slice(5, 1, -3)], ids=type
)
def test_a_subset_keeps_its_columns_in_step(toys, indices):
    subset = toys[indices]
    assert torch.equal(subset.pixels, toys.pixels[[5, 2]])
    assert torch.equal(subset.labels, toys.labels[[5, 2]])
    assert subset.factors.values.tolist() == toys.factors.iloc[[5, 2]].values.tolist()


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.integers(1, 40), min_size=1, max_size=8), st.floats(0.01, 0.99))
def test_each_class_gives_its_share_and_keeps_an_image(counts, fraction):
    labels = np.repeat(np.arange(len(counts)), counts)
    held = np.bincount(labels[hold_out(labels, fraction, 0)], minlength=len(counts))
    assert (np.abs(held - np.array(counts) * fraction) <= 1).all()
    assert (held < counts).all()


def test_splits_are_seeded_and_disjoint_and_hold_out_no_unlabelled_image():
    pixels = torch.arange(120, dtype=torch.uint8).view(-1, 1, 1, 1).repeat(1, 3, 1, 1)
    images = Images(pixels, torch.arange(120) % 3 - 1, ["a", "b"])

    def numbers(seed):
        return [set(part.pixels[:, 0].flatten().tolist()) for part in images.split(0.1, seed)]

    rest, held = numbers(0)
    assert rest == set(range(120)) - held
    assert images.split(0.1)[1].labels.bincount().tolist() == [4, 4]
    assert numbers(0) == [rest, held] != numbers(1)
    with pytest.raises(InputError, match="between 0 and 1"):
        images.split(10)
    with pytest.raises(InputError, match="holds out none"):
        images[:3].split(0.1)


def test_a_source_without_splits_gets_a_held_out_fifth(tmp_path):
    train, test = load_train_and_test(write(tmp_path, {f"{i}.png": png(i) for i in range(10)}))
    assert (len(train), len(test), len({*train.paths, *test.paths})) == (8, 2, 10)


def test_photo_splits_share_no_pixel():
    splits = [load_images("photos", split, 16) for split in ("train", "val", "test")]
    for name in splits[0].factors["photo"].unique():
        uses = np.zeros((3, *open_photo(name).size[::-1]), bool)
        for used, images in zip(uses, splits):
            for crop in images.factors[images.factors["photo"] == name].itertuples():
                used[crop.top : crop.top + crop.side, crop.left : crop.left + crop.side] = True
        assert uses.any((1, 2)).all() and uses.sum(0).max() == 1
    crop = splits[0].factors.iloc[9]
    box = (crop.left, crop.top, crop.left + crop.side, crop.top + crop.side)
    expected = pictures.square(open_photo(crop.photo).crop(box), 16).pixels
    assert np.array_equal(splits[0].pixels[9], expected)
    assert splits[0].labels is None


def test_toy_factors_show_in_the_pixels(toys):
    def view(**changes):
        look = {"shape": "duck", "azimuth": 15, "elevation": 10, "colour": "red"}
        wanted = look | {"lighting": "left"} | changes
        (image,) = toys[(toys.factors[list(wanted)] == wanted).all(axis=1)].pixels
        return image.float()

    assert len(toys.pixels.flatten(1).unique(dim=0)) == len(toys)
    assert [view(colour=c).mean((1, 2)).argmax() for c in ("red", "green", "blue")] == [0, 1, 2]
    mirrored = view(azimuth=165, lighting="right").flip(2)
    assert (mirrored - view()).abs().mean() < 0.5 < (view(lighting="right") - view()).abs().mean()


def test_toy_splits_partition_every_object(toys):
    train, test = load_train_and_test("toys", 16)
    assert len(train) + len(test) == len(toys)
    assert train.factors.merge(test.factors).empty
    assert len(test.labels.unique()) == len(toys.classes)


@pytest.fixture
def large(tmp_path, monkeypatch):
    """A folder that counts as too large for memory, and its images as loaded into memory."""
    contents = {f"{i % 2}/{i}.png": png(i) for i in range(30)} | {"0/1-bad.png": b"x"}
    source = write(tmp_path / "set", contents)
    with pytest.warns(UserWarning, match="left out"):
        in_memory = load_images(source)
    monkeypatch.setattr(store, "MEMORY_LIMIT", 1000)
    return source, in_memory


@pytest.mark.filterwarnings("ignore:.*left out")
class TestLargeSets:
    def test_they_are_decoded_once(self, large, monkeypatch):
        source, in_memory = large
        load_images(source, size=16).pixels.zero_()  # must not reach the cache
        monkeypatch.setattr(pictures, "from_bytes", lambda *_: pytest.fail("decoded again"))
        cached = load_images(source, size=16)
        assert summarise(cached) == summarise(in_memory)
        assert (cached.paths, cached.skipped) == (in_memory.paths, in_memory.skipped)
        assert torch.equal(cached.split(0.2)[0].pixels, in_memory.split(0.2)[0].pixels)

    def test_a_changed_file_or_a_cut_cache_is_decoded_again(self, large):
        source, in_memory = large
        load_images(source)
        (raw,) = cache_folder().rglob("*.pixels")
        raw.write_bytes(raw.read_bytes()[:100])
        assert torch.equal(load_images(source).pixels, in_memory.pixels)
        (source / in_memory.paths[0]).write_bytes((source / in_memory.paths[1]).read_bytes())
        assert torch.equal(load_images(source).pixels[0], in_memory.pixels[1])

    def test_a_full_disk_is_foreseen(self, large, monkeypatch):
        usage = shutil.disk_usage(".")._replace(free=10)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
        with pytest.raises(InputError, match="STLKIT_CACHE"):
            load_images(large[0])

    def test_they_train_like_sets_in_memory(self, large, smoke):
        runs = [smoke(images=i, size=16, batch_size=8) for i in (load_images(large[0]), large[1])]
        assert runs[0].history.equals(runs[1].history)


def test_a_cache_larger_than_any_memory_opens(tmp_path):
    with (tmp_path / "sparse").open("w+b") as file:
        file.truncate(1_000_000 * 3 * 224**2)
        pixels = store._as_tensor(file, 224)
    (tmp_path / "sparse").unlink()
    assert pixels.shape == (1_000_000, 3, 224, 224) and pixels[-1].sum() == 0
