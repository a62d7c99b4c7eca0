"""The file that ``smartcal sample`` writes: rows to label, where they came from, and their weights."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from smartcal.display import counted
from smartcal.errors import InputError
from smartcal.files._cells import empty_cells
from smartcal.files._labels import CodedColumn, answer_and_key, label_candidates, label_columns
from smartcal.files._layout import open_scores
from smartcal.files._opening import open_table, part_files
from smartcal.files._options import FileOptions
from smartcal.files._rows import ScoredRows
from smartcal.files._second_file import joined
from smartcal.files._table import Table
from smartcal.files._writing import write_batches
from smartcal.inputs import OUTCOMES

ROW, SOURCE, WEIGHT = "sampled_row", "sampled_from", "sampling_weight"
_TOTAL_WEIGHT = "weight × sampling_weight"


def write_chosen(path: Path, options: FileOptions, rows: ScoredRows, picked: pd.DataFrame, out: Path) -> str:
    """Write the rows that have labels and then the ``picked`` ones, and give the label column's name."""
    new_label, options = options.label or "label", without_new_label(path, options)
    table = open_scores(path, options, [*filter(None, [options.label])], None)
    if clash := [name for name in (ROW, SOURCE, WEIGHT) if name in table.columns]:
        raise InputError(f"{path} is itself a sample: it has {clash[0]!r}. Give the file that it came from.")
    y = np.full(len(rows.positions), None) if rows.y is None else np.asarray(rows.y, dtype=object)
    known = np.flatnonzero(~pd.isna(y))
    chosen = np.append(known, picked["row"])
    weight = np.append(np.ones(len(known)) if rows.weight is None else rows.weight[known], picked["weight"])
    added = pd.DataFrame({ROW: rows.positions[chosen], SOURCE: _tag(path), WEIGHT: weight})
    second = f"{options.labels_from.name}:" if options.labels_from else ""
    label, labels = rows.truth[0] if len(rows.truth) == 1 else new_label, y[chosen]
    if rows.combined and tuple(rows.classes) == OUTCOMES:
        # What a person fills in is the key, and not whether the answer agrees with it.
        source, truth = (
            joined_to_labels(table, options)
            if second
            else (table, label_columns(table, options.label) if options.label else [])
        )
        if pair := answer_and_key(source, truth):
            keys = CodedColumn.of_labels(source.load([label := pair[1]])[label].loc[added[ROW]])
            labels[: len(known)] = keys.to_array()[: len(known)]
    added.insert(0, label := label.removeprefix(second), labels)
    _check_no_label_lost(out, label, added[: len(known)])
    cells = pd.concat(batch[batch.index.isin(added[ROW])] for batch in table.batches()).loc[added[ROW]]
    cells = cells.drop(columns=added.columns, errors="ignore").reset_index(drop=True)
    write_batches([pd.concat([cells, added], axis=1)], out)
    return label


def without_new_label(path: Path, options: FileOptions) -> FileOptions:
    """Before the first round, ``--label`` may name a column that the sample is to add."""
    if options.label is None or options.labels_from is not None or "," in options.label:
        return options
    table = open_scores(path, options, [options.label], None)
    is_new = not ("*" in options.label or table.matches(options.label) or label_candidates(table))
    return replace(options, label=None) if is_new else options


def _check_no_label_lost(out: Path, label: str, kept: pd.DataFrame) -> None:
    """Refuse to replace an earlier sample in which people have labelled other rows than the ``kept`` ones."""
    if not out.is_file() or not out.stat().st_size:
        return
    try:
        old = open_table(out, expected=[ROW])
    except InputError:
        return  # what is no table is no sample
    names = [*old.matches(label), *label_candidates(old)]
    if {ROW, SOURCE, WEIGHT} <= set(old.columns):
        # People write in the column before the added ones, or in their own after them.
        names += [old.columns[old.columns.index(ROW) - 1], *old.columns[old.columns.index(WEIGHT) + 1 :]]
    elif not names:
        return
    cells = old.load([*names, *old.matches(ROW), *old.matches(SOURCE)])
    lost = ~np.all([empty_cells(cells[name]) for name in names], axis=0)
    if ROW in cells and SOURCE in cells:
        same_file = cells[SOURCE].isin(kept[SOURCE].tolist()).to_numpy(bool)
        lost &= ~(same_file & np.isin(old.numbers(cells[ROW]), kept[ROW]))
    if lost.any():
        raise InputError(
            f"{out} holds labels on {counted(int(lost.sum()), 'row')}, which would be lost. Write to another "
            f"file. To add a round to those labels, also give --labels-from {out}."
        )


