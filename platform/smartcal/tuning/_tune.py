"""The online phase on checked rows: search, blend, refit."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import optuna

from smartcal.calibrators import FitContext, FittedMap, Setting, maps, not_converged
from smartcal.inputs import Sample, subsample
from smartcal.tuning._blend import blend_weights, eligible
from smartcal.tuning._folds import Folds
from smartcal.tuning._preserve import Preserve
from smartcal.tuning._search import IDENTITY, Candidate, Search

_N_FOLDS = 5
# The search sees at most this much of a large sample; the refit sees all of it.
_SEARCH_ROWS = 50_000
_SEARCH_CELLS = 6_000_000
# Held-out rows beyond about this many rank the candidates no better.
_HELD_OUT_ROWS = 10_000
_HELD_OUT_CELLS = 500_000


@dataclass(frozen=True)
class Plan:
    """What to try: the ``shortlist``, then the sampler's proposals among ``names``, ``budget`` in all."""

    metric: str
    budget: int
    shortlist: list[Setting]
    seed: int
    #: By default the shortlist's own calibrators.
    names: list[str] | None = None
    blend: bool = True
    preserve: Preserve = None
    deadline: float = math.inf
    #: Makes the sampler from a seed. By default TPE, which learns from the shortlist's trials at once.
    sampler: Callable[[int], optuna.samplers.BaseSampler] = field(
        default=lambda seed: optuna.samplers.TPESampler(seed=seed, n_startup_trials=2, multivariate=False)
    )


@dataclass(frozen=True)
class Tuned:
    fitted: FittedMap
    candidates: list[Candidate]
    weights: dict[Setting, float]
    study: optuna.Study
    #: What limited the fit, in words for the user.
    notes: list[str]


def search_folds(
    sample: Sample,
    seed: int,
    kind: type[Folds] = Folds,
    *,
    device: str | None = None,
    deadline: float = math.inf,
) -> Folds:
    n_classes = sample.n_classes
    part = subsample(sample, min(_SEARCH_ROWS, max(_SEARCH_CELLS // n_classes, 1000)), seed)
    wanted = min(_HELD_OUT_ROWS, _HELD_OUT_CELLS / n_classes)
    # A rare event needs every fold, however many rows there are.
    if part.total_weight - part.class_weight.max() < 0.02 * part.total_weight and n_classes < 10:
        wanted = len(part)
    return kind(part, _N_FOLDS, seed, n_used=math.ceil(wanted * _N_FOLDS / len(part)), device=device)


def _refit(context: FitContext, setting: Setting, notes: list[str]) -> FittedMap:
    before = len(context.unconverged)
    fitted = context.cached(setting, lambda: setting.make().fit_map(context))
    if len(context.unconverged) > before:
        notes.append(not_converged(setting.calibrator))
    if context.scores.proba.size > _HELD_OUT_CELLS:
        # Each member's features, kept side by side, would be many times the input.
        context.release_features()
    return fitted


def tune(sample: Sample, folds: Folds, plan: Plan) -> Tuned:
    names = plan.names or list(dict.fromkeys(setting.calibrator for setting in plan.shortlist or [IDENTITY]))
    search = Search(folds, plan.metric, names, plan.sampler(plan.seed), sample.total_weight)
    # How much longer one fit on all rows takes than one trial.
    refit_factor = len(sample) / (len(folds.y) * (_N_FOLDS - 1))
    notes = []
    for number in range(plan.budget):
        best = min(search.complete(), key=lambda candidate: candidate.loss)
        # The first trial always runs to its end, or a short limit would leave nothing to choose.
        deadline = plan.deadline - refit_factor * best.seconds if number else math.inf
        if time.perf_counter() > deadline:
            notes.append(f"The time limit ended the search after {number} of {plan.budget} trials.")
            break
        if number < len(plan.shortlist):
            search.try_setting(plan.shortlist[number], deadline)
        else:
            search.try_proposal(deadline)

    finalists = eligible(search.complete(), plan.metric)
    if plan.blend:
        shares = blend_weights(finalists, plan.metric, folds.evidence)
    else:
        shares = np.eye(len(finalists))[np.argmin([candidate.loss for candidate in finalists])]
    members: dict[Setting, FittedMap] = {}
    kept = []
    context = folds.context if folds.context.rows is sample else FitContext(sample, folds.context.device)
    for index in np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]:
        candidate = finalists[index]
        fits = time.perf_counter() + refit_factor * candidate.seconds <= plan.deadline
        if fits or not members.keys() - {IDENTITY}:
            members[candidate.setting] = _refit(context, candidate.setting, notes)
            kept.append(shares[index])
    weights = np.array(kept) / sum(kept)
    fitted = maps.Mixture(weights, list(members.values())) if len(kept) > 1 else next(iter(members.values()))
    by_setting = dict(zip(members, weights.tolist(), strict=True))
    return Tuned(fitted, list(search.candidates.values()), by_setting, search.study, notes)
