"""The randomness of randomised sets: one 64-bit key per row, from which its draws are computed."""

import numpy as np
from numpy.typing import NDArray

Keys = NDArray[np.uint64]

# Far above rounding error, far below any difference between probabilities that means something.
_TIE_WIDTH = 1e-9


def fresh_keys(generator: np.random.Generator, rows: int) -> Keys:
    """Independent keys; one call for many rows equals many calls for one."""
    return generator.bit_generator.random_raw(rows)


def uniforms(keys: Keys) -> NDArray[np.float64]:
    """One draw in [0, 1) per row."""
    return (keys >> np.uint64(11)) * 2.0**-53


def tie_breakers(keys: Keys, n_classes: int) -> NDArray[np.float64]:
    """A random factor within 1 ± 1e-9 for every row and label, by multiplicative hashing."""
    rows = keys.astype(np.uint32) | np.uint32(1)
    labels = _mix(np.arange(n_classes, dtype=np.uint64)).astype(np.uint32) | np.uint32(1)
    factors = np.multiply.outer(rows, labels).view(np.int32) * (_TIE_WIDTH / 2**31)
    factors += 1.0
    return factors


def _mix(values: Keys) -> Keys:
    """The output function of SplitMix64, which turns consecutive integers into unrelated ones."""
    z = (values + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))
