"""Turns saved multi-label predictions into one two-class data set for each of a few labels."""

from dataclasses import replace

import numpy as np

from smartcal import files
from smartcal.errors import InputError
from smartcal_workers.sources._dataset import Source

MAX_LABELS = 8
_MIN_ROWS_EACH_WAY = 10


def is_multilabel(labels: np.ndarray) -> bool:
    """A matrix of labels that is not one-hot."""
    if labels.ndim != 2 or labels.shape[1] < 2 or labels.dtype.kind not in "biuf":
        return False
    return not (labels.sum(axis=1) == 1).all()


def split_labels(source: Source) -> list[Source]:
    """One source for each chosen label of a multi-label file. Any other source stays as it is."""
    if not source.location.lower().endswith(".npz"):
        return [source]
    try:
        labels = files.read_predictions(source.location).labels
    except InputError:  # loading it raises this again, and a build then records it as one failure
        return [source]
    if not is_multilabel(labels):
        return [source]
    family = source.family or source.name
    chosen = _chosen_labels(labels)
    return [replace(source, name=f"{source.name}:label-{j}", family=family, label=j) for j in chosen] or [
        source
    ]


def one_label(source: Source, scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The scores and outcomes of the source's label, on the rows where it is known."""
    if source.label is None:
        raise InputError(
            f"{source.name} has several labels a row. Each label with {_MIN_ROWS_EACH_WAY} rows or more of "
            f"both outcomes can be a data set, and it has {len(_chosen_labels(labels))}: see find_sources()."
        )
    if scores.shape != labels.shape:
        raise InputError(f"{source.name} has scores of shape {scores.shape} for labels of {labels.shape}.")
    outcomes = labels[:, source.label].astype(float)
    known = ~np.isnan(outcomes)
    if not np.isin(outcomes[known], (0, 1)).all():
        raise InputError(f"{source.name} has values other than 0, 1 and NaN (unknown) among its labels.")
    return scores[known, source.label], outcomes[known].astype(int)


def _chosen_labels(labels: np.ndarray) -> list[int]:
    """Usable labels, evenly spread from the rarest to the commonest, so that no file outweighs the rest."""
    positives, negatives = (labels == 1).sum(axis=0), (labels == 0).sum(axis=0)
    usable = np.flatnonzero(np.minimum(positives, negatives) >= _MIN_ROWS_EACH_WAY)
    by_frequency = usable[np.argsort(positives[usable], kind="stable")]
    ranks = np.linspace(0, len(usable) - 1, min(MAX_LABELS, len(usable))).round().astype(int)
    return sorted(by_frequency[ranks].tolist())
