"""STL's rivals and bases: their losses, labels and settings."""

import pytest
import torch
from torch.nn import functional as F

from stlkit.data.images import summarise
from stlkit.errors import InputError
from stlkit.losses import barlow_twins, negative_cosine
from stlkit.methods.method import Batch
from stlkit.profiles import choose_settings
from stlkit.training.stepper import Stepper, build_model
from stlkit.transforms import Augmentation
from stlkit.transforms.labels import labels, relative_labels, unchanged

LABELLED = ["essl", "augself", "sen", "equimod", "sie"]
BASES = ["byol", "simsiam", "barlow"]
EVERYTHING = ["crop", "jitter", "grey", "flip", "blur"]
RECIPES = [
    *((method, {}) for method in LABELLED + BASES),
    *((method, {"base": base}) for method in ("stl", "augself", "equimod") for base in BASES),
    *((m, {"targets": EVERYTHING, "transformations": EVERYTHING}) for m in ("augself", "equimod")),
    ("essl", {"targets": ["crop", "rotation"]}),
    ("stl", {"augmix": True}),
    ("stl", {"phi_rank": 4, "code_from_difference": True, "trans_temperature": 0.1}),
    ("stl", {"single_share": 0.5}),
]


@pytest.fixture
def lightly_loss(monkeypatch):
    monkeypatch.setenv("LIGHTLY_DID_VERSION_CHECK", "True")  # or importing it calls its makers
    return pytest.importorskip("lightly.loss")


def model_and_batch(images, method, **overrides):
    model = build_model(choose_settings(method, "smoke", **overrides), summarise(images))
    draws, rows = model.draw(16, torch.Generator().manual_seed(0)), torch.arange(16)
    return model, Batch(model.views(images.pixels[:16], draws), draws, rows, rows)


def test_the_base_losses_and_their_gradients_are_lightlys(lightly_loss):
    a, b = torch.randn(2, 24, 10, dtype=torch.double).requires_grad_()
    for ours, theirs in [
        (negative_cosine(a, b), lightly_loss.NegativeCosineSimilarity()(a, b)),
        (barlow_twins(a, b, 0.02), lightly_loss.BarlowTwinsLoss(0.02)(a, b)),
    ]:
        torch.testing.assert_close(ours, theirs)
        torch.testing.assert_close(*(torch.autograd.grad(loss, (a, b)) for loss in (ours, theirs)))


@pytest.mark.parametrize("base", BASES)
def test_a_base_method_is_its_loss_on_lightlys_terms(photos, lightly_loss, base):
    model, batch = model_and_batch(photos, base)
    if base == "byol":  # a teacher that differs from its student
        for weight in model.teacher.parameters():
            weight.add_(0.1 * torch.randn_like(weight))
    z1, z2 = t1, t2 = [model.g_inv(model.encoder(view)) for view in batch.views]
    if base == "barlow":
        expected = lightly_loss.BarlowTwinsLoss(0.0051)(z1, z2)
    else:
        if base == "byol":
            t1, t2 = (model.teacher.g_inv(model.teacher.encoder(view)) for view in batch.views)
        cosine, q = lightly_loss.NegativeCosineSimilarity(), model.q["inv"]
        both = cosine(q(z1), t2.detach()) + cosine(q(z2), t1.detach())
        expected = 4 + 2 * both if base == "byol" else both / 2
    losses, weight = (model(batch)[0]["loss"], expected), model.encoder.backbone[0].weight
    torch.testing.assert_close(*losses)
    gradients = (torch.autograd.grad(loss, weight) for loss in losses)
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("method, overrides", RECIPES, ids=str)
def test_every_weight_learns_and_a_broken_run_ends_the_same(
    smoke, photos, tmp_path, method, overrides
):
    model, batch = model_and_batch(photos, method, **overrides)
    model(batch)[0]["loss"].backward()
    idle = [n for n, p in model.named_parameters() if p.requires_grad and p.grad is None]
    assert not idle  # several processes would also wait for such a weight for ever

    whole = smoke(method, steps=3, **overrides)
    assert not smoke(method, steps=3, out=tmp_path, max_minutes=0, **overrides).finished
    resumed = smoke(method, steps=3, out=tmp_path, **overrides)
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


def test_byols_teacher_trails_its_student_and_has_no_phi(photos):
    model, _ = model_and_batch(photos, "stl", base="byol", teacher_momentum=0.75)
    before = model.f_T[0].weight.clone()
    Stepper(model, photos, torch.device("cpu"))(0)
    torch.testing.assert_close(model.teacher.f_T[0].weight, before.lerp(model.f_T[0].weight, 0.25))
    assert not model.f_T[0].weight.equal(before) and not list(model.teacher.phi.parameters())


def test_simsiams_predictor_keeps_its_learning_rate(photos):
    stepper = Stepper(model_and_batch(photos, "simsiam")[0], photos, torch.device("cpu"))
    stepper(11)
    rest, predictor = (optimizer.param_groups[0]["lr"] for optimizer in stepper.optimizers)
    assert rest < predictor / 10 and predictor == stepper.model.settings.learning_rate


