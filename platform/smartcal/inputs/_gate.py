"""Turns what a caller passes into checked rows, for Python, files and the service alike."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from smartcal.errors import InputError
from smartcal.inputs._arguments import check_choice
from smartcal.inputs._arrays import Array, RowError, as_array, first_row, listing
from smartcal.inputs._confidence import OUTCOMES, check_confidence, read_outcomes
from smartcal.inputs._frames import as_pandas, column_names, named_columns
from smartcal.inputs._kinds import CONFIDENCE_KINDS, INPUT_KINDS, Kind, kind_named, kinds_by_name
from smartcal.inputs._labels import (
    Label,
    classes_named_in,
    encode,
    infer_classes,
    read_classes,
    read_labels,
)
from smartcal.inputs._multi_label import (
    Names,
    label_names,
    paired_by_name,
    read_label_outcomes,
    read_label_scores,
    refuse_blanks_for_no,
)
from smartcal.inputs._names import class_named_in
from smartcal.inputs._positive import find_positive, usual_positive
from smartcal.inputs._ranks import turned_round
from smartcal.inputs._sample import Sample
from smartcal.inputs._schema import Layout, Schema, class_array
from smartcal.inputs._scores import Scores, read_matrix, read_probabilities
from smartcal.inputs._segments import predicted_column, segmented
from smartcal.inputs._several import MOST_SCORES, filled, naming, own_columns, read_gapped
from smartcal.inputs._weighted_rows import weighted_rows
from smartcal.inputs._weights import read_weight

# A class with a larger share of the rows is not taken for the positive one because of a column's name.
_MOST_EVENTS = 0.6


def read_sample(
    scores: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    segments: Any = None,
    counts: Any = None,
    time: Any = None,
    input_kind: str | Mapping[str, str] = "probabilities",
    normalise: bool = False,
    classes: Any = None,
    positive: Any = None,
    multi_label: bool = False,
    several: bool = False,
    use_labels: bool = True,
) -> tuple[Sample, Schema]:
    """Check and convert everything given to a first ``fit``. With many labels, ``classes`` names them.

    With ``several``, the scores are a dict or a frame of them by name.
    """
    y, weigh = as_pandas(y), partial(read_weight, sample_weight, counts=counts)
    if several:
        checked, codes, schema = _read_several(scores, y, input_kind, normalise, classes, positive, weigh)
    else:
        check_choice(
            "input_kind", input_kind, INPUT_KINDS if multi_label else (*INPUT_KINDS, *CONFIDENCE_KINDS)
        )
        scores, name = as_pandas(scores), str(input_kind)
        kind, columns = kind_named(CONFIDENCE_KINDS.get(name, name), normalise), column_names(scores)
        matrix = read_label_scores(scores, kind) if multi_label else read_matrix(scores)
        kind = kind.fitted_to(matrix, partial(weigh, len(matrix)), alone=multi_label or matrix.shape[1] == 1)
        if multi_label:
            checked, codes, schema = _read_many_labels(matrix, columns, y, kind, classes)
        elif name in CONFIDENCE_KINDS:
            checked, codes, schema = _read_confidence(matrix, columns, y, kind, segments, classes)
        else:
            checked, codes, schema = _read_one_label(matrix, columns, y, kind, classes, positive)
        schema = schema.noting_logits(matrix)
    sample = weighted_rows(checked, codes, sample_weight, groups, counts, time)
    if segments is None:
        return sample, schema
    sample, segmentation = segmented(
        sample, segments, len(checked), first_is_class=schema.confidence, use_labels=use_labels
    )
    return sample, replace(schema, segmentation=segmentation)


def read_later_sample(
    schema: Schema,
    scores: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    segments: Any = None,
    counts: Any = None,
    time: Any = None,
) -> Sample:
    """Further labelled rows, read as the fitted ones were. They get levels if the schema has segments."""
    wanted = schema.segmentation is not None or schema.rebuilds
    checked = schema.read_scores(scores, segments if wanted else None)
    n_rows = len(checked)
    if schema.confidence:
        codes = read_outcomes(y, schema.layout.predicted, segments, n_rows, schema.segmentation)
    else:
        codes = schema.read_labels(y, n_rows)
    if len(codes) != n_rows:
        raise InputError(f"The labels have {len(codes)} rows but the scores have {n_rows}.")
    if schema.many_labels:
        refuse_blanks_for_no(checked.proba, codes, schema.classes)
    return replace(weighted_rows(checked, codes, sample_weight, groups, counts, time), later=True)


def _read_one_label(
    matrix: Array, columns: Names | None, y: Any, kind: Kind, classes: Any, positive: Any
) -> tuple[Scores, Array, Schema]:
    _refuse_multi_label(y, matrix.shape)
    checked, lone = kind.scores(matrix, None), matrix.shape[1] == 1
    codes, labels, position = _read_classes_of(checked.proba, y, classes, positive, columns, lone=lone)
    lone_class = 0 if not lone and len(labels) == 2 and position == 0 else 1
    layout = Layout(columns, lone_class=lone_class, alone=lone and (classes is None or columns is not None))
    schema = Schema(class_array(labels), kind, checked.floor, layout=layout, positive=position)
    return checked, codes, schema


def _read_several(
    scores: Any,
    y: Any,
    kinds: Any,
    normalise: bool,
    classes: Any,
    positive: Any,
    weigh: Callable[[int], Array],
) -> tuple[Scores, Array, Schema]:
    """Each score is read as it would be alone. The first one sets the order of the classes."""
    named = named_columns(scores) or {}
    if not 2 <= len(named) <= MOST_SCORES:
        raise InputError(
            f"To combine scores, give 2 to {MOST_SCORES} of them by name, as a dict or as the columns of a "
            f"frame; got {len(named)}."
        )
    matrices = {}
    for name, values in named.items():
        with naming(name):
            matrices[name] = read_gapped(values)
    _refuse_lone_among_classes({name: matrix.shape[1] for name, matrix in matrices.items()})
    schemas, read = {}, []
    for name, told in kinds_by_name(kinds, named).items():
        with naming(name):
            matrix, columns = matrices[name], own_columns(name, named[name])
            width, weight = matrix.shape[1], weigh(len(matrix)) * ~np.isnan(matrix[:, 0])
            if not weight.any():
                raise InputError("No row has this score. Leave it out.")
            kind = kind_named(told, normalise and width > 1 and told != "ratings")
            kind = kind.fitted_to(filled(matrix, kind)[0], weight.copy, alone=width == 1)
            matrix, known = filled(matrix, kind := replace(kind, width=width))
            checked, codes, own = _read_one_label(matrix, columns, y, kind, classes, positive)
        schemas[name] = own.noting_logits(matrix[known > 0])
        read.append((checked, known, codes))
    (first, lead), *others = schemas.items()
    for name, own in others:
        if set(own.classes.tolist()) != set(lead.classes.tolist()):
            raise InputError(
                f"{first!r} scores the classes {listing(lead.classes)} but {name!r} scores "
                f"{listing(own.classes)}. Scores can be combined only on the same classes."
            )
    # Where the scores differ on the positive class, it is unclear.
    positives = {own.classes.tolist()[own.positive] for own in schemas.values() if own.positive is not None}
    position = lead.classes.tolist().index(*positives) if len(positives) == 1 else None
    layout, schemas = Layout(_side_by_side(schemas)), turned_round(schemas, read, weigh(len(read[0][1])))
    schema = Schema(lead.classes, task="several_scores", layout=layout, positive=position, scores=schemas)
    members, present, labels = zip(*read, strict=True)
    return schema.together(list(members), list(present)), labels[0], schema


def _refuse_lone_among_classes(widths: dict[str, int]) -> None:
    if (lone := [name for name in widths if widths[name] == 1]) and (most := max(widths.values())) > 2:
        raise InputError(
            f"{lone[0]!r} is one column, which cannot score {most} classes. If it is the confidence in an "
            "answer, let the labels say whether that answer was right, and give every score as one column."
        )


def _side_by_side(schemas: dict[str, Schema]) -> Names:
    """A name for each column of several scores: its own, unless another column has that too."""
    taken = Counter(column for name, own in schemas.items() for column in {name, *(own.columns or ())})
    names: list[str] = []
    for name, own in schemas.items():
        if own.columns and all(taken[column] == 1 for column in own.columns):
            names += own.columns
        else:
            names += [name] if own.width == 1 else [f"{name}_{each}" for each in own.columns or own.classes]
    if len(set(names)) < len(names):
        raise InputError(f"The columns of the scores would share names: {listing(names)}. Rename a score.")
    return tuple(names)


def _read_classes_of(
    proba: Array, y: Any, classes: Any, positive: Any, columns: tuple[str, ...] | None, *, lone: bool
) -> tuple[Array, list[Label], int | None]:
    """Each row's column of ``proba``, each column's class, and the positive class's position."""
    codes, labels = read_codes(y, classes, columns, proba.shape, proba, lone=lone)
    named = lone and columns is not None and class_named_in(columns[0], labels) == labels[1]
    if positive is None:
        # A score may be for the ordinary outcome, as p_legit is. Without a name its class must be the rarer.
        most = _MOST_EVENTS if named else 1 - _MOST_EVENTS
        return codes, labels, usual_positive(labels, lone=lone and codes.mean() <= most)
    if (position := find_positive(positive, labels)) or not lone:
        return codes, labels, position
    # A lone score is the positive class's, unless its name or ``classes`` gives it to the other one.
    if (named or classes is not None) and not _falls(proba[:, 1], codes):
        return codes, labels, 0
    if classes is not None:
        raise InputError(
            f"A single score column is the second class's, {labels[1]!r}, but it is higher for the positive "
            f"class. Put {labels[0]!r} last in classes=, or leave that argument out."
        )
    return 1 - codes, labels[::-1], 1


