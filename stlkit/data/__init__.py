"""Images from folders, archives, public sets and the two embedded sets."""

from stlkit.data.images import Images
from stlkit.data.load import load_images, load_train_and_test

__all__ = ["Images", "load_images", "load_train_and_test"]
