"""Three loads of data for an offline GPU that takes 64 MiB a call, the source tree included.

python -m stlkit.book.gpu.loads FOLDER_OF_ARCHIVES OUT
"""

import argparse
import posixpath
import shutil
import subprocess
import tarfile
from collections import Counter
from pathlib import Path

import safetensors.torch

from stlkit.book.gpu.data import CARS_COPIES, PRETRAINING_COPIES, TRANSFER_COPIES
from stlkit.networks.pretrained import imagenet_weights, weights_file

LIMIT = 64 * 2**20
_MARGIN = 2**20  # for what is mended between calls
# So that the third call has something to transfer to on a machine that has lost the first load.
_SMALLEST_SET = "scene15_subset"


def pack(archives: Path, out: Path, room: int) -> None:
    """Write the folders 1, 2 and 3, each of at most `room` bytes."""
    loads = [out / number for number in "123"]
    for load in loads:
        load.mkdir(parents=True)
    first, second, third = loads

    def archive(name: str) -> Path:
        return archives / f"{name}.tar.gz"

    def free(load: Path) -> int:
        return room - sum(file.stat().st_size for file in load.iterdir())

    shutil.copy(archive(CARS_COPIES[0]), second)
    weights = imagenet_weights("resnet18")
    halved = {name: t.half() if t.ndim > 1 else t for name, t in weights.items()}
    safetensors.torch.save_file(halved, second / weights_file("resnet18"))
    for name in TRANSFER_COPIES:
        fitting = [load for load in (first, second) if free(load) > archive(name).stat().st_size]
        if name == _SMALLEST_SET:
            shutil.copy(archive(name), third)
        elif fitting:
            shutil.copy(archive(name), fitting[0])
        else:
            print(f"There is no room for {name}.")

    whole, part = PRETRAINING_COPIES
    share = free(third) / archive(whole).stat().st_size
    if share >= 1:
        shutil.copy(archive(whole), third)
    else:
        _thin(archive(whole), third / f"{part}.tar.gz", 0.99 * share)
    for load in loads:
        names = ", ".join(sorted(file.name for file in load.iterdir()))
        print(f"{load}: {(room - free(load)) / 2**20:.1f} of {room / 2**20:.1f} MiB: {names}")
        if free(load) < 0:
            raise SystemExit(f"{load} does not fit beside the source tree.")


def _thin(source: Path, target: Path, share: float) -> None:
    """Keep the first images of each training class, untouched, and all other files."""
    with tarfile.open(source) as whole, tarfile.open(target, "w:gz") as part:
        files = [member for member in whole if member.isfile()]
        training = [member for member in files if "/train/" in f"/{member.name}"]
        others = len(files) - len(training)
        training_share = (share * len(files) - others) / len(training)
        sizes = Counter(posixpath.dirname(member.name) for member in training)
        seen: Counter[str] = Counter()
        for member in files:
            folder = posixpath.dirname(member.name)
            seen[folder] += 1
            if folder not in sizes or seen[folder] <= training_share * sizes[folder]:
                part.addfile(member, whole.extractfile(member))


def tree_size() -> int:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(command, text=True).split("\0")
    return sum(Path(name).stat().st_size for name in names if Path(name).is_file())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archives", type=Path)
    parser.add_argument("out", type=Path, help="a new folder that git ignores")
    arguments = parser.parse_args()
    if arguments.out.exists():
        parser.error(f"{arguments.out} exists. Delete it, or name another folder.")
    pack(arguments.archives, arguments.out, LIMIT - _MARGIN - tree_size())
