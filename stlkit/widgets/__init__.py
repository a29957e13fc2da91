"""Widgets that are live under a kernel, and stay interactive in the published book."""

from stlkit.widgets.domains import autoencoder_study, pose_retrieval
from stlkit.widgets.explorer import by_example, explorer, photo_upload
from stlkit.widgets.groups import group_composition, group_playground
from stlkit.widgets.laboratory import alignment_lab
from stlkit.widgets.panel import Panel

__all__ = [
    "Panel",
    "alignment_lab",
    "autoencoder_study",
    "by_example",
    "explorer",
    "group_composition",
    "group_playground",
    "photo_upload",
    "pose_retrieval",
]
