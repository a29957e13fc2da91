"""The one runner: it trains and scores whatever an experiment's records still lack."""

import hashlib
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import Timeout

from stlbook.experiments.experiment import LEAST_EFFORT, Job, Model, Record, Score, Subject
from stlbook.recording import new_record, rounded, save_compact, save_record
from stlkit.data import Images
from stlkit.data.images import summarise
from stlkit.errors import InputError, TrainingError
from stlkit.methods.lord import on_frozen_code
from stlkit.profiles import overridden
from stlkit.results import read_record
from stlkit.support import devices, processes
from stlkit.support.console import duration, note
from stlkit.support.settings import Settings, differences
from stlkit.support.storage import locked
from stlkit.training import Run, loop, train
from stlkit.training.folder import RunFolder
from stlkit.training.migrations import stored_settings
from stlkit.training.plan import fit_images, fit_settings
from stlkit.training.trainer import seconds_left


def carry_out(*jobs: Job, show: bool = True) -> None:
    for job in jobs:  # missing data and faults must show before any time is spent
        processes.join(devices.choose_device(job.manner.get("device")))
        for model in job.experiment.models:
            job.images(model)
            job.scores(model)
        rehearse(job)
    _forecast(jobs)
    for job in jobs:
        records = run_job(job)
        if show:
            job.experiment.show(job, records)
        if shipped := job.experiment.ships:
            save_compact(trained(job, shipped), job.folder(shipped))


def _forecast(jobs: Sequence[Job]) -> None:
    left = {
        job.folder(model): (job, model)
        for job in jobs
        for model in job.experiment.models
        if job.profile != "smoke" and not job.record_path(model).exists()
    }
    if left and processes.count() == 1:
        seconds = sum(
            seconds_left(
                model.method, job.images(model)[0], out, **job.keywords(model), **job.manner
            )
            for out, (job, model) in left.items()
        )
        note(f"Training the {len(left)} models that are left takes about {duration(seconds)}.")


def run_job(job: Job) -> list[Record]:
    """A record for each model. A model that another job is working on is left until last."""
    models = job.experiment.models
    records: dict[int, Record] = {}
    failures: dict[int, str] = {}
    for wait in (False, True):
        for number, model in enumerate(models):
            with ExitStack() as held:
                if number in records or number in failures or not _lock(job, model, held, wait):
                    continue
                try:
                    records[number] = _complete(job, model)
                except TrainingError as error:
                    failures[number] = f"{model.label}, seed {model.seed}: {error}"
                    note(f"{failures[number]}\nThe other models go on.")
    if failures:
        raise TrainingError("\n".join(["These models have no record:", *failures.values()]))
    return [records[number] for number in range(len(models))]


def rehearse(job: Job) -> None:
    """Try each kind of model for two steps, and each score once, so that faults show at once."""
    tried_models: set[str] = set()
    tried_scores: set[str] = set()
    for model in job.experiment.models:
        lacking = _lacking(job, model, _stored(job.record_path(model)))
        if not lacking or model.label in tried_models:
            continue
        if not tried_models:
            note("Trying every stage for two steps first.")
        tried_models.add(model.label)
        run = _two_steps(job, model)
        subject = Subject(job, model, run, *job.images(model), LEAST_EFFORT, is_rehearsal=True)
        for score in lacking:
            if score.key not in tried_scores:
                tried_scores.add(score.key)
                score.add_to({}, subject)


def _two_steps(job: Job, model: Model) -> Run:
    keywords = overridden(job.keywords(model) | job.manner, {"steps": 2})
    keywords.update(compile=False, progress=False, tensorboard=False)
    frozen = _two_steps(job, model.frozen) if model.frozen else None
    return train(model.method, job.images(model)[0], frozen=frozen, **keywords)


def trained(job: Job, model: Model, frozen: Run | None = None) -> Run:
    keywords = {**job.keywords(model), **job.manner}
    images, _ = job.images(model)
    return train(model.method, images, frozen=frozen, out=job.folder(model), **keywords)


