"""The estimator that combines several scores into one probability."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from smartcal.calibration import Calibration, Population, Record
from smartcal.calibrators import Calibrator, FitContext, make_calibrator
from smartcal.deadline import Deadline
from smartcal.doubts import Doubt, OnDoubt
from smartcal.estimator import Estimator
from smartcal.inputs import (
    Array,
    BaseRate,
    Label,
    Sample,
    Schema,
    SeveralScores,
    binned,
    check_base_rate,
    in_folds,
    read_base_rate,
    read_seed,
    subsample,
)
from smartcal.maps import FittedMap, Pool, constant, log_ratio, with_bias
from smartcal.metrics.arrays import row_log_loss
from smartcal.tuning._base_rate import check_stated, own_shares
from smartcal.tuning._constraints import FitConstraints, has_segments
from smartcal.tuning._correction import check_size, corrected_in_time
from smartcal.tuning._folds import N_FOLDS, is_clear
from smartcal.tuning._pool_weights import fit_pool
from smartcal.tuning._stale_rate import sampled_counts, stale_base_rate
from smartcal.tuning._update import StartFrom, expected_population, for_shares

# The weights rest on at most this much of a large sample; each score's own map rests on all of it.
_MOST_ROWS, _MOST_CELLS, _LEAST_ROWS = 50_000, 4_000_000, 1_000


class StackedSmartCal(Estimator):
    """Combines several models, prompts or signals for the same rows into one calibrated probability.

    Each score is calibrated alone. Their log-probabilities are then added, with weights of at least 0 that
    are fitted on held-out rows and start out equal. `fit` and `predict_proba` take the scores as a dict or a
    frame, by name. Each is (n,) or (n, K), with NaN in the rows that lack it.

    Parameters
    ----------
    input_kind : str or dict, default="probabilities"
        One kind for all the scores, or kinds by name. A score that is not named holds probabilities.
    normalise : bool, default=False
        Divide each row by its sum, in the probabilities and percentages that have a column for each class.
    classes, positive, on_doubt, base_rate
        As for `SmartCal`.
    start_from : calibrator, path or dict, default=None
        An earlier calibrator of these scores, or its file. It is kept, with any slope and bias that the new
        rows call for, unless a fresh fit is clearly better on them.
    random_state : int or None, default=0
        Draws the folds.

    Attributes
    ----------
    weights_ : dict
        Each score's weight, by name. Their sum is near 1 if the scores make the same errors, and grows with
        what each adds to the others.
    classes_, notes_, doubts_
        As for `SmartCal`.

    Notes
    -----
    Each score is read as it would be alone, except that its name never names a class. A score that clearly
    falls as its class gets likelier is reversed, with a warning. If all the scores fall, the fit stops.

    Each score is calibrated by ``learned``, or by ``link`` with over 100 classes. The calibrated
    log-probabilities are added as departures from the class shares, each multiplied by its weight. The
    weights are fitted on five held-out folds. They start equal, but lower for a score that says little, and a
    few labels move them little. Noise gets little weight, and two copies of a score share one weight.

    A missing score must lack all of its columns. The row's other weights then keep their proportions, and
    their sum moves towards 1. So a row with one score gets that score's own calibration, and a row with none
    gets the class shares. If the rows that lack a score clearly have other classes, they also get a bias.

    `fit` takes weights, groups, segments, counts and time, as for `SmartCal`. The service fits a stack with
    ``combine=True``. Exports take all the scores' columns side by side, in the order of the fit, with NaN or
    NULL for a missing score. The Python and torch exports also take a dict.

    References
    ----------
    Genest and Zidek, "Combining probability distributions: a critique and an annotated bibliography", 1986.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> logit, stars = rng.normal(size=3000), rng.integers(1, 6, 3000)
    >>> y = rng.random(3000) < 1 / (1 + np.exp(3 - stars - logit))
    >>> stack = StackedSmartCal(input_kind={"model": "logits", "stars": "ratings"})
    >>> stack = stack.fit({"model": logit, "stars": stars}, y)
    >>> stack.predict_proba({"model": [1.0, None], "stars": [4, 3]}).round(1)
    array([[0.1, 0.9],
           [0.5, 0.5]])
    """

    def __init__(
        self,
        *,
        input_kind: str | Mapping[str, str] = "probabilities",
        normalise: bool = False,
        classes: ArrayLike | None = None,
        positive: Label | None = None,
        on_doubt: OnDoubt = "raise",
        base_rate: BaseRate | None = None,
        start_from: StartFrom | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.input_kind = input_kind  # type: ignore[assignment]
        self.normalise = normalise
        self.classes = classes
        self.positive = positive
        self.on_doubt = on_doubt
        self.base_rate = base_rate
        self.start_from = start_from
        self.random_state = random_state

    @property
    def weights_(self) -> dict[str, float]:
        """Each score's weight, by name."""
        return _weights(self._fitted.map, self._fitted.schema)

    def check_params(self) -> None:
        """Raise `InputError` for an illegal argument, without fitting."""
        super().check_params()
        if self.base_rate is not None:
            check_base_rate(self.base_rate)

    def _reading(self) -> dict[str, Any]:
        return {**super()._reading(), "several": True}

    def _own_doubts(self, sample: Sample, schema: Schema) -> tuple[Doubt, ...]:
        earlier = self.earlier()
        return () if earlier is None else stale_base_rate(earlier, sample, [self.base_rate is not None])

    def _calibrate(self, sample: Sample, schema: Schema, deadline: Deadline) -> Calibration:
        check_size(schema.segmentation, sample.n_classes)
        earlier, seed = self.earlier(), read_seed(self.random_state)
        stated = None if earlier is None else earlier.stated_shares
        if self.base_rate is not None:
            stated = read_base_rate(self.base_rate, schema, sample.class_weight)
        if stated is not None:
            check_stated(sample, stated, schema.classes)
        constraints = FitConstraints(seed=seed, stated=stated, segmentation=schema.segmentation)
        shift = np.zeros(sample.n_classes) if stated is None else log_ratio(stated, own_shares(sample))

        fresh = _stacked(sample, seed)
        fitted, optimism, notes = with_bias(fresh.pool, shift), 0.0, list[str]()
        best = list(schema.scores)[fresh.best]
        if has_segments(sample):
            fitted, optimism, notes = corrected_in_time(fitted, sample, constraints, deadline, drift=False)
        if earlier is not None:
            start = for_shares(earlier, sample, stated)
            kept, its_optimism, its_notes = corrected_in_time(
                start, sample, constraints, deadline, drift=True
            )
            if fresh.clearly_beats(
                with_bias(fitted, -shift), with_bias(kept, -shift), its_optimism - optimism
            ):
                earlier = None
                notes.append(
                    "The new rows clearly call for another map, so the earlier calibrator was not used."
                )
            else:
                fitted, notes, best = kept, its_notes, earlier.record.about.get("best_single", best)
        if earlier is None or stated is not None:
            population = Population.of(sample, fitted, stated)
        else:
            population = expected_population(fitted, sample, earlier.population)
        sampled = sampled_counts(sample, self.earlier() if self.base_rate is None else None)
        about = {"calibrator": "stacked", "weights": _weights(fitted, schema), "best_single": best}
        second = schema.classes.tolist()[1 if schema.positive is None else schema.positive]
        notes += [
            f"{name!r} falls as {second!r} gets likelier, so it counts the other way round."
            for name, own in schema.scores.items()
            if own.width == 1 and own.classes[1] != second
        ]
        summary, record = None if earlier is None else earlier.summary, Record(about, tuple(notes))
        return Calibration(schema, fitted, summary, replace(population, sampled=sampled), record=record)


