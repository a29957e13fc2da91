"""What the chapters' figures share."""

from stlkit.plots.curves import LiveCurves
from stlkit.plots.figures import example_photos, image_grid, show
from stlkit.plots.maps import umap_layout
from stlkit.plots.style import COLOURS

__all__ = ["COLOURS", "LiveCurves", "example_photos", "image_grid", "show", "umap_layout"]
