"""Where the four sets come from. Their publishers give no checksums, so the readers check them."""

from pathlib import Path

from stlkit.data.download import download
from stlkit.data.native import celeba, smallnorb
from stlkit.errors import InputError
from stlkit.storage import cache_folder, data_folder, downloads_folder, locked

_NORB = "https://cs.nyu.edu/~ylclab/data/norb-v1.0-small/"
ADDRESSES = {
    "cars3d": ["http://www.scottreed.info/files/nips2015-analogy-data.tar.gz"],
    "smallnorb": [f"{_NORB}{name}.gz" for name in smallnorb.FILES],
    "edges2shoes": ["http://efrosgans.eecs.berkeley.edu/pix2pix/datasets/edges2shoes.tar.gz"],
}
_CELEBA = "https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html"


def fetch(name: str) -> Path:
    """The set's archive or folder within `STLKIT_DATA`, downloaded if need be."""
    folder = data_folder() / name
    if not folder.exists():
        folder = downloads_folder() / name
    if name == "celeba":
        if not any(folder.rglob(celeba.IDENTITIES)):
            raise InputError(
                f"CelebA has terms to accept, so it must be fetched by hand, from {_CELEBA}. Put "
                f"{celeba.FACES}.zip, {celeba.IDENTITIES} and {celeba.PARTITION} into {folder}. "
                "STLKIT_DATA chooses that folder."
            )
        return folder
    targets = {address: folder / address.rpartition("/")[2] for address in ADDRESSES[name]}
    is_archive = len(targets) == 1
    if is_archive and folder.is_dir() and any(path.is_dir() for path in folder.iterdir()):
        return folder  # it was unpacked here
    cache_folder().mkdir(parents=True, exist_ok=True)
    with locked(cache_folder() / f"{name}.lock"):  # of several processes, one downloads
        for address, target in targets.items():
            if not target.exists() and (is_archive or not target.with_suffix("").exists()):
                download(name, [address], target)
    return next(iter(targets.values())) if is_archive else folder
