"""Whatever happens to a run, it is not lost, overwritten or silently changed."""

import errno
import json
import os
import pickle
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from helpers import assert_same_run

import stlkit
from stlkit.errors import InputError, TrainingError
from stlkit.methods.stl import STL
from stlkit.training import checkpoints, loop, stepper
from stlkit.training.folder import RunFolder


def saved(folder):
    return sorted(folder.glob("step-*.safetensors"))


def at_step(monkeypatch, number, action):
    monkeypatch.setattr(STL, "before_step", lambda model, step: step == number and action(model))


def start(folder, steps):
    command = [sys.executable, "-m", "stlkit", "train", "stl", "photos", "--profile", "smoke"]
    command += ["--steps", str(steps), "--out", folder]
    command += ["--set", "checkpoint_seconds=0", "--set", "device=cpu"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def wait_for_a_new_checkpoint(process, folder):
    before = saved(folder)
    while saved(folder) == before:
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.002)


def test_killed_three_times_it_ends_bit_for_bit_like_an_unbroken_run(smoke, tmp_path):
    moments = random.Random(0)
    for _ in range(3):
        with start(tmp_path, 200) as process:
            wait_for_a_new_checkpoint(process, tmp_path)
            time.sleep(moments.uniform(0, 0.2))  # every step writes, so this often hits a write
            process.kill()
        assert not stlkit.load_run(tmp_path).finished
    with start(tmp_path, 200) as process:
        assert "Continuing" in process.communicate()[0]
    assert_same_run(stlkit.load_run(tmp_path, device="cpu"), smoke(images="photos", steps=200))
    assert len(saved(tmp_path)) == 2 and not list(tmp_path.glob("*.partial"))


def test_a_second_run_is_kept_out_and_sigterm_saves(smoke, tmp_path):
    with start(tmp_path, 100_000) as process:
        try:
            wait_for_a_new_checkpoint(process, tmp_path)
            with pytest.raises(InputError, match="Another run is training"):
                smoke(images="photos", steps=100_000, out=tmp_path, max_minutes=0)
        finally:
            process.terminate()
        assert "the same command continues it" in process.communicate()[0]
    assert process.returncode == -signal.SIGTERM


