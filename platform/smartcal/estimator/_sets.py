"""What an estimator can do when its calibration has prediction sets."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.metaestimators import available_if

from smartcal.calibration import Calibration
from smartcal.errors import InputError
from smartcal.estimator._fitted import Fitted
from smartcal.guarantees import Draws, Sets, blocks, keys_of_ids, read_sets
from smartcal.inputs import Array, Scores, Segments

# Later rows' draws must be independent of the split, of the fit and of the threshold's draws.
_PREDICTION_STREAM = 2


def _may_have_sets(estimator: Fitted) -> bool:
    return not estimator.__sklearn_is_fitted__() or estimator.calibration_.sets is not None


class WithSets(Fitted):
    """The sets are part of the calibration. The state of their random draws is the estimator's."""

    def _start_draws(self, *, is_copy: bool) -> None:
        if (sets := self.calibration_.sets) is not None:
            self._draws = Draws(np.random.default_rng([sets.seed, _PREDICTION_STREAM]), is_copy=is_copy)

    @property
    def _sets(self) -> Sets:
        if self._fitted.sets is None:
            raise AttributeError(
                "This calibrator has no prediction sets. Fit a ConformalClassifier for them."
            )
        return self._fitted.sets

    @property
    def thresholds_(self) -> Array:
        """The (K,) least conformity scores that put each class into a set."""
        return self._sets.thresholds

    @property
    def by_size_(self) -> pd.DataFrame:
        """For each set size among the threshold's rows: rows, coverage, accuracy and expected_accuracy."""
        sets = self._sets
        return pd.DataFrame(sets.by_size).assign(
            expected_accuracy=sets.expected_accuracy[sets.by_size["size"]]
        )

    @available_if(_may_have_sets)
    def predict_sets(
        self, scores: ArrayLike, row_ids: ArrayLike | None = None, segments: Segments | None = None
    ) -> Array:
        """Which of ``classes_`` each row's set holds. Sets are randomised.

        Parameters
        ----------
        scores : array-like of shape (n,) or (n, K)
        row_ids : array-like of shape (n,), default=None
            Whole numbers or text. With them, a row gets the same set in any batch and any process. Without,
            each call takes new draws; these repeat from run to run, except for the first rows of a loaded
            or copied classifier that is given fewer than 100.
        segments : array-like of shape (n,) or (n, columns), frame or dict, default=None
            For a classifier that was fitted with segments.

        Returns
        -------
        ndarray of shape (n, K)
            Booleans.
        """
        calibration, fitted_sets = self._fitted, self._sets
        rows, pieces = _read_in_blocks(calibration, scores, segments)
        id_keys = None if row_ids is None else keys_of_ids(row_ids, rows, fitted_sets.seed)
        if id_keys is None:
            self._draws.start(rows)
        sets = np.empty((rows, len(self.classes_)), dtype=bool)
        for span, block in pieces:
            keys = self._draws.keys(block.proba) if id_keys is None else id_keys[span]
            sets[span] = fitted_sets.predict(calibration.map, block, keys)[0]
        return sets

    @available_if(_may_have_sets)
    def predict_label_sets(
        self, scores: ArrayLike, row_ids: ArrayLike | None = None, segments: Segments | None = None
    ) -> list[list[Any]]:
        """Each row's set as a list of labels.

        Parameters
        ----------
        scores, row_ids, segments
            As for `predict_sets`.

        Returns
        -------
        list of list
            In the order of ``classes_``.
        """
        return [self.classes_[row].tolist() for row in self.predict_sets(scores, row_ids, segments)]

    @available_if(_may_have_sets)
    def expected_accuracy(self, sets: ArrayLike) -> Array:
        """For each set, how often the most probable label in a set of that size is the true one.

        Parameters
        ----------
        sets : array-like of shape (n, K)
            What `predict_sets` returned.

        Returns
        -------
        ndarray of shape (n,)
        """
        matrix = read_sets(sets)
        if matrix.shape[1] != len(self.classes_):
            raise InputError(f"sets has shape {matrix.shape}; expected shape (n, {len(self.classes_)}).")
        if not self._sets.expected_accuracy.size:
            raise InputError(
                "Accuracy by set size is not known after with_base_rate. Fit with base_rate= to have it."
            )
        return self._sets.expected_accuracy[matrix.sum(axis=1)]


def _read_in_blocks(
    calibration: Calibration, scores: ArrayLike, segments: Segments | None
) -> tuple[int, Iterator[tuple[slice, Scores]]]:
    """The number of rows, and `read_scores` in pieces, so that a large matrix is never copied whole."""
    is_narrow = len(calibration.schema.classes) == 2
    if is_narrow or not isinstance(scores, np.ndarray | pd.DataFrame) or scores.ndim != 2 or not scores.size:
        whole = calibration.read_scores(scores, segments)
        return len(whole), ((span, whole.take(span)) for span in blocks(*whole.proba.shape))
    codes, overall = calibration.read_segments(segments, len(scores)), calibration.for_segments(None)

    def read(span: slice) -> tuple[slice, Scores]:
        try:
            block = overall.read_scores(getattr(scores, "iloc", scores)[span])
        except InputError:
            # The whole matrix decides, and its errors count rows from the top.
            block = overall.read_scores(scores).take(span)
        return span, block.with_segments(None if codes is None else codes[span])

    return len(scores), map(read, blocks(*scores.shape))
