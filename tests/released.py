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

import torch

import stlkit
from stlkit.errors import InputError
from stlkit.profiles import choose_settings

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
    "stl-groups": ("stl", {"group_size": 4, "single_share": 0.5, "composition_weight": 1}),
    "abcd-random": ("abcd", {"negatives": "random", "transformations": []}),
}
# One stored run for each method and each base, and for the variations with weights of their own.
STORED = [*BASES, *WITH_DOMAINS, *(f"{method}-simclr" for method in ON_A_BASE)]
STORED += ["stl-byol", "stl-simsiam", "stl-barlow", "augself-byol", "stl-sharp"]
PRESETS = [None, "code", "sharp", "imagenet100", "smallnorb", "celeba"]
PROFILES = ["smoke", "quick", "cpu", "colab", "paper"]


def images():
    noise = torch.randint(256, (64, 3, 4, 4), generator=torch.Generator().manual_seed(0))
    pixels = noise.byte().repeat_interleave(4, 2).repeat_interleave(4, 3)
    return stlkit.Images(pixels, torch.arange(64) % 4, list("abcd"))


def train(name, **keywords):
    method, own = RECIPES[name]
    common = {"profile": "smoke", "size": 16, "steps": 3, "device": "cpu", "progress": False}
    if method == "generator":
        keywords["frozen"] = stlkit.train("abcd", images(), **common | {"steps": 0})
    return stlkit.train(method, images(), **common, **own, **keywords)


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
    from stlkit.profiles import OVERRIDABLE

    def takes(arguments, own, name, value):
        try:
            choose_settings(*arguments, **own | {name: value})
        except InputError as error:
            return "has no use for" not in str(error)
        return True

    found = {}
    for case, arguments, own in settings_cases():
        try:
            settings = choose_settings(*arguments, **own)
        except InputError:
            continue
        values = {name: getattr(settings, name) for name in OVERRIDABLE if name != "augmix"}
        found[case] = {n: value for n, value in values.items() if takes(arguments, own, n, value)}
    return found


def _store_unfinished(name, folder):
    """A run after its first step. Its numbers are cut to three bits, so that it packs small."""
    from stlkit.training.checkpoints import read_checkpoint, write_checkpoint

    def coarse(tensors):
        mask = -(2**21)
        return {
            key: (t.view(torch.int32) & mask).view(t.dtype) if t.is_floating_point() else t
            for key, t in tensors.items()
        }

    train(name, out=folder, max_minutes=0)
    (path,) = folder.glob("*.safetensors")
    stored = read_checkpoint(path)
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
    }
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(f"{home}.tar.xz", "w:xz") as tar:
        for name in STORED:
            folder = Path(scratch) / name
            _store_unfinished(name, folder)
            tar.add(folder, name)
            pins["continued"][name] = describe(train(name, out=folder))["history"]
        (Path(scratch) / "pins.json").write_text(json.dumps(pins))
        tar.add(Path(scratch) / "pins.json", "pins.json")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    _write(sys.argv[1])
