"""ABCD's loss, its sampler and its training."""

import math
from dataclasses import replace

import pytest
import torch
import torchvision
from helpers import model_for
from safetensors.torch import save_file
from torch.nn import functional as F
from torch.testing import assert_close

import stlkit
from stlkit.data.samplers import grouped_batches
from stlkit.errors import InputError
from stlkit.losses import domain_info_nce
from stlkit.methods.method import Batch
from stlkit.networks import encoders
from stlkit.support.storage import data_folder


def by_loops(codes, positives, domains, temperature):
    def weight(a, b):
        return (F.cosine_similarity(a, b, dim=0) / temperature).exp()

    total = 0
    for i, (code, positive) in enumerate(zip(codes, positives)):
        rivals = [j for j in range(len(codes)) if j != i and domains[j] == domains[i]]
        own = weight(code, positive)
        total = total - (own / (own + sum(weight(code, codes[j]) for j in rivals))).log()
    return total / len(codes)


@pytest.mark.parametrize("domains", [[0, 0, 0, 1, 1, 1], [9, 2, 9, 2, 5, 9], [0, 1, 2, 3, 4, 5]])
def test_the_loss_and_its_gradients_equal_the_equation(domains):
    pair = [torch.randn(6, 4, dtype=torch.double, requires_grad=True) for _ in range(2)]
    ours, slow = (loss(*pair, torch.tensor(domains), 0.3) for loss in (domain_info_nce, by_loops))
    assert_close(ours, slow)
    assert_close(torch.autograd.grad(ours, pair), torch.autograd.grad(slow, pair))


def test_the_loss_is_finite_in_fp16_and_checks_its_arguments():
    codes, domains = torch.randn(8, 4).half(), torch.arange(8) % 2
    assert domain_info_nce(codes, -codes, domains, 0.01).isfinite()
    with pytest.raises(InputError, match=r"domains of shape \(8,\)"):
        domain_info_nce(codes, codes, domains[:4])


def test_batches_are_whole_groups_of_different_domains_and_use_every_image():
    labels = torch.tensor([4, 0, 7, 9, 2] * 9)[torch.randperm(45)]
    batch = grouped_batches(labels, domains=2, per_domain=4, seed=0)
    batches = torch.stack([batch(step) for step in range(60)])
    groups = labels[batches].view(60, 2, 4)
    assert (groups == groups[:, :, :1]).all() and (groups[:, 0, 0] != groups[:, 1, 0]).all()
    assert all(len(rows.unique()) == 8 for rows in batches) and len(batches.unique()) == 45
    assert torch.equal(grouped_batches(labels, 2, 4, seed=0)(37), batches[37])
    assert not torch.equal(grouped_batches(labels, 2, 4, seed=1)(37), batches[37])


@pytest.mark.parametrize("positives", [["blur"], []])
def test_the_method_contrasts_within_groups_and_never_an_image_with_its_copy(toys, positives):
    model = model_for(toys, "abcd", images_per_domain=4, transformations=positives).eval()
    indices = torch.tensor([0, 900, 1800, 2700, 5, 3000, 5, 3000])
    views = model.views(toys.pixels[indices], model.draw(8, torch.Generator()))
    terms, codes = model(Batch(views, [], indices, indices * 0))
    others = model.encoder(views[1]) if positives else codes
    assert_close(terms["loss"], by_loops(codes, others, [0, 0, 0, 0, 1, 1, 2, 2], 0.3))


def test_random_negatives_come_from_any_domain(toys):
    def domains_in_a_group(negatives):
        rows = model_for(toys, "abcd", negatives=negatives).sampler(toys)(0)
        return len(toys.labels[rows[:8]].unique())

    assert domains_in_a_group("domain") == 1 and domains_in_a_group("random") > 4


def test_the_papers_recipe(toys):
    model = model_for(toys, "abcd", "paper", pretrained=False, steps=700)  # seven steps an epoch
    scales = [model.learning_rate_scale(7 * epoch) for epoch in (0, 29, 30, 60)]
    assert scales == pytest.approx([1, 1, 0.33, 0.33**2])
    defaults = model.optimizers()[0].defaults
    assert [defaults[k] for k in ("lr", "betas", "weight_decay")] == [1e-3, (0.5, 0.999), 0]
    assert toys.labels[model.sampler(toys)(0)].unique(return_counts=True)[1].tolist() == [32] * 16


