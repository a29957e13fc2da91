"""The networks that methods are built from."""

from stlkit.networks.encoders import Encoder
from stlkit.networks.heads import Hypernetwork, LowRankHypernetwork, mlp
from stlkit.networks.perceptual import Perceptual

__all__ = ["Encoder", "Hypernetwork", "LowRankHypernetwork", "Perceptual", "mlp"]
