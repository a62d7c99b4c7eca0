"""Who won a task and how its calibrators rank.

This is worked out whenever a task's results change, which leaves ``winners`` and ``leaderboard``
nothing to sort.
"""

import json
import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from smartcal.metrics.arrays import BINNED, brier_limit, sets_stay_useful
from smartcal_kb._records import SettingKey

ScoreRow = tuple[int, int, str, float | None, float | None]  # task, setting, metric, cv, test
StandingRow = tuple[int, int, str, bool, float, float, float | None]  # the key, won, rank on test, cv, test

NOT_LOSSES = frozenset({"accuracy", "coverage"})
_SET_CALIBRATION = frozenset({"cp_ece", "uniform_cp_ece"})


def _sharp_enough(brier: Mapping[int, float]) -> set[int] | None:
    """A constant prediction has no binned error, so a candidate must be near the best Brier score."""
    if not brier:
        return None
    limit = float(brier_limit(min(brier.values())))
    return {setting for setting, value in brier.items() if value <= limit}


def _as_useful_as_temperature(
    size: Mapping[int, float], accuracy: Mapping[int, float], keys: Mapping[int, SettingKey]
) -> set[int] | None:
    """Sets of one size have no CP-ECE, so a candidate must match plain temperature's size and accuracy."""
    temperatures = [setting for setting in size if keys[setting].calibrator == "temperature"]
    if not temperatures:
        return None
    plain = min(temperatures, key=lambda s: (any(json.loads(keys[s].params).values()), keys[s].params))
    baseline = size[plain], accuracy.get(plain, -math.inf)
    return {s for s, value in size.items() if sets_stay_useful(value, accuracy.get(s, -math.inf), *baseline)}


def rank_task(task: int, rows: Iterable[ScoreRow], keys: Mapping[int, SettingKey]) -> Iterator[StandingRow]:
    """For each loss, yield each calibrator's best setting on ``cv``, with its rank on ``test``."""
    cv: defaultdict[str, dict[int, float]] = defaultdict(dict)
    test: defaultdict[str, dict[int, float | None]] = defaultdict(dict)
    for _, setting, metric, cv_value, test_value in rows:
        if cv_value is not None:
            cv[metric][setting] = cv_value
            test[metric][setting] = test_value
    by_name = sorted(set().union(*cv.values()), key=keys.__getitem__)
    sharp = _sharp_enough(cv["brier"])
    useful = _as_useful_as_temperature(cv["set_size"], cv["accuracy"], keys)

    for metric, values in cv.items():
        if metric in NOT_LOSSES:
            continue
        eligible = sharp if metric in BINNED else useful if metric in _SET_CALIBRATION else None
        barred = set() if eligible is None else values.keys() - eligible
        # Both sorts are stable, so ties stay in the order of names and then settings.
        order = sorted(filter(values.__contains__, by_name), key=values.__getitem__)
        order.sort(key=barred.__contains__)
        best: dict[str, int] = {}
        for setting in order:
            best.setdefault(keys[setting].calibrator, setting)
        tested = {s: test[metric][s] for s in best.values()}
        outcomes = {s: math.inf if s in barred or value is None else value for s, value in tested.items()}
        ladder = sorted(outcomes.values())
        for setting, outcome in outcomes.items():
            rank = (bisect_left(ladder, outcome) + bisect_right(ladder, outcome) + 1) / 2
            won = setting == order[0] and setting not in barred
            yield task, setting, metric, won, rank, values[setting], tested[setting]
