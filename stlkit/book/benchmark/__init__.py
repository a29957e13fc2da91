"""The cost benchmark: stlkit against a plain pipeline and against lightly."""

from stlkit.book.benchmark.suite import reproduce_speed

__all__ = ["reproduce_speed"]
