"""The estimator that picks, tunes and blends calibrators."""

import math
import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from smartcal.calibrators import FitSummary, MapEstimator, Population, maps, read_pool
from smartcal.calibrators.solver import check_device
from smartcal.doubts import doubts_about, guesses_about, warn_of_doubts
from smartcal.errors import InputError, SmartCalWarning
from smartcal.inputs import (
    CONFIDENCE,
    INPUT_KINDS,
    BaseRate,
    Sample,
    Schema,
    Segments,
    check_base_rate,
    check_choice,
    check_integer,
    check_number,
    read_base_rate,
    read_matrix,
    read_sample,
    read_seed,
)
from smartcal.meta import MetaModel, read_meta_model
from smartcal.metrics.arrays import LOSSES
from smartcal.serialisation import PathLike
from smartcal.tuning._averaging import averaged, can_average
from smartcal.tuning._correction import Aim, affordable_rows, check_size, corrected
from smartcal.tuning._earlier import (
    StartFrom,
    population_after_update,
    read_earlier,
    schema_for_update,
    starting_map,
)
from smartcal.tuning._preserve import PRESERVE, Preserve, orders_classes
from smartcal.tuning._selection import Selection, check_stated, select, unless_clearly_beaten
from smartcal.tuning._shortlist import first_settings
from smartcal.tuning._tune import Plan, Tuned, search_folds, tune

if TYPE_CHECKING:
    import optuna
    import pandas as pd

# The share of the time left that the search may take where segments are fitted after it.
_SEARCH_SHARE = 0.6
# A curve has knots this far out, so logits beyond the fitted ones keep their order.
_CURVE_LOG_FLOOR = -1000.0


