"""A record is one measured result, with all that is needed to repeat it, as a JSON file."""

import json
import os
from pathlib import Path
from typing import Any

from stlkit.errors import InputError
from stlkit.storage import RESULTS, check_format

FORMAT = 1


def read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
        check_format(record["format"], FORMAT, path)
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError):
        raise InputError(f"{path} is not a record of stlkit. Move it out of that folder.") from None
    return record


def records_in(folder: Path) -> list[dict[str, Any]]:
    return [read_record(path) for path in sorted(folder.glob("*.json"))]


def load_records(
    experiment: str, folder: str | os.PathLike[str] | None = None
) -> list[dict[str, Any]]:
    """The records of an experiment, in the order of their file names.

    Args:
        experiment: A name that ``stlkit reproduce`` takes, such as ``"stl-fig1"``. The models
            behind each paper's tables are shared among them, and are all under ``"stl"`` and
            ``"abcd"``.
        folder: The ``--out`` folder of that command. By default, the records that ship.
    """
    home = Path(folder) if folder else RESULTS / "records"
    found = [record for record in records_in(home) if record["experiment"] == experiment]
    if not found:
        table = {"abcd": "abcd-3", "stl": "stl-11"}.get(experiment, experiment)
        command = f"stlkit reproduce {table}"
        raise InputError(f"{home} has no record of {experiment!r}. `{command}` writes them.")
    return found
