"""The scores that the ABCD paper's experiments, and ours beyond it, take of a run."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from stlbook.experiments.experiment import EMBEDDED, Metrics, Score, Subject
from stlbook.experiments.no_training import baseline_codes, gradient_histograms
from stlbook.tables import paper_set
from stlkit.data import Images
from stlkit.data.images import UNLABELLED, content_factors, with_domains
from stlkit.data.numbers import as_factor
from stlkit.errors import InputError
from stlkit.evaluation import (
    ContentCodes,
    content_codes,
    deep_probe,
    measure_invariance,
    retrieve,
    score_content,
)
from stlkit.evaluation.features import features_of
from stlkit.evaluation.labels import check_features
from stlkit.methods import recipes
from stlkit.support.settings import values_at
from stlkit.training import Run
from stlkit.transforms import STUDIED

_MOST_IMAGES = 1000


def translation_errors(run: Run, train: Images, test: Images, seed: int = 0) -> dict[str, float]:
    """Mean squared pixel errors in drawing held-out images, or nothing if no factors are known.

    ``swapped`` takes the content from another domain's image, and ``redrawn`` from the held-out
    image itself. Both take the domain from a training image. ``domain mean``, the average picture
    of the domain, is what a model would reach with no content code at all.
    """
    names = list(content_factors(train))
    if not names or test.factors is None:
        return {}
    trials = _trials(_described(train, names), _described(test, names), seed)
    if trials.empty:
        return {}
    truth = test[trials["row"]].pixels / 255
    like = train[trials["row_like"]]
    means = {d: train[train.labels == d].pixels.float().mean(0) for d in set(trials["domain"])}
    drawn = {
        "redrawn": run.translate(truth, like),
        "swapped": run.translate(train[trials["row_giver"]], like),
        "domain mean": torch.stack([means[domain] for domain in trials["domain"]]) / 255,
    }
    return {name: float(F.mse_loss(pictures, truth)) for name, pictures in drawn.items()}


def _trials(known: pd.DataFrame, asked: pd.DataFrame, seed: int) -> pd.DataFrame:
    """For each held-out image: a giver of its content from another domain, and one of its own."""
    known = known.sample(frac=1, random_state=seed)
    asked = asked.sample(min(len(asked), _MOST_IMAGES), random_state=seed)
    same_content = asked.merge(known, on="content", suffixes=("", "_giver"))
    from_elsewhere = same_content.query("domain != domain_giver")
    one_giver_each = from_elsewhere.groupby("row").sample(1, random_state=seed)
    examples = known.drop_duplicates("domain")
    return one_giver_each.merge(examples, on="domain", suffixes=("", "_like"))


def _described(images: Images, names: list[str]) -> pd.DataFrame:
    """The domain, row and content of each image for which all of these are known."""
    assert images.factors is not None
    factors, domains = images.factors[names], np.asarray(images.labels)
    table = pd.DataFrame({"domain": domains, "row": range(len(images))})
    table["content"] = pd.MultiIndex.from_frame(factors).to_flat_index()
    return table[factors.notna().all(axis=1).to_numpy() & (domains >= 0)]


_CURVE_POINTS = 20


def usual_distance(profile: str) -> str:
    return values_at(profile, recipes.LORD)["distance"]


def _curves(run: Run) -> dict[str, list[float]]:
    """Each loss term's mean over consecutive twentieths of the run."""
    terms = run.history.drop(columns=["loss", "spread", "rank"], errors="ignore")
    bins = np.arange(len(terms)) * _CURVE_POINTS // max(1, len(terms))
    return {str(name): column.tolist() for name, column in terms.groupby(bins).mean().items()}


def benchmark_codes(subject: Subject) -> ContentCodes:
    """Of the whole test part. A run would leave out what it saw of Cars3D's twin cars."""
    return content_codes(subject.run.model.encoder, subject.images, subject.test)


def _content(subject: Subject) -> Metrics:
    run = subject.run
    metrics: Metrics = {"scores": {}, "curves": _curves(run)}
    if subject.model.frozen:  # a generator's code is that of its ABCD run
        return metrics
    codes = benchmark_codes(subject)
    table = score_content(codes, seed=subject.model.seed, epochs=subject.effort.probe_epochs)
    metrics["scores"] = table.loc["code"].to_dict()
    metrics["majority"] = table.loc["majority"].to_dict()
    if "top1" in table:
        metrics.update(_closer_look(codes, subject.images.name))
    return metrics


