"""What the pins of a release cover. Run under that release, this file writes them:

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/released.py tests/stored/COMMIT

Pins are never written again: they stand for what users have stored and built on.
"""

import importlib
import inspect
import json
import re
import sys
import tarfile
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import nn

import stlkit
from stlkit.errors import InputError
from stlkit.profiles import choose_settings


class Mine(stlkit.Method):
    options = {"margin": 0.5}

    def build(self):
        self.head = nn.Linear(self.encoder.width, 8)

    def forward(self, batch):
        y1, y2 = map(self.encoder, batch.views)
        loss = stlkit.losses.info_nce(self.head(y1), self.head(y2), self.settings.margin)
        return {"loss": loss}, y1


def module():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = [nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
        return nn.Sequential(*layers, nn.Flatten())


def darken(pixels, strength):
    return pixels * (1 - 0.8 * strength.view(-1, 1, 1, 1))


BASES = ["simclr", "byol", "simsiam", "barlow"]
ON_A_BASE = ["essl", "augself", "sen", "equimod", "sie", "stl"]
WITH_DOMAINS = ["abcd", "autoencoder", "generator", "lord", "drnet", "mlvae"]
RECIPES = {
    **{method: (method, {}) for method in BASES + WITH_DOMAINS},
    **{f"{method}-{base}": (method, {"base": base}) for method in ON_A_BASE for base in BASES},
    "essl-rotation": ("essl", {"targets": ["crop", "rotation"]}),
    "augself-flip": ("augself", {"targets": ["crop", "flip"]}),
    "stl-augmix": ("stl", {"augmix": True}),
    "stl-sgd": ("stl", {"optimizer": "sgd", "schedule": "cosine"}),
    "stl-sharp": ("stl", {"preset": "sharp", "phi_rank": 4}),
    "stl-low-rank": ("stl", {"phi_rank": 4, "trans_temperature": 0.1}),
    "abcd-random": ("abcd", {"negatives": "random", "transformations": []}),
}
_TURNING = {"pairs": "azimuth", "pair_period": 360, "transformations": []}
ADDED = {  # after the first release
    "stl-group": ("stl", {"preset": "group"}),
    "stl-group-backbone": ("stl", {"preset": "group", "filter_energies": False}),
    "stl-cayley": ("stl", {"preset": "group", "action": "cayley", "code_form": "difference"}),
    "abcd-matched": ("abcd", {"preset": "matched"}),
    "abcd-partial": ("abcd", {"preset": "partial"}),
    "equimod-constant": ("equimod", {"label_constant": 0}),
    "stl-pairs": ("stl", _TURNING),
    "sie-pairs": ("sie", {**_TURNING, "pair_starts": "own"}),
    "own-method": (Mine, {"margin": 0.3}),
    "own-module": ("stl", {"encoder": module()}),
    "abcd-own-module": ("abcd", {"encoder": module()}),
    "own-function": ("stl", {"transformations": ["crop", darken]}),
    "timm": ("simclr", {"encoder": "timm:test_resnet.r160_in1k"}),
}
RECIPES |= ADDED
# One stored run for each method and each base, and for the variations with weights of their own.
STORED = [*BASES, *WITH_DOMAINS, *(f"{method}-simclr" for method in ON_A_BASE)]
STORED += ["stl-byol", "stl-simsiam", "stl-barlow", "augself-byol", "stl-sharp"]
PRESETS = [None, "code", "sharp", "imagenet100", "smallnorb", "celeba", "group", "matched"]
PRESETS += ["partial"]
PROFILES = ["smoke", "quick", "cpu", "colab", "paper"]
COMMON = {"profile": "smoke", "size": 16, "steps": 3, "device": "cpu", "progress": False}


def images():
    noise = torch.randint(256, (64, 3, 4, 4), generator=torch.Generator().manual_seed(0))
    pixels = noise.byte().repeat_interleave(4, 2).repeat_interleave(4, 3)
    factors = pd.DataFrame({"azimuth": 22.5 * (np.arange(64) // 4)})
    return stlkit.Images(pixels, torch.arange(64) % 4, list("abcd"), factors=factors)


def wide_pictures(folder):
    for number, pixels in enumerate(images().pixels.view(32, 2, 3, 16, 16)):
        (folder / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(torch.cat(list(pixels), dim=2).permute(1, 2, 0).numpy())
        picture.save(folder / "ab"[number % 2] / f"{number}.png")
    return folder


def train_on_wide_pictures(folder, **keywords):
    return stlkit.train("simclr", wide_pictures(folder), **COMMON | keywords)


def load(name, folder):
    method, own = RECIPES[name]
    code = {"method": method} if method is Mine else {}
    if isinstance(own.get("encoder"), nn.Module):
        code["encoder"] = own["encoder"]
    return stlkit.load_run(folder, device="cpu", **code)


def train(name, **keywords):
    method, own = RECIPES[name]
    if method == "generator":
        keywords["frozen"] = stlkit.train("abcd", images(), **COMMON | {"steps": 0})
    return stlkit.train(method, images(), **COMMON, **own, **keywords)


def describe(run):
    shapes = {key: list(tensor.shape) for key, tensor in run.model.state_dict().items()}
    return {"state": shapes, "history": run.history.round(6).to_dict("list")}


def public_names(api_page):
    """The dotted name of everything that the API page lists."""
    names = []
    pattern = r"\.\. auto(\w+):: ([\w.]+)(?:\(\))?(?:\n +:members:(.*))?"
    for kind, name, members in re.findall(pattern, api_page):
        listed = members.replace(",", " ").split()
        if kind == "module":
            names += [f"{name}.{each}" for each in listed or resolve(name).__all__]
        else:
            names.append(name)
    for name in list(names):
        if inspect.isclass(found := resolve(name)):
            names += [f"{name}.{member}" for member in vars(found) if not member.startswith("_")]
    return names


def resolve(name):
    parts = name.split(".")
    found = importlib.import_module(parts[0])
    for part in parts[1:]:
        found = getattr(found, part)
    return found


def signature(name):
    found = resolve(name)
    if not callable(found) or (inspect.isclass(found) and issubclass(found, Exception)):
        return None
    parameters = inspect.signature(found).parameters.values()
    return [[each.name, each.kind.name, repr(each.default)] for each in parameters]


def settings_cases():
    for name, (method, own) in RECIPES.items():
        if own.keys() <= {"base"}:
            for profile in PROFILES:
                for preset in PRESETS:
                    yield f"{name} {profile} {preset}", (method, profile, preset), own


def _settings():
    """For each case that is valid, the values of the settings that its method takes."""
    from stlkit.profiles import keywords_of

    found = {}
    for case, arguments, own in settings_cases():
        try:
            settings = choose_settings(*arguments, **own)
        except InputError:
            continue
        names = keywords_of(arguments[0], own.get("base", "simclr")) - {"augmix"}
        if arguments[0] in BASES:  # they ignore these
            names -= {"code_layers", "code_projector", "equi_weight", "trans_weight"}
        found[case] = {name: getattr(settings, name) for name in sorted(names)}
    return found


def _pack_small(folder):
    """Keep the last checkpoint, with its numbers cut to three bits."""
    from stlkit.training.checkpoints import read_checkpoint, write_checkpoint

    def coarse(tensors):
        mask = -(2**21)
        return {
            key: (t.view(torch.int32) & mask).view(t.dtype) if t.is_floating_point() else t
            for key, t in tensors.items()
        }

    (path,) = folder.glob("*.safetensors")
    stored = read_checkpoint(path)
    if stored.settings.encoder.startswith("timm:"):  # too large to keep exactly
        del stored.evidence["features"]
    if "features" in stored.evidence:  # those are checked against the exact weights
        return
    write_checkpoint(
        path, replace(stored, weights=coarse(stored.weights), state=coarse(stored.state))
    )


def _write(home):
    api_page = (Path(stlkit.__file__).parents[1] / "book" / "api.md").read_text()
    pins = {
        "api": {name: signature(name) for name in public_names(api_page)},
        "settings": _settings(),
        "fresh": {name: describe(train(name)) for name in RECIPES},
        "continued": {},
        "finished": {},
    }
    with tempfile.TemporaryDirectory() as name, tarfile.open(f"{home}.tar.xz", "w:xz") as tar:
        scratch = Path(name)

        def store(name):
            _pack_small(scratch / name)
            tar.add(scratch / name, name)

        for name in [*ADDED, "stl-simclr", "stl-sharp", "generator"]:
            train(name, out=scratch / name, max_minutes=0)
            store(name)
            pins["continued"][name] = describe(train(name, out=scratch / name))["history"]
            train(name, out=scratch / f"finished-{name}")
            store(f"finished-{name}")
            features = load(name, scratch / f"finished-{name}").encode(images()[:2])
            pins["finished"][name] = features.tolist()

        pictures, run = scratch / "pictures", scratch / "wide"
        train_on_wide_pictures(pictures, out=run, max_minutes=0)
        store("wide")
        pins["wide"] = describe(train_on_wide_pictures(pictures, out=run))["history"]
        stlkit.audit.evaluate("simclr", pictures, out=scratch / "scores.json")
        stlkit.audit.embed(str(run), pictures, scratch / "features.npz")
        stlkit.audit.embed(str(run), pictures, scratch / "features.csv")
        table = scratch / "table.csv"
        table.write_text("file,kind\n0.png,even\n1.png,odd\n")
        stlkit.audit.label(str(run), pictures, "kind", scratch / "labels.csv", table=table)
        stlkit.chapter.note_source(scratch, "toys")
        (scratch / "pins.json").write_text(json.dumps(pins))
        outputs = ["scores.json", "features.npz", "features.csv", "labels.csv", "source.json"]
        for name in ("pins.json", *outputs):
            tar.add(scratch / name, name)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    _write(sys.argv[1])
