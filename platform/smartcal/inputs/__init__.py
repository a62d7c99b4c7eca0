"""The input gate: the one place where scores, labels, weights and groups are checked and converted."""

from smartcal.inputs._arguments import check_choice, check_integer, check_number, read_seed
from smartcal.inputs._arrays import (
    TINY,
    Array,
    RowError,
    as_array,
    as_floats,
    column_names,
    listing,
    row_blocks,
)
from smartcal.inputs._base_rate import BaseRate, at_base_rate, check_base_rate, read_base_rate
from smartcal.inputs._confidence import CONFIDENCE
from smartcal.inputs._folds import assign_folds, draw_rows, subsample
from smartcal.inputs._gate import (
    INPUT_KINDS,
    Schema,
    read_codes,
    read_groups,
    read_labelled_probabilities,
    read_sample,
    read_weight,
)
from smartcal.inputs._labels import Labels, classes_named_in, infer_classes
from smartcal.inputs._multi_label import LabelledRows, LabelSchema, read_labelled_rows
from smartcal.inputs._names import (
    COLUMN_SPELLINGS,
    class_named_in,
    find_class,
    find_classes,
    named_by,
    names_contradict,
    natural_key,
)
from smartcal.inputs._rows import take_rows
from smartcal.inputs._sample import Sample
from smartcal.inputs._scores import (
    LOG_FLOOR,
    SMALLEST_PROBABILITY,
    Scores,
    acceptable_rows,
    read_matrix,
    unchecked_scores,
)
from smartcal.inputs._segments import Segmentation, SegmentColumn, Segments, plain_segments

__all__ = [
    "COLUMN_SPELLINGS",
    "CONFIDENCE",
    "INPUT_KINDS",
    "LOG_FLOOR",
    "SMALLEST_PROBABILITY",
    "TINY",
    "Array",
    "BaseRate",
    "LabelSchema",
    "LabelledRows",
    "Labels",
    "RowError",
    "Sample",
    "Schema",
    "Scores",
    "SegmentColumn",
    "Segmentation",
    "Segments",
    "acceptable_rows",
    "as_array",
    "as_floats",
    "assign_folds",
    "at_base_rate",
    "check_base_rate",
    "check_choice",
    "check_integer",
    "check_number",
    "class_named_in",
    "classes_named_in",
    "column_names",
    "draw_rows",
    "find_class",
    "find_classes",
    "infer_classes",
    "listing",
    "named_by",
    "names_contradict",
    "natural_key",
    "plain_segments",
    "read_base_rate",
    "read_codes",
    "read_groups",
    "read_labelled_probabilities",
    "read_labelled_rows",
    "read_matrix",
    "read_sample",
    "read_seed",
    "read_weight",
    "row_blocks",
    "subsample",
    "take_rows",
    "unchecked_scores",
]
