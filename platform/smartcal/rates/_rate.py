"""An estimated rate, as figures, as text and as JSON."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from smartcal.display import (
    Block,
    Cell,
    Headline,
    Paragraph,
    Shown,
    Table,
    counted,
    percent,
    printable,
    quoted,
)
from smartcal.inputs import Label, check_number
from smartcal.rates._interval import plain_labels
from smartcal.stats import confidence_text

_MOST_SHOWN_DIFFERENCES = 20


@dataclass(frozen=True, eq=False, repr=False)
class Rate(Shown):
    """The estimated share of one class, from `estimate_rate`. Print it, or draw it with `plot_rates`.

    Attributes
    ----------
    value, low, high : float
        The share and its interval, in the population that the rows were drawn from.
    confidence : float
        The confidence level of all the intervals.
    positive : label
        The class.
    n_rows, n_labels : int
        How many rows there were, and how many of them had a label.
    worth : float
        How many randomly chosen labels would give as narrow an interval without the scores.
    table : DataFrame
        For each segment: ``value``, ``low``, ``high``, ``rows`` and ``labels``. A segment without labels has
        no value, and an interval from 0 to 1.
    differences : DataFrame
        For each pair of segments that have labels, the ``first``'s share minus the ``second``'s, as
        ``value``, ``low`` and ``high``. The intervals are not corrected for the number of pairs.

    Examples
    --------
    >>> from smartcal import estimate_rate
    >>> found = estimate_rate([0.1, 0.9] * 500, [0, 1] * 30 + [None] * 940)
    >>> found.n_labels, round(found.value, 2), found.worth > 100
    (60, 0.5, True)
    """

    value: float
    low: float
    high: float
    confidence: float
    positive: Label
    n_rows: int
    n_labels: int
    table: pd.DataFrame
    differences: pd.DataFrame
    #: What labels on all the rows would be worth.
    _most_worth: float

    @property
    def worth(self) -> float:
        return plain_labels(self.value, self.high - self.low, self.confidence)

    def labels_needed(self, width: float) -> int | None:
        """About how many more labels, chosen as these were, would narrow the interval to this width.

        Parameters
        ----------
        width : float
            The distance from ``low`` to ``high``. 0.04 is 2 percentage points to each side.

        Returns
        -------
        int or None
            None if labels on all the rows would not be enough.
        """
        check_number("width", width, 1e-6, 1)
        if width >= self.high - self.low:
            return 0
        # The variance is that of labels on all rows, plus a part that goes with 1 / labels - 1 / rows.
        aim = plain_labels(self.value, width, self.confidence)
        wanted, now = (1 / n - 1 / self._most_worth for n in (aim, self.worth))
        if wanted <= 0 or self.n_labels == self.n_rows:
            return None
        inverse = 1 / self.n_rows + wanted / now * (1 / self.n_labels - 1 / self.n_rows)
        return max(math.ceil(1 / inverse) - self.n_labels, 1)

    def to_dict(self) -> dict[str, Any]:
        """Everything as JSON values.

        Returns
        -------
        dict
            ``segments`` and ``differences`` are lists of the tables' rows.
        """
        names = ("value", "low", "high", "confidence", "positive", "n_rows", "n_labels", "worth")
        tables = {
            "segments": self.table.assign(segment=self.table.index.tolist()),
            "differences": self.differences,
        }
        return {name: getattr(self, name) for name in names} | {
            key: table.replace({np.nan: None}).to_dict("records") for key, table in tables.items()
        }

    def describe(self, width: float | None = None) -> list[Block]:
        """What ``print`` shows.

        Parameters
        ----------
        width : float, default=None
            The text says how many labels this width needs. None is half of the present width.

        Returns
        -------
        list
            Headlines, paragraphs and tables.
        """
        asked = width is not None
        width = float(f"{(self.high - self.low) / 2:.1g}") if width is None else width
        more, aim = self.labels_needed(max(width, 1e-6)), f"an interval {100 * width:g} points wide"
        if more is None and not asked:
            outlook = "Labelling every row would not be enough to halve the interval."
        elif more is None:
            outlook = f"Labelling every row would not be enough for {aim}."
        elif more:
            outlook = f"It takes about {counted(more, 'more label')} to get {aim}."
        else:
            outlook = f"No more labels are needed for {aim}."
        level = confidence_text(self.confidence)
        blocks: list[Block] = [
            Headline(
                f"{quoted(self.positive)} is {share_text(self.value, self.low, self.high)} of the rows",
                f"The interval is at {level} confidence. It rests on {counted(self.n_labels, 'label')} and "
                f"the scores of {counted(self.n_rows, 'row')}. Without the scores it would need "
                f"{counted(self.worth, 'random label')}. {outlook}",
            )
        ]
        if len(self.table):
            rows = [
                [segment_name(name), share_text(value, low, high), f"{n:,}", f"{m:,}"]
                for name, value, low, high, n, m in self.table.itertuples()
            ]
            blocks.append(Table(["Segment", f"Rate ({level} interval)", "Rows", "Labels"], rows, words=[1]))
        return blocks + self._describe_differences()

    def _describe_differences(self) -> list[Block]:
        shown = pairs = self.differences
        if len(pairs) > _MOST_SHOWN_DIFFERENCES:
            clearest = np.argsort(-np.maximum(pairs["low"], -pairs["high"]).to_numpy(), kind="stable")
            shown = pairs.iloc[clearest[:_MOST_SHOWN_DIFFERENCES]]
        rows = [
            [
                f"{segment_name(first)} minus {segment_name(second)}",
                Cell(f"{100 * gap:+.1f}", f"{100 * low:+.1f} to {100 * high:+.1f}"),
            ]
            for first, second, gap, low, high in shown.itertuples(index=False)
        ]
        header = ["Difference", f"Percentage points ({confidence_text(self.confidence)} interval)"]
        blocks: list[Block] = [Table(header, rows)] if rows else []
        if shown is not pairs:
            text = f"These are the clearest of {len(pairs):,} pairs. Some may look clear only by chance."
            blocks.append(Paragraph(text, look="note"))
        return blocks

    def __repr__(self) -> str:
        return f"<Rate of {quoted(self.positive)}: {share_text(self.value, self.low, self.high)}>"

    def _blocks(self) -> list[Block]:
        return self.describe()


def share_text(value: float, low: float, high: float) -> str:
    if math.isnan(value):
        return "no labels"
    digits = int(np.clip(2 - math.floor(math.log10((high - low) / max(high, 1e-300) * 10 + 1e-9)), 2, 6))
    return f"{percent(value, digits)} ({percent(low, digits)} to {percent(high, digits)})"


def segment_name(segment: Any) -> str:
    return ", ".join(map(printable, segment if isinstance(segment, tuple) else [segment]))
