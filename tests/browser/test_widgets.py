"""Every widget in the static book, and STL's on a page of their own and under a kernel."""

import json
import math
import os
import secrets
import subprocess
import sys
import time
from contextlib import suppress

import nbformat
import psutil
import pytest
from PIL import Image
from playwright.sync_api import expect

import stlkit
from stlbook.pages import paragraphs

WIDGETS = {
    "group playground": "01_group_actions",
    "autoencoder study": "10_autoencoder_invariance",
    "alignment laboratory": "11_train_abcd",
    "pose retrieval": "12_retrieval_and_translation",
    "transformation explorer": "13_explorer",
    "transformation by example": "13_explorer",
}


@pytest.fixture
def widget(site, new_page):
    def open_(name, chapter=None, **options):
        page = new_page(**options)
        page.goto(f"{site}/notebooks/{chapter or WIDGETS[name]}.html")
        return page.get_by_role("group", name=name)

    return open_


@pytest.fixture(scope="module")
def markup():
    run, images = stlkit.load_run("stl-sharp"), stlkit.load_images("photos", "test", 32)
    panels = (
        stlkit.widgets.explorer(run, images, points=200),
        stlkit.widgets.by_example(run, images),
    )
    return "".join(panel._repr_mimebundle_()["text/html"] for panel in panels)


@pytest.fixture
def alone(markup, new_page):
    """Like `widget`, without the book."""

    def open_(name, **options):
        page = new_page(**options)
        page.set_content(f"<!doctype html>{markup}")
        return page.get_by_role("group", name=name)

    return open_


def control(panel, label):
    return panel.locator(f"label:has(> span:text-is('{label}')) > :is(select, input)")


def pictures(panel):
    script = "all => all.map(each => getComputedStyle(each).backgroundImage)"
    found = panel.locator(".stl-tile .stl-picture").evaluate_all(script)
    assert found and all(each.startswith('url("data:image/jpeg') for each in found)
    return found


def place(panel):
    return [float(panel.locator(".stl-here").get_attribute(axis)) for axis in ("cx", "cy")]


def spread(panel):
    """How far the other images' rings lie from the chosen image's point."""
    script = "all => all.map(each => [each.cx.baseVal.value, each.cy.baseVal.value])"
    rings = panel.locator(".stl-marker circle:not(.stl-here)").evaluate_all(script)
    return sum(math.dist(ring, place(panel)) for ring in rings) / len(rings)


@pytest.mark.parametrize("name", WIDGETS)
def test_every_control_works_by_keyboard_on_a_dark_phone(widget, name):
    panel = widget(name, viewport={"width": 375, "height": 700})
    panel.page.evaluate("document.documentElement.dataset.theme = 'dark'")  # as its switch does
    inputs, view = (
        panel.locator(".stl-controls :is(select, input)").all(),
        panel.locator(".stl-view"),
    )
    inputs[0].focus()
    for each in inputs:
        expect(each).to_be_focused()
        before = view.inner_html()
        panel.page.keyboard.press("End" if each.input_value() == "0" else "Home")
        assert view.inner_html() != before
        box = each.bounding_box()
        assert box["x"] >= 0 and box["x"] + box["width"] <= 375 and box["height"] >= 24
        panel.page.keyboard.press("Tab")
    assert view.evaluate("view => view.scrollWidth <= view.clientWidth + 1")

    shades = """element => {
        const shade = (colour) => colour.match(/\\d+/g).slice(0, 3).reduce((a, b) => +a + +b) / 3;
        const behind = (each) => {
            const colour = getComputedStyle(each).backgroundColor;
            return colour.endsWith(", 0)") ? behind(each.parentElement) : colour;
        };
        return [getComputedStyle(element).color, behind(element)].map(shade);
    }"""
    for part in (panel.locator(".stl-verdict"), panel.locator("select").first):
        text, ground = part.evaluate(shades)
        assert text > ground + 100
    assert not panel.page.problems


def test_the_explorers_point_follows_the_change_and_not_the_image(alone):
    panel = alone("transformation explorer")
    bright, (clean, changed, *_) = place(panel), pictures(panel)
    together = spread(panel)
    control(panel, "Intensity").fill("0")
    assert pictures(panel)[0] == clean and pictures(panel)[1] != changed
    assert math.dist(place(panel), bright) > together
    expect(panel.locator(".stl-pair")).to_contain_text("brightness ×0.60")
    expect(panel.locator(".stl-verdict")).to_contain_text("brightness")

    layout = panel.locator(".stl-map").inner_html()
    control(panel, "Model").select_option(label="untrained")
    assert panel.locator(".stl-map").inner_html() != layout and spread(panel) > together


