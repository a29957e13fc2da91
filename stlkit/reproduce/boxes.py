"""The STL paper's Table 4."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from stlkit.data.boxes import Scenes, load_scenes
from stlkit.errors import InputError
from stlkit.evaluation.detection import Schedule, average_precision, detect, train_detector
from stlkit.reproduce.once import Record, once, rounded
from stlkit.reproduce.pretrained import Model, Study
from stlkit.training import processes
from stlkit.training.fitting import fit_settings

SCHEDULES = {
    "smoke": Schedule(4, 4, 0.02, (96,), 16),
    "quick": Schedule(240, 4, 0.02, (96,), 32),
    "cpu": Schedule(2400, 4, 0.02, (128, 160, 192), 32),
    "colab": Schedule(24_000, 4, 0.025, (320, 400, 480), 128),
    "paper": Schedule(),
}


def measure_detection(grid: Sequence[Model], study: Study) -> list[Record]:
    if len(study.transfer) != 1:
        raise InputError(f"stl-4 takes one set of boxes as --transfer; got {list(study.transfer)}.")
    train, test = load_scenes(study.transfer[0])
    images, held_out = study.images
    boxes = {"train": asdict(train.summary()), "test": asdict(test.summary())}
    setup = rounded({"boxes": boxes, "schedule": asdict(SCHEDULES[study.profile])})
    records = []
    for model in grid:
        path = study.record_path(model, f"-on-{train.name}")
        settings = fit_settings(study.settings(model), images)
        fine_tune = partial(_fine_tune, model, study, train, test, setup)
        records.append(once(path, "stl-4", settings, images, held_out, fine_tune))
        if any(records[-1]["metrics"][key] != setup[key] for key in setup):
            raise InputError(f"{path} records other boxes or another schedule. Move it away.")
    return records


def _fine_tune(
    model: Model, study: Study, train: Scenes, test: Scenes, setup: dict[str, Any]
) -> dict[str, Any]:
    run, began = study.trained(model), time.monotonic()
    out = study.out / f"{study.folder(model).name}-on-{train.name}"
    detector = train_detector(run, train, SCHEDULES[study.profile], out=out)
    scores = processes.from_first(lambda: average_precision(detect(detector, test), test))
    facts = {"label": model.label, "hardware": run.hardware, "seconds": time.monotonic() - began}
    return facts | {"metrics": setup | {"scores": scores.to_dict()}}
