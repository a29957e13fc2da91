"""Self-supervised transformation learning, as an executable book."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import lazy_loader

__version__ = "0.1.0"

# The names in __init__.pyi resolve on first use, so that `stlkit --help` does not wait for torch.
_resolve, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name.isidentifier() and not name.startswith("_") and find_spec(f"stlkit.{name}"):
        return import_module(f"stlkit.{name}")
    return _resolve(name)
