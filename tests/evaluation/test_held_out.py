"""What is scored as held out was never seen, and a column's kind is plain or declared."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import encoded, picture, png, write
from torch.utils.data import ConcatDataset, Subset
from torchvision.datasets import ImageFolder

import stlkit
from stlkit import audit
from stlkit.data import load_train_and_test
from stlkit.errors import InputError
from stlkit.evaluation import content_codes
from stlkit.training.seen import Seen


def mean_colour(pixels):
    return pixels.mean((2, 3))


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "set", {f"{'ab'[n % 2]}/{n}.png": png(n, 40, 40) for n in range(60)})


@pytest.fixture
def scored(monkeypatch):
    """The paths that `evaluate` holds out, for each model that it scores."""
    paths, probes = [], audit.scoring.probe_scores
    spy = lambda run, train, test: paths.append(set(test.paths)) or probes(run, train, test)  # noqa: E731
    monkeypatch.setattr(audit.scoring, "probe_scores", spy)
    return paths


@pytest.mark.parametrize("size", [32, 36, None])
def test_evaluate_holds_out_just_what_training_did_not_see(smoke, source, scored, size):
    rest, held_out = stlkit.load_images(source, size=size).split(0.15, seed=3)
    table = audit.evaluate([smoke("simclr", rest, steps=1), "simclr"], source)
    assert scored == [set(held_out.paths)] * 4 and "linear" in table


def test_hold_out_keeps_the_part_that_evaluate_scores(smoke, source, scored, tmp_path):
    run = smoke("abcd", source, steps=1, hold_out=0.2, out=tmp_path / "run")
    audit.evaluate(tmp_path / "run", source)
    assert run.data.count == 48 and scored[0] == set(load_train_and_test(source)[1].paths)


def test_if_training_saw_all_then_scores_are_marked_or_refused(smoke, source):
    assert [*audit.evaluate(smoke("simclr", source, steps=1), source)] == [
        f"{score} (seen)" for score in ("linear", "knn", "effective rank")
    ]
    with pytest.raises(InputError, match="saw all the images.*hold_out=0.2"):
        audit.evaluate(smoke("abcd", source, steps=1), source)


@pytest.mark.parametrize("share", [None, 0.1, 0.2, 0.3])
def test_a_run_of_format_1_is_scored_only_where_its_part_is_known(smoke, source, scored, share):
    run = smoke("simclr", source, steps=1, hold_out=share)
    run.seen = Seen(has_identities=False)
    table = audit.evaluate(run, source)
    assert ("linear" in table) == (share in (0.1, 0.2))
    assert "linear" not in table or scored[0] == set(
        load_train_and_test(source, 32, share)[1].paths
    )


@pytest.mark.parametrize("reading", [{}, {"size": 20}, {"size": 32, "fit": "centre"}], ids=str)
def test_a_file_is_known_however_it_is_read(smoke, tmp_path, reading):
    oblong = write(tmp_path, {f"{'ab'[n % 2]}/{n}.png": png(n, 60, 40) for n in range(40)})
    run = smoke("simclr", oblong, steps=1)
    with pytest.raises(InputError, match="trained on all"):
        stlkit.knn_probe(run, *load_train_and_test(oblong, **reading))


@pytest.mark.parametrize("name", ["photos", "toy_trucks"])
def test_an_embedded_picture_is_known_at_any_size(name):
    seen = Seen.of(stlkit.load_images(name, "test", 16))
    assert seen.among(stlkit.load_images(name, "test", 12)).all()
    assert not seen.among(stlkit.load_images(name, "train", 12)).any()


def test_an_image_is_known_in_an_array_and_through_a_frozen_run(smoke, source):
    images = stlkit.load_images(source, size=32)
    rest, held_out = images.split(0.2)
    generator = smoke("generator", rest, frozen=smoke("abcd", images, steps=1), steps=1)
    assert generator.seen.among(held_out).all()
    assert generator.seen.among(stlkit.load_images(images.pixels.numpy())).all()


def test_a_run_without_identities_is_scored_only_where_it_can_tell(smoke, source):
    rest, held_out = stlkit.load_images(source, size=32).split(0.2)
    run = smoke("simclr", rest, steps=1)
    expected = stlkit.knn_probe(run, rest, held_out)
    run.seen = Seen(has_identities=False)
    assert stlkit.knn_probe(run, rest, held_out) == expected
    with pytest.raises(InputError, match="cannot tell.*resume=True"):
        stlkit.knn_probe(run, *rest.split(0.3))
    with pytest.warns(UserWarning, match="cannot tell"):
        stlkit.knn_probe(run, *replace(rest, name="other").split(0.3))


@pytest.mark.parametrize("name", ["stl", "simclr", "equimod", "stl-sharp", "stl-group", "abcd"])
def test_shipped_weights_have_their_list(name):
    run = stlkit.load_run(name)
    assert run.seen.has_identities and len(run.seen.hashes) >= 0.98 * run.data.count


def test_a_folder_stays_on_one_side_whatever_gives_the_labels(tmp_path):
    files = {f"object{n}/{view}.png": png(10 * n + view) for n in range(10) for view in range(4)}
    images = stlkit.load_images(write(tmp_path, files))
    assert set(images.split(0.25)[1].labels.tolist()) == set(range(10))
    for labels in (images.labels % 2, torch.arange(40) % 4):  # a kind of object, and a view
        rest, held_out = replace(images, labels=labels, classes=list("abcd")).split(0.2)
        assert len(held_out) == 8 and not set(rest.groups) & set(held_out.groups)


def test_a_copy_follows_its_picture_under_any_label(tmp_path):
    files = {f"{'ab'[n % 2]}/{n}.png": png(n) for n in range(20)}
    files |= {f"{n}.png": png(n) for n in range(10)} | {f"c/{n}.png": png(n) for n in range(10, 20)}
    rest, held_out = stlkit.load_images(write(tmp_path, files)).split(0.2)
    assert len(held_out) == 8 and not Seen.of(rest).among(held_out).any()


def test_copies_of_training_images_leave_a_test_split(tmp_path, scored):
    files = {f"train/{'ab'[n % 2]}/{n}.png": png(n, 32, 32) for n in range(20)}
    files |= {f"test/{'ab'[n % 2]}/{n}.png": png(n, 32, 32) for n in range(18, 24)}
    audit.evaluate("simclr", write(tmp_path, files))
    assert scored[0] == {f"test/{'ab'[n % 2]}/{n}.png" for n in range(20, 24)}


@pytest.mark.parametrize("score", [stlkit.linear_probe, stlkit.knn_probe, content_codes])
def test_a_probe_never_scores_a_run_on_its_training_images(smoke, source, score):
    images = stlkit.load_images(source)
    train, test = images.split(0.2)
    with pytest.raises(InputError, match="trained on all 12"):
        score(smoke("simclr", source, steps=1), train, test)
    one_too_many = images[~np.isin(images.paths, test.paths[1:])]
    with pytest.warns(UserWarning, match="Left out 1 of the held-out"):
        score(smoke("simclr", one_too_many, steps=1), train, test)


@pytest.mark.parametrize("name", ["{n}_copy{view}", "object{n}/{view}", "object{n}/day{view}/0"])
def test_copies_and_subfolders_stay_on_one_side(tmp_path, name):
    def content(n, view):
        return png(n if "copy" in name else 100 * n + view)

    paths = {
        (n, v): f"{'ab'[n % 2]}/{name.format(n=n, view=v)}.png" for n in range(20) for v in range(3)
    }
    images = stlkit.load_images(write(tmp_path, {p: content(*key) for key, p in paths.items()}))
    owner = {path: n for (n, _), path in paths.items()}
    rest, held_out = ({owner[path] for path in part.paths} for part in images.split(0.2))
    assert (len(rest), len(held_out)) == (16, 4)


def test_a_folder_that_only_wraps_a_class_is_no_object(tmp_path):
    files = {f"{'ab'[n % 2]}/images/{n}.png": png(n) for n in range(20)}
    assert len(stlkit.load_images(write(tmp_path, files)).split(0.2)[1]) == 4


def greys(**columns):
    levels = torch.arange(200, dtype=torch.uint8)
    pixels = levels.view(-1, 1, 1, 1).expand(-1, 3, 4, 4)
    return stlkit.Images(pixels, factors=pd.DataFrame(columns)).split(0.2)


@pytest.mark.parametrize("name", ["weight", "temp_degC", "triangle_area"])
@pytest.mark.parametrize("decimals", [1, 5])
def test_a_quantity_is_regressed_whatever_its_name(name, decimals):
    values = (np.arange(200) * np.pi * 2).round(decimals)
    assert stlkit.linear_probe(mean_colour, *greys(**{name: values}), factor=name) > 0.999


@pytest.mark.parametrize(
    "name, values, asked, answer",
    [
        ("age", np.arange(200) // 2, "kind='quantity'", {"kind": "quantity"}),
        ("degree_deg", np.arange(200) * 7.5, "periods=", {"periods": {"degree_deg": 0}}),
        ("angle", np.arange(200) / 40, "periods=", {"periods": {"angle": 0}}),
    ],
)
def test_a_doubtful_column_must_be_declared(name, values, asked, answer):
    parts = greys(**{name: values})
    with pytest.raises(InputError, match=asked):
        stlkit.linear_probe(mean_colour, *parts, factor=name)
    assert stlkit.linear_probe(mean_colour, *parts, factor=name, **answer) > 0.99


def test_numbers_with_a_word_among_them_are_not_scored_as_classes():
    parts = greys(mass=[*map(str, np.arange(199) / 3), "heavy"])
    with pytest.raises(InputError, match="has text"):
        stlkit.knn_probe(mean_colour, *parts, factor="mass")


def test_classes_keep_their_names_behind_torchs_wrappers(tmp_path):
    def folder(names):
        return ImageFolder(
            write(tmp_path / names, {f"{n}/{i}.png": png() for n in names for i in "12"})
        )

    whole, short = folder("abc"), folder("bc")
    images = stlkit.load_images(ConcatDataset([Subset(short, [0, 3]), whole, short]))
    assert "".join(images.classes[label] for label in images.labels) == "bc" + "aabbcc" + "bbcc"
    assert stlkit.load_images(Subset(short, [3])).classes == ["b", "c"]


def test_a_model_from_timm_gets_timms_own_preprocessing(tmp_path, monkeypatch):
    import timm

    create, name, wide = timm.create_model, "test_resnet.r160_in1k", picture(0, 300, 200)

    def without_download(name, pretrained, **options):
        torch.manual_seed(0)
        return create(name, pretrained=False, zero_init_last=False, **options)

    monkeypatch.setattr(timm, "create_model", without_download)
    model = without_download(name, False, num_classes=0).eval()
    expected = model(
        timm.data.create_transform(**timm.data.resolve_model_data_config(model))(wide)[None]
    )
    out = audit.embed(
        f"timm:{name}", write(tmp_path / "a", {"a.png": encoded(wide)}), tmp_path / "f.npz"
    )
    np.testing.assert_allclose(np.load(out)["features"], expected.detach(), rtol=1e-3, atol=1e-5)


def test_labels_may_be_a_column(toys):
    column = replace(toys, labels=toys.labels[:, None].numpy())
    assert column.labels.equal(toys.labels)
    with pytest.raises(InputError, match="one whole number for each image"):
        replace(toys, labels=torch.zeros(len(toys), 2).long())


def with_table(tmp_path, rows, **choices):
    """`rows` has each file's label, and its patient."""
    source = write(tmp_path / "set", {path: png(n) for n, path in enumerate(rows)})
    lines = [f"{path},{label},{patient}" for path, (label, patient) in rows.items()]
    (tmp_path / "list.csv").write_text("\n".join(["file,kind,patient", *lines]))
    return stlkit.load_images(source, table=tmp_path / "list.csv", label="kind", **choices)


