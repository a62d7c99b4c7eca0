"""The randomness of randomised sets: one 64-bit key per row, from which its draws are computed."""

import hashlib
from typing import Any

import numpy as np

from smartcal.errors import InputError
from smartcal.inputs import Array

# Far above rounding error, far below any difference between probabilities that means something.
_TIE_WIDTH = 1e-9


def fresh_keys(generator: np.random.Generator, rows: int) -> Array:
    """Independent keys; one call for many rows equals many calls for one."""
    return generator.bit_generator.random_raw(rows)


def keys_of_ids(row_ids: Any, rows: int, seed: int) -> Array:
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
    factors = np.multiply.outer(rows, labels).view(np.int32) * (_TIE_WIDTH / 2**31)
    factors += 1.0
    return factors


def _mix(values: Array) -> Array:
    """The output function of SplitMix64, which turns consecutive integers into unrelated ones."""
    z = (values + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))
