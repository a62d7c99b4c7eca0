"""Reads a file of scores and labels: finds its layout, and hands its rows to the gate."""

from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from smartcal.errors import InputError
from smartcal.files._chosen import joined_to_labels, only_chosen, with_sampling_weights
from smartcal.files._counted import with_counts
from smartcal.files._drawing import Draw
from smartcal.files._first_reading import FirstReading
from smartcal.files._labels import (
    USUAL_NAMES,
    label_columns,
)
from smartcal.files._layout import TableLayout, open_scores
from smartcal.files._options import FileOptions
from smartcal.files._reshaping import by_outcome
from smartcal.files._rows import ScoredRows
from smartcal.files._several import with_outcomes
from smartcal.files._streaming import Large, Stream
from smartcal.files._table_reading import given_classes
from smartcal.inputs import (
    Schema,
)


def read_rows(
    path: Path,
    options: FileOptions,
    schema: Schema | None = None,
    *,
    unlabelled: bool = False,
    large: Large = "count",
) -> ScoredRows:
    """Read and check a file's labelled scores, for any kind of task.

    Parameters
    ----------
    path : Path
    options : FileOptions
    schema : Schema, default=None
        A calibration's schema, to read the rows as its own were read.
    unlabelled : bool, default=False
        Keep rows that have no label, and accept a file with no label column.
    large : "count", "sample" or "load", default="count"
        What becomes of a large file. "count" gives counts for two classes, and otherwise a "sample": single
        rows with weights, in which rare labels are kept. "load" gives every row, all held in memory.

    Returns
    -------
    ScoredRows

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "a.csv").write_text("label,p_bad\\nbad,0.9\\ngood,0.2\\n")
    ...     print(read_rows(Path(folder, "a.csv"), FileOptions()).description)
    Read 2 rows: the probabilities of 'bad' from 'p_bad', and the labels from 'label'.
    """
    if schema is not None:
        if options.multi_label and not schema.many_labels:
            raise InputError("The calibrator is for one label in each row, so leave out --multi-label.")
        if options.combine and not schema.scores:
            raise InputError("The calibrator takes one score, so leave out --combine.")
        kind = options.input_kind or "probabilities"
        schema = schema.as_told(kind, given_classes(options), options.positive, options.normalise)
        options = replace(options, multi_label=schema.many_labels)
    options.check()
    usual = [*USUAL_NAMES, *((schema and schema.columns) or ()), *filter(None, [options.events])]
    table = open_scores(path, options, options.label.split(",") if options.label else usual, schema)
    counted, options = with_counts(table, options, schema)
    table, large = counted, large if counted is table else "load"
    truth: list[str] = []
    if options.labels_from is not None:
        table, truth = joined_to_labels(table, options)
        table = table if unlabelled else only_chosen(table)
    elif options.events:
        classes = given_classes(options) or [0, 1]
        if schema is not None:
            classes = schema.classes.tolist()[:: -1 if schema.positive == 0 else 1]
        table, truth = by_outcome(table, options, classes)
    elif options.label:
        truth = label_columns(table, options.label)
    table, options, truth = with_outcomes(table, options, schema, truth)
    table, options = with_sampling_weights(table, options)
    if schema is None:
        layout = TableLayout.of_flags(table, options)
    else:
        layout = TableLayout.of_fit(table, options, schema, truth)
    rows = _read(FirstReading(layout, options, truth), schema, unlabelled, large)
    # The cells as text are several times the scores' size, and Arrow would keep their memory.
    del table, counted, layout
    pa.default_memory_pool().release_unused()
    return replace(rows, findings=tuple(doubt.for_commands() for doubt in rows.findings))


def _read(reading: FirstReading, schema: Schema | None, unlabelled: bool, large: Large) -> ScoredRows:
    """A large file's layout is worked out on some of its rows, and then all of them are read by it."""
    draw = Draw(reading.table, lambda: reading.truth)
    reading.layout = reading.layout if large == "load" else replace(reading.layout, table=draw.table)
    rows = reading.first(unlabelled) if schema is None else reading.later(schema, unlabelled)
    if not reading.table.is_part:
        return rows
    found = reading.layout, reading.options, reading.truth, rows, schema or reading.schema
    return Stream(draw, *found, unlabelled).rows(large)
