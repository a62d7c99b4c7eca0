"""The smooth calibration curve: a logistic regression on a natural cubic spline of the logit."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from smartcal.assessment._event import Event
from smartcal.display import FEWEST_SHOWN
from smartcal.inputs import LOG_FLOOR, SMALLEST_PROBABILITY, Array
from smartcal.stats import effective_rows, fit_logistic, share_below, wilson_interval

_MOST_CELLS = 300
_MOST_KNOTS = 12
# Forecasts of 0, or of 1, get a frequency of their own from this many rows on.
_CERTAIN_ROWS = 30
# In rows: only enough to keep the fit finite where the outcomes are separated.
_RIDGE = 1e-3
_RANK_TOLERANCE = 1e-7


@dataclass(frozen=True, eq=False)
class Cells:
    """Runs of rows with nearly equal forecasts. Working on them costs the same at any number of rows."""

    #: Each row's cell.
    of_row: Array
    rows: Array
    share: Array
    p: Array
    #: How often the event happened.
    y: Array
    #: Finite: forecasts of 0 and 1 lie just beyond the others.
    logit: Array
    certain: Array

    @classmethod
    def of(cls, event: Event) -> "Cells":
        finite = np.isfinite(event.logit)
        ends = event.logit[finite][[0, -1]] if finite.any() else np.zeros(2)
        low, high = np.clip(ends, LOG_FLOOR, -LOG_FLOOR) + np.array([-1, 1])
        # A cell is narrow on each of these scales, so neither crowded nor sparse stretches are blurred.
        scales = (
            share_below(event.level, event.share),
            share_below(event.level, event.share * (event.p * (1 - event.p) + SMALLEST_PROBABILITY)),
            event.p,
            np.arcsinh(np.clip(event.logit, low, high)),
        )
        position = sum((scale - scale[0]) / (np.ptp(scale) or 1) for scale in scales) / len(scales)
        step = (np.diff(np.floor(position * _MOST_CELLS)) > 0) | (finite[1:] != finite[:-1])
        of_row = np.concatenate([[0], np.cumsum(step & (np.diff(event.level) > 0))])
        share = np.bincount(of_row, event.share)
        p, y = (np.bincount(of_row, event.share * values) / share for values in (event.p, event.y))
        logs = np.log(np.maximum([p, 1 - p], SMALLEST_PROBABILITY))
        logit, certain = np.clip(logs[0] - logs[1], low, high), np.bincount(of_row, finite) == 0
        return cls(of_row, np.bincount(of_row, event.counts), share, p, y, logit, certain)

    def __len__(self) -> int:
        return len(self.share)

    def at_quantiles(self, levels: Array | float, mass: Array | None = None) -> Array:
        total = np.cumsum(self.share if mass is None else mass)
        return np.minimum(np.searchsorted(total, levels * total[-1]), len(self) - 1)

    def orthonormal(self, columns: list[Array]) -> Array:
        """(k, cells) independent columns with the same span."""
        root = np.sqrt(self.share)
        scaled = np.array([column / (np.abs(column).max() or 1) for column in columns]) * root
        _, sizes, rows = np.linalg.svd(scaled, full_matrices=False)
        return rows[sizes > _RANK_TOLERANCE * sizes[0]] / root

    def line(self) -> Array:
        return self.orthonormal([np.ones(len(self)), self.logit])

    def spline(self, n_events: float) -> Array:
        """The curve's columns, for this many independent rows of the rarer outcome."""
        x, n_knots = self.logit, int(np.clip(n_events ** (1 / 4) + 0.5, 2, _MOST_KNOTS))
        variance = self.share * (self.p * (1 - self.p) + SMALLEST_PROBABILITY)
        outer = 0.25 / n_knots
        levels = np.linspace(outer, 1 - outer, n_knots)
        knots = np.unique(x[self.at_quantiles(levels, self.share + variance / variance.sum())])
        cubes = np.maximum(x - knots[:, None], 0) ** 3
        ramps = (cubes[:-1] - cubes[-1]) / (knots[-1] - knots[:-1, None])
        crowded = np.flatnonzero(self.certain & (self.rows >= _CERTAIN_ROWS))
        own = [(np.arange(len(x)) == cell) * 1.0 for cell in crowded]
        return self.orthonormal([np.ones(len(x)), x, *(ramps[:-1] - ramps[-1:]), *own])


