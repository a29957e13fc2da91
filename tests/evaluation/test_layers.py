"""What counts as a layer, on small networks with the habits of real ones."""

import sys
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import stlkit
from stlkit.errors import InputError
from stlkit.networks.modes import evaluating

pytestmark = pytest.mark.filterwarnings("ignore:.*enlarged")


@pytest.fixture
def fitted(photos):
    def of(model, kind="rot90", **options):
        table = stlkit.equivariance_error(model, photos[::16][:64], [kind], **options)
        return table.set_index("layer")["fitted"]

    torch.manual_seed(0)
    return of


def first_break(errors):
    return next(iter(errors.index[errors > 0.01]), None)


class GeometricTensor:
    def __init__(self, tensor, field_type=None):
        self.tensor = tensor


class Steerable(nn.Module):
    """Like e2cnn's, it passes typed tensors, has an idle part and builds its filter in eval()."""

    def __init__(self, inputs, outputs, mirrored, stride=1):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs, 3, 3))
        self.basis, self.mirrored, self.stride = nn.Identity(), mirrored, stride

    def train(self, mode=True):
        if mode:
            del self.filter
        else:
            weight = self.weight + self.weight.flip(3) if self.mirrored else self.weight
            self.filter = sum(weight.rot90(k, (2, 3)) for k in range(4))
        return super().train(mode)

    def forward(self, x):
        return GeometricTensor(F.conv2d(x.tensor, self.filter, None, self.stride, 1).tanh())


class Digits(nn.Module):
    def __init__(self, mirrored):
        super().__init__()
        self.first, self.strided = Steerable(1, 4, mirrored), Steerable(4, 4, mirrored, stride=2)

    def forward(self, x):
        return self.strided(self.first(GeometricTensor(x / 10))).tensor.mean((2, 3))


@pytest.mark.parametrize("size, culprit", [(29, None), (30, "strided")])
def test_a_steerable_network_of_grey_images_is_exact_at_odd_sizes(fitted, size, culprit):
    model = Digits(mirrored=True)
    with pytest.warns(UserWarning, match="in grey"):
        errors = fitted(model, size=size)
    assert list(errors.index) == ["first", "strided", "output"] and errors.notna().all()
    assert first_break(errors) == culprit
    assert model.first.training and not hasattr(model.first, "filter")


def test_a_module_that_declares_its_input_type_gets_a_typed_tensor(fitted, monkeypatch):
    monkeypatch.setitem(sys.modules, "library", SimpleNamespace(GeometricTensor=GeometricTensor))
    model = Steerable(3, 4, mirrored=True)
    model.in_type = type("FieldType", (), {"__module__": "library.field_type"})()
    assert fitted(model, "flip")["output"] < 0.01


class UNet(nn.Module):
    """One ReLU serves every layer, and the skip is cut to fit."""

    def __init__(self, padding):
        super().__init__()
        self.down, self.middle, self.head = (nn.Conv2d(n, 4, 3, 1, padding) for n in (3, 4, 8))
        self.relu, self.pool, self.up = nn.ReLU(True), nn.MaxPool2d(2), nn.Upsample(scale_factor=2)

    def forward(self, x):
        skip = self.relu(self.down(x))
        deep = self.up(self.relu(self.middle(self.pool(skip))))
        skip = F.pad(skip, [(deep.shape[-1] - skip.shape[-1]) // 2] * 4)
        return {"mask": self.head(torch.cat([skip, deep], 1)), "more": (skip, None)}


def by_four(x):
    return x.roll((4, 4), (2, 3))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("padding", [0, 1])
def test_a_u_net_follows_even_shifts_and_loses_odd_ones_at_its_pooling(fitted, padding):
    model = UNet(padding)
    even = fitted(model, by_four)
    calls = ["down", "relu", "pool", "middle", "relu, call 2", "up", "head"]
    assert list(even.index) == [*calls, "output['mask']", "output['more'][0]"]
    assert (even < 0.01).all() and first_break(fitted(model, "shift")) == "pool"


def test_an_error_that_may_be_the_borders_is_not_given_in_silence(fitted):
    model = nn.Sequential(*[nn.Conv2d(3, 3, 15, padding=7) for _ in range(3)])
    with pytest.warns(UserWarning, match="error at 1 may be the border's"):
        assert first_break(fitted(model, "shift")) == "1"


def test_layers_are_chosen_by_name(fitted):
    model = nn.Sequential(UNet(1))
    chosen = fitted(model, layers=["0.relu", "0.down"])
    assert list(chosen.index[:-2]) == ["0.down", "0.relu", "0.relu, call 2"]
    with pytest.raises(InputError, match=r"Did you mean '0\.middle'"):
        fitted(model, layers=["0.midle"])


def test_a_deep_network_is_sampled_and_its_first_break_is_still_found(fitted):
    model = nn.Sequential(*[nn.Identity() for _ in range(100)])
    model[41] = nn.Conv2d(3, 3, 3, padding=1)
    errors = fitted(model)
    assert len(errors) < 25 and first_break(errors) == "41" and errors["40"] < 0.01


class Averaged(nn.Module):
    def __init__(self):
        super().__init__()
        self.output, self.turned = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 4, 3)

    def forward(self, x):
        x = self.output(x)
        turned = torch.cat([x.rot90(k, (2, 3)) for k in range(4)])
        return self.turned(turned).mean((2, 3)).unflatten(0, (4, -1)).mean(0)


@pytest.mark.parametrize("wrap", [lambda model: model, nn.DataParallel])
def test_a_call_that_cannot_be_read_is_left_out_by_name(fitted, wrap):
    with pytest.warns(UserWarning, match="Left out turned:"):
        errors = fitted(wrap(Averaged()))
    assert list(errors.index) == ["model.output", "output"] and (errors < 0.01).all()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_model_shows_its_output(fitted):
    errors = fitted(torch.jit.script(nn.Sequential(nn.Conv2d(3, 4, 1), nn.ReLU())))
    assert list(errors.index) == ["output"] and errors.item() < 0.01


@pytest.mark.parametrize(
    "model, message",
    [
        (lambda x: x + torch.rand_like(x), "random"),
        (lambda x: x.sum(), "a row for each image"),
        (nn.Sequential(nn.Flatten(), nn.Linear(3 * 28 * 28, 2)), "pass size="),
    ],
)
def test_a_model_that_cannot_be_measured_is_refused(fitted, model, message):
    with pytest.raises(InputError, match=message):
        fitted(model)


def test_each_part_gets_its_own_mode_back():
    model = nn.Sequential(nn.Sequential(nn.Dropout(), nn.Dropout()), nn.Dropout())
    model[0].eval()[1].train()
    modes = [part.training for part in model.modules()]
    hidden = {"model": model}
    with evaluating():
        hidden["model"][1](torch.ones(1))
        assert hidden["model"](torch.ones(64)).eq(1).all()
    assert [part.training for part in model.modules()] == modes


def test_a_wrapper_for_several_gpus_is_no_part_of_the_encoder(smoke):
    model = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    wrapped = nn.DataParallel(model)
    backbone = smoke("simclr", encoder=wrapped, steps=1).model.encoder.backbone
    assert backbone.state_dict().keys() == model.state_dict().keys()
    backbone.load_state_dict(wrapped.state_dict())  # as earlier releases stored them
    assert backbone[0].weight.cpu().equal(model[0].weight.cpu())
