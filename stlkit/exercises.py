"""Checkers for the key exercises. Each names the usual mistakes, when it meets one."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from stlkit.losses import domain_info_nce, info_nce
from stlkit.losses.stl import partner

__all__ = ["check_abcd_loss", "check_info_nce", "check_predictions"]


def check_info_nce(function: Callable[[Tensor, Tensor, float], Tensor]) -> None:
    """Check ``function(a, b, temperature)`` against InfoNCE, or raise an `AssertionError`."""
    a, b, _ = _vectors()
    raw, temperature = torch.cat([a, b]), 0.5
    z, positives, own = F.normalize(raw), torch.arange(16).roll(8), torch.eye(16, dtype=torch.bool)

    def loss(logits: Tensor, diagonal: float = -torch.inf, reduction: str = "mean") -> Tensor:
        return F.cross_entropy(logits.masked_fill(own, diagonal), positives, reduction=reduction)

    logits, across = z @ z.T / temperature, z[:8] @ z[8:].T / temperature
    one_way = F.cross_entropy(across, torch.arange(8))
    lonely = "Negatives are missing: an anchor must also compete with the rows of its own set."
    mistakes = [
        (
            loss(logits, 1 / temperature),
            "Self-pairs are left in: each anchor competes with itself.",
        ),
        (loss(logits, 0), "Self-pairs are left in: a logit of 0 still counts. Mask with -inf."),
        (loss(raw @ raw.T / temperature), "The embeddings are not normalised to length 1."),
        (loss(z @ z.T), "The temperature is not used."),
        (loss(z @ z.T * temperature), "The similarities must be divided by the temperature."),
        (loss(logits, reduction="sum"), "This is the sum over the anchors. Take their mean."),
        (one_way, lonely),
        ((one_way + F.cross_entropy(across.T, torch.arange(8))) / 2, lonely),
    ]
    _judge(function(a.clone(), b.clone(), temperature), info_nce(a, b, temperature), mistakes)


def check_predictions(function: Callable[..., Tensor]) -> None:
    """Check that ``function(f_T, phi, y1, y2)`` returns STL's ŷ₂, or raise an `AssertionError`.

    It is given ``f_T(before, after)``, ``phi(u, y)``, and the features of an aligned batch.
    """
    y1, y2, mixing = _vectors()

    def f_T(before: Tensor, after: Tensor) -> Tensor:
        return (after - before @ mixing[:5]).tanh()

    def phi(u: Tensor, y: Tensor) -> Tensor:
        return y * u + y.roll(1, 1)

    code = f_T(y1, y2)
    stranger = "The code comes from an image that had other transformations. Partners are 0 and 1."
    mistakes = [
        (phi(code, y1), "The code is taken from the same image, so it has seen the answer."),
        (phi(partner(f_T(y2, y1)), y1), "That code leads from view 2 to view 1: the wrong way."),
        (phi(partner(code), y2), "φ must move the first view, y1."),
        (phi(code, partner(y1)), "The rows are swapped: this predicts each partner's view."),
        *((phi(each, y1), stranger) for each in (code.roll(1, 0), code.roll(-1, 0), code.flip(0))),
    ]
    _judge(function(f_T, phi, y1.clone(), y2.clone()), phi(partner(code), y1), mistakes)


def check_abcd_loss(function: Callable[[Tensor, Tensor, Tensor, float], Tensor]) -> None:
    """Check ``function(codes, positives, domains, temperature)``, or raise an `AssertionError`."""
    codes, positives, _ = _vectors()
    domains, temperature = torch.tensor([0, 1, 0, 0, 1, 2, 2, 1]), 0.5
    same, own = domains[:, None] == domains, torch.eye(8, dtype=torch.bool)

    def loss(negative: Tensor, scale: Callable[[Tensor], Tensor] = F.normalize) -> Tensor:
        c = scale(codes)
        pull = (c * scale(positives)).sum(1, keepdim=True) / temperature
        push = (c @ c.T / temperature).masked_fill(~negative, -torch.inf)
        return (torch.cat([pull, push], dim=1).logsumexp(1, keepdim=True) - pull).mean()

    mistakes = [
        (loss(~own), "Negatives from another domain are let in. Keep only the anchor's own."),
        (
            loss(~same),
            "The negatives all come from another domain. The mask is the wrong way round.",
        ),
        (loss(same), "Self-pairs are left in: each anchor counts as its own negative."),
        (loss(same | ~same), "Self-pairs and negatives from another domain are both left in."),
        (loss(same & ~own, torch.clone), "The codes are not normalised to length 1."),
    ]
    answer = function(codes.clone(), positives.clone(), domains.clone(), temperature)
    _judge(answer, domain_info_nce(codes, positives, domains, temperature), mistakes)


class _WrongAnswerError(AssertionError):
    def _render_traceback_(self) -> list[str]:
        """What Jupyter shows. A traceback would print the checker's lines, and so the solution."""
        return [str(self)]


def _vectors() -> tuple[Tensor, ...]:
    return torch.randn(3, 8, 5, generator=torch.Generator().manual_seed(0)).unbind()


def _judge(answer: object, right: Tensor, mistakes: list[tuple[Tensor, str]]) -> None:
    if not isinstance(answer, Tensor) or answer.shape != right.shape:
        got = f"shape {tuple(answer.shape)}" if isinstance(answer, Tensor) else repr(answer)
        raise _WrongAnswerError(f"Return a tensor of shape {tuple(right.shape)}; got {got}.")
    for result, message in [(right, ""), *mistakes]:
        if torch.allclose(answer.to(result), result, rtol=1e-4, atol=1e-5):
            if message:
                raise _WrongAnswerError(message)
            print("Right.")
            return
    raise _WrongAnswerError(
        "Not right, and none of the usual mistakes. Compare it with the equation."
    )
