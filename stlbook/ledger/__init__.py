"""The reproduction ledger: every claim of both papers, as tables for its page and the chapters."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from html import escape
from pathlib import Path

from stlbook.ledger import abcd, gpu, stl
from stlbook.ledger.rule import VERDICTS, Row, Section
from stlkit.errors import unknown
from stlkit.results import records_in
from stlkit.results.paired import Records
from stlkit.support.storage import RECORDS

PAPERS = {"STL": stl.SECTIONS, "ABCD": abcd.SECTIONS}
Link = Callable[[Row], str]  # the HTML of a link to the chapter that shows the row, or ""
_CALL = re.compile(r'^\s*show_verdicts\(\s*"([^"]+)",\s*"([^"]+)"', re.MULTILINE)


def section(paper: str, source: str) -> Section:
    if source not in PAPERS.get(paper, ()):
        raise unknown("source", source, PAPERS.get(paper, ()))
    return PAPERS[paper][source]


def judged(paper: str, source: str, records: Records) -> list[Row]:
    found = section(paper, source)
    return [replace(row, command=row.command or found.command) for row in found.rows(records)]


def judged_by(experiment: str, records: Records) -> list[Row]:
    """The rows that an experiment's records bear on."""
    sources = [
        (p, s) for p in PAPERS for s, each in PAPERS[p].items() if each.command == experiment
    ]
    return [row for source in sources for row in judged(*source, records)]


@cache
def rows_of(paper: str) -> list[Row]:
    records = records_in(RECORDS)
    return [row for source in PAPERS[paper] for row in judged(paper, source, records)]


def anchor(paper: str, source: str) -> str:
    return "-".join(["claims", *re.findall(r"[a-z\d]+", f"{paper} {source}".lower())])


def in_words(paper: str, source: str) -> dict[str, str]:
    """Our verdicts, for `display`. The built page turns the word "ledger" into a link."""
    rows, name = [row for row in rows_of(paper) if row.source == source], anchor(paper, source)
    heading = f"From the {paper} paper’s {source}, as the ledger judges it:"
    linked = _text(heading).replace("ledger", f'<span data-rows="{name}">ledger</span>')
    items = "".join(f"<li>{_text(row.claim)}: {_verdict(row)}.</li>" for row in rows)
    markup = f'<div class="verdicts" id="{name}"><p>{linked}</p><ul>{items}</ul></div>'
    lines = [heading, *(f"{row.claim}: {row.verdict}." for row in rows)]
    return {"text/html": markup, "text/plain": "\n".join(lines)}


def in_a_table(rows: Sequence[Row]) -> dict[str, str]:
    """The verdicts from a reader's records, for `display`."""
    caption = "The verdicts from your records. Most need two seeds or more to be conclusive."
    text = "\n".join(f"{row.claim}: {row.ours}; {row.verdict}" for row in rows)
    markup = in_full(rows, caption).replace(">Ours<", ">Yours<").replace('="Ours"', '="Yours"')
    return {"text/html": markup, "text/plain": text}


def chapters_showing(notebooks: Path) -> dict[tuple[str, str], list[str]]:
    """For each paper and source, the notebooks in that folder that call `show_verdicts` on it."""
    found: dict[tuple[str, str], list[str]] = {}
    for path in sorted(notebooks.glob("*.ipynb")):
        cells = json.loads(path.read_bytes())["cells"]
        code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
        for call in _CALL.findall(code):
            found.setdefault(call, []).append(path.stem)
    return found


def as_markdown(records: str | None = None, notebooks: Path | None = None) -> str:
    """Every row, for a page in `book/`. Each links to the one of `notebooks` that shows it.

    `records` is a folder whose GPU records, if it has any, take the place of ours.
    """
    blocks = []
    for paper in PAPERS:
        rows, link = rows_of(paper), _links(paper, notebooks)
        blocks += [f"## The {paper} paper", _counts(rows)]
        for source in dict.fromkeys(row.source for row in rows):
            own = [row for row in rows if row.source == source]
            blocks.append(in_full(own, f"{source}.", link, anchor(paper, source)))
    if from_a_gpu := gpu.rows(records):
        rest = in_full(from_a_gpu, "Claims that these runs bear on", lambda row: _text(row.source))
        blocks += ["## On a GPU", _counts(from_a_gpu), rest]
    return "\n\n".join(blocks) + "\n"


