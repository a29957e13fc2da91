"""What the site offers for download: the notebooks, which must work without it, and the wheel."""

import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nbformat
from pybtex.database import parse_file
from pybtex.richtext import Text

from stlkit.errors import TrainingError

LIST = "downloads.inc"  # a page includes this list of links
_TO_THE_MANUAL = re.compile(r"\[([^]\n]+)\]\(\.\./(book/[^)\s]+)\)")
_CITATION = re.compile(r"\[([^]\n]+)\]\(\.\./book/references\.md\)")


def matching_keys(text: str, entries: Mapping[str, Any]) -> list[str]:
    """The keys of the pybtex `entries` that fit the citation's names and year."""

    def says(words: str) -> bool:
        plain = re.escape(words.strip("{}"))
        return bool(re.search(rf"\b{plain}\b", text, re.IGNORECASE))

    found = []
    for key, entry in entries.items():
        first, *others = (person.last_names[-1] for person in entry.persons["author"])
        if "year" not in entry.fields:  # an anonymous manuscript goes by its key
            fits = says(key) or says(first.strip("{}").split()[0])
        else:
            the_rest = bool(others) if says("et al") else all(map(says, others))
            fits = says(entry.fields["year"]) and says(first) and the_rest
        if fits:
            found.append(key)
    return found


def prepare_download(notebook: Any, address: str, bibliography: Path) -> None:
    """List a notebook's references at its end, and send its links to the manual to the repository.

    Without a repository, such a link becomes plain text. Links between chapters stay, since they
    work wherever the notebooks share a folder.
    """
    prose = [cell for cell in notebook.cells if cell.cell_type == "markdown"]
    citations = [text for cell in prose for text in _CITATION.findall(cell.source)]
    link = rf"[\1]({address}/blob/main/\2)" if "github.com" in address else r"\1"
    for cell in prose:
        cell.source = _TO_THE_MANUAL.sub(link, _CITATION.sub(r"\1", cell.source))
    if citations:
        entries = parse_file(bibliography).entries
        keys = sorted({key for text in citations for key in matching_keys(text, entries)})
        listed = "\n".join(f"- {_reference(entries[key])}" for key in keys)
        notebook.cells.append(nbformat.v4.new_markdown_cell(f"## References\n\n{listed}"))


def _reference(entry: Any) -> str:
    authors = ", ".join(" ".join(person.last_names) for person in entry.persons["author"])
    names = ("title", "booktitle", "journal", "year")
    parts = [authors, *(entry.fields[name] for name in names if name in entry.fields)]
    return Text.from_latex(". ".join(parts)).render_as("text") + "."


def offer_downloads(root: Path, pages: Path, address: str) -> None:
    """Put the files beside the `pages`, and a list of links to them."""
    folder = pages / "downloads"
    shutil.copytree(root / "notebooks", folder, ignore=shutil.ignore_patterns(".*", "runs"))
    for path in folder.glob("*.ipynb"):
        notebook = nbformat.read(path, as_version=4)
        prepare_download(notebook, address, root / "book" / "references.bib")
        nbformat.write(notebook, path)
    archive = Path(shutil.make_archive(str(pages / "notebooks"), "zip", folder))
    shutil.rmtree(folder)
    files = {"All the notebooks, without outputs": archive}
    if (root / "pyproject.toml").exists():
        files["The package"] = _wheel(root, pages)
    links = (f"- {about}: {{download}}`{path.name}`\n" for about, path in files.items())
    (pages / LIST).write_text("".join(links), encoding="utf-8")


def _wheel(root: Path, folder: Path) -> Path:
    with tempfile.TemporaryDirectory() as copy:  # building leaves files behind
        ignored = shutil.ignore_patterns("__pycache__")
        for package in ("stlkit", "stlbook"):
            shutil.copytree(root / package, Path(copy) / package, ignore=ignored)
        for name in ("pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(root / name, copy)
        program = "import sys, setuptools.build_meta as backend; backend.build_wheel(sys.argv[1])"
        command = [sys.executable, "-c", program, str(folder.absolute())]
        result = subprocess.run(command, cwd=copy, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise TrainingError(f"The wheel could not be built:\n{result.stderr[-2000:]}")
    return next(folder.glob("*.whl"))
