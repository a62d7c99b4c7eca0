"""Stops a build from learning from scores that were misread, or mistaken for features."""

import numpy as np

from smartcal.doubts import find_doubts
from smartcal.errors import InputError
from smartcal.records import contradictions
from smartcal_workers.sources import Dataset

# A table of scores often has an id or a date beside them.
_MOST_OTHER_COLUMNS = 2
_SUM_SLACK = 0.02


def screen(dataset: Dataset, *, classifiers_named: bool) -> list[str]:
    """Refuse a data set that would teach something false, and give warnings about a doubtful one."""
    if dataset.modality == "predictions":
        return _screen_predictions(dataset)
    if dataset.modality != "tabular" or dataset.source.location.startswith(("sklearn:", "openml:")):
        return []
    if not (n_scores := _score_columns(dataset)):
        return []
    message = (
        f"{dataset.name} looks like a model's scores, and a build would train classifiers on them as "
        "features. To store them as scores, use `smartcal kb add`."
    )
    if n_scores == dataset.inputs.shape[1] and not classifiers_named:
        raise InputError(f"{message} If they are features, name the --classifiers.")
    return [message]


def _screen_predictions(dataset: Dataset) -> list[str]:
    classes = list(range(len(dataset.classes)))
    doubts = find_doubts(dataset.inputs, dataset.y, input_kind=str(dataset.input_kind), classes=classes)
    if contrary := contradictions(doubts):
        raise InputError(
            f"The labels of {dataset.name} run against its scores. {contrary[0].finding} Correct the file, "
            "or say how to read it with the flags of `smartcal kb add`."
        )
    return [f"{dataset.name}: {doubt.finding} {doubt.cause}" for doubt in doubts if not doubt.settled]


def _score_columns(dataset: Dataset) -> int:
    """How many columns could be probabilities of the classes, if those are nearly the whole table."""
    table, n_classes = dataset.inputs, len(dataset.classes)
    if table.shape[1] > n_classes + _MOST_OTHER_COLUMNS:
        return 0
    known = np.nan_to_num(table)
    shares = ((known >= 0) & (known <= 1)).all(axis=0) & (known % 1 != 0).any(axis=0)
    if n_classes == 2 and shares.sum() == 1 and table.shape[1] <= 1 + _MOST_OTHER_COLUMNS:
        return 1
    sums = table[:, shares].sum(axis=1)
    return n_classes if shares.sum() == n_classes and not (np.abs(sums - 1) > _SUM_SLACK).any() else 0
