"""What the notebooks share: their opening, the runs that they train, and those they are given."""

import lazy_loader

# The names in __init__.pyi resolve on first use, since `set_up` must run before torch loads.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
