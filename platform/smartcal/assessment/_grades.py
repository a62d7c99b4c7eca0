"""Rating grades: each one's rate of events against its probability, with the Jeffreys test."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import betainc, betaincinv

from smartcal.assessment._curve import joined_bins
from smartcal.assessment._outcomes import MISSING, Outcomes
from smartcal.assessment._variance import variance_if_calibrated
from smartcal.assessment._words import FALSE_ALARMS
from smartcal.display import FEWEST_SHOWN, counted
from smartcal.errors import InputError
from smartcal.inputs import (
    SMALLEST_PROBABILITY,
    TINY,
    Array,
    as_array,
    as_floats,
    check_number,
    distinct_cells,
    folded,
    level_key,
)

#: The grades' highest probabilities, with or without names; or each row's grade.
GradeSpec = ArrayLike | Mapping[str, float]
#: The name of the last row of the table.
ALL = "(all)"
_MOST_GRADES = 100
# A probability that was stored in single precision may lie this far above the bound that it equals.
_ROUNDING = 1e-7


class Grades(NamedTuple):
    """Either a scale of ``bounds``, or the ``codes`` of the caller's rows."""

    names: list[str]
    bounds: Array | None = None
    codes: Array | None = None

    def of(self, outcomes: Outcomes, proba: Array) -> Array:
        """Each entry's grade, if it had these (n, K) probabilities."""
        if self.bounds is not None:
            return np.searchsorted(self.bounds * (1 + _ROUNDING), proba[:, outcomes.about])
        assert self.codes is not None
        return self.codes[outcomes.sample.positions]


def read_grades(grades: GradeSpec | None, rows: Any) -> Grades | None:
    """The grades of ``rows``, which is any argument that has passed the gate."""
    if grades is None:
        return None
    if isinstance(grades, Mapping):
        for name, bound in grades.items():
            check_number(f"In grades=, the highest probability of {name!r}", bound, 0, 1)
        names = sorted(grades, key=grades.__getitem__)
        return _scale(as_floats([grades[name] for name in names], "grades"), list(map(str, names)))
    given, n_rows = as_array(grades, "grades"), len(as_array(rows, "y"))
    given = given[:, 0] if given.shape[1:] == (1,) else given
    is_share = given.ndim == 1 and given.dtype.kind == "f" and ((given >= 0) & (given <= 1)).all()
    if is_share and (np.diff(given) > 0).all() and len(given) <= _MOST_GRADES:
        return _scale(given.astype(float), [])
    if given.shape != (n_rows,):
        raise InputError(
            "grades= takes each grade's highest probability, in rising order from 0 to 1, or one grade for "
            f"each of the {n_rows:,} rows; got {given[:6].tolist()}{' and more' * (len(given) > 6)}."
        )
    distinct, positions = distinct_cells(given, "grades")
    texts = ["" if pd.isna(cell) else level_key(cell).strip() for cell in distinct.tolist()]
    codes, _ = pd.factorize(np.array([folded(text) for text in texts], dtype=object))
    if codes.max() >= _MOST_GRADES:
        raise InputError(
            f"grades= holds {codes.max() + 1:,} different values, and at most {_MOST_GRADES} can be grades. "
            "To cut probabilities into grades, give each grade's highest one, as in grades=[0.01, 0.05]."
        )
    first = np.unique(codes, return_index=True)[1]
    return Grades([texts[k] or MISSING for k in first], codes=codes[positions])


def _scale(bounds: Array, names: list[str]) -> Grades:
    if not 0 < len(np.unique(bounds)) == len(bounds) <= _MOST_GRADES:
        raise InputError(
            f"grades= needs 1 to {_MOST_GRADES} grades, each with a highest probability of its own."
        )
    ends = [f"{100 * bound:.6g}%" for bound in bounds]
    ranges = [f"up to {ends[0]}", *(f"{low} to {high}" for low, high in pairwise(ends))]
    if bounds[-1] == 1:
        return Grades(names or ranges, bounds)
    return Grades([*(names or ranges), f"over {ends[-1]}"], np.append(bounds, 1))


