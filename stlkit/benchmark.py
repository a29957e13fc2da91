"""The released path of `stlkit.book.benchmark`."""

from stlkit.book.benchmark import reproduce_speed

__all__ = ["reproduce_speed"]
