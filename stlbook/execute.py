"""Executing a notebook, unless nothing that it depends on has changed."""

import hashlib
import json
import os
import re
import time
from pathlib import Path
from typing import Any

import nbformat
import papermill
from joblib import Parallel, cpu_count, delayed, parallel_config
from nbclient.exceptions import DeadKernelError

from stlkit.chapter.parameters import assignments
from stlkit.data.catalogue import locate
from stlkit.errors import InputError, TrainingError
from stlkit.support.console import duration, note
from stlkit.support.storage import atomic_write

PACKAGES = [Path(__file__).parents[1] / name for name in ("stlkit", "stlbook")]
_MOST_AT_ONCE = 4  # each has a kernel with PyTorch and its own images in memory
_WIDGET = "application/vnd.jupyter.widget-view+json"


def read_notebook(path: Path) -> Any:
    try:
        return nbformat.read(path, as_version=4)
    except ValueError as error:
        raise InputError(f"{path} is not a valid notebook: {error}") from None


def declared_parameters(path: Path) -> dict[str, Any]:
    cells = [c for c in read_notebook(path).cells if "parameters" in c.metadata.get("tags", ())]
    if len(cells) != 1:
        raise InputError(f"{path} needs one cell tagged 'parameters'; it has {len(cells)}.")
    return assignments(cells[0].source)


def with_solutions(path: Path) -> Any:
    """The notebook, and after it a cell for the code of each folded solution."""
    notebook = read_notebook(path)
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    for solution in re.findall(r"<details>(?!\s*<summary>Hint).*?</details>", prose, re.DOTALL):
        for code in re.findall(r"```python\n(.*?)```", solution, re.DOTALL):
            notebook.cells.append(nbformat.v4.new_code_cell(code, metadata={"tags": ["solution"]}))
    return notebook


def _files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    walked = [path]
    for folder in walked:  # follows links as the loader does, but not in circles
        if folder.is_dir() and folder.resolve() not in (up.resolve() for up in folder.parents):
            walked += sorted(child for child in folder.iterdir() if child.name != "__pycache__")
    return [file for file in walked if file.is_file()]


def package_hash() -> str:
    """Of the code, the records and the weights."""
    digest = hashlib.sha256()
    for package in PACKAGES:
        for file in _files(package):
            digest.update(file.relative_to(package).as_posix().encode() + file.read_bytes())
    return digest.hexdigest()


def _input_paths(parameters: dict[str, Any]) -> dict[str, Path]:
    """The images, run and records that the parameters point to, where these are on disk."""
    data = str(parameters.get("data") or "")
    paths = {}
    if data and isinstance(found := locate(data), Path):
        paths["data"] = found.absolute()
    for name in ("run", "abcd", "records"):
        if parameters.get(name) and (path := Path(str(parameters[name])).expanduser()).exists():
            paths[name] = path.absolute()
    return paths


def execute(
    source: Path, build: Path, given: dict[str, Any], package: str, solutions: bool = False
) -> Path:
    """The executed copy of `source`. It gets those of the `given` parameters that it declares."""
    defaults = declared_parameters(source)
    parameters = {name: value for name, value in given.items() if name in defaults}
    inputs = _input_paths(defaults | parameters)
    parameters |= {name: str(path) for name, path in inputs.items()}
    for name in ("out", "records"):  # or they would land in the scratch folder
        if folder := (defaults | parameters).get(name):
            parameters[name] = str(Path(str(folder)).expanduser().absolute())
    stamps = [
        (str(file), file.stat().st_size, file.stat().st_mtime_ns)
        for path in inputs.values()
        for file in _files(path.resolve())
    ]
    facts = json.dumps([package, parameters, stamps, solutions], sort_keys=True).encode()
    key = hashlib.sha256(facts + source.read_bytes()).hexdigest()[:16]

    # A folder per key: an interrupted run resumes there, and changed code never meets an old run.
    # None is ever deleted, since it may hold hours of training.
    home = build / "executed" / source.stem
    executed, attempt = home / key / source.name, home / key / "unfinished.ipynb"
    if executed.exists():
        note(f"{source.name}: unchanged")
        return executed
    executed.parent.mkdir(parents=True, exist_ok=True)
    start = time.monotonic()
    try:
        papermill.execute_notebook(
            with_solutions(source) if solutions else source.absolute(),
            attempt.absolute(),
            parameters,
            kernel_name="python3",
            cwd=executed.parent,
            progress_bar=False,
            store_widget_state=False,
            request_save_on_cell_execute=False,
            extra_arguments=["--IPKernelApp.log_level=CRITICAL"],  # it logs its own shutdown
        )
    except (papermill.PapermillExecutionError, DeadKernelError) as error:
        raise TrainingError(_failure(source, attempt, error)) from None
    if not all(c.metadata.papermill.status == "completed" for c in read_notebook(attempt).cells):
        raise KeyboardInterrupt  # papermill can swallow one
    attempt.replace(executed)
    note(f"{source.name}: executed in {duration(time.monotonic() - start)}")
    return executed


