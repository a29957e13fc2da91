import pandas as pd
import pytest
from helpers import png, write

from stlkit import load_images
from stlkit.data.numbers import as_factor
from stlkit.errors import InputError

CLEAN = "path,angle,kind\nb/é.png,-1.5,tall\na/1.png,20,wide\n"
EXPECTED = {"angle": [20, -1.5], "kind": ["wide", "tall"]}


def factors_of(images):
    return images.factors.apply(as_factor, args=(images.decimal_mark,))


def load(tmp_path, table, root=""):
    contents = {"a/1.png": png(), "b/é.png": png(), "factors.csv": table}
    return load_images(write(tmp_path / "set.zip", {root + k: v for k, v in contents.items()}))


@pytest.mark.parametrize(
    "table",
    [
        CLEAN.encode(),
        CLEAN.replace(",", ";").replace("\n", "\r\n").replace("/", "\\").encode("utf-8-sig"),
        CLEAN.replace(",", ";").replace("1.5", "1,5").encode(),
        CLEAN.replace(",", "\t").encode("utf-16"),
        ("sep=,\nMy factors,,\n\n" + CLEAN.replace("path", "Path") + ",,\n").encode(),
        CLEAN.replace(",", " , ").replace("é", "e\u0301").replace("a/1", "./a/1").encode(),
    ],
)
@pytest.mark.parametrize("root", ["", "wrap/"])
def test_spreadsheet_forms_read_as_the_clean_file(tmp_path, table, root):
    images = load(tmp_path, table, root)
    assert factors_of(images).to_dict("list") == EXPECTED
    assert images.skipped == []
    assert images[[1]].factors["kind"].tolist() == ["tall"]


@pytest.mark.parametrize(
    "table, message",
    [
        (CLEAN.replace("path", "where"), "column 'path'"),
        (CLEAN.replace("a/1", "a/2"), "no row for 1 of 2 images, such as 'a/1.png'"),
        (CLEAN + "a/1.png,21,wide\n", "line 4.*already has other values"),
        (CLEAN.replace("1.5", "1,5"), "line 2: 4 values for 3 columns"),
        (CLEAN.replace("kind", "angle"), "repeats a column"),
    ],
)
def test_a_wrong_table_is_refused(tmp_path, table, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, table.encode())


def test_a_stray_word_among_numbers_is_pointed_out_when_numbers_are_asked_for(tmp_path, recwarn):
    images = load(tmp_path, (CLEAN.replace("20", "big") + "c.png,1,x").encode())
    assert images.factors["angle"].tolist() == ["big", "-1.5"] and not recwarn
    with pytest.warns(UserWarning, match="'angle' counts as text: 'big'"):
        as_factor(pd.Series(["big", "1", "2"], name="angle"), ".")


@pytest.mark.parametrize("mark", ["NA", "n/a", "#N/A", "NaN"])
def test_the_usual_marks_for_an_unknown_number_are_blanks(tmp_path, mark):
    angles = load(tmp_path, CLEAN.replace("20", mark).encode()).factors["angle"]
    assert angles.fillna(0).tolist() == [0, -1.5]


@pytest.mark.parametrize(
    "encoding, words",
    [
        ("cp1252", "café niño"),
        ("cp1251", "кошка собака"),
        ("gbk", "红色 蓝色"),
        ("cp874", "สวัสดีครับ แมวน้ำ"),
    ],
)
def test_a_table_saved_by_windows_keeps_its_words(tmp_path, encoding, words):
    table = "path;kind\n" + "".join(f"{word}.png;{word}\n" for word in words.split())
    files = {f"{word}.png": png() for word in words.split()}
    images = load_images(write(tmp_path, files | {"factors.csv": table.encode(encoding)}))
    assert images.factors["kind"].tolist() == words.split()


def with_cells(tmp_path, delimiter, first, second, beside="x"):
    rows = [("path", "n", "other"), ("a/1.png", first, beside), ("b/é.png", second, beside)]
    table = "\n".join(delimiter.join(f'"{cell}"' for cell in row) for row in rows)
    return load(tmp_path, table.encode())


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "012"],
        ["1.10", "2.20"],
        ["1E3", "2E5"],
        ["1", "1.0"],
        ["1,5", "2"],
        ["+1", "1" * 20],
    ],
)
def test_cells_stay_as_they_were_typed(tmp_path, cells):
    assert with_cells(tmp_path, ",", *cells).factors["n"].tolist() == cells


@pytest.mark.filterwarnings("ignore:The factor")
@pytest.mark.parametrize(
    "delimiter, cells",
    [
        (";", ["1.000", "500"]),
        (";", ["1.125", "500"]),
        ("\t", ["1,000", "500"]),
        (",", ["1,000", "2,000,000"]),
        (",", ["1.1", "1.10"]),
        (",", ["01", "1"]),
    ],
)
def test_identifiers_and_ambiguous_numbers_never_become_numbers(tmp_path, delimiter, cells):
    assert factors_of(with_cells(tmp_path, delimiter, *cells))["n"].tolist() == cells


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "delimiter, cells, numbers",
    [
        (";", ["1,125", "2"], [1.125, 2]),
        (";", ["1.125", "2", "0.5"], [1.125, 2]),
        ("\t", ["1,125", "0,5"], [1.125, 0.5]),
        (",", ["1.125", "2.250"], [1.125, 2.25]),
        (",", ["1,200.75", "0.5"], [1200.75, 0.5]),
        (";", ["1.200,75", "1 300,5"], [1200.75, 1300.5]),
        (",", ["0.0", "-0.0"], [0, 0]),
    ],
)
def test_the_rest_of_the_table_settles_a_decimal_mark(tmp_path, delimiter, cells, numbers):
    assert factors_of(with_cells(tmp_path, delimiter, *cells))["n"].tolist() == numbers
