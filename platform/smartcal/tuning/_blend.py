"""The second stage. Weighs the candidates by their held-out predictions, and refits the best as a blend."""

import math

import numpy as np
from scipy.special import softmax

from smartcal import maps
from smartcal.calibrators import FitContext, Setting, not_converged
from smartcal.deadline import Deadline
from smartcal.inputs import Array, Sample
from smartcal.maps import FittedMap, matching_bias, with_bias
from smartcal.metrics import arrays
from smartcal.stats import fit_mixture_weights
from smartcal.tuning._compact import is_binned, rounded, stored_numbers
from smartcal.tuning._constraints import FitConstraints
from smartcal.tuning._folds import HELD_OUT_CELLS, Folds
from smartcal.tuning._search import IDENTITY, LEARNED, PROGRESS, Candidate, Search
from smartcal.tuning._time_limit import rows_in_time

MAX_MEMBERS = 6
_LEAST_WEIGHT = 0.01
# Weights are proportional to exp(-sharpness × summed loss). It is well under 1, the Bayesian value,
# because a difference between held-out losses is itself noisy.
_SHARPNESS = {"log_loss": 0.3, "brier": 0.9}
# A held-out binned error is mostly noise. So the blend is chosen by the log loss, and gives way only to a
# candidate with under this share of its error: on this many rows or, for the largest gap, on any.
_CLEARLY_LOWER, _BINNED_ROWS = 0.6, 100
# Made-up rows that only one candidate explains.
_PSEUDO_COUNT = 0.15
# Up to this many rows, ``learned`` is favoured in full.
_FEW_ROWS = 50
# Its pseudo-count and head start, for two classes and for more; and the power of the rows that fades both.
_LEARNED_PRIOR, _FADING = ((50.0, 6.0), (20.0, 3.0)), 1.3
# Fewer rows than this cannot show that a member with this much weight adds nothing. Under so many,
# ``identity`` is also favoured in a search without ``learned``.
_MANY_ROWS, _HEAVY = 1_000, 0.1
# Held-out losses tie if they are within this share of each other.
_NEAR_TIE = 0.0005
# About 500 KB of a calibrator file. Only the leading member may exceed it.
_MOST_NUMBERS = 60_000
# From so many rows and up to so many classes, a predicted total that is off by this share is corrected.
_TOTALS_ROWS, _TOTALS_CLASSES, _TOTALS_TOLERANCE = 10_000, 10, 0.02


def choose_members(
    candidates: list[Candidate], metric: str, folds: Folds, *, blend: bool = True
) -> dict[Candidate, float]:
    """The members and their weights, the heaviest first."""
    eligible = _eligible(candidates, metric, folds)
    losses = np.array([candidate.loss for candidate in eligible])
    if not blend:
        tied = np.flatnonzero(losses <= losses.min() * (1 + _NEAR_TIE))
        return {eligible[tied[np.lexsort((losses[tied], _sizes(eligible)[tied]))[0]]]: 1.0}
    if metric not in arrays.BINNED:
        return _blended(eligible, losses, _SHARPNESS[metric], folds)
    candidates = _eligible(candidates, "log_loss", folds)
    log_losses = [np.average(-np.log(each.likelihood), weights=folds.weight) for each in candidates]
    members = _blended(candidates, np.array(log_losses), _SHARPNESS["log_loss"], folds)
    if metric == "mce" or folds.evidence.sum() >= _BINNED_ROWS:
        own = arrays.LOSSES[metric](folds.y, held_out(members, folds), folds.weight)
        if losses.min() < _CLEARLY_LOWER * own:
            return {eligible[losses.argmin()]: 1.0}
    return members


def _sizes(candidates: list[Candidate]) -> Array:
    return np.array([stored_numbers(candidate.on_folds[0]) for candidate in candidates])


def _blended(
    candidates: list[Candidate], losses: Array, sharpness: float, folds: Folds
) -> dict[Candidate, float]:
    likelihood, evidence = np.array([candidate.likelihood for candidate in candidates]), folds.evidence
    favoured, pseudo_counts, head_start = _favourite(candidates, evidence.sum(), folds.n_classes)
    weights = softmax(head_start * favoured - sharpness * evidence.sum() * losses)
    stacked = fit_mixture_weights(likelihood, evidence, np.maximum(pseudo_counts, _PSEUDO_COUNT))
    weights = _heaviest(weights + stacked, _sizes(candidates))
    staying = favoured | ((weights >= _HEAVY) & (evidence.sum() < _MANY_ROWS))
    weights = _without_idle(weights, likelihood, evidence, staying)
    order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    return {candidates[index]: float(weights[index]) for index in order}


def _eligible(candidates: list[Candidate], metric: str, folds: Folds) -> list[Candidate]:
    if metric in arrays.BINNED:
        limit = arrays.brier_limit(min(candidate.brier for candidate in candidates))
        candidates = [candidate for candidate in candidates if candidate.brier <= limit]
    smooth = [candidate for candidate in candidates if not is_binned(candidate.on_folds[0])]

    def earns_its_bins(binned: Candidate) -> bool:
        """Whoever names a calibrator expects its smooth form, unless the binned one clearly beats it."""
        rivals = [rival for rival in smooth if rival.setting.calibrator == binned.setting.calibrator]
        return all(folds.clearly_gains(np.log(binned.likelihood / rival.likelihood)) for rival in rivals)

    return [candidate for candidate in candidates if candidate in smooth or earns_its_bins(candidate)]


