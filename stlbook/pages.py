"""A Sphinx extension for the built pages: citations, search excerpts and each chapter's notebook.

Chapters cite by plain links, such as [Lee et al., 2021](references.md), since those also work in
Jupyter. The search page gets the prose as a script, because Sphinx would fetch each page for its
excerpt, which a browser forbids from disk.
"""

import base64
import json
import re
from html import escape
from pathlib import Path
from typing import Any

import nbformat
from bs4 import BeautifulSoup
from docutils import nodes
from docutils.utils.math import tex2unichar
from sphinx.util import logging

from stlbook.downloads import matching_keys, prepare_download


def _point_at_entries(app: Any, doctree: Any, _: str) -> None:
    citations = {each.key: each for each in app.env.get_domain("cite").citations}
    entries = {key: each.entry for key, each in citations.items()}
    for link in doctree.findall(nodes.reference):
        if link.get("refuri", "").rpartition("/")[2] != "references.html":
            continue
        keys = matching_keys(link.astext(), entries)
        if len(keys) == 1:
            link["refuri"] += f"#{citations[keys[0]].citation_id}"
        elif re.search(r"\d{4}", link.astext()):  # without a year, it is a link to the page
            problem = f"{link.astext()!r} fits {len(keys)} entries of references.bib, not one."
            logging.getLogger(__name__).warning(problem, location=link)


_SYMBOLS = tex2unichar.mathalpha | tex2unichar.mathbin | tex2unichar.mathrel | tex2unichar.mathord
_NOT_PROSE = "[role=group], summary, .headerlink, div.math"


def paragraphs(body: str) -> list[str]:
    page = BeautifulSoup(body, "html.parser")
    for part in page.select(_NOT_PROSE):
        part.extract()
    for formula in page.select(".math"):
        formula.string = _without_tex(formula.get_text())
    return [" ".join(paragraph.get_text().split()) for paragraph in page.find_all("p")]


def _without_tex(formula: str) -> str:
    formula = re.sub(r"\\(?:math[a-z]+|text|hat|bar|tilde)\b", "", formula)
    formula = re.sub(r"\\([A-Za-z]+|.)", lambda command: _SYMBOLS.get(command[1], ""), formula)
    return re.sub(r"[{}]", "", formula)


def setup(app: Any) -> dict[str, bool]:
    prose: dict[str, list[str]] = {}

    def collect(app: Any, name: str, _: str, context: dict[str, Any], doctree: Any) -> None:
        if doctree is not None:
            prose[f"{name}.html"] = paragraphs(context["body"])
        elif name == "search":
            app.add_js_file("prose.js")
            app.add_js_file("excerpts.js")

    def write(app: Any, error: Exception | None) -> None:
        if error is None:
            script = f"const PROSE = {json.dumps(prose)};\n"
            Path(app.outdir, "_static", "prose.js").write_text(script, encoding="utf-8")

    app.connect("doctree-resolved", _point_at_entries)
    app.connect("html-page-context", collect)
    app.connect("html-page-context", _add_to_page)
    app.connect("build-finished", write)
    return {"parallel_read_safe": True}


def _download_link(path: Path, address: str) -> str:
    """The notebook is in the link itself: from disk, a browser would show a file, not save it."""
    notebook = nbformat.read(path, as_version=4)
    notebook.cells = [cell for cell in notebook.cells if cell.source != "#"]  # a figure's own
    for cell in notebook.cells:
        cell.metadata.pop("mystnb", None)
        if cell.cell_type == "code":
            cell.update(outputs=[], execution_count=None)
    prepare_download(notebook, address, path.parents[1] / "book" / "references.bib")
    content = base64.b64encode(nbformat.writes(notebook).encode()).decode()
    target = f"data:application/x-ipynb+json;base64,{content}"
    return f'<a download="{escape(path.name)}" href="{target}">Download this notebook</a>'


def _add_to_page(app: Any, name: str, _: str, context: dict[str, Any], doctree: Any) -> None:
    if context.get("page_source_suffix") != ".ipynb":
        return
    line = _download_link(
        Path(app.env.doc2path(name)), app.config.html_theme_options.get("repository_url", "")
    )
    if "book/running" in app.env.found_docs:
        guide = context["pathto"]("book/running")
        line += f', and run it <a href="{guide}#open-the-notebooks">on your machine</a>'
        line += f' or <a href="{guide}#on-colab">on Colab</a>'
    line = f'<div class="run-it">{line}.</div>'
    link = rf'<a href="{context["pathto"]("book/ledger")}#\1">\2</a>'
    context["body"] = re.sub(r'<span data-rows="([\w-]+)">(\w+)</span>', link, context["body"])
    context["body"] = _land_on_the_evidence(context["body"]).replace("</h1>", f"</h1>{line}", 1)


def _land_on_the_evidence(body: str) -> str:
    """Move the target of a claim's link from its verdict up to the figure or table of that cell."""
    while verdict := re.search(r'(<div class="verdicts") id="([\w-]+)"', body):
        before, after = body[: verdict.start()], body[verdict.end() :]
        start = before.rindex('<div class="cell_output')
        target = f'<span class="evidence" id="{verdict[2]}"></span>'
        body = before[:start] + target + before[start:] + verdict[1] + after
    return body
