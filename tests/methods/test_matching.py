"""The preset "matched": its positives, its bank and its loss."""

from dataclasses import replace

import pandas as pd
import pytest
import torch
from helpers import assert_same_run, few_toys
from scipy.optimize import linear_sum_assignment
from torch.nn import functional as F
from torch.testing import assert_close
from torchvision.transforms.v2 import functional as tv

import stlkit
from stlbook.experiments import EXPERIMENTS
from stlbook.experiments.abcd_scores import viewpoint_errors
from stlkit.cli import main
from stlkit.data.samplers import grouped_batches
from stlkit.errors import InputError
from stlkit.evaluation import content_codes, retrieve
from stlkit.methods import matching
from stlkit.methods.matching import CodeBank, matching_loss, soft_matches
from stlkit.results import load_records
from stlkit.training.checkpoints import read_checkpoint, write_checkpoint
from stlkit.transforms import OneOf


def on_a_circle(degrees):
    radians = torch.tensor(degrees).deg2rad()
    return torch.stack([radians.cos(), radians.sin()], dim=1)


def test_matching_one_to_one_undoes_a_shift_that_fools_the_nearest_neighbour():
    similarity = on_a_circle([0.0, 20, 40]) @ on_a_circle([12.0, 32, 52]).T
    allowed = torch.ones(3, 3, dtype=torch.bool)
    assert similarity.argmax(1).tolist() == [0, 0, 1]
    plan = soft_matches(similarity, allowed)
    assert plan.argmax(1).tolist() == linear_sum_assignment(-similarity)[1].tolist() == [0, 1, 2]
    assert_close(plan.sum(0), torch.ones(3), atol=0.02, rtol=0)


def test_empty_places_get_no_match_and_opposite_codes_no_nan():
    allowed = torch.tensor([[True, False], [False, False]])
    assert soft_matches(-torch.ones(2, 2), allowed).tolist() == [[1, 0], [0, 0]]


def filled_bank(codes):
    bank = CodeBank(12, 3, 4)
    bank.store(torch.arange(12).view(3, 4), torch.arange(3), codes)
    return bank


def test_the_loss_is_low_for_aligned_domains_and_ignores_a_domain_as_its_own_partner():
    aligned = torch.eye(4).expand(3, 4, 4)
    tilted = F.normalize(aligned + 0.6 * aligned.roll(1, 2), dim=2)

    def loss(own, others):
        bank = filled_bank(torch.cat([own[:1], aligned[1:]]))
        return matching_loss(bank, own[None, :1], torch.tensor([0]), torch.tensor([others]))

    assert loss(aligned, [1, 2]) < 1e-3 < 0.02 < loss(tilted, [1, 2])
    assert_close(loss(tilted, [1, 0]), loss(tilted, [1]))
    assert loss(tilted, [0, -1]) == 0


def test_the_bank_of_celeba_is_one_code_an_image_and_a_matching_never_outgrows_its_cap():
    with torch.device("meta"):
        celeba, shoes = CodeBank(202_599, 10_177, 128), CodeBank(100_000, 2, 128)
    assert sum(each.nbytes for each in celeba.state_dict().values()) < 202_599 * (128 * 4 + 9)
    assert (celeba.places, shoes.places) == (25, 128)


@pytest.mark.parametrize("per_domain", [2, 8, 40])
def test_a_large_bank_finds_the_newest_codes_that_a_search_of_all_finds(monkeypatch, per_domain):
    labels = torch.arange(4).repeat_interleave(torch.tensor([3, 10, 20, 67]))
    whole = CodeBank(100, 5, 1)
    monkeypatch.setattr(matching, "_SMALL_BANK", 0)
    large, loaded = CodeBank(100, 5, 1), CodeBank(100, 5, 1)
    batches, every = grouped_batches(labels, 2, per_domain, seed=0), torch.arange(-1, 5)
    for step in range(30):
        images = batches(step).view(2, -1)
        for bank in (whole, large):  # a code tells its step and its domain
            bank.now.fill_(step + 1)
            bank.store(images, labels[images[:, 0]], 10.0 * step + labels[images, None])
        for question in [(whole.places,), (max(0, whole.places - per_domain), True)]:
            (ours, filled), (theirs, expected) = (
                b.newest(every, *question) for b in (large, whole)
            )
            assert filled.equal(expected) and ours[filled].equal(theirs[filled])
        loaded.load_state_dict(whole.state_dict())
        assert loaded.recent.equal(large.recent)


@pytest.mark.parametrize("small_bank", [0, 5000])
def test_a_run_resumes_exactly_and_matches_only_after_its_start(
    smoke, toys, tmp_path, monkeypatch, small_bank
):
    monkeypatch.setattr(matching, "_SMALL_BANK", small_bank)
    keywords = {"preset": "matched", "steps": 10}
    whole = smoke("abcd", toys[::9], **keywords)
    for _ in range(3):
        smoke("abcd", toys[::9], out=tmp_path, max_minutes=0, **keywords)
    assert_same_run(smoke("abcd", toys[::9], out=tmp_path, **keywords), whole)
    added = (whole.history["loss"] - whole.history["contrast"]).to_numpy()
    assert added == pytest.approx([0, 0, *4 * whole.history["matching"].iloc[2:]], abs=1e-4)
    assert added[-1] > 0


