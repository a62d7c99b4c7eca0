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


def draw_lots(n_rows: int, seed: int) -> tuple[Array, np.random.Generator]:
    """Each round has its own stream, or the same seed would favour the same places again."""
    rng = np.random.default_rng([seed, n_rows])
    return rng.random(n_rows), rng


def were_chosen(marked: Array) -> bool:
    """Whether the ``marked`` rows clearly include a first round of ``choose_rows``, with its default seed."""
    if marked.all() or not marked.any():
        return False
    places = np.flatnonzero(marked[np.argsort(draw_lots(len(marked), 0)[0])])
    excess = np.max(np.arange(1, len(places) + 1) / len(places) - (places + 1) / len(marked))
    # The bound of Dvoretzky, Kiefer and Wolfowitz.
    return bool(np.exp(-2 * len(places) * excess**2) < _BY_CHANCE)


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
