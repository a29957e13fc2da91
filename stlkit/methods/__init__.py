"""One file per method, and one line each in this table."""

from stlkit.methods.base import Method
from stlkit.methods.simclr import SimCLR
from stlkit.methods.stl import STL

METHODS: dict[str, type[Method]] = {
    "simclr": SimCLR,
    "stl": STL,
}
