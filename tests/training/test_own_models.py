"""A reader's own backbone and own method, through `train`."""

import json
import pickle
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from helpers import assert_same_run, offline
from safetensors.torch import load_file, save_file
from torch import nn
from torchvision.models import resnet18

import stlkit
from stlkit.errors import InputError
from stlkit.methods import METHODS
from stlkit.networks.encoders import IMAGENET_MEAN
from stlkit.profiles import choose_settings
from stlkit.support.storage import data_folder
from stlkit.training.checkpoints import read_checkpoint, write_checkpoint

VIT, CONVNET = "timm:test_vit.r160_in1k", "timm:test_resnet.r160_in1k"


class Homely(nn.Module):
    """As people write them: `view`, dropout, tied weights, a frozen layer and an unused one."""

    def __init__(self, width=12):
        super().__init__()
        self.convolution = nn.Conv2d(3, 4, 8, 8).requires_grad_(False)
        self.norm = nn.BatchNorm2d(4)
        self.first = nn.Linear(64, width)
        self.second = self.third = nn.Linear(width, width)
        self.unused = nn.Linear(2, 2)

    def forward(self, x):
        x = self.norm(self.convolution(x)).view(len(x), -1)
        return self.third(self.second(nn.functional.dropout(self.first(x), 0.2, self.training)))


class Mine(stlkit.Method):
    options = {"margin": 0.5, "layers": [8]}

    def build(self):
        self.head = nn.Linear(self.encoder.width, self.settings.layers[0])

    def forward(self, batch):
        y1, y2 = map(self.encoder, batch.views)
        loss = stlkit.losses.info_nce(self.head(y1), self.head(y2), self.settings.margin)
        return {"loss": loss}, y1


@pytest.mark.parametrize("encoder", [Homely, VIT, CONVNET])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_trains_any_encoder(smoke, toys, method, encoder):
    options = {"encoder": encoder if isinstance(encoder, str) else encoder()}
    if method == "generator":
        options = {"frozen": smoke("abcd", toys[::9], steps=1, **options)}
    run = smoke(method, toys[::9], steps=2, batch_size=16, **options)
    before, after = (each.encode(toys[:4]) for each in (run.untrained(), run))
    assert after.isfinite().all() and run.history.notna().all(axis=None)
    assert method == "generator" or not before.allclose(after)


def test_a_module_is_copied_and_resumes_loads_and_exports(smoke, photos, tmp_path):
    module = Homely()
    start = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    whole = smoke(encoder=module, steps=4)
    torch.testing.assert_close(module.state_dict(), start)
    torch.testing.assert_close(whole.untrained().encode(photos), module.eval()(photos.pixels / 255))

    smoke(encoder=module, steps=4, out=tmp_path, max_minutes=0)
    assert_same_run(smoke(encoder=module, steps=4, out=tmp_path), whole)
    assert_same_run(stlkit.load_run(tmp_path, encoder=Homely(), device="cpu"), whole)
    module.load_state_dict(load_file(whole.export(tmp_path / "out" / "e.safetensors")))
    torch.testing.assert_close(module(photos.pixels / 255), whole.encode(photos))
    assert module.convolution.weight.equal(start["convolution.weight"])

    for call, message in [
        (lambda: stlkit.load_run(tmp_path), r"encoder=Homely\(\.\.\.\)"),
        (lambda: stlkit.load_run(tmp_path, encoder=Homely(5)), "do not fit"),
        (lambda: smoke(encoder=Homely(5), steps=4, out=tmp_path), "Homely has changed"),
        (lambda: stlkit.load_run("stl", encoder=module), "Leave encoder out"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_a_transformer_resumes_and_loads_in_a_new_process(smoke, photos, tmp_path):
    smoke(encoder=VIT, steps=3, out=tmp_path, max_minutes=0)
    run = smoke(encoder=VIT, steps=3, out=tmp_path)
    assert_same_run(run, smoke(encoder=VIT, steps=3))
    program = """
import sys, stlkit, timm, torch
run, x = stlkit.load_run(sys.argv[1], device="cpu"), torch.full((1, 3, 32, 32), 0.25)
model = timm.create_model("test_vit.r160_in1k", num_classes=0, img_size=32).eval()
model.load_state_dict(torch.load(run.export(sys.argv[1] + "/e.pt")))
print(run.encode(x)[0, 0].item(), model((x - 0.5) / 0.5)[0, 0].item())
"""
    output = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True)
    expected = run.encode(torch.full((1, 3, 32, 32), 0.25))[0, 0].item()
    assert list(map(float, output.split())) == pytest.approx([expected] * 2, abs=1e-4)


@pytest.mark.parametrize("method", ["stl", "byol", "autoencoder", "drnet", "mlvae", Mine])
def test_pretrained_weights_reach_the_encoder_of_any_method(smoke, toys, method):
    weights = resnet18().state_dict()
    data_folder().mkdir(parents=True)
    save_file(weights, data_folder() / "resnet18.a1_in1k.safetensors")
    options = {"encoder": "resnet18", "pretrained": True, "steps": 0} | offline(method)
    model = smoke(method, toys[::9], **options).model
    for each in [model, *([model.teacher] if method == "byol" else [])]:
        assert each.encoder.backbone.layer4[1].bn2.weight.equal(weights["layer4.1.bn2.weight"])
        assert each.encoder.backbone.conv1.weight.equal(weights["conv1.weight"])
    if method == "stl":
        assert model.encoder.mean.flatten().tolist() == pytest.approx(IMAGENET_MEAN)


def test_a_pretrained_timm_model_starts_with_timms_features(smoke, photos):
    timm = pytest.importorskip("timm")
    try:
        model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    except Exception:
        pytest.skip("needs the Hugging Face hub")
    run = smoke(encoder="timm:resnet18.a1_in1k", pretrained=True, steps=0)
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    expected = model((photos.pixels[:4] / 255 - mean) / std)
    torch.testing.assert_close(run.encode(photos[:4]), expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    "encoder, message",
    [
        (nn.Conv2d(3, 4, 3), r"returned \(1, 4, 30, 30\).*pools"),
        (nn.Sequential(nn.Flatten(), nn.Linear(5, 5)), "(?s)failed on them.*pass size="),
        (Homely, "an nn.Module"),
        ("timm:resnet19", "timm has no model"),
    ],
)
def test_an_unusable_encoder_is_refused_before_anything_is_written(
    smoke, tmp_path, encoder, message
):
    with pytest.raises(InputError, match=message):
        smoke(encoder=encoder, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_stored_name_is_never_a_place_to_load_from(smoke, tmp_path):
    smoke(steps=1, out=tmp_path)
    (path,) = tmp_path.glob("*.safetensors")
    stored = read_checkpoint(path)
    for changes, message in [
        ({"encoder": f"timm:local-dir:{tmp_path}"}, "timm has no model"),
        ({"encoder": "module:os.system"}, "stores no code"),
        ({"method": "os.system"}, "stores no code"),
    ]:
        write_checkpoint(path, replace(stored, settings=stored.settings.with_values(**changes)))
        with pytest.raises(InputError, match=message):
            stlkit.load_run(tmp_path)


def test_settings_are_plain_names_with_the_readers_objects_beside_them(smoke):
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 32), torch.nn.Flatten())
    settings = smoke(Mine, encoder=module, steps=0).settings
    assert (type(settings.method), type(settings.encoder)) == (str, str)
    assert list(settings.own_objects) == ["Mine", "module:Sequential"]
    assert settings.with_values(seed=1).as_given("method") is Mine
    copy = pickle.loads(pickle.dumps(settings))
    assert copy == settings and not copy.own_objects and "own_objects" not in vars(settings)
    with pytest.raises(AttributeError, match="Pass seed to train"):
        settings.seed = 1


