"""Any transformation, kept or ignored: one table for training and for every score."""

import json

import pytest
import torch
from helpers import LABELLED_LINKS, model_for
from released import darken

import stlkit
from stlkit.audit import evaluate
from stlkit.errors import InputError
from stlkit.evaluation import EquivariantSpace, transformation_codes
from stlkit.evaluation.equivariance import reciprocal_rank
from stlkit.evaluation.summary import method_scores
from stlkit.profiles import choose_settings
from stlkit.training.migrations import upgraded_facts
from stlkit.transforms import Augmentation, OneOf, relative_labels, sample_pairs
from stlkit.transforms.labels import unchanged
from stlkit.transforms.table import TRANSFORMATIONS, look_up

CHAIN = ["crop", "flip", "rot90", darken]


@pytest.mark.parametrize("kind", [*TRANSFORMATIONS, darken])
def test_each_changes_images_in_a_chain_as_a_choice_and_as_a_type(photos, kind):
    x = photos.pixels[::20] / 255
    makers = [Augmentation([kind]), OneOf([kind])]
    results = [maker.apply(x, maker.sample(len(x), 32)) for maker in makers]
    results += [sample_pairs(x, types=[kind]).after, look_up(kind).as_example(x)]
    for result in results:
        assert result.shape == x.shape and 0 <= result.min() <= result.max() <= 1
        assert (result - x).abs().max() > 0.02
    assert x.equal(photos.pixels[::20] / 255)


@pytest.mark.parametrize("name", LABELLED_LINKS)
def test_neutral_draws_change_nothing_and_relative_labels_stay_within_one(photos, name):
    x, chain = photos.pixels[:4] / 255, Augmentation([name])
    torch.testing.assert_close(chain.apply(x, unchanged(4, [name])), x)
    delta = relative_labels(chain.sample(500, 32), chain.sample(500, 32), [name], 32)[name]
    assert 0.5 < delta.abs().max() <= 1


def test_turns_and_shifts_are_torchs_and_a_turns_label_is_the_turn_between(photos):
    x, turns = photos.pixels[:4] / 255, torch.arange(4.0)
    turned = Augmentation(["rot90"]).apply(x, {"rot90": turns})
    shifted = Augmentation(["shift"]).apply(x, {"shift": (turns - 2) / 32})
    for row in range(4):
        assert turned[row].equal(x[row].rot90(row, (1, 2)))
        assert shifted[row].equal(x[row].roll((row - 2, row - 2), (1, 2)))
    delta = relative_labels({"rot90": turns}, {"rot90": (turns + 1) % 4}, ["rot90"], 32)
    assert delta["rot90"].tolist() == [[0, 0, 1]] * 4
    with pytest.raises(InputError, match="Only square images"):
        stlkit.aligned_views(x[..., :20].repeat(8, 1, 1, 1), ["rot90"])


def test_every_name_has_an_equivariance_error(photos):
    table = stlkit.equivariance_error(lambda x: x.mean((2, 3)), photos[::20], [*TRANSFORMATIONS])
    change = table.set_index("transformation")["change"]
    assert list(change.index) == list(TRANSFORMATIONS)
    assert change["vertical_flip"] < 1e-4 and change["low_brightness"] > 0.1


@pytest.mark.parametrize(
    "keywords, shared",
    [
        ({}, {"crop", "rot90", "darken:own"}),
        ({"targets": ["crop", "rot90"]}, {"crop", "rot90"}),
        ({"targets": [darken, "flip"]}, {"flip", "darken:own"}),
    ],
)
def test_a_pair_shares_the_targets_and_by_default_what_was_added(photos, keywords, shared):
    model = model_for(photos, "stl", transformations=CHAIN, **keywords)
    draws = model.draw(200, torch.Generator().manual_seed(0))[0]
    assert {name for name, rows in draws.items() if rows[0::2].equal(rows[1::2])} == shared


