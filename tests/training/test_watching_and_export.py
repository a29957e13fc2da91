"""Callbacks, TensorBoard, and files that are used without stlkit."""

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch
from helpers import assert_same_run
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.testing import assert_close

import stlkit
from stlkit.errors import InputError
from stlkit.training import board


def test_watching_changes_nothing_and_a_resumed_log_has_each_step_once(smoke, toys, tmp_path):
    images, seen = toys[::20], {}
    keywords = {"steps": 4, "tensorboard": True, "out": tmp_path}
    smoke("stl", images, max_minutes=0, callback=seen.__setitem__, **keywords)
    run = smoke("stl", images, callback=lambda step, terms: seen.update({step: terms}), **keywords)
    assert_same_run(run, smoke("stl", images, steps=4))
    assert seen == run.history.to_dict("index")

    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    for tag in ("loss/loss", "loss/equi", "collapse/rank", "collapse/spread"):
        logged = {event.step: event.value for event in events.Scalars(tag)}
        assert logged == pytest.approx(run.history[tag.split("/")[1]].to_dict())
    accuracies = events.Scalars("seen/knn_accuracy")
    assert [event.step for event in accuracies] == [0, 1, 2, 3, 4]


def test_the_logged_accuracy_is_the_knn_probes_on_the_held_out_split(smoke, tmp_path, monkeypatch):
    monkeypatch.setattr(board, "_MOST_KNOWN", 4000)
    train, test = (stlkit.load_images("toys", split, 8) for split in ("train", "test"))
    run = smoke("simclr", "toys", size=8, steps=1, tensorboard=True, out=tmp_path)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    logged = events.Scalars("held_out/knn_accuracy")[-1].value
    assert logged == pytest.approx(stlkit.knn_probe(run, train, test), abs=0.005) and logged > 0.15


@pytest.mark.parametrize(
    "keywords, message",
    [
        ({"tensorboard": True}, "Pass out="),
        ({"callback": lambda: 0}, r"\(step, terms\)"),
        ({"callback": 3}, "function"),
    ],
)
def test_what_cannot_watch_is_refused_before_training(smoke, keywords, message):
    with pytest.raises(InputError, match=message):
        smoke(**keywords)


@pytest.mark.parametrize("name", ["stl", "abcd"])
def test_graphs_give_the_features_for_any_batch_from_plain_pixels(tmp_path, name):
    run = stlkit.load_run(name, device="cpu")
    program = torch.export.load(run.export(tmp_path / "e.pt2")).module()
    session = onnxruntime.InferenceSession(run.export(tmp_path / "e.ONNX"))
    for x in (torch.rand(1, 3, 32, 32), torch.rand(5, 3, 32, 32)):
        assert_close(program(x), run.encode(x), atol=1e-4, rtol=1e-4)
        (features,) = session.run(None, {"pixels": x.numpy()})
        assert_close(torch.from_numpy(features), run.encode(x), atol=1e-3, rtol=1e-3)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["e.ONNX", "e.pt2"]


def test_the_small_encoders_weights_fit_the_network_in_the_manual(root, tmp_path):
    manual = (root / "book" / "training.md").read_text(encoding="utf-8")
    example = next(
        part for part in manual.split("```") if "encoder.safetensors" in part and "nn." in part
    )
    run, pixels = stlkit.load_run("stl", device="cpu"), torch.rand(3, 3, 32, 32)
    path = run.export(tmp_path / "encoder.safetensors")
    names = {"nn": nn, "torch": torch, "safetensors": safetensors, "pixels": pixels}
    exec(example.removeprefix("python").replace('"encoder.safetensors"', repr(str(path))), names)
    assert_close(names["features"], run.encode(pixels), atol=1e-4, rtol=1e-4)


def test_features_without_labels_are_exported(tmp_path, photos):
    run = stlkit.load_run("simclr")
    arrays = np.load(run.export_features(photos[:3], tmp_path / "f.npz"))
    assert arrays["features"].shape == (3, 128) and arrays["labels"].tolist() == [-1] * 3
