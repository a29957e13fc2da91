"""The released path of `stlkit.book.chapter`."""

from stlkit.book.chapter import begin, run_folder, set_up

__all__ = ["begin", "run_folder", "set_up"]
