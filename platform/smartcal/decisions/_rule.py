"""The estimator that turns scores into decisions."""

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from smartcal.calibrators import (
    Calibrator,
    FitSummary,
    LoadedCalibrator,
    MapEstimator,
    Population,
    calibrator_document,
    list_calibrators,
    make_calibrator,
)
from smartcal.decisions._decision import Decision, read_costs
from smartcal.decisions._goals import Fitted, Guarantee, Rows, fit_costs, fit_guarantee
from smartcal.decisions._rows import split
from smartcal.doubts import doubts_about, guesses_about, warn_of_doubts
from smartcal.errors import InputError, SmartCalWarning
from smartcal.inputs import (
    Array,
    BaseRate,
    Sample,
    Schema,
    Segments,
    at_base_rate,
    check_choice,
    check_number,
    read_sample,
    read_seed,
)
from smartcal.tuning import SmartCal

if TYPE_CHECKING:
    import pandas as pd

_GOALS = ("costs", "max_error", "min_precision", "min_recall")
# The guarantee's share of the rows if a calibrator needs the rest, and if only the tests' order does.
_SHARE_BESIDE_FIT, _SHARE_BESIDE_PLAN = 0.7, 0.9
# The split must be independent of the calibrator's own draws, which use the bare seed.
_STREAM = 4
_LEAST_RATE = 1e-6


