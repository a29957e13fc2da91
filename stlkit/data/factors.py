"""Reading factors.csv, however a spreadsheet saved it."""

import codecs
import csv
import io
import posixpath
import re
import unicodedata

import pandas as pd

from stlkit.console import warn
from stlkit.errors import InputError

_FORM = "It needs a header with a column 'path' and one column per factor, then a row per image."


def read_factors(content: bytes, paths: list[str]) -> pd.DataFrame:
    """The factors of `paths`, which are relative to the table's own folder, in their order."""
    header, rows, delimiter = _parse(_text(content))
    path_column = [name.lower() for name in header].index("path")
    columns = [index for index, name in enumerate(header) if name and index != path_column]
    if len({header[index] for index in columns}) < len(columns):
        raise InputError(f"factors.csv repeats a column name: {header}. Give each its own.")

    by_path: dict[str, list[str]] = {}
    for line, row in rows:
        if any(row[len(header) :]):
            raise InputError(
                f"factors.csv, line {line}: {len(row)} values for {len(header)} columns. "
                f"Put quotes around values that contain {delimiter!r}."
            )
        row += [""] * (len(header) - len(row))
        values = [row[index] for index in columns]
        if row[path_column] and by_path.setdefault(_key(row[path_column]), values) != values:
            raise InputError(
                f"factors.csv, line {line}: {row[path_column]!r} already has other values. "
                "Keep one row per image."
            )
    if missing := [path for path in paths if _key(path) not in by_path]:
        raise InputError(
            f"factors.csv has no row for {len(missing):,} of {len(paths):,} images, such as "
            f"{missing[0]!r}. Add them, with paths relative to the table's folder."
        )
    # Types come from the whole table, so that they agree between splits.
    table = pd.DataFrame(by_path.values(), list(by_path), [header[index] for index in columns])
    for name in table:
        table[name] = _numbers_if_possible(table[name], delimiter)
    return table.loc[[_key(path) for path in paths]].reset_index(drop=True)


def _key(path: str) -> str:
    return unicodedata.normalize("NFC", posixpath.normpath(path.replace("\\", "/")))


def _text(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", errors="replace")


def _parse(text: str) -> tuple[list[str], list[tuple[int, list[str]]], str]:
    """The header, the numbered rows below it, and the delimiter that reveals them."""
    for delimiter in ",;\t|":
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise InputError(f"factors.csv, line {reader.line_num}: {error}. {_FORM}") from None
        for index, (_, row) in enumerate(rows):
            if "path" in map(str.lower, row) and sum(map(bool, row)) > 1:
                return (
                    row,
                    [(n, cells) for n, cells in rows[index + 1 :] if cells != row],
                    delimiter,
                )
    raise InputError(f"factors.csv has no usable header. {_FORM}")


def _numbers_if_possible(cells: pd.Series, delimiter: str) -> pd.Series:
    cells = cells.where(cells != "")
    numbers = cells.str.normalize("NFKC").str.replace("\N{MINUS SIGN}", "-")
    with_comma = numbers.dropna()[numbers.dropna().str.contains(",")]
    # In a comma-separated file, "1,500" may be a thousand and a half; it stays text.
    if delimiter != "," or not all(re.fullmatch(r"-?[1-9]\d*(,\d{3})+", c) for c in with_comma):
        numbers = numbers.str.replace(",", ".")
    try:
        return pd.to_numeric(numbers)
    except ValueError:
        words = cells[pd.to_numeric(numbers, errors="coerce").isna()].dropna()
        if 0 < len(words) <= cells.count() / 2:
            warn(
                f"factors.csv: the column {cells.name!r} is kept as text, because "
                f"{words.iloc[0]!r} (for {words.index[0]!r}) is not a plain number."
            )
        return cells
