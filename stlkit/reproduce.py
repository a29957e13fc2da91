"""The released path of `stlkit.book.experiments`."""

from stlkit.book.experiments import reproduce

__all__ = ["reproduce"]
