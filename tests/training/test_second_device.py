"""Training and scoring away from the CPU, on a stand-in for a GPU."""

from dataclasses import replace

import pytest
import torch
from helpers import LABELLED_LINKS, few_toys, model_for
from released import darken
from second_device import DEVICE, second_device

import stlkit
from stlbook import experiments
from stlbook.experiments import runner
from stlkit import evaluation, transforms
from stlkit.methods import METHODS
from stlkit.results import load_records
from stlkit.training.stepper import Stepper
from stlkit.transforms.table import TRANSFORMATIONS

pytestmark = pytest.mark.filterwarnings("ignore:for .*copying from a non-meta")


@pytest.fixture
def waits(monkeypatch, photos, toys):
    with second_device(monkeypatch) as listed:
        yield listed


def test_the_stand_in_notices_what_a_gpu_would(waits):
    x = torch.arange(3.0, device=DEVICE)
    assert not waits and (2 * x).tolist() == [0, 2, 4]
    for action in (lambda: x[x > 0], x.sum().item, lambda: torch.tensor(1.0, device=DEVICE)):
        waits.clear()
        action()
        assert waits
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(3)


def test_the_stand_in_has_no_float64(waits):
    x = torch.ones(3, device=DEVICE)
    on_cpu = x.cpu().double()
    for action in (x.double, lambda: x.sum(dtype=torch.double), lambda: on_cpu.to(DEVICE)):
        with pytest.raises(TypeError, match="no float64"):
            action()
    assert on_cpu.sum() == 3


def test_a_readers_module_is_scored_there(toys, waits):
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 32), torch.nn.Flatten())
    train, test = toys[:400:5].split(0.3)
    task = stlkit.data.Task(train, test, test)

    def scores():
        transfer = evaluation.linear_transfer(module, task, strengths=2)
        errors = stlkit.equivariance_error(module, test[:8])
        return [stlkit.knn_probe(module, train, test), transfer.accuracy, errors["change"].mean()]

    on_cpu = scores()
    module.to(DEVICE)
    assert scores() == pytest.approx(on_cpu, abs=0.02)


@pytest.mark.parametrize(
    "method, overrides",
    [
        *((method, {}) for method in METHODS),
        ("stl", {"augmix": True, "transformations": ["crop", "jitter", "grey", "flip", "blur"]}),
        ("stl", {"preset": "sharp"}),
        ("abcd", {"preset": "partial"}),
        ("stl", {"base": "byol"}),
        ("essl", {"targets": ["crop", "rotation"]}),
        *((m, {"transformations": [*TRANSFORMATIONS, darken]}) for m in ("abcd", "stl")),
        ("equimod", {"transformations": [*LABELLED_LINKS, darken]}),
    ],
    ids=lambda value: str(value)[:60],
)
def test_a_step_has_the_cpus_loss_and_never_waits(toys, waits, method, overrides):
    def stepper_on(device):
        model = model_for(toys, method, steps=2, batch_size=16, **overrides)
        return Stepper(model, toys, device)

    stepper = stepper_on(DEVICE)
    waits.clear()
    logged = [stepper(step) for step in range(2)]
    assert not waits
    on_cpu = stepper_on(torch.device("cpu"))(0)
    assert logged[0]["loss"].item() == pytest.approx(on_cpu["loss"].item(), rel=1e-3)


def test_aligned_views_stay_on_the_device_without_a_wait(photos, waits):
    pixels = photos.pixels[:4].to(DEVICE)
    waits.clear()
    views = stlkit.aligned_views(pixels)
    assert not waits and all(view.device == DEVICE for view in views)


def test_scores_make_their_views_on_the_device_and_equal_the_cpus(photos, waits, monkeypatch):
    seen, crop = set(), transforms.operations._separable
    monkeypatch.setattr(
        transforms.operations, "_separable", lambda x, *taps: seen.add(x.device) or crop(x, *taps)
    )

    def scores(run):
        space, some = evaluation.EquivariantSpace(run, photos[:16]), photos[:24]
        return [
            evaluation.score_equivariance(space, photos[:4], transformations=3)["pre"].mean(),
            evaluation.image_dependence(run, some, transformations=2),
            evaluation.transformation_codes(run, some).vectors.std(),
            evaluation.predict_transformations(run, some, some, rounds=1)["all"],
        ]

    there = scores(stlkit.load_run("stl"))
    assert seen == {DEVICE}
    assert there == pytest.approx(scores(stlkit.load_run("stl", device="cpu")), rel=0.02)


@pytest.mark.parametrize("name", ["gpu-abcd", "gpu-stl"])
def test_the_gpu_experiments_run_there(toys, waits, tmp_path, monkeypatch, name):
    experiment = experiments.EXPERIMENTS[name]
    one_model = [model for model in experiment.models if model.label in ("ABCD", "STL")]
    monkeypatch.setitem(experiments.EXPERIMENTS, name, replace(experiment, models=one_model))
    monkeypatch.setattr(runner, "rehearse", lambda job: None)
    data = str(few_toys(toys, tmp_path / "few.zip"))
    sets = [data] if experiment.sets else None
    experiments.reproduce(name, "smoke", data, tmp_path, False, sets, {"steps": 2})
    (record,) = load_records(name, tmp_path)
    assert record["device"] == "meta" and len(record["metrics"]) >= 5
