"""The losses, as plain functions of embeddings."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from stlkit.errors import InputError

__all__ = ["barlow_twins", "domain_info_nce", "info_nce", "negative_cosine"]


def info_nce(a: Tensor, b: Tensor, temperature: float = 0.2) -> Tensor:
    """InfoNCE in both directions (STL, Eq. 10).

    Each of the 2n rows is an anchor once. Its positive is the row with the same number in the
    other set, and the other 2n - 2 rows are its negatives. Under autocast it stays in fp32.

    Args:
        a: Embeddings of shape (n, d). They need not be normalised.
        b: Their positives, of the same shape.
        temperature: Divides the cosine similarities.

    Returns:
        The mean loss over the anchors, a scalar.
    """
    _check("info_nce", a, b, temperature)
    with full_precision(a):
        z = _unit(torch.cat([a, b]))
        rows = torch.arange(len(z), device=z.device)
        logits = (z / temperature) @ z.T
        logits = logits.masked_fill(rows[:, None] == rows, -torch.inf)
        return F.cross_entropy(logits, rows.roll(len(a)))


def negative_cosine(predictions: Tensor, targets: Tensor) -> Tensor:
    """Minus the mean cosine between the rows of two (n, d) tensors, from -1 to 1.

    It is SimSiam's loss in one direction (STL, Eq. 19), and BYOL's is 2 + 2 times it (Eq. 15).
    The caller stops the gradient of `targets`.
    """
    _check("negative_cosine", predictions, targets)
    with full_precision(predictions):
        return -(_unit(predictions) * _unit(targets)).sum(1).mean()


def barlow_twins(a: Tensor, b: Tensor, redundancy_weight: float = 0.0051) -> Tensor:
    """How far the cross-correlation of two (n, d) tensors is from the identity (STL, Eq. 23).

    Each column is first standardised over the batch. `redundancy_weight` is λ, the weight of the
    entries off the diagonal.
    """
    _check("barlow_twins", a, b)
    with full_precision(a):
        a, b = (
            (z - z.mean(0)) / (z.var(0, correction=0) + 1e-5).sqrt() for z in map(_wide, (a, b))
        )
        correlation = a.T @ b / len(a)
        diagonal = correlation.diagonal()
        redundancy = correlation.square().sum() - diagonal.square().sum()
        return (1 - diagonal).square().sum() + redundancy_weight * redundancy


def domain_info_nce(
    codes: Tensor, positives: Tensor, domains: Tensor, temperature: float = 0.3
) -> Tensor:
    """InfoNCE whose negatives come from the anchor's own domain (ABCD, Eq. 3, as it is meant).

    Each row of `codes` is an anchor. Its positive is the same row of `positives`, and its
    negatives are the other rows of `codes` that share its domain. An anchor that is alone in its
    domain has no negatives, and a loss of zero. Under autocast it stays in fp32.

    Args:
        codes: The codes of the clean images, of shape (n, d). They need not be normalised.
        positives: The codes of their transformed copies, of the same shape.
        domains: A whole number for each image, of shape (n,); or a name for each.
        temperature: Divides the cosine similarities.

    Returns:
        The mean loss over the anchors, a scalar.
    """
    _check("domain_info_nce", codes, positives, temperature)
    if not isinstance(domains, Tensor):
        domains = torch.from_numpy(np.unique(domains, return_inverse=True)[1])
    domains = domains.to(codes.device)
    if domains.shape != codes.shape[:1]:
        raise InputError(
            f"{len(codes)} codes need domains of shape ({len(codes)},); got {tuple(domains.shape)}."
        )
    with full_precision(codes):
        z, rows = _unit(codes), torch.arange(len(codes), device=codes.device)
        # The positive takes the place of the anchor's similarity to itself.
        positive = (z * _unit(positives)).sum(1, keepdim=True)
        logits = torch.where(rows[:, None] == rows, positive, z @ z.T) / temperature
        return F.cross_entropy(logits.masked_fill(domains[:, None] != domains, -torch.inf), rows)


def _check(loss: str, a: Tensor, b: Tensor, temperature: float = 1) -> None:
    if a.ndim != 2 or a.shape != b.shape or len(a) == 0:
        raise InputError(
            f"{loss} needs two (n, d) tensors of one shape with n > 0; "
            f"got {tuple(a.shape)} and {tuple(b.shape)}."
        )
    if not temperature > 0:
        raise InputError(f"The temperature must be positive; got {temperature}.")


def full_precision(tensor: Tensor) -> torch.autocast:
    return torch.autocast("cpu" if tensor.is_meta else tensor.device.type, enabled=False)


def _wide(rows: Tensor) -> Tensor:
    return rows.to(torch.promote_types(rows.dtype, torch.float32))


def _unit(rows: Tensor) -> Tensor:
    return F.normalize(_wide(rows), dim=1)
