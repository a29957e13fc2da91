"""Measuring what a representation holds."""

from stlkit.evaluation.codes import Codes, score_codes, transformation_codes
from stlkit.evaluation.content import ContentCodes, content_codes
from stlkit.evaluation.disentanglement import deep_probe, score_content
from stlkit.evaluation.invariance import measure_invariance, rank_agreement
from stlkit.evaluation.probes import knn_probe, linear_probe
from stlkit.evaluation.retrieval import Retrieval, retrieve

__all__ = [
    "Codes",
    "ContentCodes",
    "Retrieval",
    "content_codes",
    "deep_probe",
    "knn_probe",
    "linear_probe",
    "measure_invariance",
    "rank_agreement",
    "retrieve",
    "score_codes",
    "score_content",
    "transformation_codes",
]
