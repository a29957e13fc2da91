"""Reading labels as domains, and factors as the content that the domains share."""

from dataclasses import replace

import pandas as pd
import torch

from stlkit.console import warn
from stlkit.data.images import UNLABELLED, Images
from stlkit.errors import InputError


def with_domains(images: Images, user: str) -> Images:
    """The images that share their label with another. `user` is named in the messages."""
    labels = torch.full((len(images),), UNLABELLED) if images.labels is None else images.labels
    _, place, sizes = labels.unique(return_inverse=True, return_counts=True)
    labelled = labels != UNLABELLED
    usable = labelled & (sizes[place] > 1)
    if (domains := len(labels[usable].unique())) < 2:
        raise InputError(
            f"{user} needs labels: two or more domains of at least two images each. The "
            f"{len(images):,} images of {images.name} have {domains}. Sort them into one "
            "subfolder per domain."
        )
    if not images.classes:
        images = replace(images, classes=[str(label) for label in range(int(labels.max()) + 1)])
    if usable.all():
        return images
    lone = [images.classes[label] for label in labels[labelled & ~usable].tolist()]
    warn(
        f"{user} leaves out {int((~labelled).sum()):,} images of {images.name} without a domain, "
        f"and {len(lone):,} that are alone in theirs{f', such as {lone[0]!r}' if lone else ''}."
    )
    return images[usable]


def content_factors(images: Images) -> pd.DataFrame:
    """The factors that vary within a domain. The others only name or describe the domain."""
    if images.factors is None or images.labels is None:
        return pd.DataFrame(index=range(len(images)))
    counts = images.factors.groupby(images.labels.numpy()).nunique()
    varies = counts.drop(UNLABELLED, errors="ignore").max() > 1
    return images.factors.loc[:, varies].reset_index(drop=True)
