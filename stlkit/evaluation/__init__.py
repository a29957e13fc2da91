"""Measuring what a representation holds."""

from stlkit.evaluation.codes import Codes, score_codes, transformation_codes
from stlkit.evaluation.probes import knn_probe, linear_probe

__all__ = ["Codes", "knn_probe", "linear_probe", "score_codes", "transformation_codes"]
