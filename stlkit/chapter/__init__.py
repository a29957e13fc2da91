"""What the notebooks share: their opening, the runs that they train, and those they are given."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stlkit.chapter.first_cell import set_up
    from stlkit.chapter.given import GivenRun, find_run, note_source
    from stlkit.chapter.parameters import begin
    from stlkit.chapter.training import announce, run_folder
    from stlkit.support.devices import choose_device

# Names resolve on first use, because `set_up` must run before torch is imported.
_HOMES = {
    "set_up": "stlkit.chapter.first_cell",
    "begin": "stlkit.chapter.parameters",
    "choose_device": "stlkit.support.devices",
    "run_folder": "stlkit.chapter.training",
    "announce": "stlkit.chapter.training",
    "note_source": "stlkit.chapter.given",
    "find_run": "stlkit.chapter.given",
    "GivenRun": "stlkit.chapter.given",
}
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'stlkit.chapter' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
