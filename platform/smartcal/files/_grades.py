"""Tables of grades: a score, how many cases had it, and how many of those had the event."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from smartcal.errors import InputError
from smartcal.files._options import FileOptions
from smartcal.files._table import Table


def by_outcome(table: Table, options: FileOptions, classes: Sequence[Any]) -> tuple[Table, list[str]]:
    """The table with a row for each grade and outcome, and its column of labels. The event is last."""
    if len(classes) != 2:
        raise InputError(f"--events counts one of two classes, but there are {len(classes)}.")
    events, count = table.column(options.events or "", "--events"), table.column_or_number(options.count)

    def batches() -> Iterator[pd.DataFrame]:
        for batch in table.batches():
            cells = table.select(batch, table.all_columns)
            hits = table.numbers(cells[events])
            total = table.numbers(cells[count]) if isinstance(count, str) else np.full(len(cells), count)
            if (bad := (hits < 0) | (hits > total) | (hits % 1 > 0)).any():
                raise InputError(
                    f"{table.locate(cells.index[bad][:3])}: {events!r} must be a whole number from 0 to the "
                    f"row's count, {count!r}."
                )
            counts = np.column_stack([total - hits, hits]).ravel()
            outcomes = {events: np.tile(np.array(classes, dtype=object), len(cells)), str(count): counts}
            yield cells.iloc[np.arange(len(counts)) // 2].assign(**outcomes)[counts != 0]

    columns = list(dict.fromkeys([*table.all_columns, str(count)]))
    return replace(table, columns=columns, batches=batches, derived={}, n_rows=None), [events]
