"""Reads the scores of several models from one file."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from smartcal.errors import InputError
from smartcal.files._labels import USUAL_NAMES
from smartcal.files._layout import TableLayout, open_scores
from smartcal.files._options import FileOptions
from smartcal.files._rows import ScoredRows
from smartcal.files._scored_rows import read_rows
from smartcal.files._several import split_kind
from smartcal.inputs import SMALLEST_PROBABILITY, Array, find_classes, listing

#: The other class's score, from one class's. Logits and ratings change their sign.
_MIRRORS: dict[str, Callable[[Array], Array]] = {
    "probabilities": lambda scores: 1 - scores,
    "percentages": lambda scores: 100 - scores,
    "log_probabilities": lambda scores: np.log(np.maximum(-np.expm1(scores), SMALLEST_PROBABILITY)),
}


def read_compared_rows(path: Path, options: FileOptions, models: Sequence[str]) -> dict[str, ScoredRows]:
    """Read several models' scores for the same rows, with the classes in one order.

    Parameters
    ----------
    path : Path
    options : FileOptions
    models : sequence of str
        Each model's score columns, as ``--scores`` would name them. A lone pattern names a model in each
        column that it matches. ``stars=ratings`` gives one its own kind.

    Returns
    -------
    dict of str to ScoredRows

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "a.csv").write_text("label,old,new\\n1,0.6,0.9\\n0,0.5,0.2\\n")
    ...     read_compared_rows(Path(folder, "a.csv"), FileOptions(), ["old", "new"])["new"].columns
    ('new',)
    """
    if len(models) == 1:
        table = open_scores(path, options, options.label.split(",") if options.label else USUAL_NAMES, None)
        taken = [*table.matches(options.label or ""), *TableLayout.of_flags(table, options).columns]
        pattern, kind = split_kind(models[0])
        models = table.listed_columns([pattern], "--compare", taken)
        options = replace(options, kind=kind or options.kind)
    kinds = dict(map(split_kind, models))
    models = list(kinds)
    if len(set(models)) < max(len(models), 2):
        raise InputError("--compare needs two or more different models, such as --compare old,new.")
    options = replace(options, kind=options.input_kind, logits=False)
    found = {
        model: read_rows(path, replace(options, scores=[model], kind=kind or options.kind), large="sample")
        for model, kind in kinds.items()
    }
    first = found[models[0]]
    shared = first.positions
    for rows in found.values():
        shared = np.intersect1d(shared, rows.positions)
    for model, rows in found.items():
        if len(shared) < len(rows.positions):
            said = f"{rows.description} Only the {len(shared):,} rows that every model scores are compared."
            found[model] = replace(rows, description=said)
    return {
        model: _in_order(rows.take(np.isin(rows.positions, shared)), first.classes)
        for model, rows in found.items()
    }


def _in_order(rows: ScoredRows, classes: list[Any]) -> ScoredRows:
    if rows.classes == classes:
        return rows
    order, scores = find_classes(classes, rows.classes), np.asarray(rows.scores)
    if None in order or len(classes) != len(rows.classes):
        raise InputError(
            f"The models score different classes: {listing(classes)}, and {listing(rows.classes)}."
        )
    scores = (
        _MIRRORS.get(rows.input_kind, np.negative)(scores)
        if scores.shape[1] == 1
        else scores[:, np.array(order)]
    )
    y = rows.y[:, np.array(order)] if rows.multi_label else rows.y
    return replace(rows, scores=scores, y=y, classes=classes, layout={})
