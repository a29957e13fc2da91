"""From a table's cells to numbers, for whoever asks for numbers."""

import re
from collections.abc import Iterable

import pandas as pd

from stlkit.errors import InputError
from stlkit.support.console import warn

# How R, Python, databases and spreadsheets write a blank.
NOT_KNOWN = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null")
_DOUBTFUL = r"[-+]?[1-9]\d{0,2}([.,]\d{3})+"  # 1,500 may be one and a half, or fifteen hundred
_AS_PYTHON_PRINTS = r"-?(0|[1-9]\d{0,14})(\.(0|\d*[1-9]))?(e-\d\d)?"


def decimal_mark_of(cells: Iterable[str], delimiter: str) -> str:
    """The one that the table's unambiguous numbers use, or else the usual one with `delimiter`."""
    decimals = (re.fullmatch(r"[-+−]?\d*([.,])\d+", cell) for cell in cells)
    marks = {match[1] for match in decimals if match and not re.fullmatch(_DOUBTFUL, match[0])}
    if len(marks) == 1:
        return marks.pop()
    return "," if delimiter == ";" else "."


def as_numbers(cells: pd.Series, decimal_mark: str) -> pd.Series:
    """Each cell's number. It is missing for a word, and where a mark may separate thousands."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells
    texts = cells.map(str).astype(str).str.normalize("NFKC").str.replace("\N{MINUS SIGN}", "-")
    separator = "[ ',]" if decimal_mark == "." else "[ '.]"
    is_grouped = texts.str.fullmatch(rf"[-+]?\d{{1,3}}({separator}\d{{3}})+[{decimal_mark}]\d+")
    texts = texts.mask(is_grouped, texts.str.replace(separator, "", regex=True))
    is_doubtful = texts.str.fullmatch(_DOUBTFUL) & ~texts.str.contains(decimal_mark, regex=False)
    numbers = pd.to_numeric(texts.str.replace(",", ".").mask(is_doubtful), errors="coerce")
    return numbers.mask(numbers.abs() == float("inf"))


def _words(cells: pd.Series, numbers: pd.Series) -> pd.Series:
    """The cells that are neither numbers nor blank."""
    return cells[numbers.isna() & cells.notna() & ~cells.isin(NOT_KNOWN)]


def as_quantity(cells: pd.Series, decimal_mark: str) -> pd.Series:
    numbers = as_numbers(cells, decimal_mark)
    if len(words := _words(cells, numbers)):
        raise InputError(
            f"{cells.name} has text, such as {words.iloc[0]!r}, so it is no quantity. Write blanks "
            "or plain numbers, without units or thousands separators; or pass kind='classes'."
        )
    return numbers


def as_factor(cells: pd.Series, decimal_mark: str) -> pd.Series:
    """Numbers, if all the cells are numbers and those that differ stay different."""
    numbers = as_numbers(cells, decimal_mark)
    words, spellings = _words(cells, numbers), _spelt_in_two_ways(cells, numbers)
    if len(words) >= numbers.count():
        return cells
    if len(words):
        warn(f"The factor {cells.name!r} counts as text: {words.iloc[0]!r} is not a plain number.")
        return cells
    if spellings:
        warn(f"The factor {cells.name!r} counts as text: {spellings} would be the same number.")
        return cells
    return numbers


def unless_changed(cells: pd.Series, decimal_mark: str) -> pd.Series:
    """Numbers, if they print just as they were typed. So 007, 1.10 and 1E3 stay text."""
    distinct = cells.drop_duplicates()  # a long column has few
    typed = distinct[distinct.notna() & ~distinct.isin(NOT_KNOWN)].astype(str)
    if (typed.empty and distinct.count()) or not typed.str.fullmatch(_AS_PYTHON_PRINTS).all():
        return cells
    numbers = as_numbers(distinct, decimal_mark)
    if numbers.count() < len(typed) or _spelt_in_two_ways(distinct, numbers):
        return cells
    return cells.map(numbers.set_axis(distinct))


def _spelt_in_two_ways(cells: pd.Series, numbers: pd.Series) -> list[str]:
    """Such as 1.1 and 1.10. Zero does not count, since rounding gives both 0.0 and -0.0."""
    spellings = pd.DataFrame({"cell": cells, "number": numbers}).dropna().drop_duplicates()
    shared = spellings[spellings["number"].duplicated(keep=False) & (spellings["number"] != 0)]
    return shared.sort_values("number", kind="stable")["cell"].head(2).tolist()
