"""Tables of scores, labels and features in files, as people save them."""

from smartcal.files._applying import apply_to_file
from smartcal.files._options import FileOptions
from smartcal.files._reading import TABLE_SUFFIXES, Predictions, read_predictions, read_table
from smartcal.files._scored_rows import ScoredRows, read_compared_rows, read_scored_rows

__all__ = [
    "TABLE_SUFFIXES",
    "FileOptions",
    "Predictions",
    "ScoredRows",
    "apply_to_file",
    "read_compared_rows",
    "read_predictions",
    "read_scored_rows",
    "read_table",
]
