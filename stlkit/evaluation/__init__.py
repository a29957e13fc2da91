"""Measuring what a representation holds."""

from stlkit.evaluation.codes import (
    Codes,
    image_dependence,
    predict_transformations,
    score_codes,
    transformation_codes,
)
from stlkit.evaluation.detection import Schedule, average_precision, detect, train_detector
from stlkit.evaluation.disentanglement import deep_probe, score_content
from stlkit.evaluation.equivariance import (
    EquivariantSpace,
    ladder,
    score_equivariance,
    score_group_laws,
)
from stlkit.evaluation.invariance import measure_invariance, rank_agreement
from stlkit.evaluation.labels import check_labels, fill_labels
from stlkit.evaluation.probes import Transfer, knn_probe, linear_probe, linear_transfer
from stlkit.evaluation.retrieval import ContentCodes, Retrieval, content_codes, retrieve

__all__ = [
    "Codes",
    "ContentCodes",
    "EquivariantSpace",
    "Retrieval",
    "Schedule",
    "Transfer",
    "average_precision",
    "check_labels",
    "content_codes",
    "deep_probe",
    "detect",
    "fill_labels",
    "image_dependence",
    "knn_probe",
    "ladder",
    "linear_probe",
    "linear_transfer",
    "measure_invariance",
    "predict_transformations",
    "rank_agreement",
    "retrieve",
    "score_codes",
    "score_content",
    "score_equivariance",
    "score_group_laws",
    "train_detector",
    "transformation_codes",
]
