"""The verdict on a log and on each of its periods, from what the tests of drift found."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import logit

from smartcal.assessment import Outcomes
from smartcal.display import FEWEST_SHOWN, percent, percents, printable, quoted
from smartcal.report._claims import label_departures
from smartcal.report._live import observed_rate, period_figures
from smartcal.report._log import Departure, Log
from smartcal.report._score_shift import Baseline, Placed
from smartcal.report._verdict import Shortfall, shortfall

DriftVerdict = (
    Literal["drifted", "scores have moved", "no sign of drift", "cannot tell", "check the input"] | Shortfall
)
Cause = Literal["change", "small fit"]

_PERIOD_FIGURES = [
    *("predicted", "observed", "observed_low", "observed_high", "log_loss", "accuracy", "auc"),
    *("expected_log_loss", "expected_accuracy", "expected_auc", "psi", "psi_by_chance", "outside_range"),
]
# Standard errors that chance seldom reaches, even in one of a hundred segments; and log-odds that matter.
_SEGMENT_ERRORS, _SEGMENT_GAP = 4.0, 0.3
# Rows that leave open a gap of these log-odds, half as many events again, do not show that all is well.
_LARGE_GAP = 0.4
# A gap within this many standard errors of the fit is more likely that fit's own error.
_FIT_ERRORS = 2.5
_ONLY_LABELS = "Only labels can confirm that the probabilities are still right"
_LATE = (
    "The labelled rows disagree with the probabilities, but the missing labels could explain that: the rows "
    "with labels have different scores from those without. Wait for the missing labels, or blank the labels "
    "of all rows that are too recent for every outcome to be known."
)
_ADVICE = {
    "change": "The data have probably changed since the fit. Fit again on recent rows.",
    "small fit": "The calibrator was fitted on too few rows to be more exact, so it was probably off from "
    "the start. Fit again with more rows: the earlier ones and these together.",
    None: "Fit again on recent rows.",
}
_SEGMENT_ADVICE = (
    "The calibrator has no correction for segments, so a segment may have been off from the start. Fit again "
    "on recent rows, and give the fit these segments."
)


@dataclass(frozen=True, eq=False)
class Watch:
    """All that the tests find in a log. The periods only say where: no alarm depends on how they are cut."""

    log: Log
    placed: Placed | None
    #: The periods' names.
    names: list[str]
    gaps: list[Departure]
    #: One is ``excused`` if the labels of its periods show that the moved scores are still calibrated.
    moves: list[Departure]

    @classmethod
    def of(cls, log: Log, timeline: Log, baseline: Baseline | None, names: list[str]) -> "Watch":
        """``timeline`` has the same rows, in finer steps of time."""
        fitted_rows = None if baseline is None else baseline.rows
        gaps = label_departures(timeline, fitted_rows) if log.labelled.any() else []
        if baseline is None:
            return cls(log, None, names, gaps, [])
        placed = Placed.of(log, baseline)
        found = (placed if timeline is log else Placed.of(timeline, baseline)).departures()
        moves = [m._replace(excused=placed.vouched(np.isin(log.period, m.periods))) for m in found]
        return cls(log, placed, names, gaps, moves)

    @property
    def _segment_never_fitted(self) -> bool:
        """Whether the clearest gap is a segment's, has been there throughout, and was never corrected."""
        lead = next((gap for gap in self.gaps if not gap.excused), None)
        if lead is None or lead.kind != "segment" or lead.began_later:
            return False
        return self.log.calibration.schema.segmentation is None

    @property
    def cause(self) -> Cause | None:
        if self._segment_never_fitted:
            return None
        lead = next((gap for gap in self.gaps if not gap.excused and gap.fit_errors is not None), None)
        if any(gap.began_later for gap in ([lead] if lead else self.gaps) if not gap.excused):
            return "change"
        return lead and ("change" if (lead.fit_errors or 0) > _FIT_ERRORS else "small fit")

    def verdict(self, part: Log, promises: pd.DataFrame | None) -> tuple[DriftVerdict, str, list[Departure]]:
        """On the log or one of its periods: the verdict, why where it is no alarm, and what bears it out."""
        gaps, moves = (
            [d for d in found if np.isin(d.periods, part.period).any()] for found in (self.gaps, self.moves)
        )
        if proven := [gap for gap in gaps if not gap.excused]:
            return "drifted", "", proven
        few_scores = shortfall(part.rows.raw, expected=np.zeros(1))
        vouched = part is not self.log and not part.lack and part.labelled.all()
        if moves := [move for move in moves if not (move.excused or vouched)]:
            return "scores have moved", "", moves
        if gaps:
            return "cannot tell", _LATE, gaps
        if part.lack is None:
            return *_without_findings(part, promises), []
        if lack := part.lack if part.labelled.all() else few_scores:
            return *lack, []
        if self.placed is None:
            return (
                "cannot tell",
                "There are no labels, and no summary of the fitted scores to compare with.",
                [],
            )
        return "no sign of drift", f"The scores are distributed as they were at the fit. {_ONLY_LABELS}.", []

    def explanation(self, verdict: str, departures: list[Departure]) -> str:
        hit, when = np.unique(np.concatenate([each.periods for each in departures])), ""
        if len(self.names) > 1:
            first, last = (printable(self.names[k]) for k in hit[[0, -1]])
            when = (
                f" in {len(hit)} of {len(self.names)} periods, first in {first}"
                if len(hit) > 1
                else f" in {first}"
            )
            judged = self.log.known if verdict == "drifted" else self.log
            when += f" and last in {last}" * bool(len(hit) > 1 and hit[-1] < judged.period.max())
        if verdict == "scores have moved":
            advice = f"{_ONLY_LABELS}, so label a random sample of recent rows."
            return f"The scores differ from those that the calibrator was fitted on{when}. {advice}"
        if all(each.kind == "promise" for each in departures):
            return f"A promise made at the fit was not kept{when}. {_ADVICE[self.cause]}"
        advice = _SEGMENT_ADVICE if self._segment_never_fitted else _ADVICE[self.cause]
        return f"The calibrated probabilities did not match the labels{when}. {advice}"

    def dated(self, departure: Departure) -> str:
        if len(self.names) < 2:
            return departure.text
        when = " to ".join(dict.fromkeys(printable(self.names[k]) for k in departure.periods[[0, -1]]))
        return f"{when}: {departure.text}"

    def period_table(self, promises: pd.DataFrame | None) -> pd.DataFrame:
        rows = []
        for number in np.unique(self.log.period):
            part = self.log.take(inside := self.log.period == number)
            verdict, _, found = self.verdict(part, None)
            row = {"period": self.names[number], "rows": part.outcomes.n_rows, "verdict": verdict}
            row["labelled"] = part.outcomes.rows_in(part.labelled)
            row["by_labels"], row["finding"] = (
                not part.lack or verdict == "drifted",
                found[0].text if found else "",
            )
            if part.outcomes.n_rows >= FEWEST_SHOWN:
                row |= period_figures(part) | (self.placed.figures(inside) if self.placed else {})
            rows.append(row)
        figures = [*_PERIOD_FIGURES, *([] if promises is None else promises["figure"])]
        columns = ["period", "rows", "labelled", "verdict", "by_labels", *figures, "finding"]
        return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(figures, float))


