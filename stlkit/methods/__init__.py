"""Every method has one line in this table."""

from stlkit.methods.abcd import ABCD
from stlkit.methods.autoencoder import Autoencoder
from stlkit.methods.base import Method
from stlkit.methods.drnet import DrNet
from stlkit.methods.generator import FrozenCodeGenerator
from stlkit.methods.implicit import ESSL, AugSelf
from stlkit.methods.joint import JointEmbedding
from stlkit.methods.labelled import SEN, SIE, EquiMod
from stlkit.methods.lord import LORD
from stlkit.methods.mlvae import MLVAE
from stlkit.methods.variations import VariedSTL
from stlkit.settings import BASES

METHODS: dict[str, type[Method]] = {
    **dict.fromkeys(BASES, JointEmbedding),
    "essl": ESSL,
    "augself": AugSelf,
    "sen": SEN,
    "equimod": EquiMod,
    "sie": SIE,
    "stl": VariedSTL,
    "abcd": ABCD,
    "autoencoder": Autoencoder,
    "generator": FrozenCodeGenerator,
    "lord": LORD,
    "drnet": DrNet,
    "mlvae": MLVAE,
}
