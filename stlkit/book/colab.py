"""What a notebook needs on Google Colab, once the package is installed."""

import os
import shutil
import sys
from pathlib import Path

from stlkit.errors import InputError

CONTENT = Path("/content")


def on_colab() -> bool:
    return "google.colab" in sys.modules


def work_on_drive() -> None:
    """Keep runs, downloaded archives and the wheel on Drive. Unpacked data stays on the runtime."""
    drive = CONTENT / "drive" / "MyDrive"
    if not drive.is_dir():
        raise InputError(f"Google Drive is not mounted at {drive}. Run the first cell again.")
    home = drive / "stlkit"
    home.mkdir(exist_ok=True)
    for wheel in CONTENT.glob("stlkit-*-any.whl"):
        shutil.copyfile(wheel, home / wheel.name)
    os.environ.setdefault("STLKIT_DOWNLOADS", str(home / "downloads"))
    os.chdir(home)
    print(f"Runs and downloads are kept in {home}.")


def say_if_there_is_no_gpu() -> None:
    import torch

    if not torch.cuda.is_available():
        print(
            "This runtime has no GPU. The profiles 'smoke', 'quick' and 'cpu' work without one. "
            "For 'colab' or 'paper', choose Runtime > Change runtime type > T4 GPU."
        )
