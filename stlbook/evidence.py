"""Which records a chapter shows: the reader's own where there are any, and otherwise the book's."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

from IPython.display import display

from stlbook import experiments, ledger
from stlbook.experiments import EXPERIMENTS
from stlbook.tables import ROWS, as_in_the_paper, common_sets, keep_sets, printed_study, study_of
from stlkit.data.catalogue import locate, source_name
from stlkit.errors import InputError
from stlkit.results import records_in
from stlkit.results.paired import Records
from stlkit.support.console import counted
from stlkit.support.storage import RECORDS

__all__ = ["Evidence", "Found", "printed_study", "show_verdicts", "study_of"]

_USUAL_FOLDER = "runs/records"


class Found(list):
    """A list of records of one source. Those of a reader and of the book are never mixed.

    Attributes:
        is_yours: Whether they are the reader's.
    """

    is_yours = False

    @property
    def whose(self) -> str:
        """Either "yours" or "ours", for a figure's legend."""
        return "yours" if self.is_yours else "ours"

    def among(self, labels: Sequence[str]) -> list[str]:
        """Those of `labels` that some record has, in the given order."""
        return [label for label in labels if any(r.get("label") == label for r in self)]


class Evidence:
    """The records behind a chapter's figures, chosen by the chapter's parameters.

    Args:
        records: The folder of the reader's own records, or "" for the book's.
        profile: The profile at which `reproduce` runs. With `data`, it also chooses among the
            records of a folder that has several kinds.
        data: The images on which `reproduce` trains, or "" for each experiment's own.
    """

    def __init__(self, records: str, profile: str, data: str = "") -> None:
        self.folder, self.profile, self.data = records, profile, data

    def reproduce(
        self,
        *names: str,
        seeds: Sequence[int],
        transfer: Sequence[str] = (),
        only: Sequence[str] = (),
    ) -> None:
        """Run or continue the experiments, as `stlkit reproduce` would, or `only` some models."""
        self.folder = self.folder or _USUAL_FOLDER
        out = Path(self.folder).expanduser()
        for name in names:
            if name not in EXPERIMENTS:
                experiments.reproduce(name, self.profile, self.data, out, dry_run=False)
        jobs = (
            experiments.job_for(
                name,
                self.profile,
                self.data,
                out,
                transfer if EXPERIMENTS[name].sets else (),
                seeds=seeds,
                only=only,
            )
            for name in names
            if name in EXPERIMENTS
        )
        experiments.carry_out(*jobs, show=False)

    def of(
        self,
        name: str,
        part: str = "",
        *,
        models: Sequence[str] = (),
        need: Sequence[str] = (),
        on: str = "",
        ours: str = "",
        every_set: bool = False,
        say: bool = True,
    ) -> Found:
        """The records for one figure, under a line that says whose they are.

        Of their transfer scores, only those on the sets that all of them share are kept.

        Args:
            name: The experiment that writes them.
            part: What their metrics must hold.
            models: Their labels, if not those of the experiment.
            need: The models without which a reader's records cannot make the figure.
            on: The data of the book's records, if it has several.
            ours: The experiment behind the book's records, if that is another.
            every_set: Whether records of several data sets may stand side by side.
            say: Whether to show that line for the book's records too.
        """

        def fitting(folder: Path, experiment: str) -> Records:
            known = EXPERIMENTS.get(experiment)
            labels = models or ([model.label for model in known.models] if known else ())
            return [
                record
                for record in records_in(folder)
                if record["experiment"] == (known.records if known else experiment)
                and (every_set or record.get("label") in labels or not labels)
                and (not part or part in record["metrics"])
            ]

        found = Found()
        if self.folder:
            folder = Path(self.folder).expanduser()
            if not folder.is_dir():
                raise InputError(
                    f"records names {folder.absolute()}, which is no folder. Give the --out "
                    "folder of `stlkit reproduce`, or set reproduce to fill it."
                )
            yours = [
                r for each in dict.fromkeys([name, ours or name]) for r in fitting(folder, each)
            ]
            found.extend(yours if every_set else self._one_group(yours))
            found.is_yours = bool(found) and len(found.among(need)) == len(need)
        if not found.is_yours:
            book = [r for r in fitting(RECORDS, ours or name) if on in r["data"]["name"]]
            found = Found(book if every_set else sorted(_groups(book).values(), key=len)[-1])
        if say or found.is_yours:
            self._say(found, name if found.is_yours else ours or name)
        keep_sets(found, common_sets(found))
        return found

    def _one_group(self, records: Records) -> Records:
        groups = _groups(records)
        data = source_name(locate(self.data)) if self.data and len(groups) > 1 else None
        for place, wanted in enumerate((self.profile, data)):
            groups = {key: each for key, each in groups.items() if key[place] == wanted} or groups
        if len(groups) > 1:
            listed = "; ".join(" on ".join(key) for key in groups)
            raise InputError(
                f"{self.folder} has records of {listed}, which one figure would mix. Choose among "
                "them with the parameters profile and data."
            )
        return next(iter(groups.values()), [])

    def _say(self, found: Found, name: str) -> None:
        sets = ", ".join(dict.fromkeys(record["data"]["name"] for record in found))
        facts = f"{counted(len(found), 'run')} on {sets}, profile {found[0]['settings']['profile']}"
        text = f"The book's records ({facts}). To make your own:"
        if found.is_yours:
            text = f"Your records ({facts}); the text describes the book's. They are made by"
        elif self.folder:
            text = f"The book's records ({facts}), since your folder lacks these. To add them:"
        command = "; ".join(f"stlkit reproduce {each}" for each in _experiments_behind(found, name))
        markup = f'<p class="whose"><small>{escape(text)} <code>{command}</code></small></p>'
        display({"text/html": markup, "text/plain": f"{text} {command}"}, raw=True)


def _experiments_behind(found: Found, name: str) -> list[str]:
    """`name`, and for each model that it lacks, the first experiment that has it."""
    names = [name]
    for record in found:
        having = [
            each
            for each, experiment in EXPERIMENTS.items()
            if experiment.records == record["experiment"]
            and any(model.label == record.get("label") for model in experiment.models)
        ]
        if having and not set(having) & set(names):
            names.append(having[0])
    return names


def _groups(records: Records) -> dict[tuple[str, str], Records]:
    groups: dict[tuple[str, str], Records] = {}
    for record in records:
        key = record["settings"]["profile"], record["data"]["name"]
        groups.setdefault(key, []).append(record)
    return groups


def show_verdicts(paper: str, source: str, found: Found | None = None) -> None:
    """The verdicts on one table or figure of a paper, such as ``("STL", "Table 6")``.

    From a reader's records it also shows their own version of that table.
    """
    name = ledger.section(paper, source).command
    if not (found and found.is_yours):
        display(ledger.in_words(paper, source), raw=True)
        return
    if name in ROWS and source.startswith("Table"):
        for caption, table in as_in_the_paper(name, found).items():
            display({"text/plain": f"{caption}:"}, raw=True)
            display(table)
    display(ledger.in_a_table(ledger.judged(paper, source, found)), raw=True)
