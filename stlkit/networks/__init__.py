"""The networks that methods are built from."""

from stlkit.networks.encoders import Encoder
from stlkit.networks.heads import Hypernetwork, mlp

__all__ = ["Encoder", "Hypernetwork", "mlp"]
