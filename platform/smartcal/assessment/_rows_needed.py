"""How many rows a validation needs, for intervals of a given width."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, ndtri

from smartcal.assessment._assessment import Assessment
from smartcal.assessment._measure import title_of
from smartcal.assessment._pooled import MAIN_FIGURES
from smartcal.display import Block, Headline, Shown, Table, counted, percent
from smartcal.errors import InputError
from smartcal.inputs import Array, check_choice, check_number
from smartcal.stats import LEVEL, confidence_text, read_confidence, share_below

#: The widths that Riley and others suggest.
_WIDTHS = {"slope": 0.2, "observed_over_expected": 0.2, "auc": 0.1}
_FEWEST_EVENTS = 10
_NORMAL = np.linspace(-10, 10, 4001)
_DENSITY = np.exp(-(_NORMAL**2) / 2) / np.exp(-(_NORMAL**2) / 2).sum()


@dataclass(frozen=True, eq=False, repr=False)
class RowsNeeded(Shown):
    """The size of a validation. `rows_needed` makes one.

    Attributes
    ----------
    table : DataFrame
        For each figure: the ``width`` of its interval, and the ``rows`` and ``events`` that this needs.
    confidence : float
    basis : str
        What the plan assumes.

    Examples
    --------
    >>> rows_needed(base_rate=0.1, auc=0.8).table["rows"].idxmax()
    'slope'
    """

    table: pd.DataFrame
    confidence: float
    basis: str

    @property
    def rows(self) -> int:
        """The fewest rows that give every figure its width."""
        return int(self.table["rows"].max())

    @property
    def events(self) -> int:
        """How many of those rows are expected to have the event."""
        return int(self.table["events"].max())

    def to_dict(self) -> dict[str, Any]:
        """Everything as JSON values.

        Returns
        -------
        dict
        """
        totals = {"rows": self.rows, "events": self.events, "confidence": self.confidence}
        return {**totals, "basis": self.basis, "figures": self.table.to_dict("index")}

    def __repr__(self) -> str:
        return f"<RowsNeeded: {counted(self.rows, 'row')}>"

    def _blocks(self) -> list[Block]:
        title = (
            f"The validation needs {counted(self.rows, 'row')}, with about {counted(self.events, 'event')}"
        )
        rows = [
            [title_of(name, False), f"{own['width']:g}", f"{own['rows']:,}", f"{own['events']:,}"]
            for name, own in self.to_dict()["figures"].items()
        ]
        header = ["Figure", f"Width of the {confidence_text(self.confidence)} interval", "Rows", "Events"]
        return [Headline(title, self.basis), Table(header, rows)]


def rows_needed(
    pilot: Assessment | None = None,
    *,
    base_rate: float | None = None,
    auc: float | None = None,
    width: Mapping[str, float] | None = None,
    confidence: float | None = None,
) -> RowsNeeded:
    """Find the sample size that a validation needs, for intervals of a given width.

    Give either a check of some rows like the planned ones, or the ``base_rate`` and ``auc`` that you expect.

    Parameters
    ----------
    pilot : Assessment, default=None
        From `assess`. Its standard errors are scaled by the square root of the number of rows, so the plan
        allows for its weights, groups and miscalibration. With few events those errors are rough.
    base_rate : float, default=None
        The share of the rows that will have the event.
    auc : float, default=None
        The model's expected AUC, from 0.51 to 0.99.
    width : dict of str to float, default=None
        The full width, from low to high, of the interval of "slope", "observed_over_expected" or "auc".
        Only the figures that you name are planned for. None is 0.2, 0.2 and 0.1.
    confidence : float, default=None
        The confidence level of those intervals. None is the pilot's, or else 0.95.

    Returns
    -------
    RowsNeeded

    Notes
    -----
    Without a pilot, the formulas are those of Riley and others, for a calibrated model whose logits are
    normally distributed. The variance of the AUC is Newcombe's.

    The widths are those to expect: about half of all studies get a wider interval. The plan is for one
    population. Differences between sites widen a pooled interval, and only more sites narrow that.

    References
    ----------
    Riley et al., "Minimum sample size for external validation of a clinical prediction model with a binary
    outcome", 2021.

    Examples
    --------
    >>> rows_needed(base_rate=0.018, auc=0.8, width={"auc": 0.1}).events
    77
    """
    widths = _WIDTHS if width is None else width
    if not (isinstance(widths, Mapping) and widths):
        raise InputError(f"width= names each figure with its width, such as slope and 0.2; got {width!r}.")
    for name, wanted in widths.items():
        check_choice("Each name in width=", name, MAIN_FIGURES)
        check_number(f"In width=, {name}", wanted, 1e-4, 10)
    if pilot is None and base_rate is not None and auc is not None:
        check_number("base_rate=", base_rate, 1e-6, 1 - 1e-6)
        check_number("auc=", auc, 0.51, 0.99)
        rate, ratio, variances = base_rate, 1.0, _planned_variances(base_rate, auc)
        basis = f"This assumes a calibrated model with an AUC of {auc:g}, and {percent(rate)} of events."
    elif isinstance(pilot, Assessment) and base_rate is None and auc is None:
        rate, ratio, variances = _pilot_variances(pilot, list(widths))
        basis = f"This assumes rows like the {pilot.counts['rows']:,} that were checked."
    else:
        raise InputError("Give either a result of assess as the pilot, or both base_rate= and auc=.")
    usual = LEVEL if pilot is None else pilot.confidence
    confidence = read_confidence(usual if confidence is None else confidence)
    table = {}
    for name, wanted in widths.items():
        # The interval of the ratio is symmetric on the log scale.
        margin = math.asinh(wanted / 2 / ratio) if name == "observed_over_expected" else wanted / 2
        rows = math.ceil(variances[name] * (ndtri((1 + confidence) / 2) / margin) ** 2)
        table[name] = {"width": float(wanted), "rows": rows, "events": math.ceil(rows * rate)}
    return RowsNeeded(pd.DataFrame.from_dict(table, orient="index"), confidence, basis)


def _pilot_variances(pilot: Assessment, names: list[str]) -> tuple[float, float, dict[str, float]]:
    """The events for each row, observed over expected, and each figure's variance times the rows."""
    measures = pilot._measures
    if measures.rated or pilot.verdict == "check the input":
        raise InputError(f"Rows cannot be planned from a check with the verdict {pilot.verdict!r}.")
    if measures.evidence < _FEWEST_EVENTS - 0.5 or not all(measures.errors[name] > 0 for name in names):
        raise InputError(
            f"To plan from these rows, they need {_FEWEST_EVENTS} independent ones of each outcome, and "
            "scores that vary without separating the outcomes perfectly."
        )
    ratio = measures.figures["observed_over_expected"].value
    errors = measures.errors | {"observed_over_expected": measures.errors["observed_over_expected"] / ratio}
    variances = {name: measures.n_rows * error**2 for name, error in errors.items()}
    return measures.n_events / measures.n_rows, ratio, variances


def _planned_variances(rate: float, auc: float) -> dict[str, float]:
    """Each figure's variance times the number of rows. That of observed over expected is of its log."""

    def logits(spread: float) -> Array:
        centre = brentq(lambda mean: _DENSITY @ expit(mean + spread * _NORMAL) - rate, -200, 200)
        return centre + spread * _NORMAL

    def auc_at(spread: float) -> float:
        p = expit(logits(spread))
        return float((_DENSITY * p) @ share_below(np.arange(len(p)), _DENSITY * (1 - p)) / rate)

    x = logits(brentq(lambda spread: auc_at(spread) - auc, 1e-3, 20))
    information = _DENSITY * expit(x) * expit(-x)
    return {
        "slope": 1 / (information @ (x - np.average(x, weights=information)) ** 2),
        "observed_over_expected": (1 - rate) / rate,
        "auc": auc * (1 - auc) * ((1 - auc) / (2 - auc) + auc / (1 + auc)) / (2 * rate * (1 - rate)),
    }
