"""The estimator that picks, tunes and blends calibrators."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from smartcal.calibration import Calibration, Population, Record, intercept_and_slope
from smartcal.calibrators import read_pool
from smartcal.calibrators.solver import check_device
from smartcal.deadline import Deadline
from smartcal.doubts import Doubt, OnDoubt
from smartcal.errors import InputError
from smartcal.estimator import Estimator
from smartcal.inputs import (
    Array,
    BaseRate,
    Label,
    Sample,
    Schema,
    binned,
    check_base_rate,
    check_choice,
    check_integer,
    check_number,
    read_base_rate,
    read_seed,
)
from smartcal.meta import MetaModel, read_meta_model
from smartcal.metrics.arrays import LOSSES
from smartcal.serialisation import PathLike
from smartcal.tuning._base_rate import check_stated, for_base_rate
from smartcal.tuning._classic import PLATT, about_classic, classic
from smartcal.tuning._constraints import FitConstraints, Preserve, has_segments
from smartcal.tuning._correction import check_size, with_segments
from smartcal.tuning._folds import Folds, search_folds
from smartcal.tuning._selection import Selection, tune
from smartcal.tuning._shortlist import plan_search
from smartcal.tuning._stale_rate import sampled_counts, stale_base_rate
from smartcal.tuning._update import StartFrom, expected_population, metric_of, preserved_by, updated

if TYPE_CHECKING:
    import optuna
    import pandas as pd

# A curve has knots this far out, so logits beyond the fitted ones keep their order.
_CURVE_LOG_FLOOR = -1000.0


class SmartCal(Estimator):
    """Picks, tunes and blends calibrators for a classifier's scores.

    Parameters
    ----------
    metric : {"log_loss", "brier", "ece", "confidence_ece", "mce"}, default=None
        The loss to minimise on held-out rows. None is "log_loss", or in an update the earlier fit's metric.
    budget : int, default=None
        How many settings to try, including those that are abandoned early. None stops once no more gain is
        expected. Leaving the scores as they are always competes, and does not count.
    time_limit : float, default=None
        Seconds for the whole fit. To meet it, the fit uses a sample of the rows that keeps rare classes, and
        says so in ``notes_``. One setting is always tried and refitted, however long that takes.
    input_kind : str, default="probabilities"
        What the scores are. It is never guessed.

        - "probabilities" lie from 0 to 1, and "percentages" from 0 to 100.
        - "logits" are log-odds, a network's last layer, or decision values.
        - "log_probabilities" are at most 0. One column is the log of a probability, and several are
          renormalised. Both -inf and -9999 mean a probability of 0.
        - "ratings" are any numbers that rise with the class, on any scale. They have no loss before
          calibration, so their gain is measured against the base rate.
        - "confidence" is the probability that a predicted class is right. For a confidence of another kind,
          add that kind's name, as in "confidence_ratings". See Notes.
    normalise : bool, default=False
        Divide each row by its sum. Use it for votes, or for options whose probabilities sum to under 1.
    classes : array-like of shape (K,), default=None
        The label of each score column. If the scores clearly run against an order that is stated here,
        `fit` warns and does not stop. The map then follows the labels, as far as ``preserve`` allows.
        With over two named classes, ``y`` may hold positions in this list, if some row's is 0.
    positive : label, default=None
        The class that a single score column, a single base rate, costs or a cut-off is about. A single
        column that is named after the other class still scores that one, and several columns keep their
        classes. By default it is the label that reads as positive, such as 1, "yes" or True. Failing that,
        it is a single column's class if at most 40% of the rows have it, or 60% where the column is named
        after it. Otherwise a base rate or a cut-off raises an error that asks for it.
    on_doubt : {"raise", "warn"}, default="raise"
        Whether `fit` raises `DoubtError` or goes on if the input looks misread, as with swapped columns or
        copied rows. Scores that look unrelated to the labels only give a warning, since a model may be weak.
    classifier : str, default=None
        A hint for the meta-model, such as "random_forest".
    calibrators : str or sequence of str, default=None
        The calibrators to try. None is all of `list_calibrators`. "platt" alone gives the classic map
        logit(q) = a + b * logit(p), with no search. See Notes.
    meta_model : path, name or MetaModel, default=None
        What recommends the settings to try. None is the shipped model, "paper" is the paper's one-vs-all
        model, and "portfolio" is a fixed list.
    blend : bool, default=True
        False keeps the single best setting, as the paper does.
    preserve : {"auto", "ranking", "prediction", None}, default="auto"
        What calibration must not change. "ranking" keeps the order of the rows for two classes, and the
        order of each row's classes for more. "prediction" keeps each row's top class. "auto" keeps the order
        of two-class rows unless held-out rows clearly contradict it, and a note then says where it breaks.
    base_rate : float, sequence or dict, default=None
        The classes' shares where the calibrator will be used, if they differ from those of the fitted rows.
        Give the positive class's share, a list in the order of ``classes_``, or a dict by label that may
        leave out one class. It assumes that rows were kept or dropped by their class alone.
    start_from : calibrator, path or dict, default=None
        An earlier calibrator to update: a fitted one, its file, or the file's parsed JSON. See Notes.
    device : str, default=None
        A torch device for the matrix and kernel fits. "cpu" is tested and "cuda" is not.
    random_state : int or None, default=0
        The same seed gives the same file, unless a time limit ends the search.

    Attributes
    ----------
    classes_ : ndarray of shape (K,)
        The label of each column of `predict_proba`.
    base_rate_ : ndarray of shape (K,) or None
        The stated class shares, if any.
    fitted_base_rate_ : ndarray of shape (K,)
        The class shares of the fitted rows.
    coefficients_ : dict or None
        For the classic map, "a" and "b", each as (value, low, high) with a 95% interval.
    leaderboard_ : DataFrame
        Each trial's calibrator, params, held-out loss, weight in the blend, seconds and status, best first.
        These losses chose the blend, so they are optimistic. `estimate_gain` gives a fair estimate.
    study_ : optuna.Study
        The search.
    notes_ : list of str
        What limited this fit, such as too few rows. Each note is also a `SmartCalWarning`.
    doubts_ : tuple of Doubt
        Signs that the scores or labels were misread.

    Notes
    -----
    **The classic map.** It needs two classes, no ``budget`` and a ``preserve`` other than "prediction".
    Otherwise "platt" is searched like any other calibrator. The coefficients are those of a plain logistic
    regression of the label on the logit. A base rate adds the difference in log-odds between the stated
    rate and the rows' own to a (King and Zeng). The intervals come from the sandwich estimator, so they
    allow for weights, counts and groups. They take a stated base rate as exact. With under 10 rows of a
    class, or scores that separate the classes, the fit uses Platt's smoothed labels and gives no intervals.
    ``make_calibrator("platt")`` always uses those labels, so its slope is flatter. A score of exactly 0
    or 1 counts as a logit of -34.5 or 34.5. A few of those that are wrong flatten b, and a note says so.

    **Order.** A kept order is strict up to float64 rounding. With more than two classes, probabilities under
    1e-15 tie. Under "auto" and "ranking", two-class scores beyond the fitted range stay in order too. With
    segments, the order is kept within each segment.

    **A base rate** also chooses the map for that population. One search runs on rows that are reweighted to
    it. If a share differs from the rows' own by over a fifth, a second search runs on the rows as they are,
    and its map is shifted afterwards. That is the leaderboard's row "shifted". Held-out rows set the mix of
    the two, and the leaderboard's losses are for the stated shares. There is no second search with
    ``blend=False``, with ``preserve="prediction"``, or with "ranking" for more than two classes.

    **An update** leaves the earlier map exactly as it is unless the new rows contradict it, and the file does
    not grow with each update.

    - It keeps the classes, the positive class, the column names and the input kind.
    - It keeps ``metric``, ``preserve``, a stated base rate and the classic form, unless you pass others.
      Files of format version 1 or 2 do not record "ranking", so pass that again. ``budget``,
      ``calibrators``, ``blend`` and the like are not kept, and apply to the update's own fresh search.
    - It fits a rule or sets again, for the same goal. It stops if the new rows are too few for that, also
      within a segment, or if a guarantee would be set on the rows that fitted the earlier map.
    - It needs the segment columns in use, and may start to use others. It stops if far more rows find no
      level than at the fit, or if all levels are new, as after a renaming. Files of version 1 or 2 do not
      record how many rows a level rested on. So only their levels with 10 new rows are kept, and the update
      stops if that would drop large ones.
    - It stops if the new scores run against the labels and the earlier ones did not.
    - With a stated base rate, it raises `DoubtError` if the new rows' class shares match neither that rate
      nor the rows for which ``base_rate`` was last passed. The test allows for chance in both samples, for
      weights and for groups, and takes the stated rate as exact only to a twentieth of itself. It asks
      needlessly in about one update of 500 at most. It notices a rise from 2.5% to 4.5% in about two of
      three updates from 1,000 independent rows, and in nearly all from 2,000.
    - The summary that `check_drift` compares later scores with still counts the earlier rows, unless the new
      ones are clearly unlike them or the earlier map was not used.

    **A confidence** takes the predicted class as the first column of ``segments``, and gives the classes
    "wrong" and "right". Later labelled rows need that column too, unless their labels are "right" and
    "wrong". An answer that occurs under 10 times is not stored.

    References
    ----------
    "SmartCal: A Novel Automated Approach to Classifier Probability Calibration" (anonymous authors).

    King and Zeng, "Logistic regression in rare events data", 2001.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> logit = rng.normal(size=2000)
    >>> y = rng.random(2000) < 1 / (1 + np.exp(-logit))
    >>> too_sure = 1 / (1 + np.exp(-3 * logit))
    >>> SmartCal(budget=3).fit(too_sure, y).predict_proba([0.9]).round(1)
    array([[0.3, 0.7]])
    """

    def __init__(
        self,
        metric: str | None = None,
        *,
        budget: int | None = None,
        time_limit: float | None = None,
        input_kind: str = "probabilities",
        normalise: bool = False,
        classes: ArrayLike | None = None,
        positive: Label | None = None,
        on_doubt: OnDoubt = "raise",
        classifier: str | None = None,
        calibrators: Sequence[str] | None = None,
        meta_model: MetaModel | PathLike | None = None,
        blend: bool = True,
        preserve: Preserve = "auto",
        base_rate: BaseRate | None = None,
        start_from: StartFrom | None = None,
        device: str | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.metric = metric
        self.budget = budget
        self.time_limit = time_limit
        self.input_kind = input_kind
        self.normalise = normalise
        self.classes = classes
        self.positive = positive
        self.on_doubt = on_doubt
        self.classifier = classifier
        self.calibrators = calibrators
        self.meta_model = meta_model
        self.blend = blend
        self.preserve = preserve
        self.base_rate = base_rate
        self.start_from = start_from
        self.device = device
        self.random_state = random_state

    def check_params(self) -> None:
        """Raise `InputError` for an illegal argument, without fitting."""
        if self.metric is not None:
            check_choice("metric", self.metric, LOSSES)
        if self.budget is not None:
            check_integer("budget", self.budget, 1, 10_000)
        if self.time_limit is not None:
            check_number("time_limit", self.time_limit, 0)
        check_choice("preserve", self.preserve, get_args(Preserve))
        check_choice("blend", self.blend, (True, False, np.True_, np.False_))
        if not isinstance(self.classifier, str | None):
            raise InputError(f"classifier must be a name such as 'random_forest'; got {self.classifier!r}.")
        super().check_params()
        if self.base_rate is not None:
            check_base_rate(self.base_rate)
        self.earlier()
        read_pool(self.calibrators)
        check_device(self.device)

    def seconds_allowed(self) -> float | None:
        return self.time_limit

    def _own_doubts(self, sample: Sample, schema: Schema) -> tuple[Doubt, ...]:
        earlier = self.earlier()
        return () if earlier is None else stale_base_rate(earlier, sample, [self.base_rate is not None])

    def _stated(self, sample: Sample, schema: Schema, earlier: Calibration | None) -> Array | None:
        stated = None if earlier is None else earlier.stated_shares
        if self.base_rate is not None:
            stated = read_base_rate(self.base_rate, schema, sample.class_weight)
        if stated is not None:
            check_stated(sample, stated, schema.classes)
        return stated

    def _is_classic(self, sample: Sample, earlier: Calibration | None) -> bool:
        """Whether Platt's map alone was asked for, now or in the fit that this one updates."""
        if self.calibrators is None:
            is_asked = earlier is not None and bool(earlier.record.about.get("classic"))
        else:
            is_asked = read_pool(self.calibrators) == [PLATT.calibrator]
        return is_asked and sample.n_classes == 2 and self.budget is None

    def _calibrate(self, sample: Sample, schema: Schema, deadline: Deadline) -> Calibration:
        check_size(schema.segmentation, sample.n_classes)
        earlier, preserve, seed = self.earlier(), self.preserve, read_seed(self.random_state)
        if earlier is not None and preserve == "auto":
            preserve = preserved_by(earlier, sample)
        stated, metric = self._stated(sample, schema, earlier), self.metric or metric_of(earlier)
        is_classic = self._is_classic(sample, earlier) and preserve != "prediction"
        blend = bool(self.blend) and not is_classic
        constraints = FitConstraints(metric, seed, blend, preserve, stated, schema.segmentation)

        def fit_overall(rows: Sample, until: Deadline) -> Selection:
            if is_classic:
                return classic(rows, constraints, partial(_folds, seed=seed, deadline=until))
            return for_base_rate(partial(self._search, constraints), rows, constraints, until)

        def fit_afresh() -> Selection:
            if not has_segments(sample):
                return fit_overall(sample, deadline)
            # Without their segments the rows fill far fewer bins. An update compares maps that need them.
            rows = sample if earlier else binned(sample.with_scores(sample.scores.with_segments(None)))
            return with_segments(fit_overall(rows, deadline.half()), sample, constraints, deadline)

        if earlier is None:
            selection, is_fresh = fit_afresh(), True
        elif is_classic and intercept_and_slope(earlier.map) is None:
            selection, is_fresh = fit_afresh(), True
            note = "The earlier calibrator is not a classic map, so only the new rows count."
            selection = replace(selection, notes=[*selection.notes, note])
        else:
            selection, is_fresh = updated(earlier, fit_afresh, sample, constraints, deadline)
        if earlier is None or is_fresh or stated is not None:
            population = Population.of(sample, selection.fitted, stated)
        else:
            population = expected_population(selection.fitted, sample, earlier.population)
        population = replace(
            population, sampled=sampled_counts(sample, earlier if self.base_rate is None else None)
        )
        if is_fresh and selection.is_curve and sample.scores.from_logits:
            schema = replace(schema, log_floor=min(schema.log_floor, _CURVE_LOG_FLOOR))
        kept = None if is_fresh else earlier
        about = about_classic(selection.fitted, sample, stated, kept) if is_classic else {}
        record = self._record(selection, {"metric": metric, "preserve": preserve, **about})
        summary = None if kept is None else kept.summary
        return Calibration(schema, selection.fitted, summary, population, record=record)

    def _record(self, selection: Selection, about: dict[str, Any]) -> Record:
        entries = sorted(
            selection.leaderboard, key=lambda entry: math.inf if entry.loss is None else entry.loss
        )
        # Times stay out of the file, so that the same input and seed give the same bytes.
        self._history, self._seconds = selection.history, [entry.seconds for entry in entries]
        leaderboard = [{k: v for k, v in entry._asdict().items() if k != "seconds"} for entry in entries]
        return Record({"calibrator": "smartcal", **about, "leaderboard": leaderboard}, tuple(selection.notes))

    def _search(self, constraints: FitConstraints, sample: Sample, deadline: Deadline) -> Selection:
        pool, model = read_pool(self.calibrators), read_meta_model(self.meta_model)
        prior = model.prior and model.prior.for_new(sample.scores)
        seed, in_order = constraints.seed, constraints.orders_classes(sample.n_classes)
        folds = _folds(sample, seed, device=self.device, deadline=deadline, keep_order=in_order, prior=prior)
        plan, notes = plan_search(sample, constraints, self.budget, pool, model, self.classifier), []
        if prior is not model.prior:
            notes.append(
                "The meta-model was trained on some of these rows, so the past maps that were fitted on them "
                "were not used."
            )
        selection = tune(sample, folds, plan, constraints, deadline)
        return replace(selection, notes=notes + selection.notes)

    @property
    def study_(self) -> "optuna.Study":
        """The search's trials."""
        check_is_fitted(self)
        return self._history.study

    @property
    def leaderboard_(self) -> "pd.DataFrame":
        """What was tried, best first."""
        import pandas as pd

        table = pd.DataFrame(self._fitted.record.about["leaderboard"]).astype({"loss": float})
        table.insert(4, "seconds", self._seconds)
        return table


def _folds(sample: Sample, seed: int, **options: Any) -> Folds:
    if not len(folds := search_folds(sample, seed, **options)):
        what = "row" if sample.groups is None else "group"
        raise InputError(
            f"There is only one {what}, and choosing a calibrator needs some to hold out. Give more, or "
            'fit one directly with make_calibrator("temperature").'
        )
    return folds
