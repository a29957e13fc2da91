"""The methods that draw images, and the perceptual distance."""

import pytest
import torch
import torchvision
from helpers import assert_same_run, model_for, offline
from safetensors.torch import save_file
from torch.distributions import Normal, kl_divergence
from torch.testing import assert_close
from torchvision.models.feature_extraction import create_feature_extractor

import stlkit
from stlkit.errors import InputError
from stlkit.methods.method import Batch
from stlkit.methods.mlvae import product_of_gaussians
from stlkit.networks import Perceptual, encoders
from stlkit.support.storage import data_folder

METHODS = ["abcd", "autoencoder", "generator", "lord", "drnet", "mlvae"]


@pytest.fixture
def fit(smoke, toys):
    def train(method, **keywords):
        frozen = smoke("abcd", toys[::5], steps=2) if method == "generator" else None
        return smoke(method, toys[::5], **{"frozen": frozen} | keywords)

    return train


def one_batch(model, images):
    rows = model.sampler(images)(0)
    draws = model.draw(len(rows), torch.Generator())
    return Batch(model.views(images.pixels[rows], draws), draws, rows, images.labels[rows])


@pytest.mark.parametrize("method", METHODS)
def test_each_lowers_its_own_loss(fit, method):
    term = fit(method, steps=60).history["contrast" if method == "abcd" else "reconstruction"]
    assert term.tail(10).mean() < 0.85 * term.head(3).mean()


@pytest.mark.parametrize("method", METHODS)
def test_each_resumes_exactly(fit, tmp_path, method):
    for _ in range(3):  # for LORD, on both sides of the change of stage
        assert not fit(method, steps=4, out=tmp_path, max_minutes=0).finished
    assert_same_run(fit(method, steps=4, out=tmp_path), fit(method, steps=4))
    assert_same_run(stlkit.load_run(tmp_path), fit(method, steps=4))


@pytest.mark.parametrize("method", ["autoencoder", "lord", "drnet", "mlvae"])
def test_real_steps_of_the_papers_networks(smoke, toys, method):
    groups = {"images_per_domain": 2} if method in ("drnet", "mlvae") else {}
    small = {"batch_size": 4, "steps": 2, "size": 64} | groups | offline(method)
    run = smoke(method, toys[::20], profile="paper", **small)
    drawn = (
        run.reconstruct(toys[:2]) if method == "autoencoder" else run.translate(toys[:2], toys[2:4])
    )
    assert run.history.notna().all(axis=None) and drawn.shape == (2, 3, 64, 64)


def test_lords_stages_train_different_parts_for_the_same_epochs(fit, toys):
    model = model_for(toys, "lord", steps=10)
    for step, parts in ((4, {"contents", "domains"}), (5, {"encoder", "domain_encoder"})):
        model.zero_grad()
        model.before_step(step)
        model(one_batch(model, toys))[0]["loss"].backward()
        reached = {n.split(".")[0] for n, p in model.named_parameters() if p.grad is not None}
        assert reached == parts | {"decoder"}
    assert model.learning_rate_scale(5) == pytest.approx(1 / 3)
    assert not any("distance" in name for name in model.state_dict())
    assert len(fit("lord", epochs=1, batch_size=256).history) == 2 * 3


def test_drnets_players_do_not_train_each_other(toys):
    model = model_for(toys, "drnet")
    terms, _ = model(one_batch(model, toys))
    names, weights = zip(*model.named_parameters())
    for term, parts in {"critic": {"critic"}, "undecided": {"encoder"}}.items():
        gradients = torch.autograd.grad(terms[term], weights, retain_graph=True, allow_unused=True)
        assert {n.split(".")[0] for n, g in zip(names, gradients) if g is not None} == parts


