"""The estimator that turns a classifier's scores into prediction sets."""

import copy
import json
import warnings
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from smartcal.calibrators import FittedMap, LoadedCalibrator, MapEstimator, calibrator_document, maps
from smartcal.conformal._by_size import COLUMNS, count_by_size, expected_accuracies
from smartcal.conformal._calibration import CalibratorArgument, fit_calibration, read_calibrator_argument
from smartcal.conformal._draws import Draws, fresh_keys, keys_of_ids
from smartcal.conformal._matching import SizeMatch
from smartcal.conformal._metrics import read_sets
from smartcal.conformal._rows import (
    blocks,
    split_rows,
    warn_of_classes_in_every_set,
    warn_of_small_segments,
    warn_of_too_few,
    without_weights,
)
from smartcal.conformal._scores import SetRule
from smartcal.conformal._selection import OBJECTIVES
from smartcal.conformal._thresholds import ClassScores, class_thresholds, row_thresholds, segment_thresholds
from smartcal.doubts import doubts_about, doubts_about_scores, guesses_about, warn_of_doubts
from smartcal.errors import InputError, SmartCalWarning
from smartcal.inputs import (
    CONFIDENCE,
    Array,
    BaseRate,
    Sample,
    Schema,
    Scores,
    Segmentation,
    Segments,
    at_base_rate,
    check_choice,
    check_number,
    listing,
    read_base_rate,
    read_sample,
    read_seed,
)
from smartcal.serialisation import canonical_json
from smartcal.tuning import SmartCal

_RULE_PARAMS = ("method", "alpha", "per_class", "allow_empty", "raps_penalty", "raps_free")
# The split, the threshold's draws and those of later rows must be independent of each other and of fitting.
_THRESHOLD_STREAM, _PREDICTION_STREAM, _SPLIT_STREAM = 1, 2, 3


