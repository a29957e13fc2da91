import io
import os
import socket
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import torch
from PIL import Image

from stlkit.data.images import summarise
from stlkit.profiles import choose_settings
from stlkit.training.stepper import build_model
from stlkit.transforms.table import TRANSFORMATIONS

LABELLED_LINKS = [name for name, row in TRANSFORMATIONS.items() if row.label]


def picture(seed=0, width=16, height=16):
    return Image.fromarray(
        np.random.default_rng(seed).integers(0, 256, (height, width, 3), "uint8")
    )


def encoded(image, format="PNG", **options):
    content = io.BytesIO()
    image.save(content, format, **options)
    return content.getvalue()


def png(seed=0, width=16, height=16):
    return encoded(picture(seed, width, height))


def as_tensor(image):
    return torch.from_numpy(np.array(image.convert("RGB"))).permute(2, 0, 1)


def scramble(pixels):
    """An encoder whose features are fixed for each image, and tell nothing."""
    weights = torch.randn(pixels[0].numel(), 8, generator=torch.Generator().manual_seed(0))
    return (1e6 * pixels.flatten(1).double() @ weights.double()).sin().float()


def write(path, files):
    """Write {name: bytes} as a folder, or as the archive that `path` ends in."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
    elif path.suffix in (".tar", ".gz"):
        with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
            for name, content in files.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
    else:
        for name, content in files.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(content)
    return path


def model_for(images, method="stl", profile="smoke", **overrides):
    return build_model(choose_settings(method, profile, **overrides), summarise(images))


def offline(method):
    """The settings that keep a method of any profile from downloading weights."""
    scratch = {"pretrained": False} if method in ("abcd", "lord") else {}
    return scratch | ({"distance": "simclr"} if method in ("generator", "lord") else {})


def assert_same_run(a, b):
    torch.testing.assert_close(a.model.state_dict(), b.model.state_dict(), rtol=0, atol=0)
    assert a.history.equals(b.history)


def torchrun(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", *map(str, arguments)]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    return subprocess.run(
        command, capture_output=True, text=True, timeout=300, env=os.environ | loopback
    )


def few_toys(toys, path, count=4):
    """Write some of the toys in all their poses, with a factors.csv. Returns `path`."""
    images = toys[(toys.labels < count).numpy() & (toys.factors["lighting"] == "left")]
    files = {
        f"{label}/{row}.png": encoded(Image.fromarray(images.pixels[row].permute(1, 2, 0).numpy()))
        for row, label in enumerate(images.labels.tolist())
    }
    table = images.factors.assign(path=list(files)).to_csv(index=False)
    return write(path, files | {"factors.csv": table.encode()})
