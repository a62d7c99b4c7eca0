"""A sketch of many rows from which their overlap with others can be told, but no row can be read."""

import base64
import math
from dataclasses import dataclass

import numpy as np

from smartcal.doubts._repeats import code_keys
from smartcal.errors import InputError
from smartcal.inputs import Array

_MOST_BITS, _ROWS_A_BIT = 4096, 4
_MOST_ROWS = 50_000
# Values are compared to this many decimals, so that a trip through a text file changes none.
_DECIMALS = 9
_CLEAR_Z = 4.0


@dataclass(frozen=True)
class RowSketch:
    """One bit for each bucket of rows: whether most of them hash to plus or to minus.

    A row that was sketched agrees with its bucket's bit more often than not, and any other row half of the
    time. That says next to nothing about one row, and much about thousands. It is a count sketch kept to
    its signs.

    Attributes
    ----------
    signs : str
        The bits, in base 64.
    agreement : float
        Among the sketched rows, the share that agrees with its bit less the share that does not.
    share : float
        The share of the rows, chosen by their hash, that was looked at.
    rows : float
        How many were sketched: those among them whose value no other row has.

    References
    ----------
    Charikar, Chen and Farach-Colton, "Finding frequent items in data streams", 2002.

    Examples
    --------
    >>> values = np.random.default_rng(0).normal(size=6000)
    >>> sketch = RowSketch.of(values[:3000])
    >>> round(sketch.share_of(values[:3000]), 1), sketch.share_of(values[3000:])
    (1.0, 0.0)
    """

    signs: str
    agreement: float
    share: float
    rows: float

    def __post_init__(self) -> None:
        if not (base64.b64decode(self.signs) and self.agreement > 0 and 0 < self.share <= 1):
            raise InputError("its sketch of the fitted rows is not one.")

    @classmethod
    def of(cls, values: Array, rows_a_bit: float = _ROWS_A_BIT) -> "RowSketch | None":
        """The sketch of one number a row, or None if too few of them are unlike all the others.

        With fewer ``rows_a_bit``, an overlap shows in fewer rows.
        """
        share = min(1.0, _MOST_ROWS / len(values))
        keys, copies = _keys(values, share)
        keys = keys[copies == 1]
        n_bits = min(int(len(keys) / rows_a_bit), _MOST_BITS) // 8 * 8
        if n_bits < 2 * _CLEAR_Z**2:
            return None
        bucket, sign = _placed(keys, n_bits)
        totals = np.bincount(bucket, sign, n_bits)
        signs = base64.b64encode(np.packbits(totals > 0).tobytes()).decode()
        return cls(signs, round(float(np.abs(totals).sum() / len(keys)), 6), share, len(keys))

    def share_of(self, values: Array) -> float:
        """About what share of ``values`` was sketched; 0 unless chance and tied values cannot explain it."""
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
        return min(shared / len(single), 1.0)


def _keys(values: Array, share: float) -> tuple[Array, Array]:
    """The distinct hashes in the lowest ``share`` of their range, and how many rows have each."""
    keys = code_keys(np.rint(values * 10**_DECIMALS).astype(np.int64))
    return np.unique(keys[keys >> np.uint64(40) <= 2**24 * share], return_counts=True)


def _placed(keys: Array, n_bits: int) -> tuple[Array, Array]:
    """Each key's bucket and sign, from bits that took no part in choosing it."""
    low = (code_keys(keys) >> np.uint64(32)).astype(np.int64)
    return (low >> 1) % n_bits, 2.0 * (low & 1) - 1
