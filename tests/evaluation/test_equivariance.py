"""Tables 5 and 6, and the group laws, on models whose answers are known."""

import pytest
import torch
from helpers import scramble

import stlkit
from stlkit.errors import InputError
from stlkit.evaluation import (
    EquivariantSpace,
    image_dependence,
    ladder,
    predict_transformations,
    score_equivariance,
    score_group_laws,
)
from stlkit.transforms import TYPES, Augmentation
from stlkit.transforms.labels import labels


class Oracle:
    """A space in which a view is its image's number and its label, and φ adds a difference."""

    def __init__(self, monkeypatch):
        self.run, self.drawn = self.encode, {}
        monkeypatch.setattr(
            Augmentation, "apply", lambda _, x, draws: self.drawn.update(draws) or x
        )

    def encode(self, pixels):
        drawn = [
            rows[: len(pixels)] for rows in labels(self.drawn, ["crop", "jitter"], 32).values()
        ]
        return torch.cat([*drawn, pixels[:, 0, 0]], 1)

    def code(self, before, after, *_):
        return after - before

    def move(self, code, features):
        return features + code

    def real(self, features):
        return torch.nn.functional.normalize(
            torch.cat([features, features**0], -1).double(), dim=-1
        )

    predicted = real
    part = rescale = staticmethod(lambda features: features)


def test_a_perfect_phi_scores_1_and_doing_nothing_scores_chance(photos, monkeypatch):
    table = score_equivariance(Oracle(monkeypatch), photos[:3])
    for family in ("colour", "all"):  # two crops of 32 px can be the same
        assert table.loc[family, "φ"].tolist() == [1, 1, 1, 0]
    chance = [sum(1 / rank for rank in range(1, 61)) / 60, 1 / 60, 5 / 60]
    assert table.loc["all", "identity"].tolist()[:3] == pytest.approx(chance)


def test_a_true_action_keeps_every_law_and_doing_nothing_only_two(photos, monkeypatch):
    table = score_group_laws(Oracle(monkeypatch), photos[:3])
    assert (table.xs("φ", level="predictor") == [0, 1]).all(axis=None)
    idle = table.xs("identity", level="predictor").loc["hue", "rungs off"]
    assert idle.to_dict() == {"identity": 0, "one move": 2, "inverse": 0, "composition": 2}


@pytest.mark.parametrize("kind", TYPES)
def test_each_rung_is_the_same_step_from_the_one_before(kind):
    draws = ladder(kind)
    values = draws["crop"][:, 2] if kind == "crop" else draws["jitter"][:, TYPES.index(kind) - 1]
    steps = (values if kind == "hue" else values.log()).diff()
    assert steps.abs().min() > 0.03 and steps.std() < 1e-6


def test_the_shipped_phi_beats_its_controls_and_scoring_changes_no_weight(photos):
    run = stlkit.load_run("stl")
    before = {name: tensor.clone() for name, tensor in run.model.state_dict().items()}
    trained, control = (
        score_equivariance(EquivariantSpace(model, photos), photos[:8]).loc["all", "φ"]["mrr"]
        for model in (run, run.untrained())
    )
    assert trained > 2.5 * control
    assert (
        image_dependence(run, photos[:16]) < image_dependence(run.untrained(), photos[:16]) - 0.25
    )
    torch.testing.assert_close(run.model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("method, base", [("sie", "simclr"), ("equimod", "byol")])
def test_methods_with_labels_are_scored_too(smoke, photos, method, base):
    space = EquivariantSpace(smoke(method, base=base, steps=2), photos[:16])
    assert score_equivariance(space, photos[:2], transformations=4)["mrr"].between(0.25, 1).all()


def test_a_method_without_phi_is_refused(photos):
    with pytest.raises(InputError, match="simclr has no φ"):
        EquivariantSpace(stlkit.load_run("simclr"), photos)


def test_probes_find_only_what_the_features_hold(photos):
    rest, test = photos.split(0.3)

    def scores(encoder):
        return predict_transformations(encoder, rest, test, rounds=8, epochs=15)

    colour = scores(lambda x: torch.cat([x.mean((2, 3)), x.std((2, 3))], 1).repeat(1, 8))
    noise = scores(scramble)
    assert colour["colour"] < 0.8 * colour["colour, zero"] and colour["type"] > 0.45
    assert noise["all"] > 0.98 * noise["all, zero"] and noise["type"] < 0.33
    assert noise["colour, zero"] == pytest.approx(2 * 0.8 / 12, rel=0.15)
