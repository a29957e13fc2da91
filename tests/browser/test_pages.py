import io
import re
import zipfile
from pathlib import Path
from urllib.parse import urldefrag

import nbformat
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect

ROOT = Path(__file__).parents[2]
PAGES = re.findall(r"(?:root|file): (\S+)", (ROOT / "_toc.yml").read_text())
CHAPTERS = [name for name in PAGES if name.startswith("notebooks/")]
PHONE, LAPTOP = {"width": 375, "height": 700}, {"width": 1300, "height": 900}
FIGURES = "article :is(.cell_output, figure) img:not([role=group] *)"

# Each of these lists what is wrong with the page as it stands.
CUT_CODE = """[...document.querySelectorAll('article pre')]
    .filter(code => code.scrollWidth > code.clientWidth + 1).map(code => code.innerText)"""
UNMARKED_TABLES = """[...document.querySelectorAll('article table:not([role=group] *)')]
    .filter(table => {
        const frame = table.closest('.pst-scrollable-table-container, .text_html, div.ledger');
        if (frame.scrollWidth <= frame.clientWidth + 1) return false;
        frame.scrollLeft = frame.scrollWidth;
        const row = table.querySelector('tbody tr');
        const name = [...row.querySelectorAll('th')].pop() ?? row.cells[0];
        const seen = name.getBoundingClientRect().right - frame.getBoundingClientRect().left;
        const sign = frame.previousElementSibling;
        const marked = sign?.matches('.more-columns') && sign.checkVisibility();
        return !marked || seen < 15 || seen > 0.6 * frame.clientWidth;
    }).map(table => table.innerText)"""
SMALL_FIGURES = """all => all.filter(image => {
        const full = parseFloat(image.style.width) || image.naturalWidth;
        if (image.width < 0.8 * full) image.click();
        return image.width < 0.8 * full;
    }).map(image => image.alt)"""
CUT_OR_TINY_EQUATIONS = """[...document.querySelectorAll('article div.math')].filter(math => {
        const drawing = math.querySelector('svg');
        const shown = drawing.getBoundingClientRect().width;
        return math.scrollWidth > math.clientWidth + 1 || shown < 0.6 * drawing.width.baseVal.value;
    }).map(math => math.textContent)"""
CUT_INLINE_EQUATIONS = """[...document.querySelectorAll('article span.math:not(table *) svg')]
    .filter(math => math.getBoundingClientRect().right > innerWidth)
    .map(math => math.closest('p').innerText)"""
SHRUNK_IN_TABLES = """[...document.querySelectorAll('article table mjx-container > svg')]
    .filter(math => math.getBoundingClientRect().width < 0.9 * math.width.baseVal.value)
    .map(math => math.closest('tr').innerText)"""
REPEATED_ALT_TEXTS = """all => all.map(image => image.alt)
    .filter((alt, place, alts) => alts.indexOf(alt) != place)"""
CUT_LINKS = """[...document.querySelectorAll('.prev-next-area a')]
    .filter(link => link.scrollWidth > link.clientWidth + 1).map(link => link.innerText)"""
BROKEN_NAMES = """[...document.querySelectorAll('article table code span.pre')]
    .filter(name => /^\\w+$/.test(name.innerText) && name.getClientRects().length > 1)
    .map(name => name.innerText)"""
ALTERED_FIGURES = "all => all.filter(i => getComputedStyle(i).filter != 'none').map(i => i.alt)"
DARK_TEXT = """[...document.querySelectorAll('article :is(p, caption, small):not([role=group] *)')]
    .filter(text => getComputedStyle(text).color.match(/\\d+/g).slice(0, 3).every(c => c < 110))
    .map(text => text.innerText)"""


def settle(page):
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def targets(locator):
    return locator.evaluate_all("links => links.map(link => link.href)")