@pytest.mark.parametrize("width", [375, 1000])
def test_the_map_stays_still_and_no_change_has_no_place_on_it(alone, width):
    panel, tops = alone("transformation explorer", viewport={"width": width, "height": 900}), set()
    for kind in ("crop", "saturation", "brightness"):
        control(panel, "Type").select_option(label=kind)
        for level in "084":
            control(panel, "Intensity").fill(level)
            tops.add(panel.locator(".stl-map").evaluate("map => map.offsetTop"))
    assert len(tops) == 1
    expect(panel.locator(".stl-verdict")).to_contain_text("No change")
    expect(panel.locator(".stl-here")).to_have_count(0)


def test_a_slider_shows_its_value(alone):
    panel = alone("transformation explorer")
    control(panel, "Intensity").fill("2")
    expect(panel.locator(".stl-controls small")).to_have_text("3 of 9")


def uncovered_dots(panel):
    """Two dots of different types that no other dot overlaps at their centres."""
    script = """all => all.map((dot) => {
        const box = dot.getBoundingClientRect();
        return document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2) === dot;
    })"""
    dots = panel.locator(".stl-point")
    free = [place for place, is_free in enumerate(dots.evaluate_all(script)) if is_free]
    return dots.nth(free[0]), dots.nth(free[-1])


@pytest.mark.parametrize("width", [375, 1000])
def test_a_dots_card_follows_the_pointer_and_never_covers_the_map(alone, width):
    panel = alone("transformation explorer", viewport={"width": width, "height": 900})
    card, plane = panel.locator(".stl-tip:visible"), panel.locator(".stl-map .stl-plane")
    expect(card).to_have_count(0)
    first, second = uncovered_dots(panel)
    first.click()
    second.hover()
    expect(card).to_have_text([second.get_attribute("aria-label")])
    control(panel, "Intensity").hover()
    expect(card).to_have_text([first.get_attribute("aria-label")])
    expect(card.locator(".stl-picture")).to_have_count(2)
    box = plane.bounding_box()
    assert card.bounding_box()["y"] >= box["y"] + box["height"]


def test_the_dots_are_one_stop_for_tab_and_the_arrows_walk_along_them(alone):
    panel = alone("transformation explorer")
    dots, keyboard = panel.locator(".stl-point"), panel.page.keyboard
    control(panel, "Model").focus()
    keyboard.press("Tab")
    for place in (1, 2):
        keyboard.press("ArrowRight")
        expect(dots.nth(place)).to_be_focused()
        label = dots.nth(place).get_attribute("aria-label")
        expect(panel.locator(".stl-tip:visible")).to_have_text([label])
    keyboard.press("Enter")  # it must not submit the form that holds them
    keyboard.press("Tab")
    expect(control(panel.page, "Example")).to_be_focused()


def test_a_print_has_the_pictures_and_the_dots(alone, browser):
    if browser.browser_type.name != "chromium":
        pytest.skip("only Chromium prints to PDF")
    panel = alone("transformation explorer")
    assert panel.page.pdf().count(b"/Subtype /Image") >= len(set(pictures(panel.page)))
    expect(panel.locator(".stl-point").first).to_have_css("print-color-adjust", "exact")


def test_search_results_quote_nothing_from_a_widget(markup):
    assert paragraphs(f"<p>Before.</p>{markup}<p>After.</p>") == ["Before.", "After."]


def test_a_readers_own_transformation_is_in_the_explorer(widget):
    panel = widget("transformation explorer", "14_your_own_images")
    control(panel, "Type").select_option(label="vignette")
    control(panel, "Intensity").fill("8")
    expect(panel.locator(".stl-pair")).to_contain_text("vignette 1.00")
    assert len(set(pictures(panel)[:2])) == 2


def test_an_example_carries_its_change_to_another_image(alone):
    panel = alone("transformation by example")
    for level, caption in {"0": "brightness ×0.60", "3": "brightness ×1.40"}.items():
        control(panel, "Intensity").fill(level)
        expect(panel.locator(".stl-pair")).to_contain_text(caption)
        found = []
        for target in range(1, 6):
            control(panel, "Apply to").select_option(index=target)
            found.append(panel.locator(".stl-found").inner_text())
        assert sum(f"nearest: {caption}" in text for text in found) >= 3  # chance is 1 in 20
    example = control(panel, "Example").locator("option:checked").inner_text()
    control(panel, "Apply to").select_option(label=example)
    expect(panel.locator(".stl-verdict")).to_contain_text("seen the answer")


