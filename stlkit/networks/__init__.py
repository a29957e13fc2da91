"""The networks that methods are built from."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stlkit.networks.perceptual import Perceptual

__all__ = ["Perceptual"]


def __getattr__(name: str) -> Any:
    """`STLLoss` needs only `mlp`, so the encoders are not imported until they are asked for."""
    if name != "Perceptual":
        raise AttributeError(f"module 'stlkit.networks' has no attribute {name!r}")
    from stlkit.networks.perceptual import Perceptual

    return Perceptual
