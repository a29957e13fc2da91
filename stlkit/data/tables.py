"""Which row of a table describes which file. A table is matched against a whole source."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import pandas as pd

from stlkit.data.numbers import decimal_mark_of, unless_changed
from stlkit.data.sheets import Sheet, as_it_looks, check_size, readings_of
from stlkit.errors import InputError


@dataclass(frozen=True)
class FileTable:
    name: str
    cells: pd.DataFrame  # text, or missing where blank; the index has the paths of the files
    strays: pd.DataFrame  # the rows that fit no file; the index has what they name
    decimal_mark: str

    @cached_property
    def factors(self) -> pd.DataFrame:
        """The cells, with numbers in those columns where that changes nothing."""
        columns = {name: unless_changed(self.cells[name], self.decimal_mark) for name in self.cells}
        return pd.DataFrame(columns, self.cells.index)


class FileNames:
    """A cell may give any end of a path, with or without the file's ending, or a longer path."""

    def __init__(self, paths: list[str]) -> None:
        self.example = paths[0]
        self.whole = {_normal(path): path for path in paths}
        self.endings = tuple({posixpath.splitext(path)[1].lower() for path in paths} - {""})
        self.depth = 1 + max(path.count("/") for path in self.whole)
        self.by_end = defaultdict(list)
        for normal, path in self.whole.items():
            for end in {*self._ends(normal), *self._ends(posixpath.splitext(normal)[0])}:
                self.by_end[end].append(path)

    def fitting(self, cell: str) -> list[str]:
        name = _normal(cell)
        if name not in self.by_end:
            name = name.removesuffix(".0")  # beside a blank, pandas writes 7 as 7.0
        if name in self.by_end and name not in self.whole:
            return self.by_end[name]
        return next(([self.whole[end]] for end in self._ends(name) if end in self.whole), [])

    def has_ending(self, cell: str) -> bool:
        return cell.lower().endswith(self.endings)

    def _ends(self, path: str) -> Iterator[str]:
        """The longest comes first, and has as many parts as the deepest file."""
        parts = path.rsplit("/", self.depth)[-self.depth :]
        return ("/".join(parts[start:]) for start in range(len(parts)))


def _normal(path: str) -> str:
    return as_it_looks(posixpath.normpath(path.replace("\\", "/"))).strip()


def read_table(name: str, content: bytes, paths: list[str], files: str | None = None) -> FileTable:
    """`paths` are all the files of the source, and `files` heads the column that names them."""
    names = FileNames(paths)
    beginning: list[list[str]] = []
    for sheet in readings_of(name, content):
        place = _place_of(files, sheet) if files else _place_of_the_names(name, sheet, names)
        if place:
            return _matched(name, sheet, *place, names)
        first_rows = islice(sheet.rows.values(), 4)
        beginning = beginning or [[cell[:80] for cell in row[:8]] for row in first_rows]
    wanted = f"column {files!r}" if files else "headed column that names the files"
    raise InputError(
        f"{name} has no {wanted}. It begins {beginning}, and the files have names such as "
        f"{names.example!r}. It needs a row of headings, and then a row for each image, with the "
        "file's name and its values."
    )


def _place_of(heading: str, sheet: Sheet) -> tuple[int, int] | None:
    """The line and the column of a heading."""
    for line, row in sheet.rows.items():
        headings = [cell.lower() for cell in row]
        if heading.lower() in headings and sum(map(bool, row)) > 1:
            return line, headings.index(heading.lower())
    return None


