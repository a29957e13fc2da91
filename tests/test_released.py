"""Today's package against the pins of each release. `released.py` says what they cover."""

import json
import os
import re
import subprocess
import sys
import tarfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import released
import torch
from conftest import ROOT

import stlkit
from stlkit.errors import InputError
from stlkit.profiles import choose_settings
from stlkit.support.settings import RETIRED
from stlkit.training.checkpoints import read_checkpoint, write_checkpoint


def _unpacked(release):
    with tarfile.open(ROOT / "tests" / "stored" / f"{release}.tar.xz") as archive:
        return {each.name: archive.extractfile(each).read() for each in archive if each.isfile()}


FILES = {release: _unpacked(release) for release in ("bd6c8b4", "9f73814", "0998954")}
PINS = {release: json.loads(files["pins.json"]) for release, files in FILES.items()}
# These cannot tell whether code or a table of the reader's is still the same.
OWN_CODE = ["own-method", "own-module", "abcd-own-module", "own-function"]
NEED_A_WORD = {"9f73814": [*OWN_CODE, "stl-pairs", "sie-pairs"], "0998954": OWN_CODE}
ONLY_STLS = ["code_layers", "code_projector", "equi_weight", "trans_weight"]  # see the changelog
# The released autoencoder stopped before it had learnt colour; see the changelog.
DCGAN = {"encoder": "dcgan", "decoder": [64, 32, 16], "content_width": 64, "learning_rate": 3e-3}
CHANGED = {
    ("autoencoder", "quick"): DCGAN | {"steps": 1500},
    ("autoencoder", "cpu"): DCGAN | {"steps": 9000},
}
# The pins have every member of these two classes, and the API page lists three of each.
UNLISTED = re.compile(r"stlkit\.(Method|STLLoss)\.(?!(build|forward|after_step|code|move)$)")


def each_pin(part):
    cases = [(release, name) for release in PINS for name in PINS[release].get(part, ())]
    cases = [case for case in cases if not UNLISTED.match(case[1])]
    return pytest.mark.parametrize("release, name", cases)


def restore(release, name, folder):
    folder.mkdir(exist_ok=True)
    for path, content in FILES[release].items():
        if path.startswith(f"{name}/"):
            (folder / path.removeprefix(f"{name}/")).write_bytes(content)
    return folder


def assert_same_history(run, pinned):
    ours, theirs = run.history.reset_index(drop=True), pd.DataFrame(pinned)
    assert list(ours) == list(theirs)
    # Adam's first updates magnify the rounding of another processor.
    for steps, tolerance in {1: 1e-4, 2: 3e-3, 3: 2e-2}.items():
        options = {"rtol": tolerance, "atol": tolerance / 10}
        pd.testing.assert_frame_equal(ours[:steps], theirs[:steps], **options)


@pytest.mark.parametrize("name", released.RECIPES)
def test_a_method_has_the_same_weights_and_first_losses(name):
    run = released.train(name)
    for pinned in (pins["fresh"][name] for pins in PINS.values() if name in pins["fresh"]):
        assert list(released.describe(run)["state"].items()) == list(pinned["state"].items())
        assert_same_history(run, pinned["history"])


@each_pin("continued")
def test_a_stored_run_opens_and_continues_as_the_release_would(release, name, tmp_path):
    stored = released.load(name, restore(release, name, tmp_path))
    assert len(stored.history) == 1 and stored.encode(released.images()).isfinite().all()
    for setting in json.loads((tmp_path / "run.json").read_text())["settings"]:
        assert hasattr(stored.settings, setting)
    word = {"resume": True} if name in NEED_A_WORD.get(release, ()) else {}
    if word:
        with pytest.raises(InputError, match="resume=True"):
            released.train(name, out=tmp_path)
    run = released.train(name, out=tmp_path, **word)
    assert_same_history(run, PINS[release]["continued"][name])


@each_pin("finished")
def test_a_finished_run_gives_the_same_features(release, name, tmp_path):
    run = released.load(name, restore(release, f"finished-{name}", tmp_path))
    pinned = torch.tensor(PINS[release]["finished"][name])
    assert run.finished
    torch.testing.assert_close(run.encode(released.images()[:2]), pinned, atol=1e-4, rtol=1e-3)


@each_pin("finished")
def test_a_finished_run_is_handed_back_and_asks_at_most_once(release, name, tmp_path):
    restore(release, f"finished-{name}", tmp_path)
    if name in NEED_A_WORD[release]:
        with pytest.raises(InputError, match="earlier release.*resume=True"):
            released.train(name, out=tmp_path)
        released.train(name, out=tmp_path, resume=True)
    features = released.train(name, out=tmp_path).encode(released.images()[:2])
    pinned = torch.tensor(PINS[release]["finished"][name])
    torch.testing.assert_close(features, pinned, atol=1e-4, rtol=1e-3)


