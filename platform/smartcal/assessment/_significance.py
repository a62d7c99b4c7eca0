"""Tests of whether each forecast could be the event's true probability."""

import numpy as np
from scipy.special import chdtrc, pdtrc

from smartcal.assessment._curve import Curve
from smartcal.assessment._event import Event
from smartcal.assessment._outcomes import Outcomes
from smartcal.assessment._variance import variance_if_calibrated
from smartcal.inputs import SMALLEST_PROBABILITY, TINY, Array
from smartcal.stats import share_below

# Each test's share of the false alarms.
_LINE, _BENDS, _SURPRISES = 0.6, 0.3, 0.1
# A forecast this close to 0 or 1 is a surprise when it fails.
_LONG_ODDS = (1e-1, 1e-2, 1e-3, 1e-5)
_RANK_TOLERANCE = 1e-12


def p_value(curve: Curve) -> float:
    """Tests the slope and intercept, the curve's bends, and near-certain forecasts that failed."""
    event, cells = curve.event, curve.cells
    sums, by_cell = cells.share * (cells.y - cells.p), (cells.of_row, len(cells))
    # Too many rare events fool the first of these, and too few the second. The test needs both to agree.
    covariances = (
        event.covariance(event.y - event.p, *by_cell),
        np.diag(np.bincount(cells.of_row, variance_if_calibrated(event, event.p, event.y))),
    )

    def score_test(columns: Array) -> float:
        score = columns @ sums
        seen, expected = (columns @ covariance @ columns.T for covariance in covariances)
        by_seen, by_expected = (np.linalg.pinv(spread, _RANK_TOLERANCE, True) for spread in (seen, expected))
        if event.groups is not None:
            # The second takes rows for independent, so it is scaled by what the groups add. One contrast
            # that is far off would raise their mean and hide itself, but it cannot move the median.
            by_expected /= max(np.median(np.linalg.eigvals(by_expected @ seen).real), 1)
        return float(chdtrc(len(columns), max(min(score @ by_seen @ score, score @ by_expected @ score), 0)))

    plain = event.groups is None and not event.weighted
    line, bends = (
        _likelihood_ratio(curve.line) if plain else score_test(cells.line()),
        score_test(curve.columns),
    )
    return min(line / _LINE, bends / _BENDS, _surprises(event) / _SURPRISES, 1.0)


def p_value_of_ranking(event: Event) -> float:
    """Tests that the scores say nothing of the outcome, by their ranks."""
    products = (share_below(event.level, event.share) - 0.5) * (event.y - event.rate)
    # Without its mean taken off, the spread is that under the hypothesis.
    return float(chdtrc(1, (event.share @ products) ** 2 / max(event.error(products) ** 2, TINY)))


def p_value_across(outcomes: Outcomes, cells: Array) -> float:
    """Tests the rates of many independent cells at once, of which each may be too small to show its fault."""
    design, (p, happened) = outcomes.design, outcomes.forecasts()
    gaps = np.bincount(cells, design.share * (happened - p))
    # As in the score tests, the variance is the larger of the modelled and the seen one.
    variance = np.maximum(*(design.squared_totals(v, cells) for v in (np.sqrt(p * (1 - p)), happened - p)))
    return float(chdtrc(len(gaps), np.sum(gaps**2 / np.maximum(variance, TINY))))


def _likelihood_ratio(line: Curve) -> float:
    """Cox's test. It has more power than the score test, but needs independent rows of equal weight."""
    cells, n_rows = line.cells, line.event.n_rows
    p = np.clip(cells.p, SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
    gain = cells.y * np.log(line.observed / p) + (1 - cells.y) * np.log((1 - line.observed) / (1 - p))
    # The statistic runs high where few events are expected. This offsets it, as Bartlett's factor does.
    factor = 1 + 1 / max(n_rows * cells.share @ (p * (1 - p)), 1)
    return float(chdtrc(len(line.columns), max(2 * n_rows * cells.share @ gain / factor, 0)))


def _surprises(event: Event) -> float:
    """A Poisson bound on the number of independent units with a failed forecast at long odds."""
    if event.weighted:
        return 1.0
    chance, failed, tails = np.minimum(event.p, 1 - event.p), np.abs(event.y - event.p) > 0.5, [1.0]
    for limit in _LONG_ODDS:
        long = chance <= limit
        found = event.units_by(1 * (long & failed))[1:].sum()
        if found > (expected := event.row_counts @ (long * chance)):
            tails.append(pdtrc(found - 1, expected))
    return float(min(tails)) * len(_LONG_ODDS)
