"""The randomness of randomised sets: one 64-bit key per row, from which its draws are computed."""

import hashlib
import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from smartcal.errors import InputError
from smartcal.inputs import Array

# Far above rounding error, far below any difference between probabilities that means something.
TIE_WIDTH = 1e-9
# Fewer rows than this are too often the same from one copy to the next for their scores to vary the draws.
_UNSEEDED_ROWS = 100


class Draws:
    """The keys of rows that come without ids.

    Every copy of a classifier, whether loaded, unpickled or forked, starts from the same generator. So a key
    also depends on the scores of all rows so far, and a copy's first few rows take unseeded keys.
    """

    def __init__(self, generator: np.random.Generator, *, is_copy: bool) -> None:
        self._generator, self._history = generator, np.zeros(1, dtype=np.uint64)
        self._process, self._unseeded_rows = None if is_copy else os.getpid(), 0

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_process": None}

    def start(self, rows: int) -> None:
        """Begin a call that will ask for this many keys in all."""
        if self._process != os.getpid():
            self._process, self._unseeded_rows = os.getpid(), _UNSEEDED_ROWS
        self._unseeded_rows = max(self._unseeded_rows - rows, 0)

    def keys(self, proba: Array) -> Array:
        if self._unseeded_rows:
            return fresh_keys(np.random.default_rng(), len(proba))
        top = proba.argmax(axis=1)
        hashes = _mix(proba[np.arange(len(proba)), top].view(np.uint64) + top.astype(np.uint64))
        self._history = self._history[-1:] + np.cumsum(hashes)
        return _mix(fresh_keys(self._generator, len(proba)) + self._history)


def fresh_keys(generator: np.random.Generator, rows: int) -> Array:
    """Independent keys; one call for many rows equals many calls for one."""
    return generator.bit_generator.random_raw(rows)


def keys_of_ids(row_ids: ArrayLike, rows: int, seed: int) -> Array:
    """Keys that depend on the seed and each row's id alone."""
    ids = np.asarray(row_ids, dtype=object if isinstance(row_ids, list | tuple) else None)
    if ids.shape != (rows,):
        raise InputError(f"row_ids has shape {ids.shape} but the scores have {rows} rows; give one id each.")
    if ids.dtype.kind not in "iu":
        ids = np.array([_id_number(value, row) for row, value in enumerate(ids.tolist())], dtype=np.uint64)
    return _mix(ids.astype(np.uint64) + _mix(np.array([seed], dtype=np.uint64)))


def _id_number(value: Any, row: int) -> int:
    if isinstance(value, str):
        return int.from_bytes(hashlib.sha256(value.encode(errors="surrogatepass")).digest()[:8], "big")
    if isinstance(value, int | np.integer) or (isinstance(value, float) and value.is_integer()):
        return int(value) % 2**64
    raise InputError(
        f"row_ids must be whole numbers or text, but row {row} (counting from 0) holds {value!r}."
    )


def uniforms(keys: Array) -> Array:
    """One draw in [0, 1) per row."""
    return (keys >> np.uint64(11)) * 2.0**-53


def tie_breakers(keys: Array, n_classes: int) -> Array:
    """A random factor within 1 ± 1e-9 for every row and label, by multiplicative hashing."""
    rows = keys.astype(np.uint32) | np.uint32(1)
    labels = _mix(np.arange(n_classes, dtype=np.uint64)).astype(np.uint32) | np.uint32(1)
    factors = np.multiply.outer(rows, labels).view(np.int32) * (TIE_WIDTH / 2**31)
    factors += 1.0
    return factors


def _mix(values: Array) -> Array:
    """The output function of SplitMix64, which turns consecutive integers into unrelated ones."""
    z = (values + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))
