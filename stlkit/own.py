"""How a run refers to a reader's own function, network or method."""

from typing import Any


class Own(str):
    """A name that carries the object it stands for.

    A file gets the name alone. So no code is ever stored, and whoever loads the run has to
    supply the object again.
    """

    value: Any

    def __new__(cls, name: str, value: Any) -> "Own":
        own = super().__new__(cls, name)
        own.value = value
        return own

    def __reduce__(self) -> Any:
        return str, (str(self),)
