"""The files that the site offers: the notebooks without outputs, and the package as a wheel."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from stlkit.errors import TrainingError

LIST = "downloads.inc"  # a page includes this list of links


def offer_downloads(root: Path, pages: Path) -> None:
    """Put the files beside the `pages`, and a list of links to them."""
    folder = pages / "downloads"
    shutil.copytree(root / "notebooks", folder, ignore=shutil.ignore_patterns(".*", "runs"))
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
        shutil.copytree(root / "stlkit", Path(copy) / "stlkit", ignore=ignored)
        for name in ("pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(root / name, copy)
        program = "import sys, setuptools.build_meta as backend; backend.build_wheel(sys.argv[1])"
        command = [sys.executable, "-c", program, str(folder.absolute())]
        result = subprocess.run(command, cwd=copy, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise TrainingError(f"The wheel could not be built:\n{result.stderr[-2000:]}")
    return next(folder.glob("*.whl"))
