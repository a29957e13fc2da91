"""The STL paper's main claims, judged from the runs of several lengths on Tiny ImageNet."""

from dataclasses import replace
from functools import cache

from stlkit.book.ledger import transfer
from stlkit.book.ledger.ranks import measured_rank
from stlkit.book.ledger.rule import Row, scale_of
from stlkit.results import load_records, paper_table
from stlkit.results.paired import Records

_WITH_LABELS = ["AugSelf", "EquiMod"]


@cache
def by_length(method: str) -> dict[int, Records]:
    """The records of "STL", say, under the number of times that they multiply the usual length."""
    found: dict[int, Records] = {}
    for record in load_records("stl-scale"):
        name, _, times = record["label"].partition(" × ")
        if name == method:
            found.setdefault(int(times or 1), []).append(record)
    return dict(sorted(found.items()))


def shared_lengths(*methods: str) -> list[int]:
    return [times for times in by_length(methods[0]) if all(times in by_length(m) for m in methods)]


def lead_over_simclr(times: int, sets: list[str], method: str = "STL") -> tuple[float, float]:
    """The method's lead and its standard error."""
    runs = transfer.by_label(_runs_of(method, "SimCLR"))
    return transfer.lead(runs, sets, *_labels(times, method, "SimCLR"))


def rows() -> list[Row]:
    lengths = shared_lengths("STL", "SimCLR")
    better = "STL's features transfer to other data sets better than SimCLR's"
    no_worse = "On the pretraining set itself, STL loses less than a point to SimCLR"
    longer = [
        replace(
            _against_simclr(f"{better}, also when we train {times} times as long", times),
            source="Table 11, longer runs",
            main=2 if times == lengths[-1] else 0,
        )
        for times in lengths[1:]
    ]
    return [
        replace(_against_simclr(better, 1), main=1),
        _against_simclr(no_worse, 1, in_domain=True),
        *longer,
        *map(_against_labels, shared_lengths("STL", *_WITH_LABELS)),
        *map(_against_equimod, shared_lengths("STL", "EquiMod")),
    ]


def _runs_of(*methods: str) -> Records:
    return [r for method in methods for records in by_length(method).values() for r in records]


def _labels(times: int, *methods: str) -> dict[str, str]:
    """From each method's label at that length to its name."""
    return {by_length(method)[times][0]["label"]: method for method in methods}


def _against_simclr(claim: str, times: int, in_domain: bool = False) -> Row:
    stl, simclr = names = _labels(times, "STL", "SimCLR")
    runs, scale = transfer.by_label(_runs_of("STL", "SimCLR")), scale_of(by_length("STL")[times][0])
    measured = transfer.measured_transfer(runs, scale, "stl-scale", in_domain)
    p = transfer.in_paper("stl-11", dataset="STL10" if in_domain else "Mean")
    return replace(measured, in_words=names).beats(
        "Table 11", claim, stl, [simclr], (p["STL"], p["SimCLR"]), margin=1 if in_domain else 0
    )


def _against_labels(times: int) -> Row:
    runs = {method: by_length(method)[times] for method in ("STL", *_WITH_LABELS)}
    measured = transfer.measured_transfer(runs, scale_of(runs["STL"][0]), "stl-scale")
    p = transfer.in_paper("stl-11")
    claim = f"STL transfers better than AugSelf and EquiMod when we train {times} times as long"
    printed = p["STL"], p[_WITH_LABELS].max()
    return measured.beats("Table 11, longer runs of rivals", claim, "STL", _WITH_LABELS, printed)


def _against_equimod(times: int) -> Row:
    stl, equimod = names = _labels(times, "STL", "EquiMod")
    scale = scale_of(by_length("STL")[times][0])
    measured = replace(
        measured_rank(_runs_of("STL", "EquiMod"), scale, "stl-scale"), in_words=names
    )
    p = paper_table("stl-6").query("transformation == 'all'").set_index("method")["mrr"]
    claim = "STL predicts a transformed image's features better than EquiMod"
    if times > 1:
        claim += f", also when we train {times} times as long"
    return measured.beats("Table 6, by length", claim, stl, [equimod], (p["STL"], p["EquiMod"]))
