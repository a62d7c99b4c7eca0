"""The calibrator that fits one map under a learned prior."""

import numpy as np
from scipy.special import expit, logit, softmax

from smartcal import maps
from smartcal.calibrators._base import Calibrator
from smartcal.calibrators._prior import Network, PastMaps
from smartcal.calibrators.learned import classes, curve
from smartcal.calibrators.learned._shipped import shipped_prior
from smartcal.calibrators.solver import FitContext
from smartcal.inputs import Array

# With more rows than this, a task's own labels outweigh any past map.
_MOST_ROWS_FOR_PAST = 5_000
_LEAST_PAST_WEIGHT = 0.01
_MOST_CLASSES = 100


class Learned(Calibrator):
    """One Bayesian fit, under a prior that a network predicts from the task's meta-features.

    Notes
    -----
    With two classes it is fitted on a histogram of 72 logits, so its cost hardly grows with the rows. The
    network reads 50 meta-features. The terms are the logit, its asinh, the probability, the standardised
    logit, the logit of the rank, log(p + e) and log(1 - p + e) at three values of e, marks for exactly 0
    and 1, and eight bumps along the rank. The fitted log-odds are shrunk by their Laplace variance.

    With 3 to 100 classes the network reads 35 meta-features. The shared terms are those of ``link``, and
    three for each class that need no labels: the log of its mean score, its mean log score, and how often it
    has the top score. A bias and a slope for each class follow. With up to 400 rows and 40 classes, a
    correction like that of ``kernel`` comes last, on 48 centres. A learned factor then scales the logits.

    Both end by mixing in learned shares of the raw scores and of the uniform distribution. The raw share may
    move no class's predicted total by more than a standard error, or it would inflate a rare event.

    Corrections by segment start from the blend, and so from this prior. A past map's evidence is its
    likelihood on the new labels. The own fit's is its likelihood less its effective number of coefficients.
    """

    name = "learned"
    version = 3

    def _fit(self, context: FitContext) -> maps.FittedMap:
        prior = context.prior or shipped_prior()
        if context.n_classes == 2:
            fitted, freedom = _fit_curve(context, prior.two_classes)
        else:
            features = classes.describe(context)
            hyperparameters = classes.hyperparameters(np, prior.more_classes(features), features)
            fitted, freedom = classes.fit_classes(context, hyperparameters)
        known = prior.past.get(context.n_classes)
        # Rows with counts are a part of many more.
        if known is None or len(context) > _MOST_ROWS_FOR_PAST or context.rows.counts is not None:
            return fitted
        past = context.shared(
            "past", lambda: known.as_likely_for(context.scores, context.all_weight).safe_for(context.scores)
        )
        return fitted if past is None else _with_past(context, fitted, freedom, past)

    def suits(self, n_rows: float, n_classes: int) -> bool:
        return n_classes <= _MOST_CLASSES


def _fit_curves(
    context: FitContext, network: Network, weightings: list[Array]
) -> tuple[bool, Array, curve.Posterior]:
    raw = maps.axis_values(context.scores, "logit", top_label=False)[0]
    mirrored, knots = curve.orient(raw, context.all_weight)
    places, y = curve.place(knots, -raw if mirrored else raw), context.y != mirrored
    each = [curve.histogram_of(knots, places, y, weight) for weight in weightings]
    histograms = curve.Histogram(*np.stack(each, axis=1))
    terms, features = curve.describe(histograms)
    return mirrored, knots, curve.posterior(np, network(features), features, terms, histograms)


def _fit_curve(context: FitContext, network: Network) -> tuple[maps.FittedMap, float]:
    # The arrays are so small that all folds together cost little more than one.
    weightings = context.weightings or [context.weight]
    own = next(index for index, weight in enumerate(weightings) if weight is context.weight)
    mirrored, knots, found = context.shared(
        ("learned", len(weightings)), lambda: _fit_curves(context, network, weightings)
    )
    if not (found.converged or context.is_fold):
        context.unconverged.append("learned")
    # A stored curve is straight in the probability, and needs more knots than one straight in the log-odds.
    halves = np.arange(2 * len(knots) - 1) / 2
    x, y = (np.interp(halves, np.arange(len(knots)), values) for values in (knots, logit(found.proba[own])))
    x, y = (-x[::-1], -y[::-1]) if mirrored else (x, y)
    distinct = np.diff(x, prepend=-np.inf) > 0
    return maps.Curves([x[distinct]], [expit(y[distinct])], "linear", "logit"), float(found.freedom[own])


def _with_past(context: FitContext, fitted: maps.FittedMap, freedom: float, past: PastMaps) -> maps.FittedMap:
    """Bayesian averaging of this task's own map and past ones, which have not seen these labels."""

    def log_likelihoods(one: maps.FittedMap) -> Array:
        return np.log(one.transform(context.scores)[np.arange(len(context)), context.y])

    earlier = context.shared("past maps", lambda: np.array([log_likelihoods(one) for one in past.maps]))
    evidence = np.append(earlier @ context.weight, log_likelihoods(fitted) @ context.weight - freedom)
    weights = softmax(evidence + np.log(np.append(past.chances, 1 - past.chances.sum())))
    kept = np.flatnonzero(weights >= min(_LEAST_PAST_WEIGHT, weights.max()))
    members = [[*past.maps, fitted][index] for index in kept]
    return maps.Mixture(weights[kept] / weights[kept].sum(), members) if len(kept) > 1 else members[0]
