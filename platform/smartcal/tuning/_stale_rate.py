"""Asks whether the base rate that an update would inherit still holds."""

from collections.abc import Sequence

import numpy as np
from scipy.special import betaincinv

from smartcal.calibration import Calibration
from smartcal.doubts import Doubt
from smartcal.inputs import TINY, Array, Sample
from smartcal.stats import independent_rows

# The chance of asking when the rows were drawn as before, or at the stated shares.
_RISK = 0.002
# A stated rate is a round number, so it is allowed to be off by this part of itself.
_SLACK = 0.05
_MOST_LISTED = 3


def sampled_counts(sample: Sample, earlier: Calibration | None = None) -> Array:
    """The class counts of independent rows of equal weight that would tell the class shares as well.

    While a base rate is inherited from ``earlier``, they stay those of the rows that it was stated for.
    Otherwise an update from a few rows could let a new rate pass for the usual way of sampling.
    """
    if earlier is not None and (population := earlier.population) and population.stated is not None:
        if population.sampled is not None:
            return population.sampled
        known = [] if earlier.summary is None else [earlier.summary.rows]
        if population.rows is not None:
            known.append(1 / (population.fitted**2 / np.maximum(population.rows, TINY)).sum())
        return population.fitted * min(known, default=sample.n_rows)
    shares = sample.class_weight / sample.total_weight
    return (shares * independent_rows(sample.y, sample.weight, sample.groups, sample.counts)).round(3)


def _margins(counts: Array, risk: float) -> tuple[Array, Array, Array]:
    """Each class's share, and how far its Clopper-Pearson interval reaches below and above it."""
    shares, others = counts / counts.sum(), counts.sum() - counts
    low = np.nan_to_num(betaincinv(counts, others + 1, risk / 2))
    high = 1 - np.nan_to_num(betaincinv(others, counts + 1, risk / 2))
    return shares, shares - low, high - shares


def _differ(new: tuple[Array, Array, Array], old: tuple[Array, Array, Array]) -> Array:
    """Which shares differ by more than both margins together, combined as Newcombe does."""
    gap = new[0] - old[0]
    return (gap > np.hypot(new[1], old[2])) | (-gap > np.hypot(new[2], old[1]))


def stale_base_rate(earlier: Calibration, sample: Sample, restated: Sequence[bool]) -> tuple[Doubt, ...]:
    """The doubt where the rows' class shares match neither the earlier rows' nor the stated ones.

    ``restated`` says for each of the earlier calibration's parts whether it is given a new base rate.
    """
    asked = [
        not new and part.stated_shares is not None for part, new in zip(earlier.parts, restated, strict=True)
    ]
    if not any(asked):
        return ()
    schema, found = earlier.schema, []
    kind = "label" if schema.many_labels else "class"
    for label, (part, rows) in enumerate(zip(earlier.parts, sample.by_label(), strict=True)):
        if not asked[label] or (stated := part.stated_shares) is None or not rows.weight.any():
            continue
        risk = _RISK / sum(asked) / (len(stated) if len(stated) > 2 else 1)
        new, old = _margins(sampled_counts(rows), risk), _margins(sampled_counts(rows, part), risk)
        slack = _SLACK * np.minimum(stated, 1 - stated)
        off = _differ(new, (stated, slack, slack))
        if off.any() and _differ(new, old).any():
            k = int(np.argmax(off * np.abs(new[0] - stated)))
            k = k if len(stated) > 2 else 1 if part.schema.positive is None else part.schema.positive
            name = schema.classes.tolist()[label if schema.many_labels else k]
            found.append(
                f"{kind} {name!r} is in {100 * new[0][k]:.3g}% of the new rows, against a stated base "
                f"rate of {100 * stated[k]:.3g}% and {100 * old[0][k]:.3g}% of the earlier rows"
            )
    if not found:
        return ()
    more = f"; and so on for {len(found) - _MOST_LISTED} more" if len(found) > _MOST_LISTED else ""
    cause = (
        "If the rate has changed and the new rows are a fair sample, state their rate. If they were only "
        "sampled in a new way, state the old rate again."
    )
    finding = f"The {'; the '.join(found[:_MOST_LISTED])}{more}."
    return (Doubt("stale base rate", finding, cause, "base_rate=", "--base-rate"),)