def test_the_true_view_is_shown_whatever_its_rank(alone):
    panel, ranks = alone("transformation by example"), []
    control(panel, "Type").select_option(label="hue")
    for target in range(1, 6):
        control(panel, "Apply to").select_option(index=target)
        ranks.append(int(panel.locator(".stl-verdict b").inner_text()))
        _, _, other, true, *nearest = pictures(panel)
        assert true != other and (true in nearest) == (ranks[-1] <= 3)
    assert max(ranks) > 3


@pytest.mark.parametrize(
    "first, second, verdict",
    [
        ("turn left", "mirror", "The order matters"),
        ("turn left", "turn right", "undo each other"),
        ("hue +¼", "mirror", "no difference"),
        ("darken ÷2", "brighten ×2", "Only the first row is back"),
    ],
)
def test_the_playground_shows_order_and_inverses(widget, first, second, verdict):
    panel = widget("group playground")
    control(panel, "First").select_option(label=first)
    control(panel, "Second").select_option(label=second)
    expect(panel.locator(".stl-verdict")).to_contain_text(verdict)


@pytest.fixture
def jupyter_lab(tmp_path):
    code = "import stlkit\nimages = stlkit.load_images('photos', 'val', 32)\n"
    code += "run = stlkit.load_run('stl-sharp')\nstlkit.widgets.explorer(run, images, points=100)"
    upload = "stlkit.widgets.photo_upload(run, points=100)"
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, (code, upload))])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, tmp_path / "live.ipynb")
    private = ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTERLAB_WORKSPACES_DIR")
    environment = os.environ | dict.fromkeys(private, str(tmp_path))
    environment["JUPYTER_TOKEN"] = token = secrets.token_hex()
    options = [
        "--ip=127.0.0.1",
        "--port=0",
        "--no-browser",
        "--allow-root",
        "--expose-app-in-browser",
    ]
    options += ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    command = [sys.executable, "-m", "jupyterlab", *options]
    with subprocess.Popen(command, cwd=tmp_path, env=environment) as server:
        try:
            while not any(tmp_path.glob("jpserver-*-open.html")):
                assert server.poll() is None
                time.sleep(0.2)
            port = json.loads(next(tmp_path.glob("jpserver-*.json")).read_text())["port"]
            yield f"http://127.0.0.1:{port}/lab/tree/live.ipynb?token={token}"
        finally:
            # Asked politely just after a kernel's restart, the server may never end.
            for process in [*psutil.Process(server.pid).children(recursive=True), server]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


@pytest.mark.skipif(
    "STLKIT_FIREFOX" in os.environ, reason="it hangs when Playwright drives Firefox"
)
def test_under_a_kernel_the_explorer_is_live_and_takes_an_upload(jupyter_lab, new_page, tmp_path):
    page = new_page(viewport={"width": 1200, "height": 1100})
    page.set_default_timeout(300_000)  # UMAP may have to be compiled
    page.goto(jupyter_lab)
    session = "window.jupyterapp?.shell.currentWidget?.sessionContext"
    page.wait_for_function(f"{session}?.session?.kernel?.status === 'idle'")
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
    panel = page.locator(".jupyter-widgets.stl-panel")
    start, before = place(panel), pictures(panel)

    for _ in range(7):
        panel.get_by_role("slider").press("ArrowLeft")
    expect(panel.locator(".stl-pair")).to_contain_text("brightness ×0.60", timeout=30_000)
    expect(panel.locator(".stl-here")).not_to_have_attribute(
        "cx", f"{start[0]:.0f}", timeout=30_000
    )
    assert pictures(panel)[0] == before[0] and pictures(panel)[1] != before[1]
    panel.get_by_label("Type").select_option(label="hue")
    expect(panel.locator(".stl-pair")).to_contain_text("hue -0.100", timeout=30_000)
    panel.locator(".stl-point").first.press("ArrowDown")  # JupyterLab would go to the next cell
    expect(panel.locator(".stl-point").nth(1)).to_be_checked()
    expect(panel.locator(".stl-tip:visible .stl-picture")).to_have_count(2)

    (tmp_path / "torn.jpg").write_text("no picture")
    Image.radial_gradient("L").save(tmp_path / "mine.jpg")
    for name, answer in {"torn.jpg": "Cannot read torn.jpg", "mine.jpg": "its true view"}.items():
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Your photograph").click()
        chooser.value.set_files(tmp_path / name)
        page.get_by_text(answer).wait_for()
    expect(panel.nth(1).get_by_label("Image", exact=True)).to_have_value("mine.jpg")

    advice = page.get_by_text("run the cell again").first
    expect(advice).to_be_hidden()
    page.evaluate("jupyterapp.commands.execute('docmanager:save')")
    page.evaluate(f"{session}.restartKernel()")
    page.reload()
    advice.wait_for()