@pytest.mark.parametrize("keywords", [{}, {"optimizer": "sgd"}, {"precision": "fp16", "size": 8}])
def test_ctrl_c_saves_the_step_that_it_lands_in(smoke, tmp_path, monkeypatch, keywords):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    unbroken = smoke(**keywords)
    at_step(monkeypatch, 6, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        smoke(out=tmp_path, **keywords)
    assert len(stlkit.load_run(tmp_path).history) == 7
    assert_same_run(smoke(out=tmp_path, **keywords), unbroken)


@pytest.fixture
def ten_second_steps(monkeypatch):
    """A clock that only steps move."""

    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

    clock = Clock()
    monkeypatch.setattr(loop, "time", clock)
    monkeypatch.setattr(STL, "after_step", lambda *_: setattr(clock, "now", clock.now + 10))
    return clock


def test_a_slow_save_is_reported_and_not_taken_for_a_slow_step(
    smoke, tmp_path, ten_second_steps, monkeypatch
):
    steps = []

    def slow_save(_, checkpoint):
        steps.append(checkpoint.step)
        ten_second_steps.now += 100

    monkeypatch.setattr(RunFolder, "save", slow_save)
    with pytest.warns(UserWarning, match="Raise checkpoint_seconds"):
        smoke(out=tmp_path, checkpoint_seconds=30)
    assert steps == [3, 6, 9, 12]


def test_by_default_saving_takes_under_two_percent(smoke, tmp_path, ten_second_steps, monkeypatch):
    steps = []

    def save(_, checkpoint):
        steps.append(checkpoint.step)
        ten_second_steps.now += 2

    monkeypatch.setattr(RunFolder, "save", save)
    smoke(out=tmp_path, steps=39)
    assert steps == [3, 15, 27, 39]  # two seconds in every 120


def test_on_drive_checkpoints_are_rare_and_old_ones_are_emptied_for_the_bin(
    smoke, tmp_path, ten_second_steps, monkeypatch
):
    bin_ = tmp_path / "bin"
    bin_.mkdir()
    monkeypatch.setattr(
        Path, "unlink", lambda path, **_: path.exists() and path.rename(bin_ / path.name)
    )
    folder = tmp_path / "drive" / "MyDrive" / "run"
    smoke(out=folder, steps=100)
    assert [(path.name[5:12], path.stat().st_size) for path in saved(bin_)] == [
        ("0000030", 0),
        ("0000060", 0),
    ]
    assert len(stlkit.load_run(folder).history) == 100


@pytest.mark.parametrize("keywords, last", [({}, [9, 12]), ({"checkpoint_seconds": 55}, [10, 12])])
def test_checkpoints_come_on_time(smoke, tmp_path, ten_second_steps, keywords, last):
    smoke(out=tmp_path, **keywords)
    assert [int(path.stem[5:]) for path in saved(tmp_path)] == last


def test_a_time_budget_is_announced_kept_and_resumable(smoke, tmp_path, ten_second_steps, capsys):
    run = smoke(out=tmp_path, max_minutes=1.25, progress=True)
    assert (len(run.history), run.finished, run.seconds) == (7, False, 70)
    assert "needs 2 min more. The time budget will stop it near step 7" in capsys.readouterr().out
    assert_same_run(smoke(out=tmp_path), smoke())


def test_a_full_disk_in_mid_write_loses_nothing(smoke, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(TrainingError, match="No space.*Free"):
        at_step(patch, 5, lambda _: patch.setattr(os, "fsync", full))
        smoke(out=tmp_path, checkpoint_seconds=0)
    assert len(stlkit.load_run(tmp_path).history) == 5
    assert not list(tmp_path.glob("*.partial"))
    assert_same_run(smoke(out=tmp_path), smoke())


@pytest.mark.parametrize(
    "spoil, message",
    [
        (
            lambda model: model.phi.weight.data.fill_(torch.nan),
            "loss is not finite at step 6.*equi nan",
        ),
        (lambda model: model.f_T[1].running_var.fill_(torch.inf), "weights are not finite"),
    ],
)
def test_divergence_stops_and_keeps_the_last_good_checkpoint(
    smoke, tmp_path, monkeypatch, spoil, message
):
    at_step(monkeypatch, 5, spoil)
    with pytest.raises(TrainingError, match=f"{message}.*learning_rate.*of step 5"):
        smoke(out=tmp_path, checkpoint_seconds=0)
    run = stlkit.load_run(tmp_path)
    assert len(run.history) == 5 and not loop.not_finite(run.model.state_dict())


def test_a_run_that_saved_nothing_leaves_its_folder_free(smoke, tmp_path, capsys):
    with pytest.raises(TrainingError, match="diverged"):
        smoke(out=tmp_path, learning_rate=1e30)
    assert smoke(out=tmp_path).finished and "Taking it over" in capsys.readouterr().out
    assert smoke(out=tmp_path).finished


def test_collapse_is_logged_and_warned_of_once(smoke, recwarn):
    smoke(steps=40)
    assert not recwarn
    run = smoke(images=stlkit.Images(torch.zeros(32, 3, 32, 32).byte()), steps=40)
    assert ["collapsed" in str(warning.message) for warning in recwarn] == [True]
    assert run.history["spread"].max() < 0.01


def test_spread_and_rank_of_known_clouds():
    cross = torch.cat([torch.eye(8)[:3], -torch.eye(8)[:3]])
    assert stepper.spread_and_rank(5 * cross) == pytest.approx({"spread": 1, "rank": 3})
    assert stepper.spread_and_rank(cross[::3])["rank"] == pytest.approx(1)


@pytest.mark.parametrize("lose_manifest", [False, True])
def test_a_folder_is_never_reused_for_another_run(smoke, photos, tmp_path, capsys, lose_manifest):
    first = smoke(out=tmp_path)
    if lose_manifest:
        (tmp_path / "run.json").write_bytes(b"")
    before = [path.read_bytes() for path in saved(tmp_path)]
    touched = photos[:]
    touched.pixels[-1, 0, 0, 0] ^= 1
    for change, message in [
        ({"seed": 1}, "seed is 0 there and 1 here"),
        ({"steps": 20}, "steps is 12 there"),
        ({"transformations": ["crop"]}, "transformations is"),
        ({"method": "simclr"}, "method is 'stl'"),
        ({"images": touched}, "the data is"),
    ]:
        with pytest.raises(InputError, match=message):
            smoke(out=tmp_path, **change)
    assert_same_run(smoke(out=tmp_path), first)
    assert "already holds this run" in capsys.readouterr().out
    assert before == [path.read_bytes() for path in saved(tmp_path)]


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: bytes(len(content)),
        lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
        lambda content: content.replace(b"0.2", b"0.3", 1),
    ],
    ids=["empty", "cut", "zeroed", "one bit", "header"],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(smoke, tmp_path, damage):
    unbroken = smoke(out=tmp_path, checkpoint_seconds=0)
    newest = saved(tmp_path)[-1]
    newest.write_bytes(damage(newest.read_bytes()))
    with pytest.warns(UserWarning, match="damaged. Falling back to the checkpoint of step 11"):
        assert len(stlkit.load_run(tmp_path).history) == 11
    with pytest.warns(UserWarning, match="Falling back"):
        assert_same_run(smoke(out=tmp_path), unbroken)
    for path in saved(tmp_path):
        path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match="Every checkpoint"):
        smoke(out=tmp_path)


@pytest.mark.parametrize("save", [torch.save, lambda o, path: path.write_bytes(pickle.dumps(o))])
def test_loading_runs_no_code(tmp_path, save):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    save(Touches(), tmp_path / "step-0000001.safetensors")
    for source in (tmp_path, *saved(tmp_path)):
        with pytest.raises(InputError, match="damaged"):
            stlkit.load_run(source)
    assert not (tmp_path / "ran").exists()


def test_files_of_a_later_release_are_refused_and_kept(smoke, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT", checkpoints.FORMAT + 1)
        smoke(out=tmp_path)
    with pytest.raises(InputError, match="safetensors has format version.*Upgrade"):
        smoke(out=tmp_path)
    (tmp_path / "run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="run.json has format version 99"):
        smoke(out=tmp_path)
    assert len(saved(tmp_path)) == 1
