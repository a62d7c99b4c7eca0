"""The knowledge base: schema, store, SQL views and snapshots.

Names load on first use, so that importing the records or the errors does not import SQLAlchemy.
"""

import importlib
from typing import TYPE_CHECKING, Any

from smartcal_kb._records import (
    DatasetRecord,
    EvaluationRecord,
    MetaModelVersion,
    Record,
    SettingKey,
    TaskKey,
    TaskProgress,
    TaskRecord,
)
from smartcal_kb._redaction import redact

if TYPE_CHECKING:
    from smartcal_kb._arrays import pack_arrays, unpack_arrays
    from smartcal_kb._fingerprints import fingerprint
    from smartcal_kb._jobs import Claim, StoredJob
    from smartcal_kb._store import Store
    from smartcal_kb._training import TrainingTables

_LAZY = {
    "Claim": "_jobs",
    "Store": "_store",
    "StoredJob": "_jobs",
    "TrainingTables": "_training",
    "fingerprint": "_fingerprints",
    "pack_arrays": "_arrays",
    "unpack_arrays": "_arrays",
}

__all__ = [
    "Claim",
    "DatasetRecord",
    "EvaluationRecord",
    "MetaModelVersion",
    "Record",
    "SettingKey",
    "Store",
    "StoredJob",
    "TaskKey",
    "TaskProgress",
    "TaskRecord",
    "TrainingTables",
    "fingerprint",
    "pack_arrays",
    "redact",
    "unpack_arrays",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
