"""The columns that no flag names, but that show what the others mean: ids, and columns of classes."""

import re
from collections.abc import Collection, Sequence
from itertools import islice
from typing import Any

from smartcal.files._labels import CodedColumn
from smartcal.files._table import Table, is_unnamed, loose_name

_ID = re.compile(
    r"(^|[\W_])(u?u?id|idx|index|key|inst|(row|case|patient|subject|sample|example)(id|index)?)($|[\W_])"
)
_PREDICTED = re.compile(
    r"pred|scored|guess|output|answer|decision|top|(^|[\W_])(i|label|class|y_?hat)($|[\W_])"
)
_MOST_IDS, _MOST_CLASS_COLUMNS, _COLUMNS_INSPECTED = 3, 8, 500


def as_words(column: str) -> str:
    """``risk_score`` for ``riskScore``."""
    return loose_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", column))


def is_id_name(column: str) -> bool:
    return bool(_ID.search(as_words(column)))


def is_prediction_name(column: str) -> bool:
    return bool(_PREDICTED.search(as_words(column)))


def id_columns(table: Table, taken: Collection[str]) -> list[str]:
    """The columns that may name each row's case."""
    spare = (name for name in table.all_columns if name not in taken and name not in table.spent)
    return [name for name in spare if is_id_name(name) or is_unnamed(name)][:_MOST_IDS]


def class_columns(table: Table, classes: Sequence[Any], taken: Collection[str]) -> list[str]:
    """The columns whose first rows mostly hold classes, or two words under a prediction's name."""
    spare = [name for name in table.data_columns if name not in taken]
    spare = sorted(spare, key=lambda name: not is_prediction_name(name))[:_COLUMNS_INSPECTED]

    def holds_classes(name: str) -> bool:
        cells = CodedColumn.of_labels(table.head[name])
        two_words = len(cells.values) == len(classes) == 2 and is_prediction_name(name)
        return two_words or bool((cells.positions(classes) >= 0).mean() > 0.5)

    return list(islice(filter(holds_classes, spare), _MOST_CLASS_COLUMNS))