def test_the_third_view_makes_no_change_that_is_to_be_ignored(photos):
    model = model_for(
        photos, "stl", preset="sharp", transformations=CHAIN, targets=["crop", "rot90"]
    )
    assert list(model.draw(8, torch.Generator())[2]) == ["crop", "rot90"]


def test_a_named_target_that_is_no_transformation_does_not_pass_silently():
    for target in ("rot90", darken, "crpo"):
        with pytest.raises(InputError, match="not among the transformations"):
            choose_settings("stl", "smoke", targets=["crop", target])
    with pytest.warns(UserWarning, match="'blur' is not among"):
        choose_settings("stl", "smoke", targets=["crop", "blur"])


def test_a_released_run_still_shares_its_readers_function():
    settings = vars(choose_settings("stl", "smoke", targets=["crop"]))
    settings = json.loads(json.dumps(settings | {"transformations": ["crop", "darken:1f2e"]}))
    upgraded = upgraded_facts({"format": 2, "settings": settings})["settings"]
    assert upgraded["targets"] == upgraded["transformations"] == ["crop", "darken:own"]


@pytest.mark.parametrize("method", ["essl", "augself", "equimod", "abcd"])
def test_the_rivals_and_abcd_train_on_any_of_them(smoke, toys, method):
    def losses(chain, **keywords):
        run = smoke(method, toys[::9], steps=2, transformations=chain, **keywords)
        return run.history["loss"].tolist()

    if method == "abcd":
        assert losses(["rot90", darken]) != losses(["rot90", "jitter"])
    else:
        chain = [*TRANSFORMATIONS, darken]
        assert losses(chain, targets=[*LABELLED_LINKS, darken]) != losses(chain, targets=[darken])


def test_the_label_of_a_readers_function_is_its_strength(smoke, photos):
    run = smoke("equimod", steps=0, transformations=["crop", darken], targets=[darken])
    codes = transformation_codes(run, photos[:20], types=[darken])
    assert codes.vectors[:, 0] == pytest.approx(-codes.intensity)
    assert list(method_scores(run, photos[:20], photos[20:26])) == ["darken MRR"]


def test_evaluate_scores_every_type_or_says_how_to(smoke, photos, tmp_path):
    images = photos[::8]
    run = smoke(images=images, transformations=CHAIN, steps=2, hold_out=0.3, out=tmp_path)
    scores = evaluate(run, images).loc[:, "crop strength":]
    assert list(scores) == [
        *("crop strength", "flip named", "rot90 named", "rot90 strength", "darken named"),
        *("darken strength", "MRR", "rot90 MRR", "darken MRR"),
    ]
    with pytest.warns(UserWarning, match=r"leave out darken.*transformations=\[darken\]"):
        assert "darken named" not in method_scores(stlkit.load_run(tmp_path), images, images[:8])
    loaded = stlkit.load_run(tmp_path, transformations=[darken], device="cpu")
    assert evaluate(loaded, images).loc[:, "crop strength":].equals(scores)
    with pytest.raises(InputError, match="has no darken"):
        stlkit.load_run("stl", transformations=[darken])


def test_an_exact_phi_ranks_the_true_turn_first_and_an_idle_one_does_not(photos):
    def all_turns(features):
        pictures = features.view(-1, 3, 32, 32)
        return torch.stack([pictures.rot90(k, (2, 3)).flatten(1) for k in range(4)], dim=1)

    def code(before, after):
        return (all_turns(before) - after[:, None]).norm(dim=2).argmin(1)[:, None].float()

    def turn(code, features):
        return all_turns(features)[range(len(code)), code[:, 0].long()]

    def rank(move):
        space = EquivariantSpace(lambda x: x.flatten(1), photos[:8], code=code, move=move)
        return reciprocal_rank(space, photos[::100], "rot90")

    assert rank(turn) == 1
    assert rank(lambda code, features: features) == pytest.approx((1 + 1 / 2 + 1 / 3 + 1 / 4) / 4)
