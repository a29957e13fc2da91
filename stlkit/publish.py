"""The released path of `stlkit.book.publish`."""

from stlkit.book.publish import build_book

__all__ = ["build_book"]
