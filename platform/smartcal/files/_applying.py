"""Applies a fitted calibrator to a file, a batch at a time."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from smartcal.calibration import Calibration, as_calibration
from smartcal.errors import InputError
from smartcal.files import _limits
from smartcal.files._drawing import show_progress
from smartcal.files._layout import TableLayout, open_scores, rows_as_in_file
from smartcal.files._opening import part_files
from smartcal.files._options import FileOptions
from smartcal.files._table import LINES_NAMED
from smartcal.files._writing import write_batches
from smartcal.guarantees import keys_of_ids
from smartcal.inputs import Array, LabelScores, Scores, listing


def apply_to_file(
    calibrator: Any,
    path: str | Path,
    out: str | Path | IO[bytes],
    options: FileOptions,
    *,
    prefix: str = "calibrated_",
    verbatim: bool = False,
) -> str:
    """Copy a file's columns, followed by the calibrated probabilities, the class, and any set or decision.

    Parameters
    ----------
    calibrator : Calibration, or anything fitted
    path : str or Path
    out : str, Path or binary stream
        The suffix picks ``.csv``, ``.tsv``, ``.jsonl`` (each also with ``.gz``), ``.parquet`` or ``.xlsx``. A
        stream gets CSV.
    options : FileOptions
    prefix : str, default ``"calibrated_"``
        Starts the name of each added column.
    verbatim : bool, default=False
        Do not mark CSV cells that a spreadsheet would run as formulas.

    Returns
    -------
    str
        Which columns were taken for which classes, on how many rows a rule abstained, and how many scores
        lay outside the fitted range.

    Notes
    -----
    The file's own rows and cells are kept as they were. Headers lose stray spaces, and an empty header
    becomes ``Unnamed: 0``. These columns follow, each after the prefix:

    - ``p_CLASS`` for each class or label. For a confidence they are ``p_wrong`` and ``p_right``.
    - ``class``, the most probable class. With many labels, ``labels`` lists those above one half.
    - ``decision``, if there is a rule. A rule that can abstain leaves it empty there, and adds ``accepted``.
      With many labels, ``decision`` lists the labels given and ``undecided`` those that it abstains on.
    - ``set`` and ``set_size``, if there are prediction sets. A set's random draw depends on the file's
      content and the row's number, so a rerun repeats it and another file does not.

    Lists are written as JSON. Text is UTF-8 with decimal points. Where one CSV cell needs quotes, all the
    text in the rows around it gets them. In CSV and TSV, a cell that a spreadsheet would run, such as
    ``=1+1``, gets a leading apostrophe and a warning. In xlsx, text is always stored as text.

    The output appears whole or not at all, even if the command is terminated. For that reason, output to a
    stream first passes through a temporary file.

    Examples
    --------
    >>> import io, tempfile, smartcal
    >>> fitted = smartcal.make_calibrator("platt").fit([0.1, 0.4, 0.6, 0.9], [0, 1, 0, 1])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "a.csv").write_text("score\\n0.5\\n")
    ...     apply_to_file(fitted, Path(folder, "a.csv"), io.BytesIO(), FileOptions())
    "Calibrated the probabilities of 1 from 'score'."
    """
    calibration, path = as_calibration(calibrator), Path(path)
    out = Path(out) if isinstance(out, str) else out
    schema, classes = calibration.schema, calibration.schema.classes.tolist()
    layout = TableLayout.of_fit(open_scores(path, options, schema.columns or (), schema), options, schema, ())
    table, empty = layout.table, listing([*layout.scores, *filter(None, [layout.predicted])], 3)
    table.check_single(layout.columns)
    first_id = np.uint64(0) if calibration.sets is None else _first_row_id(path)
    n_rows = n_outside = n_undecided = 0

    def batches() -> Iterator[pd.DataFrame]:
        nonlocal n_rows, n_outside, n_undecided
        n_read, skipped, seen, rng = 0, list[int](), list[pd.DataFrame](), np.random.default_rng(0)
        for batch in table.batches():
            cells = table.select(batch, layout.columns)
            scores = layout.read_scores(cells)
            row_ids = np.arange(n_read, n_read := n_read + len(batch), dtype=np.uint64) + first_id
            if not (keep := ~np.any([*layout.gaps(scores, cells).values()], axis=0)).all():
                if not options.skip_incomplete:
                    layout.check_complete(batch.index[~keep], scores[~keep], empty, skip=False)
                skipped = [*skipped, *batch.index[~keep][:LINES_NAMED]][:LINES_NAMED]
                batch, cells, scores, row_ids = batch[keep], cells[keep], scores[keep], row_ids[keep]
            if len(batch):
                given = layout.for_gate(scores, cells)
                with rows_as_in_file(table, batch.index):
                    rows = schema.read_scores(given, layout.read_segments(cells))
                n_rows, n_outside = n_rows + len(rows), n_outside + _count_outside(calibration, rows)
                # An even sample of the rows so far, of about one batch, indexed by each row's draw.
                drawn = pd.concat([*seen, cells.set_axis(rng.random(len(cells)))])
                seen = [drawn[drawn.index * n_rows < _limits.batch_rows(len(classes))]]
                added = _new_columns(calibration, rows, row_ids)
                n_undecided += added["decision"].null_count if "accepted" in added else 0
                yield _with_columns(path, batch, added, prefix)
            show_progress("Calibrating", n_read, table.n_rows)
        if not n_rows:
            raise InputError(f"{path} has no complete rows.")
        table.check_complete(skipped, empty, skip=True, more=n_read - n_rows - len(skipped))
        # What holds of a batch as a whole is checked for the file, since a sorted file's parts differ.
        given = layout.for_gate(layout.read_scores(seen[0]), seen[0])
        with rows_as_in_file(table, ()):
            calibration.read_scores(given, layout.read_segments(seen[0]))

    write_batches(batches(), out, verbatim=verbatim, names=classes)
    what, notes = layout.describe(classes), list(table.notes)
    what += f", by {listing(list(layout.by), 4)}" if layout.by else ""
    if (shares := calibration.stated_shares) is not None:
        stated = [f"{100 * share:.3g}% {label!r}" for label, share in zip(classes, shares, strict=True)]
        what += f", for rows that are {', '.join(stated[:6])}{', ...' * (len(stated) > 6)}"
    if n_undecided:
        notes.append(
            f"The rule abstains on {n_undecided:,} of {n_rows:,} rows ({100 * n_undecided / n_rows:.3g}%), "
            f"where {prefix + 'decision'!r} is empty."
        )
    if n_outside:
        score = "score" if len(classes) == 2 or schema.many_labels else "top score"
        ends = None if calibration.summary is None else calibration.summary.score_range
        which = "" if ends is None else f", which as a probability is {ends[0]:.3g} to {ends[1]:.6g}"
        notes.append(
            f"{n_outside:,} of {n_rows:,} rows ({100 * n_outside / n_rows:.3g}%) have a {score} "
            f"outside the fitted range{which}."
        )
    return " ".join([f"Calibrated {what}.", *notes])


def _count_outside(calibration: Calibration, rows: Scores) -> int:
    """How many rows have a score outside the range that the map was fitted on."""
    outside = np.zeros(len(rows), dtype=bool)
    for k, part in enumerate(calibration.parts):
        if part.summary is not None:
            outside |= part.summary.outside_range(rows.of_label(k) if isinstance(rows, LabelScores) else rows)
    return int(outside.sum())


def _with_columns(path: Path, batch: pd.DataFrame, added: dict[str, pa.Array], prefix: str) -> pd.DataFrame:
    frame = pa.table(added).to_pandas(types_mapper=pd.ArrowDtype).add_prefix(prefix)
    if clash := [name for name in frame if name in batch]:
        raise InputError(f"{path} already has the columns {listing(clash)}. Choose another --prefix.")
    return pd.concat([batch, frame.set_axis(batch.index)], axis=1)


def _first_row_id(path: Path) -> np.uint64:
    """Rows are counted from a hash of the file, so that no two files share their sets' random draws."""
    with (part_files(path)[0] if path.is_dir() else path).open("rb") as stream:
        return np.frombuffer(hashlib.file_digest(stream, "sha256").digest(), "<u8")[0]


