"""A run's memory of its training images, so that none of them is scored as held out."""

from dataclasses import dataclass, field

import numpy as np

from stlkit.data import Images
from stlkit.data.images import identities_of, pixel_hashes, resized


@dataclass(frozen=True, eq=False)
class Seen:
    """The images that a run was trained on.

    Attributes:
        hashes: Their identities, and the hashes of their pixels. The second find an image that
            has lost its identity, as one that was copied into an array has.
        size: The side at which the pixels were hashed, if they were.
        has_identities: False for a run of an earlier release.
    """

    hashes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    size: int | None = None
    has_identities: bool = True

    @classmethod
    def of(cls, images: Images) -> "Seen":
        return cls(np.union1d(identities_of(images), pixel_hashes(images)), images.size)

    def joined(self, other: "Seen") -> "Seen":
        has_identities = self.has_identities and other.has_identities
        return Seen(np.union1d(self.hashes, other.hashes), self.size, has_identities)

    def among(self, images: Images) -> np.ndarray:
        """The mask of the images that are in it."""
        found = np.isin(identities_of(images), self.hashes)
        if self.size:
            found |= np.isin(pixel_hashes(resized(images, self.size)), self.hashes)
        return found
