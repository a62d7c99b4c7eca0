"""Files with one row for each case and class."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from smartcal.files._labels import CodedColumn
from smartcal.files._matrix import list_width
from smartcal.files._spare_columns import class_columns, id_columns
from smartcal.files._table import Table
from smartcal.inputs import Array

_SUM_SLACK = 0.03
_LEAST_CASES_OF_LOGITS = 10


def pivoted(
    table: Table,
    cells: pd.DataFrame,
    column: str,
    keys: Sequence[str],
    ids: Sequence[str],
    truth: CodedColumn | None,
    logits: bool,
) -> Table | None:
    """The table with a row for each case, if it has one for each case and each class in one of ``keys``."""
    scores, cases = table.numbers(cells[column]), [CodedColumn.of_cells(cells[name]) for name in ids]
    for name in keys:
        key = CodedColumn.of_labels(cells[name])
        if (rows := _case_rows(scores, key, cases, truth, logits)) is not None:
            wide = _widened(table, column, name, key, rows)
            return wide.noting(f"Each case has a row for each {name!r}; these were joined into one.")
    return None


def pivoted_like(table: Table, fitted: str, classes: Sequence[Any], logits: bool) -> Table:
    """The table with a row for each case, if the calibrator's column ``fitted`` came of pivoting one."""
    column = next((name for name in table.data_columns if fitted.startswith(f"{name}.")), None)
    if column is None or list_width(table.head[column]):
        return table
    keys, ids = class_columns(table, classes, [column]), id_columns(table, [column])
    return pivoted(table, table.load([column, *keys, *ids]), column, keys, ids, None, logits) or table


def _case_rows(
    scores: Array, key: CodedColumn, ids: Sequence[CodedColumn], truth: CodedColumn | None, logits: bool
) -> Array | None:
    """(cases, classes) row numbers, if each case has one row for each class in ``key``.

    A case is a value of one of the ``ids``, or else the n-th row of each class. Its rows share their label,
    and their probabilities sum to 1.
    """
    n_classes = len(key.values)
    if n_classes < 2 or key.missing.any() or np.ptp(key.counts) or len(np.unique(scores[:1000])) < 2:
        return None
    orders = [np.lexsort((key.codes, each.codes)) for each in ids if (each.counts == n_classes).all()]
    tables = [order.reshape(-1, n_classes) for order in orders]
    if not logits:
        tables.append(np.argsort(key.codes, kind="stable").reshape(n_classes, -1).T)
    for rows in tables:
        whole = (key.codes[rows] == np.arange(n_classes)).all()
        one_label = truth is None or (truth.codes[rows] == truth.codes[rows[:, :1]]).all()
        sums = not (np.abs(scores[rows].sum(axis=1) - 1) > _SUM_SLACK).any()  # an empty cell is named later
        if whole and one_label and (len(rows) >= _LEAST_CASES_OF_LOGITS or truth is None if logits else sums):
            return rows
    return None


def _widened(table: Table, column: str, key_name: str, key: CodedColumn, rows: Array) -> Table:
    """One row for each case, with the columns that its rows share, and ``column`` once for each class."""
    cells = table.load(table.all_columns)
    first = rows.min(axis=1)
    rows, wide = rows[np.argsort(first)], cells.iloc[np.sort(first)]
    codes = {
        name: CodedColumn.of_cells(cells[name]).codes for name in cells if name not in (column, key_name)
    }
    wide = wide[[name for name in codes if (codes[name][rows] == codes[name][rows[:, :1]]).all()]]
    names = tuple(f"{column}.{label}" for label in key.values)
    added = {name: cells[column].iloc[rows[:, k]].set_axis(wide.index) for k, name in enumerate(names)}
    wide = pd.concat([wide, pd.DataFrame(added)], axis=1)
    return replace(
        table,
        columns=list(wide),
        batches=lambda: iter([wide]),
        derived={},
        families={column: names},
        n_rows=None,
    )
