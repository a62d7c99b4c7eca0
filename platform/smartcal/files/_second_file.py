"""Joins a file of scores with a second file that holds the labels."""

import warnings
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from smartcal.errors import InputError, SmartCalWarning
from smartcal.files._cells import empty_cells
from smartcal.files._labels import USUAL_NAMES, CodedColumn, label_candidates, label_columns
from smartcal.files._opening import open_table
from smartcal.files._options import FileOptions
from smartcal.files._spare_columns import is_id_name
from smartcal.files._table import Table
from smartcal.inputs import listing


def joined(table: Table, options: FileOptions) -> tuple[Table, list[str], np.ndarray]:
    """The table with the second file's columns, the labels' names there, and which rows have a label."""
    assert options.labels_from is not None
    expected = [options.label] if options.label else USUAL_NAMES
    second = open_table(options.labels_from, expected=expected, encoding=options.encoding)
    key = _key(table, second, options)
    others = [name for name in second.data_columns if key is None or name != key[1]]
    lone = options.label is None and len(others) == 1 and not label_candidates(second)
    truth = others if lone else label_columns(second, options.label)

    second.check_single(truth)
    own = table.load([key[0] if key else table.columns[0]])
    cells = second.load([*others, *truth, *([key[1]] if key else [])])
    if key:
        partner = _partners(table, own[key[0]], second, cells[key[1]])
    elif not (table.in_order and second.in_order):
        raise InputError(
            "A partitioned folder has lost the order of its rows. Pair the two tables with --id."
        )
    elif "custom_id" in table.columns:
        raise InputError(
            f"A batch job returns its answers in any order. Add the column 'custom_id' to {second.path}."
        )
    elif len(own) == len(cells):
        partner = np.arange(len(own))
    else:
        raise InputError(
            f"{table.path} has {len(own):,} rows and {second.path} has {len(cells):,}. Name a column that "
            "both have with --id, or give the same rows in the same order. A text file needs a header."
        )

    def column(name: str, new_name: str) -> Callable[[pd.DataFrame], pd.Series]:
        values = pd.Series(cells[name].array.take(partner, allow_fill=True), own.index, name=new_name)
        return lambda batch: values.loc[batch.index]

    names = {
        name: f"{second.path.name}:{name}" if name in truth or table.matches(name) else name
        for name in dict.fromkeys([*others, *truth])
    }
    derived = {**table.derived, **{names[name]: column(name, names[name]) for name in names}}

    def locate(rows: Collection[int]) -> str:
        return second.locate(cells.index[partner[own.index.get_indexer(pd.Index(rows))]])

    # The second file's columns can be named by a flag, but are never taken for the scores.
    table = replace(table, derived=derived, spent=table.spent | set(names.values()), locate_labels=locate)
    how = f"The two files were paired by {repr(key[0]) if key else 'the order of their rows'}."
    labelled = (partner >= 0) & ~empty_cells(cells[truth[0]])[partner]
    return table.noting(how), [names[name] for name in truth], labelled


def _key(table: Table, second: Table, options: FileOptions) -> tuple[str, str] | None:
    """The id's column in each file."""
    if options.id is not None:
        first, _, other = options.id.partition("=") if not table.matches(options.id) else (options.id, "", "")
        return table.column(first, "--id"), second.column(other or first, "--id")
    labels = label_columns(second, options.label) if options.label else label_candidates(second)
    shared = [
        (name, found[0])
        for name in table.columns
        if (found := second.matches(name)) and found[0] not in labels
    ]
    unique = [pair for pair in shared if CodedColumn.of_cells(table.head[pair[0]]).counts.max(initial=0) == 1]
    named = [pair for pair in shared if is_id_name(pair[0]) and pair[0] in table.data_columns]
    keys = [pair for pair in named if pair in unique] or named or unique
    if len(keys) > 1:
        raise InputError(
            f"Which column pairs the rows of {table.path} and {second.path}? Give --id one of: "
            f"{listing([name for name, _ in keys])}."
        )
    ids = [[name for name in each.data_columns if is_id_name(name)] for each in (table, second)]
    if not keys and all(ids):
        raise InputError(
            f"{table.path} and {second.path} name their ids differently. Pair them with --id "
            f"{ids[0][0]}={ids[1][0]}."
        )
    return keys[0] if keys else None


def _partners(table: Table, ids: pd.Series, second: Table, their_ids: pd.Series) -> np.ndarray:
    """The second file's row for each row of the first, or -1."""
    ours, theirs = CodedColumn.of_labels(ids), CodedColumn.of_labels(their_ids)
    if (theirs.counts > 1).any():
        code = int(theirs.counts.argmax())
        raise InputError(
            f"{second.locate(their_ids.index[theirs.codes == code])}: the id {theirs.values[code]!r} stands "
            "more than once. Keep one row for each, or name another column with --id."
        )
    rows = dict(zip(map(str, theirs.values), np.flatnonzero(~theirs.missing).tolist(), strict=True))
    partner = np.array([*(rows.get(str(value), -1) for value in ours.values), -1])[ours.codes]
    if (partner < 0).all():
        raise InputError(
            f"{table.path} and {second.path} share no id: one has {listing(ours.values, 3)}, and the other "
            f"{listing(theirs.values, 3)}."
        )
    if unused := len(rows) - len(np.unique(partner[partner >= 0])):
        warnings.warn(f"{second.path}: {unused:,} labels have no scores.", SmartCalWarning, stacklevel=2)
    return partner