def test_labels_follow_appendix_d():
    first, second = unchanged(2), unchanged(2)
    first["crop"][:] = torch.tensor([0.0, 0.5, 0.25, 0.5])
    first["jitter"][:, :4] = torch.tensor([1.4, 0.6, 1.2, -0.1])
    first["flip"][1] = True
    own = labels(first, ["crop", "jitter"], 96)
    assert own["crop"][0].tolist() == [0.125, 0.75, 0.25, 0.5]
    assert own["jitter"][0].tolist() == pytest.approx([0.5, -0.5, 0.25, -0.5])
    delta = relative_labels(first, second, EVERYTHING, 96)
    assert delta["crop"].tolist() == [[-0.375, 0.25, -0.75, -0.5], [-0.375, -0.25, -0.75, -0.5]]
    assert relative_labels(second, first, ["flip"], 96)["flip"].tolist() == [[0], [1]]
    assert not any(x.any() for x in relative_labels(first, first, EVERYTHING, 96).values())


def test_augself_scores_both_orders_with_a_head_for_each_target(photos):
    model, batch = model_and_batch(photos, "augself")
    y1, y2 = map(model.encoder, batch.views)
    inputs = torch.cat([torch.cat([y1, y2], 1), torch.cat([y2, y1], 1)])
    there, back = (relative_labels(*d, model.h, 32) for d in (batch.draws, batch.draws[::-1]))
    expected = sum(
        F.mse_loss(model.h[n](inputs).tanh(), torch.cat([there[n], back[n]])) for n in there
    )
    terms = model(batch)[0]
    torch.testing.assert_close(terms["loss"], terms["inv"] + 0.5 * expected)


def test_sie_keeps_its_two_losses_to_their_halves(photos):
    model, batch = model_and_batch(photos, "sie")
    y = torch.randn(2, 16, 32, requires_grad=True)
    for half, (a, b) in enumerate(model.pairs(batch, *y).values()):
        used = torch.autograd.grad((a * b).sum(), y, retain_graph=True)[0].any((0, 1))
        assert used.tolist() == [half == 0] * 16 + [half == 1] * 16


@pytest.mark.parametrize(
    "targets, shared",
    [
        (["crop"], {"crop"}),
        (["jitter"], {"jitter", "grey"}),
        (["crop", "jitter"], {"crop", "jitter", "grey"}),
        (EVERYTHING, set(EVERYTHING)),
    ],
)
def test_the_targets_say_what_a_pair_of_stl_shares(photos, targets, shared):
    model, _ = model_and_batch(photos, "stl", targets=targets, transformations=EVERYTHING)
    draws = model.draw(200, torch.Generator().manual_seed(0))[0]
    assert {name for name, rows in draws.items() if rows[0::2].equal(rows[1::2])} == shared


def test_the_paper_profile_has_the_heads_of_appendix_e():
    widths = {base: choose_settings("stl", "paper", base=base).projector for base in BASES}
    assert widths == {"byol": (4096, 256), "simsiam": (2048, 2048), "barlow": (512, 2048)}


@pytest.mark.parametrize("method", LABELLED)
@pytest.mark.parametrize("how", [{"augmix": True}, {"transformations": ["crop", "augmix"]}])
def test_a_method_that_needs_labels_refuses_augmix(method, how):
    with pytest.raises(InputError, match="augmix has none: it mixes random chains.*Use stl"):
        choose_settings(method, "smoke", **how)


@pytest.mark.parametrize(
    "method, overrides, message",
    [
        ("stl", {"base": "boyl"}, "Did you mean 'byol'"),
        ("byol", {"base": "simsiam"}, "byol has no use for base"),
        ("stl", {"base": "byol", "temperature": 1}, "no use for temperature"),
        ("stl", {"targets": ["rotation"]}, "not among the transformations"),
        ("equimod", {"targets": ["blur"]}, "none of its targets"),
        ("stl", {"targets": ["blur"]}, "would share nothing"),
        ("simclr", {"trans_weight": 1}, "no use for trans_weight"),
        ("sen", {"inv_weight": 2}, "no use for inv_weight"),
        ("stl", {"augmix": "yes"}, "True or False"),
    ],
)
def test_settings_that_would_do_nothing_are_refused(method, overrides, message):
    with pytest.raises(InputError, match=message):
        choose_settings(method, "smoke", **overrides)


def test_augmix_follows_the_crop_and_is_shared_by_a_pair(photos):
    chain = choose_settings("stl", "smoke", augmix=True).transformations
    assert chain[:3] == ("crop", "augmix", "jitter")
    augmix, twins = Augmentation(["augmix"]), photos.pixels[:20].repeat_interleave(2, dim=0)
    views = augmix.apply(twins, augmix.sample(40, 32, aligned=True))
    torch.testing.assert_close(views[0::2], views[1::2])
    assert (views - twins / 255).abs().mean() > 0.01
