"""A lab's own table: labels and domains from its columns, and filling its blank cells."""

import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch
from helpers import png, write

import stlkit
from stlkit.cli import main
from stlkit.data import load_train_and_test, sheets
from stlkit.data.downloads import DOWNLOADS, Download
from stlkit.data.writing import write_labels
from stlkit.errors import InputError
from stlkit.evaluation import ContentCodes, content_codes, fill_labels, score_content
from stlkit.methods.matching import soft_matches

ROWS = [("Zoë", "b.png", "1"), ("Al", "a.png", ""), ("", "c.png", "2"), ("Al", "gone.png", "1")]
CLEAN = "subject,file,sign\n" + "\n".join(map(",".join, ROWS))


def workbook():
    content = io.BytesIO()
    pd.read_csv(io.StringIO(CLEAN)).to_excel(content, index=False, startrow=2)
    return content.getvalue()


def load(tmp_path, content, name="our list.csv", **keywords):
    files = {f"{letter}.png": png(seed) for seed, letter in enumerate("abc")}
    folder = write(tmp_path / "hands", files | {name: content})
    return stlkit.load_images(folder, table=folder / name, **{"label": "subject"} | keywords)


@pytest.mark.parametrize(
    "content, name",
    [
        (CLEAN.encode(), "t.csv"),
        (CLEAN.encode("utf-8-sig").replace(b"\n", b"\r\n"), "t.csv"),
        (CLEAN.replace(",", "\t").encode("utf-16"), "t.txt"),
        (("Hands, spring term\n\n" + CLEAN.replace(",", " ; ")).encode(), "t.csv"),
        (CLEAN.replace(".png", "").encode(), "t.csv"),
        (CLEAN.replace(",b.", ",C:\\lab\\hands\\b.").replace(",a.", ",./a.").encode(), "t.csv"),
        (workbook(), "t.xlsx"),
    ],
    ids=["plain", "excel", "unicode text", "title", "no endings", "paths", "workbook"],
)
def test_a_table_as_people_save_it(tmp_path, content, name):
    images = load(tmp_path, content, name)
    assert images.classes == ["Al", "Zoë"] and images.labels.tolist() == [0, 1, -1]
    assert images.factors["sign"].fillna(-1).tolist() == [-1, 1, 2] and not images.skipped


