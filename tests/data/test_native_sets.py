"""The ABCD paper's four sets, on small files written in their formats."""

import gzip
import io
import struct

import numpy as np
import pytest
import torch
from helpers import as_tensor, encoded, write
from PIL import Image
from scipy.io import savemat

import stlkit
from stlkit.data import load_train_and_test, native
from stlkit.data.downloads import DOWNLOADS, Download
from stlkit.errors import InputError
from stlkit.evaluation import content_codes, score_content
from stlkit.support.storage import data_folder


def matlab(**arrays):
    content = io.BytesIO()
    savemat(content, arrays, do_compression=True)
    return content.getvalue()


@pytest.fixture(scope="module")
def cars():
    """Red is the car's number, green its elevation and blue its azimuth."""
    files = {"data/cars/list.txt": b"car_007_mesh\r\ncar_002_mesh\r\n", "data/shapes/a.mat": b"?"}
    for car in (2, 5, 7):
        views = np.zeros((128, 128, 3, 24, 4), "uint8")
        views[:, :, 0], views[:, :, 1], views[:, :, 2] = car, np.arange(4), np.arange(24)[:, None]
        files[f"data/cars/car_00{car}_mesh.mat"] = matlab(im=views)
    return files


def norb_file(array):
    magic = 0x1E3D4C55 if array.dtype == np.uint8 else 0x1E3D4C54
    sizes = [*array.shape, 1, 1][: max(3, array.ndim)]
    return struct.pack(f"<{2 + len(sizes)}i", magic, array.ndim, *sizes) + array.tobytes()


@pytest.fixture(scope="module")
def norb():
    arrays = []
    for shade, instance in ((200, 4), (100, 0)):
        views = np.zeros((2, 2, 96, 96), "uint8")
        views[:, 0] = shade
        info = np.array([[instance, 8, 34, 5], [instance, 0, 2, 1]], "<i4")
        arrays += [views, np.array([0, 4], "<i4"), info]
    return {f"{n}.gz": gzip.compress(norb_file(a)) for n, a in zip(native.NORB_FILES, arrays)}


@pytest.fixture(scope="module")
def faces():
    people = (
        [(7, 0)] * 20 + [(8, 0)] * 21 + [(3, 0)] * 19 + [(5, 2)] * 10 + [(6, 2)] * 10 + [(9, 2)]
    )
    files, lists = {}, ["", ""]
    for number, (person, part) in enumerate(people, 1):
        face = Image.new("RGB", (178, 218), "white")
        face.paste((25 * person,) * 3, (16, 32, 160, 192))
        if part:  # a round trip among copies of one picture could not fail
            face.putpixel((number, 100), (0, 0, 0))
        files[f"img_align_celeba/{number:06}.jpg"] = encoded(face, "JPEG", quality=95)
        lists = [
            text + f"{number:06}.jpg {value}\r\n" for text, value in zip(lists, (person, part))
        ]
    return files | {
        "identity_CelebA.txt": lists[0].encode(),
        "list_eval_partition.txt": lists[1].encode(),
    }


@pytest.fixture(scope="module")
def shoes():
    files = {}
    for split, number in (("train", 10), ("train", 9), ("val", 9)):
        pair = Image.new("RGB", (512, 256), "white")
        pair.paste("black", (129, 0, 130, 256))
        pair.paste((20 * number,) * 3, (256, 0, 512, 256))
        files[f"edges2shoes/{split}/{number}_AB.jpg"] = encoded(pair, "JPEG", quality=95)
    return files


def test_cars3d_follows_its_list_and_its_axes(cars, tmp_path):
    images = stlkit.load_images(write(tmp_path / "cars.tar.gz", cars))
    assert (images.pixels.shape, images.classes) == ((192, 3, 64, 64), ["car_007", "car_002"])
    car, elevation, azimuth = images.pixels[:, :, 9, 9].T.tolist()
    assert car == [7] * 96 + [2] * 96 and images.labels.tolist() == [0] * 96 + [1] * 96
    assert images.factors.to_dict("list") == {"elevation": elevation, "azimuth": azimuth}
    assert (24 * images.factors["elevation"] + images.factors["azimuth"]).tolist() == [
        *range(96)
    ] * 2