def test_mlvaes_divergences_count_each_group_once(toys):
    model = model_for(toys, "mlvae")
    batch = one_batch(model, toys)
    terms, _ = model(batch)
    own = model.encoder.layers(batch.views[0])[-1].chunk(2, dim=1)
    mean, log_variance = model.domain_encoder.layers(batch.views[0])[-1].view(4, 8, -1).chunk(2, 2)
    variance = 1 / (1 / log_variance.exp()).sum(1)
    shared = variance * (mean / log_variance.exp()).sum(1), variance.log()
    assert_close(product_of_gaussians(mean, log_variance), shared)
    for name, (centre, spread) in {"content": own, "domain": shared}.items():
        assert_close(
            terms[name], kl_divergence(Normal(centre, (spread / 2).exp()), Normal(0, 1)).sum() / 32
        )


def test_a_generator_keeps_the_code_frozen_and_knows_whose_it_is(smoke, fit, toys, tmp_path):
    abcd = smoke("abcd", toys, content_width=5, out=tmp_path / "abcd")
    run = fit("generator", frozen=tmp_path / "abcd", out=tmp_path / "generator")
    assert torch.equal(run.encode(toys[:9]), abcd.encode(toys[:9]))
    same, other = (run.translate(toys[:1], toys[row : row + 1]) for row in (18, 3))
    assert torch.equal(run.translate(toys[:1], toys[:1]), same) and not torch.equal(same, other)
    with pytest.raises(InputError, match="frozen_hash is"):
        fit(
            "generator",
            frozen=smoke("abcd", toys, content_width=5, seed=1),
            out=tmp_path / "generator",
        )
    for call, message in [
        (lambda: run.translate(toys[:2], stlkit.Images(toys.pixels[:2])), "by their labels"),
        (lambda: run.translate(toys[:2], toys[:3]), "one for each"),
        (lambda: abcd.translate(toys[:2], toys[:2]), "nothing to draw with"),
        (lambda: abcd.reconstruct(toys[:2]), "an autoencoder run"),
        (lambda: abcd.loss_terms(toys.pixels[:2], toys.pixels[:2]), "stl or simclr"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def assert_distance(name, network, layers, inputs):
    a, b = torch.rand(2, 3, 3, 32, 32)
    extract = create_feature_extractor(network.eval(), layers)
    pairs = [(a, b), *zip(extract(inputs(a)).values(), extract(inputs(b)).values())]
    distance = Perceptual(name).train()
    assert_close(
        distance(a, b), sum((x - y).abs().mean((1, 2, 3)) for x, y in pairs), atol=1e-4, rtol=1e-4
    )
    assert not list(distance.parameters()) and not distance.state_dict()


def test_the_vgg_distance_reads_the_layers_of_the_reference_setting():
    vgg = torchvision.models.vgg
    network = torch.nn.Sequential()
    network.add_module("features", vgg.make_layers(vgg.cfgs["D"]))
    data_folder().mkdir(parents=True)
    save_file(network.state_dict(), data_folder() / "vgg16.tv_in1k.safetensors")
    assert_distance("vgg16", network, [f"features.{n}" for n in (3, 8, 13, 22, 30)], lambda x: x)


def test_the_resnet_distance_with_the_real_weights():
    network = torchvision.models.resnet18()
    try:
        encoders.load_imagenet_weights(network, "resnet18", "")
    except InputError:
        pytest.skip("needs the Hugging Face hub")
    standardise = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    assert_distance(
        "resnet18", network, ["relu", "layer1", "layer2", "layer3", "layer4"], standardise
    )


def test_the_distance_without_a_download_is_the_shipped_encoders():
    encoder = stlkit.load_run("simclr", device="cpu").model.encoder
    assert_distance(
        "simclr",
        encoder.backbone,
        ["2", "5", "8", "11", "14"],
        lambda x: (x - encoder.mean) / encoder.std,
    )


def test_the_default_autoencoder_follows_a_change_of_colour():
    """One that stops before it has learnt colour makes the invariance study wrong."""
    colours = torch.randint(256, (256, 3, 1, 1), generator=torch.Generator().manual_seed(0))
    images = stlkit.Images(colours.expand(-1, -1, 32, 32).byte())
    run = stlkit.train("autoencoder", images, steps=80, progress=False)
    x = images.pixels[:16] / 255
    moved = run.reconstruct(x) - run.reconstruct(x.flip(1))
    assert moved.abs().mean() > 0.7 * (x - x.flip(1)).abs().mean()
