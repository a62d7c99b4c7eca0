"""The figures that measure the size of the gap between forecasts and frequencies.

Noise only ever adds to a size, so an interval around the estimate would lie too high and never hold 0.
Each interval is instead every size of the gap that could, with this sample's noise, give the estimate.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.fft import dct, idct
from scipy.optimize import brentq
from scipy.special import ndtri

from smartcal.assessment._curve import Cells, Curve
from smartcal.assessment._event import Event
from smartcal.inputs import SMALLEST_PROBABILITY, Array
from smartcal.stats import Figure

# There are more draws at a high confidence level, so that enough of them lie beyond the interval.
_LEAST_DRAWS, _DRAWS_BEYOND = 400, 20
# R's span. It narrows beyond this many rows, where the bias of so stiff a curve would exceed its noise.
_SPAN, _SPAN_ROWS = 2 / 3, 10_000
_E90_POINTS = 100
_GRID, _DRAW_GRID = 4096, 512
_LEAST_BANDWIDTH = 1e-3
_JITTER = 1e-9

Size = Callable[[Array], Array]


def gap_figures(curve: Curve, seed: int) -> dict[str, Figure]:
    noise = _Noise(curve.event, seed)
    in_cells = noise.draw(curve.covariance)
    return {
        **_lowess_figures(curve, noise, in_cells),
        "smooth_ece": _smooth_ece(curve, noise),
        **_brier_parts(curve, noise, in_cells),
    }


class _Noise:
    """Draws of sampling error, with Student's tails where the independent units are few."""

    def __init__(self, event: Event, seed: int) -> None:
        self._event, self._rng = event, np.random.default_rng(seed)
        self._n_draws = n_draws = max(_LEAST_DRAWS, round(_DRAWS_BEYOND / (1 - event.confidence)))
        few = event.groups is not None or event.weighted
        self._widen = (
            np.sqrt(event.freedom / self._rng.chisquare(event.freedom, (n_draws, 1))) if few else 1.0
        )
        self._normal = ndtri((self._rng.permutation(n_draws) + 0.5) / n_draws)

    def draw(self, covariance: Array) -> Array:
        normal = self._rng.standard_normal((self._n_draws, len(covariance))) * self._widen
        variance = np.diag(covariance)
        if self._event.groups is None or not variance.any():
            return normal * np.sqrt(variance)
        return normal @ np.linalg.cholesky(covariance + _JITTER * variance.max() * np.eye(len(variance))).T

    def of_mean(self, values: Array) -> Array:
        """Relative errors in the mean of the rows' ``values``, which come from the draw of the scores."""
        mean = float(self._event.share @ values)
        return self.relative(self._event.margin(values - mean), mean)

    def relative(self, margin: float, value: float) -> Array:
        return self._normal * (margin / self._event.normal_critical_value / value if value else 0.0)


def _scales(
    estimate: float, signal: Array, noise: Array, size: Size, relative: Array, confidence: float
) -> tuple[float, float]:
    """The least and the greatest multiple of ``signal`` whose size, under ``noise``, may be ``estimate``."""
    unit = float(size(signal))
    if unit < SMALLEST_PROBABILITY:
        return 0.0, np.inf

    # Single precision is ample for a quantile of draws, and twice as quick.
    signal, noise = (signal / unit).astype(np.float32), noise.astype(np.float32)

    @cache
    def margin(true_size: float) -> float:
        errors = size(signal * np.float32(true_size) + noise) - true_size * (1 - relative)
        return float(np.sort(np.abs(errors))[int(confidence * len(errors))])

    floor = margin(0.0)
    low = 0.0
    if estimate > floor:
        tolerance = 0.02 * max(floor, 1e-3 * estimate)
        low = brentq(lambda true_size: true_size + margin(true_size) - estimate, 0, estimate, xtol=tolerance)
    high = estimate + floor
    for _ in range(2):
        high = estimate + margin(high)
    return low / unit, high / unit


def _mean(values: Array, cells: Cells) -> Array:
    return values @ cells.share.astype(values.dtype)


def _figure(value: float, low: float, high: float, largest: float = 1.0) -> Figure:
    return Figure(float(value), float(min(low, value)), float(max(min(high, largest), value)))


