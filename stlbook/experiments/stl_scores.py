"""The scores that the STL paper's experiments, and ours beyond it, take of a run."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import pandas as pd
import torch
from sklearn.metrics import r2_score
from torch import Tensor
from torch.nn import functional as F

from stlbook.experiments.colour_and_place import colour_histogram, placed, with_histogram
from stlbook.experiments.experiment import Job, Metrics, Score, Subject, with_periods
from stlbook.experiments.runner import ending
from stlbook.recording import rounded, save_compact
from stlkit import evaluation
from stlkit.audit.reporting import equivariance_error
from stlkit.data import Images, Task, load_scenes, load_task
from stlkit.data.catalogue import source_name
from stlkit.data.factors import periods_of
from stlkit.data.images import content_factors, some, summarise
from stlkit.data.samplers import PLACE, PairBatches
from stlkit.errors import InputError
from stlkit.evaluation import Schedule
from stlkit.evaluation.codes import Code, fit_mlp
from stlkit.evaluation.features import Encoder
from stlkit.evaluation.layers import Layers, evenly
from stlkit.evaluation.probes import sweep_penalties
from stlkit.evaluation.summary import probe_answers
from stlkit.losses.stl import partner
from stlkit.report import layer_table
from stlkit.results.paired import packed
from stlkit.support import processes
from stlkit.support.console import warn
from stlkit.training import Run, load_run
from stlkit.transforms.labels import unchanged

WITH_PHI = ("stl", "sen", "equimod", "sie")
DETECTOR_SCHEDULES = {
    "smoke": Schedule(4, 4, 0.02, (96,), 16),
    "quick": Schedule(240, 4, 0.02, (96,), 32),
    "cpu": Schedule(2400, 4, 0.02, (128, 160, 192), 32),
    "colab": Schedule(24_000, 4, 0.025, (320, 400, 480), 128),
    "paper": Schedule(),
}


def _test_images(subject: Subject) -> Images:
    most = subject.effort.test_images
    return subject.test if most is None else some(subject.test, most)


def _rows(table: pd.DataFrame) -> Any:
    return table.reset_index().to_dict("records")


def _space(subject: Subject, project: Any = None) -> evaluation.EquivariantSpace:
    known = some(subject.images, min(1024, subject.effort.probe_images))
    return evaluation.EquivariantSpace(subject.run, known, project=project)


def _codes_of(run: Run, images: Images, code: Code | None = None) -> evaluation.Codes:
    pairs = max(2, 400 // len(images))
    return evaluation.transformation_codes(run, images, pairs_per_image=pairs, code=code)


def _prediction(subject: Subject) -> Metrics:
    effort = subject.effort
    fitted = some(subject.images, effort.probe_images)
    scores = evaluation.predict_transformations(
        subject.run, fitted, _test_images(subject), rounds=effort.rounds, epochs=effort.epochs
    )
    return {"prediction": scores.to_dict()}


def _equivariance(subject: Subject) -> Metrics:
    chosen = some(subject.test, subject.effort.images)
    views = subject.effort.views
    table = evaluation.score_equivariance(_space(subject), chosen, transformations=views)
    return {"equivariance": _rows(table)}


def _ways(subject: Subject) -> Metrics:
    """The paper does not say where it compares a prediction with the views. We try three ways."""
    g_equi = subject.run.model.get_submodule("g_equi")
    # `EquivariantSpace` measures a module's statistics afresh, and calls a function as it is.
    ways = {
        "own statistics": None,
        "stored statistics": g_equi.forward,
        "no projector": torch.clone,
    }
    chosen, rows = some(subject.test, subject.effort.images), []
    for way, project in ways.items():
        space = _space(subject, project)
        table = evaluation.score_equivariance(space, chosen, transformations=subject.effort.views)
        rows += _rows(table.xs("φ", level="predictor")[["mrr"]].assign(way=way))
    return {"ways": rows}


def _laws(subject: Subject) -> Metrics:
    chosen = some(subject.test, min(200, subject.effort.images))  # "same image" depends on this
    table = evaluation.score_group_laws(_space(subject), chosen)
    return {"laws": _rows(table.groupby(["walk", "predictor"], sort=False).mean())}


def _crop_apart(codes: evaluation.Codes) -> float:
    """How many times as far a colour change's code is from a crop's as from another colour's."""
    vectors, types = torch.from_numpy(codes.vectors[:4000]), codes.types[:4000]
    distances, colour = torch.cdist(vectors, vectors).numpy(), types != "crop"
    other_colour = colour[:, None] & colour & (types[:, None] != types)
    return float(distances[colour][:, ~colour].mean() / distances[other_colour].mean())