def test_cars3d_with_a_car_missing_is_named_a_part(cars):
    write(data_folder() / "cars3d", {name: cars[name] for name in cars if "002" not in name})
    with pytest.warns(UserWarning, match="in list.txt, but missing"):
        images = stlkit.load_images("cars3d")
    assert (images.name, images.periods) == ("cars3d_part", {"azimuth": 24})


def test_the_real_cars3d_files_give_the_pictures_of_the_jpeg_copy(real_data):
    with pytest.warns(UserWarning, match="left out 180"):
        native = stlkit.load_images(real_data("cars3d_native_sample"))
    copy = stlkit.load_images(real_data("cars3d_64"), size=64)[: len(native)]
    assert native.classes == copy.classes[:3]
    assert native.factors.equals(copy.factors[["elevation", "azimuth"]])
    assert (native.pixels.float() - copy.pixels).abs().mean((1, 2, 3)).max() < 4


def test_smallnorb_merges_its_halves_and_takes_the_first_camera(norb, tmp_path):
    name = native.NORB_FILES[1]
    files = {n: c for n, c in norb.items() if n != f"{name}.gz"}
    images = stlkit.load_images(
        write(tmp_path, files | {name: gzip.decompress(norb[f"{name}.gz"])})
    )
    assert [images.classes[n] for n in images.labels] == ["animal 4", "car 4", "animal 0", "car 0"]
    assert torch.equal(
        images.pixels,
        torch.tensor([200, 200, 100, 100]).byte().view(4, 1, 1, 1).expand(4, 3, 64, 64),
    )
    assert images.factors.iloc[0].to_dict() == {"elevation": 8, "azimuth": 34, "lighting": 5}


@pytest.mark.parametrize("zipped", [False, True])
def test_celeba_by_its_manual_route(faces, zipped):
    with pytest.raises(InputError, match="fetched by hand") as error:
        stlkit.load_images("celeba")
    folder = data_folder() / "celeba"
    assert str(folder) in str(error.value)
    write(folder, {name: content for name, content in faces.items() if name.endswith(".txt")})
    with pytest.raises(InputError, match="lacks 41 of 41 images"):
        stlkit.load_images("celeba")
    pictures = {name: content for name, content in faces.items() if name.endswith(".jpg")}
    write(folder / "img_align_celeba.zip" if zipped else folder, pictures)

    train, test = load_train_and_test("celeba")
    assert [train.classes[label] for label in train.labels] == ["7"] * 20 + ["8"] * 21
    assert (len(test), train.name, train.classes) == (21, "celeba", test.classes)
    assert (train.pixels[0].int() - 175).abs().max() <= 2  # none of the white margin

    # Its test people are strangers, so the probe is fitted among them.
    codes = content_codes(
        lambda x: torch.stack([x.mean((1, 2, 3)), x.new_ones(len(x))], 1), train, test
    )
    scores = score_content(codes)
    assert scores["domain"].to_dict() == {"majority": 0.5, "code": 1.0}
    assert list(scores) == ["domain", "round trip"]  # it has no factors


def test_edges2shoes_is_two_domains_paired_by_shoe(shoes, tmp_path):
    train, held_out = load_train_and_test(write(tmp_path / "shoes.tar.gz", shoes))
    assert (train.classes, train.labels.tolist()) == (["edges", "photo"], [0, 1, 0, 1])
    assert train.factors["shoe"].tolist() == ["train 9"] * 2 + ["train 10"] * 2
    assert held_out.factors["shoe"].tolist() == ["val 9"] * 2
    assert train.pixels[1::2].float().mean((1, 2, 3)).tolist() == pytest.approx([180, 200], abs=1)
    assert train.pixels[0].min() < 60  # a line of one pixel would have faded to about 190


