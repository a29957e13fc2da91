"""Every method has one line in this table."""

from typing import Any

from stlkit.errors import InputError, unknown
from stlkit.methods.abcd import ABCD
from stlkit.methods.autoencoder import Autoencoder
from stlkit.methods.drnet import DrNet
from stlkit.methods.lord import LORD, FrozenCodeGenerator
from stlkit.methods.method import Method
from stlkit.methods.mlvae import MLVAE
from stlkit.methods.rivals import ESSL, SEN, SIE, AugSelf, Explicit, Invariant
from stlkit.methods.stl import STL
from stlkit.support.settings import Settings

__all__ = ["METHODS", "Method", "class_of", "method_of", "name_of"]

METHODS: dict[str, type[Method]] = {
    "simclr": Invariant,
    "byol": Invariant,
    "simsiam": Invariant,
    "barlow": Invariant,
    "essl": ESSL,
    "augself": AugSelf,
    "sen": SEN,
    "equimod": Explicit,
    "sie": SIE,
    "stl": STL,
    "abcd": ABCD,
    "autoencoder": Autoencoder,
    "generator": FrozenCodeGenerator,
    "lord": LORD,
    "drnet": DrNet,
    "mlvae": MLVAE,
}


def name_of(method: Any) -> str:
    """The name under which a run stores a method, which may be a reader's own class."""
    if isinstance(method, str):
        return method
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise InputError(
            f"A method is a name, or a subclass of stlkit.Method (the class itself); got "
            f"{repr(method)[:80]}."
        )
    if method.__name__ in METHODS:
        raise InputError(f"stlkit has a method {method.__name__!r}. Give your class another name.")
    return method.__name__


def class_of(method: str | type[Method]) -> type[Method]:
    name = name_of(method)
    if not isinstance(method, str):
        return method
    if name not in METHODS:
        raise unknown("method", name, METHODS)
    return METHODS[name]


def method_of(settings: Settings) -> type[Method]:
    return class_of(settings.as_given("method"))
