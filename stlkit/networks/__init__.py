"""The networks that methods are built from."""

import lazy_loader

# The names in __init__.pyi resolve on first use, since `STLLoss` needs only `mlp`.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
