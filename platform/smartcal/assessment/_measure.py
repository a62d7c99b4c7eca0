"""Everything that is measured on some rows, and the name of each figure."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from smartcal.assessment._curve import Curve, rarer_outcomes
from smartcal.assessment._event import Event
from smartcal.assessment._gap_figures import gap_figures
from smartcal.assessment._means import Means
from smartcal.assessment._net_benefit import net_benefit
from smartcal.assessment._outcomes import Outcomes, as_ratings
from smartcal.assessment._row_figures import row_figures, slope_critical_value
from smartcal.assessment._significance import p_value, p_value_of_ranking
from smartcal.inputs import SMALLEST_PROBABILITY, Array
from smartcal.stats import Figure

#: The title and the meaning of each row of `Assessment.table`.
FIGURES = {
    "slope": ("Slope", "1 is ideal. Below 1 the probabilities are too extreme; above 1, too timid"),
    "intercept": ("Intercept", "0 is ideal. Below 0 the probabilities are too high; above 0, too low"),
    "observed_over_expected": (
        "Observed / expected",
        "1 is ideal. The events, divided by the number predicted",
    ),
    "ici": ("ICI", "The mean gap between probability and frequency"),
    "e90": ("E90", "Nine rows in ten have a smaller gap"),
    "smooth_ece": ("Smooth ECE", "The mean gap, with another way of smoothing"),
    "auc": ("AUC", "How well the scores rank the rows: 0.5 is chance, 1 is perfect"),
    "brier": ("Brier score", "The mean squared error; lower is better"),
    "miscalibration": (
        "Miscalibration",
        "The part of the Brier score that a perfect calibrator would remove",
    ),
    "discrimination": ("Discrimination", "How much the ranking lowers the Brier score; higher is better"),
    "uncertainty": ("Uncertainty", "The Brier score of always predicting the overall rate"),
    "log_loss": ("Log loss", "The mean of −log of the true class's probability; lower is better"),
}
_OF_RATINGS = ("auc", "top_class_auc", "discrimination", "uncertainty")
_TITLES = {name: title for name, (title, _) in FIGURES.items()} | {"ece": "ECE", "accuracy": "Accuracy"}
_OF_ALL_CLASSES = {
    "log_loss": "Log loss",
    "accuracy": "Accuracy",
    "brier": "Brier score, summed over the classes",
    "auc": "AUC, mean over the classes",
    "ece": "ECE, mean over the classes",
    "confidence_ece": "Top-class ECE",
}


def title_of(name: str, top_class: bool) -> str:
    """What a figure is called, where the figures of an event are about the ``top_class`` or not."""
    if not top_class or name in _OF_ALL_CLASSES:
        return (_OF_ALL_CLASSES if top_class else _TITLES)[name]
    title = _TITLES[name.removeprefix("top_class_")]
    is_name = title.startswith(("ICI", "E90", "AUC", "Brier"))
    return f"Top-class {title if is_name else title[0].lower() + title[1:]}"


@dataclass(frozen=True, eq=False)
class MainFigures:
    """What pooling needs of a site. It costs far less than `Measures`, since it needs no curve."""

    figures: dict[str, Figure]
    expected: float | None
    #: See `rarer_outcomes`.
    evidence: float
    confidence: float
    effective_units: float
    #: The standard errors of the event's slope, observed over expected and AUC. NaN where there is none.
    errors: dict[str, float]

    @staticmethod
    def of_event(event: Event) -> "MainFigures":
        means = Means.of_event(event)
        figures = means.figures() | row_figures(event)
        return MainFigures(
            figures,
            float(event.share @ event.p),
            rarer_outcomes(event),
            event.confidence,
            event.effective_units,
            _errors(event, figures, means),
        )

    def key_of(self, name: str) -> str:
        """What ``figures`` calls the event's own figure of this name."""
        return f"top_class_{name}" if f"top_class_{name}" in self.figures else name


@dataclass(frozen=True, eq=False)
class Measures(MainFigures):
    curve: dict[str, Array]
    decision_curve: dict[str, Array]
    p_value: float
    n_rows: int
    n_events: int
    n_groups: int | None
    weighted: bool
    observed: float
    #: The forecasts: one a row, or one for each label of a row.
    n_forecasts: int
    #: The rows with a forecast of 0 or 1, and those of them in which it failed.
    n_certain: int
    n_certain_wrong: int
    #: For ratings, the name of their axis. Their curve has a ``rating`` in place of what was predicted.
    rated: str = ""

    @classmethod
    def of(cls, outcomes: Outcomes, seed: int, *, against_rest: bool = False) -> "Measures":
        """With ``against_rest`` the log loss too is that of the class of interest, and not of all."""
        event = Event.of(outcomes)
        curve, certain = Curve.of(event), ~np.isfinite(event.logit)
        main = MainFigures.of_event(event)
        found = main.figures | gap_figures(curve, seed)
        figures = {name: found[name] for name in FIGURES}
        if outcomes.sample.n_classes > 2 and not against_rest:
            whole = Means.of(outcomes).figures()
            if outcomes.about is None:
                prefixed = {"auc": "top_class_auc", "brier": "top_class_brier"}
                figures = {prefixed.get(name, name): figure for name, figure in figures.items()}
            figures |= whole
        measures = cls(
            **vars(replace(main, figures=figures)),
            curve=curve.points(),
            decision_curve=net_benefit(event),
            p_value=p_value(curve),
            n_rows=outcomes.n_rows,
            n_events=event.rows_with(event.y),
            n_groups=event.n_units if outcomes.grouped else None,
            weighted=event.weighted,
            observed=event.rate,
            n_forecasts=event.n_rows,
            n_certain=event.rows_with(certain),
            n_certain_wrong=event.rows_with(certain & ((event.logit > 0) != event.y)),
        )
        return measures if outcomes.claims_chances else measures._of_ratings(outcomes, event)

    def _of_ratings(self, outcomes: Outcomes, event: Event) -> "Measures":
        """Only what does not take the scores for probabilities."""
        curve = dict(self.curve)
        logits = logit(curve.pop("predicted").clip(SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY))
        ratings, axis = as_ratings(outcomes.schema, logits, outcomes.about)
        return replace(
            self,
            figures={name: figure for name, figure in self.figures.items() if name in _OF_RATINGS},
            curve={"rating": ratings, **curve},
            decision_curve={name: values[:0] for name, values in self.decision_curve.items()},
            p_value=p_value_of_ranking(event),
            expected=None,
            n_certain=0,
            rated=axis,
        )

    @property
    def shown_decision_curve(self) -> dict[str, Array]:
        """At the thresholds that may leave a report."""
        shown = self.decision_curve["shown"]
        return {name: values[shown] for name, values in self.decision_curve.items() if name != "shown"}


def _errors(event: Event, figures: dict[str, Figure], means: Means) -> dict[str, float]:
    slope, ratio = figures["slope"], figures["observed_over_expected"]
    of_log = np.log(ratio.high / ratio.value) / event.critical_value if ratio.value else np.nan
    return {
        "slope": (slope.high - slope.value) / slope_critical_value(event),
        "observed_over_expected": float(ratio.value * of_log),
        "auc": means.error("auc"),
    }
