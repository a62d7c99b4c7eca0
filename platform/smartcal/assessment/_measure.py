"""Everything that is measured on one event."""

from dataclasses import dataclass

import numpy as np

from smartcal.assessment._curve import Cells, Curve, rarer_outcomes
from smartcal.assessment._event import Event, Figure
from smartcal.assessment._gap_figures import gap_figures
from smartcal.assessment._net_benefit import net_benefit
from smartcal.assessment._row_figures import row_figures
from smartcal.assessment._significance import p_value
from smartcal.inputs import Array

#: The title and the meaning of each row of `Assessment.table`.
FIGURES = {
    "slope": ("Slope", "1 is ideal. Below 1 the probabilities are too extreme; above, too timid"),
    "intercept": ("Intercept", "0 is ideal. Below 0 they are too high on the whole; above, too low"),
    "observed_over_expected": ("Observed / expected", "1 is ideal. Events that came, over those forecast"),
    "ici": ("ICI", "The mean gap between probability and frequency"),
    "e90": ("E90", "Nine rows in ten have a smaller gap"),
    "smooth_ece": ("Smooth ECE", "The mean gap, by a kernel that sets its own width"),
    "auc": ("AUC", "How well the scores rank the rows: 0.5 is chance, 1 is perfect"),
    "brier": ("Brier score", "Mean squared error: miscalibration - discrimination + uncertainty"),
    "miscalibration": ("Miscalibration", "The part that a perfect calibrator would remove"),
    "discrimination": ("Discrimination", "What telling the rows apart earns; higher is better"),
    "uncertainty": ("Uncertainty", "The Brier score of always forecasting the overall rate"),
    "log_loss": ("Log loss", "The mean surprise at the outcome; lower is better"),
}


@dataclass(frozen=True, eq=False)
class Measures:
    figures: dict[str, Figure]
    curve: dict[str, Array]
    decision_curve: dict[str, Array]
    p_value: float
    n_rows: int
    n_events: int
    n_groups: int | None
    weighted: bool
    observed: float
    expected: float
    #: See `rarer_outcomes`.
    evidence: float
    #: The rows with a forecast of 0 or 1, and those of them in which it failed.
    n_certain: int
    n_certain_wrong: int

    @classmethod
    def of(cls, event: Event, seed: int) -> "Measures":
        cells, evidence = Cells.of(event), rarer_outcomes(event)
        curve = Curve.fit(event, cells, cells.spline(evidence))
        figures, (low, high) = {**row_figures(event), **gap_figures(curve, seed)}, curve.band()
        certain = ~np.isfinite(event.logit)
        return cls(
            figures={name: figures[name] for name in FIGURES},
            curve={
                "predicted": cells.p,
                "observed": curve.observed,
                "low": low,
                "high": high,
                "share": cells.share,
                "frequency": cells.y,
            },
            decision_curve=net_benefit(event),
            p_value=p_value(curve),
            n_rows=len(event),
            n_events=int(event.y.sum()),
            n_groups=None if event.groups is None else event.n_units,
            weighted=event.weighted,
            observed=event.rate,
            expected=float(event.share @ event.p),
            evidence=evidence,
            n_certain=int(certain.sum()),
            n_certain_wrong=int(np.count_nonzero((event.logit[certain] > 0) != event.y[certain])),
        )
