"""What a table adds to a source's images: their factors, and their labels."""

import posixpath
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from stlkit.data.images import UNLABELLED, Images
from stlkit.data.numbers import NOT_KNOWN, as_numbers
from stlkit.data.sheets import check_size
from stlkit.data.tables import FileTable, read_table
from stlkit.errors import InputError, unknown
from stlkit.support.console import warn
from stlkit.support.storage import explained

TABLE_CHOICES = ("table", "files", "label", "groups")


@dataclass(frozen=True)
class Described:
    """A source, with the choices of `load_images` that concern its table."""

    source: Any
    table: Any = None
    files: str | None = None
    label: str | None = None
    groups: str | None = None

    def read_table(self, paths: list[str]) -> FileTable:
        file = Path(self.table).expanduser()
        with explained(f"read the table {file}", "Check its path."):
            check_size(file.name, size=file.stat().st_size)
            return read_table(file.name, file.read_bytes(), paths, self.files)

    def apply(self, images: Images, table: FileTable | None) -> Images:
        if table:
            images = _with_factors(images, table)
        elif self.files is not None:
            raise InputError(f"files={self.files!r} names a column. Pass table=, or --table.")
        if self.groups == "none":
            images = replace(images, groups=[""] * len(images))
        elif self.groups is not None:
            # The heading goes in front, so that no value is taken for the folder of a class.
            cells = column_of(images.factors, self.groups).astype("string")
            images = replace(images, groups=(f"{self.groups}/" + cells).fillna("").tolist())
        if self.label is None:
            return images
        if not table:
            own = column_of(images.factors, self.label)
            return _with_labels(images, own, own)
        # The classes come from all the rows, so that the splits agree on their numbers.
        column = column_of(pd.concat([table.cells, table.strays]), self.label)
        return _with_labels(images, column[: len(table.cells)].reindex(images.paths), column)


def described(source: Any, choices: dict[str, Any]) -> Any:
    """Takes the `TABLE_CHOICES` out of `choices`. A run keeps only the others."""
    taken = {name: choices.pop(name, None) for name in TABLE_CHOICES}
    given = {name: str(value) for name, value in taken.items() if value is not None}
    return Described(source, **given) if given else source


def warn_of_gaps(table: FileTable, paths: list[str]) -> None:
    if missing := _without_a_row(table, paths):
        warn(f"{missing} Their values are unknown.")


def require_rows(table: FileTable, paths: list[str]) -> None:
    if missing := _without_a_row(table, paths):
        raise InputError(f"{missing} Add them, with paths relative to the table's folder.")


def _without_a_row(table: FileTable, paths: list[str]) -> str | None:
    missing = [path for path in paths if path not in table.cells.index]
    if not missing:
        return None
    return (
        f"{table.name} has no row for {len(missing):,} of {len(paths):,} images, such as "
        f"{missing[0]!r}."
    )


def column_of(table: pd.DataFrame | None, name: str) -> pd.Series:
    """A column of labels, in which whole numbers stay whole beside blanks."""
    if table is None:
        raise InputError(f"The column {name!r} needs a table. Pass table=, or --table.")
    if name not in table:
        raise unknown("column", name, table.columns)
    column = table[name]
    is_doubtful = column.isin(NOT_KNOWN)
    known = column[~is_doubtful].dropna()
    if is_doubtful.any() and (known.empty or as_numbers(known, ".").isna().any()):
        raise InputError(
            f"The column {name!r} has {column[is_doubtful].iloc[0]!r}, which may be a name or "
            "mean unknown. Leave unknown cells blank, or choose another name."
        )
    return column.mask(is_doubtful).convert_dtypes()


def _with_factors(images: Images, table: FileTable) -> Images:
    factors = table.factors.reindex(images.paths).reset_index(drop=True)
    skipped = [each for each in images.skipped if posixpath.basename(each[0]) != table.name]
    return replace(images, factors=factors, decimal_mark=table.decimal_mark, skipped=skipped)


def _with_labels(images: Images, own: pd.Series, column: pd.Series) -> Images:
    """`own` has the cell of each image, and `column` those that name all the classes."""
    names = pd.Series(sorted(set(column.dropna())))
    if names.empty:
        raise InputError(f"The column {column.name!r} is blank. Fill in some, or choose another.")
    if (numbers := as_numbers(names, images.decimal_mark)).notna().all():
        names = names[numbers.argsort(kind="stable")]
    labels: Any = pd.Index(names).get_indexer(pd.Index(own))
    if (labels == UNLABELLED).all():
        return replace(images, labels=None, classes=[])
    return replace(images, labels=labels, classes=[str(name) for name in names])
