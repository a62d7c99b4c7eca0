"""The default meta-model: a forest that predicts each setting's regret, by finding the tasks most alike.

Keeping those tasks' own results, not just their mean, lets a shortlist be built whose members
cover each other's failures.
"""

import math
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from smartcal.inputs import Array
from smartcal.meta._features import GROWING_WITH_ROWS
from smartcal.meta._forest import Forest
from smartcal.meta._model import (
    Advice,
    MetaModel,
    Query,
    Ranked,
    SimilarTask,
    describe_source,
    feature_vector,
    pack,
    squash,
    unpack,
)
from smartcal.meta._results import MetaDataset, Outcomes, near, regrets

_WORST_REGRET = 1.0
_UNAVAILABLE = 255
_MOST_NEIGHBOURS = 200
# How much more a task of the classifier that the user named counts.
_HINT_WEIGHT = 3.0
# How sharply a simulated search prefers the lower cross-validated regret, for each √row.
_CHOICE_SHARPNESS = 3.0
# Added to the regret of a choice that is not close to the best, however narrowly it misses.
_COST_OF_A_MISS = 0.05
# A hopeless setting is never chosen and so costs nothing. This share of its own regret keeps it off a list.
_OWN_REGRET_SHARE = 0.05
# A feature this many standard deviations beyond every known task's makes a task foreign.
_FOREIGN_DISTANCE = 2.0


def _quantised(regret: Array) -> Array:
    """One byte each, finest near 0."""
    levels = np.round(254 * np.sqrt(np.minimum(regret, _WORST_REGRET) / _WORST_REGRET))
    return np.where(np.isfinite(regret), levels, _UNAVAILABLE)


_REGRET_OF_LEVEL = np.append(_WORST_REGRET * (np.arange(255) / 254) ** 2, np.inf)


