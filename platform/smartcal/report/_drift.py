"""Whether a calibrator's probabilities still come true on newer rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import stats

from smartcal.inputs import Array
from smartcal.metrics.arrays import bin_of
from smartcal.report._gain import shortfall
from smartcal.report._held_out import HeldOut, effective_rows, predict_new_rows

_LEVEL = 0.05
_RANGES = 5
# No map fits exactly, and enough rows would show it. A gap must cost this share of the log loss to count.
_MATERIAL = 0.002
_MOST_FINDINGS = 5


@dataclass(frozen=True)
class Drift:
    """A verdict on newer rows, and in words each way in which they depart from the probabilities."""

    verdict: Literal["drifted", "no sign of drift", "too few rows"]
    explanation: str
    findings: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "\n- ".join([f"{self.verdict.capitalize()}. {self.explanation}", *self.findings])


@dataclass(frozen=True)
class _Check:
    """Per row, what happened and what the probabilities expect of it. ``counted`` picks the rows."""

    observed: Array
    expected: Array
    variance: Array
    counted: Array | float
    subject: str
    as_rates: bool = True


def check_drift(
    calibrator: Any, scores: Any, y: Any, *, sample_weight: Any = None, groups: Any = None
) -> Drift:
    """Test each class's rate, the overall confidence and five ranges of probability, at 5% for all together.

    The tests allow for the error of the calibrator's own fit, as well as for chance in the new rows.
    """
    rows = predict_new_rows(calibrator, scores, y, sample_weight, groups)
    sample, weight = rows.sample, rows.sample.weight / rows.sample.weight.sum()
    if reason := shortfall(sample, expected=weight @ rows.calibrated):
        return Drift("too few rows", reason)
    inflation = 1 + effective_rows(weight) / _rows_fitted_on(calibrator.about_)
    units = np.arange(len(sample)) if sample.groups is None else sample.groups
    entropy = -weight @ np.sum(rows.calibrated * np.log(rows.calibrated), axis=1)
    tests = []
    for check in _checks(rows):
        share = weight * check.counted
        if not share.any():
            continue
        by_unit = np.bincount(units, share * (check.observed - check.expected))
        # The model's own variance is too small within groups, and the observed one when no event came.
        variance = max(
            share**2 @ check.variance, by_unit @ by_unit - by_unit.sum() ** 2 / len(by_unit), 1e-300
        )
        cost = by_unit.sum() ** 2 / (2 * max(share @ check.variance, 1e-300))
        z = by_unit.sum() / np.sqrt(variance * inflation)
        tests.append((abs(z), cost > _MATERIAL * entropy, _finding(check, share, z)))
    critical = stats.norm.isf(_LEVEL / 2 / len(tests))
    findings = [words for z, material, words in sorted(tests, reverse=True) if z > critical and material]
    if not findings:
        return Drift("no sign of drift", "On these rows the calibrated probabilities still come true.")
    advice = "The calibrated probabilities no longer come true. Fit a new calibrator on recent rows."
    return Drift("drifted", advice, tuple(findings[:_MOST_FINDINGS]))


def _rows_fitted_on(about: dict[str, Any]) -> float:
    """The rows behind the map; if the file does not say, the map is taken to be exact."""
    rows, set_aside = about.get("rows"), about.get("threshold_rows", 0)
    if not (isinstance(rows, int) and isinstance(set_aside, int) and 0 < rows < 2**53):
        return np.inf
    return rows - set_aside if 0 < set_aside < rows else rows


def _checks(rows: HeldOut) -> Iterator[_Check]:
    proba, y, names = rows.calibrated, rows.sample.y, rows.classes.tolist()
    binary = len(names) == 2
    for k in [1] if binary else range(len(names)):
        yield _Check(
            y == k, proba[:, k], proba[:, k] * (1 - proba[:, k]), 1.0, f"The class {names[k]!r} came up"
        )

    # The slope of the log loss in the temperature.
    logs = np.log(proba)
    mean = np.sum(proba * logs, axis=1)
    variance = np.sum(proba * (logs - mean[:, None]) ** 2, axis=1)
    yield _Check(logs[np.arange(len(y)), y], mean, variance, 1.0, "The probabilities are", as_rates=False)

    chosen = np.ones(len(y), dtype=np.intp) if binary else proba.argmax(axis=1)
    stated = proba[np.arange(len(y)), chosen]
    # Ranges of equal variance, so that each holds about as much evidence even for a rare event.
    bins = bin_of(stated[None], stated * (1 - stated) * rows.sample.weight, _RANGES, "equal_count")[0]
    for inside in (bins == number for number in np.unique(bins)):
        what = f"the class {names[1]!r}" if binary else "the top class"
        span = f"{_percent(stated[inside].min())} to {_percent(stated[inside].max())}"
        yield _Check(
            y == chosen, stated, stated * (1 - stated), inside, f"Where given {span}, {what} came up"
        )


def _finding(check: _Check, share: Array, z: float) -> str:
    if not check.as_rates:
        return f"{check.subject} {'too timid' if z > 0 else 'overconfident'} overall."
    observed, expected = (np.average(values, weights=share) for values in (check.observed, check.expected))
    return f"{check.subject} in {_percent(observed)} of rows, against a predicted {_percent(expected)}."


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.01 or share < 1e-6 else f"{100 * share:.2g}%"
