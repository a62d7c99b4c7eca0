"""Tables of scores, labels and features in files, as people save them."""

from smartcal.files._reading import TABLE_SUFFIXES, Predictions, read_predictions, read_table

__all__ = ["TABLE_SUFFIXES", "Predictions", "read_predictions", "read_table"]
