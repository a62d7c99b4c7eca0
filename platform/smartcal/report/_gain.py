"""What calibration gains on held-out rows: estimates, intervals and a verdict."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from smartcal.inputs import Array, Sample, check_integer, read_seed
from smartcal.report._bootstrap import (
    Bootstrap,
    Estimate,
    auc_by_row,
    ece_given,
    ece_if_calibrated,
    ece_terms,
)
from smartcal.report._held_out import (
    ROW_LOSSES,
    HeldOut,
    effective_rows,
    predict_new_rows,
    predict_out_of_fold,
)

Verdict = Literal["helps", "no clear gain", "too few rows"]

MIN_ROWS, MIN_RARE_ROWS, MIN_GROUPS = 100, 10, 10
# Keeping clear of 0 moves every loss by a hair, in one direction; that is no gain.
_NEGLIGIBLE = 1e-4
_MOST_RISE = 10.0


@dataclass(frozen=True, eq=False)
class Gain:
    """Metrics before and after calibration, on rows that took no part in fitting or selection.

    ``table`` has a row for each metric. Its columns are ``before``, ``after`` and ``change``, each with
    the ``_low`` and ``_high`` end of a 95% interval, and ``if_calibrated``: the ECE that a perfectly
    calibrated model would show on this many rows.
    """

    verdict: Verdict
    explanation: str
    table: pd.DataFrame
    _rows: HeldOut = field(repr=False)

    @property
    def coverage(self) -> float | None:
        """The share of prediction sets that held the true label, if the calibrator makes sets."""
        sets, sample = self._rows.sets, self._rows.sample
        return (
            None
            if sets is None
            else float(np.average(sets[np.arange(len(sets)), sample.y], weights=sample.weight))
        )

    @property
    def set_size(self) -> float | None:
        """The mean number of labels in a prediction set."""
        sets, sample = self._rows.sets, self._rows.sample
        return None if sets is None else float(np.average(sets.sum(axis=1), weights=sample.weight))

    def __str__(self) -> str:
        return f"{self.verdict.capitalize()}. {self.explanation}"


def estimate_gain(
    calibrator: Any,
    scores: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    folds: int = 5,
    random_state: Any = 0,
    on_fold: Callable[[int, int], None] | None = None,
) -> Gain:
    """The gain by nested cross-validation, for when all the labelled rows go into the fit.

    ``calibrator`` is a `SmartCal`, a single calibrator or a `ConformalClassifier`, and is left as it is:
    a copy is fitted for each fold. ``on_fold(done, total)`` is called after each.
    """
    check_integer("folds", folds, 2, 100)
    seed = read_seed(random_state)
    return _gain(
        predict_out_of_fold(calibrator, scores, y, sample_weight, groups, folds, seed, on_fold), seed
    )


def measure_gain(
    calibrator: Any,
    scores: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    random_state: Any = 0,
) -> Gain:
    """The gain of a fitted or loaded calibrator on labelled rows that it has never seen."""
    return _gain(predict_new_rows(calibrator, scores, y, sample_weight, groups), read_seed(random_state))


def shortfall(sample: Sample, expected: Array | None = None) -> str | None:
    """Why the rows are too few for a verdict, if they are. Rare rows that were ``expected`` count too."""
    n_rows = effective_rows(sample.weight)
    n_rare = effective_rows(sample.weight[sample.y != sample.class_weight.argmax()])
    n_rare = n_rare if expected is None else max(n_rare, n_rows * (1 - expected.max()))
    weighted = " (in effect, given their weights)" if np.ptp(sample.weight) else ""
    needs = [
        (n_rows, MIN_ROWS, f"rows{weighted}"),
        (n_rare, MIN_RARE_ROWS, f"rows outside the commonest class{weighted}"),
        (np.inf if sample.groups is None else len(np.unique(sample.groups)), MIN_GROUPS, "groups"),
    ]
    for found, needed, what in needs:
        if found < needed - 0.5:
            return f"A verdict needs at least {needed} {what}; these data have {found:.0f}."
    return None


def _gain(rows: HeldOut, seed: int) -> Gain:
    rng = np.random.default_rng(seed)
    # A few changed decisions may have been missed altogether: the rule of three, as a spread.
    spread = {**rows.fit_spread, "accuracy": 1.5 / effective_rows(rows.sample.weight)}
    records: dict[str, dict[str, float]] = {}
    for name, before, after in _estimates(rows, Bootstrap(rows.sample, rng)):
        after = after.blurred(spread.get(name, 0.0), rng)
        record = records[name] = {}
        most = np.inf if name in ROW_LOSSES else 1.0
        for column, estimate in (("before", before), ("after", after), ("change", after - before)):
            low, high = np.clip(estimate.interval(), -most if column == "change" else 0, most)
            record |= {column: estimate.value, f"{column}_low": low, f"{column}_high": high}
        if name.endswith("ece"):
            raw, weight = rows.sample.scores.proba, rows.sample.weight
            record["if_calibrated"] = ece_if_calibrated(name, rows.calibrated, weight, rng)
            # Noise hides a change of ECE near 0. If a side may be perfect, cover the change that implies.
            if not record["before_low"]:
                record["change_high"] = max(
                    record["change_high"], ece_given(name, rows.calibrated, raw, weight)
                )
            if not record["after_low"]:
                record["change_low"] = min(
                    record["change_low"], -ece_given(name, raw, rows.calibrated, weight)
                )
    table = pd.DataFrame(list(records.values()), index=pd.Index(list(records), name="metric"))
    return Gain(*_verdict(rows, table), table, rows)


def _estimates(rows: HeldOut, bootstrap: Bootstrap) -> Iterator[tuple[str, Estimate, Estimate]]:
    sample, y = rows.sample, rows.sample.y
    raw, calibrated = sample.scores.proba, rows.calibrated
    for name, row_loss in ROW_LOSSES.items():
        yield name, bootstrap.mean(row_loss(y, raw)), bootstrap.mean(row_loss(y, calibrated))
    for name in ("ece",) if sample.n_classes == 2 else ("confidence_ece", "ece"):
        before, after = (bootstrap.binned_error(*ece_terms(name, y, proba)) for proba in (raw, calibrated))
        yield name, before, after
    yield "accuracy", bootstrap.mean(raw.argmax(axis=1) == y), bootstrap.mean(calibrated.argmax(axis=1) == y)
    raw_auc, calibrated_auc = (auc_by_row(sample, proba, rows.folds) for proba in (raw, calibrated))
    if raw_auc is not None and calibrated_auc is not None:
        yield "auc", bootstrap.mean(raw_auc), bootstrap.mean(calibrated_auc)


def _verdict(rows: HeldOut, table: pd.DataFrame) -> tuple[Verdict, str]:
    if reason := shortfall(rows.sample):
        return "too few rows", reason
    loss, brier = table.loc["log_loss"], table.loc["brier"]
    before = max(loss["before"], 1e-15)
    change, low, high = loss[["change", "change_low", "change_high"]] / before
    # Percentages mislead where a fall would pass 100%, or the loss before is next to nothing.
    unit, digits = (1.0, ".1%") if low >= -1 and high <= _MOST_RISE else (before, ".3g")

    def amount(share: float, sign: str = "") -> str:
        return f"{share * unit:{sign}{digits}}"

    span = f"95% interval {amount(low, '+')} to {amount(high, '+')}"
    if high < -_NEGLIGIBLE and brier["change_low"] <= _NEGLIGIBLE * brier["before"]:
        fall = f"{amount(-change)} (95% interval {amount(-high)} to {amount(-low)})"
        return "helps", f"On held-out rows, calibration lowers the log loss by {fall}."
    if high < -_NEGLIGIBLE:
        finding = f"lowers the log loss by {amount(-change)} but clearly raises the Brier score"
    elif low > _NEGLIGIBLE:
        finding = f"clearly raises the log loss, by {amount(change)} ({span})"
    elif max(-low, high) <= _NEGLIGIBLE:
        finding = "changes next to nothing"
    else:
        finding = f"changes the log loss by {amount(change, '+')} ({span}), which may be chance"
    advice = (
        "Leave the scores as they are" if rows.folds.any() else "There is no case for using this calibrator"
    )
    return "no clear gain", f"On held-out rows, calibration {finding}. {advice}."
