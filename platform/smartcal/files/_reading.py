"""Reads a whole table, or a model's saved outputs."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from smartcal.display import Block, Paragraph, Shown, counted
from smartcal.errors import InputError, SmartCalWarning
from smartcal.files._arrays import class_list, read_arrays
from smartcal.files._cells import as_cells, as_text, is_error, is_no_number, is_number, tidy
from smartcal.files._labels import CodedColumn
from smartcal.files._opening import open_table, readable
from smartcal.files._table import Table
from smartcal.inputs import listing


@dataclass(frozen=True)
class Predictions(Shown):
    """A model's saved outputs, and the true labels of the same rows.

    Attributes
    ----------
    scores : ndarray of shape (n,) or (n, K)
    labels : ndarray of shape (n,)
    input_kind : "probabilities" or "logits"
    classes : list or None
        The label of each score column, where the file lists them.
    """

    scores: np.ndarray
    labels: np.ndarray
    input_kind: Literal["probabilities", "logits"]
    classes: list[Any] | None = None

    def _blocks(self) -> list[Block]:
        rows, named = counted(len(self.labels), "labelled row"), self.classes and listing(self.classes)
        text = f"{rows}, with {self.input_kind} of shape {self.scores.shape}."
        return [Paragraph(f"{text} The classes are {named}." if named else text)]


def read_table(
    path: str | os.PathLike[str],
    *,
    target: str | None = None,
    skip_incomplete: bool = False,
    text: bool = False,
) -> pd.DataFrame:
    """Read a whole table with its columns typed: numbers as numbers, the rest as text or bytes.

    Empty cells are missing, and a pandas index column is left out.

    Parameters
    ----------
    path : str or path
    target : str, default=None
        A column of labels. It comes back under exactly this name, as integers or as text in which ``NA``
        and ``None`` are classes.
    skip_incomplete : bool, default=False
        Leave out the rows without a target, with a warning. Otherwise they are an error.
    text : bool, default=False
        Give every cell as stripped text, "" if it is empty, and index the rows by their line numbers.

    Returns
    -------
    DataFrame

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = pathlib.Path(folder, "a.csv").write_text("Risks\\nrisk;Class\\n0,5;NA\\n25%;EU\\n")
    ...     read_table(pathlib.Path(folder, "a.csv"), target="class").to_dict("list")
    {'risk': [0.5, 0.25], 'class': ['NA', 'EU']}
    """
    table = open_table(path, expected=[target] if target else [])
    label = table.column(target, "--target") if target is not None else None
    kept = {*table.data_columns, label}
    table.check_single(filter(None, [label]))
    cells = table.load([name for name in table.columns if name in kept])
    if text:
        texts = {name: [as_text(cell).strip() for cell in as_cells(cells[name])] for name in cells}
        return pd.DataFrame(texts, index=cells.index)
    if label is None:
        return pd.DataFrame({name: typed_column(table, cells[name]) for name in cells})
    labels = CodedColumn.of_labels(cells[label])
    if not labels.values:
        raise InputError(f"{table.path}: the column {label!r} is empty.")
    table.check_complete(cells.index[labels.missing], f"{label!r}", skip_incomplete)
    cells, labels = cells[~labels.missing], labels.take(~labels.missing)
    if not table.typed and len((merged := labels.for_classes(1)).values) < len(labels.values):
        spellings = listing(sorted(set(labels.values) - set(merged.values), key=str))
        message = f"{table.path}: the labels {spellings} were merged with those that differ only in case."
        warnings.warn(message, SmartCalWarning, stacklevel=2)
        labels = merged
    if table.typed and isinstance(cells[label].iloc[0], str):
        labels = labels.mapped([str(value) for value in labels.values])
    columns = {name: typed_column(table, cells[name]) for name in cells if name != label}
    frame = pd.DataFrame(columns, index=range(len(cells)))
    frame.insert(cells.columns.get_loc(label), target, labels.to_array().tolist())
    return frame


def read_predictions(path: str | os.PathLike[str]) -> Predictions:
    """Read an ``.npz`` file that holds ``labels``, and ``logits`` or ``probs``.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    Predictions

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.savez(f"{folder}/a.npz", labels=[0, 1], probs=[0.2, 0.7])
    ...     read_predictions(f"{folder}/a.npz").input_kind
    'probabilities'
    """
    path = Path(path)
    with readable(path):
        arrays = read_arrays(path)
    name = "logits" if "logits" in arrays else "probs"
    if "labels" not in arrays or name not in arrays:
        raise InputError(
            f"{path} holds the arrays {listing(list(arrays))}; expected 'labels', and 'logits' or 'probs'."
        )
    classes = class_list(arrays)
    # Labels that are numbers may count through a list of the classes' names.
    if classes is not None and not set(np.unique(arrays["labels"]).tolist()) <= set(classes):
        classes = None
    return Predictions(
        arrays[name], arrays["labels"], "logits" if name == "logits" else "probabilities", classes
    )


def typed_column(table: Table, column: pd.Series) -> pd.Series:
    """Numbers as numbers, unless a leading zero shows that they are codes; the rest as text."""
    if table.typed and column.dtype != object:
        values = pa.array(column)
        if pa.types.is_dictionary(values.type):
            values = values.cast(values.type.value_type)
        return pd.Series(table.numbers(column)) if pa.types.is_decimal(values.type) else values.to_pandas()
    cells = CodedColumn.of_cells(column)
    texts = [as_text(cell).strip() for cell in cells.values]
    if not any(len(text) > 1 and text[0] == "0" and text.isdigit() for text in texts):
        try:
            return pd.Series(table.numbers(column))
        except InputError as error:
            if all(is_number(text) or is_no_number(text) or is_error(text) for text in texts):
                raise
            filled = [texts[code] for code in cells.codes[:200] if code >= 0 and texts[code]]
            if sum(map(is_number, filled)) > 0.9 * len(filled):
                warnings.warn(f"{error} The whole column was read as text.", SmartCalWarning, stacklevel=3)
    return pd.Series(cells.mapped([text if tidy(text) else None for text in texts]).to_array().tolist())
