"""The losses, as plain functions of embeddings."""

import torch
from torch import Tensor
from torch.nn import functional as F

from stlkit.errors import InputError

__all__ = ["info_nce"]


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
    if a.ndim != 2 or a.shape != b.shape or len(a) == 0:
        raise InputError(
            f"info_nce needs two (n, d) tensors of one shape with n > 0; "
            f"got {tuple(a.shape)} and {tuple(b.shape)}."
        )
    if not temperature > 0:
        raise InputError(f"The temperature must be positive; got {temperature}.")
    with torch.autocast("cpu" if a.is_meta else a.device.type, enabled=False):
        z = torch.cat([a, b]).to(torch.promote_types(a.dtype, torch.float32))
        z = F.normalize(z, dim=1)
        rows = torch.arange(len(z), device=z.device)
        logits = (z / temperature) @ z.T
        logits = logits.masked_fill(rows[:, None] == rows, -torch.inf)
        return F.cross_entropy(logits, rows.roll(len(a)))