def _codes(subject: Subject) -> Metrics:
    run, test = subject.run, _test_images(subject)
    codes = _codes_of(run, test)
    scores = evaluation.score_codes(codes).to_dict()
    scores["image"] = evaluation.image_dependence(
        run, test, transformations=min(32, subject.effort.views)
    )
    scores["crop apart"] = _crop_apart(codes)
    return {"codes": scores}


def _weights(subject: Subject) -> Metrics:
    """The left of the paper's Fig. 1: distances between φ's matrices, not between their codes."""
    codes = _codes_of(subject.run, some(_test_images(subject), 1000))
    weight = subject.run.model.get_parameter("phi.weight").detach().cpu().flatten(0, 1)
    # With W = QR, the short vectors Ru are as far apart as the matrices Wu.
    short = codes.vectors @ torch.linalg.qr(weight).R.T.numpy()
    return {"weights": {"crop apart": _crop_apart(replace(codes, vectors=short))}}


def _subtraction(subject: Subject) -> Metrics:
    """The plainest rival of a code: the direction in which a change moves untrained features."""

    def direction(before: Tensor, after: Tensor) -> Tensor:
        return F.normalize(after - before)

    codes = _codes_of(subject.run, _test_images(subject), direction)
    return {"subtraction": evaluation.score_codes(codes).to_dict()}


def _probes(subject: Subject) -> Metrics:
    def scores(run: Run) -> dict[Any, float]:
        found = {}
        if subject.images.labels is not None and not subject.is_rehearsal:
            found["linear"] = evaluation.linear_probe(run, subject.images, subject.test)
        if subject.images.labels is not None:
            found["knn"] = evaluation.knn_probe(run, subject.images, subject.test)
        if run.settings.method == "stl":
            codes = _codes_of(run, _test_images(subject))
            found.update(evaluation.score_codes(codes).to_dict())
        return found

    return {"untrained": scores(subject.run.untrained()), "trained": scores(subject.run)}


def _probes_of_what_ships(subject: Subject) -> Metrics:
    """Write the weights, and score them after their rounding."""
    if subject.is_rehearsal:
        return _probes(subject)
    path = save_compact(subject.run, subject.job.folder(subject.model))
    return _probes(replace(subject, run=load_run(path, device=str(subject.run.device))))


def _stages(run: Run) -> list[str]:
    """Five of the stages that a network from timm declares, from its first to its last."""
    backbone: Any = run.model.encoder.backbone
    return evenly([stage["module"] for stage in backbone.feature_info], 5)


def _layers(subject: Subject) -> Metrics:
    if subject.is_rehearsal:
        return {"layers": len(subject.run.encode(subject.test[:2]))}
    layers = Layers(subject.run, subject.test, _stages(subject.run))
    table = layer_table(layers, layers.inner + layers.final, subject.test, 120)
    return {"layers": table.to_dict("records")}


def _errors(subject: Subject) -> Metrics:
    images = subject.test[:4] if subject.is_rehearsal else subject.test
    table = equivariance_error(subject.run, images, layers=_stages(subject.run))
    return {"errors": table.to_dict("records")}


def _validation(subject: Subject) -> Metrics:
    """The linear probe of `compare`, as a row of the kind that `paired_gap` reads."""
    images = subject.images
    right = probe_answers(subject.run, images, subject.test)["linear"]
    return {"transfer": [{"set": images.name, "accuracy": right.mean(), "right": packed(right)}]}


def _position(subject: Subject) -> Metrics:
    """A linear probe names the place of a small grey picture."""
    known = some(subject.images, min(2000, subject.effort.probe_images))
    right = probe_answers(subject.run, placed(known), placed(_test_images(subject)))["linear"]
    return {"position": [{"set": "places", "accuracy": right.mean(), "right": packed(right)}]}


