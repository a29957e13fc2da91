"""The reproduction ledger: every claim of both papers, judged from the records by one rule."""

from collections import Counter

from stlkit.ledger import abcd, stl
from stlkit.ledger.rule import VERDICTS, Row


def ledger() -> dict[str, list[Row]]:
    return {"The STL paper": stl.rows(), "The ABCD paper": abcd.rows()}


def as_markdown() -> str:
    papers = ledger()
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
