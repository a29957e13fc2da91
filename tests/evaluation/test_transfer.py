"""The linear protocol, and the sets that it is run on."""

import json

import numpy as np
import pytest
import requests
import torch
from PIL import Image
from scipy.io import savemat
from sklearn.linear_model import LogisticRegression
from torchvision import datasets

import stlkit
from stlkit.data import Task, load_task, public
from stlkit.data.catalogue import official_folder
from stlkit.errors import InputError
from stlkit.evaluation import linear_transfer
from stlkit.evaluation.probes import fit_linear, sweep_penalties
from stlkit.results import paper_table
from stlkit.results.paired import packed, paired_gap
from stlkit.support.storage import data_folder


def sklearn_fit(features, labels, strength):
    """With a column of ones in place of its intercept, it penalises the bias too."""
    model = LogisticRegression(fit_intercept=False, tol=1e-10, max_iter=10**4)
    weights = np.full(len(labels), 1 / (2 * strength))  # its own penalty is a half
    return model.fit(np.c_[features, np.ones(len(features))], labels, weights)


@pytest.mark.parametrize("strength", [1e-2, 1, 100])
def test_a_fit_reaches_scikit_learns_minimum(strength):
    features = torch.rand(200, 6) @ torch.rand(6, 6)
    labels = (features @ torch.randn(6, 4) + torch.randn(200, 4)).argmax(1)
    labels[:4] = torch.arange(4)
    ours = fit_linear(features, labels, strength, torch.zeros(7, 4))
    theirs = sklearn_fit(features.double(), labels, strength).coef_.T
    assert np.linalg.norm(ours.numpy() - theirs) < 0.01 * np.linalg.norm(theirs)


def test_the_sweep_chooses_on_validation_refits_and_scores_like_scikit_learn(toys):
    def encoder(pixels):
        return torch.nn.functional.adaptive_avg_pool2d(pixels, 2).flatten(1)

    rest, test = toys[::7].split(0.4)
    parts = (*rest.split(0.3), test)
    result = linear_transfer(encoder, Task(*parts), iterations=100)
    assert result.validation.index.to_numpy() == pytest.approx(np.logspace(-6, 5, 45))
    assert result.strength == result.validation[::-1].idxmax()  # the strongest of the best
    assert result.right.mean() == pytest.approx(result.accuracy)
    x, y = [encoder(p.pixels / 255).double() for p in parts], [p.labels for p in parts]
    refit = sklearn_fit(torch.cat(x[:2]), torch.cat(y[:2]), result.strength)
    assert result.accuracy == pytest.approx(
        refit.score(np.c_[x[2], np.ones(len(test))], y[2]), abs=0.003
    )


# The second case is like an untrained encoder, whose features hardly vary.
@pytest.mark.parametrize(("scale", "centre"), [(1, 0), (0.003, 0.4)])
def test_a_sweep_may_end_once_it_overfits_and_still_chooses_alike(scale, centre):
    def noisy(count):
        labels = torch.arange(count) % 4
        pixels = 100 + 30 * torch.randn(count, 3, 4, 4)
        pixels[torch.arange(count), 0, 0, labels] += 50
        return stlkit.Images(pixels.clamp(0, 255).byte(), labels, list("abcd"))

    torch.manual_seed(0)
    task, penalties = Task(noisy(100), noisy(1000), noisy(400)), np.logspace(-6, 5, 12).tolist()
    whole, short = (
        sweep_penalties(lambda x: scale * (x.flatten(1) - centre), task, penalties, 5000, flag)
        for flag in (False, True)
    )
    assert len(short.validation) < len(whole.validation) == 12 or scale < 1
    assert (short.strength, short.accuracy) == (whole.strength, whole.accuracy)


def test_a_paired_gap_counts_the_seeds_and_the_images_on_which_models_differ():
    def records(*counts):
        rows = [{"accuracy": n / 100, "right": packed(np.arange(100) < n)} for n in counts]
        return [
            {"settings": {"seed": seed}, "metrics": {"transfer": [{"set": "s", **row}]}}
            for seed, row in enumerate(rows)
        ]

    assert paired_gap(records(20, 60), records(20, 60), ["s"]) == (0, 0)
    assert paired_gap(records(60, 60), records(50, 50), ["s"]) == pytest.approx((10, 3.015), 1e-3)
    gap, error = paired_gap(records(60, 40), records(50, 50, 90), ["s"])
    assert (gap, error) == pytest.approx((0, (10**2 + 5 / 0.99) ** 0.5))
    assert np.isnan(paired_gap(records(60), records(50), ["s"])[1])