def test_an_own_method_trains_resumes_loads_and_is_scored(smoke, toys, tmp_path):
    known, asked = toys.split(0.2)
    options = {"images": known, "margin": 0.2, "steps": 30}
    smoke(Mine, out=tmp_path, max_minutes=0, **options)
    run = smoke(Mine, out=tmp_path, **options)
    assert_same_run(run, smoke(Mine, **options))
    assert run.history["loss"].tail(5).mean() < run.history["loss"].head(5).mean()
    loaded = stlkit.load_run(tmp_path, method=Mine, device="cpu")
    assert_same_run(loaded, run)
    assert loaded.settings == run.settings and vars(run.settings)["margin"] == 0.2
    assert json.loads((tmp_path / "run.json").read_text())["settings"]["method"] == "Mine"
    assert stlkit.knn_probe(loaded, known, asked) > 0.2
    assert_same_run(loaded.untrained(), smoke(Mine, **options | {"steps": 0}))

    for call, message in [
        (lambda: stlkit.load_run(tmp_path), "method=Mine"),
        (lambda: stlkit.load_run("stl", method=Mine), "run of stl, and not of Mine"),
        (lambda: smoke(Mine, out=tmp_path, **options | {"margin": 1}), "margin is 0.2 there"),
        (lambda: smoke(Mine, margn=1), "Did you mean 'margin'"),
        (lambda: smoke(Mine, margin=print), "stored with the run"),
        (lambda: smoke(Mine, trans_weight=1), "Mine has no use for trans_weight"),
        (lambda: smoke(run.model), "the class itself"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_a_forward_that_returns_something_else_is_told_what_to_return(smoke):
    class Bare(stlkit.Method):
        def forward(self, batch):
            return self.encoder(batch.views[0]).sum()

    with pytest.raises(InputError, match="Bare.forward must return two things"):
        smoke(Bare)


def test_a_term_may_come_and_go(smoke):
    class Phased(Mine):
        def before_step(self, step):
            self.is_due = step == 1

        def forward(self, batch):
            terms, features = super().forward(batch)
            return ({**terms, "extra": terms["loss"]} if self.is_due else terms), features

    assert smoke(Phased, steps=3).history["extra"].notna().tolist() == [False, True, False]


def test_a_run_has_pytorchs_own_layers_and_leaves_no_random_state(smoke):
    state = torch.get_rng_state()
    run = smoke(encoder="small", steps=1)
    assert {type(m) for m in run.model.modules() if isinstance(m, nn.Conv2d)} == {nn.Conv2d}
    assert torch.get_rng_state().equal(state)


def test_a_preset_that_replaces_a_bases_projector_says_so():
    with pytest.warns(UserWarning, match=r"pass projector=\(512, 2048\)"):
        choose_settings("stl", "paper", "code", base="barlow")
    kept = choose_settings("stl", "paper", "code", base="barlow", projector=(512, 2048))
    assert kept.projector == (512, 2048)


@pytest.mark.parametrize("chain, links", [(["crop", "flip"], {"crop"}), (["jitter"], {"jitter"})])
def test_the_third_view_keeps_to_the_transformations(smoke, chain, links):
    model = smoke(preset="sharp", transformations=chain, steps=0).model
    assert set(model.draw(8, torch.Generator())[2]) == links
    with pytest.raises(InputError, match="third view"):
        smoke(preset="sharp", transformations=["flip"])
