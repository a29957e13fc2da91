"""The widgets of the chapters on ABCD, each alone in a page."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from playwright.sync_api import expect

import stlkit
from stlkit import widgets
from stlkit.evaluation import ContentCodes
from stlkit.transforms import STUDIED

ANGLES = range(0, 360, 30)


@pytest.fixture
def opened(new_page):
    def open_(panel):
        page = new_page()
        page.set_content(panel._repr_mimebundle_()["text/html"])
        return page.get_by_role("group")

    return open_


@pytest.fixture(scope="module")
def turntable():
    """Five objects that look exactly alike, at twelve angles and two elevations."""
    generator = torch.Generator().manual_seed(0)
    views = torch.randint(256, (24, 3, 32, 32), generator=generator, dtype=torch.uint8)
    factors = pd.DataFrame({"angle": np.tile(ANGLES, 10), "elevation": np.arange(120) // 12 % 2})
    labels = torch.arange(120) // 24
    return stlkit.Images(views.repeat(5, 1, 1, 1), labels, list("abcde"), factors=factors)


def pictures(panel):
    script = "all => all.map(each => getComputedStyle(each).backgroundImage)"
    return panel.locator(".stl-tile .stl-picture").evaluate_all(script)


def test_the_study_offers_every_change_and_none_leaves_the_image_alone(opened, turntable):
    panel = opened(widgets.autoencoder_study(lambda x: x, turntable[:2]))
    change = panel.get_by_role("combobox").nth(1)
    names = change.locator("option").all_inner_texts()
    assert sorted(names) == sorted(name.replace("_", " ") for name in STUDIED)
    panel.get_by_role("slider").fill("0")
    clean = pictures(panel)[0]
    for name in names:
        change.select_option(label=name)
        x, changed, *_ = pictures(panel)
        assert x == clean != changed
        expect(panel.locator(".stl-verdict")).to_contain_text("f_norm is 1.00")  # a copier's


def test_the_studys_strength_is_shown_and_can_be_set(opened, turntable):
    panel = opened(widgets.autoencoder_study(torch.zeros_like, turntable[:1]))
    panel.get_by_role("combobox").nth(1).select_option(label="rotation")
    seen = set()
    for place, degrees in enumerate((10, 25, 40)):
        panel.get_by_role("slider").fill(str(place))
        expect(panel.locator(".stl-pair")).to_contain_text(f"turned by {degrees}°")
        expect(panel.locator(".stl-verdict")).to_contain_text("f_norm is 0.00")
        seen.add(pictures(panel)[1])
    assert len(seen) == 3


def test_every_turn_shows_a_new_labelled_angle_although_views_are_missing(opened, turntable):
    some = turntable[np.arange(120) % 5 != 0]
    panel = opened(widgets.pose_retrieval(stlkit.load_run("abcd"), some))
    seen = set()
    for place, angle in enumerate(ANGLES):
        panel.get_by_role("slider").fill(str(place))
        expect(panel.get_by_role("slider")).to_have_attribute("aria-valuetext", f"angle {angle}")
        expect(panel.locator(".stl-tile").first).to_have_text(f"query: angle {angle}")
        ticks = panel.locator(".stl-pair").inner_text().count(f"angle {angle} ✓")
        expect(panel.locator(".stl-verdict")).to_contain_text(re.compile(f"^{ticks} of 4"))
        seen.add(pictures(panel)[0])
    assert len(seen) == len(ANGLES)


@pytest.mark.parametrize("jitter", [0, 0.3])
def test_each_model_has_its_total_also_for_measured_angles(opened, turntable, jitter):
    noise = np.random.default_rng(0).uniform(-jitter, jitter, 120)
    factors = turntable.factors.assign(angle=turntable.factors["angle"] + noise)
    images = replace(turntable, factors=factors)
    panel = opened(widgets.pose_retrieval(stlkit.load_run("abcd"), images))
    for model in ("trained", "untrained"):
        panel.get_by_role("combobox").last.select_option(label=model)
        expect(panel.locator(".stl-verdict")).to_contain_text(f"the {model} model gets 240 of 240")


def test_the_laboratory_draws_a_diagonal_only_for_an_aligned_code(opened, turntable):
    images = replace(turntable, factors=turntable.factors.rename(columns={"angle": "azimuth"}))
    poses, domains = torch.arange(120) % 24, np.array(list("abcde")).repeat(24)

    def codes(numbers):
        held_out = np.arange(120) % 5 == 0
        return ContentCodes(torch.eye(24)[numbers], domains, images.factors, held_out)

    half_turned = torch.where(torch.arange(120) < 24, poses, poses // 12 * 12 + (poses + 6) % 12)
    course = {0: codes(half_turned), 50: codes(poses)}
    panel = opened(widgets.alignment_lab({("own", "<b>"): course}, images, {"<b>": "<i>"}))

    def errors():
        lines = panel.locator("polyline").evaluate_all("all => all.map(each => each.outerHTML)")
        assert len(lines) == 4
        return {(360 - int(y) - int(x)) % 360 for x, y in re.findall(r"(\d+),(-?\d+)", str(lines))}

    assert errors() == {0} and "✗" not in panel.inner_text()
    expect(panel.locator(".stl-verdict")).to_contain_text("right pose in 100% of all searches")
    expect(panel.locator(".stl-verdict")).to_contain_text("<i>")
    panel.locator("input").fill("0")
    assert errors() == {180} and "✓" not in panel.inner_text()