def _favourite(candidates: list[Candidate], n_rows: float, n_classes: int) -> tuple[Array, Array, float]:
    """Which candidate is favoured, each one's pseudo-count, and the favourite's head start in the softmax.

    It is ``learned``, or without it ``identity``, and the more so the fewer the real rows.
    """
    is_learned, is_identity = (
        np.array([c.setting == one for c in candidates]) for one in (LEARNED, IDENTITY)
    )
    if not is_learned.any():
        favoured = is_identity & (n_rows < _MANY_ROWS)
        return favoured, favoured * min(max(280.0 / n_rows, 0.7), 4.0), 0.0
    (rows, lead), scarcity = _LEARNED_PRIOR[n_classes > 2], min(1.0, _FEW_ROWS / n_rows) ** _FADING
    return is_learned, is_learned * rows * scarcity, lead * scarcity


def _heaviest(weights: Array, sizes: Array) -> Array:
    """The weights of the few members that count and that fit in a small file; the others get 0."""
    kept = np.zeros_like(weights)
    for rank, index in enumerate(np.argsort(-weights, kind="stable")):
        counts = weights[index] >= _LEAST_WEIGHT * weights.sum() and np.count_nonzero(kept) < MAX_MEMBERS
        room = max(_MOST_NUMBERS - sizes[kept > 0].sum(), _MOST_NUMBERS / 100)
        if rank == 0 or (counts and sizes[index] <= room):
            kept[index] = weights[index]
    return kept / kept.sum()


def _without_idle(weights: Array, likelihood: Array, evidence: Array, staying: Array) -> Array:
    """Leaves out, the lightest first, each member without which the held-out rows do as well."""
    for index in np.argsort(weights, kind="stable")[:-1]:
        if weights[index] and not staying[index]:
            without = np.where(np.arange(len(weights)) == index, 0.0, weights) / (1 - weights[index])
            if np.log(weights @ likelihood / (without @ likelihood)) @ evidence <= 0:
                weights = without
    return weights


def refitted(
    members: dict[Candidate, float], search: Search, constraints: FitConstraints, deadline: Deadline
) -> tuple[FittedMap, Sample, list[str]]:
    """The blend fitted on all rows or on as many as there is time for; those rows; and notes."""
    context, seconds = search.folds.context, search.refit_seconds_a_row(list(members))
    # Drawing the rows and the later stages take the other half of the time.
    speed, until = (1 / seconds, deadline.half()) if seconds else (math.inf, Deadline())
    rows, notes = rows_in_time(search.sample, speed, until, len(context), constraints.seed, "the fit")
    if len(rows) > len(context):
        context = context.on(rows)
    blend = _mixed([_refit(context, member.setting, notes) for member in members], members)
    # Whoever asked for one method, or is told to leave the scores alone, gets just that.
    is_plain = not constraints.blend or search.plan.names_one_method or isinstance(blend, maps.Identity)
    if search.sample.n_rows >= _TOTALS_ROWS and not (is_plain or context.keep_order):
        blend = _with_class_totals(blend, search.folds.context.rows)
    return rounded(blend), context.rows, notes


def on_folds(members: dict[Candidate, float]) -> list[FittedMap]:
    """The blend as fitted without each fold's rows."""
    return [_mixed(list(fitted), members) for fitted in zip(*(m.on_folds for m in members), strict=True)]


def held_out(members: dict[Candidate, float], folds: Folds) -> Array:
    """The blend's probabilities for the rows that the folds hold out."""
    table = folds.new_table()
    for index, on_fold in enumerate(on_folds(members)):
        folds.predict_fold(on_fold, index, table)
    return table


def _mixed(fitted: list[FittedMap], members: dict[Candidate, float]) -> FittedMap:
    return maps.Mixture(np.array(list(members.values())), fitted) if len(fitted) > 1 else fitted[0]


def _refit(context: FitContext, setting: Setting, notes: list[str]) -> FittedMap:
    PROGRESS.info("Fitting %s on all rows", setting.calibrator)
    before = len(context.unconverged)
    fitted = context.cached(setting, lambda: setting.make().fit_map(context))
    if len(context.unconverged) > before:
        notes.append(not_converged(setting.calibrator))
    if context.scores.proba.size > HELD_OUT_CELLS:
        # Each member's features, kept side by side, would be many times the input.
        context.release_features()
    return fitted


def _with_class_totals(blend: FittedMap, rows: Sample) -> FittedMap:
    """The blend, shifted if its total for a class is off.

    A few dozen events hardly tell members apart, so a blend can be far off in their number at little loss.
    """
    if rows.n_classes > _TOTALS_CLASSES or not rows.class_weight.all():
        return blend
    proba = blend.transform(rows.scores)
    if np.abs(rows.class_weight / (rows.weight @ proba) - 1).max() < _TOTALS_TOLERANCE:
        return blend
    return with_bias(blend, matching_bias(proba, rows.weight, rows.class_weight / rows.total_weight))
