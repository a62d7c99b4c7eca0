"""Recognises rows that were seen before, from a record that says next to nothing about any one of them."""

import base64
import hashlib
import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from smartcal.doubts._repeats import code_keys
from smartcal.errors import InputError
from smartcal.inputs import Array

_LEAST_BITS, _MOST_BITS, _ROWS_A_BIT = 32, 4096, 128
# A sketched row then agrees with its bit at most 54.5% of the time, against 50% for any other row.
_MOST_AGREEMENT = 0.09
# Values are compared to this many decimals, so that a trip through a text file changes none. One changed
# value would spoil a digest, so it takes fewer.
_DECIMALS, _DIGEST_DECIMALS = 9, 4
# With fewer distinct values, other rows could have just the same ones.
_LEAST_DISTINCT = 10
_CLEAR_Z = 4.0


@dataclass(frozen=True)
class RowSketch:
    """A digest of all the rows together and, for thousands of rows, one bit for each bucket of them.

    The digest recognises these very rows in any order, also at either end of a longer table. A bit says
    whether most rows of its bucket hash to plus or to minus, so many sketched rows together agree with their
    bits more often than chance allows: a count sketch (Charikar, Chen and Farach-Colton, 2002) kept to signs.

    Examples
    --------
    >>> values = np.random.default_rng(0).normal(size=200)
    >>> sketch = RowSketch.of(values[:100])
    >>> sketch.share_of(values[99::-1]), sketch.share_of(values[100:])
    (1.0, 0.0)
    """

    digest: str = ""
    #: How many rows the digest is of.
    length: int = 0
    #: The bits, in base 64.
    signs: str = ""
    #: Among the sketched rows, the share that agrees with its bit less the share that does not.
    agreement: float = 0.0
    #: The share of the rows, chosen by their hash, that was looked at.
    share: float = 1.0
    #: How many were sketched: those among them whose value no other row has.
    rows: float = 0

    def __post_init__(self) -> None:
        has_bits = base64.b64decode(self.signs) and self.agreement > 0 and 0 < self.share <= 1
        if (self.signs and not has_bits) or not isinstance(self.length, int):
            raise InputError("its sketch of the fitted rows is not one.")

    @classmethod
    def of(cls, values: Array) -> "RowSketch":
        """The sketch of one number a row."""
        share = min(1.0, _MOST_BITS * _ROWS_A_BIT / len(values))
        keys, copies = _keys(values, share)
        keys = keys[copies == 1]
        distinct = len(np.unique(values.round(_DIGEST_DECIMALS)))
        digest = _digest(values) if distinct >= _LEAST_DISTINCT else ""
        n_bits = len(keys) // _ROWS_A_BIT // 8 * 8
        if n_bits < _LEAST_BITS:
            return cls(digest, len(values))
        totals = np.bincount(*_placed(keys, n_bits), n_bits)
        signs = base64.b64encode(np.packbits(totals > 0).tobytes()).decode()
        return cls(
            digest, len(values), signs, round(float(np.abs(totals).sum() / len(keys)), 3), share, len(keys)
        )

    def to_dict(self) -> dict[str, Any]:
        """What may be saved. Bits that tell too much about single rows are left out."""
        if 0 < self.agreement <= _MOST_AGREEMENT:
            return asdict(self)
        return {"digest": self.digest, "length": self.length}

    def share_of(self, values: Array) -> float:
        """1 for the very rows that were sketched; otherwise about what share was, if that is clear."""
        ends = values[: self.length], values[-self.length :]
        if self.digest and len(values) >= self.length and self.digest in map(_digest, ends):
            return self.length / len(values)
        if not self.signs:
            return 0.0
        keys, copies = _keys(values, self.share)
        single = keys[copies == 1]
        if not len(single):
            return 0.0
        bits = np.unpackbits(np.frombuffer(base64.b64decode(self.signs), dtype=np.uint8))
        bucket, sign = _placed(single, len(bits))
        shared = float(sign @ (2.0 * bits[bucket] - 1)) / self.agreement
        # Rounded scores meet by chance. The pairs among these rows tell how often (Good and Turing).
        pairs = np.count_nonzero(copies == 2)
        by_chance = 2 * (pairs + _CLEAR_Z * math.sqrt(pairs) + 1) * self.rows / len(single)
        if shared - by_chance < _CLEAR_Z * math.sqrt(len(single)) / self.agreement:
            return 0.0
        return min(shared / len(single), 0.99)


def _hashes(values: Array, decimals: int) -> Array:
    return code_keys(np.rint(values * 10**decimals).astype(np.int64))


def _digest(values: Array) -> str:
    """The sum ignores the rows' order, and the second hash keeps known rows from being subtracted."""
    return hashlib.sha256(str(_hashes(values, _DIGEST_DECIMALS).sum()).encode()).hexdigest()[:8]


def _keys(values: Array, share: float) -> tuple[Array, Array]:
    """The distinct hashes in the lowest ``share`` of their range, and how many rows have each."""
    keys = _hashes(values, _DECIMALS)
    return np.unique(keys[keys >> np.uint64(40) <= 2**24 * share], return_counts=True)


def _placed(keys: Array, n_bits: int) -> tuple[Array, Array]:
    """Each key's bucket and sign, from bits that took no part in choosing it."""
    low = (code_keys(keys) >> np.uint64(32)).astype(np.int64)
    return (low >> 1) % n_bits, 2.0 * (low & 1) - 1
