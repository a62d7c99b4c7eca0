"""Reads base rates and costs as they are typed on the command line."""

import csv
import re
from typing import TYPE_CHECKING, Any

from smartcal.errors import InputError

if TYPE_CHECKING:
    from smartcal.inputs import BaseRate


def read_shares(text: str, flag: str) -> "BaseRate":
    """``0.02``, ``2%``, a share for each class as ``0.7,0.2,0.1``, or shares by class as ``fraud=0.02``."""
    items = next(csv.reader([text]), None) or [""]
    if all("=" in item for item in items):
        pairs = [item.rpartition("=") for item in items]
        return {name.strip(): _number(share, flag) for name, _, share in pairs}
    shares = [_number(item, flag) for item in items]
    return shares if len(shares) > 1 else shares[0]


def with_base_rate(model: Any, base_rate: str | None, fitted_base_rate: str | None) -> Any:
    """The calibration or fitted estimator for the shares that ``--base-rate`` states, if it does."""
    from smartcal.calibration import as_calibration

    if base_rate is None:
        if fitted_base_rate is not None:
            raise InputError("--fitted-base-rate goes with --base-rate, the shares among these rows.")
        return model
    schema = as_calibration(model).schema

    def read(text: str, flag: str) -> "BaseRate":
        shares = read_shares(text, flag)
        if isinstance(shares, float) and schema.positive is None and len(schema.classes) > 1:
            raise InputError(
                f"Say which class {flag} {text} is for, as in {flag} {f'{schema.classes[0]}={text}'!r}."
            )
        return shares

    fitted = None if fitted_base_rate is None else read(fitted_base_rate, "--fitted-base-rate")
    return model.with_base_rate(read(base_rate, "--base-rate"), fitted_base_rate=fitted)


def read_costs(text: str) -> list[list[float]] | dict[str, float]:
    """A row for each true class, as ``0,1;20,0`` or ``[[0,1],[20,0]]``; or ``fp=1,fn=20``."""
    if "=" not in text:
        rows = re.split(r"[;/]|\]\s*,\s*\[", text.strip().strip("[] "))
        return [[_number(cost, "--costs") for cost in row.split(",")] for row in rows]
    named = {
        name.strip().lower(): cost for name, _, cost in (item.partition("=") for item in text.split(","))
    }
    if set(named) != {"fp", "fn"}:
        raise InputError(
            f"--costs names the costs of a false positive and a false negative: fp=1,fn=20; got {text!r}."
        )
    return {name: _number(cost, "--costs") for name, cost in named.items()}


def _number(text: str, flag: str) -> float:
    try:
        return float(text.strip().removesuffix("%")) / (100 if text.strip().endswith("%") else 1)
    except ValueError:
        raise InputError(f"{flag} holds {text.strip()!r}, which is not a number.") from None
