"""Whether scores are distributed as those that a calibrator was fitted on. It needs no labels."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from smartcal.assessment import joined_bins
from smartcal.calibration import BaseRateEstimate, Calibration, FitSummary, independent_rows, lead_logit
from smartcal.display import FEWEST_SHOWN, percent
from smartcal.inputs import Array, Sample
from smartcal.report._gain import records
from smartcal.report._log import FALSE_ALARMS, Departure, Log
from smartcal.stats import Stream, bets_beyond, wilson_interval

# Enough rows show any move. One counts from this PSI, about a shift by a fifth of a standard deviation.
MATERIAL_PSI = 0.05
_MATERIAL_OUTSIDE = 0.01
# The scores' share of the false alarms, and the parts of it: the level, the spread and the rest.
_SHARE, _LEVEL_PART, _SPREAD_PART, _OTHER_PART = 0.08, 0.5, 0.2, 0.1
# Scores are taken for rounded only if that lowers the PSI by this much.
_ROUNDING_PSI = 0.005
_DECIMALS, _MOST_CLASSES = (1, 2, 3), 100
_SIZES = ((0.25, "large"), (0.1, "moderate"), (0.0, "small"))
# The chi-square test pools the cells that expect fewer rows than this in the smaller sample.
_LEAST_EXPECTED = 4.0


@dataclass(frozen=True)
class ScoreShift:
    """What the scores alone say of newer rows.

    Attributes
    ----------
    expected_log_loss, expected_accuracy, expected_auc : float
        What the calibrated probabilities promise of these rows, if they still come true.
    psi : float or None
        The population stability index against the fitted scores, over up to 20 bins of equal count. This
        and all that follow are None for a calibrator that keeps no summary of its fitted rows.
    psi_by_chance : float or None
        The mean PSI of unchanged scores, with as many rows.
    p_value : float or None
        Of a two-sample test on those bins: the larger of Pearson's and the G-test's.
    outside_range : float or None
        The share of rows whose score is more extreme than any that was fitted on.
    bins : DataFrame or None
        Each bin's ``low`` and ``high`` raw probability, of the second class of two or else of the top class,
        and its share of the rows when ``fitted`` and ``now``.
    base_rate : BaseRateEstimate or None
        The classes' shares, if nothing else has moved. None where the scores show that more has.
    mean_probability : ndarray or None
        The classes' shares if, instead, the calibration still holds.

    Examples
    --------
    >>> ScoreShift(expected_log_loss=0.4, expected_accuracy=0.8, expected_auc=0.9).psi is None
    True
    """

    expected_log_loss: float
    expected_accuracy: float
    expected_auc: float
    psi: float | None = None
    psi_by_chance: float | None = None
    p_value: float | None = None
    outside_range: float | None = None
    bins: pd.DataFrame | None = field(default=None, repr=False, compare=False)
    base_rate: BaseRateEstimate | None = None
    mean_probability: Array | None = field(default=None, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """The attributes as JSON values."""
        rate, bins, mean = self.base_rate, self.bins, self.mean_probability
        return vars(self) | {
            "bins": None if bins is None else records(bins),
            "base_rate": rate and {name: np.asarray(value).tolist() for name, value in vars(rate).items()},
            "mean_probability": None if mean is None else mean.tolist(),
        }


@dataclass(frozen=True)
class Shares:
    """How some rows fall into cells, and how many independent rows that rests on."""

    values: Array
    rows: float

    @classmethod
    def of(cls, cells: Array, sample: Sample, n_cells: int) -> "Shares":
        shares = np.bincount(cells, sample.weight, n_cells) / sample.total_weight
        return cls(shares, independent_rows(cells, sample.weight, sample.groups))

    def psi(self, other: "Shares") -> float:
        # Half a row in each cell keeps an empty one from making it infinite.
        half = 0.5 / min(self.rows, other.rows)
        ours, theirs = ((side.values + half) / (1 + half * len(side.values)) for side in (self, other))
        return float((ours - theirs) @ np.log(ours / theirs))

    def p_value(self, other: "Shares") -> float:
        pooled = (self.values * self.rows + other.values * other.rows) / (self.rows + other.rows)
        cells = joined_bins(pooled * min(self.rows, other.rows), _LEAST_EXPECTED)
        if not cells[-1]:
            return 1.0
        seen = np.array([np.bincount(cells, side.values) * side.rows for side in (self, other)])
        even = np.outer([self.rows, other.rows], np.bincount(cells, pooled))
        # Pearson's statistic is too large where few fitted rows set the bins, and G where few rows are new.
        statistic = min(np.sum((seen - even) ** 2 / even), 2 * special.xlogy(seen, seen / even).sum())
        return float(stats.chi2.sf(statistic, cells[-1]))


@dataclass(frozen=True)
class Baseline:
    """The fitted scores, as they would be in the population that the calibrator is for."""

    summary: FitSummary
    bins: Shares
    #: None with two classes, where the bins tell it, and under a stated base rate, where it is not known.
    top_classes: Shares | None
    #: How many rows of that population would have told the fit as much.
    rows: float

    @classmethod
    def of(cls, calibration: Calibration) -> "Baseline | None":
        if (summary := calibration.summary) is None:
            return None
        fitted, parts = summary.class_shares, calibration.parts
        if all(part.stated_shares is None for part in parts):
            top = Shares(summary.top_class_shares, summary.rows) if len(fitted) > 2 else None
            return cls(summary, Shares(summary.joint_shares.sum(axis=0), summary.rows), top, summary.rows)
        # The summary of many labels is that of all of them together.
        base_rate = np.mean([part.population.in_use for part in parts if part.population], axis=0)
        seen = fitted > 0
        stated = base_rate[seen] / base_rate[seen].sum()
        factor = stated / fitted[seen]
        bins = Shares(factor @ summary.joint_shares[seen], summary.rows / (factor @ stated))
        # Rows tell of a map as their classes vary.
        return cls(summary, bins, None, summary.rows * (1 - fitted @ fitted) / (1 - base_rate @ base_rate))


@dataclass(frozen=True, eq=False)
class Placed:
    """Where a log's scores lie among the fitted ones."""

    log: Log
    baseline: Baseline
    bins: Array
    outside: Array

    @classmethod
    def of(cls, log: Log, baseline: Baseline) -> "Placed":
        """Rounding, now or at the fit, is no move. So the scores are placed as is kindest to them."""
        summary, sample, fitted = baseline.summary, log.rows.sample, baseline.bins
        logit = lead_logit(sample.scores)
        p, edges, below = special.expit(logit), special.expit(summary.edges), np.cumsum(fitted.values)[:-1]
        half = next((0.5 / 10**d for d in _DECIMALS if np.mean(np.abs(p - p.round(d)) < 1e-6) > 0.5), 0)
        ways = [
            np.searchsorted(summary.edges, logit),
            *(np.searchsorted(edges, p.round(d)) for d in _DECIMALS),
        ]
        ends = summary.score_range
        outside = summary.outside_range(sample.scores)
        if half:
            # Each row goes to a bin as the fitted scores that would round to its own did.
            low, high = (
                np.interp(p + s, np.r_[ends[0], edges, ends[1]], np.r_[0, below, 1]) for s in (-half, half)
            )
            ways.append(np.searchsorted(below, low + (high - low) * np.random.default_rng(0).random(len(p))))
            outside &= (p + half < ends[0]) | (p - half > ends[1])
        shares = (np.bincount(bins, sample.weight, len(edges) + 1) / sample.total_weight for bins in ways)
        moves = [
            Shares(own, len(p)).psi(fitted) + _ROUNDING_PSI * (way > 0) for way, own in enumerate(shares)
        ]
        return cls(log, baseline, ways[np.argmin(moves)], outside)

    def shares(self, rows: Array) -> Shares:
        return Shares.of(self.bins[rows], self.log.rows.sample.take(rows), len(self.baseline.bins.values))

    def figures(self, rows: Array) -> dict[str, Any]:
        """The fields of `ScoreShift` that compare these rows with the fitted ones."""
        now, fitted = self.shares(rows), self.baseline.bins
        edges = special.expit([-np.inf, *self.baseline.summary.edges, np.inf])
        return {
            "psi": now.psi(fitted),
            "psi_by_chance": (len(now.values) - 1) * (1 / now.rows + 1 / fitted.rows),
            "p_value": now.p_value(fitted),
            "outside_range": float(np.average(self.outside[rows], weights=self.log.rows.sample.weight[rows])),
            "bins": pd.DataFrame(
                {"low": edges[:-1], "high": edges[1:], "fitted": fitted.values, "now": now.values}
            ),
        }

    def vouched(self, rows: Array) -> bool:
        """Whether these rows have labels enough, on rows that score like the others."""
        labelled, lack = self.log.labelled, self.log.take(rows).lack
        if lack or labelled[rows].all():
            return not lack
        ours, theirs = self.shares(rows & labelled), self.shares(rows & ~labelled)
        return ours.psi(theirs) < MATERIAL_PSI or ours.p_value(theirs) > FALSE_ALARMS

    def departures(self) -> Iterator[Departure]:
        """Each way in which the scores have moved. The tests allow for the error of the fitted shares."""
        schema, sample, fitted = self.log.calibration.schema, self.log.rows.sample, self.baseline.bins
        names = schema.classes.tolist()
        subject = f"The scores of {names[1]!r}" if len(names) == 2 else "The top scores"
        subject = subject if schema.task == "one_label" else "The scores"
        level = special.ndtri(np.clip(np.cumsum(fitted.values) - fitted.values / 2, 1e-3, 1 - 1e-3))
        found = [
            *self._tilted(level, _LEVEL_PART, ("lower than", "higher than")),
            *self._tilted(np.abs(level), _SPREAD_PART, ("less spread out than", "more spread out than")),
        ] or [each._replace(text="bunched unlike") for _, each in self._commoner(self.bins, fitted)]
        for each in sorted(found, key=lambda each: -each.evidence)[:2]:
            if (psi := self.shares(np.isin(self.log.period, each.periods)).psi(fitted)) >= MATERIAL_PSI:
                size = next(word for least, word in _SIZES if psi >= least)
                yield each._replace(
                    text=f"{subject} are {each.text} those fitted on (PSI {psi:.2f}, a {size} move)."
                )
                break
        if (before := self.baseline.top_classes) is not None:
            top = sample.scores.proba.argmax(axis=1)
            for k, each in sorted(self._commoner(top, before), key=lambda pair: -pair[1].evidence)[:1]:
                rows = np.isin(self.log.period, each.periods)
                if (now := Shares.of(top[rows], sample.take(rows), len(names))).psi(before) >= MATERIAL_PSI:
                    yield each._replace(
                        text=f"The top score is that of {names[k]!r} in {percent(now.values[k], 3)} of rows, "
                        f"against {percent(before.values[k], 3)} when fitted."
                    )
        # The chance of passing either end of n fitted scores is under 9 / n in all but 1 of 800 fits.
        chance = min(max(_MATERIAL_OUTSIDE, 9 / fitted.rows), 1)
        for each in self._test(Stream.event(self.outside, chance), 0, 1, _OTHER_PART):
            share = self.figures(np.isin(self.log.period, each.periods))["outside_range"]
            yield each._replace(
                text=f"{percent(share)} of the scores lie outside the range that was fitted on."
            )

    def _test(self, forecast: Any, tolerated: float, side: int, part: float) -> Iterator[Departure]:
        stream = self.log.stream(forecast, np.zeros(len(self.bins), dtype=np.intp), slice(None))
        for win in stream.wins(bets_beyond(tolerated, [side]), FALSE_ALARMS * _SHARE * part):
            periods, _ = self.log.span(slice(None), win.gains)
            if np.isin(self.log.period, periods).sum() >= FEWEST_SHOWN:
                yield Departure("", win.evidence, periods)

    def _tilted(self, values: Array, part: float, words: tuple[str, str]) -> Iterator[Departure]:
        """Tests the mean of a value for each bin. The tilts are in its standard deviations."""
        fitted = self.baseline.bins
        values = values - fitted.values @ values
        values = values / max(np.sqrt(fitted.values @ values**2), 0.1)
        forecast = values[self.bins], 0.0, lambda tilt: np.log(fitted.values @ np.exp(tilt * values))
        for side, text in zip((-1, 1), words, strict=True):
            for each in self._test(forecast, 0.1 + 2 / np.sqrt(fitted.rows), side, part / 2):
                yield each._replace(text=text)

    def _commoner(self, cells: Array, fitted: Shares) -> Iterator[tuple[int, Departure]]:
        """The cells that hold far more rows than they did."""
        most = np.minimum(wilson_interval(fitted.values, fitted.rows / 2)[1], 1)
        for cell in np.argsort(-np.bincount(cells), kind="stable")[:_MOST_CLASSES].tolist():
            for each in self._test(Stream.event(cells == cell, most[cell]), 0.2, 1, _OTHER_PART / len(most)):
                yield cell, each