def _closer_look(codes: ContentCodes, data_name: str) -> Metrics:
    """Retrieval by the authors' rule, and how the nearest image of ours differs from the query."""
    # The authors forgive SmallNORB's azimuth 2 units. In the set's own numbering that is one step.
    tolerance = {"azimuth": 2} if paper_set(data_name) == "SmallNORB" else None
    theirs, ours = retrieve(codes, "code", tolerance=tolerance), retrieve(codes)
    asked, found = codes.factors.iloc[ours.query], codes.factors.iloc[ours.matches[:, 0]]
    look: dict[str, Any] = {
        "code rule": {"top1": theirs.top1, "top5": theirs.top5},
        "one gallery": _in_one_gallery(codes),
        "factor right": {name: np.mean(asked[name].values == found[name].values) for name in asked},
    }
    if "azimuth" in asked:
        place, values = pd.factorize(codes.factors["azimuth"], sort=True)
        offsets = (place[ours.matches[:, 0]] - place[ours.query]) % len(values)
        shares = np.bincount(offsets, minlength=len(values)) / len(offsets)
        look["azimuth steps off"] = shares.tolist()
    return look


def _in_one_gallery(codes: ContentCodes) -> float:
    """Top-1 if a query searches all the other domains at once, and not each in turn."""
    content, domains = codes.content, np.unique(codes.domains, return_inverse=True)[1]
    asked = np.flatnonzero((content >= 0) & codes.held_out)
    similarity = (codes.vectors[asked] @ codes.vectors.T).numpy()
    similarity[(domains[asked, None] == domains) | (content < 0)] = -np.inf
    return float(np.mean(content[similarity.argmax(1)] == content[asked]))


def _translation(subject: Subject) -> Metrics:
    errors = translation_errors(subject.run, subject.images, subject.test, subject.model.seed)
    return {"translation": errors}