@pytest.mark.parametrize("stray", ["cats/0.png", "late.png"])
def test_a_stray_label_does_not_make_the_classes_folders_stay_whole(tmp_path, stray):
    rows = {f"{kind}s/{n}.png": (kind, "") for kind in ("cat", "dog", "owl") for n in range(20)}
    _, held_out = with_table(tmp_path, rows | {stray: ("dog", "")}).split(0.2)
    assert held_out.labels.bincount().tolist() == [4, 4, 4]


def test_too_few_folders_are_refused_until_the_groups_are_named(tmp_path):
    rows = {f"day{n % 2}/{n}.png": ("abc"[n % 3], n // 6) for n in range(60)}
    with pytest.raises(InputError, match="groups='none'"):
        with_table(tmp_path, rows).split(0.2)
    _, held_out = with_table(tmp_path, rows, groups="none").split(0.2)
    assert held_out.labels.bincount().tolist() == [4, 4, 4]
    rest, held_out = with_table(tmp_path, rows, groups="patient").split(0.2)
    assert len(held_out) == 12 and not set(rest.factors.patient) & set(held_out.factors.patient)


def test_a_split_never_takes_a_whole_class(tmp_path):
    rows = {f"{n}/{kind}.png": (kind, "") for n in range(5) for kind in ("a", "b", "c")}
    rows |= {f"{n}/rare.png": (f"only in {n}", "") for n in range(5)}
    with pytest.raises(InputError, match="whole class"):
        with_table(tmp_path, rows).split(0.2)
