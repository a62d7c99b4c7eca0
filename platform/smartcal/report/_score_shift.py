"""Whether scores are distributed as those that a calibrator was fitted on. It needs no labels."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from smartcal.assessment import as_ratings, joined_bins
from smartcal.calibration import BaseRateEstimate, Calibration, FitSummary, lead_logit
from smartcal.display import FEWEST_SHOWN, Block, Shown, percent
from smartcal.inputs import TINY, Array
from smartcal.report._describe import describe_scores, records
from smartcal.report._held_out import numbered_copies
from smartcal.report._log import FALSE_ALARMS, Departure, Log
from smartcal.stats import Design, Stream, bets_beyond, wilson_interval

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
# A large fit is summarised from binned scores, which leaves its shares only as exact as this many rows'.
_MOST_FITTED_ROWS = 50_000


@dataclass(frozen=True)
class ScoreShift(Shown):
    """How newer scores compare with those that a calibrator was fitted on. None of it needs labels.

    Attributes
    ----------
    expected_log_loss, expected_accuracy, expected_auc : float
        What these figures would be on these rows if the calibrated probabilities are still right.
    psi : float or None
        The population stability index, over up to 20 bins that held equally many of the fitted rows. It is
        None, as is everything else that compares with the fit, if the calibrator keeps no summary.
    psi_by_chance : float or None
        The mean PSI that unchanged scores would give with this many rows. Here and in ``p_value``, a fit
        counts as at most 50,000 rows.
    p_value : float or None
        From a two-sample test on those bins: the larger p-value of Pearson's chi-square test and the
        G-test. Unlike the verdict, it does not allow for repeated checks.
    outside_range : float or None
        The share of rows whose score is more extreme than any that was fitted on.
    bins : DataFrame or None
        Each bin's ``low`` and ``high`` raw probability or rating, and its share of the rows when ``fitted``
        and ``now``. The score is that of the second of two classes, the top score of more classes, or the
        mean of a stack's scores.
    base_rate : BaseRateEstimate or None
        The classes' shares with intervals, assuming that only the mix of classes has changed. None if the
        scores or the labels contradict that assumption.
    mean_probability : ndarray or None
        Each class's mean calibrated probability. It is the class's share if the calibration still holds.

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
    _classes: tuple[object, ...] = field(default=(), repr=False)
    _positive: int | None = field(default=None, repr=False)

    def _blocks(self) -> list[Block]:
        return describe_scores(self.to_dict(), self._classes, self._positive)

    def to_dict(self) -> dict[str, Any]:
        """The attributes as JSON values."""
        rate, bins, mean = self.base_rate, self.bins, self.mean_probability
        return {name: value for name, value in vars(self).items() if not name.startswith("_")} | {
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
    def of(cls, cells: Array, design: Design, n_cells: int) -> "Shares":
        return cls(np.bincount(cells, design.share, n_cells), design.independent_rows(cells))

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


def _spread(low: Array, high: Array, cuts: Array, counts: Array) -> tuple[Array, Array, Array]:
    """Counts spread evenly from ``low`` to ``high``, and cut: each part's position, bin and rows."""
    first = np.searchsorted(cuts, low)
    entry, step = numbered_copies(np.searchsorted(cuts, high) - first + 1)
    bins, limits = first[entry] + step, np.r_[-np.inf, cuts, np.inf]
    # Random rounding keeps the counts whole, and sends a single row to one bin.
    offset, width = np.random.default_rng(0).random(len(low))[entry], np.maximum(high - low, TINY)[entry]
    start, end = (
        np.floor(counts[entry] * np.clip(limits[bins + side] - low[entry], 0, width) / width + offset)
        for side in (0, 1)
    )
    return entry[end > start], bins[end > start], (end - start)[end > start]


@dataclass(frozen=True, eq=False)
class Placed:
    """Where a log's scores lie among the fitted ones. An entry with a count may lie in several bins."""

    log: Log
    baseline: Baseline
    #: Each part's entry in the log, and its bin.
    entry: Array
    bins: Array
    outside: Array
    design: Design

    @classmethod
    def of(cls, log: Log, baseline: Baseline) -> "Placed":
        """Rounding or binning, now or at the fit, is no move. So scores are placed as is kindest to them."""
        summary, sample, fitted = baseline.summary, log.rows.sample, baseline.bins
        logit, design, every = lead_logit(sample.scores), log.outcomes.design, np.arange(len(sample))
        p, edges, below = special.expit(logit), special.expit(summary.edges), np.cumsum(fitted.values)[:-1]
        counts, ends = design.row_counts, summary.score_range
        half = next(
            (0.5 / 10**d for d in _DECIMALS if design.share @ (np.abs(p - p.round(d)) < 1e-6) > 0.5), 0
        )
        # Each way with what it must gain to be taken.
        ways = [(0.0, every, np.searchsorted(summary.edges, logit), counts)]
        ways += [(_ROUNDING_PSI, every, np.searchsorted(edges, p.round(d)), counts) for d in _DECIMALS]
        outside = summary.outside_range(sample.scores)
        if half or sample.bounds:
            # Rows go to the bins as did the fitted scores that would have been rounded or binned with them.
            lowest, highest = (
                np.sort([end.proba[:, 1] for end in sample.bounds], 0) if sample.bounds else (p, p)
            )
            low, high = (
                np.interp(end, np.r_[ends[0], edges, ends[1]], np.r_[0, below, 1])
                for end in (lowest - half, highest + half)
            )
            ways.append((_ROUNDING_PSI * bool(half), *_spread(low, high, below, counts)))
        if half:
            outside &= (p + half < ends[0]) | (p - half > ends[1])
        moves = [
            Shares(np.bincount(bins, design.row_share[at] * rows, len(edges) + 1), design.n_rows).psi(fitted)
            + cost
            for cost, at, bins, rows in ways
        ]
        _, entry, bins, rows = ways[np.argmin(moves)]
        if design.counts is not None:
            design = replace(design.take(entry), share=design.row_share[entry] * rows, counts=rows)
        return cls(log, baseline, entry, bins, outside[entry], design)

    def shares(self, rows: Array) -> Shares:
        """Of the log's entries that a mask selects."""
        own = rows[self.entry]
        return Shares.of(self.bins[own], self.design.take(own), len(self.baseline.bins.values))

    def figures(self, rows: Array) -> dict[str, Any]:
        """The fields of `ScoreShift` that compare these rows with the fitted ones."""
        now, fitted = self.shares(rows), self.baseline.bins
        fitted = replace(fitted, rows=min(fitted.rows, _MOST_FITTED_ROWS))
        schema, summary = self.log.calibration.schema, self.baseline.summary
        edges = special.expit([-np.inf, *summary.edges, np.inf])
        if not schema.kind.has_raw_probabilities:
            edges = as_ratings(schema, np.array([summary.low, *summary.edges, summary.high]))[0]
        return {
            "psi": now.psi(fitted),
            "psi_by_chance": (len(now.values) - 1) * (1 / now.rows + 1 / fitted.rows),
            "p_value": now.p_value(fitted),
            "outside_range": float(np.average(self.outside, weights=self.design.share * rows[self.entry])),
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
        ] or [
            each._replace(text="concentrated in other ranges than")
            for _, each in self._commoner(self.bins, fitted)
        ]
        for each in sorted(found, key=lambda each: -each.evidence)[:2]:
            if (psi := self.shares(np.isin(self.log.period, each.periods)).psi(fitted)) >= MATERIAL_PSI:
                size = next(word for least, word in _SIZES if psi >= least)
                yield each._replace(
                    text=f"{subject} are {each.text} at the fit (PSI {psi:.2f}, a {size} move)."
                )
                break
        if (before := self.baseline.top_classes) is not None:
            top = sample.scores.proba.argmax(axis=1)[self.entry]
            for k, each in sorted(self._commoner(top, before), key=lambda pair: -pair[1].evidence)[:1]:
                rows = np.isin(self.log.period, each.periods)[self.entry]
                if (now := Shares.of(top[rows], self.design.take(rows), len(names))).psi(
                    before
                ) >= MATERIAL_PSI:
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
        stream = self.log.stream(forecast, np.zeros(len(self.bins), dtype=np.intp), self.entry, self.design)
        for win in stream.wins(bets_beyond(tolerated, [side]), FALSE_ALARMS * _SHARE * part):
            periods, _ = self.log.span(self.entry, win.gains)
            if self.log.outcomes.rows_in(np.isin(self.log.period, periods)) >= FEWEST_SHOWN:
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
        for cell in np.argsort(-np.bincount(cells, self.design.counts), kind="stable")[
            :_MOST_CLASSES
        ].tolist():
            for each in self._test(Stream.event(cells == cell, most[cell]), 0.2, 1, _OTHER_PART / len(most)):
                yield cell, each
