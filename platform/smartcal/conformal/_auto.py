"""Chooses what stands in front of the conformal step, by the cross-validated quality of its sets."""

from dataclasses import asdict, replace
from importlib.util import find_spec
from typing import Any, NamedTuple

from smartcal import meta
from smartcal.calibrators import Calibrator, FitContext, FittedMap, Setting
from smartcal.conformal._cpac import CPAC, TUNING_FOLDS, CpacTraining, tune_cpac
from smartcal.conformal._judging import is_eligible, judge, ranking
from smartcal.conformal._matching import fit_size_match
from smartcal.conformal._scores import SetRule
from smartcal.inputs import Array, Sample, assign_folds
from smartcal.metrics.arrays import log_loss
from smartcal.tuning import Folds

# Size matching needs good probabilities to start from, hence some of the best for log loss.
_FOR_OBJECTIVE, _FOR_LOG_LOSS = 3, 2
_CAPPED_SHARES = (0.1, 0.2, 0.35)
# Bounds the time and memory of the choice; the winner is then fitted on every row.
_MOST_CELLS = 2_000_000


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


def choose(
    sample: Sample, rule: SetRule, objective: str, seed: int
) -> tuple[FittedMap, SetRule, list[dict[str, Any]]]:
    """The winner's map and rule, and a record of each candidate with the winner's first."""
    temperature = Setting.of("temperature")
    trial = sample.take(assign_folds(sample, -(-sample.scores.proba.size // _MOST_CELLS), seed) == 0)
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
        matches = (fit_size_match(base.proba, folds.y, rule.alpha, share) for share in _CAPPED_SHARES)
        candidates += [base._replace(rule=replace(rule, match=match)) for match in matches]
    if find_spec("torch") is not None:
        pair = tune_cpac(CPAC(), trial, rule, objective, seed)
        candidates.append(candidate("cpac", pair, _TunedCpac(rule, seed, pair)))

    results = [judge(each.rule, each.proba, folds.y, seed) for each in candidates]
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
    order = ranking(results, results[0], objective)
    winner = candidates[order[0]]
    return winner.calibrator.fit_map(sample), winner.rule, [records[index] for index in order]
