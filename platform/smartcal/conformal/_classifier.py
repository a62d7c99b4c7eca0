"""The estimator that turns a classifier's scores into prediction sets."""

from dataclasses import replace
from typing import Any, Literal

import pandas as pd
from numpy.typing import ArrayLike
from sklearn.frozen import FrozenEstimator

from smartcal.calibration import Calibration
from smartcal.calibrators import list_calibrators, make_calibrator
from smartcal.conformal._cpac import CPAC
from smartcal.conformal._for_sets import TRAINED, ForSets
from smartcal.conformal._selection import OBJECTIVES
from smartcal.deadline import Deadline
from smartcal.doubts import OnDoubt
from smartcal.errors import InputError
from smartcal.estimator import Estimator, Goals, Wrapper
from smartcal.guarantees import SetGoal, SetRule
from smartcal.inputs import BaseRate, Label, Sample, Schema, check_base_rate, check_choice, check_number

_RULE_PARAMS = ("method", "alpha", "per_class", "allow_empty", "raps_penalty", "raps_free")


class ConformalClassifier(Wrapper):
    """Sets of labels that hold the true one with probability at least 1 - alpha.

    Parameters
    ----------
    method : {"aps", "raps", "lac"}, default="aps"
        How labels are scored. "aps" adapts a set's size to the row's difficulty, and "raps" also penalises
        long sets. "lac" cuts on the probability, and tends to give the smallest sets.
    alpha : float, default=0.1
        The share of sets that may miss the true label.
    calibrator : str, estimator, CPAC or None, default="temperature"
        What maps the scores first: a calibrator's name, "auto", "size_matched", "cpac", "ps_full", an
        unfitted calibrator or `SmartCal`, or ``FrozenEstimator(fitted)`` for one fitted on other rows. A
        `DecisionRule` keeps its rule beside the sets, and both use the same held-out rows. With None or a
        frozen calibrator, all rows set the threshold. "temperature" is what the CPAC paper calls PS.
    objective : {"uniform_cp_ece", "cp_ece", "set_size"}, default="uniform_cp_ece"
        What "auto", "cpac" and "ps_full" minimise on held-out rows.
    per_class : bool, default=False
        Guarantee coverage within each true class.
    per_segment : bool, default=True
        Guarantee coverage within each segment, where `fit` is given segments. With False there is one
        threshold for all, but a `SmartCal` calibrator still corrects the probabilities by segment.
    base_rate : float, sequence, dict or None, default=None
        The classes' shares where the sets will be used, as for `SmartCal`. By default the calibrator's.
    allow_empty : bool, default=False
        Leave a set empty when no label passes, instead of giving it the best one, which adds coverage. With
        True and n threshold rows, the coverage is only about 1 / (n + 1) above 1 - alpha.
    threshold_share : float, default=0.5
        The share of the rows kept from the calibrator to set the threshold.
    reuse_rows : bool, default=False
        Fit the calibrator and the threshold on all rows, as the CPAC paper does. Voids the guarantee.
    raps_penalty : float, default=0.01
        What RAPS charges for each label beyond the first ``raps_free``.
    raps_free : int, default=5
        The number of labels that RAPS does not charge for.
    input_kind : str, default="probabilities"
        The kind of score, as for `SmartCal`.
    normalise : bool, default=False
        Divide each row by its sum, as for `SmartCal`.
    classes : array-like of shape (K,) or None, default=None
        Each score column's label, as for `SmartCal`.
    positive : label, default=None
        The class that a single score or base rate is about.
    on_doubt : {"raise", "warn"}, default="raise"
        Whether to stop or only to warn if the scores look misread.
    random_state : int or None, default=0
        Seeds the split, the calibrator's tuning and the sets' draws.

    Attributes
    ----------
    thresholds_ : ndarray of shape (K,)
        The least conformity score that puts each class into a set.
    by_size_ : DataFrame
        For each set size among the threshold's rows: rows, coverage, accuracy and expected_accuracy. Past
        10,000 rows and ten million scores, it comes from a weighted sample. A size with under 10 rows is
        averaged with its neighbours, so that no single row's outcome is saved. The expected accuracy is drawn
        towards a logistic curve in the log of the size, with the weight of 20 rows, so rare and unseen sizes
        have one too.
    calibrator_ : estimator
        The fitted calibrator. Loaded sets have none.
    doubts_ : tuple of Doubt
        What suggests that the scores or labels were misread.
    leaderboard_ : DataFrame
        After "auto", its candidates, the winner first.

    Notes
    -----
    **Ties and draws.** Tied or zero probabilities are put in a random order for each row, so that sets do not
    fill up. Without ``row_ids``, the draws depend on the seed and on the scores seen so far, so a script
    repeats from run to run. A loaded, unpickled or forked copy draws without a seed until it has been given
    100 rows. A file that is loaded anew for each row therefore still covers at the stated rate.

    **Memory.** ``fit`` copies its scores. ``predict_sets`` reads an array or a frame a few rows at a time.

    **Counts, groups and weights.** A count stands for that many repeated rows. A row in a bin of scores
    counts at the end of the bin that adds coverage. A group goes whole to the calibrator or to the threshold.
    The threshold allows for a new group, or row, that is as heavy as the heaviest and is missed entirely.
    This is conformal risk control; for groups of equal size it is hierarchical conformal prediction. It
    assumes that later groups are drawn like these, and are no heavier than the heaviest. It also applies by
    class, by segment and under a base rate. If the heaviest holds more than about alpha of the threshold's
    weight, ``fit`` stops and says how many are needed.

    **Base rates.** Each threshold row weighs its class's stated share over its class's rows, and each class
    gets its own threshold. If one row of a class would stand for more than alpha of the population, that
    class is in every set, with a warning. With segments the rows keep those weights, so each segment has the
    shares that follow from the stated ones. ``with_base_rate`` moves the thresholds and the probabilities,
    but ranks the labels as before. It is refused for thresholds by segment, and for a file without
    ``class_scores``. With ``per_class=True`` it always works, since that coverage holds at any base rate.

    **Segments.** With several columns, a row takes the lowest of its thresholds, which adds coverage. A
    segment with fewer than 10, or 1 / alpha - 1, independent threshold rows gets full sets and a warning.
    Missing values, unseen values and levels with under 10 rows in all share one threshold. That is the
    overall threshold if they have too few rows for their own.

    **Size matching** is SmartCal's own method, and follows temperature scaling. A logistic curve on the top
    probability estimates the chance c that the top label is right. The row is given the size k at which
    ``k ** -tau`` equals c, where tau is the largest value at which those sizes cover 1 - alpha. The least
    confident rows share the largest size, which removes the long tail of rare sizes. The threshold is then
    set as usual. The order of the labels and ``predict_proba`` do not change.

    Where the top probability says little about the labels that a row needs, matched sets would be far larger
    than those of APS. So "size_matched" lets 20, 35 and then 50% of the rows share the largest size, and
    takes the first whose mean size is within 1.1 times that of APS. If none is, it uses plain APS and says so
    in ``notes_``. The rows that share the largest size are covered less often than the rest. If the top label
    alone is right more than 1 - alpha of the time, nearly every set holds one label; lower alpha then.

    **The candidates of "auto"** are temperature scaling, the meta-model's first three settings for the
    objective, and its first two for log loss. CPAC joins them if torch is installed, on a coarser grid past
    250 classes. With APS, the candidate with the lowest log loss is also size matched, with 10, 20 and 35% of
    the rows sharing the largest size. Each candidate is judged on out-of-fold sets from three folds of the
    calibrator's rows, with sizes under 20 rows pooled. Past two million scores, it uses a weighted sample
    that keeps rare classes. Constant or full sets can score a CP-ECE near zero. A candidate is therefore
    eligible only within 1.1 times the mean size of temperature scaling, and one point of its accuracy. The
    winner is chosen for its sets, and not for its probabilities.

    In the benchmarks, over half of the gain of "auto" in uniform CP-ECE comes from removing rare sizes, and
    the gain varies widely between splits. It gives up the surplus coverage of APS, but the gain remains at
    equal coverage. Size matching was designed on hwu64, trec50, kropt and keystroke-dynamics, after a first
    look at CIFAR-100 under other splits. The meta-model's knowledge base may include CIFAR-100 and clinc150,
    on which "auto" was measured.

    References
    ----------
    Romano, Sesia and Candès, "Classification with valid and adaptive coverage", 2020.
    Angelopoulos, Bates, Jordan and Malik, "Uncertainty sets for image classifiers using conformal
    prediction", 2021.
    Podkopaev and Ramdas, "Distribution-free uncertainty quantification for classification under label
    shift", 2021.

    Examples
    --------
    >>> import numpy as np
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
        calibrator: str | CPAC | Estimator | FrozenEstimator | None = "temperature",
        objective: Literal["uniform_cp_ece", "cp_ece", "set_size"] = "uniform_cp_ece",
        per_class: bool = False,
        per_segment: bool = True,
        base_rate: BaseRate | None = None,
        allow_empty: bool = False,
        threshold_share: float = 0.5,
        reuse_rows: bool = False,
        raps_penalty: float = 0.01,
        raps_free: int = 5,
        input_kind: str = "probabilities",
        normalise: bool = False,
        classes: ArrayLike | None = None,
        positive: Label | None = None,
        on_doubt: OnDoubt = "raise",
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
        self.normalise = normalise
        self.classes = classes
        self.positive = positive
        self.on_doubt = on_doubt
        self.random_state = random_state

    def check_params(self) -> None:
        """Raise `InputError` for an illegal argument, without fitting."""
        check_choice("objective", self.objective, OBJECTIVES)
        check_choice("reuse_rows", self.reuse_rows, (False, True))
        check_choice("per_segment", self.per_segment, (False, True))
        check_number("threshold_share", self.threshold_share, 0.01, 0.99)
        if self.base_rate is not None:
            check_base_rate(self.base_rate)
        self._set_rule()
        super().check_params()

    def goals(self) -> Goals:
        goal = SetGoal(self._set_rule(), bool(self.per_segment), self.threshold_share, bool(self.reuse_rows))
        return replace(super().goals(), sets=goal)

    def _set_rule(self) -> SetRule:
        return SetRule(**{name: getattr(self, name) for name in _RULE_PARAMS})

    def _named(self, name: Any) -> Estimator:
        if not isinstance(name, str | CPAC | None):
            raise InputError(
                "calibrator must be None, a name, or an instance of a calibrator, SmartCal or CPAC; "
                f"got {name!r}."
            )
        if name is None or name in list_calibrators():
            return make_calibrator(name or "identity")
        if isinstance(name, str):
            check_choice("calibrator", name, ["auto", "size_matched", *TRAINED, *list_calibrators()])
            if name == "size_matched" and self.method != "aps":
                raise InputError(f'calibrator="size_matched" needs method="aps"; got {self.method!r}.')
            name = TRAINED.get(name, name)
        return ForSets(name, self._set_rule(), self.objective, random_state=self.random_state)

    def _inner(self) -> Estimator:
        inner = super()._inner()
        if self.base_rate is not None and (own := _base_rate_parameter(inner)):
            inner.set_params(**{own: self.base_rate})
        return inner

    def _calibrate(self, sample: Sample, schema: Schema, deadline: Deadline) -> Calibration:
        calibration = super()._calibrate(sample, schema, deadline)
        if self.base_rate is not None and not _base_rate_parameter(self.calibrator_):
            # A frozen calibrator's own sets are about to be replaced.
            calibration = replace(calibration, sets=None).with_base_rate(self.base_rate)
            self.calibrator_.holding(calibration.pruned())
        return calibration

    def _has_base_rate(self) -> bool:
        return self.base_rate is not None or super()._has_base_rate()

    def _fitted_set_goal(self, goal: SetGoal) -> SetGoal:
        inner = self.calibrator_
        return replace(goal, rule=inner.rule_) if isinstance(inner, ForSets) else goal

    @property
    def leaderboard_(self) -> pd.DataFrame:
        """The candidates of ``calibrator="auto"``, the winner first."""
        if "candidates" not in (about := self._fitted.record.about):
            raise AttributeError('Only calibrator="auto" has a leaderboard_.')
        return pd.DataFrame(about["candidates"])


def _base_rate_parameter(estimator: Estimator) -> str | None:
    """The parameter by which the estimator, or the one inside it, is fitted for other class shares."""
    return next(
        (name for name in ("base_rate", "calibrator__base_rate") if name in estimator.get_params()), None
    )