@pytest.mark.parametrize("name", PAGES)
def test_a_page_loads_whole_and_can_be_read_on_a_dark_phone_and_a_laptop(site, new_page, name):
    page = new_page(viewport=PHONE, color_scheme="dark")
    response = page.goto(f"{site}/{name}.html")
    equations = page.locator("article .math").count()
    if equations:
        page.evaluate("MathJax.startup.promise")
    assert page.locator("article mjx-container").count() == equations
    assert page.locator("mjx-container [fill=red], [data-mml-node=merror]").count() == 0
    assert page.locator(".output.traceback, .output.stderr").count() == 0
    assert page.locator("article img:not([alt]), article img[alt^='../']").count() == 0
    images = page.evaluate("performance.getEntriesByType('resource')")
    size = sum(each["decodedBodySize"] for each in images if "/_images/" in each["name"])
    assert len(response.body()) + size < 5e6

    page.evaluate("document.querySelectorAll('article details').forEach(each => each.open = true)")
    settle(page)
    assert page.locator("html").get_attribute("data-theme") == "dark"
    assert not page.evaluate(DARK_TEXT)
    assert not page.locator(FIGURES).evaluate_all(ALTERED_FIGURES)
    assert not page.locator(FIGURES).evaluate_all(SMALL_FIGURES)
    for faults in (UNMARKED_TABLES, CUT_OR_TINY_EQUATIONS, CUT_LINKS, BROKEN_NAMES):
        assert not page.evaluate(faults)
    assert not page.evaluate(CUT_INLINE_EQUATIONS) and not page.evaluate(SHRUNK_IN_TABLES)
    assert not page.locator(FIGURES).evaluate_all(REPEATED_ALT_TEXTS)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

    page.set_viewport_size(LAPTOP)
    settle(page)
    assert not page.evaluate(CUT_CODE)
    assert not page.problems


def test_a_wide_table_keeps_its_row_names_and_says_that_there_is_more(site, new_page):
    names = pd.MultiIndex.from_product([["transformations"], ["equivariance", "invariance"]])
    wide = pd.DataFrame(1000, names, range(7)).to_html()
    page, address = new_page(viewport=PHONE), f"{site}/book/references.html"
    output = f'<div class="cell_output"><div class="output text_html">{wide}</div></div>'
    body = page.request.get(address).text().replace("<section", f"{output}<section", 1)
    page.route(address, lambda route: route.fulfill(body=body, content_type="text/html"))
    page.goto(address)
    expect(page.get_by_text("Scroll sideways for more columns")).to_be_visible()
    assert not page.evaluate(UNMARKED_TABLES)
    for text in ("invariance", "6"):
        expect(page.locator("th").get_by_text(text, exact=True)).to_be_in_viewport(ratio=0.9)
    page.set_viewport_size({"width": 1900, "height": 900})
    expect(page.get_by_text("Scroll sideways for more columns")).to_be_hidden()


def test_chapters_are_numbered_as_their_files_are(site, new_page):
    page = new_page()
    page.goto(f"{site}/notebooks/07_transfer.html")
    assert page.locator("article h1").inner_text().startswith("7. ")
    links = page.locator("nav.bd-links a")
    numbers = [int(text.split(".")[0]) for text in links.all_inner_texts() if text[0].isdigit()]
    assert numbers == [int(Path(name).name[:2]) for name in CHAPTERS]


def test_the_front_page_shows_both_methods_and_numbers_no_figure(site, new_page):
    page = new_page()
    page.goto(f"{site}/book/introduction.html")
    assert page.locator("article figure img").count() == 3
    assert page.locator("div.ledger").count() == 2
    assert page.locator(".caption-number:visible").count() == 0


def test_each_chapters_verdicts_lead_to_their_rows_in_the_ledger(site, new_page):
    page = new_page()
    chapters = "".join(page.request.get(f"{site}/{name}.html").text() for name in CHAPTERS)
    sections = set(re.findall(r'class="verdicts".*?href="../book/ledger.html#([^"]+)"', chapters))
    assert len(sections) > 15
    page.goto(f"{site}/book/ledger.html")
    for section in sections:
        page.evaluate("section => location.hash = section", section)
        expect(page.locator(":target td[data-column=Ours]").first).to_be_in_viewport()


def test_a_claims_link_lands_on_a_figure_or_a_table_above_its_verdict(site, new_page):
    page = new_page()
    page.goto(f"{site}/book/ledger.html")
    links = {urldefrag(link) for link in targets(page.locator("div.ledger a"))}
    assert len(links) > 15
    for address, section in links:
        body = BeautifulSoup(page.request.get(address).text(), "html.parser")
        outputs = body.find(id=section).find_next_sibling(class_="cell_output")
        verdict = outputs.find(href=f"../book/ledger.html#{section}")
        assert verdict and verdict.find_previous(["img", "table"]) in outputs.descendants, section
    page.goto(f"{site}/book/introduction.html")
    page.locator("div.ledger a").first.click()
    expect(page.locator(":target + .cell_output img")).to_be_in_viewport(timeout=30_000)


def test_the_contents_close_on_a_phone_when_a_link_is_tapped(site, new_page):
    page = new_page(viewport=PHONE)
    page.goto(f"{site}/notebooks/01_group_actions.html")
    page.locator(".secondary-toggle:visible").click()
    link = page.locator(".bd-sidebar-secondary").get_by_role("link", name="Exercises")
    link.click()
    expect(link).to_be_hidden()
    expect(page.locator("#exercises > h2")).to_be_in_viewport()


