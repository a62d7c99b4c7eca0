"""Reads the frame of rows and weights that ``choose_rows`` returns, and recognises its rows without it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from smartcal.errors import InputError
from smartcal.inputs._arrays import Array, as_array
from smartcal.inputs._frames import as_pandas, take_rows
from smartcal.inputs._weighted_rows import missing_labels
from smartcal.inputs._weights import read_weight

# With fewer labels, the index may agree with the frame by chance.
_CLEAR_ROWS = 10
# Rows that were drawn in any other way are taken for chosen ones less often than this.
_BY_CHANCE = 1e-6
_MOST_TESTED = 1000


def draw_lots(rows: Array, n_labelled: Any, seed: int) -> Array:
    """A number from 0 to 1 for each row. It changes with each round, and needs none of the other rows."""
    key = np.random.default_rng(seed).integers(2**63, dtype=np.uint64)
    names = key + (np.asarray(n_labelled, dtype=np.uint64) << np.uint64(32)) + rows.astype(np.uint64)
    return pd.util.hash_array(names.ravel()).reshape(names.shape) / 2.0**64


def were_chosen(marked: Array) -> bool:
    """Whether the ``marked`` rows clearly include a round of ``choose_rows``, with its default seed."""
    # If nearly all rows were chosen, their weights are nearly equal.
    if not 0 < (n_marked := int(marked.sum())) < 0.9 * len(marked):
        return False
    rows = np.flatnonzero(marked)[:: n_marked // _MOST_TESTED + 1]
    lots = np.sort(draw_lots(rows, np.arange(min(n_marked, _MOST_TESTED))[:, None], 0))
    excess = max(np.max(np.arange(1, len(rows) + 1) / len(rows) - lots), 0)
    # The bound of Dvoretzky, Kiefer and Wolfowitz, for each number of earlier labels.
    return bool(len(lots) * np.exp(-2 * len(rows) * excess**2) < _BY_CHANCE)


def chosen_weights(given: Any, y: Any) -> Array | None:
    """A weight for each row of ``y``, or None if ``given`` is not such a frame. Other rows weigh 1."""
    given, y = as_pandas(given), as_pandas(y)
    if not isinstance(given, pd.DataFrame) or not {"row", "weight"} <= set(given.columns):
        return None
    labelled, rows = ~missing_labels(as_array(y, "y")), given["row"]
    if not rows.isin(range(len(labelled))).all():
        raise InputError(
            f"In sample_weight, each row must be a position below {len(labelled):,}. Pass the scores and y "
            "of all the rows that choose_rows was given, with NaN or None where there is no label."
        )
    if isinstance(y, pd.Series):
        by_index, by_position = (rows.isin(each).sum() for each in (y.index[labelled], *labelled.nonzero()))
        if by_index > max(1.5 * by_position, len(rows) / 2, _CLEAR_ROWS):
            raise InputError(
                "The labels are on the rows whose index is in sample_weight's column 'row', but that column "
                "holds positions. Keep the rows in the order that choose_rows saw, and pick them with .iloc."
            )
    # A row that was left blank may be chosen again, and was then labelled in its last round only. But once
    # every chosen row has a label, every round is complete, and the row counts in each.
    rounds = given if labelled[rows.to_numpy(int)].all() else given.drop_duplicates("row", keep="last")
    weight = rounds.groupby("row")["weight"].sum().reindex(range(len(labelled)), fill_value=1.0)
    return read_weight(weight, len(labelled))


def labelled_if_chosen(scores: Any, y: Any, columns: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """The arguments of a fit. If ``sample_weight`` is such a frame, only the rows with a label are kept."""
    if (weight := chosen_weights(columns["sample_weight"], y)) is None:
        return scores, y, columns
    if not len(rows := np.flatnonzero(~missing_labels(as_array(as_pandas(y), "y")))):
        raise InputError("Every label in y is missing. Label the chosen rows first.")

    def taken(name: str, values: Any) -> Any:
        if values is None or np.isscalar(values):
            return values
        for part in values.values() if isinstance(values, Mapping) else [values]:
            if (n_rows := part.shape[0] if hasattr(part, "shape") else len(part)) != len(weight):
                raise InputError(f"{name} has {n_rows:,} rows but y has {len(weight):,}.")
        return take_rows(values, rows)

    columns = {name: taken(name, each) for name, each in (columns | {"sample_weight": weight}).items()}
    return taken("scores", scores), taken("y", y), columns
