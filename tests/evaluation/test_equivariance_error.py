"""`equivariance_error` on layers whose answers are known, and `report` on any model."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torchvision.transforms import functional as TF

import stlkit
from stlkit.cli import main
from stlkit.errors import InputError
from stlkit.evaluation.layers import Layers
from stlkit.evaluation.places import find_grids

EXACT = 1e-3


class QuarterTurns(nn.Conv2d):
    def forward(self, x):
        filters = torch.cat([self.weight.rot90(k, (2, 3)) for k in range(4)])
        return F.conv2d(x, filters, padding=1, stride=self.stride)


@pytest.fixture
def errors(photos):
    def of(model, *types, layer="output"):
        table = stlkit.equivariance_error(model, photos[:128], types)
        return table[table["layer"] == layer].set_index("transformation")

    return of


def test_a_pointwise_convolution_follows_every_movement_and_no_change_of_colour(errors):
    table = errors(nn.Conv2d(3, 8, 1), "rot90", "flip", "shift", "crop", "hue", "brightness")
    assert table.loc[["rot90", "flip", "shift", "crop"], "error"].max() < 0.01
    assert table["change"].min() > 0.05
    assert table.loc["hue", "error"] == table.loc["hue", "change"]
    assert table.loc["brightness", "fitted"] < EXACT  # it scales every channel


def test_a_convolution_follows_shifts_until_it_has_a_stride(errors):
    plain = errors(nn.Conv2d(3, 8, 3, padding=1), "shift", "rot90")["error"]
    assert plain["shift"] < EXACT and plain["rot90"] > 0.05
    assert errors(nn.Conv2d(3, 8, 3, 2, padding=1), "shift")["error"].item() > 0.02


def test_a_group_convolution_needs_its_channels_permuted_and_a_stride_is_found(errors):
    model = nn.Sequential(QuarterTurns(3, 4, 3), nn.ReLU(inplace=True), nn.MaxPool2d(1, 2))
    first, last = (errors(model, "rot90", layer=name).iloc[0] for name in ("0", "2"))
    assert first["error"] > 0.1 and first["fitted"] < EXACT and last["fitted"] > 0.05
    model[2] = nn.MaxPool2d(2)
    assert errors(model, "rot90")["fitted"].item() < EXACT


@pytest.mark.filterwarnings("ignore:.*border")
def test_the_best_map_is_no_worse_than_none_even_with_many_channels(errors):
    wide = nn.Sequential(nn.Conv2d(3, 64, 16, 16), nn.ReLU())  # two samples for each channel
    table = errors(wide, "flip", "shift", "hue")
    assert (table["fitted"] <= table["error"]).all()


def test_a_dense_layer_follows_nothing_and_a_mean_ignores_every_movement(errors):
    with pytest.warns(UserWarning) as said:
        dense = errors(nn.Sequential(nn.Flatten(), nn.Linear(3072, 16)), "rot90", "shift")
    assert "at 0: the images are too few" in str(said[0].message)
    assert dense[["change", "error", "fitted"]].min(axis=None) > 0.2
    assert errors(lambda x: x.mean((2, 3)), "rot90", "shift")["change"].max() < EXACT


def test_a_readers_function_moves_the_map_if_it_moves_pixels(errors):
    def transposed(x):
        return x.mT

    def slid(x):
        return F.pad(x[..., :-4], (4, 0))

    def fade(x, strength):
        return x * (1 - 0.5 * strength.view(-1, 1, 1, 1))

    table = errors(nn.Sequential(nn.Conv2d(3, 8, 1), nn.AvgPool2d(2)), transposed, slid, fade)
    assert table.loc[["transposed", "slid"], "error"].max() < EXACT < table["change"].min()
    assert table.loc["fade", "error"] == table.loc["fade", "change"]


def test_a_change_that_does_nothing_is_no_test_and_a_misspelt_one_is_named(photos):
    grey = photos.pixels[:32, :1].expand(-1, 3, -1, -1)
    table = stlkit.equivariance_error(nn.Conv2d(3, 2, 1), grey, ["hue", "flip"])
    assert table["change"].isna().tolist() == [True, False]
    with pytest.raises(InputError, match="Did you mean 'rot90'"):
        stlkit.equivariance_error("simclr", photos, ["rot9"])


def test_tokens_are_laid_out_as_their_patches_or_their_error_is_left_out(errors):
    class Patches(nn.Module):
        def __init__(self, order):
            super().__init__()
            self.order = order

        def forward(self, x):
            tokens = F.avg_pool2d(x, 4).flatten(2).mT
            return torch.cat([tokens.mean(1, keepdim=True), tokens[:, self.order]], dim=1)

    assert errors(Patches(torch.arange(64)), "rot90")["error"].item() < EXACT
    with pytest.warns(UserWarning, match="places could not be matched"):
        shuffled = errors(Patches(torch.randperm(64)), "rot90").iloc[0]
    assert shuffled.isna().tolist() == [False, False, True, True]


@pytest.mark.parametrize("name", ["pit_ti_224", "swin_tiny_patch4_window7_224", "levit_128s"])
def test_the_stages_of_timms_networks_have_their_own_channels(name):
    model = pytest.importorskip("timm").create_model(name, num_classes=0, img_size=96)
    channels = {stage["module"]: stage["num_chs"] for stage in model.feature_info}
    first_stages = list(channels)[:2]
    layers = Layers(model, stlkit.Images(torch.zeros(1, 3, 96, 96).byte()), first_stages)
    names = [name for name in layers.inner if not name.endswith("[1]")]  # PiT's class token
    grids = find_grids(layers, names)
    maps = layers.read(layers.noise[:1], names, lambda name, output: grids[name].as_map(output))
    assert [each.shape[1] for each in maps.values()] == [channels[name] for name in first_stages]


def test_the_shell_reports_on_a_function_that_returns_a_module(tmp_path, monkeypatch, capsys):
    (tmp_path / "my_networks.py").write_text(
        "from torch import nn\ndef small(): return nn.Sequential(nn.Conv2d(3, 4, 1), nn.ReLU())"
    )
    monkeypatch.chdir(tmp_path)
    flags = ["--data", "photos", "--size", "16", "--types", "rot90", "blur"]
    assert main(["report", "my_networks:small", *flags]) == 0
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count(">rot90<") == 3 and page.count(">blur<") == 5 and "hue" not in page
    assert "<li>rot90: exact up to the output</li>" in page
    assert "Type named" not in page  # one type has none to be told from
    assert main(["report", "my_networks:large", *flags]) == 1
    assert "package.module:function" in capsys.readouterr().err


def test_the_report_keeps_what_only_the_arrangement_holds(photos):
    def mirrored(x, strength):  # it changes no channel's mean
        return torch.lerp(x, x.flip(3), strength.view(-1, 1, 1, 1))

    table = stlkit.audit.report(nn.Conv2d(3, 16, 1), photos, types=[mirrored])
    assert table.set_index("layer")["strength"]["output"] > 0.3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "model",
    [
        nn.Sequential(*[nn.Conv2d(3, 3, 3) for _ in range(4)]),
        nn.Sequential(*[nn.Conv2d(3, 3, 5, padding=2) for _ in range(3)]),
        nn.Conv2d(3, 3, 3, padding=4, dilation=4),
        nn.Conv2d(3, 3, 3, padding=3),
        nn.Sequential(nn.Conv2d(3, 3, 7), nn.Upsample(scale_factor=2)),
    ],
    ids=["unpadded", "far-reaching", "dilated", "overpadded", "enlarged"],
)
def test_convolutions_follow_a_shift_wherever_their_places_lie(errors, model):
    assert errors(model, "shift")["error"].item() < EXACT


@pytest.mark.parametrize(
    "layout",
    [
        lambda x: x.mean(1),
        lambda x: x.movedim(1, 3),
        lambda x: x.repeat(1, 11, 1, 1)[:, :32].movedim(1, 3),
        lambda x: x.flatten(2),
        lambda x: F.pad(x.flatten(2).mT, (0, 0, 0, 1)),
        lambda x: torch.stack([x, x.square()], dim=2),
    ],
    ids=["no channels", "last", "last, as many", "tokens last", "class token last", "five axes"],
)
def test_the_layout_of_a_map_is_found(errors, layout):
    table = errors(layout, "rot90", "shift")
    assert (table["error"] < EXACT).all() and (table["change"] > 0.1).all()


def test_a_readers_function_may_fill_corners_or_have_defaults_but_not_be_random(errors):
    def half_turn(x, quarters=2):
        return x.rot90(quarters, (2, 3))

    types = half_turn, partial(TF.rotate, angle=30, fill=0.5), partial(torch.flip, dims=[2])
    table = errors(nn.Conv2d(3, 4, 1), *types)
    assert list(table.index) == ["half_turn", "rotate", "flip"] and (table["error"] < EXACT).all()
    with pytest.raises(InputError, match="is random"):
        errors(nn.Conv2d(3, 4, 1), lambda x: x * torch.rand_like(x))


@pytest.mark.parametrize("width, is_given", [(8, True), (64, False)])
def test_an_exact_vector_has_no_fitted_error_or_none_is_given(errors, recwarn, width, is_given):
    weights = torch.randn(3072, width)
    table = errors(
        lambda x: torch.cat([x.rot90(k, (2, 3)).flatten(1) @ weights for k in range(4)], 1), "rot90"
    )
    assert (table["fitted"].item() < EXACT) == is_given == table["fitted"].notna().item()
    assert any("too few" in str(each.message) for each in recwarn) != is_given


@pytest.mark.parametrize("model", [lambda x: 0 * x, lambda x: (x - 0.1).log()])
def test_the_page_does_not_blame_the_turn_for_a_useless_output(photos, tmp_path, model):
    with pytest.warns(UserWarning, match="the same for all images, or not finite"):
        stlkit.audit.report(model, photos[:64], tmp_path / "page.html", types=["rot90"])
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "rot90: no layer could be measured" in page and "not finite" in page
