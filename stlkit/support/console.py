"""Notes, warnings and progress bars that read well in a terminal and in a notebook."""

import os
import sys
import warnings
from pathlib import Path
from typing import Any

from tqdm import tqdm


def _is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def note(message: str) -> None:
    """Print a line without breaking a running progress bar."""
    if _is_first_process():
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"  # a log file may be narrower
        tqdm.write(message.encode(encoding, "backslashreplace").decode(encoding))
        sys.stdout.flush()


def warn(message: str) -> None:
    """Warn once per job, and attribute it to the caller's line rather than to stlkit's."""
    package = str(Path(__file__).parents[1])
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package + os.sep):
        frame, level = frame.f_back, level + 1
    if _is_first_process():
        warnings.warn(message, stacklevel=level)


def progress_bar(show: bool = True, **options: Any) -> tqdm:
    """A text bar: the widget form would stay frozen at 0% in the published book."""
    stream = sys.stdout if type(sys.stdout).__module__.startswith("ipykernel") else sys.stderr
    return tqdm(
        file=stream,
        position=0,  # a bar within a bar would write cursor codes into logs and notebooks
        disable=not (show and _is_first_process()),
        mininterval=0.2 if stream.isatty() else 2,
        bar_format="{desc} {percentage:3.0f}%|{bar:12}| {n_fmt}/{total_fmt}, "
        "{elapsed} gone, {remaining} left{postfix}",
        **options,
    )


def counted(count: int, noun: str) -> str:
    """Such as "1 image" and "2,000 classes"."""
    ending = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{ending}"


def duration(seconds: float) -> str:
    """A length of time in the unit that suits it."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
