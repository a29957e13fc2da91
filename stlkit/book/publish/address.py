"""The repository's address. `_config.yml` holds it, and each notebook's first cell a copy."""

import json
import re
from pathlib import Path

from stlkit.console import note
from stlkit.errors import InputError
from stlkit.storage import atomic_write

_SETTING = re.compile(r'^(repository:\n  url: )"([^"\n]*)"', re.MULTILINE)
_COPY = re.compile(r'("repository = )\\"([^"\n]*)\\"')  # a line of a notebook's JSON
_ADDRESS = re.compile(r"(https|file)://[\w./~:@%+-]+")


def read_address(root: Path) -> str:
    """The address, or "" if none is set. Every notebook must agree with it."""
    setting = _SETTING.search((root / "_config.yml").read_text(encoding="utf-8"))
    address = setting[2] if setting else ""
    for path in sorted((root / "notebooks").glob("*.ipynb")):
        if any(copy != address for _, copy in _COPY.findall(path.read_text(encoding="utf-8"))):
            raise InputError(
                f"{path} installs from another address than _config.yml names. "
                f"Run: stlkit link {json.dumps(address)}"
            )
    return address


def write_address(root: Path, address: str) -> None:
    address = address.rstrip("/").removesuffix(".git")
    if address and not _ADDRESS.fullmatch(address):
        raise InputError(
            f"Give the repository's https:// address, or '' for none; got {address!r}."
        )
    config = root / "_config.yml"
    if not config.exists() or not _SETTING.search(text := config.read_text(encoding="utf-8")):
        raise InputError(
            f"{config.resolve()} is missing, or has no repository: url. Run this in the book's "
            "top folder."
        )
    changed = {config: _SETTING.sub(rf'\1"{address}"', text)}
    for path in sorted((root / "notebooks").glob("*.ipynb")):
        changed[path] = _COPY.sub(rf'\1\\"{address}\\"', path.read_text(encoding="utf-8"))
    for path, content in changed.items():
        with atomic_write(path) as file:
            file.write(content.encode())
    source = address or "an uploaded wheel"
    note(f"On Colab, the {len(changed) - 1} notebooks now install stlkit from {source}.")