def _lock(job: Job, model: Model, held: ExitStack, wait: bool) -> bool:
    """Whether this job may now work on the model, until `held` closes."""

    def attempt() -> bool:
        try:
            held.enter_context(locked(job.out / ".locks" / job.folder(model).name, wait))
        except Timeout:
            note(f"Another job is working on {model.label}, seed {model.seed}.")
            return False
        except OSError as error:
            raise InputError(
                f"Cannot write to {job.out}: {error.strerror}. Choose another --out."
            ) from None
        return True

    return processes.from_first(attempt)


def _stored(path: Path) -> Record | None:
    return processes.from_first(lambda: read_record(path) if path.exists() else None)


def _lacking(job: Job, model: Model, record: Record | None) -> list[Score]:
    metrics = record["metrics"] if record else {}
    return [score for score in job.scores(model) if not score.is_in(metrics)]


def _complete(job: Job, model: Model) -> Record:
    """The model's record. It is saved after each score, so an interruption loses only that one."""
    images, test = job.images(model)
    path, settings, frozen = job.record_path(model), job.settings(model), None
    if model.frozen:
        with ExitStack() as held:
            _lock(job, model.frozen, held, wait=True)
            frozen = trained(job, model.frozen)
        settings = on_frozen_code(settings, frozen.model, ())
    settings = fit_settings(settings, fit_images(images, settings, size_was_given=True))
    data = describe_data(images, test)

    record = _stored(path)
    lacking = _lacking(job, model, record)
    if record:
        require_same(record, path, settings, data)
        if not lacking:
            note(f"{path} exists; not run again.")
            return record

    run = trained(job, model, frozen)
    if record and record["metrics"].get("training", ending(run)) != ending(run):
        raise InputError(
            f"{path} describes another run than {job.folder(model)}, which was probably trained "
            "again on other hardware. Move that record away to score this run afresh."
        )
    record = record or new_record(
        job.experiment.records,
        label=model.label,
        settings=dict(vars(settings)),
        data=data,
        device=run.device.type,
        hardware=run.hardware,
        seconds=run.seconds,
        metrics={},
    )
    for score in lacking:
        note(f"Scoring {model.label}, seed {model.seed}: {score.key}.")
        score.add_to(record["metrics"], Subject(job, model, run, images, test, job.effort))
        processes.from_first(lambda: save_record(path, record))
    return record


def ending(run: Run) -> dict[str, float]:
    """The mean of each logged value over the last steps."""
    return rounded(run.history.tail(loop.WINDOW).mean().dropna().to_dict())


def describe_data(images: Images, test: Images) -> dict[str, Any]:
    data = asdict(summarise(images))
    data["test"] = asdict(summarise(test))
    tables = [
        each.factors.to_csv(index=False) for each in (images, test) if each.factors is not None
    ]
    data["factors"] = hashlib.sha256("".join(tables).encode()).hexdigest()[:16] if tables else None
    return data


def require_same(record: Record, path: Path, settings: Settings, data: dict[str, Any]) -> None:
    recorded = {"factors": data["factors"], **record["data"]}  # that entry is optional
    changed = differences(settings, stored_settings(record["settings"], path))
    changed += [f"the data's {key} differs" for key in data if recorded[key] != data[key]]
    if changed == ["the data's factors differs"]:
        raise InputError(
            f"{path} was scored with another factors.csv. Delete that record to score its run "
            "again, or choose another --out."
        )
    if changed:
        raise InputError(
            f"{path} records other settings or data: {'; '.join(changed)}. Choose another --out."
        )


def list_runs(job: Job) -> None:
    """`--dry-run`. It needs no data."""
    rows = []
    for model in job.experiment.models:
        settings, folder, state = job.settings(model), job.folder(model), "to do"
        if job.record_path(model).exists():
            state = "recorded"
        elif folder.is_dir() and (checkpoint := RunFolder(folder).newest()):
            state = f"at step {checkpoint.step:,}"
        length = (
            f"{settings.epochs} epochs" if settings.steps is None else f"{settings.steps:,} steps"
        )
        rows.append({"model": model.label, "seed": model.seed, "length": length, "state": state})
    left = sum(row["state"] != "recorded" for row in rows)
    note(pd.DataFrame(rows).to_string(index=False))
    note(f"\n{left} of {len(rows)} runs are left, at {job.profile} on {job.data}.")
    if job.transfer:
        note(f"They are scored on: {', '.join(job.transfer)}.")
