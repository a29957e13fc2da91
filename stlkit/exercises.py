"""The released path of `stlkit.book.exercises`."""

from stlkit.book.exercises import check_abcd_loss, check_info_nce, check_predictions

__all__ = ["check_abcd_loss", "check_info_nce", "check_predictions"]
