"""What an estimator can do when its calibration has a decision rule."""

from typing import Any

import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.metaestimators import available_if

from smartcal.estimator._fitted import Fitted
from smartcal.guarantees import Rule
from smartcal.inputs import Array, Segments


def _may_have_rule(estimator: Fitted) -> bool:
    return not estimator.__sklearn_is_fitted__() or estimator.calibration_.has_rule


class WithRule(Fitted):
    """With many labels each has a rule of its own, and an attribute is a dict by label."""

    def _of_rule(self, name: str) -> Any:
        found = [getattr(rule, name) for rule in self._rules]
        return dict(zip(self.classes_.tolist(), found, strict=True)) if self._fitted.labels else found[0]

    @property
    def _rules(self) -> list[Rule]:
        if not self._fitted.has_rule:
            raise AttributeError("This calibrator has no decision rule. Fit a DecisionRule for one.")
        return [part.rule for part in self._fitted.parts if part.rule is not None]

    @property
    def decision_(self) -> Any:
        """The rule's `Decision`: its kind, and its costs or threshold."""
        return self._of_rule("decision")

    @property
    def guarantee_(self) -> Any:
        """The rule's `Guarantee`; None for ``costs``."""
        return self._of_rule("guarantee")

    @property
    def explanation_(self) -> Any:
        """What the rule does and promises, or why it cannot."""
        return self._of_rule("explanation")

    @property
    def tradeoff_(self) -> pd.DataFrame:
        """What each ``threshold`` would do on the guarantee's rows, or for ``costs`` on the fitted ones.

        Beside the ``share`` of the rows that pass are ``error``, or ``precision`` and ``recall``, and any
        ``cost``. Costs for more than two classes have no threshold, and give a row for each ``class``.
        With many labels, ``label`` says whose rule a row describes.
        """
        tables = [
            pd.DataFrame(rule.tradeoff).astype({name: float for name in rule.tradeoff if name != "class"})
            for rule in self._rules
        ]
        if not self._fitted.labels:
            return tables[0]
        return (
            pd.concat(tables, keys=self.classes_, names=["label"]).reset_index("label").reset_index(drop=True)
        )

    @available_if(_may_have_rule)
    def accepts(self, scores: ArrayLike, segments: Segments | None = None) -> Array:
        """Whether the rule answers for each row. Only one with ``max_error`` ever abstains.

        Parameters
        ----------
        scores, segments
            As for `predict_proba`.

        Returns
        -------
        ndarray of shape (n,)
            Booleans; (n, L) with many labels.
        """
        return self._fitted.accepts(self.predict_proba(scores, segments))
