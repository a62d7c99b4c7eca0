"""Applies a fitted calibrator to a file, a batch at a time."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from smartcal.errors import InputError
from smartcal.files._options import FileOptions
from smartcal.files._reading import check_complete, open_table
from smartcal.files._score_reader import ScoreReader, rows_as_in_file
from smartcal.files._table import listed
from smartcal.files._writing import Escaping, write_batches


def apply_to_file(
    calibrator: Any,
    path: Path,
    out: Path | IO[bytes],
    options: FileOptions,
    *,
    prefix: str = "calibrated_",
    verbatim: bool = False,
    on_rows: Callable[[int], None] = lambda n_rows: None,
) -> str:
    """Copy a file's columns to ``out``, followed by the calibrated probabilities, the class and any set.

    Returns a line that says which columns were taken for which classes.
    """
    schema = calibrator.schema_
    table = open_table(path, expected=schema.columns or (), sheet=options.sheet, encoding=options.encoding)
    reader = ScoreReader.matching(table, schema, options.scores, taken=())

    def batches() -> Iterator[pd.DataFrame]:
        n_read = 0
        skipped: list[np.ndarray] = []
        for batch in table.batches():
            scores = reader.read(batch)
            row_ids = np.arange(n_read, n_read + len(batch))
            n_read += len(batch)
            keep = ~np.isnan(scores).any(axis=1)
            if not keep.all():
                skipped.append(batch.index[~keep].to_numpy())
                if not options.skip_incomplete:
                    check_complete(table, skipped[0], listed(reader.columns, 3), skip=False)
                batch, scores, row_ids = batch[keep], scores[keep], row_ids[keep]
            if len(batch):
                with rows_as_in_file(table, batch.index):
                    added = _new_columns(calibrator, scores, row_ids).add_prefix(prefix)
                if clash := [name for name in added if name in batch]:
                    raise InputError(
                        f"{path} already has the columns {listed(clash)}. Choose another --prefix."
                    )
                yield pd.concat([batch, added.set_axis(batch.index)], axis=1)
            on_rows(n_read)
        if sum(map(len, skipped)) == n_read:
            raise InputError(f"{path} has no complete rows.")
        if skipped:
            check_complete(table, np.concatenate(skipped), listed(reader.columns, 3), skip=True)

    names = [str(label) for label in schema.classes.tolist()]
    write_batches(batches(), out, None if verbatim else Escaping(names))
    return f"Calibrated {reader.describe(schema.classes.tolist())}."


def _new_columns(calibrator: Any, scores: np.ndarray, row_ids: np.ndarray) -> pd.DataFrame:
    classes = calibrator.classes_.tolist()
    proba = calibrator.predict_proba(scores)
    labels = pa.array(classes if len(set(map(type, classes))) == 1 else list(map(str, classes)))
    columns = {f"p_{label}": pa.array(proba[:, k]) for k, label in enumerate(classes)}
    columns["class"] = labels.take(proba.argmax(axis=1))
    if hasattr(calibrator, "predict_sets"):
        sets = calibrator.predict_sets(scores, row_ids=row_ids)
        packed = np.ascontiguousarray(np.packbits(sets, axis=1))
        keys = packed.view(f"V{packed.shape[1]}").ravel()
        _, first, which = np.unique(keys, return_index=True, return_inverse=True)
        texts = [
            json.dumps([classes[k] for k in np.flatnonzero(row)], ensure_ascii=False) for row in sets[first]
        ]
        columns["set"] = pa.array(texts).take(which)
        columns["set_size"] = pa.array(sets.sum(axis=1))
    return pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype)
