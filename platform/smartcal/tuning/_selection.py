"""The search for a map of the scores alone, for the fitted rows' own class shares or for stated ones."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from smartcal import maps
from smartcal.errors import InputError
from smartcal.inputs import Array, Sample, at_base_rate, listing
from smartcal.maps import FittedMap, log_ratio, with_bias
from smartcal.metrics.arrays import LOSSES, row_log_loss
from smartcal.tuning._tune import Tuned

#: A search on these rows that ends by this deadline.
Searcher = Callable[[Sample, float], Tuned]

# Where no class's stated share is further than this from its fitted one, in logs, one search is enough.
_SMALL_SHIFT = 0.2
_MIXES = np.linspace(0, 1, 11)
# Under 1, the Bayesian value, because a difference between held-out losses is itself noisy.
_SHARPNESS = 0.5
_LEAST_MIX = 0.05


class Entry(NamedTuple):
    """One row of the leaderboard."""

    calibrator: str
    params: dict[str, Any]
    loss: float | None
    weight: float
    seconds: float
    status: str = "complete"


@dataclass(frozen=True)
class Selection:
    """A map, the search behind it, and what else competed."""

    fitted: FittedMap
    tuned: Tuned
    leaderboard: list[Entry]
    notes: list[str]
    #: Held-out rows, weighted for the population of use, and their log losses under fits without them.
    held_out_losses: Callable[[], tuple[Sample, Array]]

    @classmethod
    def of(cls, tuned: Tuned) -> "Selection":
        entries = [
            Entry(
                c.setting.calibrator,
                c.setting.params,
                None if math.isnan(c.loss) else c.loss,
                tuned.weights.get(c.setting, 0.0),
                c.seconds,
                c.status,
            )
            for c in tuned.candidates
        ]

        def held_out_losses() -> tuple[Sample, Array]:
            rows, proba = tuned.held_out()
            return rows, row_log_loss(rows.y, proba)

        return cls(tuned.fitted, tuned, entries, list(tuned.notes), held_out_losses)

    def corrected_to(self, fitted: FittedMap, flattery: float) -> "Selection":
        """With a correction of this map, which flatters the mean log loss of its own rows by this much."""

        def held_out_losses() -> tuple[Sample, Array]:
            rows, losses = self.held_out_losses()
            before, after = (row_log_loss(rows.y, m.transform(rows.scores)) for m in (self.fitted, fitted))
            return rows, losses + after - before + flattery

        return (
            self if fitted is self.fitted else replace(self, fitted=fitted, held_out_losses=held_out_losses)
        )

    def joined_by(self, entry: Entry, fitted: FittedMap) -> "Selection":
        """With a further entry, whose weight comes out of the others'."""
        others = [other._replace(weight=other.weight * (1 - entry.weight)) for other in self.leaderboard]
        return replace(self, fitted=fitted, leaderboard=[*others, entry])


def own_shares(sample: Sample) -> Array:
    """The class shares of the rows, where a class with none counts for half a row."""
    shares = sample.class_weight / sample.total_weight
    return np.where(shares > 0, shares, 0.5 / len(sample))


def weighted_for(sample: Sample, stated: Array) -> Sample:
    """The rows at the stated shares, scaled up so that a class made rare keeps the evidence of its rows.

    Weights count as rows, so at a rate of one in a million the positives would count as none at all.
    """
    own = sample.class_weight / sample.total_weight
    weighted = at_base_rate(sample, stated).present()
    shares = weighted.class_weight / weighted.total_weight
    return weighted.with_weight(weighted.weight * max(1.0, (own @ (1 - own)) / (shares @ (1 - shares))))


def check_stated(sample: Sample, stated: Array, classes: Array) -> None:
    if np.count_nonzero(stated * sample.class_weight) < 2:
        absent = classes[(stated > 0) & (sample.class_weight == 0)]
        raise InputError(
            f"A base_rate needs rows of at least two classes, but there are none of {listing(absent)}."
        )


def select(
    search: Searcher, sample: Sample, stated: Array | None, metric: str, deadline: float, *, may_mix: bool
) -> Selection:
    """The best map for the ``stated`` class shares, or for the rows' own.

    Reweighting the rows suits a classifier that was trained at the stated shares. Fitting them as they are
    and shifting the result suits one that was trained on rows like these. Held-out rows, weighted for the
    stated shares, set the mix of the two.
    """
    if stated is None:
        return Selection.of(search(sample, deadline))
    shift, started = log_ratio(stated, own_shares(sample)), time.perf_counter()
    weighted = weighted_for(sample, stated)
    if not (may_mix and np.abs(shift).max() > _SMALL_SHIFT and stated.all()):
        return Selection.of(search(weighted, deadline))
    first = Selection.of(search(weighted, (started + deadline) / 2))
    halfway = time.perf_counter()
    if halfway > started + 0.6 * (deadline - started):
        return first
    second = search(sample, deadline)
    shifted = with_bias(second.fitted, shift)

    rows, proba = first.tuned.held_out()
    if np.array_equal(first.tuned.folds.rows, second.folds.rows) and len(second.folds.context) == len(sample):
        other = softmax(np.log(second.held_out()[1]) + shift, axis=1)
    else:
        # The searches sampled different rows, of so many that a fit hardly flatters its own.
        other = shifted.transform(rows.scores)
    own = np.arange(len(rows)), rows.y
    likelihood = np.outer(1 - _MIXES, proba[own]) + np.outer(_MIXES, other[own])
    mix = float(_MIXES @ softmax(_SHARPNESS * np.log(likelihood) @ first.tuned.folds.evidence))
    mix = 0.0 if mix < _LEAST_MIX else round(mix, 3)
    members = {"members": list(dict.fromkeys(setting.calibrator for setting in second.weights))}
    entry = Entry(
        "shifted", members, LOSSES[metric](rows.y, other, rows.weight), mix, time.perf_counter() - halfway
    )
    if not mix:
        return first.joined_by(entry, first.fitted)
    mixed = first.joined_by(entry, maps.Mixture(np.array([1 - mix, mix]), [first.fitted, shifted]))
    notes = list(dict.fromkeys(first.notes + second.notes))
    losses = row_log_loss(rows.y, (1 - mix) * proba + mix * other)
    return replace(mixed, notes=notes, held_out_losses=lambda: (rows, losses))


def unless_clearly_beaten(
    selection: Selection, earlier: FittedMap, flattery: float, metric: str, seconds: float
) -> Selection:
    """The ``earlier`` map, unless held-out rows clearly prefer the fresh one.

    One of the two is kept and never a blend, so that the file does not grow with each update.
    """
    rows, fresh = selection.held_out_losses()
    kept = earlier.transform(rows.scores)
    gain = row_log_loss(rows.y, kept) + flattery - fresh
    beaten = selection.tuned.folds.clearly_gains(gain)
    entry = Entry("start_from", {}, LOSSES[metric](rows.y, kept, rows.weight), 1.0, seconds)
    return replacing_earlier(selection, entry) if beaten else selection.joined_by(entry, earlier)


def replacing_earlier(selection: Selection, earlier: Entry) -> Selection:
    """The fresh map alone, with a note that says so."""
    note = "The new rows clearly call for another map, so the earlier calibrator was not used."
    joined = selection.joined_by(earlier._replace(weight=0.0), selection.fitted)
    return replace(joined, notes=[*selection.notes, note])