def _invariance(subject: Subject) -> Metrics:
    run, images = subject.run, subject.images
    test = subject.test[:2] if subject.is_rehearsal else subject.test
    invariance = {}
    # Further distances show how much of the ranking is the distance's doing.
    distances = [usual_distance(subject.job.profile), "simclr"]
    if subject.job.profile not in EMBEDDED:
        distances.append("vgg16")
    for distance in dict.fromkeys(distances):
        table = measure_invariance(run, test, distance)
        invariance[distance] = table.drop(columns="distance").to_dict("list")
    truth = test.pixels / 255
    mean_image = images.pixels[:: 1 + len(images) // 2000].float().mean(0) / 255
    errors = {
        "reconstruction": float(F.mse_loss(run.reconstruct(test), truth)),
        "mean image": float(F.mse_loss(mean_image.expand_as(truth), truth)),
    }
    return {
        "invariance": invariance,
        "transformations": STUDIED,
        "squared error": errors,
        "curves": _curves(run),
    }


CONTENT = Score("scores", _content)
TRANSLATION = Score("translation", _translation, ["generator", "lord", "drnet", "mlvae"])
INVARIANCE = Score("invariance", _invariance)


def _new_domains(subject: Subject) -> Metrics:
    """The usual scores on the domains of training, and top-1 for queries from the others."""
    is_known = np.isin(np.asarray(subject.test.labels), np.asarray(subject.images.labels))
    metrics = CONTENT.measure(replace(subject, test=subject.test[is_known]))
    codes = benchmark_codes(subject)
    found = retrieve(codes)
    is_new = ~np.isin(codes.domains, codes.domains[~codes.held_out])[found.query]
    metrics["scores"]["top1, new domains"] = float(found.correct[is_new, 0].mean())
    return metrics


def _among_new(codes: ContentCodes) -> dict[str, float]:
    """Each held-out domain in turn is the labelled one, and names the contents of the others."""
    new = codes.held_out
    among_new = ContentCodes(codes.vectors[new], codes.domains[new], codes.factors[new], new[new])
    found = score_content(among_new, epochs=1).loc["code"]
    if "round trip" not in found or "top1" not in found:
        raise InputError(
            "One domain in five is held out, and a round trip needs three. So the images need 15 "
            "domains, each of several images with factors."
        )
    return found[["top1", "round trip"]].to_dict()


def _checked_labels(subject: Subject) -> Metrics:
    """`check_labels` with the first two domains labelled, with all, and with each further two."""
    images, domains = subject.images, np.asarray(subject.images.labels)
    features, contents = features_of(subject.run, images), content_factors(images).iloc[:, 0]

    def check(rows: Any, is_labelled: Any) -> pd.DataFrame:
        table = pd.DataFrame({"content": contents.where(is_labelled)})
        return check_features(features[rows], [replace(images, factors=table)[rows]], "content")[0]

    everyone = np.ones(len(images), bool)
    two, truth = check(everyone, domains < 2), check(everyone, everyone)
    couples = [check(domains // 2 == n, everyone)["right"] for n in range(len(images.classes) // 2)]
    model_leads = [right["model"] > right["pixels, centred"] for right in couples]
    two["right, all labelled"] = truth["right"]
    return {
        "scores": two.loc["model"].dropna().to_dict(),
        "pixels": two.loc["pixels, centred"].dropna().to_dict(),
        "couples": {"checked": len(couples), "model leads": int(sum(model_leads))},
    }


def viewpoint_errors(asked: pd.DataFrame, found: pd.DataFrame) -> np.ndarray:
    """The angle in degrees between two cameras that look at the object, row by row."""
    (a, up_a), (b, up_b) = (
        np.radians(views[["azimuth", "elevation"]].to_numpy(float).T) for views in (asked, found)
    )
    cosine = np.sin(up_a) * np.sin(up_b) + np.cos(up_a) * np.cos(up_b) * np.cos(a - b)
    return np.degrees(np.arccos(cosine.clip(-1, 1)))


def _viewpoint(subject: Subject, codes: ContentCodes) -> Metrics:
    """Only searches within a category count: a cow's front says nothing about a pear's."""
    found = retrieve(codes)
    views = pd.concat([subject.images.factors, subject.test.factors], ignore_index=True)
    views = views.apply(as_factor, args=(subject.images.decimal_mark,))
    views["category"] = views.get("category", "all")
    asked, nearest = views.iloc[found.query], views.iloc[found.matches[:, 0]]
    within = asked["category"].to_numpy() == nearest["category"].to_numpy()
    errors = viewpoint_errors(asked, nearest)[within]
    top1 = found.correct[within, 0].mean()
    return {"median error": np.median(errors), "mean error": errors.mean(), "top1": top1}


Scorer = Callable[[Subject, ContentCodes], Metrics]


def _of_the_code(scorer: Scorer, subject: Subject) -> Metrics:
    return {"scores": scorer(subject, benchmark_codes(subject))}


def _codes_and_pixels(subject: Subject) -> tuple[ContentCodes, Tensor]:
    """Of the images whose factors are known, since no other takes part in a search."""
    names = list(content_factors(subject.images))

    def known(part: Images) -> Images:
        assert part.factors is not None
        has_factors = part.factors[names].notna().all(axis=1).to_numpy()
        return part[has_factors & (np.asarray(part.labels) != UNLABELLED)]

    images, test = with_domains(known(subject.images), "A baseline"), known(subject.test)
    codes = content_codes(lambda pixels: pixels.mean((2, 3)), images, test)
    return codes, torch.cat([images.pixels, test.pixels]) / 255


def _of_the_baselines(scorer: Scorer, subject: Subject) -> Metrics:
    if subject.is_rehearsal or content_factors(subject.images).columns.empty:
        return {"baselines": []}
    like, pixels = _codes_and_pixels(subject)
    may_download = subject.job.profile != "smoke" and subject.job.data not in ("toys", "toy_trucks")
    rows = [
        {"model": name, **scorer(subject, codes)}
        for name, codes in baseline_codes(like, pixels, may_download)
    ]
    return {"baselines": rows}


def _in_both_galleries(subject: Subject, codes: ContentCodes) -> Metrics:
    return {"top1": retrieve(codes).top1, "one gallery": _in_one_gallery(codes)}


def _with_labels(subject: Subject) -> Metrics:
    """What labels can achieve: a probe learns each factor, and names it on other images.

    It reads HOG, or only the outermost pixels, which show the backdrop and not the object.
    """
    if subject.is_rehearsal:
        return {"with labels": []}
    codes, pixels = _codes_and_pixels(subject)
    border = torch.ones(pixels.shape[2:], dtype=torch.bool)
    border[2:-2, 2:-2] = False
    features = {"HOG": gradient_histograms(pixels), "border": pixels.mean(1)[:, border]}
    is_new = np.unique(codes.domains, return_inverse=True)[1] % 3 == 2
    epochs, rows = min(15, subject.effort.probe_epochs), []
    for (name, vectors), factor in product(features.items(), codes.factors):
        standardised = (vectors - vectors.mean(0)) / (vectors.std(0) + 1e-6)
        probe = partial(deep_probe, standardised, codes.factors[factor], epochs=epochs)
        scores = {"known domains": probe(codes.held_out), "new domains": probe(is_new)}
        chance = 1 / codes.factors[factor].nunique()
        rows.append({"features": name, "factor": factor, **scores, "chance": chance})
    return {"with labels": rows}


def _scores(scorer: Scorer) -> list[Score]:
    return [Score("scores", partial(_of_the_code, scorer)), _baselines(scorer)]


def _baselines(scorer: Scorer) -> Score:
    return Score("baselines", partial(_of_the_baselines, scorer), of_the_data=True)


BASELINES = _baselines(_in_both_galleries)
WITH_LABELS = Score("with labels", _with_labels, of_the_data=True)
NEW_DOMAINS = [Score("scores", _new_domains)]
NEW_HANDS = _scores(lambda subject, codes: _among_new(codes))
CHECKED_LABELS = Score("scores", _checked_labels)
VIEWPOINT = _scores(_viewpoint)