class _Objective:
    def __init__(self, part: dict[str, Any], n_rows: Array, calibrator: Array) -> None:
        self.calibrator = calibrator
        self.forest = Forest.from_dict(part["forest"])
        self.tasks, self.winner = unpack(part["tasks"]), unpack(part["winner"])
        self.cv, self.test = unpack(part["cv"]), unpack(part["test"])
        self.near = np.unpackbits(unpack(part["near"]), axis=1, count=self.cv.shape[1])
        self.sharpness = _CHOICE_SHARPNESS * np.sqrt(n_rows[self.tasks])

    @cached_property
    def _tables(self) -> Array:
        """(3, tasks, settings): the test regret, the odds of being chosen, and those times the cost."""
        test = np.minimum(_REGRET_OF_LEVEL[self.test], _WORST_REGRET)
        cv = np.minimum(_REGRET_OF_LEVEL[self.cv], 2 * _WORST_REGRET)
        odds = np.exp(-np.minimum(self.sharpness[:, None] * cv, 600.0))
        return np.stack([test, odds, odds * (test + _COST_OF_A_MISS * (1 - self.near))])

    def shortlist(self, rows: Array, share: Array, allowed: Array, length: int) -> dict[int, float]:
        """Greedily, the settings from which choosing by cross-validation does best on these tasks' tests.

        Each comes with the regret that is expected once it has been tried.
        """
        test, odds, cost = self._tables.take(rows, axis=1)
        total_odds, total_cost = np.zeros((2, len(rows), 1))
        handicap = np.where(allowed, _OWN_REGRET_SHARE * (share @ test), np.inf)
        picks: dict[int, float] = {}
        taken = np.zeros(len(allowed))
        for position in range(min(length, int(allowed.sum()))):
            expected = share @ ((total_cost + cost) / (total_odds + odds))
            # A blend gains from members that err differently, which scores alone cannot show.
            crowded = _WORST_REGRET * (taken >= 2 + position // 4)
            pick = int((expected + crowded + handicap).argmin())
            picks[pick], handicap[pick] = float(expected[pick]), np.inf
            taken += self.calibrator == self.calibrator[pick]
            total_odds += odds[:, pick, None]
            total_cost += cost[:, pick, None]
        return picks


class RegretModel(MetaModel):
    kind = "regret"

    def __init__(self, content: dict[str, Any], *, fixed: bool = False) -> None:
        super().__init__(content)
        self.is_portfolio = fixed
        self._parts: dict[str, _Objective] = {}
        self._portfolios: dict[tuple[Any, ...], list[Ranked]] = {}
        self._low, self._high = np.array(content["low"], float), np.array(content["high"], float)
        self._typical = np.array(content.get("typical", (self._low + self._high) / 2), float)
        self._high[np.isin(content["features"], GROWING_WITH_ROWS)] = np.inf
        tasks = content["tasks"]
        self._dataset, self._classifier, self._n_rows, self._n_classes = (
            unpack(tasks[name]) for name in ("dataset", "classifier", "n_rows", "n_classes")
        )
        self._weight = unpack(tasks["weight"]) if "weight" in tasks else np.ones(len(self._dataset))

    @classmethod
    def train(cls, results: MetaDataset) -> "RegretModel":
        tasks, features = results.tasks, squash(results.features)
        used = features[results.used]
        margin = _FOREIGN_DISTANCE * used.std(axis=0) + 0.5
        datasets, dataset = np.unique(tasks["dataset"].to_numpy(dtype=str), return_inverse=True)
        classifiers, classifier = np.unique(tasks["classifier"].to_numpy(dtype=str), return_inverse=True)
        content = describe_source(results) | {
            "low": (used.min(axis=0) - margin).round(3).tolist(),
            "high": (used.max(axis=0) + margin).round(3).tolist(),
            "typical": np.median(used, axis=0).round(3).tolist(),
            "datasets": datasets.tolist(),
            "classifiers": classifiers.tolist(),
            "tasks": {
                "dataset": pack(dataset, "<i4"),
                "classifier": pack(classifier, "<i4"),
                "n_rows": pack(tasks["n_calibration"].to_numpy(), "<i4"),
                "n_classes": pack(tasks["n_classes"].to_numpy(), "<i4"),
                "weight": pack(results.task_weights, "<f4"),
            },
            "objectives": {
                name: _train_objective(
                    features[outcomes.tasks], outcomes, results.task_weights[outcomes.tasks]
                )
                for name, outcomes in results.outcomes.items()
            },
        }
        return cls(content)

    @cached_property
    def portfolio(self) -> "RegretModel":
        """The same knowledge without the forest: one fixed list for two classes, and one for more."""
        return RegretModel({key: value for key, value in self.content.items() if key != "prior"}, fixed=True)

    def _part(self, objective: str) -> _Objective:
        if objective not in self._parts:
            calibrator = np.unique([setting.calibrator for setting in self.settings], return_inverse=True)[1]
            self._parts[objective] = _Objective(
                self.content["objectives"][objective], self._n_rows, calibrator
            )
        return self._parts[objective]

    def advise(self, query: Query) -> Advice:
        names = self.content["features"]
        point = feature_vector(query.features, names, self._typical)
        beyond = np.maximum(self._low - point, point - self._high)
        if self.is_portfolio:
            return Advice(self._portfolio_for(query))
        if beyond.max() > 0:
            name = names[int(beyond.argmax())]
            note = (
                f"These scores are unlike any in the knowledge base ({name} is {query.features[name]:.4g}), "
                "so a fixed portfolio of robust settings was used."
            )
            return Advice(self._portfolio_for(query), [note])
        part = self._part(query.objective)
        share = part.forest.similarity(point) * self._weight[part.tasks]
        if query.classifier in self.content["classifiers"]:
            hinted = self._classifier[part.tasks] == self.content["classifiers"].index(query.classifier)
            share[hinted] *= _HINT_WEIGHT
        rows = np.flatnonzero(share)
        rows = rows[np.argsort(-share[rows], kind="stable")[:_MOST_NEIGHBOURS]]
        share = share[rows] / share[rows].sum()
        similar = [
            self._describe(part, row, float(s))
            for row, s in zip(rows[: query.n_similar], share, strict=False)
        ]
        return Advice(
            self._rank(part, rows, share, query, self._neighbourhood(part, rows, share)), [], similar
        )

    def _neighbourhood(self, part: _Objective, rows: Array, share: Array) -> str:
        """These tasks, the closest first, in words."""
        dataset, classifier, *_ = self._describe(part, rows[0], 0.0)
        own = share @ (self._weight[part.tasks[rows]] > 1)
        yours = f"; your own carry {own:.0%} of the weight" if own else ""
        closest = dataset if classifier == "saved" else f"{classifier} on {dataset}"
        tasks = f"the {len(rows)} most similar past tasks, weighted by similarity"
        return f"{tasks} (the closest is {closest}{yours})"

    def _rank(self, part: _Objective, rows: Array, share: Array, query: Query, whose: str) -> list[Ranked]:
        picks = part.shortlist(rows, share, query.allowed, query.length)
        near = part.near.take(rows, axis=0)[:, list(picks)].astype(bool)
        chances = np.minimum(share @ near, 1.0)
        gains = [max(before - after, 0.0) for before, after in pairwise([math.inf, *picks.values()])]
        ranked: list[Ranked] = []
        for pick, chance, gain in zip(picks, chances.tolist(), gains, strict=True):
            reason = f"It was within 1% of the best on {chance:.0%} of {whose}."
            ranked.append(Ranked(self.settings[pick], chance, reason, gain))
        return ranked

    def _portfolio_for(self, query: Query) -> list[Ranked]:
        binary = query.features["n_classes"] == 2
        key = query.objective, binary, query.length, query.allowed.tobytes()
        if key not in self._portfolios:
            part = self._part(query.objective)
            alike = (self._n_classes[part.tasks] == 2) == binary
            rows = np.flatnonzero(alike) if alike.any() else np.arange(len(alike))
            share = self._weight[part.tasks[rows]] / self._weight[part.tasks[rows]].sum(dtype=np.float64)
            whose = f"the known tasks with {'two' if binary else 'more than two'} classes"
            if len(self._portfolios) > 1000:
                self._portfolios.clear()
            self._portfolios[key] = self._rank(part, rows, share, query, whose)
        return list(self._portfolios[key])

    def _describe(self, part: _Objective, row: int, share: float) -> SimilarTask:
        task, winner = part.tasks[row], self.settings[part.winner[row]]
        dataset = self.content["datasets"][self._dataset[task]]
        classifier = self.content["classifiers"][self._classifier[task]]
        return SimilarTask(
            dataset, classifier, int(self._n_rows[task]), share, winner.calibrator, winner.params
        )


def _train_objective(features: Array, outcomes: Outcomes, weights: Array) -> dict[str, Any]:
    cv, test = regrets(outcomes.cv), regrets(outcomes.test)
    # The root keeps a few disasters from deciding every split.
    targets = np.sqrt(np.minimum((cv + test) / 2, 0.5 * _WORST_REGRET))
    is_near = near(outcomes.test, outcomes.chosen_loss[:, None]) & np.isfinite(outcomes.cv)
    return {
        "forest": Forest.grow(features, targets, weights).to_dict(),
        "tasks": pack(outcomes.tasks, "<i4"),
        "winner": pack(outcomes.winner, "<i2"),
        "cv": pack(_quantised(cv), "|u1"),
        "test": pack(_quantised(test), "|u1"),
        "near": pack(np.packbits(is_near, axis=1), "|u1"),
    }