def _place_of_the_names(name: str, sheet: Sheet, names: FileNames) -> tuple[int, int] | None:
    """The line of the headings, and the one column that could name the files."""
    fitting = _fitting_cells(sheet.rows.values(), names)
    if not fitting:
        return None
    fullest = max(fitting, key=lambda column: len(fitting[column]))
    line = _line_of_headings(sheet, fullest, fitting[fullest], names)
    if line is None:
        return None
    headings = dict(enumerate(sheet.rows[line]))
    # A few grades fit 0.png to 9.png, but a column with a heading names far more files.
    most = max((len(fitting[column]) for column in fitting if headings.get(column)), default=0)
    columns = [column for column in sorted(fitting) if 2 * len(fitting[column]) >= most]
    if len(columns) > 1:
        listed = [headings.get(column) or "one without a heading" for column in columns]
        raise InputError(
            f"Several columns of {name} could name the files: {', '.join(listed)}. Choose one by "
            "its heading, with files= or --files."
        )
    return line, columns[0]


def _fitting_cells(rows: Iterable[list[str]], names: FileNames) -> dict[int, set[str]]:
    """By column. Where there are names with endings, bare ones such as 7 do not count."""
    columns = defaultdict(set)
    for row in rows:
        for column, cell in enumerate(row):
            if cell and len(row) > 1:
                columns[column].add(cell)
    for counts in (names.has_ending, bool):
        found = {n: set(filter(names.fitting, filter(counts, columns[n]))) for n in columns}
        if any(found.values()):
            return {column: cells for column, cells in found.items() if cells}
    return {}


def _line_of_headings(sheet: Sheet, column: int, fitting: set[str], names: FileNames) -> int | None:
    """The fullest row above the files' names. Of two, it is the lower, since titles come first."""
    are_bare = not any(map(names.has_ending, fitting))
    filled = {}
    for line, row in sheet.rows.items():
        if len(row) <= max(1, column):
            continue
        if row[column] in fitting:
            break
        # The first rows may be those of files that the source lacks.
        is_a_name = names.has_ending(row[column]) or (are_bare and re.search(r"\d", row[column]))
        if not is_a_name:
            filled[line] = sum(map(bool, row))
    return max(reversed(filled), key=filled.__getitem__, default=None)


def _matched(name: str, sheet: Sheet, first_line: int, files: int, names: FileNames) -> FileTable:
    header = sheet.rows[first_line]
    columns = [column for column, heading in enumerate(header) if heading and column != files]
    headings = [header[column] for column in columns]
    if len(set(headings)) < len(headings):
        raise InputError(f"{name} repeats a column name: {headings}. Give each its own.")
    check_size(name, cells=len(sheet.rows) * len(header))

    by_file: dict[str, list[str | None]] = {}
    strays: dict[str, list[str | None]] = {}
    for line, row in _body(name, sheet, first_line):
        cell, values = row[files], [row[column] or None for column in columns]
        fitting = names.fitting(cell)
        if len(fitting) > 1:
            raise InputError(
                f"{name}, line {line}: {cell!r} fits both {fitting[0]!r} and {fitting[1]!r}. Give "
                "each file with its folder and its ending, or load only the folder that is meant."
            )
        if cell and not fitting:
            strays[cell] = values
        elif fitting and by_file.setdefault(fitting[0], values) != values:
            raise InputError(
                f"{name}, line {line}: {cell!r} already has other values. Keep one row per image."
            )
    if not by_file:
        raise InputError(
            f"No cell of the column {header[files]!r} of {name} names a file. It begins with "
            f"{next(iter(strays), '')!r}, and the files have names such as {names.example!r}."
        )
    texts = {text for values in by_file.values() for text in values if text}
    return FileTable(
        name,
        pd.DataFrame(by_file.values(), list(by_file), headings),
        pd.DataFrame(strays.values(), list(strays), headings),
        decimal_mark_of(texts, sheet.delimiter),
    )


def _body(name: str, sheet: Sheet, first_line: int) -> Iterator[tuple[int, list[str]]]:
    """The rows below the headings, each with a cell for every column."""
    header = sheet.rows[first_line]
    for line, row in sheet.rows.items():
        if line <= first_line or row == header:
            continue
        if any(row[len(header) :]):
            raise InputError(
                f"{name}, line {line}: {len(row)} values for {len(header)} columns. "
                f"Put quotes around values that contain {sheet.delimiter!r}."
            )
        yield line, row + [""] * (len(header) - len(row))
