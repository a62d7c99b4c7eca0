"""The input gate: the one place where scores, labels, weights and groups are checked and converted."""

from smartcal.inputs._arguments import check_choice, check_integer, check_number, read_seed
from smartcal.inputs._arrays import column_names
from smartcal.inputs._folds import assign_folds, subsample
from smartcal.inputs._gate import INPUT_KINDS, Schema, read_codes, read_labelled_probabilities, read_sample
from smartcal.inputs._names import class_named_in, names_contradict
from smartcal.inputs._sample import LOG_FLOOR, Array, Sample, Scores, row_blocks
from smartcal.inputs._scores import read_matrix

__all__ = [
    "INPUT_KINDS",
    "LOG_FLOOR",
    "Array",
    "Sample",
    "Schema",
    "Scores",
    "assign_folds",
    "check_choice",
    "check_integer",
    "check_number",
    "class_named_in",
    "column_names",
    "names_contradict",
    "read_codes",
    "read_labelled_probabilities",
    "read_matrix",
    "read_sample",
    "read_seed",
    "row_blocks",
    "subsample",
]
