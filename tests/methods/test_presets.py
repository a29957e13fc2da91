"""A reader's change to a method holds under every preset and base, and recipes are checked."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import stlkit
from stlkit.errors import InputError
from stlkit.methods import METHODS
from stlkit.methods.abcd import ABCD
from stlkit.methods.stl import STL
from stlkit.networks.mlp import mlp
from stlkit.profiles import PROFILES, choose_settings

VARIATIONS = [{}, {"preset": "sharp"}, {"preset": "group"}, {"trans_temperature": 0.1}]
VARIATIONS += [{"base": base} for base in ("byol", "simsiam", "barlow")]
variations = pytest.mark.parametrize("options", VARIATIONS, ids=str)


class Shift(nn.Module):
    def __init__(self, code_width, width):
        super().__init__()
        self.step = nn.Linear(code_width, width)

    def forward(self, code, features):
        return features + self.step(code)


class OwnNetworks(STL):
    """Each of the two ways to replace a network."""

    def build_phi(self):
        return Shift(self.settings.code_layers[-1], self.encoder.width)

    def build(self):
        super().build()
        self.f_T = nn.Linear(2 * self.encoder.width, self.settings.code_layers[-1])


class OwnTerms(STL):
    def build(self):
        super().build()
        self.g_mine = mlp(self.encoder.width, self.settings.projector)
        self.weights |= {"mine": 3, "inv": 2}

    def pairs(self, y1, y2, codes):
        return super().pairs(y1, y2, codes) | {"mine": (self.g_mine(y1), self.g_mine(y2))}

    def score(self, batch, pairs):
        return super().score(batch, pairs) | {"inv": 100 + F.mse_loss(*pairs["inv"])}


@variations
def test_a_subclasss_networks_are_trained_stored_and_used(smoke, photos, tmp_path, options):
    trained = smoke(OwnNetworks, steps=2, weight_decay=0, out=tmp_path, **options)
    run = stlkit.load_run(tmp_path, method=OwnNetworks)
    for name in ("phi.step.weight", "f_T.weight"):
        start, end, loaded = (r.model.get_parameter(name) for r in (run.untrained(), trained, run))
        assert not start.equal(end) and loaded.equal(end)
    y1, y2 = run.encode(photos[:4]), run.encode(photos[4:8])
    code = run.encode_transformation(photos[:4], photos[4:8])
    torch.testing.assert_close(code, run.model.f_T(torch.cat([y1, y2], dim=1)))
    torch.testing.assert_close(run.apply_transformation(code, y1), y1 + run.model.phi.step(code))


@variations
def test_a_subclass_replaces_one_term_and_adds_another(smoke, options):
    run = smoke(OwnTerms, steps=2, weight_decay=0, **options)
    first = run.history.iloc[0]
    assert set(run.history) == {*smoke(steps=1, **options).history, "mine"} and first["inv"] > 100
    others = first.drop(["loss", "spread", "rank", "inv", "mine"])
    rest = sum(getattr(run.settings, f"{term}_weight") * value for term, value in others.items())
    assert first["loss"] == pytest.approx(2 * first["inv"] + 3 * first["mine"] + rest)
    assert not run.model.g_mine[0].weight.equal(run.untrained().model.g_mine[0].weight)


@variations
def test_a_subclass_keeps_its_own_step(smoke, options):
    class Mine(STL):
        def forward(self, batch):
            terms, features = super().forward(batch)
            return {**terms, "loss": terms["loss"] + 100}, features

    ours, usual = (smoke(method, steps=1, **options).history for method in (Mine, "stl"))
    assert list(ours) == list(usual)
    assert ours["loss"].item() == pytest.approx(usual["loss"].item() + 100)


def test_a_term_without_a_projector_is_explained_where_the_base_needs_one(smoke):
    class Raw(STL):
        def pairs(self, y1, y2, codes):
            return super().pairs(y1, y2, codes) | {"raw": (y1, y2)}

    with pytest.raises(InputError, match="add self.g_raw"):
        smoke(Raw, steps=1, base="simsiam")


def test_a_subclass_of_abcd_keeps_its_loss_under_matching(smoke, toys):
    class Mine(ABCD):
        def contrast(self, batch, codes):
            return super().contrast(batch, codes) + 100

    ours, usual = (smoke(m, toys[::9], preset="matched", steps=1).history for m in (Mine, "abcd"))
    assert ours["contrast"].item() == pytest.approx(usual["contrast"].item() + 100)
    assert ours["matching"].equals(usual["matching"])


@pytest.mark.filterwarnings("ignore:The preset")
@pytest.mark.parametrize("method", METHODS)
def test_every_recipe_and_preset_names_only_settings_of_its_method(method):
    for preset, values in {None: {}, **METHODS[method].presets}.items():
        assert vars(choose_settings(method, "paper", preset)).items() >= values.items()


@pytest.mark.parametrize(
    "attributes, preset, message",
    [
        ({"presets": {"p": {"trans_wieght": 1}}}, "p", "Did you mean 'trans_weight'"),
        ({"recipe": STL.recipe | {"setps": (1,) * 5}}, None, "Did you mean 'steps'"),
        ({"recipe": STL.recipe | {"steps": (1, 2)}}, None, "a value for each of"),
    ],
)
def test_a_slip_in_a_recipe_or_preset_is_an_error(attributes, preset, message):
    with pytest.raises(InputError, match=message):
        choose_settings(type("Mine", (STL,), attributes), "smoke", preset)


def test_a_readers_default_for_a_setting_of_the_loop_holds_at_full_size():
    class Mine(stlkit.Method):
        options = {"learning_rate": 0.5}

    rates = [choose_settings(Mine, profile).learning_rate for profile in PROFILES]
    assert rates == [3e-3, 3e-3, 3e-3, 0.5, 0.5]
