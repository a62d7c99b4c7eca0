"""Chooses the calibrator before the conformal step, by the cross-validated quality of its sets."""

from dataclasses import asdict, replace
from importlib.util import find_spec
from typing import Any, NamedTuple

from smartcal import meta
from smartcal.calibrators import Calibrator, FitContext, Setting
from smartcal.conformal._cpac import CPAC, TUNING_FOLDS, CpacTraining, fit_cpac, tune_cpac
from smartcal.conformal._selection import held_out_metrics, is_eligible, rank_candidates
from smartcal.guarantees import SetRule, SizeMatch, fit_size_match
from smartcal.inputs import Array, Sample, subsample
from smartcal.maps import FittedMap
from smartcal.metrics.arrays import log_loss
from smartcal.tuning import Folds

# Size matching needs good probabilities to start from, hence some of the best for log loss.
_FOR_OBJECTIVE, _FOR_LOG_LOSS = 3, 2
_CAPPED_SHARES = (0.1, 0.2, 0.35)
_CAPPED_SHARES_IN_TURN = (0.2, 0.35, 0.5)
# Bounds the time and memory of the choice; the winner is then fitted on every row.
_MOST_CELLS = 2_000_000
# Past this, each training of CPAC's K × K matrix takes about a second, so fewer are tried.
_MANY_CLASSES = 250
_COARSE_CPAC = CPAC(learning_rates=(3e-3, 3e-2, 3e-1), taus=(0.3, 0.5))


class _Candidate(NamedTuple):
    name: str
    params: dict[str, Any]
    calibrator: Calibrator
    rule: SetRule
    proba: Array


class _TunedCpac(Calibrator):
    """CPAC at a chosen learning rate and tau, in the shape that `Folds` takes."""

    def __init__(self, rule: SetRule, seed: int, pair: dict[str, float]) -> None:
        self.rule, self.seed, self.pair = rule, seed, pair

    def _fit(self, context: FitContext) -> FittedMap:
        return CpacTraining(CPAC(), context.rows.present(), self.rule, self.seed).run(**self.pair)


def _trial_rows(sample: Sample, seed: int) -> Sample:
    return subsample(sample, _MOST_CELLS // sample.n_classes, seed)


def fit_size_matched(
    sample: Sample, rule: SetRule, seed: int
) -> tuple[FittedMap, SizeMatch | None, list[str]]:
    """Temperature scaling, and the first match that keeps the sets about as small as they are, or a note."""
    fitted, trial = Setting.of("temperature").make().fit_map(sample), _trial_rows(sample, seed)
    proba, rows = fitted.transform(sample.scores), (fitted.transform(trial.scores), trial.y, trial.weight)
    plain, sizes = held_out_metrics(rule, *rows, seed), []
    for share in _CAPPED_SHARES_IN_TURN:
        match = fit_size_match(proba, sample.y, sample.weight, rule.alpha, share)
        matched = held_out_metrics(replace(rule, match=match), *rows, seed)
        if is_eligible(matched, plain):
            return fitted, match, []
        sizes.append(matched["set_size"])
    note = (
        f"Size matching would raise the mean set size from {plain['set_size']:.3g} to {min(sizes):.3g}: "
        "the top probability says too little about how many labels a row needs. Plain APS is used instead."
    )
    return fitted, None, [note]


def choose(
    sample: Sample, rule: SetRule, objective: str, seed: int
) -> tuple[FittedMap, SetRule, list[dict[str, Any]]]:
    """The winner's map and rule, and a record of each candidate with the winner's first."""
    temperature = Setting.of("temperature")
    trial = _trial_rows(sample, seed)
    folds = Folds(trial, TUNING_FOLDS, seed)
    if not len(folds):
        return temperature.make().fit_map(sample), rule, [{"calibrator": "temperature", "params": {}}]

    def candidate(name: str, params: dict[str, Any], calibrator: Calibrator) -> _Candidate:
        return _Candidate(name, params, calibrator, rule, folds.predict(calibrator))

    shortlist = meta.shortlist(trial, objective, _FOR_OBJECTIVE)
    settings = dict.fromkeys([temperature, *shortlist, *meta.shortlist(trial, "log_loss", _FOR_LOG_LOSS)])
    candidates = [candidate(setting.calibrator, setting.params, setting.make()) for setting in settings]
    if rule.method == "aps":
        base = min(candidates, key=lambda each: log_loss(folds.y, each.proba, folds.weight))
        matches = (
            fit_size_match(base.proba, folds.y, folds.weight, rule.alpha, share) for share in _CAPPED_SHARES
        )
        candidates += [base._replace(rule=replace(rule, match=match)) for match in matches]
    if find_spec("torch") is not None:
        pair = tune_cpac(
            CPAC() if trial.n_classes <= _MANY_CLASSES else _COARSE_CPAC, trial, rule, objective, seed
        )
        candidates.append(candidate("cpac", pair, _TunedCpac(rule, seed, pair)))

    results = [held_out_metrics(each.rule, each.proba, folds.y, folds.weight, seed) for each in candidates]
    records = [
        {
            "calibrator": each.name,
            "params": each.params,
            "size_match": each.rule.match and asdict(each.rule.match),
            **result,
            "eligible": is_eligible(result, results[0]),
        }
        for each, result in zip(candidates, results, strict=True)
    ]
    order = rank_candidates(results, results[0], objective)
    winner = candidates[order[0]]
    if isinstance(winner.calibrator, _TunedCpac):
        fitted, records[order[0]]["params"] = fit_cpac(CPAC(), sample, rule, seed, winner.params)
    else:
        fitted = winner.calibrator.fit_map(sample)
    return fitted, winner.rule, [records[index] for index in order]