def test_a_citation_leads_to_its_entry(site, new_page):
    page = new_page()
    for name in PAGES:
        html = page.request.get(f"{site}/{name}.html").text()
        assert not re.search(r'references\.html"><span[^>]*>[^<]*\d{4}', html)
    page.goto(f"{site}/book/closing.html")
    page.get_by_role("link", name="Gupta et al., 2024").click()
    expect(page.locator(":target")).to_contain_text("Jegelka")
    expect(page.locator(":target")).to_be_in_viewport()


def test_hints_and_solutions_are_folded_and_stand_with_their_exercise(site, new_page):
    page = new_page()
    page.goto(f"{site}/notebooks/01_group_actions.html")
    first, second = (page.locator(f"#exercises > p:has(> strong:text-is('{n}.'))") for n in "12")
    solution = page.locator("#exercises details:has(> summary:text-is('Solution'))").first
    boxes = [
        part.bounding_box()
        for part in (solution.locator("xpath=preceding-sibling::*[1]"), solution, second)
    ]
    above, below = (low["y"] - high["y"] - high["height"] for high, low in zip(boxes, boxes[1:]))
    assert first.is_visible() and 0 <= 2 * above < below
    assert page.locator("#exercises details[open]").count() == 0
    solution.locator("summary").press("Enter")
    assert "assert" in solution.locator("pre").inner_text()


def test_search_quotes_prose_from_disk(on_disk, new_page):
    page = new_page()
    page.goto(f"{on_disk}/search.html?q=transformations")
    expect(page.locator(".search-summary")).to_contain_text("Search finished", timeout=30_000)
    excerpts = page.locator("ul.search p.context").all_inner_texts()
    assert sum("transform" in text.lower() for text in excerpts) > 10
    assert not any(re.search(r"\\[(a-z]|brightnesscontrast", text) for text in excerpts)
    assert not page.problems


def test_a_result_opens_at_the_word_that_was_searched_for(site, new_page):
    page = new_page()
    page.goto(f"{site}/search.html?q=temperature")
    page.locator("ul.search a[href$='02_invariant_learning.html']").click()
    mark = page.locator("article .highlighted:visible").first
    expect(mark).to_be_in_viewport(timeout=30_000)  # it waits for the equations to be set


def test_search_puts_the_page_that_explains_a_name_before_those_that_use_it(site, new_page):
    page = new_page()
    page.goto(f"{site}/search.html?q=load_images")
    expect(page.locator(".search-summary")).to_contain_text("Search finished", timeout=30_000)
    assert f"{site}/book/data.html" in targets(page.locator("ul.search > li > a"))[:4]


def test_search_finds_a_page_by_the_name_that_the_book_calls_it(site, new_page):
    page = new_page()
    page.goto(f"{site}/search.html?q=ledger")
    expect(page.locator(".search-summary")).to_contain_text("Search finished", timeout=30_000)
    assert targets(page.locator("ul.search > li > a"))[0].startswith(f"{site}/book/ledger.html")


def test_the_notebooks_and_the_wheel_are_saved_from_disk(on_disk, new_page):
    page = new_page()

    def saved(link):
        with page.expect_download() as started:
            link.click()
        return started.value.suggested_filename, started.value.path().read_bytes()

    page.goto(f"{on_disk}/notebooks/04_train_stl.html")
    name, content = saved(page.get_by_role("link", name="Download this notebook"))
    code = [cell for cell in nbformat.reads(content.decode(), 4).cells if cell.cell_type == "code"]
    assert name == "04_train_stl.ipynb" and "set_up(keep_on_drive)" in code[0].source

    page.get_by_role("link", name="on Colab").first.click()
    links = page.locator(":target a.download")
    expect(links).to_have_count(2)
    notebooks, wheel = (zipfile.ZipFile(io.BytesIO(saved(link)[1])) for link in links.all())
    assert set(notebooks.namelist()) == {f"{Path(name).name}.ipynb" for name in CHAPTERS}
    needed = {"stlkit/widgets/panel.js", "stlkit/data/imagenet100.txt", "stlbook/ledger/table.css"}
    assert needed < set(wheel.namelist())


def test_no_button_is_dead(site, new_page):
    page = new_page()
    page.goto(f"{site}/notebooks/04_train_stl.html")
    config = (ROOT / "_config.yml").read_text()
    links = targets(page.locator(".article-header-buttons a"))
    assert any("colab" in link for link in links) == ('url: "https://github.com/' in config)
    guides = [urldefrag(link) for link in targets(page.locator(".run-it a:not([download])"))]
    assert len(guides) == 2
    assert all(f'id="{section}"' in page.request.get(url).text() for url, section in guides)