def test_the_last_releases_runs_continue_on_an_older_processor(tmp_path):
    names = ["stl-group", "abcd-partial", "stl-pairs"]
    for name in names:
        restore("0998954", name, tmp_path / name)
    program = (
        f"import released\nfor n in {names}: released.train(n, out={str(tmp_path)!r} + '/' + n)"
    )
    older = {"ATEN_CPU_CAPABILITY": "default", "ONEDNN_MAX_CPU_ISA": "SSE41"}
    command = [sys.executable, "-c", program]
    subprocess.run(command, cwd=ROOT / "tests", env=os.environ | older, check=True)
    for name in names:
        assert_same_history(stlkit.load_run(tmp_path / name), PINS["0998954"]["continued"][name])


def test_a_run_on_central_squares_continues_by_the_step_that_its_error_names(tmp_path):
    out, pictures = restore("9f73814", "wide", tmp_path / "run"), tmp_path / "pictures"
    assert len(stlkit.load_run(out).history) == 1
    with pytest.raises(InputError, match="fit='centre'"):
        released.train_on_wide_pictures(pictures, out=out)
    run = released.train_on_wide_pictures(pictures, out=out, fit="centre")
    assert_same_history(run, PINS["9f73814"]["wide"])


def test_scores_and_features_keep_their_formats_and_may_be_written_again(tmp_path):
    pictures = released.wide_pictures(tmp_path / "pictures")

    def contents():
        scores = json.loads((tmp_path / "scores.json").read_text())
        with np.load(tmp_path / "features.npz") as arrays:
            facts = {name: arrays[name].tolist() for name in arrays if name != "features"}
        table = pd.read_csv(tmp_path / "features.csv")
        return set(scores["models"][0]["trained"]), list(scores), scores["data"], facts, table.shape

    for name in ("scores.json", "features.npz", "features.csv"):
        (tmp_path / name).write_bytes(FILES["9f73814"][name])
    before = contents()
    run = stlkit.load_run(restore("9f73814", "wide", tmp_path / "run"))
    stlkit.audit.evaluate("simclr", pictures, out=tmp_path / "scores.json")
    with pytest.warns(UserWarning, match="unfinished"):
        for name in ("features.npz", "features.csv"):
            stlkit.audit.embed(run, pictures, tmp_path / name)
    after = contents()
    assert after[0] >= before[0] and after[1:] == before[1:]


@pytest.mark.filterwarnings("ignore:The preset")
@pytest.mark.parametrize("release", PINS)
def test_every_profile_and_preset_gives_the_same_settings(release):
    cases = {case: rest for case, *rest in released.settings_cases()}
    for case, pinned in PINS[release]["settings"].items():
        arguments, own = cases[case]
        settings = choose_settings(*arguments, **own)
        gone = {*RETIRED, *(ONLY_STLS if arguments[0] in released.BASES else ())}
        pinned = {name: value for name, value in pinned.items() if name not in gone}
        expected = pinned | CHANGED.get(tuple(arguments[:2]), {})
        assert json.loads(json.dumps({n: getattr(settings, n) for n in expected})) == expected, case
        pinned = pinned | {"epochs" if pinned["steps"] else "steps": None}
        choose_settings(*arguments, **{n: v for n, v in pinned.items() if v is not None})


@each_pin("api")
def test_a_public_name_takes_the_same_arguments(release, name):
    now, pinned = released.signature(name), PINS[release]["api"][name]
    if pinned is None:
        assert now is None
        return
    positional = [each for each in pinned if each[1] == "POSITIONAL_OR_KEYWORD"]
    assert now[: len(positional)] == positional
    assert all(each in now for each in pinned)
    assert all("_empty" not in each[2] or "VAR" in each[1] for each in now if each not in pinned)


def test_a_run_with_a_retired_setting_opens_and_is_taken_for_no_other(tmp_path):
    (path,) = restore("9f73814", "stl-simclr", tmp_path).glob("*.safetensors")
    stored = read_checkpoint(path)
    write_checkpoint(path, replace(stored, settings=stored.settings.with_values(group_size=4)))
    assert stlkit.load_run(tmp_path).settings.group_size == 4
    with pytest.raises(InputError, match="group_size is 4 there"):
        released.train("stl-simclr", out=tmp_path)
