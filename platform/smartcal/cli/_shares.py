"""Reads base rates and costs as they are typed on the command line."""

import csv
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from smartcal.errors import InputError

if TYPE_CHECKING:
    from smartcal.inputs import BaseRate


def read_shares(text: str, flag: str, classes: Sequence[Any]) -> "BaseRate":
    """``0.02``, ``2%``, a share for each class as ``0.7,0.2,0.1``, or shares by class as ``fraud=0.02``."""
    items = next(csv.reader([text]), [""])
    if all("=" in item for item in items):
        pairs = [item.rpartition("=") for item in items]
        return {name.strip(): _number(share, flag) for name, _, share in pairs}
    shares = [_number(item, flag) for item in items]
    if len(shares) > 1:
        return shares
    if positive_is_first(classes):
        raise InputError(f"Say which class {flag} {text} is for, as in {flag} {classes[0]}={text}.")
    return shares[0]


def with_base_rate(model: Any, base_rate: str | None, fitted_base_rate: str | None) -> Any:
    """The calibrator for the shares that ``--base-rate`` states, if it does."""
    if base_rate is None:
        if fitted_base_rate is not None:
            raise InputError("--fitted-base-rate goes with --base-rate, the shares among these rows.")
        return model
    if hasattr(model, "label_schema_"):
        raise InputError("A calibrator for many labels takes no --base-rate.")
    classes = model.classes_.tolist()
    fitted = (
        None if fitted_base_rate is None else read_shares(fitted_base_rate, "--fitted-base-rate", classes)
    )
    return model.with_base_rate(read_shares(base_rate, "--base-rate", classes), fitted_base_rate=fitted)


def positive_is_first(classes: Sequence[Any]) -> bool:
    """Whether the first of two classes is the usual positive one, where SmartCal means the second."""
    from smartcal.files import is_usual_positive

    return len(classes) == 2 and is_usual_positive(classes[0]) and not is_usual_positive(classes[1])


def read_costs(text: str) -> list[list[float]]:
    """A row for each true class, as ``0,1;20,0`` or ``[[0,1],[20,0]]``; or ``fp=1,fn=20``."""
    if "=" in text:
        named = {
            name.strip().lower(): cost for name, _, cost in (item.partition("=") for item in text.split(","))
        }
        if set(named) != {"fp", "fn"}:
            raise InputError(
                f"--costs names the costs of a false positive and a false negative: fp=1,fn=20; got {text!r}."
            )
        return [[0.0, _number(named["fp"], "--costs")], [_number(named["fn"], "--costs"), 0.0]]
    rows = re.split(r"[;/]|\]\s*,\s*\[", text.strip().strip("[] "))
    return [[_number(cost, "--costs") for cost in row.split(",")] for row in rows]


def _number(text: str, flag: str) -> float:
    try:
        return float(text.strip().removesuffix("%")) / (100 if text.strip().endswith("%") else 1)
    except ValueError:
        raise InputError(f"{flag} holds {text.strip()!r}, which is not a number.") from None