class ConformalClassifier(MapEstimator):
    """Sets of labels that hold the true one with probability at least 1 - alpha.

    Parameters
    ----------
    method : {"aps", "raps", "lac"}, default="aps"
        The conformity score.
    alpha : float, default=0.1
        The share of sets that may miss the true label.
    calibrator : str, estimator, CPAC or None, default="temperature"
        What maps the scores first: a calibrator's name, "auto", "size_matched", "cpac", "ps_full", an
        unfitted calibrator or `SmartCal`, or ``FrozenEstimator(fitted)`` for one fitted on other rows.
    objective : {"uniform_cp_ece", "cp_ece", "set_size"}, default="uniform_cp_ece"
        What "auto", "cpac" and "ps_full" minimise on held-out rows.
    per_class : bool, default=False
        Guarantee coverage within each true class.
    per_segment : bool, default=True
        Guarantee coverage within each segment, where `fit` is given segments.
    base_rate : float, sequence, dict or None, default=None
        The classes' shares where the sets will be used, as for `SmartCal`. By default the calibrator's.
    allow_empty : bool, default=False
        Leave a set empty when no label passes, instead of giving it the best one.
    threshold_share : float, default=0.5
        The share of the rows kept from the calibrator to set the threshold.
    reuse_rows : bool, default=False
        Fit the calibrator and the threshold on all rows, as the CPAC paper does. Voids the guarantee.
    raps_penalty : float, default=0.01
        What RAPS charges for each label beyond the first ``raps_free``.
    raps_free : int, default=5
    input_kind : {"probabilities", "logits"}, default="probabilities"
    classes : array-like of shape (K,) or None, default=None
        Each score column's label, as for `SmartCal`.
    random_state : int or None, default=0
        Seeds the split, the calibrator's tuning and the sets' draws.

    Attributes
    ----------
    thresholds_ : ndarray of shape (K,)
        The least conformity score that puts each class into a set.
    segment_thresholds_ : list of ndarray
        For each segment column, a row of thresholds for each level and a last one for missing values.
    by_size_ : DataFrame
        For each set size among the threshold's rows: rows, coverage, accuracy and expected_accuracy.
    calibrator_ : estimator or None
        The fitted calibrator, if ``calibrator`` named or was an estimator.
    doubts_ : tuple of Doubt
        What suggests that the scores or labels were misread.
    leaderboard_ : DataFrame
        After "auto", its candidates, the winner first.

    References
    ----------
    Romano, Sesia and Candès, "Classification with valid and adaptive coverage", 2020.
    Angelopoulos, Bates, Jordan and Malik, "Uncertainty sets for image classifiers using conformal
    prediction", 2021.
    Podkopaev and Ramdas, "Distribution-free uncertainty quantification for classification under label
    shift", 2021.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> proba = rng.dirichlet([0.3] * 4, 400)
    >>> y = rng.multinomial(1, proba).argmax(axis=1)
    >>> ConformalClassifier(alpha=0.1).fit(proba, y).predict_sets(proba).shape
    (400, 4)
    """

    def __init__(
        self,
        *,
        method: Literal["aps", "raps", "lac"] = "aps",
        alpha: float = 0.1,
        calibrator: CalibratorArgument = "temperature",
        objective: Literal["uniform_cp_ece", "cp_ece", "set_size"] = "uniform_cp_ece",
        per_class: bool = False,
        per_segment: bool = True,
        base_rate: BaseRate | None = None,
        allow_empty: bool = False,
        threshold_share: float = 0.5,
        reuse_rows: bool = False,
        raps_penalty: float = 0.01,
        raps_free: int = 5,
        input_kind: Literal["probabilities", "logits"] = "probabilities",
        classes: ArrayLike | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.method = method
        self.alpha = alpha
        self.calibrator = calibrator
        self.objective = objective
        self.per_class = per_class
        self.per_segment = per_segment
        self.base_rate = base_rate
        self.allow_empty = allow_empty
        self.threshold_share = threshold_share
        self.reuse_rows = reuse_rows
        self.raps_penalty = raps_penalty
        self.raps_free = raps_free
        self.input_kind = input_kind
        self.classes = classes
        self.random_state = random_state

    def fit(
        self,
        scores: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        segments: Segments | None = None,
    ) -> Self:
        """Fit the calibrator on some of the rows and set the threshold on the others.

        Parameters
        ----------
        scores : array-like of shape (n,) or (n, K)
            From rows that the classifier was not trained on.
        y : array-like of shape (n,)
        sample_weight : array-like of shape (n,), default=None
            Rows of weight 0 are left out; other weights must be equal.
        groups : array-like of shape (n,), default=None
            Rows that are not independent. A group stays on one side of the split.
        segments : array-like of shape (n,) or (n, columns), frame or dict, default=None
            Populations that each get the coverage. A `SmartCal` also corrects the probabilities by them.

        Returns
        -------
        self
        """
        rule = SetRule(**{name: getattr(self, name) for name in _RULE_PARAMS})
        check_choice("objective", self.objective, OBJECTIVES)
        check_choice("reuse_rows", self.reuse_rows, (False, True))
        check_choice("per_segment", self.per_segment, (False, True))
        check_number("threshold_share", self.threshold_share, 0.01, 0.99)
        seed, calibrator = read_seed(self.random_state), read_calibrator_argument(self.calibrator, rule)
        columns = {"sample_weight": sample_weight, "groups": groups, "segments": segments}
        sample, schema, classes_were_guessed = self._read(calibrator, scores, y, columns)
        doubts = doubts_about(
            sample, schema, scores, guesses_about(schema, None) if classes_were_guessed else ()
        )
        stated = calibrator.base_rate if isinstance(calibrator, SmartCal) else None
        stated = stated if self.base_rate is None else self.base_rate
        base_rate = None if stated is None else read_base_rate(stated, schema.classes)

        fitting = held = sample = without_weights(sample)
        splits = not (calibrator is None or isinstance(calibrator, FrozenEstimator) or self.reuse_rows)
        if splits:
            rng = np.random.default_rng([seed, _SPLIT_STREAM])
            fitting, held = split_rows(
                sample, self.threshold_share, self.per_class or stated is not None, rng
            )
        warn_of_too_few(held.y, schema.classes, rule, self.threshold_share if splits else 1)
        fitted = fit_calibration(calibrator, fitting, schema, rule, self.objective, base_rate, seed)

        self.schema_, self.map_, self.calibrator_, self.doubts_ = schema, fitted.map, fitted.estimator, doubts
        self.summary_, self.population_ = fitted.summary, fitted.population
        self.about_ = {**fitted.about, "rows": len(sample), "threshold_rows": len(held)}
        self._rule, self._seed, self._set_map = fitted.rule, seed, fitted.map
        self._draws = Draws(np.random.default_rng([seed, _PREDICTION_STREAM]), is_copy=False)
        self._set_thresholds(held)
        if self.base_rate_ is not None and not rule.per_class:
            warn_of_classes_in_every_set(self.thresholds_, schema.classes, rule.alpha, stacklevel=2)
        if self.segment_thresholds_ and schema.segmentation:
            warn_of_small_segments(self.segment_thresholds_, self.thresholds_, schema.segmentation, rule)
        warn_of_doubts(doubts)
        return self

    def _read(
        self, calibrator: Any, scores: ArrayLike, y: ArrayLike, columns: dict[str, Any]
    ) -> tuple[Sample, Schema, bool]:
        """``input_kind`` and ``classes`` may be given here or to the calibrator, but must not disagree."""
        frozen = isinstance(calibrator, FrozenEstimator)
        told = calibrator.schema_ if frozen else calibrator
        kind, classes = getattr(told, "input_kind", "probabilities"), getattr(told, "classes", None)
        if classes is not None and self.classes is not None and list(classes) != list(self.classes):  # type: ignore[arg-type]
            raise InputError("classes differs from the calibrator's classes; give it in one place only.")
        if frozen and self.input_kind not in ("probabilities", kind):
            raise InputError(f"input_kind is {self.input_kind!r} but the calibrator was fitted on {kind}.")
        given: dict[str, Any] = {
            "input_kind": kind if self.input_kind == "probabilities" else self.input_kind,
            "classes": classes if self.classes is None else self.classes,
        }
        if frozen:
            schema = told
            if schema.segmentation is None and columns["segments"] is not None:
                n_rows = len(schema.read_scores(scores))
                schema = replace(schema, segmentation=Segmentation.fit(columns["segments"], n_rows))
            sample = schema.read_sample(scores, y, **columns)
        elif isinstance(calibrator, SmartCal):
            sample, schema = clone(calibrator).set_params(**given).read_sample(scores, y, **columns)
        else:
            warn = not isinstance(calibrator, MapEstimator)  # an estimator's own fit warns
            sample, schema = read_sample(scores, y, warn=warn, **given, **columns)
        if schema.confidence:
            raise InputError(
                f"Prediction sets need a score for every class, which {CONFIDENCE} alone does not give. To "
                "bound the errors among accepted rows, use DecisionRule(max_error=...) (--max-error)."
            )
        return sample, schema, given["classes"] is None and getattr(calibrator, "start_from", None) is None

    def _set_thresholds(self, held: Sample) -> None:
        rule, shares, segmentation = self._rule, self.base_rate_, self.schema_.segmentation
        keys = fresh_keys(np.random.default_rng([self._seed, _THRESHOLD_STREAM]), len(held))
        true_scores = np.concatenate(
            [
                rule.true_scores(self.map_.apply(held.scores.take(span)).proba, held.y[span], keys[span])
                for span in blocks(len(held), held.n_classes)
            ]
        )
        self.thresholds_ = class_thresholds(rule, true_scores, held.y, held.n_classes, shares)
        self.segment_thresholds_: list[Array] = []
        if self.per_segment and segmentation and (codes := held.scores.segments) is not None:
            self.segment_thresholds_ = segment_thresholds(
                rule, true_scores, held.y, codes, segmentation, self.thresholds_, shares
            )
        needs_scores = not (rule.per_class or self.segment_thresholds_)
        self._class_scores = ClassScores.of(true_scores, held.y).thinned() if needs_scores else None
        in_use = held if shares is None else at_base_rate(held, shares)
        by_size = count_by_size(in_use, self._sets_and_proba, keys, self._seed)
        self._keep_sizes(by_size, expected_accuracies(by_size, held.n_classes))

    def _keep_sizes(self, by_size: pd.DataFrame, expected: Array) -> None:
        self._expected = expected
        self.by_size_ = by_size.assign(expected_accuracy=expected[by_size["size"]])

    def _sets_and_proba(self, scores: Scores, keys: Array) -> tuple[Array, Array]:
        proba = self._set_map.apply(scores).proba
        thresholds = row_thresholds(self.thresholds_, self.segment_thresholds_, scores.segments)
        return self._rule.sets(self._rule.scored(proba, keys), thresholds), proba

    @property
    def leaderboard_(self) -> pd.DataFrame:
        """The candidates of ``calibrator="auto"``, the winner first."""
        self._require_fitted()
        if "candidates" not in self.about_:
            raise AttributeError('Only calibrator="auto" has a leaderboard_.')
        return pd.DataFrame(self.about_["candidates"])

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
        self._require_fitted()
        rows, pieces = _read_in_blocks(self.schema_, scores)
        codes = self._read_segments(segments, rows)
        warn_of_doubts(doubts_about_scores(scores, self.schema_.input_kind))
        id_keys = None if row_ids is None else keys_of_ids(row_ids, rows, self._seed)
        if id_keys is None:
            self._draws.start(rows)
        sets = np.empty((rows, len(self.classes_)), dtype=bool)
        for span, block in pieces:
            keys = self._draws.keys(block.proba) if id_keys is None else id_keys[span]
            sets[span] = self._sets_and_proba(
                block if codes is None else block.with_segments(codes[span]), keys
            )[0]
        return sets

    def _read_segments(self, segments: Segments | None, rows: int) -> Array | None:
        segmentation = self.schema_.segmentation
        if segmentation is None:
            if segments is not None:
                raise InputError("The calibrator was fitted without segments, so it takes none.")
            return None
        if segments is not None:
            return segmentation.codes(segments, rows)
        if self.segment_thresholds_ or any(isinstance(m, maps.Segmented) for m in self._set_map.walk()):
            warnings.warn(
                f"The sets were fitted by {listing(segmentation.names)}, but no segments were given, so "
                "their coverage is not guaranteed.",
                SmartCalWarning,
                stacklevel=3,
            )
        return None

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
        self._require_fitted()
        matrix = read_sets(sets)
        if matrix.shape[1] != len(self.classes_):
            raise InputError(f"sets has shape {matrix.shape}; expected shape (n, {len(self.classes_)}).")
        if not self._expected.size:
            raise InputError(
                "Accuracy by set size is not known after with_base_rate. Fit with base_rate= to have it."
            )
        return self._expected[matrix.sum(axis=1)]

    def with_base_rate(self, base_rate: BaseRate, *, fitted_base_rate: BaseRate | None = None) -> Self:
        """A copy whose probabilities and coverage are for other class shares, without refitting.

        The sets still rank labels by the earlier probabilities, and only their thresholds move. Fitting with
        ``base_rate`` usually gives smaller sets, and keeps `expected_accuracy`.

        Parameters
        ----------
        base_rate : float, sequence or dict
            The second class's share of two, each class's share, or shares by label.
        fitted_base_rate : float, sequence or dict, default=None
            The shares among the fitted rows. Only a file from release 0.1.0 needs them.

        Returns
        -------
        ConformalClassifier
        """
        self._require_fitted()
        if self._class_scores is None and not self._rule.per_class:
            cause = "has thresholds by segment" if self.segment_thresholds_ else "comes from SmartCal 0.1.0"
            raise InputError(
                f"This classifier {cause}, so its sets cannot keep their coverage at another base rate. "
                "Fit it again with base_rate (--base-rate)."
            )
        changed = super().with_base_rate(base_rate, fitted_base_rate=fitted_base_rate)
        changed._draws = copy.deepcopy(self._draws)
        if self.calibrator_ is not None:
            changed.calibrator_ = self.calibrator_.with_base_rate(
                base_rate, fitted_base_rate=fitted_base_rate
            )
        if self._class_scores is not None:
            shares = read_base_rate(base_rate, self.classes_)
            changed.thresholds_ = self._class_scores.thresholds(shares, self._rule.alpha)
            warn_of_classes_in_every_set(changed.thresholds_, self.classes_, self._rule.alpha, stacklevel=2)
        changed._keep_sizes(self.by_size_[:0], np.empty(0))
        return changed

    def to_document(self) -> dict[str, Any]:
        """The content of the calibrator file.

        Returns
        -------
        dict
            JSON values only.
        """
        self._require_fitted()
        section: dict[str, Any] = {
            "rule": asdict(self._rule),
            "thresholds": self.thresholds_.tolist(),
            "seed": self._seed,
            "by_size": self.by_size_[list(COLUMNS)].to_dict("list"),
            "expected_accuracy": self._expected.tolist(),
        }
        if self._class_scores is not None:
            section["class_scores"] = self._class_scores.to_dict()
        if self.segment_thresholds_:
            section["segment_thresholds"] = [table.tolist() for table in self.segment_thresholds_]
        # Version 1 has one map, and reads only the first threshold unless the rule is per class.
        is_new = np.ptp(self.thresholds_) > 0 and not self._rule.per_class
        if not self._expected.size:  # after with_base_rate
            section["map"], is_new = self._set_map.to_dict(), True
        return calibrator_document(
            self.schema_,
            self.map_,
            self.about_,
            json.loads(canonical_json(section)),
            summary=self.summary_,
            population=self.population_,
            least_version=2 if is_new else 1,
        )

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Self:
        """The classifier in a parsed calibrator file; `smartcal.load` is the way to call this.

        Parameters
        ----------
        document : dict

        Returns
        -------
        ConformalClassifier
        """
        kept, section = LoadedCalibrator.from_document(document), document["conformal"]
        n_classes, seed = len(kept.classes_), read_seed(int(section["seed"]))
        stored = {**section["rule"], "raps_free": int(section["rule"]["raps_free"])}
        match, tables = stored.pop("match"), section.get("segment_thresholds", [])
        segmentation = kept.schema_.segmentation
        per_segment = bool(tables) or segmentation is None
        loaded = cls(**stored, per_segment=per_segment, calibrator=FrozenEstimator(kept), random_state=seed)
        loaded.__dict__.update(vars(kept), calibrator_=None)
        kept.about_ = {}
        loaded._rule, loaded._seed = SetRule(**stored, match=match and SizeMatch(**match)), seed
        loaded._draws = Draws(np.random.default_rng([seed, _PREDICTION_STREAM]), is_copy=True)
        loaded._set_map = FittedMap.from_dict(section["map"]) if "map" in section else kept.map_
        loaded.thresholds_ = np.array(section["thresholds"], dtype=float).reshape(n_classes)
        columns = segmentation.columns if segmentation and tables else ()
        loaded.segment_thresholds_ = [
            np.array(table, dtype=float).reshape(column.n_levels + 1, -1)
            for table, column in zip(tables, columns, strict=True)
        ]
        class_scores = section.get("class_scores")
        loaded._class_scores = class_scores and ClassScores.from_dict(class_scores, n_classes)
        expected = np.array(section["expected_accuracy"], dtype=float)
        by_size = pd.DataFrame(section["by_size"])[list(COLUMNS)].astype(COLUMNS)
        loaded._keep_sizes(by_size, expected.reshape(0 if "map" in section else n_classes + 1))
        return loaded


def _read_in_blocks(schema: Schema, scores: ArrayLike) -> tuple[int, Iterator[tuple[slice, Scores]]]:
    """The number of rows, and the checked scores in pieces, so that a large matrix is never copied whole."""
    if not isinstance(scores, np.ndarray | pd.DataFrame) or scores.ndim != 2 or not scores.size:
        whole = schema.read_scores(scores)
        return len(whole), ((span, whole.take(span)) for span in blocks(*whole.proba.shape))

    def read(span: slice) -> tuple[slice, Scores]:
        try:
            return span, schema.read_scores(getattr(scores, "iloc", scores)[span])
        except InputError:
            schema.read_scores(scores)  # fails too, and counts rows from the top of the whole matrix
            raise

    return len(scores), map(read, blocks(*scores.shape))
