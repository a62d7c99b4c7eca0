"""A scikit-learn meta-estimator that calibrates any classifier with `SmartCal`."""

import warnings
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, _safe_indexing, get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, column_or_1d, has_fit_parameter

from smartcal.errors import InputError, SmartCalWarning
from smartcal.inputs import Array, assign_folds, check_integer, read_sample, read_seed
from smartcal.tuning._smartcal import DEFAULT_BUDGET, SmartCal

_PASSED_ON = (
    "metric",
    "budget",
    "time_limit",
    "calibrators",
    "meta_model",
    "blend",
    "device",
    "random_state",
)


class SmartCalClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """A classifier whose probabilities `SmartCal` has calibrated.

    Parameters
    ----------
    estimator : classifier or None
        Anything with ``predict_proba`` or ``decision_function``; None is logistic regression. Inside a
        ``FrozenEstimator`` it is used as it is, and all rows calibrate it. Otherwise its cross-validated
        scores calibrate a copy that is fitted on all rows.
    cv : int, splitter or iterable of splits
        A number gives stratified folds that keep ``groups`` whole.
    n_jobs : int or None
        How many folds are fitted at once.

    The other parameters are those of `SmartCal`. After `fit`, ``estimator_`` is the classifier and
    ``calibrator_`` the fitted `SmartCal`.
    """

    def __init__(
        self,
        estimator: Any = None,
        cv: Any = 5,
        *,
        metric: str = "log_loss",
        budget: int = DEFAULT_BUDGET,
        time_limit: float | None = None,
        calibrators: Any = None,
        meta_model: Any = None,
        blend: bool = True,
        device: str | None = None,
        n_jobs: int | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.estimator = estimator
        self.cv = cv
        self.metric = metric
        self.budget = budget
        self.time_limit = time_limit
        self.calibrators = calibrators
        self.meta_model = meta_model
        self.blend = blend
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _base(self) -> Any:
        return LogisticRegression() if self.estimator is None else self.estimator

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        base = self._base()
        if isinstance(base, type):
            raise InputError(f"estimator must be an instance; write {base.__name__}(), with the brackets.")
        if not (hasattr(base, "predict_proba") or hasattr(base, "decision_function")):
            raise InputError(f"{type(base).__name__} has neither predict_proba nor decision_function.")
        calibrator = SmartCal(**{name: getattr(self, name) for name in _PASSED_ON})
        calibrator.check_params()
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        X, y = indexable(X, y)

        if isinstance(base, FrozenEstimator):
            fitted = base
            scores = _scores(fitted, X, fitted.classes_)
        else:
            weight = None if sample_weight is None else np.asarray(sample_weight, dtype=np.float64)
            route = None if weight is None else _weight_argument(base)
            fitted = _fit_copy(base, X, y, route, weight)
            splits = self._splits(X, y, weight, groups, fitted.classes_)
            parts = Parallel(n_jobs=self.n_jobs)(
                delayed(_held_out_scores)(base, X, y, route, weight, train, test, fitted.classes_)
                for train, test in splits
            )
            rows = np.concatenate([test for _, test in splits])
            scores, y = np.concatenate(parts), y[rows]
            sample_weight = None if weight is None else weight[rows]
            groups = None if groups is None else np.asarray(groups)[rows]

        kind = "probabilities" if hasattr(fitted, "predict_proba") else "logits"
        calibrator.set_params(input_kind=kind, classes=fitted.classes_)
        self.calibrator_ = calibrator.fit(scores, y, sample_weight, groups)
        self.estimator_, self.classes_ = fitted, fitted.classes_
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(fitted, name):
                setattr(self, name, getattr(fitted, name))
        return self

    def _splits(
        self, X: Any, y: Array, weight: Any, groups: Any, classes: Array
    ) -> list[tuple[Array, Array]]:
        if len(classes) < 2:
            raise InputError("y holds only one class; calibration needs at least two.")
        if not isinstance(self.cv, Integral):
            return list(check_cv(self.cv, y, classifier=True).split(X, y, groups))
        check_integer("cv", self.cv, 2)
        # Unlike scikit-learn's, these folds accept a class with fewer rows than there are folds.
        uniform = np.full((len(y), len(classes)), 1 / len(classes))
        sample, _ = read_sample(uniform, y, sample_weight=weight, groups=groups, classes=classes, warn=False)
        fold_of = assign_folds(sample, int(self.cv), read_seed(self.random_state))
        if not fold_of.any():
            raise InputError("There is only one group, and cross-fitting needs some to hold out.")
        return [(np.flatnonzero(fold_of != f), np.flatnonzero(fold_of == f)) for f in np.unique(fold_of)]

    def predict_proba(self, X: Any) -> Array:
        check_is_fitted(self)
        return self.calibrator_.predict_proba(_scores(self.estimator_, X, self.classes_))

    def predict(self, X: Any) -> Array:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self._base()).input_tags
        return tags


def _weight_argument(estimator: Any) -> str | None:
    """The keyword by which the estimator's ``fit`` takes weights."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        inner = _weight_argument(last)
        return inner and f"{name}__{inner}"
    if has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    message = f"{type(estimator).__name__} takes no sample_weight, so the weights count only in calibration."
    warnings.warn(message, SmartCalWarning, stacklevel=3)
    return None


def _fit_copy(base: Any, X: Any, y: Array, route: str | None, weight: Array | None) -> Any:
    return clone(base).fit(X, y, **({} if route is None else {route: weight}))


def _held_out_scores(
    base: Any, X: Any, y: Array, route: str | None, weight: Any, train: Array, test: Array, classes: Array
) -> Array:
    seen = np.unique(y[train] if weight is None else y[train][weight[train] > 0])
    if len(seen) == 1:
        certain, impossible = (1.0, 0.0) if hasattr(base, "predict_proba") else (0.0, -np.inf)
        return np.tile(np.where(classes == seen[0], certain, impossible), (len(test), 1))
    X_train, X_test = _safe_indexing(X, train), _safe_indexing(X, test)
    if get_tags(base).input_tags.pairwise:
        X_train, X_test = _safe_indexing(X_train, train, axis=1), _safe_indexing(X_test, train, axis=1)
    fitted = _fit_copy(base, X_train, y[train], route, None if weight is None else weight[train])
    return _scores(fitted, X_test, classes)


def _scores(fitted: Any, X: Any, classes: Array) -> Array:
    """(n, K) probabilities or else decision values; a class that ``fitted`` never saw is impossible."""
    if hasattr(fitted, "predict_proba"):
        own, impossible = np.asarray(fitted.predict_proba(X)), 0.0
    else:
        own, impossible = np.asarray(fitted.decision_function(X)), -np.inf
        if own.ndim == 1:
            own = np.column_stack([np.zeros(len(own)), own])
    if own.shape[1] != len(fitted.classes_):
        raise InputError(
            f"The classifier gives {own.shape[1]} scores a row for {len(fitted.classes_)} classes; "
            'one for each class is needed. For an SVC, use decision_function_shape="ovr".'
        )
    column = {label: index for index, label in enumerate(classes)}
    scores = np.full((len(own), len(classes)), impossible)
    scores[:, [column[label] for label in fitted.classes_]] = own
    return scores