def _weights(fitted: FittedMap, schema: Schema) -> dict[str, float]:
    pool = next(part for part in fitted.walk() if isinstance(part, Pool))
    return dict(zip(schema.scores, pool.weights.round(3).tolist(), strict=True))


class _Stacked(NamedTuple):
    pool: Pool
    #: The position of the score that does best alone.
    best: int
    #: The rows behind the weights, and the log loss to expect on each had the pool not been fitted on them.
    rows: Sample
    losses: Array

    def clearly_beats(self, corrected: FittedMap, other: FittedMap, optimism: float) -> bool:
        """Whether the ``corrected`` pool does. The ``other`` map's loss has this much more ``optimism``."""
        rows = self.rows
        plain, own, others = (
            row_log_loss(rows.y, each.transform(rows.scores)) for each in (self.pool, corrected, other)
        )
        gain = others + optimism - (self.losses + own - plain)
        return is_clear(gain * rows.weight, rows.groups, rows.counts)


def _stacked(sample: Sample, seed: int) -> _Stacked:
    n_scores, n_classes = len(cast(SeveralScores, sample.scores).members), sample.n_classes
    most = min(_MOST_ROWS, max(_MOST_CELLS // (n_scores * n_classes), _LEAST_ROWS))
    part = sample if len(sample) <= most else subsample(sample, most, seed).as_evidence()
    rows, folds = in_folds(part, N_FOLDS, seed)
    prior = np.log((sample.class_weight + 0.5) / (sample.total_weight + 0.5 * n_classes))
    calibrator = make_calibrator("learned")
    calibrator = calibrator if calibrator.suits(sample.total_weight, n_classes) else make_calibrator("link")

    members, present = [], cast(SeveralScores, rows.scores).present.T
    logs = np.tile(prior[:, None], (n_scores, 1, len(rows)))
    for at, known in enumerate(map(np.flatnonzero, present)):
        whole = binned(_with_score(sample, at))
        members.append(calibrator.fit_map(whole) if len(whole) else constant(prior))
        _hold_out(calibrator, _with_score(rows, at), folds[known], logs[at].T, known)
    pool, pooled = fit_pool(members, logs, present, prior, rows)
    own = rows.y, np.arange(len(rows))
    # Each fitted weight lowers the summed loss of its own rows by at most about 1.
    losses = n_scores / rows.total_weight - pooled[own]
    return _Stacked(pool, int(np.argmax(logs[:, *own] @ rows.weight)), rows, losses)


def _with_score(sample: Sample, at: int) -> Sample:
    """The rows that have one of the scores, with that score alone."""
    scores = cast(SeveralScores, sample.scores)
    return replace(sample, scores=scores.members[at], time=None).take(scores.present[:, at] > 0)


def _hold_out(calibrator: Calibrator, rows: Sample, folds: Array, logs: Array, places: Array) -> None:
    """Fill these ``places`` of the (n, K) ``logs`` from fits without each row's fold."""
    held = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
    if len(held) > 1:
        context = FitContext(rows)
        for own, others in [(own, context.without(own)) for own in held]:
            logs[places[own]] = np.log(calibrator.fit_map(others).transform(rows.scores.take(own)))
