"""`compare`: the same images for all, gaps paired by seed, and no choice on a test split."""

import numpy as np
import pytest
import released
from helpers import png, write

import stlkit
from stlkit.audit import comparing
from stlkit.errors import InputError, TrainingError
from stlkit.results.paired import gap_and_error

SHORT = {"profile": "smoke", "steps": 2, "batch_size": 8, "progress": False}
TWO = {"a": {"method": "simclr"}, "b": {"method": "simclr", "transformations": ["crop"]}}


def files(split, numbers):
    return {f"{split}/{'ab'[n % 2]}/{n}.png": png(n, 32, 32) for n in numbers}


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "set", files("train", range(40)) | files("test", range(40, 50)))


@pytest.fixture
def scored(monkeypatch):
    calls, real = [], comparing._scored
    monkeypatch.setattr(comparing, "_scored", lambda *each: calls.append(each) or real(*each))
    return calls


def test_the_table_agrees_with_probes_of_the_stored_runs(source, scored, tmp_path):
    table = stlkit.compare(TWO, source, seeds=[3, 5], out=tmp_path / "runs", **SHORT)
    assert list(table) == ["model", "score", "mean", "sd", "gap", "error"]
    train, held_out, _ = scored[0][1]
    a, b = (
        np.array(
            [
                stlkit.knn_probe(
                    stlkit.load_run(tmp_path / f"runs/{name}-seed{n}"), train, held_out
                )
                for n in (3, 5)
            ]
        )
        for name in "ab"
    )
    row = table.set_index(["model", "score"]).loc["b", "knn"]
    assert row[:3].tolist() == pytest.approx([b.mean(), b.std(ddof=1), (b - a).mean()])
    assert row["error"] >= (b - a).std(ddof=1) / 2**0.5


def test_the_error_has_a_part_for_the_seeds_and_one_for_the_images():
    gaps, leads = np.array([0.1, 0.3]), np.array([1.0, -1, 1, -1])
    assert gap_and_error(gaps) == pytest.approx((0.2, 0.1))
    assert gap_and_error(gaps, [leads])[1] == pytest.approx((0.01 + 1 / 3) ** 0.5)
    assert np.isnan(gap_and_error(gaps[:1], [leads])[1])


def test_the_test_split_is_scored_only_when_asked_and_by_the_same_runs(source, scored, tmp_path):
    models = TWO | {"small": {"method": "simclr", "size": 16}, "shipped": "simclr"}
    for split in ("val", "test"):
        scored.clear()
        stlkit.compare(models, source, seeds=1, out=tmp_path / "runs", split=split, **SHORT)
        (paths,) = {tuple(parts.scored.paths) for _, parts in scored}
        assert {path.split("/")[0] for path in paths} == {"train" if split == "val" else "test"}
        assert not any(run.seen.among(parts.scored).any() for run, parts in scored)
    with pytest.raises(InputError, match="no test split"):
        stlkit.compare(TWO, source / "train", split="test", **SHORT)


def test_a_readers_method_is_announced_stopped_and_continued(source, tmp_path, capsys):
    models = {"mine": {"method": released.Mine}, "shipped": "simclr"}
    options = SHORT | {"seeds": 2, "out": tmp_path / "runs", "progress": True}
    with pytest.raises(TrainingError, match="same call continues"):
        stlkit.compare(models, source, max_minutes=0, **options)
    assert "2 runs on 32 images, scored on 8 others" in capsys.readouterr().out
    table = stlkit.compare(models, source, **options)
    assert table.equals(stlkit.compare(models, source, **options | {"out": None}))
    shipped = table[table["model"] == "shipped"]
    assert shipped["sd"].isna().all() and shipped["error"].notna().all()


def test_a_finished_model_is_never_scored_on_its_own_images(smoke, source):
    with pytest.raises(InputError, match="trained on them all"):
        stlkit.compare({"old": smoke("simclr", source, steps=1)} | TWO, source, **SHORT)


@pytest.mark.parametrize(
    "more, message",
    [
        ({"c": {}}, "needs a method"),
        ({"c": {"method": "stl", "seed": 1}}, "sets .'seed'. itself"),
        ({"c": {"method": "stl", "temprature": 1}}, "Did you mean 'temperature'"),
        ({"A": {"method": "stl"}}, "share a folder"),
    ],
)
def test_a_mistake_shows_before_any_training(source, tmp_path, more, message):
    with pytest.raises(InputError, match=message):
        stlkit.compare(TWO | more, source, out=tmp_path / "runs", **SHORT)
    assert not (tmp_path / "runs").exists()
