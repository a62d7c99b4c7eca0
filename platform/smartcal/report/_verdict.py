"""The verdict and the advice that the figures of a gain bear out."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from smartcal.assessment import Outcomes, finds_fault
from smartcal.doubts import Doubt
from smartcal.inputs import SMALLEST_PROBABILITY, Array
from smartcal.report._held_out import HeldOut
from smartcal.stats import Figure, effective_rows

Shortfall = Literal["too few rows", "too few groups"]
Verdict = Literal["helps", "no clear gain", "check the input"] | Shortfall
Recommended = Literal["calibrated", "raw"]

MIN_ROWS, MIN_RARE_ROWS, MIN_GROUPS = 100, 10, 10
# Keeping clear of 0 moves every loss by a hair, in one direction; that is no gain.
_NEGLIGIBLE = 1e-4
_MOST_RISE = 10.0
# On real tasks large gains are common and large harms are not, so the expected change in the loss lies below
# the measured one. It stays under 0 until the measured rise reaches about this many standard errors.
_BREAK_EVEN = 1.5
# For each baseline: the subject of a finding, and what the fit made.
_NAMES = {
    "raw scores": ("calibration", "calibrated scores"),
    "base rate": ("using the ratings instead of the base rate alone", "calibrated ratings"),
    "best single score": ("combining the scores instead of using the best single score", "combined scores"),
}


def shortfall(rows: Outcomes, expected: Array | None = None) -> tuple[Shortfall, str] | None:
    """Why the rows allow no verdict, if they do not. Rare rows that were ``expected`` count too."""
    sample, design = rows.sample, rows.design
    n_rows = effective_rows(sample.weight, sample.counts)
    # Weights that stand for a sample or a base rate make a class heavier, but give it no more rows.
    commonest = np.bincount(sample.y, sample.counts).argmax(), sample.class_weight.argmax()
    n_rare = min(effective_rows(sample.weight * (sample.y != k), sample.counts) for k in commonest)
    n_rare = n_rare if expected is None else max(n_rare, n_rows * (1 - expected.max()))
    weighted = " (unequal weights make rows count for less)" if design.weighted else ""
    n_groups = np.inf if sample.groups is None else design.n_units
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
    """The doubts that point to another reading, in words, if there are any."""
    found = [str(doubt) for doubt in doubts if doubt.stops]
    return " ".join([*found, "Until then, do not rely on these figures."]) if found else None


def gain_verdict(
    rows: HeldOut, figures: dict[str, tuple[Figure, Figure]], doubts: Sequence[Doubt]
) -> tuple[Verdict, Recommended, str]:
    """``figures`` has the log loss and the Brier score: each one's value before, and its change.

    The raw scores go through the same tests as in a check, so the two cannot contradict each other. "Helps"
    needs the check to find a fault. Once it has, only a proven harm recommends the raw scores.
    """
    faulty = rows.baseline == "raw scores" and finds_fault(rows.raw)
    before = max(figures["log_loss"][0].value, SMALLEST_PROBABILITY)
    change, low, high = (end / before for end in figures["log_loss"][1])
    nothing, harms, proven = max(-low, high) <= _NEGLIGIBLE, low > _NEGLIGIBLE, high < -_NEGLIGIBLE
    seems_worse = change > _BREAK_EVEN * (high - change) / rows.raw.design.critical_value
    recommended: Recommended = "raw" if harms or (not faulty and (nothing or seems_worse)) else "calibrated"
    subject, made = _NAMES[rows.baseline]
    better = f"the {made if recommended == 'calibrated' else rows.baseline}"
    if doubted := doubt_explanation(doubts):
        return "check the input", recommended, doubted
    if lacking := shortfall(rows.raw):
        return lacking[0], recommended, f"{lacking[1]} Until you have more, the better guess is {better}."

    # Percentages mislead where a fall would pass 100%, or the loss before is next to nothing.
    unit, digits = (
        (1.0, ".1%" if high - low > 0.005 else ".2%") if low >= -1 and high <= _MOST_RISE else (before, ".3g")
    )

    def amount(share: float, sign: str = "") -> str:
        return f"{share * unit:{sign}z{digits}}"

    judged = "later rows than each fit saw" if rows.later else "held-out rows"
    opening = (
        f"On {judged}{', weighted to the stated base rate' * (rows.raw.given_shares is not None)}, {subject}"
    )
    span = f"(95% interval {amount(low, '+')} to {amount(high, '+')})"
    fall = f"lowers the log loss by {amount(-change)} (95% interval {amount(-high)} to {amount(-low)})"
    brier_before, brier_change = figures["brier"]
    if proven and brier_change.low > _NEGLIGIBLE * brier_before.value:
        finding = f"{fall} but clearly raises the Brier score"
        advice = f"Use the {made}, unless the Brier score is what counts."
    elif proven and (faulty or rows.baseline != "raw scores"):
        return "helps", recommended, f"{opening} {fall}."
    elif proven:
        finding, advice = fall, "Use the calibrated scores: they are probably better."
    elif harms:
        finding = f"clearly raises the log loss, by {amount(change)} {span}"
        advice = f"Use the {rows.baseline} and not this calibrator{', and try fitting another' * faulty}."
    elif nothing:
        finding = "changes next to nothing"
        advice = (
            "Correcting them needs more rows, or another calibrator."
            if faulty
            else f"You can keep using the {rows.baseline}."
        )
    else:
        finding = f"changes the log loss by {amount(change, '+')} {span}"
        advice = f"Use {better}: that is probably better, though not proven."
        if recommended == "calibrated" and change >= 0:
            advice = f"The rows cannot tell the {made} from the {rows.baseline}."
        if recommended == "calibrated" and change >= 0 and rows.baseline == "raw scores":
            advice = (
                "Use the calibrated scores: a rise this small may be chance, and on real tasks with such a "
                "result, calibrating has gained more than it has lost."
            )
    if rows.baseline != "raw scores":
        return "no clear gain", recommended, f"{opening} {finding}. {advice}"
    check = f"of these {rows.raw.n_rows:,} rows finds {'real' if faulty else 'no'} miscalibration"
    return "no clear gain", recommended, f"{opening} {finding}. A check {check} in the raw scores. {advice}"