def execute_all(
    sources: list[Path], build: Path, given: dict[str, Any], solutions: bool = False
) -> list[Path]:
    """Small networks gain little from threads, so the small profiles run side by side."""
    is_small = given.get("profile", "quick") in ("smoke", "quick")
    cores = int(os.environ.get("OMP_NUM_THREADS") or cpu_count())
    workers = max(1, min(cores, len(sources), _MOST_AT_ONCE)) if is_small else 1
    package, build = package_hash(), build.absolute()
    tasks = (delayed(execute)(source, build, given, package, solutions) for source in sources)
    with parallel_config("loky", inner_max_num_threads=cores // workers):
        return Parallel(workers, batch_size=1)(tasks)


def _failure(source: Path, attempt: Path, error: Exception) -> str:
    added = {"injected-parameters", "papermill-error-cell-tag"}
    cells = [c for c in read_notebook(attempt).cells if not added & set(c.metadata.get("tags", ()))]
    stopped = (n for n, c in enumerate(cells) if c.metadata.papermill.status != "completed")
    number = next(stopped, len(cells) - 1)
    cause = "The kernel died, perhaps for lack of memory."
    if isinstance(error, papermill.PapermillExecutionError):
        cause = re.sub(r"\x1b\[[0-9;]*m", "", f"{error.ename}: {error.evalue}")
    code = "\n".join(f"    {line}" for line in cells[number].source.splitlines()[:8])
    return (
        f"{source} failed in cell {number + 1} of {len(cells)}:\n{code}\n{cause}\n"
        f"Open {attempt} for the traceback."
    )


def prepare_page(executed: Path, page: Path) -> None:
    """Write the notebook as the site shows and offers it."""
    notebook = read_notebook(executed)
    added = {"injected-parameters", "solution"}
    notebook.cells = [cell for cell in notebook.cells if not added & set(cell.metadata.tags)]
    if number := re.match(r"0*(\d+)_", page.name):  # the prose names chapters by their numbers
        title = notebook.cells[0]
        title.source = re.sub(r"\A# (?!\d+\. )", f"# {number[1]}. ", title.source)
    for owner in (notebook, *notebook.cells):
        for bookkeeping in ("papermill", "execution", "widgets"):
            owner.metadata.pop(bookkeeping, None)
    notebook.cells = [part for cell in notebook.cells for part in _one_figure_each(cell)]
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            output.get("data", {}).pop(_WIDGET, None)  # its kernel is gone; its HTML form stays
            if alt := _alt_text(output):
                cell.metadata["mystnb"] = {"image": {"alt": alt}}
    page.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(page) as file:
        file.write(nbformat.writes(notebook).encode())


def _alt_text(output: Any) -> str | None:
    return output.get("metadata", {}).get("image/png", {}).get("alt")


def _one_figure_each(cell: Any) -> list[Any]:
    """Jupyter reads a figure's alt text from the output, but MyST from the cell.

    So each further figure of a cell, with the outputs that follow it, gets a cell without code.
    """
    if "outputs" not in cell:
        return [cell]
    outputs, cell.outputs = _with_settled_text(cell.outputs), []
    cells = [cell]
    for output in outputs:
        if _alt_text(output) and any(map(_alt_text, cells[-1].outputs)):
            # MyST would skip a cell that is quite empty.
            cells.append(nbformat.v4.new_code_cell("#", metadata={"tags": ["remove-input"]}))
        cells[-1].outputs.append(output)
    return cells


def _with_settled_text(outputs: list[Any]) -> list[Any]:
    """Each stream in one piece, as a terminal leaves it: a progress bar keeps its last state."""
    kept: list[Any] = []
    streams: dict[str, Any] = {}
    for output in outputs:
        if output.output_type != "stream":
            kept.append(output)
        elif output.name in streams:
            streams[output.name].text += output.text
        else:
            kept.append(streams.setdefault(output.name, output))
    for stream in streams.values():
        stream.text = re.sub(r"[^\n]*\r(?!\n)", "", stream.text)
    return kept
