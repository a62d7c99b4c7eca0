"""Some rows of whatever a user passed, in the same kind of container."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from smartcal.inputs._arrays import Array


def take_rows(values: Any, rows: Array) -> Any:
    """The rows at these positions of a list, an array, a frame or a dict of columns. None stays None."""
    if values is None:
        return None
    if isinstance(values, Mapping):
        return {name: take_rows(column, rows) for name, column in values.items()}
    if hasattr(values, "iloc"):
        return values.iloc[rows]
    if hasattr(values, "tocsr"):
        return values.tocsr()[rows]
    if isinstance(values, list | tuple):
        return [values[row] for row in rows]
    return (values if hasattr(values, "shape") else np.asarray(values))[rows]
