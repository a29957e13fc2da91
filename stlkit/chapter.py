"""What every chapter calls first, and the names of its runs."""

from stlkit.book.chapter import begin, run_folder, set_up

__all__ = ["begin", "run_folder", "set_up"]
