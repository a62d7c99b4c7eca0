"""How the sets of each size do on the threshold's rows, and the accuracy to expect of each size."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import expit

from smartcal.conformal._matching import fit_sigmoid
from smartcal.conformal._metrics import chance_of_truth, size_table
from smartcal.conformal._rows import blocks
from smartcal.conformal._targets import POOLED_ROWS
from smartcal.inputs import Array, Sample, Scores, subsample

COLUMNS = {"size": int, "rows": int, "coverage": float, "accuracy": float}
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
    return size_table(sizes, counted.weight, coverage=covered, accuracy=correct)


def expected_accuracies(by_size: pd.DataFrame, n_classes: int) -> Array:
    """Accuracy for sizes 0 to K: what was observed, drawn towards a smooth curve where rows are few."""
    rows, hits = np.zeros((2, n_classes + 1))
    rows[by_size["size"]], hits[by_size["size"]] = by_size["rows"], by_size["rows"] * by_size["accuracy"]
    smallness = -np.log(np.arange(1, n_classes + 1))
    intercept, slope = fit_sigmoid(smallness, hits[1:], rows[1:])
    curve = np.concatenate([[0.0], expit(intercept + slope * smallness)])
    return (hits + POOLED_ROWS * curve) / (rows + POOLED_ROWS)
