"""The sampling error of weighted means, over independent rows or groups."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse, special

from smartcal.inputs import TINY, Array, Sample, check_number

#: The confidence level of an interval, unless the caller asks for another.
LEVEL = 0.95


def read_confidence(confidence: float) -> float:
    """The caller's confidence level, checked."""
    check_number("confidence=", confidence, 0.5, 0.999)
    return float(confidence)


def confidence_text(confidence: float) -> str:
    """A confidence level as it is written, such as "97.5%"."""
    return f"{100 * confidence:.10g}%"


class Figure(NamedTuple):
    """A value and its interval."""

    value: float
    low: float
    high: float

    @classmethod
    def around(cls, value: float, margin: float) -> "Figure":
        return cls(float(value), float(value - margin), float(value + margin))


UNDEFINED = Figure(np.nan, np.nan, np.nan)


def effective_rows(weight: Array, counts: Array | None = None) -> float:
    """How many rows of equal weight would tell as much (Kish). A weight is the total of ``counts`` rows."""
    if not weight.any():
        return 0.0
    share = weight / weight.sum()
    return float(1 / (share @ (share if counts is None else share / np.maximum(counts, 1))))


def wilson_interval(
    share: Array | float, n_rows: Array | float, confidence: float = LEVEL
) -> tuple[Array, Array]:
    """An interval of a share, which stays inside [0, 1]."""
    z = float(special.ndtri((1 + confidence) / 2))
    centre = (n_rows * share + z**2 / 2) / (n_rows + z**2)
    half = z * np.sqrt(n_rows * np.abs(share * (1 - share)) + z**2 / 4) / (n_rows + z**2)
    return np.maximum(centre - half, 0), np.minimum(centre + half, 1)


def independent_rows(cells: Array, weight: Array, groups: Array | None, counts: Array | None = None) -> float:
    """`Design.independent_rows` of rows with these weights."""
    return Design(share=weight / weight.sum(), groups=groups, counts=counts).independent_rows(cells)