def test_a_run_that_started_matching_later_opens_and_is_taken_for_no_other(smoke, toys, tmp_path):
    keywords = {"preset": "matched", "steps": 3, "out": tmp_path}
    smoke("abcd", toys[::9], max_minutes=0, **keywords)
    (path,) = tmp_path.glob("*.safetensors")
    stored = read_checkpoint(path)

    def store_with(start):
        settings = stored.settings.with_values(match_start=start)
        write_checkpoint(path, replace(stored, settings=settings))

    store_with(0.6)
    assert stlkit.load_run(tmp_path).settings.match_start == 0.6
    with pytest.raises(InputError, match="match_start is 0.6 there"):
        smoke("abcd", toys[::9], **keywords)
    store_with(0.2)
    assert smoke("abcd", toys[::9], **keywords).finished


def test_a_large_bank_takes_labels_beyond_the_classes(smoke, toys, tmp_path, monkeypatch):
    monkeypatch.setattr("stlkit.methods.matching._SMALL_BANK", 0)
    usual = toys[::9]
    beyond = replace(usual, labels=usual.labels + len(usual.classes))
    run = smoke("abcd", beyond, preset="matched", steps=6, out=tmp_path)
    assert run.history.equals(smoke("abcd", usual, preset="matched", steps=6).history)
    assert stlkit.load_run(tmp_path, device="cpu").model.bank.recent.equal(run.model.bank.recent)


def test_matching_refuses_groups_of_mixed_domains(smoke, toys):
    with pytest.raises(InputError, match="Leave negatives out"):
        smoke("abcd", toys, preset="matched", negatives="random")


def test_the_chained_positive_is_torchvisions_chain(photos):
    one, x = OneOf(["chained"]), photos.pixels[::40] / 255
    draws = one.sample(len(x), 32)
    for image, view, row in zip(x, one.apply(x, draws), draws["chained"]):
        box, (saturation, gamma, contrast) = (
            (32 * row[:4]).round().long().tolist(),
            row[7:].tolist(),
        )
        assert box[2] == box[3] >= 22
        image = tv.adjust_saturation(
            tv.resized_crop(image, *box, [32, 32], antialias=False), saturation
        )
        image = tv.adjust_gamma(image[row[4:7].long()], gamma)
        assert_close(view, tv.adjust_contrast(image, contrast), atol=0.02, rtol=0)


def test_errors_in_degrees():
    asked = pd.DataFrame({"azimuth": [350, 0, 0], "elevation": [0, 90, 45]})
    found = pd.DataFrame({"azimuth": [10, 180, 180], "elevation": [0, 90, 45]})
    assert viewpoint_errors(asked, found) == pytest.approx([20, 0, 90], abs=1e-4)


@pytest.mark.filterwarnings("ignore:Using batches")
@pytest.mark.parametrize(
    "name, score",
    [
        ("abcd-matched", "top1, new domains"),
        ("abcd-viewpoint", "median error"),
    ],
)
def test_each_experiment_runs_on_a_readers_own_objects(toys, tmp_path, monkeypatch, name, score):
    matched = [model for model in EXPERIMENTS[name].models if model.label == "matched"][:1]
    monkeypatch.setitem(EXPERIMENTS, name, replace(EXPERIMENTS[name], models=matched))
    data = few_toys(toys, tmp_path / "toys.zip", count=6)
    flags = ["--profile", "smoke", "--data", str(data), "--out", str(tmp_path)]
    assert main(["reproduce", name, *flags]) == 0
    (record,) = load_records(name, tmp_path)
    assert record["data"]["count"] + record["data"]["test"]["count"] == 6 * 36
    assert 0 <= record["metrics"]["scores"][score] <= (180 if "top1" not in score else 1)


def test_the_trucks_are_48_poses_of_shapes_that_all_differ():
    trucks = stlkit.load_images("toy_trucks", "all", 8)
    assert trucks.factors.groupby(["azimuth", "elevation"]).size().tolist() == [24] * 48
    outlines = (trucks.pixels != trucks.pixels[0, 0, 0, 0]).any(1).view(24, -1)
    assert len(outlines.unique(dim=0)) == 24


def test_the_shipped_weights_load_without_their_bank_and_align_real_cars(real_data):
    run = stlkit.load_run("abcd-matched")
    assert run.finished and not run.model.bank.stamps.any()
    cars = stlkit.load_images(real_data("cars3d_native_sample"), size=32)
    codes = content_codes(run, *cars.split(0.3))
    assert retrieve(codes).top1 > 0.5