def _falls(score: Array, y: Array) -> bool:
    """Whether the score is lower where ``y`` is 1, by over a standard error."""
    centred = y - y.mean()
    return bool(centred @ score < -np.sqrt(len(y)) * centred.std() * score.std() - 1e-9)


def _read_confidence(
    matrix: Array, columns: Names | None, y: Any, kind: Kind, segments: Any, classes: Any
) -> tuple[Scores, Array, Schema]:
    check_confidence(matrix, classes)
    checked = kind.scores(matrix, None)
    layout = Layout(columns, predicted=None if segments is None else predicted_column(segments, None)[0])
    schema = Schema(np.array(OUTCOMES), kind, checked.floor, task="confidence", layout=layout, positive=1)
    return checked, read_outcomes(y, layout.predicted, segments, len(checked)), schema


def _read_many_labels(
    matrix: Array, columns: Names | None, y: Any, kind: Kind, labels: Any
) -> tuple[Scores, Array, Schema]:
    outcomes = read_label_outcomes(y)
    if outcomes.shape != matrix.shape:
        raise InputError(
            f"Y has shape {outcomes.shape} but the scores have {matrix.shape}; both need a column for each "
            "label. For one class in each row, use SmartCal."
        )
    if np.isnan(outcomes).all():
        raise InputError("Every label in Y is missing, so there is nothing to fit.")
    outcome_columns = column_names(y)
    if outcome_columns and (order := paired_by_name(columns, outcome_columns)) is not None:
        outcomes, outcome_columns = outcomes[:, order], tuple(outcome_columns[j] for j in order)
    names = np.array(label_names(labels, outcome_columns or columns, matrix.shape[1]))
    checked, layout = kind.label_scores(matrix), Layout(columns, outcomes=outcome_columns)
    refuse_blanks_for_no(checked.proba, outcomes, names)
    schema = Schema(names, kind, checked.floor, task="many_labels", layout=layout)
    return checked, outcomes, schema


