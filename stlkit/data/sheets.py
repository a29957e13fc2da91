"""The cells of a CSV file or a workbook, as the text that was typed."""

import csv
import io
import re
import unicodedata
import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import chardetng_py
import webencodings

from stlkit.errors import InputError

MAX_TABLE_BYTES = 100 * 2**20
MAX_TABLE_CELLS = 10_000_000

_DELIMITERS = "\t;|,"  # the comma comes last, since the others' tables have it in their numbers
_FORMULA_START = r"[=+\-@\t\r']"
_SAVE_AGAIN = "Save it again, as CSV in UTF-8."


class Sheet(NamedTuple):
    rows: dict[int, list[str]]  # by the number of their line; blank ones are left out
    delimiter: str


def readings_of(name: str, content: bytes) -> Iterator[Sheet]:
    """Each sheet of a workbook; or a text, split at each delimiter that it may have."""
    if name.lower().endswith((".xlsx", ".xlsm")):
        for sheet in _worksheets(name, content):
            yield Sheet(_worksheet_rows(name, sheet), ",")
        return
    lines = max(map(content.count, b"\r\n"))
    check_size(name, cells=lines + max(map(content.count, _DELIMITERS.encode())))
    text = as_it_looks(_decoded(name, content))
    for delimiter in _DELIMITERS:
        if delimiter in text or delimiter == ",":
            yield Sheet(_text_rows(name, text, delimiter), delimiter)


def check_size(name: str, size: int = 0, cells: int = 0) -> None:
    if size > MAX_TABLE_BYTES or cells > MAX_TABLE_CELLS:
        raise InputError(
            f"{name} is past the limit for a table, which is {MAX_TABLE_CELLS:,} cells and "
            f"{MAX_TABLE_BYTES // 2**20} MiB, unpacked. Save only the rows and columns that you "
            "need, as CSV."
        )


def as_it_looks(text: str) -> str:
    """One spelling for accents and for spaces, or a name could count as two domains."""
    return re.sub(r"[^\S \t\r\n]", " ", unicodedata.normalize("NFC", text))


def escaped(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from reading the cell as a formula."""
    is_negative_number = re.fullmatch(r"-[\d.,]*\d", cell)
    return f"'{cell}" if re.match(_FORMULA_START, cell) and not is_negative_number else cell


def _unescaped(cell: str) -> str:
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and re.match(_FORMULA_START, cell[1:]) else cell


def _decoded(name: str, content: bytes) -> str:
    """As Firefox reads a text file. Its detector's binding has Python's name for Thai."""
    encoding = chardetng_py.detect(content, allow_utf8=True).replace("cp874", "windows-874")
    try:
        return webencodings.decode(content, encoding, errors="strict")[0]
    except UnicodeError:
        raise InputError(f"{name} is damaged, or is no text. {_SAVE_AGAIN}") from None


def _text_rows(name: str, text: str, delimiter: str) -> dict[int, list[str]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = {}
    try:
        for row in reader:
            if any(cells := [_unescaped(cell) for cell in row]):
                rows[reader.line_num] = cells
    except csv.Error as error:
        raise InputError(f"{name}, line {reader.line_num}: {error}. {_SAVE_AGAIN}") from None
    return rows


def _worksheet_rows(name: str, sheet: Any) -> dict[int, list[str]]:
    # `iter_rows` would make a cell for every empty place, as far as anything is formatted.
    texts = {place: _as_typed(cell.value) for place, cell in sheet._cells.items()}
    cells = {place: text for place, text in texts.items() if text}
    for merged in sheet.merged_cells.ranges:  # such a value holds for all of its rows
        if text := cells.get((merged.min_row, merged.min_col)):
            cells.update(dict.fromkeys(merged.left, text))
    lines = sorted({line for line, _ in cells})
    columns = sorted({column for _, column in cells})
    check_size(name, cells=len(lines) * len(columns))
    return {line: [cells.get((line, column), "") for column in columns] for line in lines}


def _worksheets(name: str, content: bytes) -> list[Any]:
    import openpyxl

    try:
        entries = zipfile.ZipFile(io.BytesIO(content)).infolist()
        check_size(name, size=sum(entry.file_size for entry in entries))
        return openpyxl.load_workbook(io.BytesIO(content), data_only=True).worksheets
    except InputError:
        raise
    except Exception as error:  # the parser raises all kinds on damaged input
        raise InputError(f"{name} is no workbook: {error}. {_SAVE_AGAIN}") from None


def _as_typed(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # as many digits as a spreadsheet shows
    return "" if value is None else _unescaped(as_it_looks(str(value)))
