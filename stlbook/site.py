"""`stlkit book`: papermill executes the notebooks, and Jupyter Book makes the site."""

import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from stlkit.errors import InputError, TrainingError, unknown
from stlkit.support.console import note
from stlkit.support.storage import atomic_write, cache_folder

_MATHJAX = "mathjax@3.2.2"
_MATHJAX_FILE = "tex-svg-full.js"  # one file, which needs neither fonts nor a network
_MARKER = ".stlkit-build"


def build_book(
    root: Path, build: Path, parameters: dict[str, Any], solutions: bool = False
) -> Path:
    """Build the book whose sources are in `root`, and return its front page."""
    if not (root / "_toc.yml").exists():
        raise InputError(f"{root.resolve()} has no _toc.yml. Run this in the book's top folder.")
    if not (find_spec("papermill") and find_spec("jupyter_book")):
        raise InputError("The book's tools are missing. Install them: pip install -e '.[book]'")
    from stlbook import downloads, execute

    notebooks = sorted((root / "notebooks").glob("*.ipynb"))
    declared = {name for notebook in notebooks for name in execute.declared_parameters(notebook)}
    for name in parameters.keys() - declared:
        raise unknown("notebook parameter", name, sorted(declared))
    address = read_address(root)
    source, site = _clear(build)

    for executed in execute.execute_all(notebooks, build, parameters, solutions):
        execute.prepare_page(executed, source / "notebooks" / executed.name)
    shutil.copytree(root / "book", source / "book")
    shutil.copy(root / "_toc.yml", source)
    _write_config(root / "_config.yml", source, address)
    if (source / "book" / "ledger.md").exists():
        _write_ledger(source / "book", root / "notebooks", parameters.get("records"))
    downloads.offer_downloads(root, source / "book", address)

    # Always from scratch: Sphinx would not repeat the warnings of a page that it has cached.
    program = "from jupyter_book.cli.main import main; main()"
    command = [sys.executable, "-c", program, "build", str(source), "-Wnq", "--keep-going"]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        problems = result.stderr.split("Traceback (most recent call last)")[0].strip()
        raise TrainingError(f"Jupyter Book failed:\n{problems or result.stderr}")
    shutil.rmtree(site, ignore_errors=True)
    (source / "_build" / "html").replace(site)
    return site / "index.html"


def _clear(build: Path) -> tuple[Path, Path]:
    """Empty the staging folder. The last good site stays until there is a new one."""
    source, site = build / "src", build / "html"
    ours = (build / _MARKER).exists()
    if not ours and any(path.exists() for path in (source, site, build / "executed")):
        raise InputError(f"{build} holds files that a build would replace. Choose another --out.")
    shutil.rmtree(source, ignore_errors=True)
    source.mkdir(parents=True)
    (build / _MARKER).touch()
    return source, site


def _write_ledger(pages: Path, notebooks: Path, records: str | None) -> None:
    from stlbook import ledger

    claims = "\n".join(ledger.main_claims(paper, notebooks) for paper in ledger.PAPERS)
    (pages / "claims.inc").write_text(claims, encoding="utf-8")
    (pages / "ledger.inc").write_text(ledger.as_markdown(records, notebooks), encoding="utf-8")


def _write_config(original: Path, source: Path, address: str) -> None:
    import yaml

    config = yaml.safe_load(original.read_bytes())
    if address.startswith("https://github.com/"):  # Colab opens notebooks from nowhere else
        config["launch_buttons"] = {"colab_url": "https://colab.research.google.com"}
        config.setdefault("html", {})["use_repository_button"] = True
    else:
        config["launch_buttons"] = {"colab_url": "", "binderhub_url": "", "thebe": False}
    if script := _mathjax():
        (source / "vendor").mkdir()
        shutil.copy(script, source / "vendor" / _MATHJAX_FILE)
        sphinx = config["sphinx"]["config"]
        sphinx["html_static_path"] = [*sphinx.get("html_static_path", ()), "vendor"]
        sphinx["mathjax_path"] = _MATHJAX_FILE
    else:
        note("npm could not supply MathJax, so the pages will load it from the network.")
    (source / "_config.yml").write_text(yaml.safe_dump(config), encoding="utf-8")


def _mathjax() -> Path | None:
    script, npm = cache_folder() / f"{_MATHJAX}.js", shutil.which("npm")
    if not script.exists() and npm:
        try:
            with tempfile.TemporaryDirectory() as folder:
                command = [npm, "pack", _MATHJAX, "--fetch-retries=0"]
                subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=120)
                with tarfile.open(next(Path(folder).glob("*.tgz"))) as archive:
                    content = archive.extractfile(f"package/es5/{_MATHJAX_FILE}")
                    assert content is not None
                    script.parent.mkdir(parents=True, exist_ok=True)
                    with atomic_write(script) as file:
                        file.write(content.read())
        except (OSError, subprocess.SubprocessError, tarfile.TarError):
            return None
    return script if script.exists() else None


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