def _new_columns(calibration: Calibration, rows: Scores, row_ids: Array) -> dict[str, pa.Array]:
    schema, proba = calibration.schema, calibration.map.transform(rows)
    classes = schema.classes.tolist()
    columns = {f"p_{label}": pa.array(proba[:, k]) for k, label in enumerate(classes)}
    rule = calibration.parts[0].rule
    if schema.many_labels:
        columns["labels"] = _as_json_lists(proba > 0.5, classes)
        if rule is not None:
            accepted = calibration.accepts(proba)
            columns["decision"] = _as_json_lists(calibration.choose(proba) & accepted, classes)
            if rule.decision.abstains:
                columns["undecided"] = _as_json_lists(~accepted, classes)
        return columns
    labels = pa.array(classes if len(set(map(type, classes))) == 1 else list(map(str, classes)))
    if not schema.confidence:
        columns["class"] = labels.take(proba.argmax(axis=1))
    if (sets := calibration.sets) is not None:
        held = sets.predict(calibration.map, rows, keys_of_ids(row_ids, len(rows), sets.seed))[0]
        columns |= {"set": _as_json_lists(held, classes), "set_size": pa.array(held.sum(axis=1))}
    if rule is not None:
        accepted = calibration.accepts(proba)
        columns["decision"] = labels.take(pa.array(calibration.choose(proba), mask=~accepted))
        if rule.decision.abstains:
            columns["accepted"] = pa.array(accepted)
    return columns


def _as_json_lists(sets: Array, classes: Sequence[Any]) -> pa.Array:
    """Each row's classes as a JSON list."""
    packed = np.ascontiguousarray(np.packbits(sets, axis=1))
    keys = packed.ravel() if packed.shape[1] == 1 else packed.view(f"V{packed.shape[1]}").ravel()
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    texts = [
        json.dumps([classes[k] for k in np.flatnonzero(row).tolist()], ensure_ascii=False)
        for row in sets[first]
    ]
    return pa.array(texts).take(which)
