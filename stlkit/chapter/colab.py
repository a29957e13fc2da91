"""What is different on Google Colab: Drive keeps the work, and the GPU may be missing."""

import os
import shutil
import sys
from pathlib import Path

from stlkit.errors import InputError

CONTENT = Path("/content")


def on_colab() -> bool:
    return "google.colab" in sys.modules


def _drive_home() -> Path:
    return CONTENT / "drive" / "MyDrive" / "stlkit"


def work_on_drive() -> None:
    """Keep runs, downloaded archives and the wheel on Drive. Unpacked data stays on the runtime."""
    home = _drive_home()
    if not home.parent.is_dir():
        raise InputError(f"Google Drive is not mounted at {home.parent}. Run the first cell again.")
    home.mkdir(exist_ok=True)
    for wheel in CONTENT.glob("stlkit-*-any.whl"):
        shutil.copyfile(wheel, home / wheel.name)
    os.environ.setdefault("STLKIT_DOWNLOADS", str(home / "downloads"))
    os.chdir(home)
    print(f"Runs and downloads are kept in {home}.")


def on_drive(path: str) -> Path:
    """Mount Drive, and give the place there of what `work_on_drive` kept under `path`."""
    sys.modules["google.colab"].drive.mount(str(CONTENT / "drive"))
    os.environ.setdefault("STLKIT_DOWNLOADS", str(_drive_home() / "downloads"))
    return _drive_home() / path


def say_if_there_is_no_gpu() -> None:
    import torch

    if not torch.cuda.is_available():
        print(
            "This runtime has no GPU. The profiles 'smoke', 'quick' and 'cpu' work without one. "
            "For 'colab' or 'paper', choose Runtime > Change runtime type > T4 GPU."
        )