@dataclass(frozen=True, eq=False)
class GradeTables:
    table: pd.DataFrame
    #: The same, with each grade of under 10 independent rows joined to its neighbour.
    shown: pd.DataFrame
    notes: tuple[str, ...]

    @classmethod
    def of(cls, outcomes: Outcomes, grades: Grades) -> "GradeTables":
        if not outcomes.claims_chances:
            raise InputError(
                "grades= tests each grade's probability, and ratings have none. Calibrate them first."
            )
        if outcomes.labels is not None:
            raise InputError("grades= is about one event, so it does not go with multi_label=True.")
        if outcomes.about is None:
            raise InputError("With more than two classes, say which one the grades are about: positive=.")
        codes, names, design = grades.of(outcomes, outcomes.proba), grades.names, outcomes.design
        if grades.bounds is None:
            present, codes = np.unique(codes, return_inverse=True)
            order = np.argsort(_means(outcomes.forecasts()[0], design.share, codes), kind="stable")
            codes, names = np.argsort(order)[codes], [names[k] for k in present[order]]
        table = _tests(outcomes, codes, names)
        edges = np.full(len(names) + 1, np.nan) if grades.bounds is None else np.append(0, grades.bounds)
        table = table.assign(above=edges[:-1], up_to=edges[1:])

        units = design.units_by(codes)
        filled, shown = np.flatnonzero(units), table
        if units[filled].min() < FEWEST_SHOWN:
            # Empty grades stay, unless they lie between two that are joined.
            joined = joined_bins(units[filled])
            starts = np.ones(len(names), dtype=bool)
            for k in np.flatnonzero(np.diff(joined) == 0):
                starts[filled[k] + 1 : filled[k + 1] + 1] = False
            first = np.flatnonzero(starts)
            members = np.split(np.arange(len(names)), first[1:])
            titles = [_joined_name(names, own, None if grades.codes is None else units) for own in members]
            shown = _tests(outcomes, (np.cumsum(starts) - 1)[codes], titles)
            shown = shown.assign(above=edges[first], up_to=edges[[*first[1:], -1]])

        whole = _tests(outcomes, np.zeros_like(codes), [ALL]).assign(above=edges[0], up_to=edges[-1])
        notes = _notes(outcomes, grades, joined=len(shown) < len(table))
        return cls(pd.concat([table, whole]), pd.concat([shown, whole]), notes)

    def to_list(self) -> list[dict[str, Any]]:
        shown = self.shown.reset_index().astype(object)
        return shown.where(shown.notna(), None).to_dict("records")


def _joined_name(names: list[str], members: Array, units: Array | None) -> str:
    """With ``units``, the names come from the rows, and that of a small grade could identify one."""
    named = [names[k] for k in members if units is None or units[k] >= FEWEST_SHOWN]
    unnamed = len(members) - len(named)
    return " + ".join(named + [counted(unnamed, "small grade")] * bool(unnamed))


def _means(values: Array, share: Array, codes: Array) -> Array:
    return (np.bincount(codes, share * values) / np.bincount(codes, share)).clip(0, 1)


def _tests(outcomes: Outcomes, codes: Array, names: list[str]) -> pd.DataFrame:
    design, (p, happened) = outcomes.design, outcomes.forecasts()
    present, cells = np.unique(codes, return_inverse=True)
    predicted, observed = (_means(values, design.share, cells) for values in (p, happened))
    n_rows = _independent_rows(outcomes, cells, predicted, observed)
    posterior, tail = (n_rows * observed + 0.5, n_rows * (1 - observed) + 0.5), (1 - design.confidence) / 2
    columns = {
        "rows": np.bincount(cells, design.row_counts),
        "events": np.bincount(cells, design.row_counts * happened),
        "predicted": predicted,
        "observed": observed,
        "low": np.minimum(betaincinv(*posterior, tail), observed),
        "high": np.maximum(betaincinv(*posterior, 1 - tail), observed),
        "p_value": betainc(*posterior, predicted),
    }
    table = pd.DataFrame(columns, present).reindex(range(len(names))).set_axis(pd.Index(names, name="grade"))
    table[["rows", "events"]] = table[["rows", "events"]].fillna(0).astype(np.int64)
    return table.assign(too_low=table["p_value"] < FALSE_ALARMS)


def _independent_rows(outcomes: Outcomes, cells: Array, predicted: Array, observed: Array) -> Array:
    """How many independent rows of equal weight would give each grade's rate the same variance.

    The variance is that under the grade's own probability, so a grade with no events has one too.
    """
    design, (p, happened) = outcomes.design, outcomes.forecasts()
    stated = predicted.clip(SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
    variance = np.bincount(cells, variance_if_calibrated(design, stated[cells], happened, cells))
    n_rows = stated * (1 - stated) * np.bincount(cells, design.share) ** 2 / variance
    if design.groups is None:
        return n_rows
    residual = happened - p - (observed - predicted)[cells]
    apart = np.bincount(cells, design.share * design.row_share * residual**2)
    effect = design.squared_totals(residual, cells) / np.maximum(apart, TINY)
    # Where the outcome never varied, nothing shows that a group's rows tell more than one of them.
    alike = np.bincount(cells, design.row_counts) / design.units_by(cells)
    return n_rows / np.maximum(np.where(observed * (1 - observed) > 1e-12, effect, alike), 1)


def _notes(outcomes: Outcomes, grades: Grades, joined: bool) -> tuple[str, ...]:
    design = outcomes.design
    notes = [f"A grade with under {FEWEST_SHOWN} independent rows is joined to its neighbour."] * joined
    if design.weighted or outcomes.grouped:
        notes.append(
            "Rows and events are counted as given. The rates use any weights or base rate, and the test "
            "uses the number of independent rows that would tell as much."
        )
    if grades.bounds is not None and (ends := outcomes.sample.bounds):
        cut = grades.of(outcomes, ends[0].proba) != grades.of(outcomes, ends[1].proba)
        if cut.any():
            notes.append(
                f"The rows were read in bins of the score. {counted(outcomes.rows_in(cut), 'row')} lie in a "
                "bin that spans two grades, and some of them belong to the other one. For exact counts, "
                "give a column of grades."
            )
    return tuple(notes)
