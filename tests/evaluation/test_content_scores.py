"""The ABCD paper's scores, on codes whose answers are known."""

from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import functional as F

from stlbook.experiments.abcd_scores import translation_errors
from stlkit import transforms
from stlkit.data import Images
from stlkit.errors import InputError
from stlkit.evaluation import (
    ContentCodes,
    content_codes,
    deep_probe,
    measure_invariance,
    rank_agreement,
    retrieval,
    retrieve,
    score_content,
)
from stlkit.results import paper_table

DOMAIN, POSE = np.array(list(product(range(12), range(10)))).T


def codes_of(*columns, domains=DOMAIN, factors=None):
    vectors = torch.cat([F.one_hot(torch.tensor(column)) for column in columns], dim=1).float()
    factors = pd.DataFrame({"pose": POSE}) if factors is None else factors
    return ContentCodes(
        F.normalize(vectors), domains.astype(str), factors, (DOMAIN + POSE) % 5 == 0
    )


def test_a_code_that_is_the_pose_is_perfect():
    scores = score_content(codes_of(POSE))
    assert scores.loc["code", ["factors", "top1", "top5"]].tolist() == [1, 1, 1]
    assert scores.loc["code", "domain"] < 0.15
    assert scores.loc["majority"].tolist() == pytest.approx([1 / 12, 3 / 24, 0.1, 0.5, 0.1])


def test_a_code_can_leak_and_still_retrieve_or_hide_and_not_align():
    leaky = score_content(codes_of(POSE, DOMAIN)).loc["code"]
    assert leaky["domain"] > 0.4 and leaky["top1"] == 1
    shuffled = np.concatenate([np.random.default_rng(d).permutation(10) for d in range(12)])
    assert (
        score_content(codes_of(shuffled)).loc["code"][["domain", "factors", "top1"]] < 0.3
    ).all()


def test_the_probe_is_not_linear_never_sees_held_out_rows_and_leaves_the_generator_alone():
    x, held = torch.randn(1500, 2), np.arange(1500) >= 1200
    parity, state = (x.prod(1) > 0).numpy(), torch.get_rng_state()
    assert deep_probe(x, parity, held, epochs=8) > 0.9
    assert deep_probe(x, parity ^ held, held, epochs=8) < 0.1
    assert torch.equal(state, torch.get_rng_state())


def test_retrieval_equals_a_search_by_loops_and_leaves_out_twins():
    names = np.array(["car_031", "car_123", *"abcdefghij"])[DOMAIN]
    codes = replace(codes_of(POSE, domains=names), vectors=F.normalize(torch.randn(120, 3)))
    expected = set()
    for query, domain in product(np.flatnonzero(codes.held_out), set(names)):
        if domain != names[query] and {domain, names[query]} != {"car_031", "car_123"}:
            gallery = np.flatnonzero(names == domain)
            order = sorted(gallery, key=lambda row: -codes.vectors[row] @ codes.vectors[query])
            expected.add((query, *order[:5]))
    found = retrieve(codes)
    assert {(query, *row) for query, row in zip(found.query, found.matches)} == expected
    assert found.top5 == np.mean([POSE[query] in POSE[list(rest)] for query, *rest in expected])


def test_the_authors_rule_searches_everything_but_the_query_and_may_forgive_a_step():
    factors = pd.DataFrame({"elevation": 0, "azimuth": 2 * POSE + 16 * (POSE == 9), "lighting": 0})
    codes = codes_of((POSE + DOMAIN % 2) % 10, factors=factors)
    assert "azimuth" not in retrieve(codes).errors  # no set is known by the look of its values
    found = retrieve(replace(codes, periods={"azimuth": 36}), "code", tolerance={"azimuth": 2})
    assert len(found.query) == 24 and not (found.matches == found.query[:, None]).any()
    gaps = np.abs(
        factors["azimuth"].to_numpy()[found.matches]
        - factors["azimuth"].to_numpy()[found.query, None]
    )
    assert np.array_equal(found.correct, np.isin(gaps, (0, 2, 34))) and {2, 18, 34} <= set(
        gaps.flat
    )


@pytest.mark.parametrize("rule", ["across", "code"])
def test_images_without_factors_are_no_wrong_answers(rule):
    twice = np.tile(np.arange(120), 2)
    codes = codes_of(POSE)
    blank = pd.DataFrame({"pose": np.where(np.arange(240) < 120, np.nan, POSE[twice])})
    codes = ContentCodes(codes.vectors[twice], codes.domains[twice], blank, codes.held_out[twice])
    found = retrieve(codes, rule)
    assert found.top1 == 1 and found.matches.min() >= 120


