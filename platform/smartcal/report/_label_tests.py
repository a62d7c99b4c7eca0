"""Tests of whether probabilities come true in labelled rows, and what each finds in words."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import optimize, stats

from smartcal.assessment import Outcomes
from smartcal.display import percent
from smartcal.inputs import Array, Scores
from smartcal.metrics.arrays import equal_count_edges
from smartcal.stats import design_effect

_RANGES = 5
_CLEAR_Z = 2.0
# Stands for a variance of 0, which certain probabilities give.
_TINY = 1e-200


@dataclass(frozen=True)
class _Check:
    """Per row, what happened and what the probabilities expect of it. Each of its ``cells`` is one test."""

    observed: Array
    expected: Array
    variance: Array
    cells: Array
    #: From a cell and its observed and expected means, the finding, if it adds one.
    words: Callable[[int, float, float], str | None]


class _Test(NamedTuple):
    gap: float
    #: The variance of the gap by the probabilities, for independent rows, and as the residuals show it.
    modelled: float
    seen: float
    matters: bool
    words: Callable[[], str | None]


def label_findings(rows: Outcomes, level: float, inflation: float, material: float) -> list[str]:
    """Each way in which the labels depart from the probabilities, clearest first.

    ``level`` is for all the tests together, ``inflation`` multiplies their variances, and a gap counts only
    if it costs the share ``material`` of the log loss.
    """
    design, weight = rows.design, rows.design.share
    entropy = -np.einsum("nk,nk->n", rows.proba, np.log(rows.proba)) * weight
    tests: list[_Test] = []
    for check in _checks(rows):
        mass, residual = np.bincount(check.cells, weight), check.observed - check.expected
        gap, modelled = (np.bincount(check.cells, weight * v) for v in (residual, weight * check.variance))
        seen = design.squared_totals(residual, check.cells) - gap**2 / design.n_units
        cost = gap**2 / (2 * np.maximum(np.bincount(check.cells, weight * check.variance), _TINY))
        loss = (
            np.bincount(check.cells, entropy) if rows.schema.many_labels else np.full(len(gap), entropy.sum())
        )
        means = [np.bincount(check.cells, weight * v) for v in (check.observed, check.expected)]
        for c in np.flatnonzero(mass).tolist():
            words = partial(check.words, c, *(total[c] / mass[c] for total in means))
            tests.append(_Test(gap[c], max(modelled[c], _TINY), seen[c], cost[c] > material * loss[c], words))
    # The observed variance is too small when few surprises came, so the model's own is its floor. Groups
    # raise that floor by what they typically add.
    effect = 1.0 if design.groups is None else design_effect(np.array([t.seen / t.modelled for t in tests]))
    z = [abs(test.gap) / np.sqrt(max(effect * test.modelled, test.seen) * inflation) for test in tests]
    # Few groups show their spread only roughly.
    critical = stats.t.isf(level / 2 / len(tests), design.n_units - 1)
    found = (tests[t].words() for t in np.argsort(z)[::-1] if z[t] > critical and tests[t].matters)
    return [finding for finding in found if finding]


def _rate(subject: str, observed: float, expected: float) -> str:
    return (
        f"{subject} in {percent(observed, 3)} of rows, against a predicted {percent(expected, 3)}: the "
        f"probabilities are too {'high' if expected > observed else 'low'}."
    )


def _checks(rows: Outcomes) -> Iterator[_Check]:
    proba, y, names = rows.proba, rows.sample.y, rows.schema.classes.tolist()
    binary, whole = rows.sample.n_classes == 2, np.zeros(len(y), dtype=np.intp)

    def came_up(k: int | None) -> str:
        if rows.schema.confidence:
            return f"the predicted class was {names[k]}"
        if rows.schema.many_labels:
            return "a label came up"
        return "the top class came up" if k is None else f"the class {names[k]!r} came up"

    def rate_check(happened: Array, stated: Array, cells: Array, subject: Callable[[int], str]) -> _Check:
        return _Check(
            happened, stated, stated * (1 - stated), cells, lambda c, *means: _rate(subject(c), *means)
        )

    for k in [rows.about or 0] if binary else range(len(names)):
        yield rate_check(y == k, proba[:, k], whole, lambda _, k=k: came_up(k)[0].upper() + came_up(k)[1:])  # type: ignore[misc]

    logs = np.log(proba)
    yield _Check(*_temperature_slope(proba, logs, y), whole, lambda *_: _confidence_finding(rows))

    stated, happened = rows.forecasts()
    # Ranges of equal variance, so that each holds about as much evidence even for a rare event.
    edges = equal_count_edges(stated, stated * (1 - stated) * rows.sample.weight, _RANGES)
    ends = [percent(end) for end in (0, *edges, 1)]
    yield rate_check(
        happened,
        stated,
        np.searchsorted(edges, stated),
        lambda c: f"Where given {ends[c]} to {ends[c + 1]}, {came_up(rows.about)}",
    )
    if rows.labels is not None:
        yield rate_check(happened, stated, rows.labels, lambda c: f"The label {names[c]!r} came up")


def _temperature_slope(proba: Array, logs: Array, y: Array) -> tuple[Array, Array, Array]:
    """Each row's part in the slope of the log loss in the temperature: observed, expected and variance."""
    mean = np.einsum("nk,nk->n", proba, logs)
    return logs[np.arange(len(y)), y], mean, np.einsum("nk,nk->n", proba, (logs - mean[:, None]) ** 2)


def _confidence_finding(rows: Outcomes) -> str:
    """The probabilities of a rare class that are all too high also look timid, as its absences come true.

    So the classes' rates are put right first, and the confidence is judged on what is left.
    """
    sample, logs = rows.sample, np.log(rows.proba)
    weight, shares = sample.weight / sample.total_weight, sample.class_weight / sample.total_weight
    scale = 1 / np.sqrt(np.maximum(shares, weight @ rows.proba))

    def loss(offsets: Array) -> tuple[float, Array]:
        shifted = Scores.softmax((logs + offsets * scale).T)
        true = shifted.log_proba[np.arange(len(sample)), sample.y]
        return float(-weight @ true), (weight @ shifted.proba - shares) * scale

    offsets = optimize.minimize(loss, np.zeros(len(shares)), jac=True, method="L-BFGS-B", tol=1e-12).x
    proba = Scores.softmax((logs + offsets * scale).T).proba
    # The part of the log probabilities that the offsets could have matched is no evidence.
    for _ in range(5):
        centred = logs - np.einsum("nk,nk->n", proba, logs)[:, None]
        logs = logs - weight @ (proba * centred) / (weight @ proba)
    observed, expected, variance = _temperature_slope(proba, logs, sample.y)
    gap = weight @ (observed - expected)
    if abs(gap) > _CLEAR_Z * np.sqrt(weight**2 @ variance):
        return f"The probabilities are {'too timid' if gap > 0 else 'overconfident'} overall."
    predicted = weight @ rows.proba
    k = (rows.about or 0) if len(shares) == 2 else int(np.argmax(np.abs(shares - predicted) * scale))
    name = "the labels" if rows.schema.many_labels else repr(rows.schema.classes.tolist()[k])
    return f"The probabilities of {name} are too {'high' if predicted[k] > shares[k] else 'low'} overall."
