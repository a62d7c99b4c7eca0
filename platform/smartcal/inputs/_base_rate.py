"""Class shares as a user states them, and rows reweighted to such shares."""

import numbers
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from smartcal.errors import InputError
from smartcal.inputs._arrays import Array, as_floats, listing
from smartcal.inputs._labels import Label
from smartcal.inputs._names import find_classes
from smartcal.inputs._sample import Sample

#: The second class's share of two, a share for each class in order, or shares by label.
BaseRate = float | ArrayLike | Mapping[Label, float]

# Shares rounded to two decimals, such as three of 0.33, miss 1 by about this much.
_SUM_SLACK = 0.011


def check_base_rate(value: BaseRate, name: str = "base_rate") -> None:
    """Raise `InputError` for what could be no base rate, whatever the classes are."""
    given = _given_shares(value, name)
    by_label = _by_label(value) is not None
    if not by_label and len(given) == 1 and not 0 < given[0] < 1:
        percent = " If it is a percentage, divide by 100." * bool(1 < given[0] < 100)
        raise InputError(f"{name} must lie between 0 and 1, and be neither; got {given[0]:g}.{percent}")
    if not ((given >= 0) & (given <= 1)).all():
        raise InputError(
            f"{name} must hold shares from 0 to 1; got {listing(given)}. Divide counts or percentages by "
            "their sum."
        )


def read_base_rate(value: BaseRate, classes: Sequence[Label] | Array, name: str = "base_rate") -> Array:
    """The (K,) shares of the classes, summing to 1. Shares by label may leave out one class."""
    check_base_rate(value, name)
    labels = classes.tolist() if isinstance(classes, np.ndarray) else list(classes)
    shares = _given_shares(value, name)
    if (keys := _by_label(value)) is not None:
        shares = _in_class_order(keys, shares, labels, name)
    elif len(shares) == 1 and len(labels) == 2:
        shares = np.array([1.0 - shares[0], shares[0]])
    if len(shares) != len(labels):
        raise InputError(
            f"{name} needs a share for each of the classes {listing(labels)}; got {len(shares)}."
        )
    if abs(shares.sum() - 1) > _SUM_SLACK:
        raise InputError(f"The shares in {name} must sum to 1, but sum to {shares.sum():.4g}.")
    if np.count_nonzero(shares) < 2:
        raise InputError(f"{name} gives every row to one class, which leaves nothing to predict.")
    return shares / shares.sum()


def _by_label(value: BaseRate) -> list[Label] | None:
    """The labels of a dict, or of a pandas Series such as ``value_counts`` gives."""
    if not hasattr(value, "keys") or type(value.keys()).__name__ == "RangeIndex":
        return None
    return [key.item() if isinstance(key, np.generic) else key for key in value.keys()]  # noqa: SIM118


def _given_shares(value: BaseRate, name: str) -> Array:
    if isinstance(value, str | bool):
        raise InputError(f"{name} must be a number, a list of shares or a dict of them; got {value!r}.")
    if isinstance(value, Mapping):
        value = list(value.values())
    elif isinstance(value, numbers.Real) or getattr(value, "ndim", None) == 0:
        value = [float(value)]  # type: ignore[arg-type]
    shares = as_floats(value, name)
    if shares.ndim != 1 or not len(shares):
        raise InputError(f"{name} must hold one share for each class; its shape is {shares.shape}.")
    return shares


def _in_class_order(keys: list[Label], given: Array, labels: list[Label], name: str) -> Array:
    shares = np.full(len(labels), np.nan)
    for key, position, share in zip(keys, find_classes(keys, labels), given, strict=True):
        if position is None:
            raise InputError(f"{name} names {key!r}, which is not among the classes {listing(labels)}.")
        if not np.isnan(shares[position]):
            raise InputError(f"{name} names the class {labels[position]!r} twice.")
        shares[position] = share
    missing = np.flatnonzero(np.isnan(shares))
    if len(missing) > 1:
        raise InputError(f"{name} gives no share for the classes {listing([labels[k] for k in missing])}.")
    shares[missing] = max(1.0 - given.sum(), 0.0)
    return shares


def at_base_rate(sample: Sample, shares: Array) -> Sample:
    """The rows reweighted so that the classes have these shares, with the same total weight.

    A class with no rows can be given no weight; the others keep their proportions.
    """
    seen = sample.class_weight > 0
    if not shares[seen].any():
        raise InputError("base_rate gives a share only to classes that have no rows here.")
    wanted = shares * (sample.total_weight / shares[seen].sum())
    factor = np.divide(wanted, sample.class_weight, out=np.zeros(len(shares)), where=seen)
    return sample.with_weight(sample.weight * factor[sample.y])
