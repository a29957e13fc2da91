"""`stlkit book`, on a book of one small notebook."""

import base64
import re
import shutil
import zipfile

import nbformat
import pytest
import yaml
from helpers import png, write
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from pybtex.database import parse_file

from stlbook import downloads, execute, pages, site
from stlkit.cli import main


def save_notebook(path, last_cell):
    parameters = new_code_cell(
        'profile = "quick"\ndata = "photos"\nout = ""', metadata={"tags": ["parameters"]}
    )
    cells = [new_markdown_cell("# One"), parameters, new_code_cell(last_cell)]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)
    return path


@pytest.fixture
def book(tmp_path, monkeypatch, root):
    toc = "format: jb-book\nroot: book/front\nchapters:\n- file: notebooks/one\n"
    toc += "- file: book/references\n"
    write(tmp_path, {"book/references.md": b"# References\n"})
    write(
        tmp_path, {"_toc.yml": toc.encode(), "book/front.md": b"# Front\n", "notebooks/.keep": b""}
    )
    shutil.copytree(root / "book" / "_static", tmp_path / "book" / "_static")
    config = yaml.safe_load((root / "_config.yml").read_bytes())
    config["bibtex_bibfiles"] = []
    config["sphinx"]["config"]["bibtex_bibfiles"] = []
    (tmp_path / "_config.yml").write_text(yaml.safe_dump(config))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(site, "_mathjax", lambda: None)
    return tmp_path


def test_a_page_has_the_outputs_and_a_warning_fails_every_build(book, capsys):
    cell = (
        "print('ran at', profile)\n"
        "for alt in ('a red dot', 'a blue dot'):\n"
        "    about = {'image/png': {'alt': alt}}\n"
        f"    display({{'image/png': {png()!r}}}, metadata=about, raw=True)\n"
        """display({'text/html': '<div class="verdicts" id="claims-x">holds</div>'}, raw=True)"""
    )
    save_notebook(book / "notebooks" / "one.ipynb", cell)
    assert main(["book", "--profile", "smoke"]) == 0
    page = book / "_build" / "html" / "notebooks" / "one.html"
    text = page.read_text()
    assert "ran at smoke" in text and "# Parameters" not in text
    marks = re.findall(r'<img alt="a (\w+) dot"|<span class="evidence" id="(claims-x)"', text)
    assert ["".join(mark) for mark in marks] == ["red", "claims-x", "blue"]
    assert "colab.research" not in text

    links = "[gone](missing.md) [Nobody et al., 1999](references.md)"
    (book / "book" / "front.md").write_text(f"# Front\n\n{links}\n")
    for _ in range(2):
        assert main(["book", "--profile", "smoke"]) == 1
        output = capsys.readouterr()
        assert "one.ipynb: unchanged" in output.out and "missing.md" in output.err
        assert "'Nobody et al., 1999' fits 0 entries" in output.err
    assert page.read_text() == text


def test_a_book_with_an_address_has_colab_buttons_and_downloads_that_link_to_it(book, root):
    address = "https://github.com/OWNER/NAME"
    config = (book / "_config.yml").read_text()
    setting = 'repository:\n  url: ""\n  branch: main\n'
    (book / "_config.yml").write_text(re.sub(r"repository:\n(  .*\n)+", setting, config))
    path = save_notebook(book / "notebooks" / "one.ipynb", "1")
    notebook = nbformat.read(path, 4)
    notebook.cells[0].source += "\n\nSee [the manual](../book/front.md)."
    nbformat.write(notebook, path)
    assert main(["link", address]) == 0 and main(["book"]) == 0

    text = (book / "_build/html/notebooks/one.html").read_text()
    colab = "https://colab.research.google.com/github/OWNER/NAME/blob/main/notebooks/one.ipynb"
    assert f'href="{colab}"' in text and f'href="{address}"' in text
    single = base64.b64decode(re.search(r'ipynb\+json;base64,([^"]+)', text)[1])
    zipped = zipfile.ZipFile(book / "_build/src/book/notebooks.zip").read("one.ipynb")
    for download in (single, zipped):
        assert f"[the manual]({address}/blob/main/book/front.md)" in download.decode()


def test_a_downloaded_notebook_links_to_its_neighbours_and_lists_its_references(root):
    text = "[Chapter 11](11_train_abcd.ipynb), [data](../book/data.md#tables) and "
    text += "[Chen and He, 2021](../book/references.md)."
    notebook = new_notebook(cells=[new_markdown_cell(text)])
    downloads.prepare_download(notebook, "", root / "book" / "references.bib")
    prose, references = (cell.source for cell in notebook.cells)
    assert prose == "[Chapter 11](11_train_abcd.ipynb), data and Chen and He, 2021."
    assert references.count("\n- ") == 1 and "Chen, He. Exploring Simple Siamese" in references


def test_a_failing_cell_is_named(book, capsys):
    save_notebook(book / "notebooks" / "one.ipynb", "answer = 1 / 0")
    assert main(["book"]) == 1
    error = capsys.readouterr().err
    assert "one.ipynb failed in cell 3 of 3:\n    answer = 1 / 0\nZeroDivisionError" in error


