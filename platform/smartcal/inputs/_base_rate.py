"""Class shares as a user states them, and rows reweighted to such shares."""

import numbers
import re
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from smartcal.errors import InputError
from smartcal.inputs._arrays import TINY, Array, as_floats, listing
from smartcal.inputs._frames import is_numbered
from smartcal.inputs._labels import Label
from smartcal.inputs._names import find_classes, stems
from smartcal.inputs._sample import Sample
from smartcal.inputs._schema import Schema

#: The positive class's share, a share for each class in order, or shares by label.
BaseRate = float | ArrayLike | Mapping[Label, float]

# Shares rounded to two decimals, such as three of 0.33, miss 1 by about this much.
_SUM_SLACK = 0.011
_OUTCOME_PREFIX = re.compile(r"^(y|label|target|true|is|has)_")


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


def read_label_rates(value: BaseRate, labels: list[str], name: str = "base_rate") -> list[float | None]:
    """Each of many labels' own rate, from a list of all or a dict of some. None keeps a label's rate."""
    rates, keys = _given_shares(value, name), _by_label(value) or labels
    if len(rates) != len(keys):
        raise InputError(f"{name} needs a rate for each of the labels {listing(labels)}, or a dict by label.")
    for key, rate in zip(keys, rates, strict=True):
        check_base_rate(rate, f"{name} for {key!r}")
    keys = [_as_label(key, labels) for key in keys]
    return [
        None if np.isnan(rate) else rate for rate in _in_order(keys, rates, labels, name, "labels").tolist()
    ]


def _as_label(key: Label, labels: list[str]) -> Label:
    """The label of the column y_jazz is "jazz", but older calibrators kept the prefix. Either finds it."""
    bare = _OUTCOME_PREFIX.sub("", str(key))
    close = [label for label, stem in zip(labels, stems(labels), strict=True) if bare in (label, stem)]
    return close[0] if len(close) == 1 and find_classes([key], labels) == [None] else key


def read_base_rate(value: BaseRate, schema: Schema, present: Array | None, name: str = "base_rate") -> Array:
    """The (K,) shares of the classes, summing to 1. Shares by label may leave out one class.

    One number is the positive class's share. The others keep the proportions that they have in ``present``.
    """
    check_base_rate(value, name)
    labels, shares = schema.classes.tolist(), _given_shares(value, name)
    if (keys := _by_label(value)) is not None:
        shares = _in_order(keys, shares, labels, name, "classes")
        if len(missing := [labels[k] for k in np.flatnonzero(np.isnan(shares))]) > 1:
            raise InputError(f"{name} gives no share for the classes {listing(missing)}.")
        shares = np.nan_to_num(shares, nan=max(1.0 - np.nansum(shares), 0.0))
    elif len(shares) == 1 and (len(labels) == 2 or (schema.positive is not None and present is not None)):
        if schema.positive is None:
            raise InputError(
                f"It is unclear which of the classes {listing(labels)} has the {name} {shares[0]:g}. Give it "
                "by label, or name that class with positive=."
            )
        others = np.ones(2) if present is None or len(labels) == 2 else present + TINY
        others[schema.positive] = 0
        rate, shares = shares[0], others * ((1 - shares[0]) / others.sum())
        shares[schema.positive] = rate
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
    if not hasattr(value, "keys") or is_numbered(value.keys()):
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


def _in_order(keys: Sequence[Label], given: Array, labels: Sequence[Label], name: str, what: str) -> Array:
    """Each label's share, or NaN."""
    shares = np.full(len(labels), np.nan)
    for key, position, share in zip(keys, find_classes(keys, labels), given, strict=True):
        if position is None:
            raise InputError(f"{name} names {key!r}, which is not among the {what} {listing(labels)}.")
        if not np.isnan(shares[position]):
            raise InputError(f"{name} names {labels[position]!r} twice.")
        shares[position] = share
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