def joined_to_labels(table: Table, options: FileOptions) -> tuple[Table, list[str]]:
    """`joined`, which a sample of this very table needs no id for."""
    assert options.labels_from is not None
    second = open_table(options.labels_from, expected=[ROW], encoding=options.encoding)
    if options.id is not None or not {ROW, SOURCE} <= set(second.columns):
        table, truth, labelled = joined(table, options)
        if {WEIGHT, SOURCE} <= set(second.columns) or (options.weight and second.matches(options.weight)):
            return table, truth
        second.check_not_sampled(labelled)
        return replace(table, unweighted_labels=tuple(truth)), truth
    origin = second.load([ROW, SOURCE])
    if set(origin[SOURCE].dropna()) != {_tag(table.path)}:
        raise InputError(
            f"{second.path} was sampled from another file, or {table.path} has changed since. Give the "
            "file as it was, or pair the rows by a column of your own with --id."
        )
    if (repeated := origin[ROW].dropna().duplicated()).any():
        raise InputError(
            f"{second.locate(repeated.index[repeated])}: an earlier row has the same {ROW!r}. Keep one row "
            "for each. Do not join the files of several rounds: the last one holds the earlier labels too."
        )
    if options.label is None and (place := second.columns.index(ROW)) and not label_candidates(second):
        options = replace(options, label=second.columns[place - 1])  # where `write_chosen` puts the labels
    derived = {**table.derived, ROW: lambda batch: batch.index.to_series(name=ROW)}
    return joined(replace(table, derived=derived, spent=table.spent | {ROW}), replace(options, id=ROW))[:2]


def with_sampling_weights(table: Table, options: FileOptions) -> tuple[Table, FileOptions]:
    """A sample's weights are always used, since its rows alone misstate the population."""
    if WEIGHT not in table.all_columns or SOURCE not in table.all_columns:
        return table, options
    own = [table.column(options.weight, "--weight")] if options.weight not in (None, WEIGHT) else []

    def weights(batch: pd.DataFrame) -> Iterator[np.ndarray]:
        cells = table.select(batch, [WEIGHT, *own])
        yield np.nan_to_num(table.numbers(cells[WEIGHT]), nan=1.0)
        yield from (table.numbers(cells[name]) for name in own)

    def total(batch: pd.DataFrame) -> pd.Series:
        return pd.Series(np.prod([*weights(batch)], axis=0), batch.index, "float64[pyarrow]", _TOTAL_WEIGHT)

    spent = table.spent | {ROW, SOURCE, WEIGHT, _TOTAL_WEIGHT, *own}
    weighted = replace(table, derived={**table.derived, _TOTAL_WEIGHT: total}, spent=spent)
    return weighted.noting(f"The rows are weighted by {WEIGHT!r}."), replace(options, weight=_TOTAL_WEIGHT)


def only_chosen(table: Table) -> Table:
    """A table that was joined to its sample, without the rows that were never chosen for labelling."""
    if SOURCE not in table.derived:
        return table

    def batches() -> Iterator[pd.DataFrame]:
        parts = (batch[table.derived[SOURCE](batch).notna()] for batch in table.batches())
        return (part for part in parts if len(part))

    return replace(table, batches=batches, n_rows=None)


def _tag(path: Path) -> str:
    """Tells a file from its later versions. The letters keep a spreadsheet from taking it for a number."""
    digest = hashlib.sha256()
    for part in part_files(path) if path.is_dir() else [path]:
        with part.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return f"file-{digest.hexdigest()[:10]}"
