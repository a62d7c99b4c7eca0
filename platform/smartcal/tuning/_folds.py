"""Cross-validation folds that share everything that does not depend on the setting."""

from typing import NamedTuple

import numpy as np

from smartcal.calibrators import Calibrator, FitContext
from smartcal.inputs import TINY, Array, Sample, Scores, assign_folds
from smartcal.maps import FittedMap

# A gain on held-out rows is clear if it is this many standard errors, and this much in summed log loss.
_CLEAR_ERRORS = 2.5
CLEAR_GAIN = 4.0


class _Fold(NamedTuple):
    train: FitContext
    scores: Scores
    #: The fold's place among the held-out rows.
    span: slice


class Folds:
    """The first ``n_used`` of ``n_folds`` folds. ``y`` and ``weight`` list their rows, fold after fold."""

    def __init__(self, rows: Sample | FitContext, n_folds: int, seed: int, n_used: int | None = None) -> None:
        #: All the rows. A fit on it starts from what the folds have worked out.
        self.context = rows if isinstance(rows, FitContext) else FitContext(rows)
        sample = self.context.rows
        fold_of = assign_folds(sample, n_folds, seed)
        present = sample.weight > 0
        held_out = [np.flatnonzero((fold_of == fold) & present) for fold in range(fold_of.max() + 1)]
        # One row or one group leaves nothing to train on.
        held_out = held_out[:n_used] if len(held_out) > 1 else []
        sample.scores.log_proba  # noqa: B018 - taken once here, the folds inherit the logs
        self.rows = np.concatenate(held_out) if held_out else np.empty(0, dtype=np.intp)
        self.y, self.weight = sample.y[self.rows], sample.weight[self.rows]
        self.n_classes = sample.n_classes
        # Weights count as repeated rows when fitting, but a row held out is one test however heavy. The
        # rows of rare classes hold most of the information, so their weights set the scale.
        informative = self.weight * (1.0 + 1e-9 - sample.class_weight / sample.total_weight)[self.y] ** 2
        self.evidence = self.weight * min(1.0, informative.sum() / max(informative @ self.weight, TINY))
        ends = np.cumsum([len(rows) for rows in held_out], dtype=np.intp)
        self._folds = [
            _Fold(self.context.without(rows), sample.scores.take(rows), slice(end - len(rows), end))
            for rows, end in zip(held_out, ends, strict=True)
        ]

    def __len__(self) -> int:
        return len(self._folds)

    def new_table(self) -> Array:
        return np.empty((len(self.y), self.n_classes), order="F")

    def held_out_scores(self) -> list[Scores]:
        return [fold.scores for fold in self._folds]

    def fit_fold(self, calibrator: Calibrator, index: int) -> FittedMap:
        """A fit on the rows outside one fold."""
        return calibrator.fit_map(self._folds[index].train)

    def predict_fold(self, fitted: FittedMap, index: int, table: Array) -> slice:
        """Fill one fold's rows of ``table`` with a map's predictions."""
        fold = self._folds[index]
        table[fold.span] = fitted.transform(fold.scores)
        return fold.span

    def predict(self, calibrator: Calibrator) -> Array:
        """Out-of-fold probabilities of all held-out rows."""
        table = self.new_table()
        for index in range(len(self)):
            self.predict_fold(self.fit_fold(calibrator, index), index, table)
        return table

    def clearly_gains(self, gain: Array) -> bool:
        """Whether these gains, one for each held-out row, are more than luck. A group is one test."""
        gain, groups = gain * self.evidence, self.context.rows.groups
        if groups is not None:
            gain = np.bincount(np.unique(groups[self.rows], return_inverse=True)[1], gain)
        return bool(gain.sum() > max(CLEAR_GAIN, _CLEAR_ERRORS * gain.std() * np.sqrt(len(gain))))
