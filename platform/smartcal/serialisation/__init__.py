"""Versioned JSON documents, atomic writes and seeds from natural keys."""

from smartcal.serialisation._documents import (
    PathLike,
    atomic_write,
    canonical_json,
    open_document,
    read_document,
    stable_seed,
    stamp_document,
    write_document,
)

__all__ = [
    "PathLike",
    "atomic_write",
    "canonical_json",
    "open_document",
    "read_document",
    "stable_seed",
    "stamp_document",
    "write_document",
]
