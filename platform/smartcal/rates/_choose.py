"""Chooses rows to label: at random within strata of the score, and more where the label is less certain."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from smartcal.errors import InputError
from smartcal.inputs import (
    TINY,
    Array,
    Label,
    Segments,
    check_integer,
    draw_lots,
    read_seed,
)
from smartcal.rates._rows import PartlyLabelled

# From this many labels on, the scores are calibrated before they guide the choice.
_LEAST_LABELS = 20
# Raw scores are often too sure, so none is taken to be nearer than this to 0 or 1.
_LEAST_DOUBT = 0.03
# This share of the choice is even, which bounds the weights.
_EVEN = 0.2


def choose_rows(
    scores: ArrayLike | Mapping[str, ArrayLike],
    n: int,
    *,
    y: ArrayLike | None = None,
    segments: Segments | None = None,
    input_kind: str | Mapping[str, str] = "probabilities",
    normalise: bool = False,
    classes: ArrayLike | None = None,
    positive: Label | None = None,
    random_state: int | None = 0,
) -> pd.DataFrame:
    """Choose the rows to label next, with the weights that keep `estimate_rate` and ``fit`` unbiased.

    It takes more rows where the label is less certain. Each round stands for all the rows on its own, so the
    frames of several rounds can be joined with ``pandas.concat``. Any earlier labels must be on rows that
    were drawn at random, which weigh 1, or that this function chose from the same scores.

    Parameters
    ----------
    scores : array-like of shape (rows,) or (rows, K), or a dict or a frame of several
    n : int
        How many rows to choose.
    y : array-like of shape (rows,), default=None
        The labels so far, with NaN or None elsewhere. Their rows are not chosen again. With 20 labels or
        more, the scores are calibrated on them before they guide the choice.
    segments : array-like of shape (rows,) or a frame, default=None
        Each segment then gets the same number of rows, so that it can have a rate of its own.
    input_kind, normalise, classes, positive
        As in `estimate_rate`. With more than two classes and no ``positive``, the choice serves all of them.
    random_state : int or None, default=0
        Seeds the draw.

    Returns
    -------
    DataFrame
        The chosen rows in random order. ``row`` is a position counted from 0, and ``weight`` undoes the
        choice. Pass the whole frame as ``sample_weight=`` to `estimate_rate`, ``fit`` or `estimate_gain`,
        beside the scores and labels of all the rows. For rows with weights of their own, pass the product of
        the two as an array.

    Notes
    -----
    Each segment's scores are cut into at most 20 bands, and rows are drawn at random within each band. A
    fifth of the rows is spread evenly over the bands. The rest is shared in proportion to √(q(1 − q)), where
    q is the calibrated probability, or before 20 labels the raw one kept between 0.03 and 0.97.

    Keep the weights. If they are left out, `estimate_rate` and the commands recognise the rows and stop.
    That needs the default ``random_state``, the rows in their places, and enough chosen rows among the
    labelled ones: about 20, and more beside many other labels. A round after 1,000 labels is not recognised.

    A row that was left blank may be chosen again. It then has the weight of its last round, so join the
    frames in the order in which they were made. If no chosen row is blank, it counts in each of its rounds.

    References
    ----------
    Zrnic and Candès, "Active statistical inference", 2024.

    Examples
    --------
    >>> import numpy as np
    >>> scores = np.linspace(0, 1, 1000) ** 4
    >>> picked = choose_rows(scores, 100)
    >>> len(picked), round(float(np.average(scores[picked["row"]], weights=picked["weight"])), 1)
    (100, 0.2)
    """
    reading = {"input_kind": input_kind, "normalise": normalise, "classes": classes, "positive": positive}
    rows = PartlyLabelled.read(scores, y, segments=segments, **reading)
    free = np.flatnonzero(~rows.labelled)
    check_integer("n", n, 1)
    if n > len(free):
        raise InputError(
            f"Cannot choose {n:,} rows, which is more than the {len(free):,} rows without a label."
        )
    strata = rows.strata(rows.schema.positive)
    sizes, left = np.bincount(strata), np.bincount(strata[free], minlength=strata.max() + 1)
    chance = _chances(_priorities(rows, strata), left, n)[strata[free]]
    # Each round has its own lots, or the same seed would favour the same rows again.
    seed, n_labelled = read_seed(random_state), len(strata) - len(free)
    rng = np.random.default_rng([seed, len(free)])
    order = np.lexsort((draw_lots(free, n_labelled, seed), strata[free]))
    # Evenly spaced points give each stratum its expected number, and so each row exactly its chance.
    ends, in_order = np.cumsum(chance[order]), strata[free][order]
    drawn = in_order[np.searchsorted(ends, (np.arange(n) + rng.random()) * (ends[-1] / n))]
    # A stratum gives the rows with its lowest lots, by which `were_chosen` knows them again.
    places = np.searchsorted(in_order, drawn) + np.arange(n) - np.searchsorted(drawn, drawn)
    picks = rng.permutation(order[places])
    # The rows left in a stratum are a random part of it, so they stand for its labelled rows too.
    stands_for = (sizes / np.maximum(left, 1))[strata[free[picks]]] / chance[picks]
    return pd.DataFrame({"row": free[picks], "weight": stands_for * n / sizes.sum()})


def _priorities(rows: PartlyLabelled, strata: Array) -> Array:
    """Each stratum's share of the choice: its size times the spread of its labels (Neyman)."""
    which, sample = rows.schema.positive, rows.sample
    if which is not None and rows.schema.task != "several_scores":
        sample, which = rows.against_rest(which), 1
    proba = sample.scores.proba.clip(_LEAST_DOUBT / (sample.n_classes - 1), 1 - _LEAST_DOUBT)
    known = sample.y[rows.labelled]
    # One word alone does not show which class the scores are for.
    if len(known) >= _LEAST_LABELS and (np.ptp(known) or not isinstance(rows.schema.classes[0], str)):
        proba = rows.calibrated(sample.take(rows.labelled)).transform(sample.scores)
    variance = (proba * (1 - proba))[:, slice(None) if which is None else [which]].sum(axis=1)
    mass, segment = np.bincount(strata), np.zeros(strata.max() + 1, dtype=np.intp)
    segment[strata] = rows.segment
    spread = np.sqrt(mass * np.bincount(strata, variance + TINY))
    parts = [each / np.maximum(np.bincount(segment, each), TINY)[segment] for each in (mass, spread)]
    return _EVEN * parts[0] + (1 - _EVEN) * parts[1]


def _chances(priority: Array, left: Array, n: int) -> Array:
    """Each stratum's chance for one of its rows, so that ``n`` are expected. None reaches 1 before all do."""
    rate, low, high = priority / np.maximum(left, 1) + 1e-30, -200.0, 200.0
    for _ in range(100):
        middle = (low + high) / 2
        low, high = (middle, high) if left @ -np.expm1(-rate * np.exp(middle)) < n else (low, middle)
    return -np.expm1(-rate * np.exp(high))
