import pytest
import torch
from helpers import model_for

import stlkit
from stlkit.data import load_scenes, load_task
from stlkit.evaluation import (
    EquivariantSpace,
    Schedule,
    detect,
    linear_transfer,
    score_equivariance,
    train_detector,
)
from stlkit.training.stepper import Stepper
from stlkit.transforms import Augmentation

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def test_views_equal_the_cpus(photos):
    chain = Augmentation()
    draws = chain.sample(len(photos), 32, aligned=True)
    views = chain.apply(photos.pixels.cuda(), draws)
    assert views.is_cuda
    torch.testing.assert_close(views.cpu(), chain.apply(photos.pixels, draws), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "method, precision, overrides",
    [
        ("stl", "bf16", {"augmix": True}),
        ("stl", "fp16", {"preset": "sharp"}),
        ("stl", "bf16", {"preset": "group"}),
        ("equimod", "fp32", {}),
        ("abcd", "bf16", {"pretrained": False}),
    ],
    ids=["stl", "sharp", "group", "equimod", "abcd"],
)
def test_a_step_never_waits_for_the_gpu(toys, method, precision, overrides):
    model = model_for(toys, method, "colab", steps=2, size=32, batch_size=64, **overrides)
    stepper = Stepper(model, toys, torch.device("cuda"), precision)
    assert stepper.pixels.is_cuda and stepper.pixels.dtype == torch.uint8
    stepper(0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        logged = stepper(1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert logged["loss"].isfinite()


@pytest.mark.filterwarnings("error:torch.compile failed")
@pytest.mark.parametrize(
    "precision, compile", [("fp32", False), ("bf16", False), ("fp16", False), (None, True)]
)
def test_training_follows_the_cpus(smoke, precision, compile):
    recipe = {"steps": 100, "optimizer": "sgd", "learning_rate": 0.03}
    on_gpu = smoke(device="cuda", precision=precision, compile=compile, **recipe).history["loss"]
    on_cpu = smoke(**recipe).history["loss"]
    assert on_gpu.iloc[0] == pytest.approx(on_cpu.iloc[0], rel=0.02)
    assert on_gpu.tail(20).mean() == pytest.approx(on_cpu.tail(20).mean(), rel=0.05)


@pytest.mark.parametrize("method", ["abcd", "autoencoder", "lord", "drnet", "mlvae"])
def test_the_second_papers_methods_follow_the_cpus(smoke, toys, method):
    on_gpu, on_cpu = (smoke(method, toys, device=d).history["loss"] for d in ("cuda", "cpu"))
    assert on_gpu.iloc[0] == pytest.approx(on_cpu.iloc[0], rel=0.03)
    assert on_gpu.mean() == pytest.approx(on_cpu.mean(), rel=0.1)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_detector_trains_in_mixed_precision(monkeypatch, precision):
    monkeypatch.setenv("STLKIT_PRECISION", precision)
    scenes = load_scenes("toys")[0][:8]
    detector = train_detector(stlkit.load_run("stl"), scenes, Schedule(3, 8, 0.02, (96,), 16))
    assert all(weight.is_cuda and weight.isfinite().all() for weight in detector.parameters())
    assert len(detect(detector, scenes)) == 8


def test_the_scores_equal_the_cpus(photos):
    def scores(device):
        run = stlkit.load_run("stl", device=device)
        ranks = score_equivariance(EquivariantSpace(run, photos), photos[:32])
        return [
            ranks.loc["all", "φ"]["mrr"],
            linear_transfer(run, task, strengths=3, iterations=100).accuracy,
        ]

    task = load_task("toys", 32)
    assert scores("cuda") == pytest.approx(scores("cpu"), abs=0.03)


def test_a_run_moves_between_devices(smoke, photos, tmp_path):
    smoke(steps=30, device="cuda", out=tmp_path, max_minutes=0)
    smoke(steps=30, device="cpu", out=tmp_path, max_minutes=0)
    run = smoke(steps=30, device="cuda", out=tmp_path)
    on_cpu = stlkit.load_run(tmp_path, device="cpu")
    assert run.finished
    torch.testing.assert_close(run.encode(photos), on_cpu.encode(photos), atol=0.02, rtol=0.02)
