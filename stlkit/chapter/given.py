"""A run that a notebook is given, and its images, read as that run read them."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stlkit.chapter.colab import on_colab, on_drive
from stlkit.data import Images, Task, load_task
from stlkit.data.catalogue import locate
from stlkit.data.described import TABLE_CHOICES, described
from stlkit.data.pictures import CHOICES
from stlkit.errors import InputError
from stlkit.evaluation.held_out import seen_by, shared_parts, unseen
from stlkit.support.console import note
from stlkit.support.storage import SHIPPED_WEIGHTS, atomic_write, check_format
from stlkit.training import Run, load_run
from stlkit.widgets.choosing import open_photographs

_NOTE = "source.json"
_FORMAT = 2  # version 1 had no table
_NOT_HELD_OUT = "Take care: the run may have been trained on these images, which flatters it."


@dataclass(frozen=True)
class GivenRun:
    """What `find_run` returns.

    Attributes:
        run: The run.
        source: The name or path of the images to examine it on.
        choices: The keywords of `load_images` that read those images as the run read its own.
    """

    run: Run
    source: str
    choices: dict[str, Any]

    def parts(self) -> tuple[Images, Images]:
        """Images to fit on, and images that the run was not trained on.

        If there are none of the latter, it says so and gives the usual held-out part.
        """
        source = described(self.source, dict(self.choices))
        (parts,) = shared_parts([self.run], [self.run.reading], source)
        if not parts.is_held_out:
            note(_NOT_HELD_OUT)
        return parts.fitted, parts.scored

    def task(self) -> Task:
        """What `load_task` gives, without the test images that the run was trained on."""
        task = load_task(self.source, self.run.settings.size, **self.choices)
        return replace(task, test=unseen(self.run, task.test, task.train))

    def photographs(self) -> Images:
        """Images to look at: one file, a source's test or validation split, or else all of it.

        Those that the run was trained on are left out. If none would remain, it says so instead.
        """
        images = open_photographs(self.source, self.run.settings.size, **self.choices)
        seen = seen_by(self.run, images)
        if seen is None or seen.all():
            note(_NOT_HELD_OUT)
            return images
        return images[~seen]


def note_source(folder: str | Path, data: str, **choices: Any) -> None:
    """Keep beside a run where its images are, so that `find_run` finds them.

    Args:
        folder: The run's folder.
        data: The name or path of its images.
        **choices: The keywords of `load_images` with which they were read. Only those
            that concern a table are written, because the run itself keeps the others.
    """
    noted = {"format": _FORMAT, "source": _from_anywhere(data)}
    for name in TABLE_CHOICES:
        if choices.get(name) is not None:
            noted[name] = str(choices[name])
    if "table" in noted:
        noted["table"] = str(Path(choices["table"]).expanduser().absolute())
    with atomic_write(Path(folder).expanduser() / _NOTE) as file:
        file.write(json.dumps(noted).encode())


def find_run(run: str, data: str = "") -> GivenRun:
    """Open the run that a chapter's parameters name, and find images for it.

    Args:
        run: The name of shipped weights, or a run's folder. On Colab, that may be on Drive.
        data: The name or path of the images. By default they are the run's own, and for shipped
            weights embedded ones. The run's table applies only to its own images.
    """
    if (SHIPPED_WEIGHTS / f"{run}.safetensors").exists():
        opened = load_run(run)
        noted = {"source": "toy_trucks" if opened.model.needs_domains else "photos"}
    else:
        folder = Path(run).expanduser()
        if on_colab() and not folder.exists():
            folder = on_drive(run)
        opened = load_run(folder)
        noted = _read_note(folder / _NOTE)

    source = data or noted.get("source") or _set_named_by(opened)
    choices = {name: getattr(opened.reading, name) for name in CHOICES}
    choices["levels"] = opened.reading.shown  # also where the run found them by itself
    if noted and Path(_from_anywhere(source)).resolve() == Path(noted["source"]).resolve():
        choices |= {name: noted.get(name) for name in TABLE_CHOICES}
    return GivenRun(opened, source, choices)


def _read_note(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    noted = json.loads(path.read_bytes())
    check_format(noted["format"], _FORMAT, path)
    return noted


def _from_anywhere(data: str) -> str:
    """A set's name, or a path that does not depend on the working folder."""
    found = locate(data)
    return found if isinstance(found, str) else str(found.absolute())


def _set_named_by(run: Run) -> str:
    name = run.data.name
    try:
        locate(name)
    except InputError:
        raise InputError(f"This run was trained on {name}. Set data to those images.") from None
    return name
