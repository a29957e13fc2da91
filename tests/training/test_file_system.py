"""What the file system refuses becomes a message with its cause."""

import errno
import os
import shutil
from pathlib import Path

import pytest
from helpers import png, write

import stlkit
from stlkit.data import files, pictures, store
from stlkit.errors import InputError, TrainingError
from stlkit.support.storage import atomic_write


def failing(number):
    def fail(*arguments, **keywords):
        raise OSError(number, os.strerror(number))

    return fail


def test_a_full_disk_at_the_start_and_in_an_export(smoke, photos, tmp_path, monkeypatch):
    run = smoke(steps=0)
    earlier = run.export(tmp_path / "e.pt").read_bytes()
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    for action in (
        lambda: smoke(out=tmp_path / "run"),
        lambda: run.export(tmp_path / "e.pt"),
        lambda: run.export_features(photos[:2], tmp_path / "f.csv"),
    ):
        with pytest.raises(InputError, match="Free some space"):
            action()
    assert (tmp_path / "e.pt").read_bytes() == earlier and not list(tmp_path.rglob("*.partial"))


def test_a_deleted_folder_is_not_blamed_on_space(smoke, tmp_path):
    def delete(step, terms):
        shutil.rmtree(tmp_path / "run", ignore_errors=True)

    with pytest.raises(TrainingError, match="has been deleted") as caught:
        smoke(steps=2, out=tmp_path / "run", callback=delete)
    assert "space" not in str(caught.value)


def test_an_unreadable_checkpoint_is_not_taken_for_a_damaged_one(smoke, tmp_path, monkeypatch):
    smoke(out=tmp_path, max_minutes=0)
    before, read = sorted(tmp_path.iterdir()), Path.read_bytes
    refuse = failing(errno.EACCES)
    monkeypatch.setattr(Path, "read_bytes", lambda p: refuse() if "step-" in p.name else read(p))
    for action in (lambda: stlkit.load_run(tmp_path), lambda: smoke(out=tmp_path)):
        with pytest.raises(InputError, match="read the checkpoint.*Check the permissions"):
            action()
    assert sorted(tmp_path.iterdir()) == before


@pytest.fixture
def cached(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MEMORY_LIMIT", 100)
    return write(tmp_path / "set", {"a.png": png(0), "b.png": png(1)})


def test_a_read_only_cache_serves_what_it_has_and_names_the_remedy(cached, monkeypatch):
    stlkit.load_images(cached, size=16)
    monkeypatch.setattr(store, "locked", failing(errno.EROFS))
    assert len(stlkit.load_images(cached, size=16)) == 2
    with pytest.raises(InputError, match="STLKIT_CACHE"):
        stlkit.load_images(cached, size=8)


def test_a_file_that_could_not_be_read_once_comes_back(cached, monkeypatch):
    read, refuse = files._read_file, failing(errno.EACCES)
    with monkeypatch.context() as locked, pytest.warns(UserWarning, match="cannot be read"):
        locked.setattr(files, "_read_file", lambda p: refuse() if p.endswith("a.png") else read(p))
        assert stlkit.load_images(cached, size=16).paths == ["b.png"]
        locked.setattr(pictures, "from_bytes", lambda *_: pytest.fail("decoded again"))
        assert stlkit.load_images(cached, size=16).paths == ["b.png"]
    assert stlkit.load_images(cached, size=16).paths == ["a.png", "b.png"]


def test_two_writers_of_one_file_leave_the_whole_of_one(tmp_path):
    path = tmp_path / "step-1.safetensors"
    with atomic_write(path) as slow:
        slow.write(b"the slow")
        slow.flush()
        with atomic_write(path) as quick:
            quick.write(b"the quick one's longer file")
            assert len(list(tmp_path.glob("step-*.safetensors.partial"))) == 2
        assert path.read_bytes() == b"the quick one's longer file"
        slow.write(b" one's")
    assert path.read_bytes() == b"the slow one's" and list(tmp_path.iterdir()) == [path]
