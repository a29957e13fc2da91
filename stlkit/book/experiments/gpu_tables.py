"""The experiments behind `stlkit reproduce gpu`. Each is sized for a few minutes of an H100."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from stlkit.book.experiments import abcd_tables, stl_tables
from stlkit.book.experiments.experiment import EMBEDDED, FULL, Effort, Experiment, Model, seeded
from stlkit.book.experiments.job import Job, penalties
from stlkit.book.experiments.stl_scores import CODES, EQUIVARIANCE, PREDICTION
from stlkit.book.experiments.stl_tables import AUGSELF, EQUIMOD, SHARP, SIE, SIMCLR, STL
from stlkit.book.gpu.data import PRETRAINING_COPY, TRANSFER_COPIES

_EFFORT = Effort(penalties(12), iterations=5000, rounds=4, epochs=6, images=500)


def _short_run(job: Job, model: Model) -> dict[str, Any]:
    return {"size": 64, "steps": 6000} if job.profile in FULL else {}


def _sets(job: Job) -> Sequence[str]:
    if job.data_name == PRETRAINING_COPY:
        return TRANSFER_COPIES
    return ["toys"] if job.profile in EMBEDDED else stl_tables.FOUR_SETS


def _stl(*models: Model) -> Experiment:
    return replace(
        stl_tables.table(models, PREDICTION, EQUIVARIANCE, CODES, transfer=True),
        records="gpu-stl",
        prefix="gpu-stl",
        transfer=_sets,
        keywords=_short_run,
        effort=dict.fromkeys(FULL, _EFFORT),
    )


def _abcd(*models: Model) -> Experiment:
    return replace(abcd_tables.table(*models), records="gpu-abcd", prefix="gpu-abcd")


EXPERIMENTS = {
    "gpu-abcd": _abcd(abcd_tables.ABCD, abcd_tables.UNTRAINED),
    "gpu-stl": _stl(SIMCLR, STL, stl_tables.UNTRAINED),
    "gpu-stl-seeds": _stl(*seeded(SIMCLR, STL, seeds=[1]), *seeded(SIMCLR, STL, seeds=[2])),
    "gpu-abcd-seeds": _abcd(*seeded(abcd_tables.ABCD, seeds=[1, 2])),
    "gpu-stl-rivals": _stl(EQUIMOD, AUGSELF, SIE, replace(SHARP, length=1)),
}
