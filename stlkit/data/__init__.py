"""Images from folders, archives, public sets and the two embedded sets."""

import lazy_loader

# The names in __init__.pyi resolve on first use, so that `catalogue` needs no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
