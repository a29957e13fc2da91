"""Checkers that tell you whether your answer to an exercise is right."""

from stlkit.book.exercises import check_abcd_loss, check_info_nce, check_predictions

__all__ = ["check_abcd_loss", "check_info_nce", "check_predictions"]
