"""A reader's own names and files, among the plots and the records."""

import json

import pandas as pd
import pytest

from stlkit import plots
from stlkit.errors import InputError
from stlkit.results import load_records


def test_the_names_of_loss_terms_stay_text():
    terms = ["$x^$", "_mine"]
    figure = plots._figure(pd.DataFrame(dict.fromkeys(["loss", *terms, "rank", "spread"], [1, 2])))
    assert plots.as_output(figure, "")["obj"]["image/png"]
    assert [text.get_text() for text in figure.axes[0].get_legend().get_texts()] == terms


@pytest.mark.parametrize("content", [{"format": 1, "models": {}}, {}, [], 3], ids=str)
def test_another_file_among_the_records_is_named(tmp_path, content):
    (tmp_path / "scores.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match="scores.json is not a record"):
        load_records("abcd", tmp_path)
