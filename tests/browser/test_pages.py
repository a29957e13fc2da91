import io
import re
import zipfile
from pathlib import Path

import pytest

PAGES = re.findall(r"(?:root|file): (\S+)", (Path(__file__).parents[2] / "_toc.yml").read_text())


@pytest.mark.parametrize("name", PAGES)
def test_a_page_loads_whole_and_fits_a_phone(site, new_page, name):
    page = new_page(viewport={"width": 375, "height": 700})
    response = page.goto(f"{site}/{name}.html")
    equations = page.locator("article .math").count()
    if equations:
        page.evaluate("MathJax.startup.promise")
    assert page.locator("article mjx-container").count() == equations
    assert page.locator("mjx-container [fill=red], [data-mml-node=merror]").count() == 0
    assert page.locator(".output.traceback, .output.stderr").count() == 0
    assert page.locator("article img:not([alt]), article img[alt^='../']").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    images = page.evaluate("performance.getEntriesByType('resource')")
    size = sum(each["decodedBodySize"] for each in images if "/_images/" in each["name"])
    assert len(response.body()) + size < 5e6
    assert not page.problems


def test_a_solution_is_folded_until_it_is_asked_for(site, new_page):
    page = new_page()
    page.goto(f"{site}/notebooks/01_group_actions.html")
    solution = page.locator("#exercises details").first
    assert not solution.locator("pre").is_visible()
    solution.locator("summary").press("Enter")
    assert "assert" in solution.locator("pre").inner_text()


def test_the_notebooks_and_the_wheel_can_be_downloaded(site, new_page):
    page = new_page()
    page.goto(f"{site}/book/running.html")
    links = page.locator("a.download").evaluate_all("links => links.map(link => link.href)")
    notebooks, wheel = (zipfile.ZipFile(io.BytesIO(page.request.get(x).body())) for x in links)
    chapters = {f"{Path(name).name}.ipynb" for name in PAGES if name.startswith("notebooks/")}
    assert set(notebooks.namelist()) == chapters
    assert {"stlkit/widgets/panel.js", "stlkit/data/imagenet100.txt"} < set(wheel.namelist())


def test_no_button_is_dead(site, new_page):
    page = new_page()
    page.goto(f"{site}/notebooks/04_train_stl.html")
    config = (Path(__file__).parents[2] / "_config.yml").read_text()
    links = page.locator(".article-header-buttons a").evaluate_all("all => all.map(a => a.href)")
    assert any("colab" in link for link in links) == ('url: "https://github.com/' in config)
    local = [link for link in links if link.startswith(site)]
    assert local and all("set_up(keep_on_drive)" in page.request.get(link).text() for link in local)