def main_claims(paper: str, notebooks: Path) -> str:
    """A short table of what the paper claims and what held."""
    rows = sorted((row for row in rows_of(paper) if row.main), key=lambda row: row.main)
    link = _links(paper, notebooks)
    cells = (f"<td>{_headline(row, link)}</td> <td>{_verdict(row)}</td>" for row in rows)
    caption = f"What the {paper} paper claims, and what we found"
    return _table(caption, ["Claim", "Verdict"], cells) + "\n"


def _headline(row: Row, link: Link) -> str:
    headline = f"{_text(row.claim)}. {link(row)}"
    if row.baseline:
        name, figure = row.ours_by_model[0]
        baseline, its_figure = row.baseline
        against = f"{name} has {figure}, and the strongest cheap baseline, {baseline}, {its_figure}"
        headline += f" <small>{_text(row.measure)}: {_text(against)}.</small>"
    return headline


def _counts(rows: list[Row]) -> str:
    counts = Counter(row.verdict for row in rows)
    found = "; ".join(f"*{each}*, {counts[each]}" for each in VERDICTS if counts[each])
    return f"There are {len(rows)} claims. Counted by verdict, they are: {found}."


def _links(paper: str, notebooks: Path | None) -> Link:
    chapters = chapters_showing(notebooks) if notebooks else {}

    def link(row: Row) -> str:
        return " ".join(
            f'<a href="../notebooks/{name}.html#{anchor(paper, row.source)}">'
            f"Chapter&nbsp;{name.partition('_')[0].lstrip('0')}</a>"
            for name in chapters.get((paper, row.source), ())
        )

    return link


def in_full(rows: Sequence[Row], caption: str, link: Link | None = None, id_: str = "") -> str:
    """With `link`, each row also says where it is shown and how to reproduce it."""
    cells = (
        f"<td>{_claim(row, link)}</td> "
        f'<td data-column="The paper">{_figures(row.printed, row.printed_by_model)}</td> '
        f'<td data-column="Ours">{_figures(row.ours, _with_baseline(row))}</td> '
        f"<td>{_verdict(row)}</td>"
        for row in rows
    )
    return _table(caption, ["Claim", "The paper", "Ours", "Verdict"], cells, id_)


def _table(caption: str, columns: list[str], rows: Iterable[str], id_: str = "") -> str:
    # On one line, because in Markdown a blank line would end the HTML.
    style = " ".join(Path(__file__).with_name("table.css").read_text(encoding="utf-8").split())
    head = " ".join(f'<th scope="col">{column}</th>' for column in columns)
    body = " ".join(f"<tr>{row}</tr>" for row in rows)
    named = f' id="{id_}"' if id_ else ""
    return (
        f'<div class="ledger"{named}><style>{style}</style><table>'
        f"<caption>{_text(caption)}</caption> <thead><tr>{head}</tr></thead> "
        f"<tbody>{body}</tbody></table></div>"
    )


def _text(text: str) -> str:
    return escape(" ".join(text.splitlines()), quote=False)


def _claim(row: Row, link: Link | None) -> str:
    claim, scale = f"{_text(row.claim)}.", f"{_text(row.scale)}."
    if link:
        claim = f"{claim} {link(row)}"
        scale += f" <code>stlkit reproduce {_text(row.command)}</code>"
    measure = f'<small class="ledger-measure">{_text(row.measure)}</small>' if row.measure else ""
    return f'<p>{claim}</p> {measure} <small class="ledger-scale">{scale}</small>'


def _with_baseline(row: Row) -> list[tuple[str, str]]:
    figures = list(row.ours_by_model)
    if row.baseline:
        figures.append((f"baseline: {row.baseline[0]}", row.baseline[1]))
    return figures


def _figures(alone: str, by_model: Sequence[tuple[str, str]]) -> str:
    lines = (
        f'<div class="ledger-figure"><span class="ledger-model">{_text(model)}</span> '
        f"<span>{_text(figure)}</span></div>"
        for model, figure in by_model
    )
    return " ".join(lines) or _text(alone)


def _verdict(row: Row) -> str:
    return f'<strong class="verdict-{VERDICTS.index(row.verdict)}">{row.verdict}</strong>'
