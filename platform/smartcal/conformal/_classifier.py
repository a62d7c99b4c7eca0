"""The estimator that turns a classifier's scores into prediction sets."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.frozen import FrozenEstimator

from smartcal.calibrators import (
    FittedMap,
    LoadedCalibrator,
    MapEstimator,
    calibrator_document,
    open_calibrator,
)
from smartcal.conformal._draws import fresh_keys, keys_of_ids
from smartcal.conformal._front import fit_front, read_front
from smartcal.conformal._judging import OBJECTIVES
from smartcal.conformal._matching import SizeMatch, fit_sigmoid
from smartcal.conformal._metrics import chance_of_truth, read_sets, size_table
from smartcal.conformal._rows import split_rows, warn_of_too_few, without_weights
from smartcal.conformal._scores import SetRule
from smartcal.conformal._targets import POOLED_ROWS
from smartcal.errors import InputError
from smartcal.inputs import (
    Array,
    Sample,
    Schema,
    Scores,
    check_choice,
    check_number,
    read_sample,
    read_seed,
    row_blocks,
    subsample,
)
from smartcal.serialisation import canonical_json

_RULE_PARAMS = ("method", "alpha", "per_class", "allow_empty", "raps_penalty", "raps_free")
_BY_SIZE = {"size": int, "rows": int, "coverage": float, "accuracy": float}
# The split, the threshold's draws and those of later rows must be independent of each other and of fitting.
_THRESHOLD_STREAM, _PREDICTION_STREAM, _SPLIT_STREAM = 1, 2, 3
# Accuracy by size comes from a sample of a matrix that is past both of these.
_COUNTED_ROWS, _COUNTED_CELLS = 10_000, 10_000_000


class ConformalClassifier(MapEstimator):
    """Sets of labels that hold the true one with probability at least 1 - alpha.

    Parameters
    ----------
    method : "aps", "raps" or "lac"
        The conformity score.
    alpha : float
        The share of sets that may miss the true label.
    calibrator : str, estimator, `CPAC` or None
        What maps the scores first: a calibrator's name, "auto", "size_matched", "cpac", "ps_full", an
        unfitted calibrator or `SmartCal`, or ``FrozenEstimator(fitted)`` for one fitted on other rows.
    objective : "uniform_cp_ece", "cp_ece" or "set_size"
        What "auto", "cpac" and "ps_full" minimise on held-out rows.
    per_class : bool
        Guarantee coverage within each true class.
    allow_empty : bool
        Leave a set empty when no label passes, instead of giving it the best one.
    threshold_share : float
        The share of the rows kept from the calibrator to set the threshold.
    reuse_rows : bool
        Fit the calibrator and the threshold on all rows, as the CPAC paper does. Voids the guarantee.
    raps_penalty, raps_free
        RAPS charges ``raps_penalty`` for each label beyond the first ``raps_free``.
    input_kind, classes, random_state
        As for `SmartCal`.

    Attributes
    ----------
    thresholds_ : (K,) array
        The least conformity score that puts each class into a set.
    by_size_ : DataFrame
        For each set size among the threshold's rows: rows, coverage, accuracy and expected_accuracy.
    calibrator_ : estimator or None
        The fitted calibrator, if ``calibrator`` named or was an estimator.
    leaderboard_ : DataFrame
        After "auto", its candidates, the winner first.

    Examples
    --------
    >>> proba = np.random.default_rng(0).dirichlet([0.3] * 4, 400)
    >>> ConformalClassifier(alpha=0.1).fit(proba, proba.argmax(axis=1)).predict_sets(proba).shape
    (400, 4)
    """

    def __init__(
        self,
        *,
        method: str = "aps",
        alpha: float = 0.1,
        calibrator: Any = "temperature",
        objective: str = "uniform_cp_ece",
        per_class: bool = False,
        allow_empty: bool = False,
        threshold_share: float = 0.5,
        reuse_rows: bool = False,
        raps_penalty: float = 0.01,
        raps_free: int = 5,
        input_kind: str = "probabilities",
        classes: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.method = method
        self.alpha = alpha
        self.calibrator = calibrator
        self.objective = objective
        self.per_class = per_class
        self.allow_empty = allow_empty
        self.threshold_share = threshold_share
        self.reuse_rows = reuse_rows
        self.raps_penalty = raps_penalty
        self.raps_free = raps_free
        self.input_kind = input_kind
        self.classes = classes
        self.random_state = random_state

    def fit(self, scores: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the calibrator on some of the rows and set the threshold on the others.

        Rows of weight 0 are left out; other weights must be equal. A group stays on one side.
        """
        rule = SetRule(**{name: getattr(self, name) for name in _RULE_PARAMS})
        check_choice("objective", self.objective, OBJECTIVES)
        check_choice("reuse_rows", self.reuse_rows, (False, True))
        check_number("threshold_share", self.threshold_share, 0.01, 0.99)
        seed, calibrator = read_seed(self.random_state), read_front(self.calibrator, rule)
        sample, schema = self._read(calibrator, scores, y, sample_weight=sample_weight, groups=groups)
        fitting = held = sample = without_weights(sample)
        splits = not (calibrator is None or isinstance(calibrator, FrozenEstimator) or self.reuse_rows)
        if splits:
            rng = np.random.default_rng([seed, _SPLIT_STREAM])
            fitting, held = split_rows(sample, self.threshold_share, self.per_class, rng)
        warn_of_too_few(held.y, schema.classes, rule, self.threshold_share if splits else 1)
        front = fit_front(calibrator, fitting, schema, rule, self.objective, seed)

        thresholds, by_size = _conformalise(front.map, front.rule, held, seed)
        self.schema_, self.map_, self.calibrator_ = schema, front.map, front.estimator
        self.about_ = {**front.about, "rows": len(sample), "threshold_rows": len(held)}
        self._keep(front.rule, thresholds, by_size, _expected_accuracies(by_size, held.n_classes), seed)
        return self

    def _read(self, calibrator: Any, scores: Any, y: Any, **columns: Any) -> tuple[Sample, Schema]:
        """``input_kind`` and ``classes`` may be given here or to the calibrator, but must not disagree."""
        frozen = isinstance(calibrator, FrozenEstimator)
        told = calibrator.schema_ if frozen else calibrator
        kind = getattr(told, "input_kind", "probabilities")
        classes = getattr(told, "classes", None)
        if classes is not None and self.classes is not None and list(classes) != list(self.classes):
            raise InputError("classes differs from the calibrator's classes; give it in one place only.")
        if frozen:
            if self.input_kind not in ("probabilities", kind):
                raise InputError(
                    f"input_kind is {self.input_kind!r} but the calibrator was fitted on {kind}."
                )
            return told.read_sample(scores, y, **columns), told
        return read_sample(
            scores,
            y,
            input_kind=kind if self.input_kind == "probabilities" else self.input_kind,
            classes=classes if self.classes is None else self.classes,
            warn=not isinstance(calibrator, MapEstimator),  # an estimator's own fit warns
            **columns,
        )

    def _keep(
        self, rule: SetRule, thresholds: Array, by_size: pd.DataFrame, expected: Array, seed: int
    ) -> None:
        self._rule, self._expected, self._seed = rule, expected, seed
        self._generator = np.random.default_rng([seed, _PREDICTION_STREAM])
        self.thresholds_ = thresholds
        self.by_size_ = by_size.assign(expected_accuracy=expected[by_size["size"]])

    @property
    def leaderboard_(self) -> pd.DataFrame:
        self._require_fitted()
        if "candidates" not in self.about_:
            raise AttributeError('Only calibrator="auto" has a leaderboard_.')
        return pd.DataFrame(self.about_["candidates"])

    def predict_sets(self, scores: Any, row_ids: Any = None) -> Array:
        """(n, K) booleans: which of ``classes_`` each row's set holds.

        Sets are randomised. With ``row_ids`` (whole numbers or text) a row's set depends on the seed, its
        id and its scores alone. Without, each call takes the next draws of a seeded generator.
        """
        self._require_fitted()
        rows, blocks = _read_in_blocks(self.schema_, scores)
        keys = (
            fresh_keys(self._generator, rows) if row_ids is None else keys_of_ids(row_ids, rows, self._seed)
        )
        sets = np.empty((rows, len(self.classes_)), dtype=bool)
        for span, block in blocks:
            scored = self._rule.scored(self.map_.apply(block).proba, keys[span])
            sets[span] = self._rule.sets(scored, self.thresholds_)
        return sets

    def predict_label_sets(self, scores: Any, row_ids: Any = None) -> list[list[Any]]:
        """`predict_sets` as a list of labels for each row, in the order of ``classes_``."""
        return [self.classes_[row].tolist() for row in self.predict_sets(scores, row_ids)]

    def expected_accuracy(self, sets: Any) -> Array:
        """For each set, how often the most probable label in a set of that size is the true one."""
        self._require_fitted()
        sets = read_sets(sets)
        if sets.shape[1] != len(self.classes_):
            raise InputError(f"sets has shape {sets.shape}; expected shape (n, {len(self.classes_)}).")
        return self._expected[sets.sum(axis=1)]

    def to_document(self) -> dict[str, Any]:
        self._require_fitted()
        section = {
            "rule": asdict(self._rule),
            "thresholds": self.thresholds_.tolist(),
            "seed": self._seed,
            "by_size": self.by_size_[list(_BY_SIZE)].to_dict("list"),
            "expected_accuracy": self._expected.tolist(),
        }
        return calibrator_document(self.schema_, self.map_, self.about_, json.loads(canonical_json(section)))

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Self:
        """The classifier in a parsed calibrator file; `smartcal.load` is the way to call this."""
        schema, fitted = open_calibrator(document)
        section, n_classes = document["conformal"], len(schema.classes)
        stored = {**section["rule"], "raps_free": int(section["rule"]["raps_free"])}
        match = stored.pop("match")
        rule = SetRule(**stored, match=match and SizeMatch(**match))
        thresholds = np.array(section["thresholds"], dtype=float).reshape(n_classes)
        expected = np.array(section["expected_accuracy"], dtype=float).reshape(n_classes + 1)
        by_size = pd.DataFrame(section["by_size"])[list(_BY_SIZE)].astype(_BY_SIZE)
        seed, kept = read_seed(int(section["seed"])), LoadedCalibrator()
        kept.schema_, kept.map_, kept.about_ = schema, fitted, {}
        loaded = cls(**stored, calibrator=FrozenEstimator(kept), random_state=seed)
        loaded.schema_, loaded.map_, loaded.about_ = schema, fitted, dict(document["about"])
        loaded.calibrator_ = None
        loaded._keep(rule, thresholds, by_size, expected, seed)
        return loaded


