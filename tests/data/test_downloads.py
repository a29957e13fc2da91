"""Downloads from hosts on this machine, which are slow, cut off, or send something else."""

import gzip
import hashlib
import inspect
import random
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from helpers import encoded, write
from PIL import Image
from torchvision import datasets

import stlkit
from stlkit.data import downloads, public
from stlkit.data.catalogue import official_folder
from stlkit.data.downloads import DOWNLOADS, Download, download
from stlkit.errors import InputError

CONTENT = gzip.compress(random.Random(0).randbytes(400_000), mtime=0)
MD5 = hashlib.md5(CONTENT).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        host = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if host.continues else 0
        host.starts.append(start)
        if host.content is None or start >= len(host.content):
            return self.send_error(404 if host.content is None else 416)
        body = host.content[start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Encoding", "gzip")  # as Apache may say of a .gz file
        self.end_headers()
        with suppress(ConnectionError):
            for place in range(0, min(len(body), host.breaks_after), 2**14):
                self.wfile.write(body[place : place + 2**14])
                time.sleep(host.pause)
        return None

    def log_message(self, *_):
        pass


@pytest.fixture
def host(monkeypatch):
    """Starts a host of one file. Its `starts` are the places that were asked for."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    running = []

    def start(content=CONTENT, continues=True, breaks_after=10**9, pause=0):
        new = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        vars(new).update(content=content, continues=continues, breaks_after=breaks_after)
        vars(new).update(pause=pause, starts=[], url=f"http://127.0.0.1:{new.server_port}/a.gz")
        threading.Thread(target=new.serve_forever, args=(0.01,), daemon=True).start()
        running.append(new)
        return new

    yield start
    for each in running:
        each.shutdown()
        each.server_close()


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("md5", [MD5, None])
def test_a_download_that_is_cut_off_continues_and_is_not_the_file_until_then(host, tmp_path, md5):
    flaky = host(breaks_after=2**17)
    with pytest.raises(InputError, match="Run again to continue"):
        download(Download(flaky.url, md5), tmp_path / "a.gz")
    assert files_in(tmp_path) == {"a.gz.partial": CONTENT[: 2**18]}
    download(Download(flaky.url, md5), tmp_path / "a.gz")
    download(Download(flaky.url, md5), tmp_path / "a.gz")
    assert files_in(tmp_path) == {"a.gz": CONTENT}
    assert flaky.starts == [0, 2**17, 2 * 2**17, 3 * 2**17]


@pytest.mark.parametrize("md5", [MD5, None])
@pytest.mark.parametrize("continues", [True, False])
@pytest.mark.parametrize(
    "left", [b"", CONTENT[:99], CONTENT, b"another file"], ids=["none", "part", "all", "other"]
)
def test_whatever_an_earlier_attempt_left_the_file_is_right(host, tmp_path, md5, continues, left):
    (tmp_path / "a.gz.partial").write_bytes(left)
    download(Download(host(continues=continues).url, md5), tmp_path / "a.gz")
    assert files_in(tmp_path) == {"a.gz": CONTENT}


@pytest.mark.parametrize("md5", [MD5, None])
@pytest.mark.parametrize(
    "sent",
    [b"<html>", CONTENT[:-9], CONTENT[:999] + b"!" + CONTENT[1000:]],
    ids=["page", "short", "altered"],
)
def test_a_wrong_file_is_not_kept(host, tmp_path, md5, sent):
    with pytest.raises(InputError, match="fails the checksum"):
        download(Download(host(sent).url, md5), tmp_path / "a.gz")
    assert not files_in(tmp_path)


@pytest.mark.parametrize("md5", [MD5, None])
def test_a_part_under_the_files_name_is_fetched_again_and_set_aside(host, tmp_path, md5):
    (tmp_path / "a.gz").write_bytes(CONTENT[:99])
    with pytest.raises(InputError, match="it is there, but fails the checksum"):
        download(Download(host(None).url, md5), tmp_path / "a.gz")
    download(Download(host().url, md5), tmp_path / "a.gz")
    assert files_in(tmp_path) == {"a.gz": CONTENT, "a.gz.damaged": CONTENT[:99]}


@pytest.mark.parametrize("poor_one_is_mirror", [False, True])
@pytest.mark.parametrize("fault", [{"pause": 0.2}, {"content": None}], ids=["slow", "dead"])
def test_a_poor_host_gets_a_trial_only(host, tmp_path, monkeypatch, fault, poor_one_is_mirror):
    monkeypatch.setattr(downloads, "_SECONDS_OF_TRIAL", 0.5)
    poor, good = host(**fault), host()
    first, mirror = (good, poor) if poor_one_is_mirror else (poor, good)
    download(Download(first.url, MD5, mirror=mirror.url), tmp_path / "a.gz")
    assert files_in(tmp_path) == {"a.gz": CONTENT} and len(poor.starts) == 1


def test_a_host_with_an_altered_file_gives_way_to_the_other(host, tmp_path):
    download(Download(host(CONTENT + b"!").url, MD5, mirror=host().url), tmp_path / "a.gz")
    assert files_in(tmp_path) == {"a.gz": CONTENT}


@pytest.fixture
def caltech(host, tmp_path, monkeypatch):
    """As it is published: a tar archive within a zip archive."""
    files = {
        f"101_ObjectCategories/{word}/image_{n:04}.jpg": encoded(Image.new("L", (8, 8), n), "JPEG")
        for word in ("ant", "bass")
        for n in range(31)
    }
    (real,) = DOWNLOADS["caltech101"]
    inner = write(tmp_path / "inner.tar.gz", files).read_bytes()
    content = write(tmp_path / "outer.zip", {real.inner: inner}).read_bytes()
    ours = {"address": host(content).url, "md5": hashlib.md5(content).hexdigest()}
    small = Download(**vars(real) | ours | {"saved_as": real.name})
    monkeypatch.setitem(DOWNLOADS, "caltech101", [small])
    monkeypatch.setattr(public, "_CALTECH_COUNT", 62)
    return files


def test_a_set_that_was_left_half_unpacked_is_completed(caltech):
    write(official_folder() / "caltech101", dict(list(caltech.items())[:31]))
    assert stlkit.load_images("caltech101", size=8).classes == ["ant", "bass"]


def test_unpacking_that_fails_in_its_last_file_is_done_again(caltech, monkeypatch):
    def fill_the_disk(*_):
        write(official_folder() / "caltech101", dict.fromkeys(caltech, b""))
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as full:
        full.setattr(downloads, "_unpack", fill_the_disk)
        with pytest.raises(InputError, match="Free some space"):
            stlkit.load_images("caltech101", size=8)
    assert len(stlkit.load_images("caltech101", size=8)) == 60


@pytest.mark.parametrize(
    "name, module",
    [
        ("stl10", datasets.stl10),
        ("cifar10", datasets.cifar),
        ("cifar100", datasets.cifar),
        ("food101", datasets.food101),
        ("pets", datasets.oxford_iiit_pet),
        ("flowers102", datasets.flowers102),
        ("caltech101", datasets.caltech),
        ("dtd", datasets.dtd),
        ("voc", datasets.voc),
    ],
)
def test_our_checksums_are_torchvisions(name, module):
    source = inspect.getsource(module)
    for file in DOWNLOADS[name]:
        assert file.md5 in source and file.name in source
