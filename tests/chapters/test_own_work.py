"""A reader's own transformations, encoders, names and answers."""

import csv

import pytest
import torch
from torch.nn import functional as F

import stlkit
from stlkit import exercises, transforms, widgets
from stlkit.chapter import run_folder
from stlkit.errors import InputError
from stlkit.evaluation import EquivariantSpace, score_codes, transformation_codes
from stlkit.losses.stl import partner


def fade(x, strength):
    return x.mul_(1 - 0.5 * strength.view(-1, 1, 1, 1))  # in place, which must do no harm


def roll(x, strength):
    return torch.stack([image.roll(int(16 * s), 2) for image, s in zip(x, strength)])


def noisy(x, strength):
    return (x + 0.1 * torch.rand_like(x)).clamp(0, 1)


def whole_batch(x, strength):
    return x * strength.mean()


def misaligned(x, strength):
    return x * strength


def too_bright(x, strength):
    return x + strength.view(-1, 1, 1, 1)


def halved(x, strength):
    return x[:, :, ::2]


def idle(x, strength):
    return x


@pytest.mark.parametrize(
    "function, message",
    [
        (noisy, "two equal calls"),
        (whole_batch, "rest of its batch"),
        (misaligned, r"strength.view\(-1, 1, 1, 1\)"),
        (too_bright, r"clamp\(0, 1\)"),
        (halved, "images' shape"),
        (idle, "changes nothing"),
        (lambda x, strength: fade(x, strength), "with def"),
    ],
)
def test_a_faulty_transformation_is_refused_with_its_fault(smoke, function, message):
    with pytest.raises(InputError, match=message):
        smoke(transformations=["crop", function])


def test_an_own_transformation_is_shared_by_a_pair_and_spares_the_input(photos):
    chain, twins = transforms.Augmentation([fade]), photos.pixels[:8].repeat_interleave(2, 0) / 255
    kept = twins.clone()
    views = chain.apply(twins, chain.sample(16, 32, aligned=True))
    pairs = transforms.sample_pairs(twins, types=[fade])
    assert views[0::2].equal(views[1::2]) and not views.equal(kept) and twins.equal(kept)
    torch.testing.assert_close(pairs.after, fade(kept, pairs.intensity))


def test_a_run_with_one_resumes_loads_without_it_and_notices_a_change(smoke, photos, tmp_path):
    keywords = {"preset": "sharp", "steps": 3, "transformations": ["crop", "jitter", fade]}
    smoke(out=tmp_path, max_minutes=0, **keywords)
    assert smoke(out=tmp_path, **keywords).history.equals(smoke(**keywords).history)
    loaded = stlkit.load_run(tmp_path)
    scores = score_codes(transformation_codes(loaded, photos, types=["hue", fade]))
    assert list(scores.index) == ["type", "hue", "fade"] and scores["fade"] > 0.5
    assert EquivariantSpace(loaded, photos[:8]).real(loaded.encode(photos[:2])).isfinite().all()
    with pytest.raises(InputError, match="Pass the function itself"):
        smoke(transformations=loaded.settings.transformations)

    def other(x, strength):
        return x * (1 - 0.52 * strength.view(-1, 1, 1, 1))

    other.__name__ = "fade"
    changed = keywords | {"transformations": ["crop", "jitter", other]}
    with pytest.raises(InputError, match="holds another run: in your code, other"):
        smoke(out=tmp_path, **changed)
    assert run_folder("stl", "", "", 0, changed) != run_folder("stl", "", "", 0, keywords)


@pytest.fixture
def pastels(photos):
    """No transformation clips these."""
    return 0.3 + 0.3 * photos.pixels / 255


def test_the_report_of_an_encoder_that_sees_only_grey(pastels):
    def grey(x):
        return F.adaptive_avg_pool2d(transforms.grey(x)[:, 0], 4).flatten(1)

    table = stlkit.equivariance_report(grey, pastels, pairs_per_type=150).table
    assert table.loc["saturation", ["moves", "type", "strength"]].max() < 1e-3
    assert table.loc[["brightness", "contrast"], ["type", "strength"]].min(axis=None) > 0.7
    assert table["strength, control"].abs().max() < 0.45 and table["type, control"].max() < 0.45


def test_the_report_of_an_encoder_that_sees_only_the_mean_colour(pastels):
    types = ["brightness", "saturation", "hue", roll]
    report = stlkit.equivariance_report(lambda x: x.mean((2, 3)), pastels, types=types)
    assert report.table.loc["roll", ["moves", "type", "strength"]].max() < 1e-3
    assert report.table["strength"].drop("roll").min() > 0.8
    labels = report.figure().axes[0].get_yticklabels()
    assert [label.get_text() for label in labels] == ["brightness", "saturation", "hue", "roll"]


def test_the_report_leaves_a_timm_model_in_training_as_it_was(photos):
    model = pytest.importorskip("timm").create_model("resnet10t", num_classes=0)
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    report = stlkit.equivariance_report(model, photos, types=["brightness"], pairs_per_type=80)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(module.training for module in model.modules())
    assert report.table.loc["brightness", "strength"] > 0.7


def test_the_report_refuses_a_collapsed_encoder(photos):
    with pytest.raises(InputError, match="same features"):
        stlkit.equivariance_report(lambda x: torch.ones(len(x), 4), photos)


def test_names_stay_text_in_a_widget_and_in_a_table(toys, tmp_path):
    names = ["</script><img src=x onerror=alert(1)>", "=1+1", 'é, "quoted"\nline']
    images = stlkit.Images(toys.pixels[:6], torch.arange(6) % 3, names, [*names, "a", "b", "-c"])
    run = stlkit.load_run("abcd")
    page = widgets.pose_retrieval(run, images)._repr_mimebundle_()["text/html"]
    assert "<img" not in page and page.count("</script>") == 2 and "&lt;/script&gt;" in page

    with run.export_features(images, tmp_path / "f.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["class"] for row in rows[:3]] == [names[0], "'=1+1", names[2]]
    assert rows[5]["path"] == "'-c"
    assert float(rows[5]["y1"]) == pytest.approx(run.encode(images)[5, 1].item(), abs=1e-5)


def contrast_with(diagonal):
    def loss(a, b, temperature):
        z = F.normalize(torch.cat([a, b]))
        logits = z @ z.T / temperature
        logits = logits if diagonal is None else logits.fill_diagonal_(diagonal)
        return F.cross_entropy(logits, torch.arange(len(z)).roll(len(a)))

    return loss


def from_everywhere(codes, positives, domains, temperature):
    return stlkit.losses.domain_info_nce(codes, positives, 0 * domains, temperature)


@pytest.mark.parametrize(
    "check, answer, message",
    [
        (exercises.check_info_nce, contrast_with(None), "Self-pairs are left in"),
        (exercises.check_info_nce, contrast_with(0), "Mask with -inf"),
        (exercises.check_info_nce, lambda *_: None, "Return a tensor"),
        (exercises.check_info_nce, lambda *_: torch.tensor(7.0), "none of the usual"),
        (exercises.check_predictions, lambda f, phi, a, b: phi(f(a, b), a), "from the same image"),
        (exercises.check_predictions, lambda f, phi, a, b: phi(partner(f(b, a)), a), "wrong way"),
        (exercises.check_abcd_loss, from_everywhere, "Negatives from another domain"),
    ],
)
def test_a_checker_names_the_mistake(check, answer, message):
    with pytest.raises(AssertionError, match=message):
        check(answer)
