"""The estimator that turns scores into decisions."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.frozen import FrozenEstimator

from smartcal.calibrators import list_calibrators, make_calibrator
from smartcal.doubts import OnDoubt
from smartcal.errors import InputError
from smartcal.estimator import Estimator, Goals, Wrapper
from smartcal.guarantees import RuleGoal, SetGoal, read_costs
from smartcal.inputs import Label, check_choice, check_number
from smartcal.tuning import SmartCal

_GOALS = ("costs", "max_error", "min_precision", "min_recall")
_LEAST_RATE = 1e-6


class DecisionRule(Wrapper):
    """Calibrates scores and decides: at the least cost, or with a guarantee on error, precision or recall.

    Give exactly one of ``costs``, ``max_error``, ``min_precision`` and ``min_recall``.

    Parameters
    ----------
    costs : array-like of shape (K, K), or dict, default=None
        With two classes, ``{"fp": 1, "fn": 20}`` gives the costs of a false positive and a false negative.
        Otherwise ``costs[true][chosen]``, in the order of ``classes_``; or nested dicts or a frame, by label.
        A gain is a negative cost. All the rows fit the calibrator, and nothing is guaranteed.
    max_error : float, default=None
        Abstain, so that at most this share of the accepted rows is wrong.
    min_precision, min_recall : float, default=None
        Flag as many rows as possible with at least this precision, or as few as possible with at least this
        recall. With more than two classes, ``positive`` names the class to flag, and a row that is not
        flagged gets the most probable other class.
    confidence : float, default=0.9
        The chance, over the draw of the rows, that the guarantee holds for the population.
    calibrator : str, estimator or None, default="auto"
        "auto" is `SmartCal`. Or a calibrator's name, an unfitted calibrator, ``FrozenEstimator(fitted)``
        for one fitted on other rows, or None to decide on the scores as they are. Around a
        `MultiLabelSmartCal`, each label gets a rule of its own.
    threshold_share : float, default=None
        The share of the rows, drawn at random, that set a guarantee's threshold. The others fit the
        calibrator and plan the tests. None is 0.7. With no calibrator to fit it is 0.9, or all the rows for
        ``min_recall``.
    input_kind : str, default="probabilities"
    normalise : bool, default=False
    classes : array-like of shape (K,), default=None
    positive : label, default=None
    on_doubt : {"raise", "warn"}, default="raise"
    random_state : int, Generator or None, default=0
        As for `SmartCal`.

    Attributes
    ----------
    decision_ : Decision
    guarantee_ : Guarantee or None
        None for ``costs``.
    explanation_ : str
        What the rule does and promises, or why it cannot.
    calibrator_ : estimator
        The fitted calibrator, without the rule.
    tradeoff_ : DataFrame
        What other thresholds would do. `plot_tradeoff` draws it.

    Notes
    -----
    A guarantee needs the given rows and later ones to be independent draws from one population. It then
    holds for any number of rows, for tied scores, and for a calibrator that fits badly. With many labels,
    the attributes are dicts by label, and a label with too few rows fails safe without affecting the others.

    Recall only falls as the threshold rises. So the threshold lies just below the highest score of a positive
    row that an exact binomial test allows. Error and precision can move either way, and scanning for a
    threshold that looks good would overstate them. They use Learn then Test. The planning rows fix about 400
    thresholds, and the most promising one to start from. From there, each lower threshold gets an exact
    binomial test until one fails. A tenth of 1 - ``confidence`` goes to other starts, in case the first is
    unlucky.

    Thresholds lie between tied scores, so that another machine's rounding moves no block of rows across. No
    threshold is a row's score, and the saved trade-off moves in steps of at least 10 rows.

    If the goal cannot be proven, ``guarantee_`` gives the ``best_level`` that the rows meet and the
    ``rows_needed``. Both are guides: a level that is picked because these rows meet it is a little less sure
    than ``confidence`` says. Even with no mistakes, proving a rate of mistakes r takes
    log(1 - ``confidence``) / log(1 - r) passing rows, or positive rows for recall. An update stops instead of
    failing safe, if the earlier rule met its guarantee.

    The other arguments of ``fit`` affect a guarantee as follows. ``guarantee_.rows`` counts the independent
    rows that were left.

    - With ``sample_weight``, it is for the weighted population. Each row is kept with a probability of its
      weight over the largest weight, so a few very heavy rows leave few rows.
    - ``counts`` act as repeated rows. A row in a bin of scores counts at the end that is worse for the
      guarantee.
    - With ``groups``, it is for the rows of new groups. A group stays on one side of the split. It gives at
      most one row, with a probability of its size over the largest size.
    - With ``segments``, the calibrator corrects each segment, and one threshold serves them all. Pass the
      segments to ``predict`` too.
    - With a calibrator that has a ``base_rate``, the rows are weighted to that rate.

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
        costs: ArrayLike | Mapping[str, float] | Mapping[Hashable, Mapping[Hashable, float]] | None = None,
        max_error: float | None = None,
        min_precision: float | None = None,
        min_recall: float | None = None,
        confidence: float = 0.9,
        calibrator: str | Estimator | FrozenEstimator | None = "auto",
        threshold_share: float | None = None,
        input_kind: str = "probabilities",
        normalise: bool = False,
        classes: ArrayLike | None = None,
        positive: Label | None = None,
        on_doubt: OnDoubt = "raise",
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
        self.normalise = normalise
        self.classes = classes
        self.positive = positive
        self.on_doubt = on_doubt
        self.random_state = random_state

    def check_params(self) -> None:
        """Raise `InputError` for an illegal argument, without fitting."""
        self._goal()
        super().check_params()

    def goals(self) -> Goals:
        return replace(super().goals(), rule=self._goal())

    def _goal(self) -> RuleGoal:
        given: list[Any] = [goal for goal in _GOALS if getattr(self, goal) is not None]
        if len(given) != 1:
            raise InputError(
                f"A rule needs exactly one of {', '.join(_GOALS)}; got {' and '.join(given) or 'none'}."
            )
        check_number("confidence", self.confidence, 0.5, 1 - _LEAST_RATE)
        if self.threshold_share is not None:
            check_number("threshold_share", self.threshold_share, 0.01, 0.99)
        if self.costs is not None:
            read_costs(self.costs, None)
            return RuleGoal("costs", costs=self.costs)
        check_number(given[0], level := getattr(self, given[0]), _LEAST_RATE, 1 - _LEAST_RATE)
        return RuleGoal(given[0], float(level), float(self.confidence), threshold_share=self.threshold_share)

    def _fitted_set_goal(self, goal: SetGoal) -> SetGoal:
        return self.calibrator_._fitted_set_goal(goal)

    def _named(self, name: Any) -> Estimator:
        if not isinstance(name, str | None):
            raise InputError(f"calibrator must be None, a name, a calibrator or a SmartCal; got {name!r}.")
        check_choice("calibrator", name, ["auto", *list_calibrators(), None])
        return (
            SmartCal(random_state=self.random_state)
            if name == "auto"
            else make_calibrator(name or "identity")
        )
