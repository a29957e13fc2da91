"""`stlkit reproduce`: the experiments behind the committed records and the shipped weights."""

from collections.abc import Sequence
from pathlib import Path

from stlkit.errors import InputError, unknown
from stlkit.profiles import default_data
from stlkit.reproduce import abcd, grids, stl, study, timing

EXPERIMENTS = {
    **dict.fromkeys(("stl-fig1", "stl-1", "weights"), stl.reproduce),
    "abcd-1": study.reproduce,
    **dict.fromkeys(abcd.GRIDS, abcd.reproduce),
    "abcd-4": timing.reproduce,
}


def reproduce(
    experiment: str,
    profile: str,
    data: str | None,
    out: Path,
    dry_run: bool,
    transfer: Sequence[str] | None = None,
) -> None:
    if experiment in grids.GRIDS:
        grids.reproduce(experiment, grids.plan(experiment, profile, data, out, transfer), dry_run)
        return
    if experiment not in EXPERIMENTS:
        raise unknown("experiment", experiment, sorted([*EXPERIMENTS, *grids.GRIDS]))
    if transfer:
        raise InputError(f"{experiment} scores on the images of --data. Leave out --transfer.")
    data = data or default_data(profile, experiment.partition("-")[0])
    EXPERIMENTS[experiment](experiment, profile, data, out, dry_run)
