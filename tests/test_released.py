"""Today's package against the pins of the release bd6c8b4. `released.py` says what they cover."""

import json
import tarfile

import pandas as pd
import pytest
import released
from conftest import ROOT

import stlkit
from stlkit.profiles import choose_settings

ARCHIVE = ROOT / "tests" / "stored" / "bd6c8b4.tar.xz"
with tarfile.open(ARCHIVE) as archive:
    FILES = {
        member.name: archive.extractfile(member).read() for member in archive if member.isfile()
    }
PINS = json.loads(FILES["pins.json"])


def assert_same_history(run, pinned):
    ours, theirs = run.history.reset_index(drop=True), pd.DataFrame(pinned)
    assert list(ours) == list(theirs)
    # Adam's first updates magnify the rounding of another processor.
    for steps, tolerance in {1: 1e-4, 2: 3e-3, 3: 2e-2}.items():
        options = {"rtol": tolerance, "atol": tolerance / 10}
        pd.testing.assert_frame_equal(ours[:steps], theirs[:steps], **options)


@pytest.mark.parametrize("name", released.RECIPES)
def test_a_method_has_the_same_weights_and_first_losses(name):
    run, pinned = released.train(name), PINS["fresh"][name]
    assert list(released.describe(run)["state"].items()) == list(pinned["state"].items())
    assert_same_history(run, pinned["history"])


@pytest.mark.parametrize("name", released.STORED)
def test_a_stored_run_opens_and_continues_as_the_release_would(name, tmp_path):
    for path in FILES:
        if path.startswith(f"{name}/"):
            (tmp_path / path.removeprefix(f"{name}/")).write_bytes(FILES[path])
    stored = stlkit.load_run(tmp_path)
    assert len(stored.history) == 1 and stored.encode(released.images()).isfinite().all()
    for setting in json.loads((tmp_path / "run.json").read_text())["settings"]:
        assert hasattr(stored.settings, setting)
    assert_same_history(released.train(name, out=tmp_path), PINS["continued"][name])


@pytest.mark.filterwarnings("ignore:The preset")
def test_every_profile_and_preset_gives_the_same_settings():
    cases = {case: rest for case, *rest in released.settings_cases()}
    for case, pinned in PINS["settings"].items():
        arguments, own = cases[case]
        settings = choose_settings(*arguments, **own)
        assert json.loads(json.dumps({n: getattr(settings, n) for n in pinned})) == pinned, case
        pinned = pinned | {"epochs" if pinned["steps"] else "steps": None}
        choose_settings(*arguments, **{n: v for n, v in pinned.items() if v is not None})


@pytest.mark.parametrize("name", PINS["api"])
def test_a_public_name_takes_the_same_arguments(name):
    now, pinned = released.signature(name), PINS["api"][name]
    if pinned is None:
        assert now is None
        return
    positional = [each for each in pinned if each[1] == "POSITIONAL_OR_KEYWORD"]
    assert now[: len(positional)] == positional
    assert all(each in now for each in pinned)
    assert all("_empty" not in each[2] for each in now if each not in pinned)
