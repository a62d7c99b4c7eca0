"""Recognises rows that were seen before, from a record that says next to nothing about any one of them."""

import base64
import hashlib
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from smartcal.doubts._repeats import code_keys
from smartcal.errors import InputError
from smartcal.inputs import Array, row_blocks

_LEAST_BITS, _MOST_BITS, _ROWS_A_BIT = 32, 4096, 128
# A sketched row then agrees with its bit at most 54.5% of the time, against 50% for any other row.
_MOST_AGREEMENT = 0.09
# Values are compared to this many decimals, so that a trip through a text file changes none. One changed
# value would spoil a digest, so it takes fewer.
_DECIMALS, _DIGEST_DECIMALS = 9, 4
# With fewer distinct values, other rows could have just the same ones.
_LEAST_DISTINCT = 10
_CLEAR_Z = 4.0
_BLOCK_ARRAYS = 4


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
            raise InputError("its sketch of the fitted rows is damaged.")

    @classmethod
    def of(cls, values: Array, counts: Array | None = None, n_rows: int | None = None) -> "RowSketch":
        """The sketch of one number a row. A row with a count is as good as repeated.

        With ``n_rows``, the values are those that were `looked_at` among so many.
        """
        share = _share(n_rows or len(values))
        length = len(values) if counts is None else int(counts.sum())
        few = values[:: len(values) // 100 + 1]
        varied = (len(np.unique(part.round(_DIGEST_DECIMALS))) for part in (few, values))
        digest = _digest(values, counts) if any(n >= _LEAST_DISTINCT for n in varied) else ""
        keys = _single_keys(values, counts, share)[0]
        n_bits = len(keys) // _ROWS_A_BIT // 8 * 8
        if n_bits < _LEAST_BITS:
            return cls(digest, length)
        totals = _totals(keys, n_bits)
        signs = base64.b64encode(np.packbits(totals > 0).tobytes()).decode()
        return cls(digest, length, signs, round(float(np.abs(totals).sum() / len(keys)), 3), share, len(keys))

    @staticmethod
    def looked_at(values: Array, n_rows: int) -> Array:
        """Which of these values the bits of a sketch of ``n_rows`` rows rest on."""
        return np.concatenate([keys <= _last_key(_share(n_rows)) for _, keys in _hashes(values, _DECIMALS)])

    def to_dict(self) -> dict[str, Any]:
        """What may be saved. Bits that tell too much about single rows are left out."""
        if 0 < self.agreement <= _MOST_AGREEMENT:
            return asdict(self)
        return {"digest": self.digest, "length": self.length}

    def share_of(self, values: Array, counts: Array | None = None) -> float:
        """1 for the very rows that were sketched; otherwise about what share was, if that is clear."""
        n_rows = len(values) if counts is None else int(counts.sum())
        if self.digest and n_rows >= self.length:
            for step in (1, -1):
                if self.digest == self._first_digest(
                    values[::step], None if counts is None else counts[::step]
                ):
                    return self.length / n_rows
        if not self.signs:
            return 0.0
        single, pairs = _single_keys(values, counts, self.share)
        if not len(single):
            return 0.0
        bits = np.unpackbits(np.frombuffer(base64.b64decode(self.signs), dtype=np.uint8))
        shared = float(_totals(single, len(bits)) @ (2.0 * bits - 1)) / self.agreement
        # Rounded scores meet by chance. The pairs among these rows tell how often (Good and Turing).
        by_chance = 2 * (pairs + _CLEAR_Z * math.sqrt(pairs) + 1) * self.rows / len(single)
        if shared - by_chance < _CLEAR_Z * math.sqrt(len(single)) / self.agreement:
            return 0.0
        return min(shared / len(single), 0.99)

    def _first_digest(self, values: Array, counts: Array | None) -> str:
        """The digest of as many rows from the start as were sketched."""
        if counts is None:
            return _digest(values[: self.length], None)
        return _digest(values, np.diff(np.minimum(np.cumsum(counts), self.length), prepend=0))


def _share(n_rows: int) -> float:
    return min(1.0, _MOST_BITS * _ROWS_A_BIT / n_rows)


def _last_key(share: float) -> np.uint64:
    return np.uint64(min((int(2**24 * share) + 1) << 40, 2**64) - 1)


def _hashes(values: Array, decimals: int) -> Iterator[tuple[slice, Array]]:
    """In blocks, which stay in the processor's cache."""
    for rows in row_blocks(len(values), _BLOCK_ARRAYS):
        scaled = values[rows] * 10**decimals
        yield rows, code_keys(np.rint(scaled, out=scaled).astype(np.int64).view(np.uint64))


def _digest(values: Array, counts: Array | None) -> str:
    """The sum ignores the rows' order, and the second hash keeps known rows from being subtracted."""
    total = sum(
        int((keys if counts is None else keys * counts[rows].astype(np.uint64)).sum())
        for rows, keys in _hashes(values, _DIGEST_DECIMALS)
    )
    return hashlib.sha256(str(total % 2**64).encode()).hexdigest()[:8]


def _single_keys(values: Array, counts: Array | None, share: float) -> tuple[Array, int]:
    """Of the hashes in the lowest ``share`` of their range: those of one row, and how many are of two."""
    if counts is not None:
        values = values.repeat(np.minimum(counts, 3).astype(np.intp))
    last = _last_key(share)
    keys = np.concatenate([keys.compress(keys <= last) for _, keys in _hashes(values, _DECIMALS)])
    if (values[1:] < values[:-1]).any():  # in ascending values, equal keys are neighbours already
        keys.sort()
    starts = np.concatenate([[True], keys[1:] != keys[:-1], [True, True]])[: len(keys) + 2]
    first, second, third = starts[:-2], starts[1:-1], starts[2:]
    return keys[first & second], int(np.count_nonzero(first & ~second & third))


def _totals(keys: Array, n_bits: int) -> Array:
    """Each bucket's sum of signs. A key's bucket and sign come from bits that took no part in choosing it."""
    found, size = np.zeros(2 * n_bits, dtype=np.intp), np.uint32(2 * n_bits)
    for rows in row_blocks(len(keys), _BLOCK_ARRAYS):
        place = (code_keys(keys[rows]) >> np.uint64(32)).astype(np.uint32)
        # NumPy divides by one number several times faster than it takes remainders.
        found += np.bincount(place - place // size * size, minlength=2 * n_bits)
    return found[1::2] - found[::2]
