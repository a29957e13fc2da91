"""A browser on the book that `make test` has built, or on the one in `STLKIT_SITE`."""

import os
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

SITE = Path(os.environ.get("STLKIT_SITE") or Path(__file__).parents[2] / "_build/smoke/html")
FIREFOX = os.environ.get("STLKIT_FIREFOX")  # the program, to use in place of Chromium


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def site():
    assert (SITE / "index.html").exists(), "Build the book first: make test does."
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=SITE)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="session")
def on_disk(site):
    """The same site, as a reader opens it without a server."""
    return SITE.resolve().as_uri()


@pytest.fixture(scope="session")
def browser():
    installed = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    with sync_playwright() as playwright:
        if FIREFOX:
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=FIREFOX)
        else:
            yield playwright.chromium.launch(executable_path=installed, args=["--no-proxy-server"])


@pytest.fixture
def new_page(browser):
    """A page that may reach only this machine. Whatever goes wrong is in its `problems`."""
    contexts = []

    def create(**options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.problems = problems = []
        local = ("http://127.0.0.1:", SITE.resolve().as_uri())
        page.route(lambda url: not url.startswith(local), lambda route: route.abort())
        page.on("console", lambda m: m.type != "error" or problems.append(f"console: {m.text}"))
        page.on("pageerror", lambda error: problems.append(f"script error: {error}"))
        page.on("requestfailed", lambda request: problems.append(f"failed: {request.url}"))
        page.on("response", lambda r: r.status < 400 or problems.append(f"{r.status}: {r.url}"))
        return page

    yield create
    for context in contexts:
        context.close()