class DecisionRule(MapEstimator):
    """Calibrates scores and decides: at the least cost, or with a guarantee on error, precision or recall.

    Give exactly one of ``costs``, ``max_error``, ``min_precision`` and ``min_recall``.

    Parameters
    ----------
    costs : array-like of shape (K, K), default=None
        ``costs[true][chosen]``, in the order of ``classes_``; or nested dicts or a frame, by label.
    max_error : float, default=None
        Abstain, so that at most this share of the accepted rows is wrong.
    min_precision, min_recall : float, default=None
        Flag the second of two classes from a cut-off with at least this precision, or this recall.
    confidence : float, default=0.9
        The chance, over the draw of the rows, that the guarantee holds for the population.
    calibrator : str, estimator or None, default="auto"
        "auto" is `SmartCal`. Or a calibrator's name, an unfitted calibrator, ``FrozenEstimator(fitted)``
        for one fitted on other rows, or None to decide on the scores as they are.
    threshold_share : float, default=None
        The share of the rows that fits nothing and carries the guarantee. None is 0.7; with no calibrator
        to fit it is 0.9, or all the rows for ``min_recall``.
    input_kind : "probabilities", "logits" or "confidence", default="probabilities"
    classes : array-like of shape (K,), default=None
    random_state : int, Generator or None, default=0
        As for `SmartCal`.

    Attributes
    ----------
    decision_ : Decision
    guarantee_ : Guarantee or None
        None for ``costs``.
    explanation_ : str
        What the rule does and promises, or why it cannot.
    calibrator_ : estimator or None
        The fitted calibrator. A loaded rule has none.

    References
    ----------
    Angelopoulos, Bates, Candès, Jordan and Lei, "Learn then Test: calibrating predictive algorithms to
    achieve risk control", 2021.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.beta(0.4, 0.4, 3000)
    >>> rule = DecisionRule(max_error=0.05, calibrator="platt").fit(scores, rng.random(3000) < scores)
    >>> rule.predict([0.01, 0.55, 0.99]).tolist(), rule.accepts([0.01, 0.55, 0.99]).tolist()
    ([False, True, True], [True, False, True])
    """

    def __init__(
        self,
        *,
        costs: ArrayLike | Mapping[Hashable, Mapping[Hashable, float]] | None = None,
        max_error: float | None = None,
        min_precision: float | None = None,
        min_recall: float | None = None,
        confidence: float = 0.9,
        calibrator: str | MapEstimator | FrozenEstimator | None = "auto",
        threshold_share: float | None = None,
        input_kind: str = "probabilities",
        classes: ArrayLike | None = None,
        random_state: int | np.random.Generator | None = 0,
    ) -> None:
        self.costs = costs
        self.max_error = max_error
        self.min_precision = min_precision
        self.min_recall = min_recall
        self.confidence = confidence
        self.calibrator = calibrator
        self.threshold_share = threshold_share
        self.input_kind = input_kind
        self.classes = classes
        self.random_state = random_state

    def check_params(self) -> None:
        """Raise `InputError` for an illegal argument, without fitting."""
        if (goal := self._goal()) == "costs":
            read_costs(self.costs, None)
        else:
            check_number(goal, getattr(self, goal), _LEAST_RATE, 1 - _LEAST_RATE)
        check_number("confidence", self.confidence, 0.5, 1 - _LEAST_RATE)
        if self.threshold_share is not None:
            check_number("threshold_share", self.threshold_share, 0.01, 0.99)
        if isinstance(estimator := self._estimator(0), SmartCal) and not hasattr(estimator, "map_"):
            estimator.check_params()

    def _goal(self) -> Any:
        given = [goal for goal in _GOALS if getattr(self, goal) is not None]
        if len(given) != 1:
            raise InputError(
                f"A rule needs exactly one of {', '.join(_GOALS)}; got {' and '.join(given) or 'none'}."
            )
        return given[0]

    def _estimator(self, seed: int) -> Any:
        """The frozen calibrator itself, or a new one that reads scores as this rule does."""
        given = "identity" if self.calibrator is None else self.calibrator
        if isinstance(given, str):
            check_choice("calibrator", given, ["auto", *list_calibrators()])
            given = SmartCal(random_state=seed) if given == "auto" else make_calibrator(given)
        frozen = isinstance(given, FrozenEstimator)
        estimator = given.estimator if frozen else given
        if not isinstance(estimator, SmartCal | Calibrator | LoadedCalibrator):
            raise InputError(
                f"calibrator must be None, a name, a calibrator or a SmartCal; got {estimator!r}."
            )
        if hasattr(estimator, "map_") != frozen:
            raise InputError(
                f"The calibrator is {'frozen but not' if frozen else 'already'} fitted. One fitted on other "
                "rows goes in as sklearn.frozen.FrozenEstimator(calibrator); an unfitted one, as it is."
            )
        told = estimator.schema_ if frozen else estimator
        kind = "confidence" if frozen and told.confidence else told.input_kind
        if self.input_kind not in ("probabilities", kind) and (frozen or kind != "probabilities"):
            raise InputError(f"input_kind is {self.input_kind!r}, but the calibrator's is {kind!r}.")
        if (
            self.classes is not None
            and told.classes is not None
            and not np.array_equal(self.classes, told.classes)
        ):
            raise InputError("classes differs from the calibrator's classes; give it in one place only.")
        if frozen:
            return estimator
        return clone(estimator).set_params(
            input_kind=kind if self.input_kind == "probabilities" else self.input_kind,
            classes=told.classes if self.classes is None else self.classes,
        )

    def read_sample(self, scores: ArrayLike, y: ArrayLike, **columns: Any) -> tuple[Sample, Schema]:
        """The rows as `fit` reads them.

        Parameters
        ----------
        scores, y, **columns
            As for `SmartCal.read_sample`.

        Returns
        -------
        sample, schema : Sample, Schema
        """
        estimator = self._estimator(0)
        if hasattr(estimator, "map_"):
            columns.pop("warn", None)
            return estimator.schema_.read_sample(scores, y, **columns), estimator.schema_
        if isinstance(estimator, SmartCal):
            return estimator.read_sample(scores, y, **columns)
        if columns.get("segments") is not None:
            raise InputError('Only calibrator="auto" or a SmartCal can use segments.')
        return read_sample(scores, y, input_kind=estimator.input_kind, classes=estimator.classes, **columns)

    def fit(
        self,
        scores: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        segments: Segments | None = None,
    ) -> Self:
        """Fit the calibrator and the rule. A guarantee that the rows cannot show gives a `SmartCalWarning`.

        Parameters
        ----------
        scores, y, segments
            As for `SmartCal.fit`. A guarantee is for all rows together, not for each segment.
        sample_weight, groups : array-like of shape (n,), default=None
            A guarantee is then for the weighted rows of new groups. It rests on at most one row of each
            group, and on fewer the more unequal the weights or the groups' sizes are.

        Returns
        -------
        self
        """
        self.check_params()
        sample, schema = self.read_sample(
            scores, y, sample_weight=sample_weight, groups=groups, segments=segments
        )
        estimator = self._estimator(0)
        classes = getattr(estimator, "schema_", estimator).classes
        self.doubts_ = doubts_about(sample, schema, scores, guesses_about(schema, classes))
        warn_of_doubts(self.doubts_)
        self.fit_sample(sample, schema)
        for note in self.notes_:
            warnings.warn(note, SmartCalWarning, stacklevel=2)
        return self

    def fit_sample(self, sample: Sample, schema: Schema) -> Self:
        """`fit` on rows that have passed the input gate. Its warnings are left in ``notes_``.

        Parameters
        ----------
        sample, schema : Sample, Schema

        Returns
        -------
        self
        """
        goal, classes, seed = self._goal(), schema.classes.tolist(), read_seed(self.random_state)
        _check_goal(goal, schema)
        costs = read_costs(self.costs, classes) if goal == "costs" else None
        estimator, rng = self._estimator(seed), np.random.default_rng([seed, _STREAM])
        frozen = hasattr(estimator, "map_")
        learns = not (frozen or self.calibrator is None)
        planning = held = sample = sample.present()
        if costs is None and (learns or goal != "min_recall"):
            share = self.threshold_share or (_SHARE_BESIDE_FIT if learns else _SHARE_BESIDE_PLAN)
            planning, held = split(sample, share, rng)
        if not frozen:
            _fit_calibrator(estimator, planning if learns else sample, schema)
        rows = Rows(sample, planning, held)
        if (shares := estimator.base_rate_) is not None:
            rows = _at_base_rate(rows, shares)
        if costs is None:
            level, confidence = float(getattr(self, goal)), float(self.confidence)
            fitted = fit_guarantee(goal, level, confidence, rows, estimator.map_, classes[1], rng)
        else:
            fitted = fit_costs(costs, rows.everything, estimator.map_, classes)
        self._keep(estimator, fitted)
        self.calibrator_ = None if self.calibrator is None else estimator
        self.notes_ = list(getattr(estimator, "notes_", []) if learns else [])
        if fitted.guarantee is not None and not fitted.guarantee.met:
            self.notes_.append(fitted.explanation)
        return self

    def _keep(self, calibrator: MapEstimator, fitted: Fitted) -> None:
        self.schema_, self.map_, self.about_ = calibrator.schema_, calibrator.map_, dict(calibrator.about_)
        self.summary_, self.population_ = calibrator.summary_, calibrator.population_
        self.decision_, self.guarantee_, self._tradeoff, self.explanation_ = fitted

    @property
    def tradeoff_(self) -> "pd.DataFrame":
        """What each ``threshold`` would do on the guarantee's rows, or for ``costs`` on the fitted ones.

        Beside the ``share`` of the rows that pass are ``error``, or ``precision`` and ``recall``, and any
        ``cost``. Costs for more than two classes have no threshold, and give a row for each ``class``.
        """
        import pandas as pd

        self._require_fitted()
        return pd.DataFrame(self._tradeoff).astype(
            {name: float for name in self._tradeoff if name != "class"}
        )

    def predict(self, scores: ArrayLike, segments: Segments | None = None) -> Array:
        """The rule's choice for every row, also for those that it does not accept.

        Parameters
        ----------
        scores, segments
            As for `predict_proba`.

        Returns
        -------
        ndarray of shape (n,)
            Labels.
        """
        return self.classes_[self.decision_.choose(self.predict_proba(scores, segments))]

    def accepts(self, scores: ArrayLike, segments: Segments | None = None) -> Array:
        """Whether the rule answers for each row. Only one with ``max_error`` ever abstains.

        Parameters
        ----------
        scores, segments
            As for `predict_proba`.

        Returns
        -------
        ndarray of shape (n,)
            Booleans.
        """
        proba = self.predict_proba(scores, segments)
        return self.decision_.accepts(proba)

    def with_base_rate(self, base_rate: BaseRate, *, fitted_base_rate: BaseRate | None = None) -> Self:
        """A copy of a rule of ``costs`` for other class shares. They would void a guarantee.

        Parameters
        ----------
        base_rate, fitted_base_rate
            As for `SmartCal.with_base_rate`.

        Returns
        -------
        DecisionRule
            Its ``tradeoff_`` is empty, since no rows were measured at these shares.
        """
        self._require_fitted()
        if self.guarantee_ is not None:
            raise InputError(
                f"Another base rate would void the guarantee of {self.guarantee_.goal}. Fit the rule again "
                "with calibrator=SmartCal(base_rate=...) (fit --base-rate)."
            )
        changed = super().with_base_rate(base_rate, fitted_base_rate=fitted_base_rate)
        changed._tradeoff = {name: [] for name in self._tradeoff}
        changed.explanation_ = (
            "The rule chooses the class with the least expected cost, at the stated base rate."
        )
        changed.calibrator_ = None
        return changed

    def describe(self) -> dict[str, Any]:
        """The rule as JSON values.

        Returns
        -------
        dict
            ``rule``, ``guarantee``, ``explanation`` and ``tradeoff``: the file's section ``decision``.
        """
        self._require_fitted()
        return {
            "rule": self.decision_.to_dict(),
            "guarantee": self.guarantee_ and asdict(self.guarantee_),
            "explanation": self.explanation_,
            "tradeoff": {name: list(values) for name, values in self._tradeoff.items()},
        }

    def to_document(self) -> dict[str, Any]:
        """The content of the calibrator file.

        Returns
        -------
        dict
        """
        decision = self.describe()
        return calibrator_document(
            self.schema_, self.map_, self.about_, summary=self.summary_, population=self.population_,
            decision=decision,
        )  # fmt: skip

    @classmethod
    def from_section(cls, section: dict[str, Any], calibrator: LoadedCalibrator) -> Self:
        """The rule of a verified file; `smartcal.load` is the way to call this.

        Parameters
        ----------
        section : dict
            What `describe` gave.
        calibrator : LoadedCalibrator
            The rest of the file.

        Returns
        -------
        DecisionRule
        """
        decision = Decision.from_dict(section["rule"], calibrator.classes_.tolist())
        rule, guarantee = cls(costs=decision.costs, calibrator=FrozenEstimator(calibrator)), None
        if decision.costs is None:
            stored = section["guarantee"]
            counts = {key: stored[key] and int(stored[key]) for key in ("rows", "rows_needed")}
            guarantee = Guarantee(**{**stored, **counts})
            check_choice("goal", guarantee.goal, _GOALS[1:])
            rule.set_params(**{guarantee.goal: guarantee.level}, confidence=guarantee.confidence)
        rule._keep(
            calibrator, Fitted(decision, guarantee, dict(section["tradeoff"]), str(section["explanation"]))
        )
        rule.calibrator_ = None
        return rule