@dataclass(frozen=True, eq=False, kw_only=True)
class Design:
    """How rows were drawn: what each stands for, and which depend on each other."""

    #: The weights, which sum to 1.
    share: Array
    groups: Array | None = None
    #: Kinds of rows whose shares were stated, so that a mean does not vary with them.
    strata: Array | None = None
    #: How many like rows each entry stands for. Its share is their total.
    counts: Array | None = None
    #: Whether a count is of independent copies of the entry's whole group, as with a row of many labels.
    copied_groups: bool = False
    #: The confidence level of the intervals.
    confidence: float = LEVEL

    @staticmethod
    def of(sample: Sample) -> "Design":
        return Design(share=sample.weight / sample.total_weight, groups=sample.groups, counts=sample.counts)

    def take(self, rows: Array | slice) -> Self:
        """Some of the entries, whose shares again sum to 1."""
        arrays = {name: getattr(self, name) for name in self.__dataclass_fields__}
        taken = {name: values[rows] for name, values in arrays.items() if np.ndim(values)}
        return replace(self, **taken | {"share": taken["share"] / taken["share"].sum()})

    @cached_property
    def row_counts(self) -> Array:
        return np.ones(len(self.share)) if self.counts is None else self.counts

    @cached_property
    def n_rows(self) -> int:
        return len(self.share) if self.counts is None else int(self.counts.sum())

    @cached_property
    def row_share(self) -> Array:
        """The share of each single row that an entry stands for."""
        return self.share if self.counts is None else self.share / np.maximum(self.counts, 1)

    @cached_property
    def weighted(self) -> bool:
        return bool(self.row_share.min() < (1 - 1e-12) * self.row_share.max())

    @cached_property
    def copies(self) -> Array | None:
        """How many independent units like its own each entry stands for, if not one."""
        return self.counts if self.groups is None or self.copied_groups else None

    @cached_property
    def noise_share(self) -> Array:
        """The shares with which single units would give a mean the variance that all their copies do."""
        return self.share if self.copies is None else self.share / np.sqrt(np.maximum(self.copies, 1))

    def units_by(self, cells: Array) -> Array:
        """How many independent rows or groups each cell has."""
        if self.groups is None:
            return np.bincount(cells, self.copies)
        first = np.unique(self.groups * (cells.max() + 1) + cells, return_index=True)[1]
        return np.bincount(cells[first], None if self.copies is None else self.copies[first])

    @cached_property
    def n_units(self) -> int:
        """How many independent rows or groups there are."""
        if self.groups is None:
            return self.n_rows
        if self.copies is None:
            return int(np.count_nonzero(np.bincount(self.groups)))
        return int(self.units_by(np.zeros_like(self.groups))[0])

    @cached_property
    def effective_units(self) -> float:
        """How many independent rows or groups of equal weight would tell as much."""
        sums = self.unit_sums(self.noise_share)
        return float(self.share.sum() ** 2 / (sums @ sums))

    def independent_rows(self, cells: Array) -> float:
        """How many independent rows of equal weight would tell as much about the shares of these cells.

        With groups it goes by the contrast of cells that they inflate most: the largest design effect of
        Rao and Scott.
        """
        n_rows = effective_rows(self.share, self.counts)
        if self.groups is None:
            return n_rows
        cells = np.unique_inverse(cells).inverse_indices
        root = np.sqrt(np.bincount(cells, self.share))
        table = self._by_group(self.noise_share / root[cells], cells, len(root))
        centre = np.eye(len(root)) - np.outer(root, root)
        effects = np.linalg.eigvalsh(centre @ (table.T @ table).toarray() @ centre)
        # Noise alone lifts the largest of many eigenvalues this far above their mean (Marchenko and Pastur).
        noise = (1 + np.sqrt((len(root) - 1) / self.n_units)) ** 2
        return float(1 / max(effects[-1] / noise, effects.sum() / max(len(root) - 1, 1), 1 / n_rows))

    @cached_property
    def freedom(self) -> float:
        return max(self.effective_units - 1, 1)

    @cached_property
    def critical_value(self) -> float:
        """How many standard errors an interval reaches to each side."""
        return float(special.stdtrit(self.freedom, (1 + self.confidence) / 2))

    @property
    def normal_critical_value(self) -> float:
        """`critical_value` if there were very many rows."""
        return float(special.ndtri((1 + self.confidence) / 2))

    def unit_sums(self, values: Array) -> Array:
        return values if self.groups is None else np.bincount(self.groups, values)

    def error(self, influence: Array) -> float:
        """The standard error of a figure whose error is the weighted mean of the rows' ``influence``."""
        if self.strata is not None:
            sums, mass = (np.bincount(self.strata, self.share * each) for each in (influence, 1))
            influence = influence - (sums / np.maximum(mass, TINY))[self.strata]
        sums = self.unit_sums(self.noise_share * influence)
        return float(np.sqrt(sums @ sums * (1 + 1 / self.freedom)))

    def margin(self, influence: Array, other_error: float = 0.0) -> float:
        """Half of that figure's interval. ``other_error`` is independent of these rows' own."""
        return self.critical_value * float(np.hypot(self.error(influence), other_error))

    def mean(self, values: Array, other_error: float = 0.0) -> Figure:
        mean = float(self.share @ values)
        return Figure.around(mean, self.margin(values - mean, other_error))

    def proportion(self, happened: Array, other_error: float = 0.0) -> Figure:
        """Wilson's interval, on as many rows as the spread is worth."""
        rate = float(happened[0] if happened.min() == happened.max() else self.share @ happened)
        margin, variance = self.margin(happened - rate, other_error), rate * (1 - rate)
        n_rows = variance * (self.critical_value / margin) ** 2 if margin * variance else self.effective_units
        low, high = wilson_interval(rate, n_rows, self.confidence)
        return Figure(rate, min(float(low), rate), max(float(high), rate))

    def squared_totals(self, values: Array, cells: Array, n_cells: int = 0) -> Array:
        """Per cell, the sum over independent units of the square of their weighted ``values``."""
        terms = self.noise_share * values
        if self.groups is None:
            return np.bincount(cells, terms**2, n_cells)
        return self._by_group(terms, cells, max(n_cells, cells.max() + 1)).power(2).sum(axis=0)

    def covariance(self, values: Array, cells: Array, n_cells: int) -> Array:
        """The sum over independent units of the outer product of their weighted ``values`` by cell."""
        if self.groups is None:
            return np.diag(self.squared_totals(values, cells, n_cells))
        by_group = self._by_group(self.noise_share * values, cells, n_cells)
        return (by_group.T @ by_group).toarray() * (1 + 1 / self.freedom)

    def _by_group(self, terms: Array, cells: Array, n_cells: int) -> sparse.csr_array:
        assert self.groups is not None
        return sparse.csr_array((terms, (self.groups, cells)), (self.groups.max() + 1, n_cells))

    def rates(self, forecast: Array, happened: Array, cells: Array, risk: float) -> tuple[Array, ...]:
        """Per cell: the mean forecast, the observed rate, and an interval that misses at ``risk``.

        It is Clopper and Pearson's, on as many rows as the spread of the residuals is worth (Korn and
        Graubard), so it holds also for a cell with next to no events. ``cells`` has no gaps.
        """
        mass = np.bincount(cells, self.share)
        predicted, observed = (
            (np.bincount(cells, self.share * values) / mass).clip(0, 1) for values in (forecast, happened)
        )
        residual = happened - forecast - (observed - predicted)[cells]
        variance = self.squared_totals(residual / mass[cells], cells)
        units = 1 / self.squared_totals(1 / mass[cells], cells)
        # Where few events show the spread, this draws the count towards that of the units.
        prior = special.ndtri(risk / 2) ** 2 / 4 / units
        n = (observed * (1 - observed) + prior) / (variance + prior / units)
        hits, misses = n * observed, n * (1 - observed)
        low = special.betaincinv(np.maximum(hits, 1e-12), misses + 1, risk / 2)
        high = special.betainccinv(hits + 1, np.maximum(misses, 1e-12), risk / 2)
        return predicted, observed, np.where(hits > 0, low, 0.0), np.where(misses > 0, high, 1.0)
