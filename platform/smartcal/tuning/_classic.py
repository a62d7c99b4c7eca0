"""The classic map of two classes, logit(q) = a + b * logit(p), with no search and no blend."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from optuna.samplers import RandomSampler
from optuna.trial import TrialState
from scipy.special import expit, stdtrit

from smartcal import maps
from smartcal.calibration import Calibration, intercept_and_slope
from smartcal.calibrators import FitContext, Setting
from smartcal.display import counted
from smartcal.errors import InputError
from smartcal.inputs import LOG_FLOOR, SMALLEST_PROBABILITY, Array, Sample
from smartcal.maps import FittedMap, log_ratio
from smartcal.metrics.arrays import LOSSES
from smartcal.stats import Design, fit_logistic
from smartcal.tuning._base_rate import own_shares, weighted_for
from smartcal.tuning._constraints import FitConstraints
from smartcal.tuning._folds import Folds
from smartcal.tuning._search import History
from smartcal.tuning._selection import Entry, Selection
from smartcal.tuning._update import for_shares

PLATT = Setting.of("platt")
# With fewer rows of the rarer class, a plain regression is unsteady and its errors are far from normal.
_LEAST_CLASS_ROWS = 10


def _columns(rows: Sample) -> Array | None:
    """The regression's (2, n) ones and logits. None if the rows are too few, or put no bound on b."""
    if np.bincount(rows.y, rows.counts, 2).min() < _LEAST_CLASS_ROWS:
        return None
    logit, ones = maps.sigmoid_features(rows.scores, "logit", np.empty(0))[0]
    no, yes = logit[rows.y == 0], logit[rows.y == 1]
    return None if no.max() <= yes.min() or yes.max() <= no.min() else np.stack([ones, logit])


def _regression(rows: Sample) -> tuple[float, float]:
    """The a and b of greatest likelihood. Where the rows do not give those, Platt's smoothed labels do."""
    if (columns := _columns(rows)) is None:
        found = intercept_and_slope(PLATT.make().fit_map(rows))
        assert found is not None
        return found
    # Smoothed labels would flatten a strong model's slope by several standard errors.
    share = rows.weight / rows.total_weight
    centre = share @ columns[1]
    spread = np.sqrt(share @ (columns[1] - centre) ** 2)
    level, slope = fit_logistic(np.stack([columns[0], (columns[1] - centre) / spread]), rows.y, share)[0]
    return float(level - slope * centre / spread), float(slope / spread)


def _margins(rows: Sample, a: float, b: float) -> dict[str, float] | None:
    """Half the width of each coefficient's 95% interval, from the regression's sandwich errors."""
    if (columns := _columns(rows)) is None:
        return None
    design, fitted = Design.of(rows), expit(a + b * columns[1])
    hessian = (columns * (design.share * fitted * (1 - fitted))) @ columns.T
    of_a, of_b = np.linalg.pinv(hessian, hermitian=True) @ columns * (rows.y - fitted)
    # A stated base rate takes the log-odds of the rows' own rate off a, and their error with them.
    rate = design.share @ rows.y
    of_rate = (rows.y - rate) / (rate * (1 - rate))
    influences = {"a": of_a, "a_at_base_rate": of_a - of_rate, "b": of_b}
    # As for the slope of a check, the spread is seen mostly in the rows of the rarer class, which may be few.
    rarer = np.bincount(rows.y, rows.counts).min()
    critical_value = max(design.critical_value, float(stdtrit(rarer - 1, (1 + design.confidence) / 2)))
    return {name: critical_value * design.error(influence) for name, influence in influences.items()}


def _shift(sample: Sample, stated: Array | None) -> float:
    """What a stated base rate adds to a."""
    return 0.0 if stated is None else float(np.diff(log_ratio(stated, own_shares(sample)))[0])


class _ShiftedPlatt(NamedTuple):
    """Fits rows that were weighted for a base rate as they were before, and then shifts a to that rate."""

    #: For each class, the factor that gives its rows their own weights back.
    factors: Array
    shift: float

    def fit_map(self, given: Sample | FitContext) -> maps.Sigmoids:
        rows = given.rows if isinstance(given, FitContext) else given
        a, b = _regression(rows.with_weight(rows.weight * self.factors[rows.y]).present())
        return maps.Sigmoids("logit", np.array([[b, a + self.shift]]))


def classic(sample: Sample, constraints: FitConstraints, in_folds: Callable[[Sample], Folds]) -> Selection:
    """The regression on the rows as they are. A stated base rate moves only a (King and Zeng, 2001)."""
    started, stated = time.perf_counter(), constraints.stated
    weighted, shift, factors = sample, _shift(sample, stated), np.ones(2)
    fitted = _ShiftedPlatt(factors, shift).fit_map(sample)
    slope, notes = fitted.coefficients[0, 0], []
    if slope <= 0 and constraints.preserve == "ranking":
        raise InputError(
            f'The classic map\'s slope is {slope:.2g} on these rows, so it cannot meet preserve="ranking". '
            "Check that the scores belong to these labels."
        )
    if slope < 0:
        notes.append(f"The classic map's slope is {slope:.2g}, so it reverses the order of the scores.")
    own_class = sample.scores.proba[np.arange(len(sample)), sample.y]
    if not sample.scores.from_logits and (n_wrong := sample.row_counts @ (own_class <= SMALLEST_PROBABILITY)):
        notes.append(
            f"In {counted(int(n_wrong), 'row')} the score is exactly 0 or 1, and wrong. Such a score has no "
            f"finite logit, so it counts as ±{-LOG_FLOOR:.1f} and flattens the slope b. The default "
            "calibrator suits these scores better."
        )
    if stated is not None:
        weighted = weighted_for(sample, stated)
        factors = sample.class_weight / weighted.class_weight

    # The folds choose nothing. They give the leaderboard its loss, and an update something to compare with.
    folds, on_fold = in_folds(weighted), _ShiftedPlatt(factors, shift)
    held_out = folds.predict(on_fold)  # type: ignore[arg-type]
    loss = LOSSES[constraints.metric](folds.y, held_out, folds.weight)
    history = History(RandomSampler(constraints.seed))
    history.names = [PLATT.calibrator]
    history.add(PLATT, TrialState.COMPLETE, loss)
    entry = Entry(PLATT.calibrator, PLATT.params, loss, 1.0, time.perf_counter() - started)
    return Selection(fitted, [entry], notes, history, folds, lambda: held_out, is_curve=False)


def about_classic(
    fitted: FittedMap, sample: Sample, stated: Array | None, kept: Calibration | None
) -> dict[str, Any]:
    """What the record says of a classic map. ``kept`` is the earlier calibration, if an update moved it."""
    found = intercept_and_slope(fitted)
    assert found is not None
    if kept is None:
        margins = _margins(sample.present(), found[0] - _shift(sample, stated), found[1])
    else:
        # An update weighs the earlier map against the new rows, so neither alone gives its errors.
        is_unchanged = found == intercept_and_slope(for_shares(kept, sample, stated))
        margins = kept.record.about.get("margins") if is_unchanged else None
    return {"classic": True, "margins": margins}
