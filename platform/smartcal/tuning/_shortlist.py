"""Chooses the settings that a search starts from."""

import numpy as np

from smartcal.calibrators import REGISTRY, Setting, grid_settings, list_calibrators
from smartcal.errors import InputError
from smartcal.inputs import Sample, listing
from smartcal.meta import MetaModel, Ranked, advise
from smartcal.tuning._constraints import FitConstraints
from smartcal.tuning._search import LEARNED, SearchPlan

#: The most settings that a search with no budget takes from the meta-model and Optuna.
DEFAULT_BUDGET = 9

# The search stops when the remaining settings together are expected to gain less than this share: for
# two classes, and for more, whose trials cost far more.
_LEAST_GAIN = 0.001, 0.004
# A blend gains from settings that would not win alone, which the meta-model does not count. So this many are
# tried regardless, for two classes and for more. Two classes get fewer until there are the rows to tell
# them from ``learned``.
_LEAST_SETTINGS, _LEAST_CURVES, _MANY_ROWS = (5, 4), 3, 1_000
# With more scores than this each trial takes seconds, and only the first few are tried.
_SLOW_CELLS, _SLOW_SETTINGS = 4_000_000, 2

# Below either count, held-out folds cannot tell a flexible map from a lucky one.
_FEW_ROWS = 40
_FEW_MINORITY_ROWS = 4
_SIMPLE = (
    Setting.of("temperature", smoothing=0.3),
    Setting.of("structured_vector"),
    Setting.of("link"),
    Setting.of("temperature", smoothing=1.0),
)
# The knowledge base has few events as rare as this. They need a map that shifts the logit, so one is added.
_RARE = 0.005
_LOGISTIC = Setting.of("beta", form="am")
# The recommended curves are often all smooth, and a blend gains from one that can take any shape.
_FREE_CURVE = Setting.of("centered_isotonic")


def shortlist_length(budget: int) -> int:
    """How many trials go to recommended settings. Optuna gets the rest, and a larger share of more."""
    return budget if budget <= 5 else min(budget - 1, 4 + (budget + 1) // 2)


def plan_search(
    sample: Sample,
    constraints: FitConstraints,
    budget: int | None,
    pool: list[str],
    model: MetaModel,
    classifier: str | None,
) -> SearchPlan:
    """The settings to start from, and the number of trials.

    ``learned`` comes first, unless the budget is 1. For an event rarer than 1 in 200 a logistic fit follows.
    A calibrator that the meta-model has too few results for always gets a trial.

    With a budget, or a narrower pool, nothing ends early. The shortlist takes all of a budget up to 5, 8 of 9
    and 19 of 30, and Optuna's TPE spends the rest on the search spaces of the shortlist's calibrators.
    """
    asked = [name for name in pool if name != "identity"]
    in_order = constraints.orders_classes(sample.n_classes)
    # Whoever picks some calibrators wants them explored, so that search never stops early.
    is_whole_pool = set(pool) == set(list_calibrators())
    if model.is_portfolio and is_whole_pool:
        pool = [name for name in pool if name != LEARNED.calibrator]
    if in_order:
        pool = list(dict.fromkeys(setting.calibrator for setting in _order_keeping(grid_settings(pool))))
    # It is the one that knows more than these rows show, and the blend is built around it.
    first = (
        [LEARNED]
        if LEARNED.calibrator in pool and LEARNED.suits(sample.total_weight, sample.n_classes)
        else []
    )
    pool, notes = [name for name in pool if name != LEARNED.calibrator], []
    is_rare = sample.n_classes == 2 and sample.class_weight.min() < _RARE * sample.total_weight
    shifting = [_LOGISTIC] if is_rare and _LOGISTIC.calibrator in pool else []
    if shortage := _shortage(sample):
        simple = (first + (shifting or [one for one in _SIMPLE if one.calibrator in pool]))[:budget]
        note = f"There are too few rows to tell calibrators apart ({shortage})"
        if simple:
            return SearchPlan(len(simple), simple, notes=[f"{note}, so only the simplest maps were tried."])
        notes.append(f"{note}, and none of the simplest maps is in the pool.")
    first += shifting
    stops_early = budget is None and is_whole_pool

    def advised() -> SearchPlan:
        length = shortlist_length(budget or DEFAULT_BUDGET)
        advice = advise(sample, constraints.metric, length, pool, model, classifier, in_order=in_order)
        ranked, untried = (
            [item.setting for item in items if item.setting not in first]
            for items in (advice.ranked, advice.untried)
        )
        if stops_early:
            worthwhile = ranked[: _expected_to_gain(advice.ranked, sample)]
            free = [_FREE_CURVE] * (sample.n_classes == 2)
            settings = list(dict.fromkeys(first + worthwhile + untried + free))
            # Optuna goes on only where the whole shortlist was expected to gain.
            trials = len(settings) + (worthwhile == ranked)
        else:
            trials = budget or DEFAULT_BUDGET
            picks = ranked[: max(length - len(first) - len(untried), 1)]
            # However small the budget, the meta-model's first pick is tried.
            settings = (first[: trials - len(picks[:1])] + picks + untried)[:trials]
        if not settings and asked:
            notes.append(
                f"None of {listing(asked)} suits {sample.n_rows:,} rows of {sample.n_classes:,} classes, so "
                "the scores are left as they are. make_calibrator fits any calibrator regardless."
            )
        return SearchPlan(trials, settings, notes=notes + advice.notes)

    is_curve = sample.n_classes == 2 and constraints.metric == "log_loss" and LEARNED in first
    # A calibrator that the meta-model cannot judge always gets a trial.
    if stops_early and is_curve and model.known_calibrators.issuperset(pool):
        return SearchPlan(len(first), first, longer=advised)
    return advised()


def _order_keeping(settings: list[Setting]) -> list[Setting]:
    """The settings that keep the order of the classes within a row; having none is an error."""
    kept = [setting for setting in settings if setting.make().keeps_order()]
    if settings and not kept:
        able = ", ".join(name for name, cls in REGISTRY.items() if cls().keeps_order())
        raise InputError(
            f'With more than two classes, preserve="ranking" needs one of {able} among the calibrators. '
            'preserve="prediction" works with any.'
        )
    return kept


def _expected_to_gain(ranked: list[Ranked], sample: Sample) -> int:
    """How many of the settings to try."""
    if sample.scores.proba.size > _SLOW_CELLS:
        return _SLOW_SETTINGS
    remaining = np.cumsum([item.gain for item in ranked][::-1])[::-1]
    needed = int(np.flatnonzero(remaining > _LEAST_GAIN[sample.n_classes > 2]).max(initial=0)) + 1
    is_short_curve = sample.n_classes == 2 and sample.n_rows <= _MANY_ROWS
    return max(needed, _LEAST_CURVES if is_short_curve else _LEAST_SETTINGS[sample.n_classes > 2])


def _shortage(sample: Sample) -> str | None:
    n_rows = min(sample.n_rows, sample.total_weight)
    minority = sample.n_rows - int(np.bincount(sample.y, sample.counts).max())
    if n_rows < _FEW_ROWS:
        return f"{n_rows:.4g}{' by weight' if n_rows < sample.n_rows else ''}"
    return f"{minority} outside the commonest class" if minority < _FEW_MINORITY_ROWS else None
