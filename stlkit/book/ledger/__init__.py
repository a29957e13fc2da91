"""The reproduction ledger: every claim of both papers, judged from the records by one rule."""

from collections import Counter

from stlkit.book.ledger import abcd, gpu, stl
from stlkit.book.ledger.rule import VERDICTS, Row


def ledger(records: str | None = None) -> dict[str, list[Row]]:
    """`records` is a folder whose GPU records, if it has any, take the place of ours."""
    sections = {"The STL paper": stl.rows(), "The ABCD paper": abcd.rows()}
    if from_a_gpu := gpu.rows(records):
        sections["On a GPU"] = from_a_gpu
    return sections


def as_markdown(records: str | None = None) -> str:
    papers = ledger(records)
    lines = ["| | " + " | ".join(VERDICTS) + " |", "|---" * (1 + len(VERDICTS)) + "|"]
    for paper, rows in papers.items():
        counts = Counter(row.verdict for row in rows)
        lines.append(f"| {paper} | " + " | ".join(str(counts[each]) for each in VERDICTS) + " |")
    for paper, rows in papers.items():
        lines += ["", f"## {paper}", "", ":::{table}", ":class: ledger", ""]
        lines += ["| Claim | The paper | Ours | Verdict |", "|---|---|---|---|"]
        for row in rows:
            how = f"<small>{row.scale}. `stlkit reproduce {row.command}`</small>"
            mark = f'<span class="verdict-{VERDICTS.index(row.verdict)}">{row.verdict}</span>'
            cells = (f"**{row.source}.** {row.claim}.<br>{how}", row.printed, row.ours, mark)
            lines.append("| " + " | ".join(cells) + " |")
        lines.append(":::")
    return "\n".join(lines) + "\n"
