"""A scikit-learn meta-estimator that calibrates any classifier with `SmartCal`."""

import copy
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import BaseCrossValidator, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, _safe_indexing, get_tags, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, column_or_1d, has_fit_parameter

from smartcal.calibration import Calibration
from smartcal.deadline import Deadline
from smartcal.doubts import Doubt, OnDoubt
from smartcal.errors import InputError, SmartCalWarning
from smartcal.estimator import ShowsCalibration
from smartcal.inputs import (
    Array,
    BaseRate,
    Label,
    Sample,
    Schema,
    assign_folds,
    check_integer,
    fold_counts,
    later_folds,
    read_counts,
    read_sample,
    read_seed,
    read_weight,
    take_rows,
)
from smartcal.meta import MetaModel
from smartcal.serialisation import PathLike
from smartcal.tuning._constraints import Preserve
from smartcal.tuning._smartcal import SmartCal
from smartcal.tuning._update import StartFrom

# With time, this latest share of the rows is scored.
_LATER_SHARE = 0.7
_OWN_PARAMS = ("estimator", "cv", "n_jobs")
# The scores come with the classifier's own classes, so their columns cannot have been misread.
# A frozen classifier, though, may have learnt labels that were coded otherwise.
_ABOUT_CODING = ("reversed", "other class order")
_ABOUT_COLUMNS = (*_ABOUT_CODING, "never under one half", "falling in every row")