def short_of_promise(promises: pd.DataFrame | None) -> list[str]:
    """Where a rule's whole interval misses its promise. That is no alarm, as it allows for one look only."""
    return [
        f"The rule's {row.figure} is {percent(row.live, 3)}, against a promised {100 * row.promised:.6g}%."
        for row in ([] if promises is None else promises.query("figure != 'coverage'").itertuples())
        if (row.low > row.promised if row.figure == "error" else row.high < row.promised)
    ]


def _segments_far_off(rows: Outcomes) -> list[str]:
    """Where a segment's gap is beyond chance at this one look, and large enough to matter."""
    found, (p, happened), weight = [], rows.forecasts(), rows.design.share
    spread = weight * p * (1 - p)
    for column, names, cells in rows.levels():
        gaps, information, variances = (
            np.bincount(cells + 1, values, len(names) + 1)[1:]
            for values in (weight * (happened - p), spread, spread * rows.design.row_share)
        )
        least = np.maximum(_SEGMENT_ERRORS * np.sqrt(variances), _SEGMENT_GAP * information)
        for level in np.flatnonzero(np.abs(gaps) > least):
            if not names[level]:
                continue
            predicted, (observed, low, high) = observed_rate(rows.take(np.flatnonzero(cells == level)))
            if not low <= predicted <= high:
                found.append(
                    f"In {printable(column)} {quoted(names[level])} the rate is {percent(observed, 3)}, "
                    f"against a predicted {percent(predicted, 3)}."
                )
    return found


def _without_findings(log: Log, promises: pd.DataFrame | None) -> tuple[DriftVerdict, str]:
    """No test has failed, which clears the probabilities only as far as the labels pin them down."""
    predicted, (observed, low, high) = observed_rate(log.known.outcomes)
    least, most, seen, said = percents(low, high, observed, predicted)
    rates = (
        f"{'These' if log.labelled.all() else 'The labelled'} rows show a rate of {seen} "
        f"(95% interval {least} to {most}) against a predicted {said}"
    )
    if np.abs(logit([low, high]) - logit(np.clip(predicted, 1e-12, 1 - 1e-12))).max() > _LARGE_GAP:
        return (
            "cannot tell",
            f"{rates}. No gap is proven, but more labels are needed to rule out a large one.",
        )
    if short := short_of_promise(promises) or _segments_far_off(log.known.outcomes):
        return "cannot tell", f"{short[0]} That is not yet enough for an alarm. Check again with more labels."
    return "no sign of drift", f"{rates}. No test found a gap large enough to matter."