class SmartCal(MapEstimator):
    """Picks, tunes and blends calibrators for a classifier's scores.

    Parameters
    ----------
    metric : {"log_loss", "brier", "ece", "confidence_ece", "mce"}, default="log_loss"
        The loss to minimise on held-out folds.
    budget : int, default=None
        How many settings to try. None stops once the meta-model expects no more gain.
        ``identity`` competes besides.
    time_limit : float, default=None
        Seconds for the whole fit. One setting is always tried and refitted, however long that takes.
    input_kind : {"probabilities", "logits", "confidence"}, default="probabilities"
        With "confidence", a score is the confidence in a predicted class, which `fit` takes as ``segments``.
        The classes are then "wrong" and "right".
    classes : array-like of shape (K,), default=None
        The label of each score column, where the labels and column names leave it open.
    classifier : str, default=None
        A hint for the meta-model, such as "random_forest".
    calibrators : sequence of str, default=None
        The pool; None is all of `list_calibrators`.
    meta_model : path, name or MetaModel, default=None
        None is the shipped model; "paper" is the one-vs-all model; "portfolio" is a fixed list.
    blend : bool, default=True
        False keeps the single best setting.
    preserve : {"auto", "ranking", "prediction", None}, default="auto"
        What must stay as it is. "ranking" keeps the order of the rows (two classes) or of each row's classes
        (more). "prediction" keeps each row's top class. "auto" keeps the order of two-class rows unless
        held-out rows clearly show otherwise. With segments, order is kept within each.
    base_rate : float, sequence or dict, default=None
        The classes' shares where the calibrator will be used, if they differ from those of the fitted rows:
        the second class's share of two, each class's in order, or shares by label.
    start_from : calibrator, path or dict, default=None
        An earlier calibrator, its file, or the file's parsed JSON. The result stays near it unless the new
        rows say otherwise, and takes its classes, input kind, segments and any stated base rate.
    device : str, default=None
        A torch device, such as "cuda", for the matrix fits.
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
    leaderboard_ : DataFrame
        Each trial's calibrator, params, held-out loss, weight in the blend, seconds and status, best first.
    study_ : optuna.Study
        The search.
    notes_ : list of str
        What limited this fit, if anything.
    doubts_ : tuple of Doubt
        Signs that the scores or labels are not what they were taken for.

    References
    ----------
    "SmartCal: A Novel Automated Approach to Classifier Probability Calibration" (anonymous authors).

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
        metric: str = "log_loss",
        *,
        budget: int | None = None,
        time_limit: float | None = None,
        input_kind: Literal["probabilities", "logits", "confidence"] = "probabilities",
        classes: ArrayLike | None = None,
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
        self.classes = classes
        self.classifier = classifier
        self.calibrators = calibrators
        self.meta_model = meta_model
        self.blend = blend
        self.preserve = preserve
        self.base_rate = base_rate
        self.start_from = start_from
        self.device = device
        self.random_state = random_state

    def __sklearn_clone__(self) -> Self:
        # Cloning start_from, as scikit-learn would, would throw its fit away.
        params = self.get_params(deep=False)
        return type(self)(**{k: v if k == "start_from" else clone(v, safe=False) for k, v in params.items()})

    def check_params(self) -> None:
        """Raise `InputError` for an illegal argument, without fitting."""
        check_choice("metric", self.metric, LOSSES)
        if self.budget is not None:
            check_integer("budget", self.budget, 1, 10_000)
        if self.time_limit is not None:
            check_number("time_limit", self.time_limit, 0)
        check_choice("input_kind", self.input_kind, (*INPUT_KINDS, CONFIDENCE))
        check_choice("preserve", self.preserve, PRESERVE)
        check_choice("blend", self.blend, (True, False, np.True_, np.False_))
        if not isinstance(self.classifier, str | None):
            raise InputError(f"classifier must be a name such as 'random_forest'; got {self.classifier!r}.")
        if isinstance(self.random_state, int) or not hasattr(self.random_state, "random"):
            read_seed(self.random_state)
        if self.base_rate is not None:
            check_base_rate(self.base_rate)
        if self.start_from is not None:
            read_earlier(self.start_from)
        read_pool(self.calibrators)
        check_device(self.device)

    def fit(
        self,
        scores: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        segments: Segments | None = None,
    ) -> Self:
        """Fit to scores and labels, from rows that the classifier was not trained on.

        Parameters
        ----------
        scores : array-like of shape (n,) or (n, K)
            A single column is the second class's.
        y : array-like of shape (n,), or (n, K) one-hot
            Each row's true class.
        sample_weight : array-like of shape (n,), default=None
            A weight of 2 is a repeated row.
        groups : array-like of shape (n,), default=None
            Rows that are not independent, such as one patient's. No group is split across folds.
        segments : array-like of shape (n,) or (n, columns), frame or dict, default=None
            Populations that may need their own correction, such as regions. Amounts are cut at quantiles.

        Returns
        -------
        self
        """
        started = time.perf_counter()
        self.check_params()
        sample, schema = self.read_sample(
            scores, y, sample_weight=sample_weight, groups=groups, segments=segments
        )
        guesses = () if self.start_from is not None else guesses_about(schema, self.classes)
        doubts = doubts_about(sample, schema, scores, guesses)
        self._fit(sample, schema, started)
        self.doubts_ = doubts
        warn_of_doubts(doubts)
        for note in self.notes_:
            warnings.warn(note, SmartCalWarning, stacklevel=2)
        return self

    def read_sample(
        self,
        scores: ArrayLike,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        segments: Segments | None = None,
        warn: bool = True,
    ) -> tuple[Sample, Schema]:
        """Check and convert rows as `fit` would.

        Parameters
        ----------
        scores, y, sample_weight, groups, segments
            As for `fit`.
        warn : bool, default=True
            Whether to warn of classes with one row or none.

        Returns
        -------
        sample : Sample
        schema : Schema
        """
        columns = {"sample_weight": sample_weight, "groups": groups, "segments": segments}
        if self.start_from is None:
            return read_sample(
                scores, y, input_kind=self.input_kind, classes=self.classes, warn=warn, **columns
            )
        earlier, n_rows = read_earlier(self.start_from), len(read_matrix(scores))
        schema = schema_for_update(earlier, self.input_kind, self.classes, segments, n_rows)
        return schema.read_sample(scores, y, **columns), schema

    def fit_sample(self, sample: Sample, schema: Schema) -> Self:
        """`fit` to rows that have been checked already, without its warnings.

        Parameters
        ----------
        sample, schema : Sample, Schema
            What `read_sample` gave, or some of those rows.

        Returns
        -------
        self
        """
        started = time.perf_counter()
        self.check_params()
        self._fit(sample, schema, started)
        self.doubts_ = ()
        return self

    def _fit(self, sample: Sample, schema: Schema, started: float) -> None:
        sample, summary = sample.present(), FitSummary.of(sample)
        check_size(schema.segmentation, sample.n_classes)
        earlier = None if self.start_from is None else read_earlier(self.start_from)
        stated = None if earlier is None else earlier.base_rate_
        if self.base_rate is not None:
            stated = read_base_rate(self.base_rate, schema.classes)
        if stated is not None:
            check_stated(sample, stated, schema.classes)
        deadline = math.inf if self.time_limit is None else started + self.time_limit
        aim = Aim(schema.segmentation, stated, self.preserve, read_seed(self.random_state), deadline)

        selection, is_fresh = (
            (self._select(sample, aim), True) if earlier is None else self._update(earlier, sample, aim)
        )
        fitted = selection.fitted
        if earlier is None or is_fresh or stated is not None:
            population = Population.of(sample, fitted, stated)
        else:
            population = population_after_update(earlier, sample, fitted)
        if (
            is_fresh
            and sample.scores.from_logits
            and sample.n_classes == 2
            and isinstance(selection.tuned.fitted, maps.Curves)
        ):
            schema = replace(schema, log_floor=min(schema.log_floor, _CURVE_LOG_FLOOR))

        entries = sorted(
            selection.leaderboard, key=lambda entry: math.inf if entry.loss is None else entry.loss
        )
        self.schema_, self.map_, self.summary_, self.population_ = schema, fitted, summary, population
        self._history, self.notes_ = selection.tuned.history, selection.notes
        # Times stay out of the file, so that the same input and seed give the same bytes.
        self._seconds = [entry.seconds for entry in entries]
        self.about_ = {
            "calibrator": "smartcal",
            "metric": self.metric,
            "rows": len(sample),
            "notes": self.notes_,
            "leaderboard": [
                {k: v for k, v in entry._asdict().items() if k != "seconds"} for entry in entries
            ],
        }

    def _select(self, sample: Sample, aim: Aim) -> Selection:
        deadline = aim.deadline
        if sample.scores.segments is not None:
            now = time.perf_counter()
            deadline = now + _SEARCH_SHARE * (deadline - now)
        # A shift would undo what these two preserve.
        shift_is_free = self.preserve != "prediction" and not orders_classes(self.preserve, sample.n_classes)
        overall = select(
            lambda rows, until: self._search(rows, aim.seed, until),
            sample,
            aim.stated,
            self.metric,
            deadline,
            may_mix=bool(self.blend) and shift_is_free,
        )
        if aim.segmentation is None:
            return overall
        rows, notes = affordable_rows(sample, aim)
        found = overall.corrected_to(*corrected(overall.fitted, rows, aim, drift=False))
        return replace(found, notes=found.notes + notes)

    def _search(self, sample: Sample, seed: int, deadline: float) -> Tuned:
        pool, model = read_pool(self.calibrators), read_meta_model(self.meta_model)
        prior = model.prior and model.prior.for_new(sample.scores)
        folds = search_folds(
            sample, seed, device=self.device, deadline=deadline, preserve=self.preserve, prior=prior
        )
        if not len(folds):
            what = "row" if sample.groups is None else "group"
            raise InputError(
                f"There is only one {what}, and choosing a calibrator needs some to hold out. Give more, or "
                'fit one directly with make_calibrator("temperature").'
            )
        shortlist, budget, notes = first_settings(
            sample, self.metric, self.budget, pool, model, self.classifier, self.preserve
        )
        if prior is not model.prior:
            notes.append(
                "The meta-model was trained on some of these rows, so the past maps that were fitted on them "
                "were not used."
            )
        plan = Plan(
            self.metric,
            budget,
            shortlist,
            seed,
            blend=bool(self.blend),
            preserve=self.preserve,
            deadline=deadline,
        )
        tuned = tune(sample, folds, plan)
        return replace(tuned, notes=notes + tuned.notes)

    def _update(self, earlier: MapEstimator, sample: Sample, aim: Aim) -> tuple[Selection, bool]:
        """The updated map, and whether it is a fresh one that owes nothing to the earlier."""
        if self.blend and can_average(sample, aim):
            start, fresh = starting_map(earlier, sample, aim), self._select(sample, aim)
            selection = averaged(fresh, start, sample, self.metric)
            return selection, selection.fitted is fresh.fitted
        started = time.perf_counter()
        half = replace(aim, deadline=(started + aim.deadline) / 2)
        rows, notes = affordable_rows(sample, half)
        updated, flattery = corrected(starting_map(earlier, rows, aim), rows, half, drift=True)
        seconds = time.perf_counter() - started
        selection = unless_clearly_beaten(self._select(sample, aim), updated, flattery, self.metric, seconds)
        is_fresh = selection.fitted is not updated
        return selection if is_fresh else replace(selection, notes=notes), is_fresh

    @property
    def study_(self) -> "optuna.Study":
        """The search's trials."""
        self._require_fitted()
        return self._history.study

    @property
    def leaderboard_(self) -> "pd.DataFrame":
        """What was tried, best first."""
        import pandas as pd

        self._require_fitted()
        table = pd.DataFrame(self.about_["leaderboard"]).astype({"loss": float})
        table.insert(4, "seconds", self._seconds)
        return table
