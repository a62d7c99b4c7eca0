"""The online phase on checked rows: search, blend, refit."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import optuna

from smartcal import maps
from smartcal.calibrators import FitContext, Setting, not_converged
from smartcal.calibrators.learned import Prior
from smartcal.inputs import Array, Sample, subsample
from smartcal.maps import FittedMap
from smartcal.tuning._blend import choose_members
from smartcal.tuning._class_totals import LEAST_ROWS, with_class_totals
from smartcal.tuning._compact import rounded
from smartcal.tuning._folds import Folds
from smartcal.tuning._history import History
from smartcal.tuning._preserve import Preserve, orders_classes, preserving
from smartcal.tuning._search import IDENTITY, Candidate, Search

_N_FOLDS = 5
# The search sees at most this much of a large sample; the refit sees all of it.
_SEARCH_ROWS = 50_000
_SEARCH_CELLS = 6_000_000
_LEAST_SEARCH_ROWS = 1_000
# Held-out rows beyond about this many rank the candidates no better.
_HELD_OUT_ROWS = 10_000
_HELD_OUT_CELLS = 500_000
# For each second of a time limit. One core then takes about a tenth of the limit for the slowest trial.
_SEARCH_CELLS_A_SECOND = 100_000
# A kept fit converges further than a fold's, and finds no features ready.
_REFIT_COST = 2.5
# The share of a time limit that the search may take if the refit could use the rest.
_SEARCH_SHARE = 0.5
# The share of the time left that the refit plans for. Drawing its rows and later passes take the rest.
_REFIT_SHARE = 0.5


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
    preserve: Preserve = "auto"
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
    history: History
    #: What limited the fit, in words for the user.
    notes: list[str]
    folds: Folds

    @property
    def study(self) -> optuna.Study:
        return self.history.study

    def held_out(self) -> tuple[Sample, Array]:
        """The search's held-out rows, and the blend's probabilities for them from fits without them."""
        members = {c: self.weights[c.setting] for c in self.candidates if c.setting in self.weights}
        table = self.folds.new_table()
        for index, fitted in enumerate(_on_folds(members)):
            self.folds.predict_fold(fitted, index, table)
        return self.folds.context.rows.take(self.folds.rows), table


def search_folds(
    sample: Sample,
    seed: int,
    kind: type[Folds] = Folds,
    *,
    device: str | None = None,
    deadline: float = math.inf,
    preserve: Preserve = None,
    prior: Prior | None = None,
) -> Folds:
    """Folds of as many rows as a search needs, and can afford before the ``deadline``."""
    n_classes = sample.n_classes
    cells = min(_SEARCH_CELLS, _SEARCH_CELLS_A_SECOND * max(deadline - time.perf_counter(), 0.0))
    part = subsample(sample, min(_SEARCH_ROWS, max(int(cells) // n_classes, _LEAST_SEARCH_ROWS)), seed)
    wanted = min(_HELD_OUT_ROWS, _HELD_OUT_CELLS / n_classes)
    # A rare event needs every fold, however many rows there are.
    if part.total_weight - part.class_weight.max() < 0.02 * part.total_weight and n_classes < 10:
        wanted = len(part)
    n_used = math.ceil(wanted * _N_FOLDS / len(part))
    return kind(FitContext(part, device, orders_classes(preserve, n_classes), prior), _N_FOLDS, seed, n_used)


def tune(sample: Sample, folds: Folds, plan: Plan) -> Tuned:
    def suits(setting: Setting) -> bool:
        in_order = not folds.context.keep_order or setting.make().keeps_order()
        return in_order and setting.suits(sample.total_weight, sample.n_classes)

    names = plan.names or list(dict.fromkeys(setting.calibrator for setting in plan.shortlist or [IDENTITY]))
    search = Search(folds, plan.metric, names, plan.sampler(plan.seed), suits)
    notes = _run_trials(search, plan, len(sample))
    members = choose_members(search.complete(), plan.metric, folds, blend=plan.blend)
    context = _refit_context(sample, folds, list(members), plan, notes)
    blend = _mixed([_refit(context, member.setting, notes) for member in members], list(members.values()))
    # Whoever asked for one method, or is told to leave the scores alone, gets just that.
    is_plain = not plan.blend or len(names) == 1 or isinstance(blend, maps.Identity)
    if len(sample) >= LEAST_ROWS and not (is_plain or context.keep_order):
        blend = with_class_totals(blend, folds.context.rows)
    fitted, breaks = preserving(
        rounded(blend), plan.preserve, context.rows, folds, lambda: _on_folds(members)
    )
    weights = {member.setting: weight for member, weight in members.items()}
    return Tuned(fitted, list(search.candidates.values()), weights, search.history, notes + breaks, folds)


def _run_trials(search: Search, plan: Plan, n_rows: int) -> list[str]:
    spare = (1 - _SEARCH_SHARE) * (plan.deadline - time.perf_counter())
    for number in range(plan.budget):
        refit = n_rows * _seconds_a_row(search.complete(), search.folds)
        # The first trial always runs to its end, or a short limit would leave nothing to choose.
        deadline = plan.deadline - min(refit, max(spare, 0.0)) if number else math.inf
        if time.perf_counter() > deadline:
            return [f"The time limit ended the search after {number} of {plan.budget} trials."]
        if number < len(plan.shortlist):
            search.try_setting(plan.shortlist[number], deadline)
        else:
            search.try_proposal(deadline)
    return []


def _seconds_a_row(candidates: list[Candidate], folds: Folds) -> float:
    """What refitting all of these is expected to take, for each row."""
    seconds = sum(candidate.seconds for candidate in candidates if candidate.setting != IDENTITY)
    return _REFIT_COST * seconds / (len(folds) * len(folds.context))


def _refit_context(
    sample: Sample, folds: Folds, members: list[Candidate], plan: Plan, notes: list[str]
) -> FitContext:
    """All the rows, or as many as there is time for."""
    context = folds.context
    if len(context) == len(sample):
        return context
    cost = _seconds_a_row(members, folds)
    affordable = _REFIT_SHARE * (plan.deadline - time.perf_counter()) / cost if cost else math.inf
    if affordable > 1.5 * len(context) or affordable >= len(sample):
        rows = subsample(sample, int(min(affordable, len(sample))), plan.seed)
        context = context.on(rows)
    if len(context) < len(sample):
        notes.append(
            f"To meet the time limit, the fit used {len(context):,} of the {len(sample):,} rows, drawn so "
            "that rare classes are kept."
        )
    return context


def _refit(context: FitContext, setting: Setting, notes: list[str]) -> FittedMap:
    before = len(context.unconverged)
    fitted = context.cached(setting, lambda: setting.make().fit_map(context))
    if len(context.unconverged) > before:
        notes.append(not_converged(setting.calibrator))
    if context.scores.proba.size > _HELD_OUT_CELLS:
        # Each member's features, kept side by side, would be many times the input.
        context.release_features()
    return fitted


def _mixed(members: list[FittedMap], weights: list[float]) -> FittedMap:
    return maps.Mixture(np.array(weights), members) if len(members) > 1 else members[0]


def _on_folds(members: dict[Candidate, float]) -> list[FittedMap]:
    """The blend as fitted without each fold's rows."""
    by_fold = zip(*(member.on_folds for member in members), strict=True)
    return [_mixed(list(fitted), list(members.values())) for fitted in by_fold]
