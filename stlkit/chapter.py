"""The opening of every notebook: its first cell, its parameters, and the names of its runs."""

import ast
import hashlib
import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stlkit.console import duration
from stlkit.data.catalogue import locate
from stlkit.errors import InputError, unknown
from stlkit.settings import MANNER, PROFILES
from stlkit.storage import SHIPPED_WEIGHTS, atomic_write, check_format

# After each operation, a thread spins while it waits for the next: by default for many
# milliseconds. On a shared core it then takes the time of the very thread that it waits for.
SHORT_WAITS = {
    "GOMP_SPINCOUNT": "5000",  # GNU OpenMP, in turns of its loop
    "KMP_BLOCKTIME": "1",  # Intel's and LLVM's OpenMP, in milliseconds
    "OPENBLAS_THREAD_TIMEOUT": "18",  # as a power of two of clock cycles
}


def share_cores() -> None:
    """The libraries read these when they load, so call this before importing torch.

    The number of threads stays, and with it every result.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        for name, value in SHORT_WAITS.items():
            os.environ.setdefault(name, value)


CONTENT = Path("/content")


def on_colab() -> bool:
    return "google.colab" in sys.modules


def _drive_home() -> Path:
    return CONTENT / "drive" / "MyDrive" / "stlkit"


def work_on_drive() -> None:
    """Keep runs, downloaded archives and the wheel on Drive. Unpacked data stays on the runtime."""
    home = _drive_home()
    if not home.parent.is_dir():
        raise InputError(f"Google Drive is not mounted at {home.parent}. Run the first cell again.")
    home.mkdir(exist_ok=True)
    for wheel in CONTENT.glob("stlkit-*-any.whl"):
        shutil.copyfile(wheel, home / wheel.name)
    os.environ.setdefault("STLKIT_DOWNLOADS", str(home / "downloads"))
    os.chdir(home)
    print(f"Runs and downloads are kept in {home}.")


def say_if_there_is_no_gpu() -> None:
    import torch

    if not torch.cuda.is_available():
        print(
            "This runtime has no GPU. The profiles 'smoke', 'quick' and 'cpu' work without one. "
            "For 'colab' or 'paper', choose Runtime > Change runtime type > T4 GPU."
        )


if TYPE_CHECKING:
    from stlkit.data import Images
    from stlkit.training import Run

__all__ = ["begin", "run_folder", "set_up"]

_INJECTED = "# Parameters"  # the first line of the cell that papermill adds
_KINDS = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    list: "a list",
    dict: "a JSON object",
}


def set_up(keep_on_drive: bool = False) -> None:
    """What a notebook's first cell does, before it imports torch.

    It keeps idle threads from holding on to a shared core. On Colab it also says if there is no
    GPU, and with `keep_on_drive` works in ``MyDrive/stlkit``.
    """
    share_cores()
    if on_colab():
        if keep_on_drive:
            work_on_drive()
        say_if_there_is_no_gpu()


def begin(namespace: dict[str, Any], **kinds: type) -> None:
    """Check and convert a notebook's parameters in place, and set the style of its figures.

    papermill only warns about a misspelt parameter, and passes lists, and with ``-r`` numbers
    too, as text. Here the first is an error and the second is converted.

    Args:
        namespace: The notebook's ``globals()``.
        **kinds: The type of each parameter besides ``profile`` and ``seed``.
    """
    from stlkit.devices import choose_device
    from stlkit.plots import use_style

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


def run_folder(
    method: str, data: "str | Images", profile: str, seed: int, overrides: dict[str, Any]
) -> str:
    """A folder name that differs whenever the run would, so that a sweep needs no care.

    `data` is the training images, or only their name. Images from files add a hash of their
    pixels to the name, so that a changed folder, or another of the same name, gets a new run.
    """
    if not isinstance(data, str):
        from stlkit.data.images import summarise

        data = f"{data.name}-{summarise(data).hash[:6]}" if data.paths else data.name
    if own := sorted(overrides.keys() & {"profile", "seed", "out", "callback"}):
        raise InputError(f"The notebook sets {own} itself. Take them out of overrides.")
    chain = overrides.get("transformations")
    if isinstance(chain, list | tuple) and any(map(callable, chain)):
        from stlkit.training.own_code import Digests

        chain = [Digests({"link": link}).compiled if callable(link) else link for link in chain]
        overrides = overrides | {"transformations": chain}
    changes = sorted(item for item in overrides.items() if item[0] not in MANNER)
    suffix = "-" + hashlib.sha256(repr(changes).encode()).hexdigest()[:6] if changes else ""
    return f"{method}-{profile}-{data}-seed{seed}{suffix}"


def announce(*runs: dict[str, Any]) -> None:
    """Say how long all these runs will take. Each is the keywords of a call of `train`."""
    from stlkit.training.trainer import seconds_left

    if long := [run for run in runs if run["profile"] not in ("smoke", "quick")]:
        total = duration(sum(seconds_left(**run) for run in long))
        print(f"The training that is left in this chapter will take about {total}.")


_SOURCE, _SOURCE_FORMAT = "source.json", 1


def note_source(folder: str | Path, data: str) -> None:
    """Keep the name or path of a run's images beside it, for `open_run`."""
    found = locate(data)
    source = found if isinstance(found, str) else str(found.absolute())
    with atomic_write(Path(folder).expanduser() / _SOURCE) as file:
        file.write(json.dumps({"format": _SOURCE_FORMAT, "source": source}).encode())


def open_run(run: str, data: str) -> tuple["Run", str]:
    """A run, and `data` or else the run's own source. On Colab, the run may be on Drive."""
    from stlkit.training import load_run

    folder = Path(run).expanduser()
    is_shipped = (SHIPPED_WEIGHTS / f"{run}.safetensors").exists()
    if on_colab() and not (is_shipped or folder.exists()):
        sys.modules["google.colab"].drive.mount(str(CONTENT / "drive"))
        os.environ.setdefault("STLKIT_DOWNLOADS", str(_drive_home() / "downloads"))
        folder = _drive_home() / run
    opened = load_run(run if is_shipped else folder)
    if data or is_shipped:
        return opened, data or ("toy_trucks" if opened.model.needs_domains else "photos")
    if (folder / _SOURCE).is_file():
        noted = json.loads((folder / _SOURCE).read_bytes())
        check_format(noted["format"], _SOURCE_FORMAT, folder / _SOURCE)
        return opened, noted["source"]
    try:
        locate(opened.data.name)
    except InputError:
        name = opened.data.name
        raise InputError(f"This run was trained on {name}. Set data to those images.") from None
    return opened, opened.data.name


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