class SmartCalClassifier(ClassifierMixin, MetaEstimatorMixin, ShowsCalibration):
    """A classifier whose probabilities `SmartCal` has calibrated.

    Parameters
    ----------
    estimator : classifier, default=None
        Anything with ``predict_proba`` or ``decision_function``; None is logistic regression. Inside a
        ``FrozenEstimator`` it is used as it is, and all rows calibrate it. Otherwise its cross-validated
        scores calibrate a copy that is fitted on all rows.
    cv : int, splitter or iterable of splits, default=5
        A number gives stratified folds that keep ``groups`` whole. A row that is held out several times
        still counts once.
    metric, budget, time_limit, calibrators, meta_model, blend, preserve, base_rate, start_from, device
        As for `SmartCal`, with the same defaults. ``time_limit`` leaves out the classifier's own fits.
    positive, on_doubt
        As for `SmartCal`.
    n_jobs : int, default=None
        How many folds are fitted at once.
    random_state : int or None, default=0

    Attributes
    ----------
    estimator_ : classifier
        The fitted classifier.
    calibrator_ : SmartCal
        The fitted calibrator of its scores.
    classes_ : ndarray of shape (K,)

    Notes
    -----
    It calibrates the classifier's ``predict_proba`` if there is one, and its ``decision_function`` otherwise.
    With ``time``, each fold is scored by a classifier that was trained on earlier rows, and the final
    classifier is trained on all rows alike. It passes scikit-learn's ``check_estimator``, except for the two
    checks that a weight equals repeated rows, because weights are relative here.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = make_classification(300, random_state=0)
    >>> SmartCalClassifier(GaussianNB(), budget=2).fit(X, y).predict_proba(X).shape
    (300, 2)
    """

    # As with GroupKFold, groups that are passed are wanted: the calibrator's own folds keep them whole.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        cv: int | BaseCrossValidator | Iterable[tuple[Array, Array]] = 5,
        *,
        metric: str | None = None,
        budget: int | None = None,
        time_limit: float | None = None,
        calibrators: Sequence[str] | None = None,
        meta_model: MetaModel | PathLike | None = None,
        blend: bool = True,
        preserve: Preserve = "auto",
        base_rate: BaseRate | None = None,
        start_from: StartFrom | None = None,
        device: str | None = None,
        positive: Label | None = None,
        on_doubt: OnDoubt = "raise",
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
        self.preserve = preserve
        self.base_rate = base_rate
        self.start_from = start_from
        self.device = device
        self.positive = positive
        self.on_doubt = on_doubt
        self.n_jobs = n_jobs
        self.random_state = random_state

    def __sklearn_clone__(self) -> Self:
        # A clone of the earlier calibrator would be unfitted.
        bare = copy.copy(self).set_params(start_from=None)
        return BaseEstimator.__sklearn_clone__(bare).set_params(start_from=self.start_from)

    def _base(self) -> Any:
        if self.estimator is not None:
            return self.estimator
        default = LogisticRegression()
        return default.set_fit_request(sample_weight=True) if _routing() else default

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        segments: ArrayLike | None = None,
        *,
        counts: ArrayLike | None = None,
        time: ArrayLike | None = None,
        **fit_params: object,
    ) -> Self:
        """Fit the classifier, unless it is frozen, and the calibrator of its scores.

        Parameters
        ----------
        X : array-like of shape (n, features)
        y : array-like of shape (n,)
        sample_weight : array-like of shape (n,), default=None
            For the calibrator, and for the classifier if it takes weights.
        groups : array-like of shape (n,), default=None
            For the splitter and the calibrator.
        segments : array-like, frame or dict, default=None
            As for `SmartCal`. Pass them to `predict_proba` too.
        counts : array-like of shape (n,), or int, default=None
            How many independent rows each row stands for. The classifier gets them as weights.
        time : array-like of shape (n,), default=None
            As for `SmartCal`. A number as ``cv`` then gives folds that are scored by fits on earlier rows.
        **fit_params
            For the classifier's ``fit``; those with an entry for each row are cut to each fold. With
            scikit-learn's metadata routing, all metadata go to whichever of the classifier and the splitter
            asks for them.

        Returns
        -------
        self
        """
        columns = sample_weight, groups, segments, counts, time
        fitted, calibrator, scores, sample, schema = self._scored(X, y, *columns, **fit_params)
        doubts = []
        for doubt in calibrator.doubts_about(sample, schema, scores):
            if isinstance(fitted, FrozenEstimator) and doubt.kind in _ABOUT_CODING:
                cause = "Code the labels as they were when the classifier was trained."
                doubts.append(Doubt(doubt.kind, doubt.finding, cause, 'on_doubt="warn"', "--on-doubt warn"))
            elif doubt.kind not in _ABOUT_COLUMNS:
                doubts.append(doubt)
        self.calibrator_ = calibrator.fit_sample(sample, schema, doubts)
        self.estimator_, self.classes_ = fitted, fitted.classes_
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(fitted, name):
                setattr(self, name, getattr(fitted, name))
        return self

    def _scored(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, segments: Any = None,
        counts: Any = None, time: Any = None, **fit_params: object,
    ) -> tuple[Any, SmartCal, Array, Sample, Schema]:  # fmt: skip
        """The fitted classifier; the calibrator to fit; and held-out scores, as given and as read."""
        base = self._base()
        if isinstance(base, type):
            raise InputError(f"estimator must be an instance; write {base.__name__}(), with the brackets.")
        if not (hasattr(base, "predict_proba") or hasattr(base, "decision_function")):
            raise InputError(f"{type(base).__name__} has neither predict_proba nor decision_function.")
        params = self.get_params(deep=False)
        calibrator = SmartCal(**{name: params[name] for name in params.keys() - _OWN_PARAMS})
        calibrator.check_params()
        labels = column_or_1d(y, warn=True)
        check_classification_targets(labels)
        X, labels = indexable(X, labels)
        copies: Array
        if isinstance(base, FrozenEstimator):
            fitted, rows, copies = base, np.arange(len(labels)), np.ones(len(labels))
            scores = _scores(fitted, X, fitted.classes_)
        else:
            is_weighted = sample_weight is not None or counts is not None
            weight = read_weight(sample_weight, len(labels), counts) if is_weighted else None
            for_fit, for_split = self._routed(base, weight, groups, fit_params)
            groups = for_split.get("groups") if groups is None else groups
            fitted = clone(base).fit(X, labels, **for_fit)
            if len(fitted.classes_) < 2:
                raise InputError("y holds only one class; calibration needs at least two.")
            # The folds go by the checked labels, weights and groups.
            uniform = np.full((len(labels), len(fitted.classes_)), 1 / len(fitted.classes_))
            given, _ = read_sample(
                uniform, labels, sample_weight=weight, groups=groups, time=time, classes=fitted.classes_
            )
            counts = None if counts is None else read_counts(counts, len(labels))
            takes_weight = [name for name, value in for_fit.items() if value is weight]
            dealt = self._dealt(given, counts) if takes_weight else None
            if dealt is None:
                splits = self._splits(X, labels, given, for_split)
                by_fold = [for_fit] * len(splits)
            else:
                kept = 1 - dealt / np.maximum(dealt.sum(axis=0), 1)
                splits = [
                    (np.flatnonzero(k), np.flatnonzero(held)) for k, held in zip(kept, dealt, strict=True)
                ]
                by_fold = [for_fit | dict.fromkeys(takes_weight, weight * share) for share in kept]
            parts = Parallel(n_jobs=self.n_jobs)(
                delayed(_held_out_scores)(base, X, labels, given.weight, own, train, test, fitted.classes_)
                for own, (train, test) in zip(by_fold, splits, strict=True)
            )
            rows = np.concatenate([np.arange(len(labels))[test] for _, test in splits])
            scores, segments = np.concatenate(parts), take_rows(segments, rows)
            time = (
                None
                if time is None or not np.ptp(np.asarray(given.time)[rows])
                else take_rows(given.time, rows)
            )
            sample_weight = None if sample_weight is None else read_weight(sample_weight, len(labels))[rows]
            if dealt is not None:
                counts, copies = dealt[dealt > 0], np.ones(len(rows))
            else:
                counts, copies = None if counts is None else counts[rows], np.bincount(rows)[rows]
            # The copies of a row stay on one side of the calibrator's own folds.
            groups = take_rows(given.groups, rows) if groups is not None or copies.max() == 1 else rows

        kind = "probabilities" if hasattr(fitted, "predict_proba") else "logits"
        calibrator.set_params(input_kind=kind, classes=fitted.classes_)
        columns = {"sample_weight": sample_weight, "groups": groups, "segments": segments, "counts": counts}
        sample, schema = calibrator.read_sample(scores, labels[rows], time=time, **columns)
        # The copies of a row share its weight.
        sample = sample.with_weight(sample.weight / copies[sample.positions])
        if kind == "logits":
            # A lone decision value is for the second class, whichever is positive.
            schema = replace(schema, layout=replace(schema.layout, lone_class=1))
        return fitted, calibrator, scores, sample, schema

    def _routed(
        self, base: Any, weight: Array | None, groups: ArrayLike | None, fit_params: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The keywords for the classifier's ``fit`` and for the splitter's ``split``."""
        if _routing():
            own = {"sample_weight": weight, "groups": groups}
            given = {name: value for name, value in own.items() if value is not None} | fit_params
            routed = process_routing(self, "fit", **given)
            return dict(routed["estimator"]["fit"]), dict(routed["splitter"]["split"])
        route = None if weight is None else _weight_argument(base)
        return ({} if route is None else {route: weight}) | fit_params, {"groups": groups}

    def _dealt(self, given: Sample, counts: Array | None) -> Array | None:
        """(folds, n): each count shared among the folds, or None where rows must be held out whole.

        A count is of rows with one label, so a fit without all of them would be far off for their like.
        """
        if (
            counts is None
            or not isinstance(self.cv, Integral)
            or given.groups is not None
            or given.time is not None
        ):
            return None
        check_integer("cv", self.cv, 2)
        dealt = fold_counts(replace(given, counts=counts), int(self.cv), read_seed(self.random_state))
        return dealt[dealt.any(axis=1)]

    def _splits(
        self, X: Any, y: Array, given: Sample, for_split: dict[str, Any]
    ) -> list[tuple[Array, Array]]:
        if not isinstance(self.cv, Integral):
            return list(check_cv(self.cv, y, classifier=True).split(X, y, **for_split))
        check_integer("cv", self.cv, 2)
        if given.time is not None:
            fold_of = later_folds(given, int(self.cv), _LATER_SHARE)
            return [
                (np.flatnonzero(fold_of < f), np.flatnonzero(fold_of == f)) for f in range(fold_of.max() + 1)
            ]
        # Unlike scikit-learn's, these folds accept a class with fewer rows than there are folds.
        fold_of = assign_folds(given, int(self.cv), read_seed(self.random_state))
        if not fold_of.any():
            raise InputError("There is only one group, and cross-fitting needs some to hold out.")
        return [(np.flatnonzero(fold_of != f), np.flatnonzero(fold_of == f)) for f in np.unique(fold_of)]

    @property
    def calibration_(self) -> Calibration:
        """What was fitted to the classifier's scores."""
        check_is_fitted(self)
        return self.calibrator_.calibration_

    def save(self, path: PathLike) -> None:
        """Write the calibrator's file, which holds nothing of the classifier.

        What `smartcal.load` makes of it takes the classifier's ``predict_proba``, or for a classifier
        without one its ``decision_function``.

        Parameters
        ----------
        path : str or path
        """
        check_is_fitted(self)
        self.calibrator_.save(path)

    def export(self, path: PathLike, **options: Any) -> None:
        """Write the calibrator in a form that runs without SmartCal, on the scores that `save` names.

        Parameters
        ----------
        path : str or path
        **options
            As for `SmartCal.export`.
        """
        check_is_fitted(self)
        self.calibrator_.export(path, **options)

    def raw_scores(self, X: ArrayLike) -> Array:
        """The classifier's own scores, as ``calibrator_`` takes them.

        Parameters
        ----------
        X : array-like of shape (n, features)

        Returns
        -------
        ndarray of shape (n, K)
            Probabilities, or decision values if the classifier gives none.
        """
        check_is_fitted(self)
        return _scores(self.estimator_, X, self.classes_)

    def predict_proba(self, X: ArrayLike, segments: ArrayLike | None = None) -> Array:
        """Calibrated probabilities.

        Parameters
        ----------
        X : array-like of shape (n, features)
        segments : array-like, frame or dict, default=None
            As given to `fit`.

        Returns
        -------
        ndarray of shape (n, K)
        """
        scores = self.raw_scores(X)
        return self.calibrator_.predict_proba(scores, segments)

    def predict(self, X: ArrayLike, segments: ArrayLike | None = None) -> Array:
        """The label with the highest calibrated probability, or the choice of a rule in ``start_from``.

        Parameters
        ----------
        X : array-like of shape (n, features)
        segments : array-like, frame or dict, default=None
            As given to `fit`.

        Returns
        -------
        ndarray of shape (n,)
        """
        scores = self.raw_scores(X)
        return self.calibrator_.predict(scores, segments)

    def get_metadata_routing(self) -> MetadataRouter:
        """Where scikit-learn sends the metadata of `fit`.

        Returns
        -------
        MetadataRouter
            To this estimator, the classifier's ``fit`` and the splitter's ``split``.
        """
        router = MetadataRouter(owner=self).add_self_request(self)
        if isinstance(self.estimator, FrozenEstimator):
            return router
        router.add(estimator=self._base(), method_mapping=MethodMapping().add(caller="fit", callee="fit"))
        return router.add(splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self._base()).input_tags
        return tags


def classifier_fold(
    classifier: SmartCalClassifier, X: Any, y: Any, held_out: Any, deadline: Deadline, **columns: Any
) -> tuple[Calibration, Array]:
    """The calibration of a fold, which doubts nothing, and the raw scores of the ``held_out`` features."""
    fitted, calibrator, _, sample, schema = classifier._scored(X, y, **columns)
    return calibrator.calibrate(sample, schema, deadline), _scores(fitted, held_out, fitted.classes_)


def _routing() -> bool:
    return bool(get_config()["enable_metadata_routing"])


def _weight_argument(estimator: Any) -> str | None:
    """The keyword by which the estimator's ``fit`` takes weights."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        inner = _weight_argument(last)
        return inner and f"{name}__{inner}"
    if has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    message = f"{type(estimator).__name__} takes no sample_weight, so the weights count only in calibration."
    warnings.warn(message, SmartCalWarning, stacklevel=4)
    return None


def _for_rows(value: Any, rows: Array, n_rows: int) -> Any:
    """A fit parameter cut to ``rows``, if it has an entry for each row."""
    shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
    return take_rows(value, rows) if shape[:1] == (n_rows,) else value


def _held_out_scores(
    base: Any,
    X: Any,
    y: Array,
    weight: Array,
    params: dict[str, Any],
    train: Array,
    test: Array,
    classes: Array,
) -> Array:
    seen = np.unique(y[train][weight[train] > 0])
    if len(seen) == 1:
        certain, impossible = (1.0, 0.0) if hasattr(base, "predict_proba") else (0.0, -np.inf)
        return np.tile(np.where(classes == seen[0], certain, impossible), (len(y[test]), 1))
    X_train, X_test = _safe_indexing(X, train), _safe_indexing(X, test)
    if get_tags(base).input_tags.pairwise:
        X_train, X_test = _safe_indexing(X_train, train, axis=1), _safe_indexing(X_test, train, axis=1)
    cut = {name: _for_rows(value, train, len(y)) for name, value in params.items()}
    return _scores(clone(base).fit(X_train, y[train], **cut), X_test, classes)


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
