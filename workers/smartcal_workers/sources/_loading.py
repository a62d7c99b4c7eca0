"""Reads a source into a `Dataset`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from smartcal import files
from smartcal.errors import InputError
from smartcal.inputs import read_sample
from smartcal.serialisation import stable_seed
from smartcal_kb import fingerprint
from smartcal_workers.sources import _openml
from smartcal_workers.sources._dataset import MIN_ROWS, Dataset, Source
from smartcal_workers.sources._finding import find_sources
from smartcal_workers.sources._multilabel import is_multilabel, one_label
from smartcal_workers.sources._next_token import next_token_dataset

MAX_CLASSES = 1000


def load_dataset(
    source: Source | str | Path,
    *,
    max_rows: int | None = None,
    image_size: int = 224,
    skip_incomplete: bool = False,
) -> Dataset:
    """Read one data set, keeping a stratified sample of at most ``max_rows`` rows.

    A table's row without a label is an error, unless ``skip_incomplete``; OpenML's are always left out.
    """
    if not isinstance(source, Source):
        found = find_sources([source])
        if len(found) != 1:
            raise InputError(f"{source} names {len(found)} data sets; load each of find_sources() in turn.")
        source = found[0]
    if source.next_token is not None:
        return next_token_dataset(_read(source, None, image_size, skip_incomplete), max_rows)
    return _read(source, max_rows, image_size, skip_incomplete)


def _read(source: Source, max_rows: int | None, image_size: int, skip_incomplete: bool) -> Dataset:
    if source.location.lower().endswith(".npz"):
        return _from_predictions(source, max_rows)
    if source.location.startswith("openml:"):
        source, frame = _openml.read_dataset(source)
    elif source.location.startswith("sklearn:"):
        from sklearn import datasets

        frame = getattr(datasets, source.location.replace("sklearn:", "load_"))(as_frame=True).frame
        source = replace(source, target="target", origin=source.origin or "scikit-learn's bundled data")
    else:
        frame = files.read_table(
            source.location, target=source.target or "target", skip_incomplete=skip_incomplete
        )
    return _from_frame(source, frame, max_rows, image_size)


def _from_frame(source: Source, frame: pd.DataFrame, max_rows: int | None, image_size: int) -> Dataset:
    target = source.target or "target"
    if target not in frame.columns:
        columns = ", ".join(map(str, frame.columns[:20]))
        raise InputError(
            f"{source.name} has no column {target!r}; name the label with --target. Its columns: {columns}."
        )
    frame = frame[frame[target].notna()]
    labels = _as_text(frame[target]).to_numpy(dtype=str)
    rows = _sample_rows(source, labels, max_rows)
    classes, y = np.unique(labels[rows], return_inverse=True)
    if not 2 <= len(classes) <= min(MAX_CLASSES, len(y) // 2):
        raise InputError(
            f"The column {target!r} of {source.name} has {len(classes)} distinct values in {len(y)} rows. "
            f"Class labels are expected: 2 to {MAX_CLASSES} of them, with two rows each on average."
        )
    features = frame.drop(columns=target).iloc[rows]
    if features.columns.empty:
        raise InputError(f"{source.name} has no column besides the label {target!r}.")
    labelled: dict[str, Any] = {"y": y, "classes": tuple(classes.tolist())}
    labelled["fingerprint"] = fingerprint(frame.drop(columns=target))
    first = features.iloc[:, 0]
    if features.shape[1] == 1 and any(isinstance(value, bytes) for value in first):
        return Dataset(source, "image", first.fillna(b"").to_numpy(object), image_size=image_size, **labelled)
    if features.shape[1] == 1 and _is_prose(first):
        return Dataset(source, "text", _as_text(first).fillna("").to_numpy(object), **labelled)
    table, categorical = _as_table(features)
    return Dataset(source, "tabular", table, categorical=categorical, **labelled)


def _is_prose(column: pd.Series) -> bool:
    """Called ``text``, or mostly distinct phrases, which would be useless as categories."""
    phrases = {value for value in column if isinstance(value, str) and " " in value}
    return str(column.name).lower() == "text" or len(phrases) > len(column) / 2


def _as_text(column: pd.Series) -> pd.Series:
    """Spell values alike whichever type a file format gave them: 1, 1.0 and "1" are one category."""

    def spell(value: object) -> str:
        return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)

    return column.astype(object).map(spell, na_action="ignore").astype(object)


def _as_table(features: pd.DataFrame) -> tuple[np.ndarray, tuple[int, ...]]:
    table = np.empty(features.shape, np.float32)
    categorical = []
    for index, (_, column) in enumerate(features.items()):
        if pd.api.types.is_datetime64_any_dtype(column):
            column = (column - column.min()).dt.total_seconds()
        if pd.api.types.is_numeric_dtype(column):
            values = column.to_numpy(np.float64, na_value=np.nan)
            table[:, index] = np.where(np.abs(values) <= np.finfo(np.float32).max, values, np.nan)
        else:
            codes = pd.factorize(_as_text(column), sort=True)[0]
            table[:, index] = np.where(codes < 0, np.nan, codes)
            categorical.append(index)
    return table, tuple(categorical)


def _sample_rows(source: Source, labels: np.ndarray, max_rows: int | None) -> np.ndarray:
    """Evenly spaced rows of a list that is sorted by class and shuffled within each."""
    n = len(labels)
    if n < MIN_ROWS:
        raise InputError(f"{source.name} has {n} labelled rows; a build needs at least {MIN_ROWS}.")
    if max_rows is None or n <= max_rows:
        return np.arange(n)
    rng = np.random.default_rng(stable_seed("row cap", source.name))
    by_class = np.lexsort((rng.random(n), labels))
    return np.sort(by_class[np.arange(max_rows) * n // max_rows])


def _from_predictions(source: Source, max_rows: int | None) -> Dataset:
    saved = files.read_predictions(source.location)
    scores, labels, kind = saved.scores, saved.labels, saved.input_kind
    if is_multilabel(labels):
        scores, labels = one_label(source, scores, labels)
    sample, schema = read_sample(scores, labels, input_kind=kind)
    rows = _sample_rows(source, sample.y, max_rows)
    if scores.shape != sample.scores.proba.shape:  # one column stood for two classes
        scores = sample.scores.log_proba if kind == "logits" else sample.scores.proba
    classes = tuple(map(str, schema.classes))
    described: dict[str, Any] = {"input_kind": kind, "fingerprint": fingerprint(sample.scores.proba)}
    return Dataset(source, "predictions", scores[rows], sample.y[rows], classes, **described)