def _times(scales: tuple[float, float], size: float) -> tuple[float, float]:
    return scales[0] * size, np.inf if np.isinf(scales[1]) else scales[1] * size


def lowess_matrix(cells: Cells, span: float) -> Array:
    """(cells, cells) from weighted sums of outcomes to local lines, as R's ``lowess`` fits them."""
    p, total = cells.p, np.cumsum(cells.share)
    last = np.searchsorted(total, total - cells.share + span - 1e-9)
    first = np.flatnonzero(last < len(p))
    radius = np.maximum(p[:, None] - p[first], p[last[first]] - p[:, None]).min(axis=1, keepdims=True)
    offset = p - p[:, None]
    near = np.minimum(np.abs(offset) / np.maximum(radius, SMALLEST_PROBABILITY), 1)
    kernel = 1 - near * near * near
    kernel *= kernel * kernel
    kernel /= (kernel @ cells.share)[:, None]
    centre = ((kernel * offset) @ cells.share)[:, None]
    variance = ((kernel * (offset - centre) ** 2) @ cells.share)[:, None]
    # R fits a constant where the neighbours hardly differ.
    sloped = variance > max(1e-3 * np.ptp(p), SMALLEST_PROBABILITY) ** 2
    return kernel * (1 - sloped * centre * (offset - centre) / np.where(sloped, variance, 1))


def _steady_gap(curve: Curve, in_cells: Array) -> Array:
    """The gap's shape with little noise: the logistic line's, plus as much of the bends as is not chance."""
    line = curve.line
    bends = curve.observed - line.observed
    found = curve.cells.share @ bends**2
    chance = np.mean((curve.response(in_cells) - line.response(in_cells)) ** 2 @ curve.cells.share)
    return line.gap + bends * (1 - 2 * chance / found if found > 2 * chance else 0.0)


def _lowess_figures(curve: Curve, noise: _Noise, in_cells: Array) -> dict[str, Figure]:
    """ICI and E90. The intervals are for the true curve's, so they allow for the smoother's bias."""
    event, cells = curve.event, curve.cells
    narrowing = min(1.0, _SPAN_ROWS / event.effective_units) ** (1 / 3)
    smoother = lowess_matrix(cells, _SPAN * narrowing)
    if narrowing > 1 - 1e-9:
        gaps = np.abs(np.interp(event.p, cells.p, smoother @ (cells.share * cells.y)) - event.p)
    else:
        # Where R's curve is flat it leaves the diagonal, which so many rows would show as a gap.
        gaps = np.abs(np.interp(event.p, cells.p, smoother @ (cells.share * (cells.y - cells.p))))
    ici, e90 = float(event.share @ gaps), float(_quantile(gaps, event.share, 0.9))

    truth = _steady_gap(curve, in_cells)
    signal, errors, true_gaps = smoother @ (cells.share * truth), in_cells @ smoother.T, np.abs(truth)
    scales = _scales(
        ici, signal, errors, lambda gap: _mean(np.abs(gap), cells), noise.of_mean(gaps), event.confidence
    )
    figures = {"ici": _figure(ici, *_times(scales, float(cells.share @ true_gaps)))}

    points, rank = cells.at_quantiles((np.arange(_E90_POINTS) + 0.5) / _E90_POINTS), _E90_POINTS * 9 // 10
    # Woodruff: the error of a quantile, from that of the share of rows below it.
    slack = event.margin((gaps <= e90) - event.share @ (gaps <= e90))
    below, above = _quantile(np.abs(signal), cells.share, np.clip([0.9 - slack, 0.9 + slack], 0, 1))
    scales = _scales(
        e90,
        signal[points],
        errors[:, points],
        lambda gap: np.sort(np.abs(gap))[..., rank - 1 : rank + 1].mean(axis=-1),
        noise.relative((above - below) / 2, (above + below) / 2),
        event.confidence,
    )
    return {**figures, "e90": _figure(e90, *_times(scales, float(_quantile(true_gaps, cells.share, 0.9))))}


def _quantile(values: Array, share: Array, level: Array | float) -> Array:
    if not np.ptp(share):
        return np.quantile(values, level)
    return np.quantile(values, level, weights=share, method="inverted_cdf")