@pytest.mark.parametrize(
    "name, again",
    [("猫", "猫"), ("Rati 👨‍💻 ✅",) * 2, ("A B", "A\N{NO-BREAK SPACE}B"), ("Zoë", "Zoe\u0308")],
)
def test_a_name_is_kept_and_one_that_looks_the_same_is_the_same_domain(tmp_path, name, again):
    table = f"file,subject\na.png,{name}\nb.png,{again}\nc.png,{name}"
    images = load(tmp_path, table.encode())
    assert images.classes == [name] and images.labels.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    "text, keywords, message",
    [
        (CLEAN.replace(".png", ".x"), {}, "no headed column that names the files"),
        (CLEAN.partition("\n")[2], {}, "no headed column"),
        (CLEAN + "\nBo,a.png,3", {}, "already has other values"),
        (CLEAN.replace("Zoë", "NA"), {}, "may be a name or mean unknown"),
        (CLEAN.replace("Zoë", "nan"), {}, "may be a name or mean unknown"),
        (CLEAN.replace(".png", ".PNG"), {}, "'b.PNG'.*such as 'a.png'"),
        (CLEAN, {"label": "subjcet"}, "Did you mean 'subject'"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(tmp_path, text, keywords, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text.encode(), **keywords)


def test_an_image_without_a_row_is_unknown_and_a_name_must_fit_one_file(tmp_path):
    with pytest.warns(UserWarning, match="no row for 1 of 3"):
        assert load(tmp_path, CLEAN.replace("a.png", "d.png").encode()).labels[0] == -1
    folder = write(tmp_path / "two", {"x/a.png": png(), "y/a.png": png(1), "t.csv": CLEAN.encode()})
    with pytest.raises(InputError, match="fits both 'x/a.png' and 'y/a.png'"):
        stlkit.load_images(folder, table=folder / "t.csv")


def test_splits_share_the_tables_numbering(tmp_path):
    files = {"train/a.png": png(), "train/c.png": png(2), "test/b.png": png(1)}
    folder = write(tmp_path / "hands", files | {"t.csv": CLEAN.encode()})
    train, test = load_train_and_test(folder, table=folder / "t.csv", label="subject")
    assert (train.labels.tolist(), test.labels.tolist()) == ([0, -1], [1])


def numbered(tmp_path, text, count=8, **keywords):
    files = {f"{number}.png": png(number) for number in range(count)}
    folder = write(tmp_path / "set", files | {"t.csv": text.encode()})
    images = stlkit.load_images(folder, table=folder / "t.csv", label="kind", **keywords)
    return [images.classes[label] for label in images.labels]


def test_of_several_columns_that_could_name_the_files_the_reader_chooses(tmp_path):
    text = pd.DataFrame({"id": [2, 0, 1], "kind": list("cab")}).to_csv()
    with pytest.raises(InputError, match="one without a heading, id.*files="):
        numbered(tmp_path, text, 3)
    assert numbered(tmp_path, text, 3, files="id") == list("abc")
    with pytest.raises(InputError, match="no column 'di'"):
        numbered(tmp_path, text, 3, files="di")
    with pytest.raises(InputError, match="No cell of the column 'kind'.*'c'.*'0.png'"):
        numbered(tmp_path, text, 3, files="kind")


@pytest.mark.filterwarnings("ignore:Found no file")
@pytest.mark.parametrize(
    "head, row",
    [
        ("id,kind\n", "{n},{kind}"),
        ("id,kind\n90,1\n91,0\n", "{n},{kind}"),
        (",file,kind\n", "{other},{n}.png,{kind}"),
        ("id,kind\n", "{n}.0,{kind}"),
        (",kind\n", "{n}.png,{kind}"),
        ("Trial 7,May\nfile,kind\ngone.png,1\n", "{n}.png,{kind}"),
        ("file,kind,mass\n,,kg\n", "{n}.png,{kind},1"),
        ("mass;file;kind\n", "1,5;C:/lab/{n}.png;{kind}"),
        ("tags,file,kind\n", "a|b;c,C:/lab/{n}.png,{kind}"),
    ],
)
def test_the_headings_and_the_files_are_found(tmp_path, head, row):
    rows = [row.format(n=n, other=7 - n, kind=n % 2) for n in range(8)]
    assert numbered(tmp_path, head + "\n".join(rows)) == ["0", "1"] * 4


def test_a_table_is_matched_against_all_splits(tmp_path):
    files = {f"train/{n}.png": png(n) for n in range(10)} | {"test/10.png": png(10)}
    text = "id,kind\n" + "".join(f"{n},{'ab'[n % 2]}\n" for n in range(10))
    folder = write(tmp_path / "set", files | {"t.csv": text.encode()})
    with pytest.warns(UserWarning, match="no row for 1 of 1"):
        _, held_out = load_train_and_test(folder, table=folder / "t.csv", label="kind")
    assert [path[:5] for path in held_out.paths] == ["train"] * 2
    write(folder, {"test/0.png": png(11)})
    with pytest.raises(InputError, match="fits both 'test/0.png' and 'train/0.png'"):
        stlkit.load_images(folder, table=folder / "t.csv")


def test_a_merged_cell_holds_for_its_rows_and_far_cells_cost_nothing(tmp_path):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in [["Spring"], ["file", "subject"], ["a.png", "Al"], ["b.png"], ["c.png", 7]]:
        book.active.append(row)
    book.active.merge_cells("A1:B1")
    book.active.merge_cells("B3:B4")
    book.active["XFD1000000"] = " "
    book.create_sheet("Cover", 0).append(["Notes", "none"])
    book.save(content)
    images = load(tmp_path, content.getvalue(), "t.xlsx")
    assert images.classes == ["7", "Al"] and images.labels.tolist() == [1, 1, 0]


@pytest.mark.parametrize("limit", ["MAX_TABLE_CELLS", "MAX_TABLE_BYTES"])
@pytest.mark.parametrize(
    "content, name", [(CLEAN.encode(), "t.csv"), (workbook(), "t.xlsx")], ids=["text", "workbook"]
)
def test_a_table_past_the_limit_is_refused(tmp_path, monkeypatch, limit, content, name):
    monkeypatch.setattr(sheets, limit, 10)
    with pytest.raises(InputError, match="past the limit"):
        load(tmp_path, content, name)


@pytest.mark.parametrize("given", [["1.10", "1E3", "007"], ["+", "-", "'a"], ["-3", "=1", 'a"b']])
def test_what_label_writes_covers_all_splits_and_reads_back_the_same(tmp_path, given):
    column, out = "sign\n(0-9)", tmp_path / "filled.csv"
    names = ["train/a.png", "train/b.png", "train/-c.png", "test/d.png"]
    folder = write(tmp_path / "set", {name: png(seed) for seed, name in enumerate(names)})
    table = pd.DataFrame({"file": [*names, "gone.png"], column: [*given, "", "lost"]})
    table.to_csv(tmp_path / "t.csv", index=False)
    with pytest.warns(UserWarning, match="no file for 1 of the rows.*gone.png"):
        filled = stlkit.audit.label("abcd", folder, column, out, table=tmp_path / "t.csv")
    assert filled["path"][~filled["given"]].tolist() == ["test/d.png"]
    images = stlkit.load_images(folder, table=out, label=column)
    read = dict(zip(images.paths, (images.classes[label] for label in images.labels)))
    assert read == dict(zip(names, given))


def test_a_corrected_table_is_kept_beside_the_new_one(tmp_path):
    labels, out = (
        pd.DataFrame({"path": ["a"], "k\n2": "x", "confidence": 1, "given": True}),
        tmp_path / "f.csv",
    )
    write_labels(out, labels)
    write_labels(out, labels)
    assert list(tmp_path.iterdir()) == [out]
    out.write_text(out.read_text().replace('"x"', '"mine"'))
    write_labels(out, labels)
    assert "mine" in (tmp_path / "f.1.csv").read_text() and "mine" not in out.read_text()


def test_labels_are_filled_the_given_stay_and_the_surest_are_right_more_often():
    random, truth = np.random.default_rng(0), np.arange(600) % 3
    colours = (80 + 60 * np.eye(3)[truth] + random.normal(0, 35, (600, 3))).clip(0, 255)
    colours[:3] = 80 + 60 * np.eye(3)
    pixels = torch.tensor(colours).byte()[:, :, None, None]
    given = pd.DataFrame({"sign": [0, 1, 2, *[np.nan] * 597]})
    filled = fill_labels(lambda x: x.flatten(1), stlkit.Images(pixels, factors=given), "sign")
    assert list(filled) == ["path", "sign", "confidence", "given"] and filled["given"].sum() == 3
    assert filled["sign"][:3].tolist() == [0, 1, 2] and (filled["confidence"][:3] == 1).all()
    right, surest = filled["sign"] == truth, filled["confidence"] > filled["confidence"].median()
    assert right[surest].mean() > right[~surest].mean() + 0.15


def test_every_command_takes_a_table_and_never_writes_over_it(tmp_path, monkeypatch, capsys):
    names = [f"{number}.png" for number in range(60)]
    signs = ["=up", "down", *[""] * 58]
    table = pd.DataFrame({"file": names, "who": np.arange(60) // 15, "sign": signs})
    write(tmp_path / "hands", {name: png(seed, 32, 32) for seed, name in enumerate(names)})
    monkeypatch.chdir(tmp_path)
    table.to_csv("lab.csv", index=False)
    data = ["hands", "--table", "lab.csv", "--files", "file", "--label", "who"]
    brief = ["--profile", "smoke", "--preset", "partial", "--hold-out", "0.2", "--out", "run"]
    assert main(["train", "abcd", *data, *brief]) == main(["evaluate", "run", *data]) == 0
    assert "round trip" in capsys.readouterr().out
    assert main(["embed", "run", *data, "--out", "features.csv"]) == 0
    assert pd.read_csv("features.csv").set_index("path")["class"]["59.png"] == 3
    assert main(["label", "run", *data, "--column", "sign", "--out", "filled.csv"]) == 0
    assert set(pd.read_csv("filled.csv")["sign"]) == {"'=up", "down"}
    for table in ("lab.csv", "filled.csv"):
        before = (tmp_path / table).read_bytes()
        assert main(["label", "run", "hands", "--table", table, "--column", "sign", "--out", table])
        assert (tmp_path / table).read_bytes() == before

    images, run = stlkit.load_images("hands", table="lab.csv", label="who"), stlkit.load_run("run")
    assert "round trip" in stlkit.audit.evaluate(run, images)
    assert (
        "nan"
        not in stlkit.widgets.pose_retrieval(run, images)
        ._static()
        .split("</style>")[1]
        .split("<script")[0]
    )


def test_the_round_trip_tells_an_aligned_code_from_noise_and_from_a_constant():
    domains, aligned = np.arange(200) // 10, torch.eye(10).repeat(20, 1)
    scores = {}
    for name, vectors in {
        "aligned": aligned,
        "noise": torch.randn(200, 64),
        "flat": aligned * 0,
    }.items():
        codes = ContentCodes(vectors, domains, pd.DataFrame(index=range(200)), domains > 14)
        scores[name] = score_content(codes, epochs=1)["round trip"]
    assert scores["aligned"].tolist() == pytest.approx([0.1, 1])
    assert scores["noise"]["code"] < 0.25 and scores["flat"]["code"] == pytest.approx(0.1)


def test_with_a_floor_a_picture_may_have_no_partner():
    similarity, allowed = torch.tensor([[0.95, 0.1], [0.2, 0.3]]), torch.tensor(True)
    assert soft_matches(similarity, allowed)[1, 1] > 0.9
    partial = soft_matches(similarity, allowed, floor=0.7)
    assert partial[0, 0] > 0.9 and partial[1].sum() < 0.01


def test_the_hands_are_fetched_and_found_among_their_authors_folders(server, tmp_path, monkeypatch):
    digits = [*range(10), 0, 1, 3, *range(10)]  # the hand in the middle is incomplete
    files = {f"set/Dataset/{d}/IMG_{995 + n}.JPG": png(n) for n, d in enumerate(digits)}
    write(
        tmp_path / "master.tar.gz",
        files | {"set/Examples/example_0.JPG": png(), "set/LICENSE": b"-"},
    )
    monkeypatch.setitem(DOWNLOADS, "sign_digits", [Download(f"{server}/master.tar.gz", None)])
    hands = stlkit.load_images("sign_digits", size=16)
    assert hands.labels.tolist() == [0] * 10 + [1] * 10 and hands.name == "sign_digits"
    assert hands.factors["digit"].tolist() == [*range(10)] * 2 and "IMG_1008" in hands.paths[10]
    assert len(content_codes(lambda x: x.flatten(1), hands, hands).vectors) == 40


def test_evaluate_scores_only_what_a_run_was_trained_on(smoke):
    run = smoke(images="photos", transformations=["crop"], steps=1)
    assert [
        name
        for name in stlkit.audit.evaluate(run, "photos")
        if "strength" in name or name == "type"
    ] == ["crop strength"]