def test_a_folder_with_similar_names_is_an_ordinary_folder(tmp_path):
    picture = Image.new("RGB", (8, 8), "red")
    images = stlkit.load_images(write(tmp_path, {"train/1_AB.jpg": encoded(picture)}))
    assert torch.equal(images.pixels[0], as_tensor(picture))


def halved(content):
    return content[: len(content) // 2]


@pytest.mark.parametrize(
    "name, ending, spoil, message",
    [
        ("cars", "007_mesh.mat", halved, "car_007_mesh.mat in .* is damaged"),
        ("cars", "007_mesh.mat", lambda _: b"", "is damaged"),
        ("cars", "007_mesh.mat", lambda _: matlab(im=np.zeros((2, 2))), "no uint8 array 'im'"),
        ("cars", "list.txt", None, "no list.txt"),
        ("norb", "training-dat.mat.gz", halved, "training-dat.mat.gz in .* is damaged"),
        ("norb", "testing-cat.mat.gz", lambda _: gzip.compress(b"<html>" * 9), "does not begin"),
        (
            "norb",
            "testing-dat.mat.gz",
            lambda c: gzip.compress(gzip.decompress(c)[:-1]),
            "declares",
        ),
        (
            "norb",
            "testing-cat.mat.gz",
            lambda _: gzip.compress(norb_file(np.zeros(3, "<i4"))),
            "rows",
        ),
        (
            "norb",
            "testing-cat.mat.gz",
            lambda _: gzip.compress(norb_file(np.full(2, 7, "<i4"))),
            "objects",
        ),
        ("norb", "testing-info.mat.gz", None, "lacks smallnorb-5x01235"),
        ("faces", "000002.jpg", halved, "000002.jpg in .* is damaged"),
        ("faces", "identity_CelebA.txt", lambda _: b"<html>", "name and a number"),
        ("faces", "partition.txt", None, "not list_eval_partition.txt"),
        ("shoes", "10_AB.jpg", halved, "10_AB.jpg in .* is damaged"),
        ("shoes", "10_AB.jpg", lambda _: encoded(Image.new("L", (9, 9))), "9×9, not 512×256"),
    ],
)
def test_damage_is_named(request, tmp_path, name, ending, spoil, message):
    files = dict(request.getfixturevalue(name))
    (path,) = (path for path in files if path.endswith(ending))
    content = files.pop(path)
    with pytest.raises(InputError, match=message):
        stlkit.load_images(write(tmp_path, files | ({path: spoil(content)} if spoil else {})))


@pytest.mark.parametrize(
    "name, fixture", [("cars3d", "cars"), ("edges2shoes", "shoes"), ("smallnorb", "norb")]
)
def test_a_set_is_downloaded_once(request, server, tmp_path, monkeypatch, name, fixture):
    files = request.getfixturevalue(fixture)
    source = write(tmp_path if name == "smallnorb" else tmp_path / "set.tar.gz", files)
    served = list(tmp_path.iterdir())
    monkeypatch.setitem(DOWNLOADS, name, [Download(f"{server}/{p.name}", None) for p in served])
    expected = stlkit.load_images(source)
    assert torch.equal(stlkit.load_images(name).pixels, expected.pixels)
    for path in served:
        path.unlink()
    assert stlkit.load_images(name).name == name


@pytest.mark.parametrize("page", [None, b"<html>Moved</html>"])
def test_a_dead_link_gives_a_manual_route_that_works(cars, server, tmp_path, monkeypatch, page):
    monkeypatch.setitem(DOWNLOADS, "cars3d", [Download(f"{server}/cars.tar.gz", None)])
    if page:
        (tmp_path / "cars.tar.gz").write_bytes(page)
    with pytest.raises(InputError, match="download http://127.0.0.1.* by hand") as error:
        stlkit.load_images("cars3d")
    target = data_folder() / "cars3d" / "cars.tar.gz"
    assert str(target) in str(error.value) and not list(target.parent.iterdir())
    write(target.parent, cars)  # unpacked, which is as good
    assert len(stlkit.load_images("cars3d")) == 192
