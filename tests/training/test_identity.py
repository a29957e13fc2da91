"""A folder or a name never answers for other code, weights or data."""

import random
import subprocess
import sys
import threading
from dataclasses import replace
from types import ModuleType

import numpy as np
import pytest
import released
import torch
from conftest import ROOT
from helpers import assert_same_run, png, write
from torch import nn

import stlkit
from stlkit.errors import InputError
from stlkit.training.identity import Identity, objection
from stlkit.training.own_code import Digests


def network(seed=0, activation=nn.ReLU, frozen=False):
    torch.manual_seed(seed)
    stem = nn.Conv2d(3, 8, 3, 2).requires_grad_(not frozen)
    return nn.Sequential(
        stem, activation(), nn.Conv2d(8, 8, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    )


def method(temperature=0.2, detached=False, late_weight=1, momentum=0.5):
    class Mine(stlkit.Method):
        def build(self):
            self.head = nn.Linear(self.encoder.width, 8)
            self.average = nn.Linear(self.encoder.width, 8).requires_grad_(False)

        def before_step(self, step):
            self.weight = late_weight if step > 2 else 1

        def forward(self, batch):
            y1, y2 = map(self.encoder, batch.views)
            z1, z2 = self.head(y1), self.head(y2.detach() if detached else y2)
            loss = self.weight * stlkit.losses.info_nce(z1, z2, temperature)
            return {"loss": loss}, y1

        def after_step(self, step):
            self.average.weight.lerp_(self.head.weight.detach(), momentum)

    return Mine


@pytest.mark.parametrize("first", [{}, {"max_minutes": 0}], ids=["finished", "unfinished"])
@pytest.mark.parametrize(
    "edit",
    [{"temperature": 0.25}, {"detached": True}, {"late_weight": 2}, {"momentum": 0.1}],
    ids=str,
)
def test_an_edited_method_is_refused_and_an_unchanged_one_goes_on(smoke, tmp_path, first, edit):
    smoke(method(), steps=4, out=tmp_path, **first)
    with pytest.raises(InputError, match="another run: in your code, .* has changed"):
        smoke(method(**edit), steps=4, out=tmp_path)
    assert_same_run(smoke(method(), steps=4, out=tmp_path), smoke(method(), steps=4))


SCRIPT = """
import math, functools, numpy, torch, config
SCALE = 2
KERNEL = torch.ones(3)
@functools.cache
def helper(count):
    return math.sqrt(count)
class Part:
    @property
    def size(self):
        return 4
@torch.no_grad()
def darken(pixels, strength, floor=0.1):
    # A comment.
    if "a" in {"a", "b"}:
        return pixels * SCALE * helper(3) * KERNEL * Part().size * config.RATE
"""


@pytest.fixture
def identity_of(tmp_path, monkeypatch):
    """Of the function that a script defines. Each call has a file of its own."""
    config = ModuleType("config")
    monkeypatch.setitem(sys.modules, "config", config)

    def identity(script, rate=1, python="3.11"):
        config.RATE, config.UNUSED = rate, object()
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.py"
        path.write_text(script)
        namespace = {"__name__": "__main__"}
        exec(compile(script, path, "exec"), namespace)
        found = Digests({"it": namespace["darken"]})
        return Identity(None, "", python, found.compiled, found.written, found.tensors)

    return identity


@pytest.mark.parametrize("python", ["3.11", "another"])
@pytest.mark.parametrize(
    "old, new",
    [
        ("SCALE = 2", "SCALE = 3"),
        ("ones(3)", "ones(3) * 1.001"),
        ("sqrt", "log"),
        ("return 4", "return 5"),
        ("floor=0.1", "floor=0.2"),
        ("pixels * SCALE", "pixels / SCALE"),
    ],
)
def test_code_is_known_by_all_that_it_refers_to(identity_of, old, new, python):
    assert "another run" in objection(
        identity_of(SCRIPT), identity_of(SCRIPT.replace(old, new), python=python)
    )


@pytest.mark.parametrize("python", ["3.11", "another"])
def test_comments_rounding_and_unused_values_are_no_edit(identity_of, python):
    stored = identity_of(SCRIPT)
    same = SCRIPT.replace("A comment.", "Two\n    # lines.").replace("s(3)", "s(3) + 2e-7")
    assert objection(stored, identity_of(same, python=python)) == ""
    assert "RATE" in objection(stored, identity_of(SCRIPT, rate=2, python=python))


def test_an_import_inside_a_function_is_followed(identity_of):
    script = "def darken(pixels, strength):\n    from config import RATE\n    return RATE * pixels"
    assert "RATE" in objection(identity_of(script), identity_of(script, rate=2))


def test_what_the_code_never_reads_plays_no_part(identity_of):
    script = """
import argparse
shape, args = {}, argparse.Namespace(gain={}, minutes={})
def darken(pixels, strength):
    return pixels.view(pixels.shape) * args.gain
"""
    stored = identity_of(script.format(1, 1, 1))
    assert objection(stored, identity_of(script.format(2, 1, 2))) == ""
    assert "gain has changed" in objection(stored, identity_of(script.format(1, 2, 1)))


def test_a_script_that_is_run_again_continues_without_a_word(tmp_path):
    program = f"""
import released
for name in ("own-method", "own-module", "own-function"):
    print(len(released.train(name, out={str(tmp_path)!r} + "/" + name, max_minutes=0).history))
"""
    for steps in "12":
        said = subprocess.check_output(
            [sys.executable, "-c", program], cwd=ROOT / "tests", text=True
        )
        assert said.splitlines().count(steps) == 3


def test_code_that_cannot_be_described_trains_and_then_asks(smoke, tmp_path):
    lock = threading.Lock()

    class Locking(method()):
        def after_step(self, step):
            assert not lock.locked()

    smoke(Locking, steps=2, out=tmp_path, max_minutes=0)
    with pytest.raises(InputError, match="cannot tell.*lock.*resume=True"):
        smoke(Locking, steps=2, out=tmp_path)
    assert smoke(Locking, steps=2, out=tmp_path, resume=True).finished


@pytest.mark.parametrize("first", [{}, {"max_minutes": 0}], ids=["finished", "unfinished"])
def test_after_resume_the_folder_knows_the_new_code_alone(smoke, tmp_path, first):
    smoke(method(), steps=3, out=tmp_path, **first)
    smoke(method(temperature=0.5), steps=3, out=tmp_path, resume=True)
    assert smoke(method(temperature=0.5), steps=3, out=tmp_path).finished
    with pytest.raises(InputError, match="another run"):
        smoke(method(), steps=3, out=tmp_path)


def test_pythons_and_numpys_draws_resume_exactly_and_leave_the_callers_alone(smoke, tmp_path):
    class Mixing(stlkit.Method):
        def forward(self, batch):
            y = self.encoder(batch.views[0] * np.random.beta(1, 1) * random.random())
            return {"loss": y.square().mean()}, y

    states = random.getstate(), np.random.get_state()[1].tolist()
    smoke(Mixing, steps=3, out=tmp_path, max_minutes=0)
    assert (random.getstate(), np.random.get_state()[1].tolist()) == states
    np.random.rand()
    assert_same_run(smoke(Mixing, steps=3, out=tmp_path), smoke(Mixing, steps=3))


def test_a_module_with_buffers_for_evaluation_trains_and_loads(smoke, photos, tmp_path):
    class Steered(nn.Conv2d):
        def train(self, mode=True):
            self.register_buffer("kernel", None if mode else self.weight.detach().clone())
            return super().train(mode)

        def forward(self, x):
            kernel = self.weight if self.training else self.kernel
            return nn.functional.conv2d(x, kernel).relu().mean((2, 3))

    module = Steered(3, 8, 3).eval()
    run = smoke("simclr", encoder=module, steps=2, out=tmp_path)
    loaded = stlkit.load_run(tmp_path, encoder=Steered(3, 8, 3).eval(), device="cpu")
    assert loaded.encode(photos).equal(run.encode(photos))
    torch.testing.assert_close(loaded.untrained().encode(photos), module(photos.pixels / 255))


@pytest.mark.parametrize(
    "other, cause",
    [
        ({"seed": 1}, "other weights"),
        ({"activation": nn.Tanh}, "code"),
        ({"frozen": True}, "frozen"),
    ],
)
def test_another_module_of_one_shape_is_refused(smoke, tmp_path, other, cause):
    smoke(encoder=network(), steps=3, out=tmp_path, max_minutes=0)
    with pytest.raises(InputError, match=f"{cause}.*resume=True"):
        smoke(encoder=network(**other), steps=3, out=tmp_path)


def test_resume_takes_the_folders_weights_and_keeps_its_control(smoke, photos, tmp_path):
    smoke(encoder=network(), steps=3, out=tmp_path, max_minutes=0)
    run = smoke(encoder=network(seed=1), steps=3, out=tmp_path, resume=True)
    assert_same_run(run, smoke(encoder=network(), steps=3))
    start = network()(photos.pixels / 255)
    for each in (run, stlkit.load_run(tmp_path, encoder=network(seed=2), device="cpu")):
        torch.testing.assert_close(each.untrained().encode(photos), start)
    with pytest.raises(InputError, match="other features"):
        stlkit.load_run(tmp_path, encoder=network(activation=nn.Tanh))


@pytest.mark.parametrize("before", [True, False])
def test_resume_never_hands_the_optimisers_state_to_other_weights(smoke, tmp_path, before):
    smoke(encoder=network(frozen=before), steps=3, out=tmp_path, max_minutes=0)
    with pytest.raises(InputError, match="other trainable weights"):
        smoke(encoder=network(frozen=not before), steps=3, out=tmp_path, resume=True)


def test_one_corrected_factor_makes_another_run(smoke, tmp_path):
    images = released.images()
    options = {"pairs": "azimuth", "pair_period": 360, "size": 16, "steps": 2, "out": tmp_path}
    smoke(images=images, **options)
    factors = images.factors.copy()
    factors.iloc[[0, 4]] = factors.iloc[[4, 0]].to_numpy()
    with pytest.raises(InputError, match="factors has changed"):
        smoke(images=replace(images, factors=factors), **options)


def test_an_edit_that_only_white_pixels_show_is_refused(smoke, photos, tmp_path):
    def darkening(limit):
        def darken(pixels, strength):
            return torch.where(pixels > limit, pixels, pixels * (1 - strength.view(-1, 1, 1, 1)))

        return darken

    images = replace(photos, pixels=photos.pixels.index_fill(2, torch.arange(8), 255))
    smoke(images=images, transformations=[darkening(2)], steps=1, out=tmp_path)
    with pytest.raises(InputError, match="in your code, limit has changed"):
        smoke(images=images, transformations=[darkening(0.99)], steps=1, out=tmp_path)


def test_a_transformation_may_act_on_bright_pixels_alone():
    def solarise(pixels, strength):
        return torch.where(pixels > 1 - strength.view(-1, 1, 1, 1) / 2, 1 - pixels, pixels)

    assert stlkit.transforms.check_transformation(solarise) == "solarise"


@pytest.mark.parametrize("name", ["stl", "abcd"])
def test_other_threads_and_another_precision_are_the_same_run(smoke, toys, tmp_path, name):
    options, threads = {"encoder": "small", "steps": 3, "out": tmp_path}, torch.get_num_threads()
    smoke(name, toys, max_minutes=0, **options)
    torch.set_num_threads(threads + 1)
    try:
        assert smoke(name, toys, precision="bf16", **options).finished
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("name", ["photos", "toy_trucks", "dtd", "stl", "abcd-matched"])
def test_a_name_that_is_also_a_path_is_refused(smoke, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    is_run = name in ("stl", "abcd-matched")
    smoke(steps=1, out=name) if is_run else write(tmp_path / name, {"a.png": png()})
    load = stlkit.load_run if is_run else stlkit.load_images
    with pytest.raises(InputError, match=f"write './{name}'"):
        load(name)
    found = load(f"./{name}")
    assert len(found.history if is_run else found) == 1


def test_a_generator_knows_its_domains_by_name(smoke):
    images, options = released.images(), {"size": 16, "steps": 2}
    run = smoke("generator", images, frozen=smoke("abcd", images, **options), steps=2)
    b = images[[1]]
    renumbered = replace(b, labels=torch.tensor([0]), classes=["b", "z"])
    assert run.translate(b, renumbered).equal(run.translate(b, b))
    assert not run.translate(b, renumbered).equal(run.translate(b, images[[0]]))
    with pytest.raises(InputError, match="knows the 4 domains"):
        run.translate(b, replace(renumbered, labels=torch.tensor([1])))
