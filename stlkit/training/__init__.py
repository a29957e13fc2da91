"""One loop for all methods, and the runs that it leaves."""

from stlkit.training.run import Run
from stlkit.training.stored import load_run
from stlkit.training.trainer import train

__all__ = ["Run", "load_run", "train"]