POSITION = Score("position", _position)
VALIDATION = Score("transfer", _validation)
LAYERS = Score("layers", _layers)
ERRORS = Score("errors", _errors)
WAYS = Score("ways", _ways)
TRAINING = Score("training", lambda subject: {"training": ending(subject.run)})
PREDICTION = Score("prediction", _prediction)
EQUIVARIANCE = Score("equivariance", _equivariance, WITH_PHI)
LAWS = Score("laws", _laws, WITH_PHI)
CODES = Score("codes", _codes, ["stl"])
WEIGHTS = Score("weights", _weights, ["stl", "equimod"])
SUBTRACTION = Score("subtraction", _subtraction, of_the_data=True)
PROBES = Score("trained", _probes)
SHIPPED_PROBES = Score("trained", _probes_of_what_ships)


@dataclass(frozen=True, kw_only=True)
class TransferScore(Score):
    """One row under `part`, so that tables with different sets can share a record."""

    set_name: str
    digest: str
    part: str

    def is_in(self, metrics: Metrics) -> bool:
        known = {row["set"]: row["hash"] for row in metrics.get(self.part, [])}
        if known.get(self.set_name, self.digest) != self.digest:
            raise InputError(
                f"A record in --out was scored on other images named {self.set_name}. Rename these."
            )
        return self.set_name in known

    def add_to(self, metrics: Metrics, subject: Subject) -> None:
        row = rounded(processes.from_first(lambda: self.measure(subject)))
        metrics.setdefault(self.part, []).append({"set": self.set_name, **row, "hash": self.digest})


# For each part of a record that has transfer scores, the features that the probe gets.
_FEATURES: dict[str, Callable[[Subject], Encoder]] = {
    "transfer": lambda subject: subject.run,
    "with histogram": lambda subject: with_histogram(subject.run, subject.images),
    "histogram alone": lambda subject: colour_histogram,
}


def _transfer(tasks: dict[str, Task], name: str, part: str, subject: Subject) -> Metrics:
    task, effort = tasks[name], subject.effort
    result = sweep_penalties(
        _FEATURES[part](subject), task, effort.penalties, effort.iterations, until_overfitted=True
    )
    return {
        "accuracy": result.accuracy,
        "validation": result.validation.max(),
        "strength": result.strength,
        "classes": len(task.train.classes),
        "right": packed(result.right),
    }


def transfer_scores(job: Job, size: int, histograms: bool = False) -> list[Score]:
    """In-domain, if there are labels, and then each set that can be had.

    With `histograms`, only the other sets are scored, and in all three ways of `_FEATURES`.
    """
    images, _ = job.images(job.experiment.models[0])
    sources = [job.data] if images.labels is not None and not histograms else []
    tasks: dict[str, Task] = {}  # only the first process scores, so only it holds them

    def load() -> tuple[dict[str, str], list[str]]:
        digests: dict[str, str] = {}
        gaps = []
        for source in dict.fromkeys([*sources, *job.transfer]):
            try:
                task = load_task(source, size, fit="centre")
            except InputError as error:
                warn(f"{source} will be a gap in the table. {error}")
                gaps.append(source_name(source))
                continue
            if most := job.effort.transfer_images:
                task = replace(task, train=some(task.train, most))
            parts = (task.train, task.validation, task.test)
            digest = "".join(summarise(part).hash[:6] for part in parts)
            if digests.setdefault(task.train.name, digest) != digest:
                raise InputError(f"Two different sets are named {task.train.name}. Rename one.")
            tasks[task.train.name] = task
        return digests, gaps

    digests, job.gaps = processes.from_first(load)
    return [
        TransferScore(
            f"{part}, {name}",
            partial(_transfer, tasks, name, part),
            of_the_data=part == "histogram alone",
            set_name=name,
            digest=digest,
            part=part,
        )
        for part in (_FEATURES if histograms else ["transfer"])
        for name, digest in digests.items()
    ]


@dataclass(frozen=True, kw_only=True)
class DetectionScore(Score):
    """Every process takes part in this one."""

    setup: Metrics

    def is_in(self, metrics: Metrics) -> bool:
        if metrics and any(metrics[key] != self.setup[key] for key in self.setup):
            raise InputError("A record in --out has other boxes or another schedule. Move it away.")
        return bool(metrics)

    def add_to(self, metrics: Metrics, subject: Subject) -> None:
        metrics.update(self.setup, scores=rounded(self.measure(subject)))