def _refuse_multi_label(y: Any, shape: tuple[int, ...]) -> None:
    """Checked before the scores, whose rows would be refused for their sums with a misleading remedy."""
    if shape[1] < 2 or (marks := as_array(y, "y")).shape != shape:
        return
    if marks.dtype.kind not in "biuf":
        marks = np.isin(marks.astype(str), ("1", "1.0", "True"))
    counts = np.count_nonzero(marks == 1, axis=1)
    fractions = ((marks > 0) & (marks < 1)).any()
    if not fractions and (counts != 1).any():
        row = first_row(counts != 1)
        found = f" has {counts[row]}. If a row can have several labels or none, use MultiLabelSmartCal."
        raise RowError("One-hot labels need one 1 in each row, but ", row, found)


def read_for_metric(
    y: Any, proba: Any, sample_weight: Any, counts: Any, classes: Any, positive: Any
) -> tuple[Sample, list[Label] | None]:
    """Rows whose weights include their counts; and the classes, if their order is a guess."""
    y, proba = as_pandas(y), as_pandas(proba)
    matrix, columns = read_matrix(proba), column_names(proba)
    checked, lone = read_probabilities(matrix), matrix.shape[1] == 1
    codes, labels, _ = _read_classes_of(checked, y, classes, positive, columns, lone=lone)
    named = columns is not None and classes_named_in(columns, labels) is not None
    stated = classes is not None or named or (lone and positive is not None)
    sample = Sample(Scores(checked), codes, read_weight(sample_weight, len(checked), counts))
    return sample, None if stated else labels


def read_codes(
    y: Any,
    classes: Any,
    columns: tuple[str, ...] | None,
    shape: tuple[int, ...],
    proba: Array | None = None,
    *,
    lone: bool = False,
) -> tuple[Array, list[Label]]:
    """Each row's column in a matrix of this ``shape``, and each column's label."""
    n_rows, n_classes = shape
    labels = read_labels(y, n_rows, n_classes)
    if classes is None:
        target = (column_names(y) or (None,))[0]
        named = infer_classes(
            labels, columns, n_classes, proba, None if labels.one_hot else target, lone=lone
        )
    else:
        named = read_classes(classes, n_classes)
    return encode(labels, named), named
