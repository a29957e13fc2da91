"""Measuring what a representation holds."""

from stlkit.evaluation.boxes import average_precision, detect
from stlkit.evaluation.codes import Codes, image_dependence, score_codes, transformation_codes
from stlkit.evaluation.content import ContentCodes, content_codes
from stlkit.evaluation.detection import Schedule, train_detector
from stlkit.evaluation.disentanglement import deep_probe, score_content
from stlkit.evaluation.equivariance import ladder, score_equivariance, score_group_laws
from stlkit.evaluation.invariance import measure_invariance, rank_agreement
from stlkit.evaluation.prediction import predict_transformations
from stlkit.evaluation.probes import knn_probe, linear_probe
from stlkit.evaluation.retrieval import Retrieval, retrieve
from stlkit.evaluation.space import EquivariantSpace
from stlkit.evaluation.transfer import Transfer, linear_transfer

__all__ = [
    "Codes",
    "ContentCodes",
    "EquivariantSpace",
    "Retrieval",
    "Schedule",
    "Transfer",
    "average_precision",
    "content_codes",
    "deep_probe",
    "detect",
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
