"""The protocol's split of a data set into training, calibration and test rows."""

from statistics import median_low
from typing import NamedTuple

import numpy as np

from smartcal.serialisation import stable_seed
from smartcal_workers.sources import Dataset

_FEWEST_DOWNSAMPLED_ROWS = 10


class Split(NamedTuple):
    """Row numbers, each part in random order, so that its first rows are a random sample of it."""

    train: np.ndarray
    calibration: np.ndarray
    test: np.ndarray


def split_rows(dataset: Dataset, seed: int) -> Split:
    """A stratified 60/20/20 split, the same for every classifier; with nothing to train, halves."""
    rng = np.random.default_rng(stable_seed("split", dataset.name, seed))
    n = len(dataset.y)
    # Dealing rows out class by class stratifies classes of any size, even of one row.
    deal = [1, 2] if dataset.modality in ("predictions", "tokens") else [0, 1, 0, 2, 0]
    part = np.empty(n, int)
    part[np.lexsort((rng.random(n), dataset.y))] = np.resize(deal, n)
    return Split(*(rng.permutation(np.flatnonzero(part == i)) for i in range(3)))


def downsample(rows: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Thin the common classes of shuffled rows to the median class's size: of two, the rarer one's."""
    by_class = [np.flatnonzero(y[rows] == label) for label in np.unique(y[rows])]
    size = max(_FEWEST_DOWNSAMPLED_ROWS, median_low(map(len, by_class)))
    return rows[np.sort(np.concatenate([members[:size] for members in by_class]))]
