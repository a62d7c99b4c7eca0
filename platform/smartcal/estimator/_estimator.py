"""The one template of a fit: read the rows, doubt them, fit a map, add a rule or sets, and record it all."""

import copy
import functools
import inspect
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self, TypeVar, cast, get_args

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from smartcal.calibration import Calibration, FitSummary, Population, Record, as_calibration
from smartcal.deadline import NO_DEADLINE, Deadline
from smartcal.doubts import Doubt, OnDoubt, doubts_about, guesses_about, stop_at_doubts, warn_of_doubts
from smartcal.errors import InputError, SmartCalWarning
from smartcal.estimator._earlier import (
    against_earlier,
    check_goals_kept,
    doubts_about_reuse,
    notes_on_levels,
    sketched,
)
from smartcal.estimator._forgetting import faded, half_life_of_map, half_life_of_thresholds, in_rows
from smartcal.estimator._goals import Goals, with_rule, with_sets
from smartcal.estimator._later_rows import read_for_earlier
from smartcal.estimator._rule import WithRule
from smartcal.estimator._sets import WithSets
from smartcal.guarantees import SetGoal, Split
from smartcal.inputs import (
    CONFIDENCE_KINDS,
    INPUT_KINDS,
    Array,
    Label,
    Sample,
    Schema,
    Segments,
    binned,
    check_choice,
    labelled_if_chosen,
    listing,
    read_sample,
    read_seed,
)
from smartcal.maps import FittedMap
from smartcal.version import VERSION

_Fit = TypeVar("_Fit", bound=Callable[..., Any])


def _refusing_settings(fit: _Fit) -> _Fit:
    """Say where a setting such as ``classes`` belongs, without adding it to the signature of ``fit``."""
    own = set(inspect.signature(fit).parameters)

    @functools.wraps(fit)
    def checked(self: "Estimator", *arguments: Any, **options: Any) -> Any:
        for name in sorted(options.keys() - own):
            settings = self.get_params(deep=False)
            if name in settings or ("calibrator" in settings and name in Estimator.__annotations__):
                given = f"{name}=..." if name in settings else f"calibrator=SmartCal({name}=...)"
                call = f"{type(self).__name__}({given}).fit(scores, y)"
                raise InputError(f"{name}= is a setting, not an argument of fit. Write {call}.")
        return fit(self, *arguments, **options)

    return cast(_Fit, checked)


