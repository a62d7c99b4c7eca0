"""Whether rows are copies of one case, or tallies of many. Either misstates how much evidence there is."""

from functools import reduce

import numpy as np

from smartcal.inputs import Array, Sample

_ROWS = 50_000
_HASHED_COLUMNS = 32
_LEAST_CASES, _LEAST_COPIED = 20, 10
# Chance must be expected to give this many copied cases two labels, and almost none may have two.
_LEAST_EXPECTED_MIXED, _MOST_MIXED = 8.0, 0.05
# Copies matter once they multiply the variance of a mean by this much. Most real tables hold a few.
_LEAST_INFLATION = 1.9
# In a tally, this many scores with several labels and no cell twice are no chance.
_LEAST_SPLIT = 10
_CLEAR_T, _LEAST_SLOPE = 4.0, 0.1
# Cells that are all multiples of one number are copies if chance gives that once in 10 to this power.
_CLEAR_DIGITS = 4
_MIX = np.uint64(0x9E3779B97F4A7C15)


def _mixed_in(key: Array, bits: Array) -> Array:
    key = (key ^ bits) * _MIX
    return (key ^ (key >> np.uint64(32))) * _MIX


def code_keys(codes: Array) -> Array:
    """A 64-bit hash of each integer. Saved sketches rest on it, so it must never change."""
    return _mixed_in(np.ones(len(codes), dtype=np.uint64), codes.astype(np.uint64))


def _row_keys(*columns: Array) -> Array:
    """A 64-bit hash of each row of these numeric columns."""
    bits = (column.astype(np.float64, copy=False).view(np.uint64) for column in columns)
    return reduce(_mixed_in, bits, np.ones(len(columns[0]), dtype=np.uint64))


def score_keys(sample: Sample) -> Array:
    """A hash of each row's scores."""
    return _row_keys(*sample.scores.proba.T[-_HASHED_COLUMNS:])


def _thinned(sample: Sample, key: Array) -> tuple[Sample, Array, Array]:
    """Some rows, with all the others that share their ``key``; and codes from 0 for their keys and labels."""
    chosen = key >> np.uint64(40) <= 2**24 * _ROWS / len(key)
    rows = np.flatnonzero(chosen & (sample.weight > 0))
    part = sample.take(rows)
    labels = part.y if part.y.ndim == 1 else _row_keys(*np.nan_to_num(part.y, nan=-1).T)
    return part, np.unique_inverse(key[rows])[1], np.unique_inverse(labels)[1]


