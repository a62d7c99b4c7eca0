"""Reads a source into a `Dataset`."""

from collections.abc import Sequence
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
from smartcal_workers.sources._features import as_text, flatten, is_nested, read_features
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

    Parameters
    ----------
    source : Source, str or Path
        What `find_sources` or `read_manifest` gave, or a name or path that stands for one data set.
    max_rows : int or None, default=None
        A next-token task keeps 40,000 rows by default; any other data set keeps all.
    image_size : int, default=224
        The side, in pixels, at which pretrained backbones see images.
    skip_incomplete : bool, default=False
        Leave out a table's rows without a label, which are otherwise an error. OpenML's are always left out.

    Returns
    -------
    Dataset

    Notes
    -----
    **Tables.** The feature columns decide what kind of data a table holds.

    - A column of PNG or JPEG images, as bytes or as Hugging Face's ``struct<bytes, path>``, makes an image
      data set. Other columns are left out, with a warning. Paths without bytes are refused.
    - A single column that is called ``text``, or that holds mostly distinct phrases, makes a text data set.
      Beside other columns it counts only as categories, with a warning.
    - A column of lists of numbers, such as embeddings, gives one feature for each position. Lists of unequal
      lengths, and lists of text, are refused.
    - Dates become the seconds since the earliest date. Anything else is numbers or categories.

    **Multi-label predictions.** In a ``.npz`` file, ``labels`` may be an (n, L) matrix of 0, 1 and NaN
    (unknown) that is not one-hot. Each label can then be a two-class data set, called ``NAME:label-J``, and
    they all share a family. `find_sources` picks up to eight labels, so that no file outweighs the others.
    They are spread from the rarest to the commonest of the labels with ten rows or more of each outcome.

    **Next token.** The task is to predict a word's first token from the words before it. Only a text's first
    64 words count, and its label is not used. Nothing is trained, so half the rows calibrate and half test.

    **OpenML.** Each data set is fetched once and cached. Parquet is preferred. ARFF is used, with its
    checksum, for sparse data sets and where the Parquet file is missing or damaged. Id columns, ignored
    columns and unlabelled rows are dropped. A sparse data set keeps its 2,000 fullest columns. In ARFF, dates
    are read as dates, and bytes that are not UTF-8 become escapes in the names of categories and classes.
    With ``max_rows``, only the sampled rows are held in memory. For a Parquet set of 60,000 rows and 3,072
    float64 columns, the peak resident memory of this call was 1.7 GB with 20,000 rows, and 3.8 GB with all. A
    request that fails or stalls is tried four times, and an unreachable server is reported within seconds.

    Examples
    --------
    >>> load_dataset("sklearn:iris", max_rows=60).inputs.shape
    (60, 4)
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
        return _from_openml(source, max_rows, image_size)
    if source.location.startswith("sklearn:"):
        from sklearn import datasets

        frame = getattr(datasets, source.location.replace("sklearn:", "load_"))(as_frame=True).frame
        source = replace(source, target="target", origin=source.origin or "scikit-learn's bundled data")
    else:
        frame = files.read_table(
            source.location, target=source.target or "target", skip_incomplete=skip_incomplete
        )
    return _from_frame(source, frame, max_rows, image_size)


def _from_frame(source: Source, frame: pd.DataFrame, max_rows: int | None, image_size: int) -> Dataset:
    target = _target(source, list(frame.columns))
    frame = frame[frame[target].notna()]
    rows, labels = _sample_labels(source, frame[target], max_rows)
    features = flatten(source.name, frame.drop(columns=target))
    return _labelled(source, features.iloc[rows], labels, fingerprint(features), image_size)


def _from_openml(source: Source, max_rows: int | None, image_size: int) -> Dataset:
    """The labels are read first, so that only the sampled rows of a large set are ever held."""
    source, file = _openml.open_dataset(source)
    with file:
        target = _target(source, file.schema_arrow.names)
        columns = [name for name in file.schema_arrow.names if name != target]
        column = file.read([target])[target].to_pandas()
        known = column.notna().to_numpy()
        rows, labels = _sample_labels(source, column[known], max_rows)
        features = flatten(source.name, _openml.read_rows(file, columns, np.flatnonzero(known)[rows]))
        parts = (batch.to_pandas(ignore_metadata=True) for batch in _openml.batches(file, columns))
        whole = fingerprint(flatten(source.name, part) for part in parts)
    return _labelled(source, features, labels, whole, image_size)


def _target(source: Source, columns: Sequence[str]) -> str:
    target = source.target or "target"
    if target not in columns:
        listed = ", ".join(map(str, columns[:20]))
        raise InputError(
            f"{source.name} has no column {target!r}; name the label with --target. Its columns: {listed}."
        )
    if len(columns) == 1:
        raise InputError(f"{source.name} has no column besides the label {target!r}.")
    return target


def _sample_labels(source: Source, column: pd.Series, max_rows: int | None) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the rows to keep, and their labels as text."""
    where = f"The column {source.target or 'target'!r} of {source.name}"
    if is_nested(column):
        raise InputError(f"{where} holds lists or records; one class label for each row is expected.")
    labels = as_text(column).to_numpy(dtype=str)
    rows = _sample_rows(source, labels, max_rows)
    distinct = len(np.unique(labels[rows]))
    if not 2 <= distinct <= min(MAX_CLASSES, len(rows) // 2):
        raise InputError(
            f"{where} has {distinct} distinct values in {len(rows)} rows. "
            f"Class labels are expected: 2 to {MAX_CLASSES} of them, with two rows each on average."
        )
    return rows, labels[rows]


def _labelled(
    source: Source, features: pd.DataFrame, labels: np.ndarray, whole_fingerprint: str, image_size: int
) -> Dataset:
    classes, y = np.unique(labels, return_inverse=True)
    modality, inputs, categorical = read_features(source.name, features)
    side = image_size if modality == "image" else None
    return Dataset(
        source,
        modality,
        inputs,
        y,
        tuple(classes.tolist()),
        categorical,
        image_size=side,
        fingerprint=whole_fingerprint,
    )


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