def test_notebooks_run_side_by_side_each_in_its_own_folder(book, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    cell = "import os; print(os.getcwd(), os.environ['OMP_NUM_THREADS'])"
    sources = [save_notebook(book / "notebooks" / f"{name}.ipynb", cell) for name in ("one", "two")]
    for path in execute.execute_all(sources, book / "_build", {}):
        assert nbformat.read(path, 4).cells[-1].outputs[0].text == f"{path.parent} 1\n"


def test_each_kind_of_change_executes_the_notebook_again(book, monkeypatch):
    source = save_notebook(book / "notebooks" / "one.ipynb", "1")
    images, package = write(book / "images", {"a/1.png": png()}), write(book / "pkg", {"a.py": b""})
    monkeypatch.setattr(execute, "PACKAGES", [package])
    calls, real = [], execute.papermill.execute_notebook

    def without_a_kernel(source, target, parameters, **_):
        calls.append(parameters)
        notebook = real(source, target, parameters, prepare_only=True)
        for cell in notebook.cells:
            cell.metadata.papermill = {"status": "completed"}
        nbformat.write(notebook, target)

    monkeypatch.setattr(execute.papermill, "execute_notebook", without_a_kernel)
    given = {"profile": "smoke", "data": "images", "steps": 3, "out": "mine"}
    changes = [
        lambda: None,
        lambda: save_notebook(source, "2"),
        lambda: given.update(profile="quick"),
        lambda: write(images, {"a/2.png": png()}),
        lambda: write(package, {"a.py": b"x = 1"}),
        lambda: write(package, {"results/weights/stl.safetensors": b"new"}),
    ]
    for count, change in enumerate(changes, 1):
        change()
        for _ in range(2):
            execute.execute(source, book / "_build", given, execute.package_hash())
            write(package, {"__pycache__/a.pyc": bytes(count)})
            assert len(calls) == count
    assert calls[0] == {"profile": "smoke", "data": str(images), "out": str(book / "mine")}


def test_a_build_refuses_what_it_does_not_know_or_own(book, capsys):
    save_notebook(book / "notebooks" / "one.ipynb", "1")
    assert main(["book", "--set", "dat=x"]) == 1
    assert "Did you mean 'data'" in capsys.readouterr().err
    write(book / "mine", {"src/work.py": b"precious"})
    assert main(["book", "--out", "mine"]) == 1
    assert (book / "mine" / "src" / "work.py").exists()


def test_a_page_keeps_the_last_state_of_a_progress_bar(tmp_path):
    texts = ["start\n", "\r 0%", "\r50%", "\r100%\n", "done\n"]
    outputs = [nbformat.v4.new_output("stream", text=text) for text in texts]
    cell = new_code_cell("train()", outputs=outputs, metadata={"tags": []})
    nbformat.write(new_notebook(cells=[cell]), tmp_path / "executed.ipynb")
    execute.prepare_page(tmp_path / "executed.ipynb", tmp_path / "page.ipynb")
    (output,) = nbformat.read(tmp_path / "page.ipynb", 4).cells[0].outputs
    assert output.text == "start\n100%\ndone\n"


def test_a_title_gets_the_number_of_its_file(tmp_path):
    cell = new_markdown_cell("# Transfer\n\n# Not this", metadata={"tags": []})
    nbformat.write(new_notebook(cells=[cell]), tmp_path / "executed.ipynb")
    execute.prepare_page(tmp_path / "executed.ipynb", page := tmp_path / "07_transfer.ipynb")
    assert nbformat.read(page, 4).cells[0].source == "# 7. Transfer\n\n# Not this"


def test_solutions_are_run_and_hints_are_not(tmp_path):
    folded = "<details>{}<summary>{}</summary>\n\n```python\n{}\n```\n\n</details>\n\n".format
    text = folded("", "Hint", "a") + folded("\n", "Solution", "b") + folded("\n", "Hint", "c")
    nbformat.write(new_notebook(cells=[new_markdown_cell(text)]), tmp_path / "one.ipynb")
    assert [cell.source for cell in execute.with_solutions(tmp_path / "one.ipynb").cells[1:]] == [
        "b\n"
    ]


@pytest.mark.parametrize(
    "text, keys",
    [
        ("Chen et al., 2020", ["chen2020simclr"]),
        ("Chen and He (2021)", ["chen2021simsiam"]),
        ("van den Oord et al., 2018", ["oord2018infonce"]),
        ("Krizhevsky, 2009", ["krizhevsky2009cifar"]),
        ("anonymous authors", ["abcd"]),
        ("Chen and Lee, 2021", []),
        ("Chen et al., 1999", []),
    ],
)
def test_a_citation_finds_its_entry(root, text, keys):
    entries = parse_file(root / "book" / "references.bib").entries
    assert downloads.matching_keys(text, entries) == keys


def test_two_verdicts_of_one_cell_both_lead_to_its_figure_and_leave_it_whole():
    output = '<div class="cell_output"><img/><em>A caption.</em>{}{}</div>'
    body = output.format(*(f'<div class="verdicts" id="{name}"></div>' for name in "ab"))
    targets = "".join(f'<span class="evidence" id="{name}"></span>' for name in "ab")
    plain = '<div class="verdicts"></div>'
    assert pages._land_on_the_evidence(body) == targets + output.format(plain, plain)


def test_excerpts_are_prose_without_tex_or_widgets():
    formula = r'<span class="math">\(\phi(\hat{y}) \approx \mathcal{L}_\text{inv}\)</span>'
    body = f'<p>So {formula}.</p><div role="group"><p>hue</p></div><pre>code</pre>'
    assert pages.paragraphs(body) == ["So ϕ(y) ≈ L_inv."]
