"""`stlkit book`: papermill executes the notebooks, and Jupyter Book makes the site."""

from stlkit.book.publish.site import build_book

__all__ = ["build_book"]
