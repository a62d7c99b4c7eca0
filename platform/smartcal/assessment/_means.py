"""The figures that are a mean over the rows, so that two models' values pair up: losses, accuracy and AUC."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import betaincinv, expit, logit, stdtrit

from smartcal.assessment._chances import Chances
from smartcal.assessment._event import Event
from smartcal.assessment._outcomes import Outcomes
from smartcal.inputs import LOG_FLOOR, TINY, Array
from smartcal.metrics.arrays import row_brier, row_log_loss
from smartcal.stats import UNDEFINED, Design, Figure, auc_by_row, effective_rows

_LARGEST_LOSS = {"log_loss": -LOG_FLOOR, "brier": 2.0}
# The interval of an AUC allows for this many more rows of the rarer class, ranked at random.
_PSEUDO_COUNT = 0.5


def losses_by_row(outcomes: Outcomes) -> dict[str, Array]:
    """The log loss over all classes. The Brier score of the class of interest, or summed over all."""
    y, proba, k = outcomes.sample.y, outcomes.proba, outcomes.about
    brier = row_brier(y, proba) if k is None else (proba[:, k] - (y == k)) ** 2
    return {"log_loss": row_log_loss(y, proba), "brier": brier}


def ranking_by_row(outcomes: Outcomes) -> Array:
    """For the AUC of the class of interest, or the mean over all classes against the rest. NaN if none."""
    sample, share = outcomes.sample, outcomes.design.share
    present = np.flatnonzero(sample.class_weight)
    classes = [k for k in present if outcomes.about in (None, k) and len(present) > 1]
    if not classes:
        return np.full(len(sample), np.nan)
    logs = sample.scores.log_proba
    # The logit of two classes tells rows apart also where their probabilities round to 1.
    scores = (logs[:, k] - logs[:, 1 - k] if sample.n_classes == 2 else logs[:, k] for k in classes)
    each = (auc_by_row(own, sample.y == k, share) for k, own in zip(classes, scores, strict=True))
    return sum(each, np.zeros(len(sample))) / len(classes)


@dataclass(frozen=True, eq=False)
class Means:
    """Row values by figure. Their weighted mean is the figure, and varies as the figure does."""

    design: Design
    by_row: dict[str, Array]
    #: Whether each entry is an event. With many classes, whether it is outside the commonest.
    happened: Array
    chances: Chances

    @classmethod
    def of(cls, outcomes: Outcomes) -> "Means":
        design, proba, about = outcomes.design, outcomes.proba, outcomes.about
        y = outcomes.sample.y if about is None else 1 * (outcomes.sample.y == about)
        commonest = np.bincount(y, design.counts).argmax()
        rare, chances = y != commonest, Chances(design, proba, outcomes.sample.y, about)
        if outcomes.sample.n_classes == 2 and about is not None:
            chances = Chances(design, proba[:, 1 - about if commonest else about], 1 * rare)
        return cls(design, {**losses_by_row(outcomes), "auc": ranking_by_row(outcomes)}, rare, chances)

    @classmethod
    def of_event(cls, event: Event) -> "Means":
        """As if the event and its absence were the only two classes."""
        happened = event.y > 0
        varies = 0 < event.rows_with(event.y) < event.n_rows
        surprise = np.logaddexp(0, np.where(happened, -event.logit, event.logit))
        by_row = {
            "log_loss": np.minimum(surprise, -LOG_FLOOR),
            "brier": (event.p - event.y) ** 2,
            "auc": auc_by_row(event.level, happened, event.share) if varies else np.full(len(event), np.nan),
        }
        return cls(event, by_row, happened, Chances(event, event.p, 1 * happened))

    @cached_property
    def n_pairs(self) -> int:
        """How many pairs of an event and a non-event are sure to be independent of each other."""
        return max(int(self.design.units_by(1 * self.happened).min()), 1)

    def figure(self, name: str, other_error: float = 0.0) -> Figure:
        values, other_error = self.by_row[name], float(np.hypot(other_error, self.chances.unseen_error(name)))
        if name == "accuracy":
            return self.design.proportion(values, other_error)
        mean = float(self.design.share @ values)
        if np.isnan(mean):
            return UNDEFINED
        margin = self.design.margin(values - mean, other_error)
        if name == "auc":
            return self._auc(float(np.clip(mean, 0, 1)), margin)
        # Losses are skewed, so the interval is symmetric on the log scale.
        factor = float(np.exp(min(margin / mean, -LOG_FLOOR))) if mean else 1.0
        return Figure(mean, mean / factor, max(min(mean * factor, _LARGEST_LOSS[name]), mean))

    def error(self, name: str) -> float:
        """The standard error of a figure."""
        seen = self.design.error(self.by_row[name] - self.design.share @ self.by_row[name])
        return float(np.hypot(seen, self.chances.unseen_error(name)))

    def figures(self) -> dict[str, Figure]:
        return {name: self.figure(name) for name in self.by_row}

    def change_from(self, before: "Means", name: str, other_error: float = 0.0) -> Figure:
        """The paired difference from another model on the same rows."""
        change = self.by_row[name] - before.by_row[name]
        unseen = self.chances.unseen_error(name, before.chances) if change.any() else 0.0
        return self.design.mean(change, float(np.hypot(other_error, unseen)))

    def _auc(self, auc: float, margin: float) -> Figure:
        if np.isclose(auc, round(auc), rtol=0, atol=1e-12):
            # Each of the independent pairs came out the same way.
            bound = ((1 - self.design.confidence) / 2) ** (1 / self.n_pairs)
            return Figure(1.0, bound, 1.0) if round(auc) else Figure(0.0, 0.0, 1 - bound)
        # The spread is seen mostly in the rows of the rarer class, which may be few.
        freedom = max(self.n_pairs - 1, 1)
        few = stdtrit(freedom, (1 + self.design.confidence) / 2) * np.sqrt(1 + 1 / freedom)
        error = margin / self.design.critical_value
        margin *= max(few / self.design.critical_value, 1)
        _, low, high = Figure.around(logit(auc), margin / (auc * (1 - auc)))
        least, most = float(expit(low)), float(expit(high))
        if auc > 0.5:
            least = min(least, self._least_auc(auc, error))
        elif auc < 0.5:
            most = max(most, 1 - self._least_auc(1 - auc, error))
        return Figure(auc, min(least, auc), max(most, auc))

    def _least_auc(self, auc: float, error: float) -> float:
        """A lower limit that holds also if the few events happen to include none with a low score.

        A high AUC falls short of 1 mostly through such events. Without them it is too high and its standard
        error too small. The limit is a quantile of the beta distribution with the corrected moments.
        """
        n_pairs = self._effective_pairs()
        total = n_pairs + _PSEUDO_COUNT
        mean = (n_pairs * auc + _PSEUDO_COUNT / 2) / total
        variance = error**2 + _PSEUDO_COUNT * ((auc - 0.5) ** 2 + 1 / 12) / total**2
        size = max(mean * (1 - mean) / variance - 1, 1)
        return float(betaincinv(size * mean, size * (1 - mean), (1 - self.design.confidence) / 2))

    def _effective_pairs(self) -> float:
        """`n_pairs`, or more if the rows show that a group tells more than one of its rows would."""
        design = self.design
        if design.groups is None:
            return self.n_pairs
        influence = self.by_row["auc"] - design.share @ self.by_row["auc"]
        effect = design.error(influence) / max(replace(design, groups=None).error(influence), TINY)
        n_rare = np.bincount(self.happened, design.row_counts).min()
        # If a few rows make up the variance, they cannot show how alike a group's rows are.
        telling = effective_rows(design.share * design.row_share * influence**2, design.counts)
        return max(self.n_pairs, float(min(n_rare / max(effect**2, 1), telling)))
