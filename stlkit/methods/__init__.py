"""One file per method, and one line each in this table."""

from stlkit.methods.abcd import ABCD
from stlkit.methods.autoencoder import Autoencoder
from stlkit.methods.base import Method
from stlkit.methods.drnet import DrNet
from stlkit.methods.generator import FrozenCodeGenerator
from stlkit.methods.lord import LORD
from stlkit.methods.mlvae import MLVAE
from stlkit.methods.simclr import SimCLR
from stlkit.methods.stl import STL

METHODS: dict[str, type[Method]] = {
    "simclr": SimCLR,
    "stl": STL,
    "abcd": ABCD,
    "autoencoder": Autoencoder,
    "generator": FrozenCodeGenerator,
    "lord": LORD,
    "drnet": DrNet,
    "mlvae": MLVAE,
}
