"""The ABCD paper's four sets, in the formats that their authors publish."""

from pathlib import Path

from stlkit.data.files import File
from stlkit.data.images import Images
from stlkit.data.native import cars3d, celeba, edges2shoes, smallnorb

_READERS = (cars3d, smallnorb, celeba, edges2shoes)


def read_native(
    source: Path, files: list[File], split: str | None, size: int | None
) -> tuple[Images, int] | None:
    """The images and how many had to be enlarged, if the files' names are those of a known set."""
    for reader in _READERS:
        if reader.recognises(files):
            return reader.read(source, files, split, size or 64)
    return None