class Estimator(WithRule, WithSets):
    """Makes a `Calibration`. A subclass fills in `_calibrate`, and other private hooks where it differs."""

    input_kind: str = "probabilities"
    normalise: bool = False
    classes: ArrayLike | None = None
    positive: Label | None = None
    on_doubt: OnDoubt = "raise"
    random_state: Any = 0
    start_from: Any = None
    base_rate: Any = None
    #: Whether a row can have several labels or none.
    _many_labels: ClassVar[bool] = False

    def __sklearn_clone__(self) -> Self:
        # Cloning start_from, as scikit-learn would, would throw its fit away.
        params = self.get_params(deep=False)
        return type(self)(**{k: v if k == "start_from" else clone(v, safe=False) for k, v in params.items()})

    def holding(self, calibration: Calibration) -> Self:
        """Take a calibration that was fitted elsewhere, as loading does."""
        self.calibration_ = calibration
        self._start_draws(is_copy=True)
        return self

    def check_params(self) -> None:
        """Raise `InputError` for an illegal argument, without fitting."""
        told: Any = self.input_kind
        for kind in told.values() if isinstance(told, Mapping) else [told]:
            check_choice(
                "input_kind", kind, INPUT_KINDS if self._many_labels else (*INPUT_KINDS, *CONFIDENCE_KINDS)
            )
        check_choice("on_doubt", self.on_doubt, get_args(OnDoubt))
        if isinstance(self.random_state, int) or not hasattr(self.random_state, "random"):
            read_seed(self.random_state)

    @_refusing_settings
    def fit(
        self,
        scores: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        segments: Segments | None = None,
        *,
        counts: ArrayLike | None = None,
        time: ArrayLike | None = None,
    ) -> Self:
        """Fit to scores and labels, from rows that the classifier was not trained on.

        Parameters
        ----------
        scores : array-like of shape (n,) or (n, K)
            Lists, NumPy or torch arrays, or frames or columns of pandas, polars or Arrow. A column of lists
            is a matrix. A struct column, a list of dicts or a dict of columns is a frame. Two classes give
            the same answer as (n,), (n, 1) or (n, 2), because the second class's probability decides alone.
            Pass logits if it rounds to 1. With many labels the shape is (n, L).
        y : array-like of shape (n,), or (n, K) one-hot
            Each row's true class, as text, a boolean, a number or a category. With many labels it is (n, L),
            and holds 1, 0, or NaN for unknown.
        sample_weight : array-like of shape (n,), default=None
            How much each row matters beside the others. Multiplying all weights by a constant changes
            nothing. Whole-number weights on rows that look like a table of totals stop the fit, since they
            may be counts. Pass them as ``counts``, or add ``counts=1`` to say that they are weights.
            With a frame from `choose_rows`, pass all the rows: those without a label are left out.
        groups : array-like of shape (n,), default=None
            Which rows belong to one case, such as one patient. No group is split across folds.
        segments : array-like of shape (n,) or (n, columns), frame or dict, default=None
            Subgroups that may need their own correction, such as regions. See Notes.
        counts : array-like of shape (n,), or int, default=None
            How many independent rows each row stands for. The fit is that of the repeated rows, except that
            beyond 10,000 rows its random folds differ.
        time : array-like of shape (n,), default=None
            Each row's date, a number that rises with time, or an ordered category. The rows may come in any
            order. Names that do not tell which is later are refused. See Notes.

        Returns
        -------
        self

        Raises
        ------
        InputError
            For NaN, mismatched shapes or no rows. It names the first bad row, or the shapes.
        DoubtError
            If the input looks misread, unless ``on_doubt`` is "warn".

        Notes
        -----
        **Scores** are computed in float64. A row of probabilities may miss a sum of 1 by 0.011, or by what
        rounding to 2 to 4 decimals explains, and is then renormalised. Logs stop at log(1e-15), and no output
        is below about 1e-15. Logits are centred, and their floor drops to the lowest one seen. A logit over
        1e6 below its row's largest counts as -inf, and +inf is an error.

        **Labels** are matched to columns by the first of these that applies, or else refused:

        1. ``classes``.
        2. The column names, less a common prefix or suffix, or as part of a label: "home%" for "Home Win".
        3. The sorted labels, if there are K and no column's name contradicts that order.
        4. Integers from 0, or up to K.

        A single column such as "p_bad", "bad_score" or "p_0" scores the class that it names, which becomes
        the second class. "p_not_bad" names the other class, and "model_0" names none. Labels that differ
        only in spaces or letter case are one class, unless each spelling has a column. So are 1, 1.0, "+1"
        and "1,00". A blank is missing. Labels that sort in two ways, such as "no" and "Yes", take the order
        that the scores clearly favour. Failing that, they take code-point order, or for one named column the
        natural order. A class with one row or none keeps its column, with a warning.

        **Segments** are categories if they hold text, booleans, dates, pandas categories or at most 20
        different numbers. Letter case and spacing are ignored, and 7, 7.0 and "7" are one level. Numbers
        written as text are numbers, unless they have leading zeros. Fractions, and whole numbers that seldom
        repeat, are cut at round numbers near their quantiles: into 5 bands, 10 from 2,000 rows, and 20 from
        20,000. Other whole numbers, such as ages, are categories whose neighbours share evidence, or bands if
        the errors clearly follow their order. A fit with sets or a guarantee decides that by the values
        alone, so that its held-out labels choose nothing.

        Each level adds to the slope and to each class's bias of the overall map's logits. A column's
        additions share a normal prior around zero, whose width is set by the marginal likelihood. A column
        that is unlikely to matter is left out, and is not stored even by name. The whole correction is
        dropped unless it gains on five held-out folds. It minimises log loss, whatever ``metric`` is.

        A missing value, or a level with under 10 independent rows, gets no correction, and no file, export or
        report names that level. With ``groups`` it needs 10 groups. Counts add to its rows, and weights do
        not. A correction also needs 10 of the rows that fit it: those not held out for a rule or sets, those
        whose label is known, or an update's new rows. The limits are 100 columns, and 5,000,000 levels times
        classes.

        **With time**, old rows get less weight if that predicts later rows better. If nothing has changed,
        the map is the same as without ``time``. Otherwise a row's weight halves with every
        ``calibration_.record.about["half_life"]`` later rows, and settings are chosen on later rows than they
        were fitted on. All labels and segments share that half-life. ``fitted_base_rate_`` and `check_drift`
        use the rows as they were weighted. A guarantee or sets have their own ``"threshold_half_life"``, also
        on a frozen calibrator, because precision and coverage also change when only the scores or the class
        shares move. They then rest on fewer rows, and are more cautious. With about a hundred rows a period,
        a jump in the last period is often taken for lasting when it is brief, or the reverse.
        """
        fitting = self._starting_from(self.earlier())
        fitting.check_params()
        deadline = Deadline.after(self.seconds_allowed())
        columns = {"sample_weight": sample_weight, "groups": groups, "segments": segments, "counts": counts}
        scores, y, columns = labelled_if_chosen(scores, y, columns | {"time": time})
        sample, schema = fitting.read_sample(scores, y, **columns)
        doubts = fitting.doubts_about(sample, schema, scores)
        return self._fit_through(fitting, sample, schema, doubts, deadline)

    def read_sample(self, scores: ArrayLike, y: ArrayLike, **columns: Any) -> tuple[Sample, Schema]:
        """The rows as `fit` reads them. ``columns`` are its other arguments."""
        reading, earlier, use_labels = self._reading(), self.earlier(), not self.goals().promises
        if earlier is None:
            return read_sample(scores, y, **reading, **columns, use_labels=use_labels)
        return read_for_earlier(
            earlier,
            scores,
            y,
            reading,
            columns,
            learns=self._learns(),
            sets_by_segment=self._sets_by_segment(),
            use_labels=use_labels,
        )

    def doubts_about(self, sample: Sample, schema: Schema, scores: Any) -> tuple[Doubt, ...]:
        """What suggests that these ``scores``, which `read_sample` made into ``sample``, were misread."""
        return doubts_about(sample, schema, scores, guesses_about(schema, self._reading()["classes"]))

    def fit_sample(
        self, sample: Sample, schema: Schema, doubts: Sequence[Doubt] = (), deadline: Deadline | None = None
    ) -> Self:
        """`fit` to rows that have passed the gate, with the doubts of whoever read them."""
        fitting = self._starting_from(self.earlier())
        fitting.check_params()
        deadline = deadline or Deadline.after(self.seconds_allowed())
        return self._fit_through(fitting, sample, schema, doubts, deadline)

    def check_sample(self, sample: Sample, schema: Schema, doubts: Sequence[Doubt] = ()) -> tuple[Doubt, ...]:
        """Raise what `fit_sample` would before it fits anything, or else give the doubts that it records."""
        earlier, goals = self.earlier(), self.goals()
        self._check_segments_are_used(schema)
        goals.check(sample.present(), schema)
        doubts = (*doubts, *self._own_doubts(sample, schema))
        if earlier is not None:
            doubts = against_earlier(doubts, earlier, sample)
            if goals.held_share(learns=True):
                doubts += doubts_about_reuse(earlier, sample)
        if self._stops_at_doubts():
            stop_at_doubts(doubts)
        return doubts

    def _fit_through(
        self, fitting: Self, sample: Sample, schema: Schema, doubts: Sequence[Doubt], deadline: Deadline
    ) -> Self:
        """Fit the copy, and take over its results. A fit that fails leaves this estimator as it was."""
        earlier, doubts = fitting.earlier(), fitting.check_sample(sample, schema, doubts)
        warn_of_doubts(doubts, stacklevel=4)
        notes = []
        if earlier is not None:
            notes += notes_on_levels(earlier, schema.segmentation)
            fitting = fitting._starting_from(earlier := earlier.for_segments(schema.segmentation))
        found = fitting._with_goals(sample, schema, deadline, fitting.goals(), is_kept=True)
        if earlier is not None and fitting._learns():
            check_goals_kept(earlier, found, sample)
        elif earlier is not None:
            # A map that is kept still rests on the rows that were doubted.
            doubts = tuple(dict.fromkeys((*earlier.record.doubts, *doubts)))
        found = found.pruned().noting(*notes)
        params = self.get_params(deep=False)
        self.__dict__.update({name: value for name, value in vars(fitting).items() if name not in params})
        self.calibration_ = replace(found, record=replace(found.record, doubts=doubts, version=VERSION))
        self._start_draws(is_copy=False)
        for note in self.notes_:
            warnings.warn(note, SmartCalWarning, stacklevel=4)
        return self

    def calibrate(
        self, sample: Sample, schema: Schema, deadline: Deadline = NO_DEADLINE, goals: Goals | None = None
    ) -> Calibration:
        """The calibration of a fold. It gives no warning, keeps all segment columns, and makes no summary.

        Parameters
        ----------
        sample, schema
            Rows that have passed the gate.
        deadline : Deadline
        goals : Goals, default=None
            In place of this estimator's own.
        """
        earlier = self.earlier()
        fitting = self._starting_from(earlier and earlier.for_segments(schema.segmentation))
        return fitting._with_goals(sample, schema, deadline, goals or fitting.goals())

    def _with_goals(
        self, given: Sample, schema: Schema, deadline: Deadline, goals: Goals, *, is_kept: bool = False
    ) -> Calibration:
        given, learns, seed = given.present(), self._learns(), read_seed(self.random_state)
        sample = binned(given)
        goals.check(sample, schema)
        rows = goals.split(sample, learns=learns, has_base_rate=self._has_base_rate(), seed=seed)
        own = rows.planning if learns else sample
        if sample.time is None:
            calibration = self._calibrate(own, schema, deadline)
        else:
            calibration, own, rows = self._following_time(own, rows, schema, deadline, goals)
        if is_kept:
            calibration = self._summarised(calibration, own, given)
        if goals.rule is not None:
            calibration = with_rule(calibration, goals.rule, rows, seed)
        if goals.sets is not None:
            held = rows.held if learns else rows.everything
            goal = self._fitted_set_goal(goals.sets)
            calibration = with_sets(calibration, goal, held, held.n_rows / rows.everything.n_rows, seed)
        return calibration.noting(*_notes_on_rows(sample, schema) if is_kept else (), rows=sample.n_rows)

    def _following_time(
        self, own: Sample, rows: Split, schema: Schema, deadline: Deadline, goals: Goals
    ) -> tuple[Calibration, Sample, Split]:
        """The map, its rows, and those for a rule or sets. Old rows are forgotten as later ones call for."""
        learns, seed, everything, recent = self._learns(), read_seed(self.random_state), rows.everything, own
        # Where nothing moves this fit stands, and its random folds tell more than those in order of time.
        calibration = self._calibrate(binned(replace(own, time=None)), schema, deadline.half())
        half_life = half_life_of_map(calibration, own, seed) if learns else math.inf
        if half_life < math.inf:
            recent = faded(own, half_life, own).as_evidence()
            calibration = self._calibrate(recent, schema, deadline)
        calibration = calibration.noting(half_life=in_rows(half_life, own))
        if goals.promises:
            half_life = min(half_life, half_life_of_thresholds(calibration, own, seed))
            calibration = calibration.noting(threshold_half_life=in_rows(half_life, everything))
        return calibration, recent, rows if half_life == math.inf else goals.recent(rows, half_life)

    def earlier(self) -> Calibration | None:
        """The calibration that a fit starts from or keeps, and by whose schema it reads the rows."""
        return None if self.start_from is None else as_calibration(self.start_from, "start_from")

    def _starting_from(self, earlier: Calibration | None) -> Self:
        """A copy whose `earlier` is this one, so that a fit reads a file only once."""
        fitting = copy.copy(self)
        if earlier is not None:
            fitting.start_from = earlier
        return fitting

    def without_segments(self) -> Self:
        """A copy that gives every row the overall map, and needs no segments.

        Prediction sets then use their overall thresholds. They cover the true label at the promised rate
        over all rows, but no longer within each segment.

        Returns
        -------
        calibrator
            Of the same type. This one is left as it is.

        Raises
        ------
        InputError
            If sets or a rule's guarantee were fitted on probabilities that the segments correct.

        Examples
        --------
        >>> import numpy as np, smartcal
        >>> scores, region = np.tile([0.4, 0.6], 1000), np.repeat(["north", "south"], 1000)
        >>> y = np.random.default_rng(0).random(2000) < scores + np.where(region == "north", 0.2, -0.2)
        >>> cal = smartcal.SmartCal(budget=2).fit(scores, y, segments=region)
        >>> cal.predict_proba([0.6], ["north"]).round(1), cal.without_segments().predict_proba([0.6]).round(1)
        (array([[0.2, 0.8]]), array([[0.4, 0.6]]))
        """
        return copy.copy(self).holding(self._fitted.without_segments())

    def goals(self) -> Goals:
        """What a fit gives besides probabilities. An update gives whatever the earlier calibration had."""
        earlier = self.earlier()
        return Goals.of(earlier) if earlier is not None and self._learns() else Goals()

    def seconds_allowed(self) -> float | None:
        """The time limit of a whole fit, if there is one."""
        return None

    def _calibrate(self, sample: Sample, schema: Schema, deadline: Deadline) -> Calibration:
        """The map of these rows, with its record. `calibration_of` fills in the usual parts.

        It has no summary, or else that of an earlier fit whose rows still count.
        """
        raise NotImplementedError

    def _summarised(self, calibration: Calibration, own: Sample, given: Sample) -> Calibration:
        """With the summary of the map's ``own`` rows, which also recognises all that were ``given``."""
        summary = FitSummary.of(own, calibration.summary, sketch=own is given)
        return replace(
            calibration, summary=summary if own is given else summary.recognising(*sketched(given))
        )

    def _reading(self) -> dict[str, Any]:
        """What the caller said about the scores, as the gate's arguments."""
        names = ("input_kind", "normalise", "classes", "positive")
        return {**{name: getattr(self, name) for name in names}, "multi_label": self._many_labels}

    def _learns(self) -> bool:
        """Whether the map depends on the rows, so that a guarantee needs others."""
        return True

    def _corrects_segments(self) -> bool:
        """Whether the map takes segments. An update and a segment get their corrections in one way."""
        return "start_from" in self.get_params(deep=False)

    def _sets_by_segment(self) -> bool:
        return (sets := self.goals().sets) is not None and sets.per_segment

    def _check_segments_are_used(self, schema: Schema) -> None:
        if schema.segmentation is None or schema.layout.predicted is not None:
            return
        if not self._corrects_segments() and self.goals().sets is None:
            raise InputError(
                "This calibrator has one map for all rows, so segments= would change nothing. Leave them "
                "out, or calibrate with SmartCal."
            )

    def _has_base_rate(self) -> bool:
        parts = () if (earlier := self.earlier()) is None else earlier.parts
        return self.base_rate is not None or any(part.stated_shares is not None for part in parts)

    def _stops_at_doubts(self) -> bool:
        return self.on_doubt == "raise"

    def _own_doubts(self, sample: Sample, schema: Schema) -> tuple[Doubt, ...]:
        """Doubts that rest on this estimator's arguments, and not on the reading of the rows."""
        return ()

    def _fitted_set_goal(self, goal: SetGoal) -> SetGoal:
        """The goal, with whatever `_calibrate` has found about the shape of the sets."""
        return goal


def calibration_of(
    fitted: FittedMap,
    sample: Sample,
    schema: Schema,
    about: dict[str, Any],
    notes: Sequence[str] = (),
    stated: Array | None = None,
) -> Calibration:
    """A map of one label with its rows' class shares. It is for the ``stated`` ones."""
    return Calibration(
        schema, fitted, None, Population.of(sample, fitted, stated), record=Record(about, tuple(notes))
    )


def _notes_on_rows(sample: Sample, schema: Schema) -> list[str]:
    if schema.many_labels:
        return []
    counts = np.bincount(sample.y, sample.counts, len(schema.classes))
    parts = [
        f"{amount} of class {listing(schema.classes[counts == count])}"
        for count, amount in enumerate(("no rows", "only one row"))
        if (counts == count).any()
    ]
    if not parts:
        return []
    return [
        f"The calibration data has {' and '.join(parts)}. All {len(counts)} columns are kept, but these "
        "classes' probabilities rest on almost no evidence."
    ]
