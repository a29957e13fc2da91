"""A chapter that is run again and again in one kernel, as in JupyterLab."""

import nbformat
import pytest
from conftest import ROOT
from jupyter_client.manager import start_new_kernel
from PIL import Image

import stlkit
from stlkit.chapter import run_folder

pytestmark = pytest.mark.xdist_group("live notebook")  # so that one kernel serves all


@pytest.fixture(scope="module")
def kernel():
    manager, client = start_new_kernel(startup_timeout=300)
    yield manager, client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.fixture
def execute(kernel, tmp_path):
    """Run a cell, and return its text and the name of its error, if it has one."""
    manager, client = kernel

    def run(source, interrupt_at=None):
        texts = []

        def collect(message):
            nonlocal interrupt_at
            content = message["content"]
            texts.append(content.get("text") or content.get("data", {}).get("text/plain", ""))
            if interrupt_at and interrupt_at in texts[-1]:
                interrupt_at = manager.interrupt_kernel()

        reply = client.execute_interactive(source, output_hook=collect, stop_on_error=False)
        return "".join(texts), reply["content"].get("ename")

    run(f"import os; os.chdir({str(tmp_path)!r}); os.environ['STLKIT_CACHE'] = 'cache'")
    return run


def test_a_wrong_answer_shows_its_sentence_and_nothing_of_the_solution(kernel):
    source = (
        "import stlkit; stlkit.exercises.check_predictions(lambda f, phi, a, b: phi(f(a, b), a))"
    )
    reply = kernel[1].execute_interactive(source, output_hook=id, stop_on_error=False)
    (line,) = reply["content"]["traceback"]
    assert line == "The code is taken from the same image, so it has seen the answer."


def save(photos, folder, mode):
    for number, pixels in enumerate(photos.pixels[:24]):
        path = folder / "ab"[number % 2] / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.permute(1, 2, 0).numpy()).convert(mode).save(path)


def test_an_interrupted_chapter_never_exports_the_last_runs_model(execute, photos, tmp_path):
    notebook = nbformat.read(ROOT / "notebooks" / "14_your_own_images.ipynb", 4)
    cells = [
        c.source for c in notebook.cells if c.cell_type == "code" and "widgets" not in c.source
    ]
    training, classes = (
        next(place for place, cell in enumerate(cells) if mark in cell)
        for mark in ('run = stlkit.train("stl"', "linear_probe")
    )
    save(photos, tmp_path / "first/pictures", "L")
    save(photos, tmp_path / "second/pictures", "RGB")

    def run_all(parameters, end):
        changed = [cells[0], f"{cells[1]}\nprofile = 'smoke'\n{parameters}", *cells[2:end]]
        texts, errors = zip(*map(execute, changed))
        assert not any(errors)
        return "".join(texts)

    text = run_all("data = 'first/pictures'", classes + 2)
    assert "saturation has no effect" in text and "hue has no effect" in text
    assert "accuracy of a linear probe" in text
    assert execute("assert 'saturation' not in scores.index")[1] is None
    exported = sorted(tmp_path.glob("runs/*/encoder.safetensors"))
    assert len(exported) == 2

    drawing = next(cell for cell in cells if "last_execution_result" in cell)
    assert execute("def vignette(images, strength)")[1] == "SyntaxError"
    assert all(execute(cell)[1] for cell in cells[cells.index(drawing) : training + 2])
    assert execute("export(run, folder)")[1]

    text = run_all(
        "data = 'second/pictures'; overrides = {'steps': 10**5, 'progress': True}", training
    )
    assert "no effect" not in text
    assert execute(cells[training], interrupt_at="%|")[1] == "KeyboardInterrupt"
    assert execute(drawing)[1] is None  # an interruption is no fault of the reader's function
    errors = {cell: execute(cell)[1] for cell in cells[training + 1 : classes + 1]}
    assert all(error for cell, error in errors.items() if "export(run" in cell or "probe(" in cell)
    assert len(list(tmp_path.glob("runs/stl-*"))) == 2
    assert sorted(tmp_path.glob("runs/*/encoder.safetensors")) == exported


def test_a_notebook_keeps_the_readers_variables(execute):
    execute("profile, seed = 'smoke', 0")
    execute("from stlkit.chapter import begin\nbegin(globals())")
    execute("mine = 'an afternoon of work'")
    assert execute("mine = misspelt()")[1] == "NameError"
    execute("profile, seed = 'smoke', 1")
    assert execute("mine") == ("'an afternoon of work'", None)


def test_other_pixels_under_one_name_get_another_run_folder(photos):
    def folder(count):
        paths = [f"{number}.png" for number in range(count)]
        return run_folder("stl", stlkit.Images(photos.pixels[:count], paths=paths), "quick", 0, {})

    assert folder(20) == folder(20) != folder(21)
    assert run_folder("stl", photos, "quick", 0, {}) == "stl-quick-photos-seed0"
