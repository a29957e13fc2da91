"""An experiment is data: models to train, and scores to take. A job is a reader's call of one."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from stlbook.recording import rounded
from stlkit.data import Images, load_train_and_test
from stlkit.data.boxes import scenes_name
from stlkit.data.catalogue import locate, source_name
from stlkit.errors import InputError, unknown
from stlkit.methods import METHODS
from stlkit.profiles import choose_settings, keywords_of, overridden
from stlkit.support import processes
from stlkit.support.settings import MANNER, Settings
from stlkit.training import Run

Record = dict[str, Any]
Metrics = dict[str, Any]
EMBEDDED, FULL = ("smoke", "quick"), ("colab", "paper")
# Copies of these sets number their azimuths as the originals do, which a table cannot declare.
_WHOLE_TURNS = {"cars3d": 24, "smallnorb": 36}


def with_periods(images: Images) -> Images:
    for name, turn in _WHOLE_TURNS.items():
        if name in images.name.lower():
            return replace(images, periods={"azimuth": turn})
    return images


@dataclass(frozen=True)
class Model:
    label: str
    method: str = "abcd"
    overrides: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    length: float = 1  # times the profile's, so that a step that costs more gets the same time
    frozen: "Model | None" = None  # for a generator, the model whose code it draws
    file_name: str = ""  # if that is not made from the label

    @property
    def slug(self) -> str:
        return self.file_name or re.sub(r"\W+", "_", self.label.lower())


def seeded(*models: Model, seeds: Sequence[int] = (0, 1, 2)) -> list[Model]:
    return [
        replace(model, seed=seed, frozen=model.frozen and replace(model.frozen, seed=seed))
        for model in models
        for seed in seeds
    ]


@dataclass(frozen=True)
class Effort:
    """How hard the scores try."""

    penalties: Sequence[float]  # of the linear probe
    iterations: int  # the most for each of its fits
    rounds: int  # of fresh pairs, for the probes that predict a transformation
    epochs: int  # over those pairs
    images: int  # whose views are ranked
    views: int = 60  # of each of those
    probe_images: int = 5000  # to fit the probes on; STL-10 has this many with labels
    test_images: int | None = None  # for the probes and the code; by default all
    probe_epochs: int = 100  # of the probe of a content code
    transfer_images: int | None = None  # to fit the linear probe on; by default all


@dataclass(frozen=True)
class Subject:
    """What a score is taken of."""

    job: "Job"
    model: Model
    run: Run
    images: Images
    test: Images
    effort: Effort
    is_rehearsal: bool = False  # then it must be quick, and write nothing


@dataclass(frozen=True)
class Score:
    """`measure` returns entries for a record's metrics, and `key` is always among them."""

    key: str
    measure: Callable[[Subject], Metrics]
    methods: Sequence[str] = ()  # for which it is taken; by default all
    of_the_data: bool = False  # then it needs no model, and the first untrained one's record has it

    def applies_to(self, model: Model, among: Sequence[Model]) -> bool:
        if self.of_the_data:
            return [model] == [each for each in among if each.label == "untrained"][:1]
        return not self.methods or model.method in self.methods

    def is_in(self, metrics: Metrics) -> bool:
        return self.key in metrics

    def add_to(self, metrics: Metrics, subject: Subject) -> None:
        metrics.update(rounded(processes.from_first(lambda: self.measure(subject))))


@dataclass(frozen=True)
class Experiment:
    records: str  # the name that `load_records` finds them under; tables that share models share it
    prefix: str  # of the names of its folders and files
    models: Sequence[Model]
    scores: Sequence[Score]
    show: Callable[["Job", list[Record]], None]
    data: tuple[str, str]  # by default: for the embedded profiles, and for the others
    held_out: float = 0.2  # of a set that has no splits

    # The rest is for the experiments that need it.
    sets: Callable[["Job"], Sequence[str]] | None = None  # the default of --transfer
    set_scores: Callable[["Job", int], Sequence[Score]] | None = None  # on those, at an image size
    keywords: Callable[["Job", Model], dict[str, Any]] | None = None  # for `train`, under --set
    select: Callable[["Job", Images, Images], tuple[Images, Images]] | None = None  # or refuses
    effort: dict[str, Effort] = field(default_factory=dict)  # where it is not the profile's
    ships: Model | None = None  # whose weights are written at the end


def penalties(count: int) -> list[float]:
    return np.logspace(-6, 5, count).tolist()