def test_scores_in_small_parts_are_those_of_one_search(monkeypatch):
    codes = replace(codes_of(POSE), vectors=F.normalize(torch.randn(120, 3)))
    found = retrieve(codes)
    monkeypatch.setattr(retrieval, "_SIMILARITIES_AT_ONCE", 70)
    assert np.array_equal(retrieve(codes).matches, found.matches)
    scores = score_content(codes, epochs=1)
    assert scores["top1"].tolist() == pytest.approx([found.chance[0], found.top1])
    assert scores["top5"].tolist() == pytest.approx([found.chance[1], found.top5])


def test_a_copy_ends_a_round_trip_and_fits_no_probe():
    contents = torch.randint(256, (8, 3, 8, 8), generator=torch.Generator().manual_seed(0))
    pixels = torch.cat([(contents + shade).clamp(0, 255) for shade in range(3)]).byte()
    images = Images(pixels, torch.arange(24) // 8, list("abc"))
    scores = score_content(content_codes(lambda x: x.flatten(1) - 0.5, images, images), epochs=1)
    assert scores["round trip"].tolist() == [1 / 8, 1] and scores["domain"].isna().all()


def test_factors_that_training_never_saw_have_no_probe_score():
    codes = replace(codes_of(POSE), held_out=POSE >= 8)
    scores = score_content(codes, epochs=1).loc["code"]
    assert np.isnan(scores["factors"]) and scores["top1"] == 1


def test_columns_that_name_the_domain_are_not_factors(toys):
    train, test = toys.split(0.1)
    codes = content_codes(lambda x: x.flatten(1)[:, ::97], train, test)
    assert (
        list(codes.factors) == ["azimuth", "elevation", "lighting"] and codes.content.max() == 107
    )
    bare = content_codes(
        lambda x: x.mean((2, 3)), *(replace(p, factors=None) for p in (train, test))
    )
    assert list(score_content(bare, epochs=1)) == ["domain", "round trip"]
    with pytest.raises(InputError, match="factors.csv"):
        retrieve(bare)


def test_the_study_on_autoencoders_whose_answer_is_known(photos):
    perfect = measure_invariance(lambda x: x, photos[::50])
    assert perfect.filter(like="f_norm").to_numpy() == pytest.approx(1)
    assert (perfect["distance"] == "simclr").all()
    assert (perfect["f_unnorm_low"] < perfect["f_unnorm"]).all()
    assert (perfect["f_unnorm"] < perfect["f_unnorm_high"]).all()

    blind = measure_invariance(transforms.grey, photos[::50])["f_norm"]
    assert blind["grey"] < 0.01 and blind["vertical_flip"] > 0.7
    on_grey = measure_invariance(lambda x: x, transforms.grey(photos.pixels[::50] / 255))
    assert set(on_grey.index[on_grey["f_norm"].isna()]) == {"grey", "hue", "high_saturation"}


@pytest.mark.parametrize("number", [1, 6, 7, 8])
def test_the_papers_rows_are_in_our_order(number):
    printed = paper_table(f"abcd-{number}")
    words = printed["transformation"].str.lower().str.replace(" ", "_")
    renamed = {"hue": "color_rotation", "rotation": "affine", "grey": "grayscale"}
    assert all(renamed.get(ours, ours) in theirs for ours, theirs in zip(transforms.STUDIED, words))
    reversed_ = -printed[["f_norm", "f_unnorm"]].set_axis(transforms.STUDIED)
    assert rank_agreement(reversed_, printed).tolist() == pytest.approx([-1, -1])


def test_translations_are_compared_with_the_true_picture(toys):
    train, test = toys.split(0.02)
    row_of = {image.numpy().tobytes(): row for row, image in enumerate(toys.pixels)}
    pose = toys.factors.groupby(["azimuth", "elevation", "lighting"]).ngroup().to_numpy()
    picture = {key: row for row, key in enumerate(zip(toys.labels.tolist(), pose))}

    def translate(pixels, like):
        given = (pixels * 255).round().byte() if isinstance(pixels, torch.Tensor) else pixels.pixels
        poses = [pose[row_of[image.numpy().tobytes()]] for image in given]
        return toys.pixels[[picture[key] for key in zip(like.labels.tolist(), poses)]] / 255

    errors = translation_errors(SimpleNamespace(translate=translate), train, test)
    assert max(errors["swapped"], errors["redrawn"]) < 0.02 * errors["domain mean"]
