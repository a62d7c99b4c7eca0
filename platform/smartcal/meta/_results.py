"""A knowledge base's results as matrices of tasks by settings."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from smartcal.calibrators import REGISTRY, Setting
from smartcal.errors import InputError
from smartcal.inputs import Array
from smartcal.meta._features import FEATURE_VERSION
from smartcal.metrics import arrays

SET_OBJECTIVES = ("set_size", "cp_ece", "uniform_cp_ece")
OBJECTIVES = (*arrays.LOSSES, *SET_OBJECTIVES)

#: Regret is log((loss + 0.01) / (best loss + 0.01)): a ratio, except among losses too small to matter.
REGRET_OFFSET = 0.01
# Together a team's tasks weigh this share of the shipped ones, but no one of them more than so many.
_TEAM_SHARE, _MOST_TEAM_WEIGHT = 0.25, 20.0


def regrets(losses: Array, reference: Array | None = None) -> Array:
    """Each loss's regret against the reference, by default its row's best; infinite where the loss is."""
    best = losses.min(axis=1, keepdims=True) if reference is None else reference
    return np.log((losses + REGRET_OFFSET) / (best + REGRET_OFFSET))


def near(losses: Array, reference: Array) -> Array:
    """Within 1%, or 0.005, of the reference, or better."""
    return losses <= reference + np.maximum(0.01 * reference, 0.005)


@dataclass(frozen=True, eq=False)
class Outcomes:
    """One objective's losses, (tasks, settings). Infinity marks a setting that was not run or may not win."""

    #: Each task's position in the `MetaDataset`.
    tasks: Array
    cv: Array
    test: Array

    @cached_property
    def winner(self) -> Array:
        """Chosen on ``cv``; ties go to the first by name and then by parameters."""
        return self.cv.argmin(axis=1)

    @cached_property
    def chosen_loss(self) -> Array:
        return self.test[np.arange(len(self.test)), self.winner]

    def take(self, keep: Array) -> "Outcomes":
        return Outcomes(self.tasks[keep], self.cv[keep], self.test[keep])


@dataclass(frozen=True, eq=False)
class MetaDataset:
    """``tasks`` is a DataFrame with dataset, family, classifier and n_calibration among its columns."""

    tasks: Any
    feature_names: list[str]
    features: Array
    settings: list[Setting]
    outcomes: dict[str, Outcomes]

    @classmethod
    def from_tables(cls, tables: Any) -> "MetaDataset":
        """From what a knowledge base's ``training_tables()`` returns."""
        scores = tables.scores[tables.scores["calibrator"].isin(list(REGISTRY))]
        if not len(scores):
            raise InputError(
                "The knowledge base has no results to learn from. Run `smartcal kb seed` or `smartcal build`."
            )
        current = tables.tasks.index[tables.tasks["feature_version"] == FEATURE_VERSION]
        scores = scores[scores["task_id"].isin(current)]
        if not len(scores):
            raise InputError(
                f"No task in the knowledge base has meta-features of version {FEATURE_VERSION}, which this "
                "release uses. Run `smartcal kb seed`, or the builds again."
            )
        pairs = scores.groupby(["calibrator", "params"], observed=True)
        found = [Setting(name, params) for name, params in pairs.size().index]
        settings = sorted(found)
        column = np.array([settings.index(setting) for setting in found])[pairs.ngroup().to_numpy()]
        row = tables.tasks.index.get_indexer(scores["task_id"])

        def matrix(metric: str, split: str) -> Array:
            result = np.full((len(tables.tasks), len(settings)), np.inf)
            mine = (scores["metric"] == metric).to_numpy()
            result[row[mine], column[mine]] = scores[split].to_numpy(dtype=float)[mine]
            return np.where(np.isnan(result), np.inf, result)

        outcomes = {}
        for objective in OBJECTIVES:
            cv, test = matrix(objective, "cv"), matrix(objective, "test")
            cv[~_may_win(objective, matrix, settings) | np.isinf(test)] = np.inf
            # A task on which one setting ran says nothing about choosing.
            useful = np.isfinite(cv).any(axis=1) & (np.isfinite(test).sum(axis=1) > 1)
            if useful.any():
                outcomes[objective] = Outcomes(np.flatnonzero(useful), cv[useful], test[useful])
        if not outcomes:
            raise InputError("No task in the knowledge base has results for two or more settings.")
        # A task that lacks a meta-feature is taken to be typical in it.
        known = tables.features.reindex(current).dropna(axis=1, how="all").sort_index(axis=1)
        features = known.reindex(tables.tasks.index).fillna(known.median())
        return cls(tables.tasks, list(features.columns), features.to_numpy(dtype=float), settings, outcomes)

    def only(self, keep: Array) -> "MetaDataset":
        """The outcomes of the tasks marked in ``keep``."""
        kept = {name: all_.take(keep[all_.tasks]) for name, all_ in self.outcomes.items()}
        outcomes = {name: some for name, some in kept.items() if len(some.tasks)}
        return replace(self, outcomes=outcomes)

    def splits(self, masks: Iterable[Array]) -> Iterator[tuple["MetaDataset", "MetaDataset"]]:
        """For each mask of held-out tasks, the others and those, if both have outcomes."""
        parts = ((self.only(~mask), self.only(mask)) for mask in masks)
        return ((seen, unseen) for seen, unseen in parts if seen.outcomes and unseen.outcomes)

    def about(self, *objectives: str) -> "MetaDataset":
        """The outcomes of these objectives alone."""
        return replace(
            self, outcomes={name: some for name, some in self.outcomes.items() if name in objectives}
        )

    @cached_property
    def used(self) -> Array:
        """The positions of the tasks that have outcomes."""
        return np.unique(np.concatenate([outcomes.tasks for outcomes in self.outcomes.values()]))

    @cached_property
    def calibrators(self) -> Array:
        """The name of each setting's calibrator."""
        return np.array([setting.calibrator for setting in self.settings])

    def families(self, objective: str) -> Array:
        """The family of each task among the objective's outcomes."""
        return self.tasks["family"].to_numpy(dtype=str)[self.outcomes[objective].tasks]

    @cached_property
    def task_weights(self) -> Array:
        """A team's own tasks count for more than the shipped ones: the fewer they are, the more each."""
        own = ~self.tasks["shipped"].to_numpy(dtype=bool)
        weight = _TEAM_SHARE * (~own).sum() / max(own.sum(), 1)
        return np.where(own, np.clip(weight, 1.0, _MOST_TEAM_WEIGHT), 1.0)

    def features_of(self, task: int) -> dict[str, float]:
        return dict(zip(self.feature_names, self.features[task].tolist(), strict=True))


def _may_win(objective: str, matrix: Any, settings: list[Setting]) -> Array:
    """Bars the maps that would ace a binned metric, or a CP-ECE, by saying nothing."""
    plain = Setting.of("temperature")
    if objective in arrays.BINNED:
        brier = matrix("brier", "cv")
        return brier <= arrays.brier_limit(brier.min(axis=1, keepdims=True))
    if objective.endswith("cp_ece") and plain in settings:
        size, accuracy = matrix("set_size", "cv"), matrix("accuracy", "cv")
        own = [settings.index(plain)]
        return arrays.sets_stay_useful(size, accuracy, size[:, own], accuracy[:, own])
    return np.array(True)
