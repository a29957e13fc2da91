"""Which images are held out from a run: those that it was not trained on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from stlkit.data import Images
from stlkit.data.images import held_out_mask, held_out_part, resized, summarise
from stlkit.data.load import held_out_split, load_as
from stlkit.data.pictures import Reading
from stlkit.errors import InputError
from stlkit.support.console import note, warn
from stlkit.training import Run
from stlkit.training.seen import Seen

_SHARE = 0.2
_TO_TELL_IT = "To give it the list, repeat its call of train with resume=True."


def seen_by(run: Run, images: Images, train: Images | None = None) -> np.ndarray | None:
    """The mask of the images that the run was trained on, or None if it cannot tell.

    A run of an earlier release has no identities. It can tell if the images are read as its own
    were, or if it is shown its own as `train`, since it has a hash of them all.
    """
    is_read_alike = (images.size, images.reading.fit) == (run.seen.size, run.reading.fit)
    if run.seen.has_identities or is_read_alike or run.history.empty:
        return run.seen.among(images)
    for part in _usual_training_parts(train) if train else ():
        if summarise(resized(part, run.settings.size)).hash == run.data.hash:
            return Seen.of(part).among(images)
    return None


def _usual_training_parts(images: Images) -> Iterator[Images]:
    yield images
    for share in (0.1, 0.2):
        yield images[~held_out_part(images, share, seed=0)]


def unseen(encoder: Any, held_out: Images, train: Images | None = None) -> Images:
    """`held_out`, less the images that `encoder` was trained on, if that is a run."""
    if not isinstance(encoder, Run):
        return held_out
    seen = seen_by(encoder, held_out, train)
    if seen is None:
        doubt = (
            f"An earlier release wrote this run, which was trained on {encoder.data.name}, and it "
            f"cannot tell whether it saw these images of {held_out.name}. {_TO_TELL_IT}"
        )
        if held_out.name == encoder.data.name:
            raise InputError(
                f"{doubt} If you know that it did not, pass run.encode as the encoder."
            )
        warn(doubt)
        seen = encoder.seen.among(held_out)
    if seen.all():
        raise InputError(
            f"The run was trained on all {len(held_out):,} of these images, so they are not held "
            "out. Split first, as in images, held_out = images.split(0.2), and train on the first."
        )
    if not seen.any():
        return held_out
    warn(f"Left out {seen.sum():,} of the held-out images, because the run was trained on them.")
    return held_out[~seen]


class ScoringSets(NamedTuple):
    fitted: Images  # for probes to learn from
    scored: Images
    is_held_out: bool  # False if a run saw, or may have seen, all that could be scored


class ModelInput(NamedTuple):
    """How one model sees a source."""

    size: int
    reading: Reading
    run: Run | None = None  # unless it is yet to be trained


def shared_parts(
    runs: Sequence[Run], readings: Sequence[Reading], source: Any
) -> list[ScoringSets]:
    """The same two parts of a source for every run, each at its size and with its reading.

    The scored part is the test split, or else the validation split, or else a fifth.
    """
    inputs = [ModelInput(run.settings.size, reading, run) for run, reading in zip(runs, readings)]
    return _parts(source, inputs, ("test", "val"))


def parts_to_compare_on(source: Any, inputs: Sequence[ModelInput], split: str) -> list[ScoringSets]:
    """The fitted part is the same for both splits, so one set of runs serves both."""
    parts = _parts(source, inputs, ("val",))
    if split == "test":
        tests = _parts(source, inputs, ("test",), or_a_fifth=False)
        parts = [test._replace(fitted=each.fitted) for each, test in zip(parts, tests)]
    if not parts[0].is_held_out:
        raise InputError(
            f"No image of {parts[0].scored.name} is left to score on, since one of the finished "
            "models was trained on them all, or on others from their folders. Give its recipe in "
            "its place, or use other images."
        )
    return parts


def _parts(
    source: Any, inputs: Sequence[ModelInput], splits: Sequence[str], or_a_fifth: bool = True
) -> list[ScoringSets]:
    @cache
    def load(size: int, reading: Reading) -> tuple[Images, Images | None]:
        train = load_as(source, "train", size, reading)
        return train, held_out_split(source, train, splits)

    sets = [load(each.size, each.reading) for each in inputs]
    train, test = sets[0]
    if not (test or or_a_fifth):
        raise InputError(f"{train.name} has no {splits[0]} split to score on. Leave split out.")
    is_barred = Seen.of(train).among(test) if test else np.zeros(len(train), bool)
    for size, reading, run in inputs:
        if run and run.seen.size and not run.seen.has_identities:  # it knows only its own pixels
            size, reading = run.seen.size, replace(reading, fit=run.reading.fit)
        if run:
            is_barred |= _possibly_seen(run, *load(size, reading))

    mask, is_held_out = _scored_mask(train, test, is_barred)
    return [
        ScoringSets(train, test[mask], is_held_out)
        if test
        else ScoringSets(train[~mask], train[mask], is_held_out)
        for train, test in sets
    ]


def _possibly_seen(run: Run, train: Images, test: Images | None) -> np.ndarray:
    seen = seen_by(run, test or train, train)
    if seen is not None:
        return seen
    note(f"An earlier release wrote {run}, and it cannot tell which images it saw. {_TO_TELL_IT}")
    return np.ones(len(test or train), bool)


def _scored_mask(
    train: Images, test: Images | None, is_barred: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Of `test` if there is one, and else of `train`; and whether it avoids the barred images."""
    if not (test or is_barred.any()):
        return held_out_mask(train, _SHARE), True
    mask = ~is_barred if test else held_out_part(train, _SHARE, 0, barred=is_barred)
    if not mask.any():
        return (is_barred if test else held_out_mask(train, _SHARE)), False
    if test and is_barred.any():
        note(f"Left out {is_barred.sum():,} held-out images that are among the training images.")
    return mask, True