def _cell_sizes(case: Array, y: Array) -> tuple[Array, Array]:
    """The rows of each pair of a case and a label that occurs, and each case's number of labels."""
    cells, sizes = np.unique_counts(case * (y.max() + 1) + y)
    return sizes, np.bincount(cells // (y.max() + 1))


def copies_of_cases(sample: Sample, key: Array, *, of_most: bool = False) -> tuple[int, float] | None:
    """The usual number of rows of a copied case, and the share of the cases that were copied; or None.

    Ties alone prove nothing, since trees and votes give few distinct scores. Copies also share their label,
    where different cases with like scores often do not. ``of_most`` asks that most rows be copies.
    """
    part, case, y = _thinned(sample, key)
    sizes = np.bincount(case)
    if len(case) < 2 * _LEAST_COPIED:
        return None
    cell_sizes, n_labels = _cell_sizes(case, y)
    factor = int(np.gcd.reduce(cell_sizes))
    # Scores that tied before they were copied may tie with other labels, but every cell is a multiple.
    many_cells = len(cell_sizes) >= 2 * _LEAST_CASES and np.mean(cell_sizes == factor) >= 0.25
    if factor > 1 and (many_cells or _multiples_are_copies(case * (y.max() + 1) + y, factor)):
        return factor, 1.0
    if len(sizes) < _LEAST_CASES or (tied := sizes > 1).sum() < _LEAST_COPIED:
        return None
    # The cap keeps a score that many rows reach, such as a forest's 1.0, from counting as copies.
    capped = np.minimum(sizes[tied], np.quantile(sizes[tied], 0.8))
    inflation = 1 + capped @ (capped - 1) / len(case)
    if inflation < _LEAST_INFLATION or (of_most and len(case) < 1.9 * len(sizes)):
        return None
    n_mixed, expected = np.count_nonzero(n_labels > 1), _unlike_neighbours(part, case, y, sizes)
    too_pure = expected >= _LEAST_EXPECTED_MIXED and n_mixed <= _MOST_MIXED * expected
    if too_pure or (n_mixed == 0 and factor > 1) or _one_size_stands_out(sizes, n_labels):
        return int(np.median(sizes[tied])), float(tied.mean())
    return None


def _one_size_stands_out(sizes: Array, n_labels: Array) -> bool:
    """Whether many cases have one number of rows, and one label. Chance ties come in all sizes."""
    cases = np.append(np.bincount(sizes), 0)
    size = 3 + int(cases[3:].argmax()) if len(cases) > 4 else 0
    apart = cases[size] >= max(_LEAST_COPIED, 5 * (cases[size - 1] + cases[size + 1]))
    return bool(apart and np.mean(n_labels[sizes == size] > 1) <= _MOST_MIXED)


def _multiples_are_copies(cells: Array, copies: int) -> bool:
    """Whether unsorted rows repeat one by one, as a block, or in too many cells for chance.

    A tally of round numbers that was written out has multiples too, but it is sorted.
    """
    starts = np.flatnonzero(np.diff(cells, prepend=-1))
    n_cells = len(np.unique(cells))
    if len(cells) < _LEAST_CASES * copies or len(starts) < max(_LEAST_CASES, 2 * n_cells):
        return False
    # Two cells are no evidence, since the rows of each class are often a round number.
    if (n_cells - 2) * np.log10(copies) >= _CLEAR_DIGITS:
        return True
    blocks = (cells.reshape(k, -1) for k in range(2, copies + 1) if copies % k == 0)
    return bool(np.gcd.reduce(starts) > 1) or any((block == block[0]).all() for block in blocks)


def _unlike_neighbours(sample: Sample, case: Array, y: Array, sizes: Array) -> int:
    """How many cases of several rows have another label than the case with the next score."""
    first = np.unique(case, return_index=True)[1]
    proba = sample.scores.take(first).proba
    top = proba.argmax(axis=1)
    order = np.lexsort((proba.max(axis=1), top))
    unlike = (np.diff(y[first][order]) != 0) & (np.diff(top[order]) == 0)
    return int(np.count_nonzero(unlike & (sizes[order][:-1] > 1)))


def looks_tallied(sample: Sample) -> bool:
    """Whether weights look like the numbers of rows that had each score and label.

    Class weights are equal within a class. Survey weights stand on ordinary rows, which tie with their own
    label at least as often as with another, and weigh no more for having the likelier one.
    """
    present = sample.present()
    by = [] if present.scores.segments is None else list(present.scores.segments.T)
    key = score_keys(present) ^ (_row_keys(*by) if by else np.uint64(0))
    part, case, y = _thinned(present, key)
    if not len(part) or len(np.unique(_row_keys(y, part.weight))) == y.max() + 1:
        return False
    cell_sizes, n_labels = _cell_sizes(case, y)
    split = n_labels[n_labels > 1]
    if cell_sizes.max() == 1 and (split.sum() >= len(part) / 2 or len(split) >= _LEAST_SPLIT):
        return True
    return part.y.ndim == 1 and _weights_follow_scores(part, case, y)


def _weights_follow_scores(sample: Sample, case: Array, y: Array) -> bool:
    """Whether, among rows with one score, the likelier label clearly weighs more, whichever class it is."""
    own = np.log(np.maximum(sample.scores.proba[np.arange(len(sample)), sample.y], 1e-3))
    both = [own, np.log(sample.weight)]
    # Taking out each score's and each class's mean in turn converges to taking out both.
    for codes in (y, case) * 20:
        both = [values - (np.bincount(codes, values) / np.bincount(codes))[codes] for values in both]
    x, weight = both
    freedom = len(x) - case.max() - y.max() - 2
    if freedom < _LEAST_SPLIT or x @ x < 1e-6:
        return False
    slope = x @ weight / (x @ x)
    residual = weight - slope * x
    # The larger of the usual error and the one that allows for unequal scatter.
    variance = max(residual @ residual / (x @ x), len(x) * np.sum((x * residual) ** 2) / (x @ x) ** 2)
    return bool(slope > max(_LEAST_SLOPE, _CLEAR_T * np.sqrt(variance / freedom)))