# The full effort follows the STL paper's App. C, and uses every test image.
_FULL = Effort(penalties(45), iterations=5000, rounds=50, epochs=1, images=8000)
_SMALL = Effort(penalties(15), iterations=5000, rounds=4, epochs=6, images=200)
LEAST_EFFORT = Effort(
    penalties(3),
    iterations=10,
    rounds=1,
    epochs=1,
    images=8,
    views=6,
    probe_images=128,
    test_images=128,
    probe_epochs=2,
)
EFFORT = {"smoke": LEAST_EFFORT, "quick": _SMALL, "cpu": _SMALL, "colab": _FULL, "paper": _FULL}


@dataclass
class Job:
    name: str
    experiment: Experiment
    profile: str
    out: Path
    data: str = ""
    transfer: Sequence[str] = ()
    overrides: dict[str, Any] = field(default_factory=dict)  # from --set
    gaps: list[str] = field(default_factory=list)  # transfer sets that could not be had
    _images: dict[int, tuple[Images, Images]] = field(default_factory=dict)
    _scores: dict[int, Sequence[Score]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        embedded, real = self.experiment.data
        self.data = self.data or (embedded if self.profile in EMBEDDED else real)
        self.data_name = source_name(locate(self.data))
        if self.transfer and not self.experiment.sets:
            raise InputError(f"{self.name} scores on the images of --data. Leave out --transfer.")
        if not self.transfer and self.experiment.sets:
            self.transfer = self.experiment.sets(self)
        elif not self.has_boxes:  # a misspelt name is no gap; boxes have other names
            for source in self.transfer:
                locate(source)
        self._check_overrides()

    @property
    def has_boxes(self) -> bool:
        return self.experiment.records == "stl-4"

    @property
    def effort(self) -> Effort:
        return self.experiment.effort.get(self.profile, EFFORT[self.profile])

    @property
    def manner(self) -> dict[str, Any]:
        return {name: value for name, value in self.overrides.items() if name in MANNER}

    def keywords(self, model: Model) -> dict[str, Any]:
        """For `choose_settings`. What makes a model what its label says wins over --set."""
        keywords: dict[str, Any] = {"profile": self.profile, "seed": model.seed}
        if self.experiment.keywords:
            keywords.update(self.experiment.keywords(self, model))
        taken = _settable(model)
        asked = {name: value for name, value in self.overrides.items() if name in taken}
        keywords = overridden(overridden(keywords, asked), model.overrides)
        if model.length != 1:
            usual = choose_settings(model.method, **keywords)
            length = "epochs" if usual.steps is None else "steps"
            keywords[length] = round(model.length * getattr(usual, length))
        return keywords

    def settings(self, model: Model) -> Settings:
        return choose_settings(model.method, **self.keywords(model))

    def folder(self, model: Model) -> Path:
        parts = [self.experiment.prefix, model.slug, self.profile, self.data_name]
        return self.out / f"{'-'.join(parts)}-seed{model.seed}"

    def record_path(self, model: Model) -> Path:
        suffix = f"-on-{scenes_name(self.transfer[0])}" if self.has_boxes else ""
        return self.out / f"{self.folder(model).name}{suffix}.json"

    def images(self, model: Model) -> tuple[Images, Images]:
        """To train on, and to score on. They are loaded when first needed."""
        size = self.settings(model).size
        if size not in self._images:
            share = self.experiment.held_out  # and the papers' protocol takes central squares
            images, test = load_train_and_test(self.data, size, share, fit="centre")
            if self.experiment.select:
                images, test = self.experiment.select(self, images, test)
            self._images[size] = with_periods(images), with_periods(test)
        return self._images[size]

    def scores(self, model: Model) -> list[Score]:
        """The first call fetches whatever data the scores need."""
        size = self.settings(model).size
        if size not in self._scores:
            more = self.experiment.set_scores
            self._scores[size] = [*self.experiment.scores, *(more(self, size) if more else ())]
        return [s for s in self._scores[size] if s.applies_to(model, self.experiment.models)]

    def _check_overrides(self) -> None:
        known = MANNER - {"max_minutes"}
        for model in self.experiment.models:
            known |= _settable(model)
        for name in self.overrides.keys() - known:
            raise unknown(f"setting for {self.name}", name, sorted(known))
        for model in self.experiment.models:
            self.settings(model)


def _settable(model: Model) -> set[str]:
    taken = keywords_of(model.method, model.overrides.get("base", "simclr"))
    if METHODS[model.method].presets:
        taken.add("preset")
    return taken - {"seed"}
