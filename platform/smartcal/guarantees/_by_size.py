"""How the sets of each size do on the threshold's rows, and the accuracy to expect of each size."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit

from smartcal.errors import InputError
from smartcal.guarantees._matching import fit_sigmoid
from smartcal.inputs import LEAST_LEVEL_ROWS, TINY, Array, Sample, Scores, row_blocks, subsample

COLUMNS = {"size": int, "rows": int, "coverage": float, "accuracy": float}
#: The accuracy of a size with fewer rows than this is mostly noise.
POOLED_ROWS = 20
# A matrix that is past both of these is sampled.
_COUNTED_ROWS, _COUNTED_CELLS = 10_000, 10_000_000


def count_by_size(
    rows: Sample, predict: Callable[[Scores, Array], tuple[Array, Array]], keys: Array, seed: int
) -> pd.DataFrame:
    """``predict`` gives sets and probabilities. Coverage and accuracy are weighted; ``rows`` is a count."""
    counted, outcomes = subsample(rows, max(_COUNTED_ROWS, _COUNTED_CELLS // rows.n_classes), seed), []
    for span in blocks(len(counted), counted.n_classes):
        y = counted.y[span]
        sets, proba = predict(counted.scores.take(span), keys[: len(counted)][span])
        outcomes.append((sets.sum(axis=1), sets[np.arange(len(y)), y], chance_of_truth(y, sets, proba)))
    sizes, covered, correct = map(np.concatenate, zip(*outcomes, strict=True))
    # A size with few rows shows the mean of its neighbours too, and so no single row's outcome.
    seen, position, counts = np.unique(sizes, return_inverse=True, return_counts=True)
    pool = np.searchsorted(pool_starts(counts, LEAST_LEVEL_ROWS), np.arange(len(seen)), side="right") - 1
    pooled = size_table(pool[position], counted.weight, coverage=covered, accuracy=correct)
    return pooled.iloc[pool].assign(size=seen, rows=counts).reset_index(drop=True)


def pool_starts(counts: Array, min_rows: int) -> list[int]:
    """Where each run of neighbouring sizes with ``min_rows`` rows begins; a short last run joins in."""
    starts, held = [0], 0
    for index, count in enumerate(counts.tolist()):
        held += count
        if held >= min_rows:
            starts.append(index + 1)
            held = 0
    return starts[:-1] or [0]


def expected_accuracies(by_size: pd.DataFrame, n_classes: int) -> Array:
    """Accuracy for sizes 0 to K: what was observed, drawn towards a smooth curve where rows are few."""
    rows, hits = np.zeros((2, n_classes + 1))
    rows[by_size["size"]], hits[by_size["size"]] = by_size["rows"], by_size["rows"] * by_size["accuracy"]
    smallness = -np.log(np.arange(1, n_classes + 1))
    intercept, slope = fit_sigmoid(smallness, hits[1:] / np.maximum(rows[1:], 1), rows[1:])
    curve = np.concatenate([[0.0], expit(intercept + slope * smallness)])
    return np.append(0.0, ((hits + POOLED_ROWS * curve) / (rows + POOLED_ROWS))[1:])


def blocks(rows: int, n_classes: int) -> list[slice]:
    return row_blocks(rows, n_classes, min_rows=32)


def size_table(sizes: Array, weight: Array, counts: Array | None = None, **outcomes: Array) -> pd.DataFrame:
    """The rows of each size that occurs, and their mean outcomes. ``weight`` includes any ``counts``."""
    rows, totals = np.bincount(sizes, counts).astype(np.int64), np.bincount(sizes, weight)
    seen = totals.nonzero()[0]
    means = {name: np.bincount(sizes, weight * each)[seen] / totals[seen] for name, each in outcomes.items()}
    return pd.DataFrame({"size": seen, "rows": rows[seen], **means})


def chance_of_truth(y: Array, sets: Array, proba: Array, t: float = math.inf) -> Array:
    """Each row's chance that a label sampled from its set is the true one."""
    # Only a set that holds the true label has a chance, and only its own labels matter.
    covering = np.flatnonzero(sets[np.arange(len(y)), y])
    places, labels = np.divmod(np.flatnonzero(sets[covering]), sets.shape[1])
    # A set of impossible labels alone is sampled uniformly.
    inside = np.maximum(proba[covering[places], labels], TINY)
    inside /= np.maximum.reduceat(inside, np.flatnonzero(np.diff(places, prepend=-1)))[places]
    weights = inside == 1 if t == math.inf else inside**t
    chances = np.zeros(len(y))
    chances[covering] = weights[labels == y[covering[places]]] / np.bincount(places, weights)
    return chances


def read_sets(sets: ArrayLike) -> Array:
    expected = "sets must be an (n, K) matrix of booleans, as predict_sets returns"
    try:
        matrix = np.asarray(sets)
    except ValueError as error:
        raise InputError(f"{expected}; got rows of different lengths.") from error
    if matrix.ndim != 2 or not len(matrix) or matrix.shape[1] < 2:
        raise InputError(f"{expected}; got shape {matrix.shape}.")
    if matrix.dtype != bool and not (matrix.dtype.kind in "iuf" and np.isin(matrix, (0, 1)).all()):
        raise InputError(f"{expected}; got values other than 0 and 1.")
    return matrix.astype(bool, copy=False)
