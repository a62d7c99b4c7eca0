"""Whether the same cases stand in several rows, which would put them on both sides of a fold."""

import numpy as np

from smartcal.inputs import Array, Sample

_ROWS = 50_000
_HASHED_COLUMNS = 32
_LEAST_CASES = 20
# Chance must be expected to give this many cases two labels, and almost none may have two.
_LEAST_EXPECTED_MIXED, _MOST_MIXED = 8.0, 0.05
_MIX = np.uint64(0x9E3779B97F4A7C15)


def _mixed_in(key: Array, values: Array) -> Array:
    key = (key ^ values) * _MIX
    return (key ^ (key >> np.uint64(32))) * _MIX


def score_keys(sample: Sample) -> Array:
    """A 64-bit hash of each row's scores."""
    key = np.zeros(len(sample), dtype=np.uint64)
    for column in sample.scores.proba.T[1 : 1 + _HASHED_COLUMNS]:
        key = _mixed_in(key, column.view(np.uint64))
    return key


def code_keys(codes: Array) -> Array:
    """A 64-bit hash of each row's integer code."""
    return _mixed_in(np.ones(len(codes), dtype=np.uint64), codes.astype(np.uint64))


def rows_per_case(sample: Sample, key: Array) -> float | None:
    """The mean number of rows that share a ``key``, if such rows are copies of one case.

    Ties alone prove nothing, since trees and votes give few distinct scores. Copies also share their label,
    where different cases with like scores often do not.
    """
    # Choosing rows by their key keeps all the copies of a case together.
    chosen = key >> np.uint64(40) <= 2**24 * _ROWS / len(key)
    rows = np.flatnonzero(chosen & (sample.weight > 0))
    copies = np.unique(key[rows], return_counts=True)[1]
    n_repeated = np.count_nonzero(copies > 1)
    if n_repeated < _LEAST_CASES or len(rows) < 2 * len(copies) - n_repeated / 10:
        return None
    _, first, case = np.unique(key[rows], return_index=True, return_inverse=True)
    y = sample.y[rows]
    n_mixed = np.count_nonzero(np.bincount(case, y != y[first][case]))
    proba = sample.scores.take(rows[first[copies > 1]]).proba
    neighbours = y[first[copies > 1]][np.lexsort((proba.max(axis=1), proba.argmax(axis=1)))]
    expected_mixed = np.count_nonzero(np.diff(neighbours))
    alike = n_mixed == 0 and np.gcd.reduce(copies) > 1
    if alike or (expected_mixed >= _LEAST_EXPECTED_MIXED and n_mixed <= _MOST_MIXED * expected_mixed):
        return len(rows) / len(copies)
    return None