def _blurred(sums: Array, bandwidth: float) -> Array:
    """Sums in equal bins of [0, 1], spread by a Gaussian that is reflected at both ends."""
    return idct(dct(sums) * np.exp(-0.5 * (np.pi * bandwidth * np.arange(sums.shape[-1])) ** 2))


def _self_consistent_error(sums: Array) -> float:
    """The smoothed error at the bandwidth that equals it (Błasiok and Nakkiran)."""

    def error(bandwidth: float) -> float:
        return float(np.abs(_blurred(sums, bandwidth)).sum())

    if (least := error(_LEAST_BANDWIDTH)) <= _LEAST_BANDWIDTH:
        return least
    return brentq(lambda bandwidth: error(bandwidth) - bandwidth, _LEAST_BANDWIDTH, 2 * least, xtol=1e-7)


def _smooth_ece(curve: Curve, noise: _Noise) -> Figure:
    event = curve.event

    def bins(count: int) -> Array:
        return np.minimum((event.p * count).astype(np.intp), count - 1)

    value = _self_consistent_error(np.bincount(bins(_GRID), event.share * (event.y - event.p), _GRID))
    # An estimate exceeds the value exactly if the error at this one bandwidth does, so the draws keep it.
    bandwidth = max(value, _LEAST_BANDWIDTH)
    count = int(min(2 ** np.ceil(np.log2(3 / bandwidth + 30)), _DRAW_GRID))
    coarse, gaps = bins(count), curve.gap[curve.cells.of_row]
    truth = np.bincount(coarse, event.share * gaps, count)
    errors = _blurred(noise.draw(event.outcome_covariance(curve.by_row, coarse, count)), bandwidth)
    # The draws are on the coarse grid, so that is where they are held against the residuals.
    seen = _blurred(np.bincount(coarse, event.share * (event.y - event.p), count), bandwidth)
    scales = _scales(
        float(np.abs(seen).sum()),
        _blurred(truth, bandwidth),
        errors,
        lambda gap: np.abs(gap).sum(-1),
        noise.of_mean(np.abs(gaps)),
        event.confidence,
    )
    return _figure(value, *(_self_consistent_error(s * truth) if np.isfinite(s) else 1.0 for s in scales))


def _brier_parts(curve: Curve, noise: _Noise, in_cells: Array) -> dict[str, Figure]:
    """The Brier score is the miscalibration, less the discrimination, plus the uncertainty."""
    event, cells = curve.event, curve.cells
    brier, uncertainty = float(event.share @ (event.p - event.y) ** 2), event.rate * (1 - event.rate)

    def size(gap: Array) -> Array:
        return np.sqrt(_mean(gap**2, cells))

    def limits(value: float, signal: Array, errors: Array, relative: Array) -> Array:
        scales = _scales(np.sqrt(value), signal, errors, size, relative, event.confidence)
        return np.square(_times(scales, float(size(signal))))

    excess = brier - uncertainty
    miscalibration = float(np.clip(size(curve.gap) ** 2, excess, brier))
    discrimination = max(miscalibration - excess, 0.0)
    errors, spread = curve.response(in_cells), curve.observed - event.rate
    relative = noise.of_mean(curve.gap[cells.of_row] ** 2) / 2
    parts = {"miscalibration": _figure(miscalibration, *limits(miscalibration, curve.gap, errors, relative))}
    errors -= (errors @ cells.share)[:, None]
    relative = noise.of_mean(spread[cells.of_row] ** 2) / 2
    joint = _joint_over_separate(event, spread[cells.of_row], curve.by_row) if event.weighted else 1.0
    low, high = limits(discrimination, spread, joint * errors, joint * relative)
    return {**parts, "discrimination": _figure(discrimination, low, high, 0.25)}


def _joint_over_separate(event: Event, spread: Array, truth: Array) -> float:
    """Weights that depend on the outcome make the errors from scores and from outcomes offset each other."""
    of_scores, of_outcomes = spread**2 - event.share @ spread**2, 2 * spread * (event.y - truth)
    separate = np.hypot(event.margin(of_scores), event.margin(of_outcomes))
    return float(event.margin(of_scores + of_outcomes) / separate) if separate else 1.0
