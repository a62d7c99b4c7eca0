"""The words that the figures bear out."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from smartcal.doubts import Doubt
from smartcal.inputs import SMALLEST_PROBABILITY, Array, Sample
from smartcal.metrics.arrays import effective_rows
from smartcal.report._held_out import HeldOut
from smartcal.report._words import percent

Shortfall = Literal["too few rows", "too few groups"]
Verdict = Literal["helps", "no clear gain", "check the input"] | Shortfall

MIN_ROWS, MIN_RARE_ROWS, MIN_GROUPS = 100, 10, 10
# Keeping clear of 0 moves every loss by a hair, in one direction; that is no gain.
_NEGLIGIBLE = 1e-4
_MOST_RISE = 10.0
_LISTED_SHARES = 5


def shortfall(sample: Sample, expected: Array | None = None) -> tuple[Shortfall, str] | None:
    """Why the rows allow no verdict, if they do not. Rare rows that were ``expected`` count too."""
    n_rows = effective_rows(sample.weight)
    # Weights that stand for a sample or a base rate make a class heavier, but give it no more rows.
    counts = np.bincount(sample.y, sample.weight > 0)
    n_rare = min(
        effective_rows(sample.weight[sample.y != k]) for k in (counts.argmax(), sample.class_weight.argmax())
    )
    n_rare = n_rare if expected is None else max(n_rare, n_rows * (1 - expected.max()))
    weighted = " (in effect, given their weights)" if np.ptp(sample.weight) else ""
    n_groups = np.inf if sample.groups is None else len(np.unique(sample.groups))
    needs: list[tuple[Shortfall, float, int, str]] = [
        ("too few rows", n_rows, MIN_ROWS, f"rows{weighted}"),
        ("too few rows", n_rare, MIN_RARE_ROWS, f"rows outside the commonest class{weighted}"),
        ("too few groups", n_groups, MIN_GROUPS, "groups"),
    ]
    for verdict, found, needed, what in needs:
        if found < needed - 0.5:
            return verdict, f"A verdict needs at least {needed} {what}; these data have {found:.0f}."
    return None


def doubt_explanation(doubts: Sequence[Doubt]) -> str | None:
    """The open doubts in words, if there are any."""
    found = [str(doubt) for doubt in doubts if not doubt.settled]
    return " ".join([*found, "Until then, the figures may mean nothing."]) if found else None


def gain_verdict(rows: HeldOut, table: pd.DataFrame, doubts: Sequence[Doubt]) -> tuple[Verdict, str]:
    if doubted := doubt_explanation(doubts):
        return "check the input", doubted
    if lacking := shortfall(rows.sample):
        return lacking
    loss, brier = table.loc["log_loss"], table.loc["brier"]
    before = max(loss["before"], SMALLEST_PROBABILITY)
    change, low, high = loss[["change", "change_low", "change_high"]] / before
    # Percentages mislead where a fall would pass 100%, or the loss before is next to nothing.
    unit, digits = (1.0, ".1%") if low >= -1 and high <= _MOST_RISE else (before, ".3g")

    def amount(share: float, sign: str = "") -> str:
        return f"{share * unit:{sign}{digits}}"

    opening = (
        f"On held-out rows{'' if rows.given_shares is None else ' at the stated base rate'}, calibration"
    )
    span = f"95% interval {amount(low, '+')} to {amount(high, '+')}"
    if high < -_NEGLIGIBLE and brier["change_low"] <= _NEGLIGIBLE * brier["before"]:
        fall = f"{amount(-change)} (95% interval {amount(-high)} to {amount(-low)})"
        return "helps", f"{opening} lowers the log loss by {fall}."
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
    return "no clear gain", f"{opening} {finding}. {advice}."


def population(rows: HeldOut) -> str:
    """Which rows the figures describe."""
    if rows.read.multi_label:
        return "The figures are for all labels together, each known label of each row counting once."
    shares = _in_words(rows.sample.class_weight / rows.sample.total_weight, rows.classes)
    if rows.given_shares is not None:
        return (
            f"The figures are for the stated base rate ({shares}), not for the rows as given "
            f"({_in_words(rows.given_shares, rows.classes)})."
        )
    if rows.read.schema.confidence:
        return f"The figures are for the chance that the predicted class is right ({shares})."
    advice = " If the classes' shares differ where it will be used, state them with base_rate (--base-rate)."
    return f"The figures are for rows like those given ({shares}).{advice if rows.folds.any() else ''}"


def _in_words(shares: Array, classes: Array) -> str:
    names = classes.tolist()
    listed = [1] if len(names) == 2 else np.sort(np.argsort(-shares, kind="stable")[:_LISTED_SHARES])
    more = ", ..." if len(names) > _LISTED_SHARES else ""
    return ", ".join(f"{percent(shares[k])} of class {names[k]!r}" for k in listed) + more
