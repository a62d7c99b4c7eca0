"""The tables that a map and sets keep for each segment column, and how they move to other columns."""

from dataclasses import replace

import numpy as np

from smartcal.guarantees import Sets
from smartcal.inputs import Array, Segmentation
from smartcal.maps import FittedMap, Segmented

#: For each new column, the old one's position and each new level's position in it; None if it is new.
Sources = list[tuple[int | None, Array]]


def sources_of(new: Segmentation, old: Segmentation) -> Sources:
    """Columns are matched by name, and so are levels. A new level has the position -1."""
    index_of = {name: index for index, name in enumerate(old.names)}
    return [
        (None, np.full(column.n_levels, -1))
        if (index := index_of.get(column.name)) is None
        else (index, column.positions_in(old.columns[index]))
        for column in new.columns
    ]


def corrected_columns(fitted: FittedMap) -> set[int]:
    """The positions of the columns that make a difference to the map."""
    return {
        index
        for part in fitted.walk()
        if isinstance(part, Segmented)
        for index, tables in enumerate(zip(part.slopes, part.biases, strict=True))
        if any(table.any() for table in tables)
    }


def moved_map(fitted: FittedMap, sources: Sources) -> FittedMap:
    """New levels add nothing. A map whose tables are left empty becomes the overall one."""

    def moved(tables: list[Array]) -> list[Array]:
        zeros = np.zeros((1, *tables[0].shape[1:]))
        return [(zeros if c is None else np.concatenate([tables[c], zeros]))[rows] for c, rows in sources]

    def change(part: FittedMap) -> FittedMap:
        if not isinstance(part, Segmented):
            return part
        slopes, biases = moved(part.slopes), moved(part.biases)
        return Segmented(part.base, slopes, biases) if any(t.any() for t in slopes + biases) else part.base

    return fitted.rewritten(change)


def moved_sets(sets: Sets, sources: Sources) -> Sets:
    """A new level keeps the threshold that it had, which is that of other values."""
    tables = sets.segment_thresholds
    if tables:
        # A row takes the lowest threshold over its columns, so the highest one changes nothing.
        highest = np.concatenate(tables).max(axis=0, keepdims=True)
        tables = [(highest if c is None else tables[c])[np.append(rows, -1)] for c, rows in sources]
    return replace(sets, segment_thresholds=tables, ranking=sets.ranking and moved_map(sets.ranking, sources))