@pytest.fixture
def imagenet():
    """Stand-in weights, where a reader would put real ones that they fetched by hand."""
    weights = torchvision.models.resnet18().state_dict()
    data_folder().mkdir(parents=True)
    save_file(weights, data_folder() / "resnet18.a1_in1k.safetensors")
    return weights


@pytest.mark.parametrize("profile", ["colab", "paper"])
def test_real_steps_from_imagenet_weights_that_a_stored_run_no_longer_needs(
    smoke, toys, imagenet, tmp_path, profile
):
    small = {"batch_size": 8, "images_per_domain": 4, "steps": 3, "size": 64}
    run = smoke("abcd", toys[::20], profile=profile, out=tmp_path / "run", **small)
    assert run.history.notna().all(axis=None)
    start, end = (each.model.encoder.backbone.conv1.weight for each in (run.untrained(), run))
    assert torch.equal(start, imagenet["conv1.weight"]) and 0 < (end - start).abs().max() < 0.01

    (data_folder() / "resnet18.a1_in1k.safetensors").write_bytes(b"damaged")
    resnet = torchvision.models.resnet18(num_classes=128).eval()
    resnet.load_state_dict(torch.load(stlkit.load_run(tmp_path / "run").export(tmp_path / "e.pt")))
    x = torch.rand(2, 3, 64, 64)
    assert_close(F.normalize(resnet(x)), run.encode(x), atol=1e-4, rtol=0)


def test_weights_that_cannot_be_had_are_an_error_with_a_manual_route(smoke, toys, monkeypatch):
    def refuse(_):
        raise OSError("no route to the hub")

    monkeypatch.setattr(encoders, "_download", refuse)
    with pytest.raises(
        InputError, match="(?s)no route.*by hand.*a1_in1k.safetensors.*pretrained=F"
    ):
        smoke("abcd", toys, encoder="resnet18", pretrained=True)


def test_unusable_images_are_left_out_and_the_batch_is_fitted_aloud(smoke, toys):
    labels = torch.tensor([0] * 6 + [1] * 6 + [2] * 2 + [3] + [-1] * 2)
    images = stlkit.Images(toys.pixels[::200][:17], labels, ["a", "b", "c", "<lone>"])
    with pytest.warns(UserWarning) as caught:
        run = smoke("abcd", images)
    left_out, fitted = (str(warning.message) for warning in caught)
    assert "2 images of images without a domain, and 1 that are alone" in left_out
    assert "'<lone>'" in left_out and "2 domains × 6 images" in fitted
    assert run.data.count == 14 and run.history["loss"].max() < math.log(6) + 1


@pytest.mark.parametrize("method", ["abcd", "lord", "drnet", "mlvae"])
def test_a_flat_folder_or_a_single_domain_is_refused(smoke, toys, method):
    for images in (replace(toys, labels=None), toys[toys.labels == 0]):
        with pytest.raises(InputError, match=f"{method} needs labels.*one subfolder per domain"):
            smoke(method, images)


@pytest.mark.parametrize(
    "method, keywords, message",
    [
        ("abcd", {"trans_weight": 1}, "abcd has no use for trans_weight"),
        ("stl", {"negatives": "random"}, "stl has no use for negatives"),
        ("abcd", {"negatives": "batch"}, "Unknown negatives"),
        ("abcd", {"transformations": ["jiter"]}, "Unknown transformation"),
        ("abcd", {"pretrained": True}, "no ImageNet weights"),
        ("abcd", {"preset": "imagenet100"}, "Unknown preset"),
        ("lord", {"preset": "code"}, "no presets"),
        ("drnet", {"encoder": "lord"}, "Choose from: tiny, small, resnet18, resnet50, dcgan,"),
        ("autoencoder", {"size": 20}, "multiple of 8"),
        ("generator", {}, "frozen=abcd_run"),
        ("generator", {"frozen": "stl"}, "frozen=abcd_run"),
        ("abcd", {"frozen": "stl"}, "no other method"),
    ],
)
def test_settings_that_do_not_fit_the_method_are_refused(
    smoke, toys, tmp_path, method, keywords, message
):
    with pytest.raises(InputError, match=message):
        smoke(method, toys[::7], out=tmp_path / "run", **keywords)
    assert not (tmp_path / "run").exists()