def rarer_outcomes(event: Event) -> float:
    """How many rows of equal weight the rarer outcome is worth, and at most the number of groups."""
    sides = (effective_rows(event.share * side, event.counts) for side in (event.y, 1 - event.y))
    return min(*sides, event.n_units)


@dataclass(frozen=True, eq=False)
class Curve:
    event: Event
    cells: Cells
    columns: Array
    #: The fitted frequency in each cell.
    observed: Array
    #: (k, cells) how the coefficients move with each cell's weighted sum of outcomes.
    influence: Array

    @classmethod
    def of(cls, event: Event) -> "Curve":
        cells = Cells.of(event)
        return cls.fit(event, cells, cells.spline(rarer_outcomes(event)))

    @classmethod
    def fit(cls, event: Event, cells: Cells, columns: Array) -> "Curve":
        _, fitted, inverse = fit_logistic(columns, cells.y, cells.share, ridge=_RIDGE / event.n_rows)
        fitted = np.clip(fitted, SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
        return cls(event, cells, columns, fitted, inverse @ columns)

    @cached_property
    def line(self) -> "Curve":
        """The fit with a slope and an intercept alone."""
        return Curve.fit(self.event, self.cells, self.cells.line())

    @cached_property
    def gap(self) -> Array:
        return self.observed - self.cells.p

    @cached_property
    def by_row(self) -> Array:
        return self.observed[self.cells.of_row]

    @cached_property
    def covariance(self) -> Array:
        """Of the cells' weighted sums of outcomes."""
        return self.event.outcome_covariance(self.by_row, self.cells.of_row, len(self.cells))

    def response(self, noise: Array) -> Array:
        """How the curve moves with each row of noise in the cells' weighted sums of outcomes."""
        return noise @ self.influence.T @ (self.columns * self.observed * (1 - self.observed))

    def band(self) -> tuple[Array, Array]:
        """Pointwise. Wilson's form keeps it finite where the event never or always happened."""
        variance = self.observed * (1 - self.observed)
        # Residuals are near 0 wherever the outcome never varied, so independent rows set a floor.
        floor = np.diag(self.cells.share * variance * self.event.row_share.min())
        spreads = [self.influence @ covariance @ self.influence.T for covariance in (self.covariance, floor)]
        logit_variance = np.einsum("ac,sab,bc->sc", self.columns, spreads, self.columns).max(axis=0)
        widening = self.event.critical_value / self.event.normal_critical_value
        inverse_rows = np.maximum(logit_variance * variance * widening**2, SMALLEST_PROBABILITY)
        low, high = wilson_interval(self.observed, 1 / inverse_rows, self.event.confidence)
        return np.minimum(low, self.observed), np.clip(high, self.observed, 1)

    def points(self) -> dict[str, Array]:
        """The curve as it is shown. Cells are joined so that no point gives away one row."""
        cells, (low, high) = self.cells, self.band()
        point = joined_bins(cells.rows)
        share = np.bincount(point, cells.share)
        named = {"predicted": cells.p, "observed": self.observed, "low": low, "high": high}
        means = {
            name: np.minimum(np.bincount(point, cells.share * values) / share, 1)
            for name, values in (named | {"frequency": cells.y}).items()
        }
        rows = np.bincount(point, cells.rows)
        events = np.bincount(point[cells.of_row], self.event.row_counts * self.event.y)
        return means | {"share": share, "rows": rows.astype(np.int64), "events": events.astype(np.int64)}


def joined_bins(rows: Array, least: float = FEWEST_SHOWN) -> Array:
    """New numbers for bins with this many ``rows``, joining neighbours until each has ``least``."""
    joined, filled, left = np.zeros(len(rows), dtype=np.intp), 0.0, rows.sum()
    for k in range(1, len(rows)):
        filled, left = filled + rows[k - 1], left - rows[k - 1]
        starts = filled >= least and left >= least
        joined[k], filled = joined[k - 1] + starts, 0.0 if starts else filled
    return joined