def _blocks(rows: int, n_classes: int) -> list[slice]:
    return row_blocks(rows, n_classes, min_rows=32)


def _calibrated_blocks(
    fitted: FittedMap, sample: Sample, keys: Array
) -> Iterator[tuple[Array, Array, Array]]:
    """Probabilities, labels and keys, a few rows at a time."""
    for span in _blocks(len(sample), sample.n_classes):
        yield fitted.apply(sample.scores.take(span)).proba, sample.y[span], keys[span]


def _conformalise(fitted: FittedMap, rule: SetRule, held: Sample, seed: int) -> tuple[Array, pd.DataFrame]:
    """The thresholds, and how the sets of each size do on the rows that set them."""
    keys = fresh_keys(np.random.default_rng([seed, _THRESHOLD_STREAM]), len(held))
    true_scores = [rule.true_scores(*block) for block in _calibrated_blocks(fitted, held, keys)]
    thresholds, outcomes = rule.thresholds(np.concatenate(true_scores), held.y, held.n_classes), []
    counted = subsample(held, max(_COUNTED_ROWS, _COUNTED_CELLS // held.n_classes), seed)
    for proba, y, block_keys in _calibrated_blocks(fitted, counted, keys[: len(counted)]):
        sets = rule.sets(rule.scored(proba, block_keys), thresholds)
        outcomes.append((sets.sum(axis=1), sets[np.arange(len(y)), y], chance_of_truth(y, sets, proba)))
    sizes, covered, correct = map(np.concatenate, zip(*outcomes, strict=True))
    return thresholds, size_table(sizes, coverage=covered, accuracy=correct)


def _read_in_blocks(schema: Schema, scores: Any) -> tuple[int, Iterator[tuple[slice, Scores]]]:
    """The number of rows, and the checked scores in pieces, so that a large matrix is never copied whole."""
    if not isinstance(scores, np.ndarray | pd.DataFrame) or scores.ndim != 2 or not scores.size:
        whole = schema.read_scores(scores)
        return len(whole), ((span, whole.take(span)) for span in _blocks(*whole.proba.shape))

    def read(span: slice) -> tuple[slice, Scores]:
        try:
            return span, schema.read_scores(getattr(scores, "iloc", scores)[span])
        except InputError:
            schema.read_scores(scores)  # fails too, and counts rows from the top of the whole matrix
            raise

    return len(scores), map(read, _blocks(*scores.shape))


def _expected_accuracies(by_size: pd.DataFrame, n_classes: int) -> Array:
    """Accuracy for sizes 0 to K: what was observed, drawn towards a smooth curve where rows are few."""
    rows, hits = np.zeros((2, n_classes + 1))
    rows[by_size["size"]], hits[by_size["size"]] = by_size["rows"], by_size["rows"] * by_size["accuracy"]
    smallness = -np.log(np.arange(1, n_classes + 1))
    intercept, slope = fit_sigmoid(smallness, hits[1:], rows[1:])
    curve = np.concatenate([[0.0], expit(intercept + slope * smallness)])
    return (hits + POOLED_ROWS * curve) / (rows + POOLED_ROWS)