def test_mean_per_class_accuracy_gives_a_rare_class_its_due():
    def images(shades, labels):
        pixels = torch.tensor(shades).byte().view(-1, 1, 1, 1).expand(-1, 3, 8, 8)
        return stlkit.Images(pixels, torch.tensor(labels), ["dark", "light"])

    known, asked = images([0, 255] * 4, [0, 1] * 4), images([0] * 10, [0] * 9 + [1])
    scores = [
        linear_transfer(lambda x: x.mean((2, 3)), Task(known, known, asked, flag), strengths=3)
        for flag in (False, True)
    ]
    assert [score.accuracy for score in scores] == [0.9, 0.5]


def picture(path, shade):
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(list(path.name.encode())).integers(40, size=(10, 14, 3))
    Image.fromarray(np.abs(shade - noise).astype("uint8")).save(path, "JPEG")  # so, no copies


def text(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


def write_set(name, root, monkeypatch):
    """The set in its publisher's layout. Class 0 is black, class 1 white; 10 of each a split."""
    has_val = name in ("flowers102", "aircraft", "dtd")
    splits = ["train", *["val"] * has_val, "test"]
    rows = {
        s: [(c, 100 * k + 10 * c + i + 1) for c in (1, 0) for i in range(10)]
        for k, s in enumerate(splits)
    }
    words = ["alpha_x", "beta"]
    if name == "imagenet100":
        words = (public.Path(public.__file__).with_name("imagenet100.txt")).read_text().split()
        monkeypatch.setattr(public, "_IMAGENET100_COUNTS", {"train": 20, "test": 20})
        picture(root / "imagenet/train/n00000000/other.JPEG", 128)
    for split, chosen in rows.items():
        patterns = {
            "food101": "food-101/images/{w}/{n}.jpg",
            "mit67": "mit67/Images/{w}/{n}.jpg",
            "pets": "oxford-iiit-pet/images/{w}_{n}.jpg",
            "flowers102": "flowers-102/jpg/image_{n:05}.jpg",
            "stanford_cars": f"stanford_cars/cars_{split}/{{n}}.jpg",
            "aircraft": "fgvc-aircraft-2013b/data/images/{n}.jpg",
            "dtd": "dtd/dtd/images/{w}/{n}.jpg",
            "sun397": "SUN397/a/{w}/sun_{n}.jpg",
            "imagenet100": f"imagenet/{split.replace('test', 'val')}/{{w}}/{{n}}.JPEG",
        }
        for c, n in chosen:
            picture(root / patterns[name].format(w=words[c], n=n), 255 * c)
        names = [(words[c], n) for c, n in chosen]
        if name == "food101":
            meta = {w: [f"{w}/{n}" for v, n in names if v == w] for w in words}
            text(root / f"food-101/meta/{split}.json", [json.dumps(meta)])
        elif name == "mit67":
            text(root / f"mit67/{split.title()}Images.txt", (f"{w}/{n}.jpg" for w, n in names))
        elif name == "pets":
            file = root / f"oxford-iiit-pet/annotations/{split.replace('train', 'trainval')}.txt"
            text(file, (f"{words[c]}_{n} {c + 1} 1 1" for c, n in chosen))
        elif name == "stanford_cars":
            table = np.array(
                [(f"{n}.jpg", c + 1) for c, n in chosen], [("fname", "O"), ("class", "i")]
            )
            file = "devkit/cars_train_annos" if split == "train" else "cars_test_annos_withlabels"
            (root / "stanford_cars/devkit").mkdir(exist_ok=True)
            savemat(root / f"stanford_cars/{file}.mat", {"annotations": table})
            savemat(
                root / "stanford_cars/devkit/cars_meta.mat", {"class_names": np.array(words, "O")}
            )
        elif name == "aircraft":
            text(root / "fgvc-aircraft-2013b/data/variants.txt", words)
            file = root / f"fgvc-aircraft-2013b/data/images_variant_{split}.txt"
            text(file, (f"{n} {w}" for w, n in names))
        elif name == "dtd":
            text(root / f"dtd/dtd/labels/{split}1.txt", (f"{w}/{n}.jpg" for w, n in names))
        elif name == "sun397":
            text(
                root / f"SUN397/{split.title()}ing_01.txt",
                (f"/a/{w}/sun_{n}.jpg" for w, n in names),
            )
        elif name == "imagenet100":
            for word in words:
                (root / "imagenet" / split.replace("test", "val") / word).mkdir(exist_ok=True)
    if name == "flowers102":
        ids = {key: [n for _, n in rows[s]] for key, s in zip(("trnid", "valid", "tstid"), splits)}
        savemat(root / "flowers-102/setid.mat", ids)
        savemat(
            root / "flowers-102/imagelabels.mat",
            {"labels": [n % 100 // 10 + 1 for n in range(300)]},
        )
        monkeypatch.setattr(datasets.Flowers102, "_check_integrity", lambda _: True)  # of MD5 sums


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    def refuse(*_, **__):
        raise requests.ConnectionError("no network in this test")

    monkeypatch.setattr(requests, "get", refuse)


@pytest.mark.parametrize("name", [name for name in public._READERS if name != "caltech101"])
def test_a_set_is_read_in_its_official_splits_with_table_10s_metric(name, monkeypatch):
    write_set(name, official_folder(), monkeypatch)
    task = load_task(name, 8)
    parts = (task.train, task.validation, task.test)
    for part in parts:
        assert part.labels.equal((part.pixels[:, 0, 0, 0] > 128).long()) and len(part.classes) == 2
    assert len({path for part in parts for path in part.paths}) == sum(map(len, parts))
    assert len(task.test) == 20

    printed = paper_table("stl-10").set_index("dataset").loc[stlkit.data.catalogue.paper_name(name)]
    assert task.per_class == (printed["metric"] == "mean_per_class")
    if name != "imagenet100":
        share = len(task.validation) / (len(task.train) + len(task.validation))
        assert share == pytest.approx(
            printed["val"] / (printed["train"] + printed["val"]), abs=0.03
        )


def write_caltech(root):
    for word, count in {"ant": 33, "bass": 36, "BACKGROUND_Google": 3}.items():
        for n in range(count):
            picture(root / f"caltech101/101_ObjectCategories/{word}/image_{n:04}.jpg", 0)


@pytest.mark.parametrize("root", [official_folder, data_folder])
def test_caltech_trains_on_25_of_a_class_validates_on_5_and_has_no_background(root, monkeypatch):
    write_caltech(root())
    monkeypatch.setattr(public, "_CALTECH_COUNT", 69)
    task = load_task("caltech101", 8)
    parts = (task.train, task.validation, task.test)
    assert [part.labels.bincount().tolist() for part in parts] == [[25, 25], [5, 5], [3, 6]]
    assert task.per_class and len({path for part in parts for path in part.paths}) == 69


@pytest.mark.parametrize("name", ["dtd", "mit67", "stanford_cars"])
def test_a_publishers_folder_in_the_data_folder_keeps_its_official_splits(name, monkeypatch):
    write_set(name, official_folder(), monkeypatch)
    expected = stlkit.load_images(name, "test", 8)
    (official_folder() / name).rename(data_folder() / name)
    assert stlkit.load_images(name, "test", 8).paths == expected.paths


def test_a_part_of_a_set_does_not_pass_for_the_whole(monkeypatch):
    write_caltech(data_folder())
    with pytest.raises(InputError, match="has 69 of 8,677 images"):
        stlkit.load_images("caltech101")
    write_set("mit67", official_folder(), monkeypatch)
    (official_folder() / "mit67/Images/beta/11.jpg").unlink()
    with pytest.raises(InputError, match="11.jpg is missing"):
        stlkit.load_images("mit67")


@pytest.mark.parametrize("name", public._READERS)
def test_a_missing_set_says_what_to_put_where(name):
    with pytest.raises(InputError, match="(?s)Could not get .*by hand.*official"):
        stlkit.load_images(name)


def test_a_damaged_image_of_a_benchmark_is_an_error(monkeypatch):
    write_set("mit67", official_folder(), monkeypatch)
    (official_folder() / "mit67/Images/beta/11.jpg").write_bytes(b"")
    with pytest.raises(InputError, match="11.jpg cannot be read: empty file"):
        stlkit.load_images("mit67")


def test_a_copy_of_a_transfer_set_in_the_data_folder_comes_first():
    paths = ["cat/1.jpg", "dog/1.jpg"]
    for path in paths:
        picture(official_folder().parent / "pets" / path, 0)
    assert stlkit.load_images("pets", size=8).paths == paths


def test_a_validation_split_that_serves_as_the_test_is_not_also_chosen_on(real_data):
    task = load_task(real_data("dtd_subset"), 8)
    assert {path[:3] for path in task.validation.paths} == {"tra"} and len(task.test) == 1840