def _check_goal(goal: str, schema: Schema) -> None:
    if goal in ("min_precision", "min_recall") and len(schema.classes) > 2:
        raise InputError(
            f"{goal} needs two classes, and there are {len(schema.classes)}. Use max_error or costs, or give "
            "one class's score and whether each row has that class."
        )
    if goal == "max_error" and schema.confidence:
        raise InputError(
            "With confidence alone, the classes are “wrong” and “right”. To bound the errors among the "
            "answers passed as right, give min_precision = 1 - max_error (--min-precision)."
        )


def _fit_calibrator(estimator: SmartCal | Calibrator, sample: Sample, schema: Schema) -> None:
    if isinstance(estimator, SmartCal):
        estimator.fit_sample(sample, schema)
        return
    estimator.map_, estimator.schema_ = estimator.fit_map(sample), schema
    estimator.summary_, estimator.population_ = FitSummary.of(sample), Population.of(sample, estimator.map_)
    estimator.about_ = {
        "calibrator": estimator.name,
        "params": estimator.checked_params(),
        "rows": len(sample),
    }


def _at_base_rate(rows: Rows, shares: Array) -> Rows:
    """Every part gets the same weight for each class, so that the heaviest row bounds them all."""
    whole = rows.everything
    factor = at_base_rate(whole, shares).class_weight / np.where(
        whole.class_weight > 0, whole.class_weight, 1
    )
    return Rows(*(part.with_weight(part.weight * factor[part.y]) for part in rows))
