"""Training and scoring one model of the ABCD paper. Its tables share these records."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stlkit.data import Images, load_train_and_test
from stlkit.evaluation import ContentCodes, content_codes, retrieve, score_content
from stlkit.evaluation.translation import translation_errors
from stlkit.methods.generative import Translator
from stlkit.methods.generator import on_frozen_code
from stlkit.profiles import choose_settings
from stlkit.profiles.abcd import PRESETS
from stlkit.reproduce.once import Record, once
from stlkit.settings import Settings
from stlkit.sources import locate, source_name
from stlkit.training import Run, train
from stlkit.training.fitting import fit_images, fit_settings

HELD_OUT = 0.1  # of a set that has no splits
_CURVE_POINTS = 20


def paper_set(name: str) -> str:
    """Which of the paper's sets a source is, by its name. Any other is put beside Cars3D."""
    known = ("Cars3D", "SmallNORB", "CelebA")
    return next((each for each in known if each.lower() in name.lower()), known[0])


@dataclass(frozen=True)
class Model:
    label: str
    method: str = "abcd"
    seed: int = 0
    overrides: dict[str, Any] = field(default_factory=dict)

    def keywords(self, profile: str, data: str) -> dict[str, Any]:
        """Those of `train`. The paper tunes ABCD's temperature and batch to two of its sets."""
        name = paper_set(source_name(locate(data))).lower()
        preset = name if self.method == "abcd" and name in PRESETS else None
        return {"profile": profile, "preset": preset, "seed": self.seed} | self.overrides

    def settings(self, profile: str, data: str) -> Settings:
        return choose_settings(self.method, **self.keywords(profile, data))

    def name(self, profile: str, data: str) -> str:
        label = re.sub(r"\W+", "_", self.label.lower())
        return f"abcd-{label}-{profile}-{source_name(locate(data))}-seed{self.seed}"


@lru_cache(maxsize=1)
def train_and_test(data: str, size: int) -> tuple[Images, Images]:
    return load_train_and_test(data, size, HELD_OUT)


def trained(model: Model, profile: str, data: str, out: Path, frozen: Run | None = None) -> Run:
    images, _ = train_and_test(data, model.settings(profile, data).size)
    keywords = model.keywords(profile, data)
    return train(
        model.method, images, frozen=frozen, out=out / model.name(profile, data), **keywords
    )


def measure(model: Model, profile: str, data: str, out: Path) -> Record:
    settings, frozen = model.settings(profile, data), None
    images, test = train_and_test(data, settings.size)
    if model.method == "generator":
        frozen = trained(Model("ABCD", seed=model.seed), profile, data, out)
        settings = on_frozen_code(settings, frozen.model, ())
    settings = fit_settings(settings, fit_images(images, settings, size_was_given=True))

    def train_and_score() -> dict[str, Any]:
        run = trained(model, profile, data, out, frozen)
        metrics: dict[str, Any] = {"scores": {}, "curves": curves(run)}
        if not frozen:  # a generator's code is that of its ABCD run
            codes = content_codes(run, images, test)
            table = score_content(codes, seed=model.seed, epochs=2 if profile == "smoke" else 100)
            metrics |= {
                "scores": table.loc["code"].to_dict(),
                "majority": table.loc["majority"].to_dict(),
            }
            metrics |= _closer_look(codes) if "top1" in table else {}
        if isinstance(run.model, Translator):
            metrics["translation"] = translation_errors(run, images, test, model.seed)
        facts = {"hardware": run.hardware, "seconds": run.seconds}
        return {"label": model.label, **facts, "metrics": metrics}

    path = out / f"{model.name(profile, data)}.json"
    return once(path, "abcd", settings, images, test, train_and_score)


def curves(run: Run) -> dict[str, list[float]]:
    """Each loss term's mean over consecutive twentieths of the run."""
    terms = run.history.drop(columns=["loss", "spread", "rank"], errors="ignore")
    bins = np.arange(len(terms)) * _CURVE_POINTS // max(1, len(terms))
    return {str(name): column.tolist() for name, column in terms.groupby(bins).mean().items()}


def _closer_look(codes: ContentCodes) -> dict[str, Any]:
    """Retrieval by the authors' rule, and how the nearest image of ours differs from the query."""
    theirs, ours = retrieve(codes, "code"), retrieve(codes)
    asked, found = (codes.factors.iloc[rows] for rows in (ours.query, ours.matches[:, 0]))
    look = {
        "code rule": {"top1": theirs.top1, "top5": theirs.top5},
        "factor right": {name: np.mean(asked[name].values == found[name].values) for name in asked},
    }
    if "azimuth" in asked:
        place, values = pd.factorize(codes.factors["azimuth"], sort=True)
        offsets = (place[ours.matches[:, 0]] - place[ours.query]) % len(values)
        shares = np.bincount(offsets, minlength=len(values)) / len(offsets)
        return look | {"azimuth steps off": shares.tolist()}
    return look
