"""Tables of scores, labels and features in files, as people save them."""

from smartcal.files._applying import apply_to_file
from smartcal.files._chosen import without_new_label, write_chosen
from smartcal.files._compared_rows import read_compared_rows
from smartcal.files._opening import TABLE_SUFFIXES
from smartcal.files._options import FileOptions
from smartcal.files._reading import Predictions, read_predictions, read_table
from smartcal.files._rows import ScoredRows
from smartcal.files._scored_rows import read_rows
from smartcal.files._table import TAKEN_AS_RANDOM
from smartcal.files._writing import write_batches

__all__ = [
    "TABLE_SUFFIXES",
    "TAKEN_AS_RANDOM",
    "FileOptions",
    "Predictions",
    "ScoredRows",
    "apply_to_file",
    "read_compared_rows",
    "read_predictions",
    "read_rows",
    "read_table",
    "without_new_label",
    "write_batches",
    "write_chosen",
]
