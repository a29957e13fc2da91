"""A notebook's parameters, as they arrive from its cell, from papermill or from the shell."""

import ast
import json
from contextlib import suppress
from typing import Any

from stlkit.errors import InputError, unknown
from stlkit.support.settings import PROFILES

_INJECTED = "# Parameters"  # the first line of the cell that papermill adds
_KINDS = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    list: "a list",
    dict: "a JSON object",
}


def begin(namespace: dict[str, Any], **kinds: type) -> None:
    """Check and convert a notebook's parameters in place, and set the style of its figures.

    papermill only warns about a misspelt parameter, and passes lists, and with ``-r`` numbers
    too, as text. Here the first is an error and the second is converted.

    Args:
        namespace: The notebook's ``globals()``.
        **kinds: The type of each parameter besides ``profile`` and ``seed``.
    """
    from stlkit.plots import use_style
    from stlkit.support.devices import choose_device

    kinds = {"profile": str, "seed": int} | kinds
    for cell in namespace.get("In", ()):
        if cell.splitlines()[:1] == [_INJECTED]:
            for name in assignments(cell).keys() - kinds.keys():
                raise unknown("parameter", name, kinds)
    for name, kind in kinds.items():
        namespace[name] = _converted(name, namespace[name], kind)
    if namespace["profile"] not in PROFILES:
        raise unknown("profile", namespace["profile"], PROFILES)
    use_style()
    print(f"Running at profile {namespace['profile']!r} with seed {namespace['seed']}.")
    if namespace["profile"] in ("colab", "paper") and choose_device().type == "cpu":
        print("This profile is meant for a GPU, and there is none. Training would take days.")


def assignments(cell: str) -> dict[str, Any]:
    """The names that a cell of plain assignments sets, with their values where literal."""
    values = {}
    for statement in ast.parse(cell).body:
        if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
            try:
                value = ast.literal_eval(statement.value)
            except ValueError:
                value = None
            values[statement.targets[0].id] = value
    return values


def parse_value(text: str) -> Any:
    """What `text` means in JSON or in Python, or else the text itself."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError):
            return parse(text)
    return text


def _converted(name: str, given: Any, kind: type) -> Any:
    if kind is str:
        return "" if given is None else str(given)
    value = parse_value(given) if isinstance(given, str) else given
    is_number = type(value) in (int, float)
    if kind is list and (is_number or isinstance(value, tuple)):
        return [value] if is_number else list(value)
    if is_number and (kind is float or (kind is int and float(value).is_integer())):
        return kind(value)
    if type(value) is not kind:
        raise InputError(f"The parameter {name} must be {_KINDS.get(kind, kind)}; got {given!r}.")
    return value