def detection_scores(job: Job, size: int) -> list[Score]:
    if len(job.transfer) != 1:
        raise InputError(f"{job.name} takes one set of boxes as --transfer; got {job.transfer}.")
    train, test = load_scenes(job.transfer[0])
    schedule = DETECTOR_SCHEDULES[job.profile]

    def measure(subject: Subject) -> Metrics:
        if subject.is_rehearsal:
            short, asked = replace(schedule, steps=2, learning_rate=1e-6), test[:2]
            detector = evaluation.train_detector(subject.run, train, short, progress=False)
        else:
            folder, asked = job.record_path(subject.model).with_suffix(""), test
            detector = evaluation.train_detector(subject.run, train, schedule, out=folder)

        def precision() -> Any:
            return evaluation.average_precision(evaluation.detect(detector, asked), asked).to_dict()

        return processes.from_first(precision)

    boxes = {"train": asdict(train.summary()), "test": asdict(test.summary())}
    setup = rounded({"boxes": boxes, "schedule": asdict(schedule)})
    return [DetectionScore("detection", measure, setup=setup)]


_PROBE_BATCH = 256


def rotation_period(images: Images) -> tuple[str, float]:
    """The first factor that is an angle, and the length of its whole turn."""
    for name, period in periods_of(content_factors(images), with_periods(images).periods).items():
        if period > 0:
            return name, period
    raise InputError(
        f"{images.name} needs a factors.csv with an angle that varies within an object, in a "
        "column such as azimuth, in degrees."
    )


def _pairs(images: Images, subject: Subject, starts: str = "own") -> PairBatches:
    settings = subject.run.settings
    return PairBatches(images, settings.pairs, settings.pair_period, _PROBE_BATCH, 1, starts)


def _rotation_r_squared(subject: Subject) -> float:
    """As in SIE's paper, an MLP reads two views' features and regresses the turn between them."""

    def examples(images: Images, batches: int) -> tuple[Tensor, Tensor]:
        pairs = _pairs(images, subject)
        rows = torch.cat([pairs(step) for step in range(batches)])
        angle = 2 * torch.pi * pairs.places[rows].diff()
        return subject.run.encode(images)[rows].flatten(1), torch.cat([angle.cos(), angle.sin()], 1)

    known = examples(subject.images, 6 * subject.effort.probe_epochs)
    probe = fit_mlp(known, 2, F.mse_loss, 1, torch.Generator().manual_seed(0))
    inputs, truth = examples(subject.test, 16)
    return float(r2_score(truth, probe(inputs)))


def _rotation_ranks(
    space: evaluation.EquivariantSpace, features: Tensor, pairs: PairBatches
) -> dict[str, float]:
    """Turn a view of an unseen object by its partner's code, and rank that object's real views."""
    before, after = torch.cat([pairs(step) for step in range(16)]).T
    first, second = ({**unchanged(len(r)), PLACE: pairs.places[r]} for r in (before, after))
    code = partner(space.code(features[before], features[after], first, second))

    candidates = pairs.grid[pairs.tracks[torch.searchsorted(pairs.rows, before.contiguous())]]
    real, start = space.real(space.part(features))[candidates], space.part(features[before])
    guesses = {"mrr": space.predicted(space.move(code, start)), "mrr, unmoved": space.real(start)}
    scores = {}
    for name, guess in guesses.items():
        nearness = (real @ guess[:, :, None])[:, :, 0].masked_fill(candidates < 0, -2)
        ranked = candidates.gather(1, nearness.argsort(dim=1, descending=True, stable=True))
        scores[name] = (1 / (1 + (ranked == after[:, None]).byte().argmax(1))).mean().item()
    return scores


def _rotations(subject: Subject) -> Metrics:
    scores = {"r2": _rotation_r_squared(subject)}
    if subject.model.method in WITH_PHI:
        space = evaluation.EquivariantSpace(subject.run, subject.images)
        features = subject.run.encode(subject.test)
        shared, own = (
            _rotation_ranks(space, features, _pairs(subject.test, subject, starts))
            for starts in ("shared", "own")
        )
        scores |= {**shared, "mrr, own start": own["mrr"]}
    return {"rotations": scores}


ROTATIONS = Score("rotations", _rotations)
