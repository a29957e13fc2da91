"""Labels that check themselves, and that go on to later pictures."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import png, write

import stlkit
from stlkit.cli import main
from stlkit.errors import InputError
from stlkit.evaluation import check_labels, fill_labels

PEOPLE, SIGNS = np.divmod(np.arange(24), 4)


def hands(labelled=0, marks=SIGNS):
    """The red channel marks the sign faintly, the green one the person, and blue is loud noise."""
    pixels = torch.zeros(24, 3, 4, 4, dtype=torch.uint8)
    pixels[range(24), 0, 0, marks] = 10
    pixels[:, 1] = torch.tensor(40 * PEOPLE)[:, None, None]
    pixels[:, 2] = torch.randint(256, (24, 4, 4), generator=torch.Generator().manual_seed(0))
    table = pd.DataFrame({"sign": pd.Series(SIGNS).where(labelled > PEOPLE)})
    return stlkit.Images(pixels, torch.tensor(PEOPLE), factors=table)


def red(pixels):
    return pixels[:, 0, 0]


def test_two_labelled_domains_show_that_a_good_model_works(capsys):
    scores = check_labels(red, hands(2), "sign")
    assert list(scores) == ["round trip", "right"]
    assert scores.loc["model"].tolist() == [1, 1] and scores.loc["pixels, centred"].max() < 0.6
    assert "100% of 8 answers" in (said := capsys.readouterr().out) and "is the better one" in said


def test_a_code_that_is_consistent_and_wrong_is_found_out_by_the_second_domain(capsys):
    shifted = (SIGNS + PEOPLE) % 4
    assert np.isnan(check_labels(red, hands(1, shifted), "sign")["right"]).all()
    assert "Labelling a second domain will tell" in capsys.readouterr().out
    assert check_labels(red, hands(2, shifted), "sign").loc["model"].tolist() == [1, 0]
    assert "not the better one" in capsys.readouterr().out


def test_centring_takes_each_domains_look_away_and_a_tie_is_no_lead(capsys):
    images = hands(2)
    images.pixels[:, 2] = 0
    images.pixels[PEOPLE == 1, 0, 0, 0] += 200  # a tattoo, at the place that marks sign 0
    scores = check_labels(lambda x: red(x).remainder(200 / 255) + 1e-6, images, "sign")
    assert scores.loc["pixels, centred"].tolist() == [1, 1]
    assert "not the better one" in capsys.readouterr().out


@pytest.mark.parametrize("factors", [None, hands().factors, pd.DataFrame({"signs": SIGNS})])
def test_the_round_trip_needs_no_column_of_labels(factors, capsys):
    scores = check_labels(red, replace(hands(), factors=factors), "sign")
    assert scores.loc["model", "round trip"] == 1 and scores["right"].isna().all()
    said = capsys.readouterr().out
    assert "Labelling two domains" in said
    assert ("only ['signs']" in said) == (factors is not None and "signs" in factors)


def test_a_domain_answers_only_where_it_could_be_right_and_could_be_wrong(capsys):
    images = hands(1)
    images.factors.loc[[5, 8, 9], "sign"] = [1, 0, 1]
    check_labels(red, images, "sign")
    assert "of 6 answers" in capsys.readouterr().out  # 3 by the first person, and 3 by the third
    with pytest.raises(InputError, match="two or more domains"):
        check_labels(red, replace(images, labels=None), "sign")


def test_new_pictures_are_labelled_like_the_old_and_keep_what_they_were_given():
    old, new = hands(1), stlkit.Images(hands().pixels[12:])
    filled = fill_labels(red, new, "sign", like=old)
    assert filled["sign"].tolist() == SIGNS[12:].tolist() and not filled["given"].any()
    assert filled["sign"].dtype.kind == "i"
    noted = replace(new, factors=pd.DataFrame({"sign": [7] + [None] * 11}))
    assert fill_labels(red, noted, "sign", like=old).iloc[0, 1:].tolist() == [7, 1, True]
    with pytest.raises(InputError, match="0 different values"):
        fill_labels(red, new, "sign", like=hands())


def test_the_command_ends_with_its_check_and_labels_like_an_old_folder(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    names = [f"{row}.png" for row in range(24)]
    write(tmp_path / "old", {name: png(row, 32, 32) for row, name in enumerate(names)})
    write(tmp_path / "new", {"0.png": png(2, 32, 32), "1.png": png(0, 32, 32)})
    table = pd.DataFrame({"file": names, "person": PEOPLE})
    table.to_csv("list.csv", index=False)
    data = ["--table", "list.csv", "--label", "person"]
    assert main(["train", "abcd", "old", *data, "--profile", "smoke", "--out", "run"]) == 0

    def label(*arguments):
        status = main(["label", "run", *arguments, "--column", "sign", "--out", "out.csv"])
        printed = capsys.readouterr()
        return (printed.err if status else printed.out).splitlines()[-1]

    assert "round trips return" in label("old", *data) and not (tmp_path / "out.csv").exists()
    table["sign"] = pd.Series(["1", "2.5", "3", "4"] * 2)
    table.to_csv("list.csv", index=False)
    assert "of 8 answers" in label("old", *data)
    assert "Nothing was checked" in label("old", *data[:2])
    assert label("new", "--like", "old", *data).startswith("The check is of old")
    written = pd.read_csv("out.csv", dtype=str)
    assert written["path"].tolist() == ["0.png", "1.png"] and written["sign"].tolist() == ["3", "1"]
