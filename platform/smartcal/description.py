"""The one description of a fit, from which the command line and the service build the estimator."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from smartcal.calibration import Calibration
from smartcal.conformal import ConformalClassifier
from smartcal.decisions import DecisionRule
from smartcal.errors import InputError
from smartcal.estimator import Estimator, Goals
from smartcal.inputs import BaseRate, Label, check_choice
from smartcal.tuning import MultiLabelSmartCal, SmartCal, StackedSmartCal

_GUARANTEES = ("max_error", "min_precision", "min_recall")
_OF_RULE = ("costs", *_GUARANTEES, "confidence")
_OF_SETS = {"sets": "method", "alpha": "alpha"}


@dataclass(frozen=True)
class FitDescription:
    """What to fit, in the estimators' own arguments and with their defaults.

    An update fits the rule and the sets of ``start_from`` again, and changes only what is given here.
    """

    # How the rows are read. With many labels, ``classes`` names the labels. With ``combine``, the
    # scores are several by name.
    multi_label: bool = False
    combine: bool = False
    input_kind: str | Mapping[str, str] = "probabilities"
    normalise: bool = False
    classes: Any = None
    positive: Label | None = None
    on_doubt: str = "raise"
    # The map.
    metric: str | None = None
    budget: int | None = None
    time_limit: float | None = None
    classifier: str | None = None
    calibrators: list[str] | None = None
    meta_model: Any = None
    blend: bool = True
    preserve: str | None = "auto"
    base_rate: BaseRate | None = None
    start_from: Calibration | None = None
    random_state: int | None = 0
    # A decision rule.
    costs: Any = None
    max_error: float | None = None
    min_precision: float | None = None
    min_recall: float | None = None
    confidence: float | None = None
    # Prediction sets: their method, and the share of them that may miss. Either one asks for sets.
    sets: str | None = None
    alpha: float | None = None

    @property
    def many_labels(self) -> bool:
        return self.multi_label or (self.start_from is not None and self.start_from.schema.many_labels)

    @property
    def several_scores(self) -> bool:
        return self.combine or (self.start_from is not None and bool(self.start_from.schema.scores))

    def estimator(self) -> Estimator:
        """The unfitted estimator, with its arguments checked."""
        given = {
            field.name: value
            for field in fields(self)
            if (value := getattr(self, field.name)) is not field.default
            and (field.default is None or value != field.default)
        }
        given = {name: value for name, value in given.items() if name not in ("multi_label", "combine")}
        if self.metric == "log_loss" and (self.many_labels or self.several_scores):
            del given["metric"]  # it is the only loss that they minimise
        rule = {name: given.pop(name) for name in _OF_RULE if name in given}
        sets = {argument: given.pop(name) for name, argument in _OF_SETS.items() if name in given}
        if "confidence" in rule and not rule.keys() & _GUARANTEES:
            raise InputError("confidence= is the level of max_error=, min_precision= or min_recall=.")
        check_choice("sets", "aps" if self.sets is None else self.sets, ("aps", "raps", "lac"))

        estimator: Estimator
        if self.many_labels and self.several_scores:
            raise InputError(
                "Several scores can be combined only where each row has one label. "
                "Combine each label's scores on their own."
            )
        if self.many_labels:
            given["labels"] = given.pop("classes", None)
            estimator = _without_search(MultiLabelSmartCal(), given, "Many labels get one rising curve each")
        elif self.several_scores:
            estimator = _without_search(
                StackedSmartCal(), given, "Several scores get one map and a weight each"
            )
        else:
            estimator = SmartCal(**given)
        if self.start_from is not None:
            rule, sets = _with_earlier(rule, sets, self.start_from)
        if rule:
            estimator = DecisionRule(**rule, calibrator=estimator, random_state=self.random_state)
        if sets:
            estimator = ConformalClassifier(**sets, calibrator=estimator, random_state=self.random_state)
        estimator.check_params()
        return estimator


def goals_reached(calibration: Calibration) -> dict[str, Any]:
    """Any ``coefficients``, ``decision`` (with many labels, one for each) and ``sets``, as JSON values."""
    found: dict[str, Any] = {}
    if coefficients := calibration.coefficients:
        found["coefficients"] = {
            name: {end: None if math.isnan(x) else x for end, x in figure._asdict().items()}
            for name, figure in coefficients.items()
        }
    if rules := [part.rule.to_dict() for part in calibration.parts if part.rule is not None]:
        labels = calibration.schema.classes.tolist()
        found["decision"] = dict(zip(labels, rules, strict=True)) if calibration.labels else rules[0]
    if calibration.sets is not None:
        found["sets"] = {"method": calibration.sets.rule.method, "alpha": calibration.sets.rule.alpha}
    return found


def _with_earlier(
    rule: dict[str, Any], sets: dict[str, Any], earlier: Calibration
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Fill in what a changed goal leaves unsaid. An unchanged goal needs no arguments."""
    goals = Goals.of(earlier)
    if rule.keys() & _GUARANTEES and goals.rule is not None:
        rule = {"confidence": goals.rule.confidence} | rule
    if sets and goals.sets is not None:
        kept = {name: value for name, value in asdict(goals.sets.rule).items() if name != "match"}
        sets = kept | {"per_segment": goals.sets.per_segment} | sets
    return rule, sets


def _without_search(estimator: Estimator, given: dict[str, Any], what: str) -> Estimator:
    if others := [f"{name}=" for name in given if name not in estimator.get_params()]:
        raise InputError(f"{what}, with no search. Leave out {', '.join(others)}.")
    return estimator.set_params(**given)
