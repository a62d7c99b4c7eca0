"""The report's tables as formatted cells, shared by the HTML page and the terminal."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from smartcal.conformal import metrics_by_size
from smartcal.display import printable
from smartcal.report._gain import Gain
from smartcal.report._held_out import HeldOut
from smartcal.report._segments import badness
from smartcal.report._words import percent, text_table

_TITLES = {
    "log_loss": "Log loss",
    "brier": "Brier score",
    "confidence_ece": "Top-class ECE",
    "ece": "ECE",
    "accuracy": "Accuracy",
    "auc": "AUC",
}
_HIGHER_IS_BETTER = ("accuracy", "auc")
_LEADERS = 10
_MOST_SIZE_ROWS = 10
_MOST_BREAKS = 3
_SEGMENTS_IN_TEXT = 5


@dataclass(frozen=True)
class MetricRow:
    title: str
    values: dict[str, str]
    intervals: dict[str, str]
    if_calibrated: str
    #: "better" or "worse" where the interval of the change leaves out 0.
    direction: str


def metric_rows(gain: Gain) -> list[MetricRow]:
    rows = []
    for name, found in gain.table.iterrows():
        largest = max(found["before"], found["after"], 1e-4)
        digits = max(4, 2 - math.floor(math.log10(largest)))

        def number(value: float, signed: bool, digits: int = digits) -> str:
            sign = "+" if signed and round(value, digits) else ""
            return f"{value:{sign}z.{digits}f}"

        values, intervals = {}, {}
        for column in ("before", "after", "change"):
            value, low, high = (
                number(found[column + end], column == "change") for end in ("", "_low", "_high")
            )
            values[column], intervals[column] = value, f"{low} to {high}"
        rose, fell = round(found["change_low"], digits) > 0, round(found["change_high"], digits) < 0
        clear = (rose or fell) and gain.verdict != "too few rows"
        direction = "" if not clear else "better" if rose == (name in _HIGHER_IS_BETTER) else "worse"
        floor = "" if math.isnan(found["if_calibrated"]) else number(found["if_calibrated"], False)
        title = "Per-class ECE" if name == "ece" and "confidence_ece" in gain.table.index else _TITLES[name]
        if name == "accuracy" and gain._rows.read.schema.confidence:
            # The model's own accuracy cannot change. This is how often one half tells right from wrong.
            title = "Right or wrong foreseen"
        rows.append(MetricRow(title, values, intervals, floor, direction))
    return rows


def brier_note(gain: Gain) -> str:
    return "twice the binary convention" if gain._rows.sample.n_classes == 2 else "summed over the classes"


def changes_in_words(gain: Gain) -> list[str]:
    """What calibration does to decisions and to the order of the scores."""
    rows, share = gain._rows, gain.top_class_changed
    amount = percent(share) if share else "none"
    if rows.sample.n_classes > 2:
        return [f"Calibration changes the top class in {amount} of the rows."]
    found = [
        f"Calibration takes {amount} of the {'scores' if rows.read.multi_label else 'rows'} across one half."
    ]
    if gain.order_breaks:
        number = "{:.3g}".format if rows.read.schema.input_kind == "logits" else _probability
        spans = [f"{number(low)} and {number(high)}" for low, high in gain.order_breaks[:_MOST_BREAKS]]
        more = len(gain.order_breaks) - len(spans)
        found.append(
            "The order breaks: a higher raw score gets a lower probability between "
            + ", between ".join(spans)
            + (f", and in {more} more places." if more else ".")
        )
    return found


def update_in_words(gain: Gain) -> str:
    """How an update compares with the calibrator that it started from; empty for other fits."""
    if gain.against_earlier is None:
        return ""
    change, low, high = gain.against_earlier
    outcome = "better than" if high < 0 else "worse than" if low > 0 else "not clearly different from"
    return (
        f"The update is {outcome} the calibrator that it started from: the log loss changes by "
        f"{change:+z.4f} (95% interval {low:+z.4f} to {high:+z.4f})."
    )


def _probability(value: float) -> str:
    return f"1 - {1 - value:.2g}" if 0.999 < value < 1 else f"{value:.3g}"


def worst_segments(gain: Gain, most: int) -> list[dict[str, Any]]:
    """The worst before calibration, making room for those that are clearly off after it."""
    table = gain.segments
    if table is None:
        return []
    after = badness(table, "after")
    still = [row for row in np.argsort(-after, kind="stable")[: most // 2] if after[row] > 0]
    chosen = sorted(list(dict.fromkeys([*still, *range(len(table))]))[:most])
    several = table["column"].nunique() > 1

    def cells(row: pd.Series, side: str) -> dict[str, str]:
        low, high = row[f"{side}_low"], row[f"{side}_high"]
        digits = int(np.clip(-np.floor(np.log10(max(high - low, 1e-9))) - 1, 1, 5))
        return {
            "predicted": percent(row[f"predicted_{side}"]),
            "observed": percent(row[f"observed_{side}"]),
            "gap": f"{100 * row[side]:+z.{digits}f}",
            "interval": f"{100 * low:+z.{digits}f} to {100 * high:+z.{digits}f}",
            "direction": "too high" if low > 0 else "too low" if high < 0 else "",
        }

    return [
        {
            "name": f"{printable(row['column'])}: " * several + printable(row["segment"], 40),
            "rows": f"{row['rows']:,}",
            **{side: cells(row, side) for side in ("before", "after")},
        }
        for _, row in table.iloc[chosen].iterrows()
    ]


def segments_in_words(gain: Gain) -> str:
    """How many segments are clearly off."""
    table = gain.segments
    assert table is not None
    before, after = (int((badness(table, side) > 0).sum()) for side in ("before", "after"))
    what = "label" if gain._rows.read.multi_label else "segment"
    subject = f"Of {len(table):,} {what}{'s' * (len(table) > 1)}, {before or 'none'}"
    verb = "are" if before > 1 else "is"
    return f"{subject} {verb} clearly off before calibration and {after or 'none'} after."


def format_gain(gain: Gain) -> str:
    """The verdict, the metrics and all else that a `Gain` holds, as plain text.

    Parameters
    ----------
    gain : Gain

    Returns
    -------
    str

    Examples
    --------
    >>> from smartcal import make_calibrator
    >>> from smartcal.report import estimate_gain
    >>> gain = estimate_gain(make_calibrator("platt"), [0.2, 0.4, 0.6, 0.8] * 5, [0, 1, 0, 1] * 5)
    >>> format_gain(gain).splitlines()[0]
    'Too few rows. A verdict needs at least 100 rows; these data have 20.'
    """
    lines = [["", "before", "after", "change", "95% interval", ""]]
    for row in metric_rows(gain):
        remark = f"{row.if_calibrated} if perfectly calibrated" if row.if_calibrated else ""
        remark = brier_note(gain) if row.title == _TITLES["brier"] else remark
        lines.append([row.title, *row.values.values(), row.intervals["change"], remark])
    blocks = [list(filter(None, [str(gain), update_in_words(gain)])), text_table(lines, "<>>>><")]
    if gain.coverage is not None:
        blocks.append(
            [f"Sets cover {gain.coverage:.1%} of these rows, with {gain.set_size:.2f} labels on average."]
        )
    if worst := worst_segments(gain, _SEGMENTS_IN_TEXT):
        lines = [["", "rows", "before", "interval", "after", "interval"]]
        lines += [
            [
                row["name"],
                row["rows"],
                *(row[side][key] for side in ("before", "after") for key in ("gap", "interval")),
            ]
            for row in worst
        ]
        heading = f"{segments_in_words(gain)} The worst, as predicted less observed percent:"
        blocks.append([heading, *text_table(lines, "<>>>>>")])
    blocks.append(
        [" ".join(changes_in_words(gain)), gain.population, *(f"Note: {note}" for note in gain.notes)]
    )
    return "\n\n".join("\n".join(block) for block in blocks)


def leaderboard_rows(calibrator: Any) -> dict[str, Any]:
    """The best settings and the blended ones. Nothing verifies ``about_``, so it may hold anything."""
    about = calibrator.calibration_.record.about
    records = about.get("leaderboard")
    usable = [
        record
        for record in (records if isinstance(records, list) else [])
        if isinstance(record, dict)
        and {"calibrator", "params"} <= record.keys()
        and all(isinstance(record.get(key), int | float) for key in ("loss", "weight"))
    ]
    leaders = [
        {**record, "rank": rank, "params": _settings(record["params"])}
        for rank, record in enumerate(usable, start=1)
        if rank <= _LEADERS or record["weight"] > 0 or record["calibrator"] == "identity"
    ]
    metric = str(about.get("metric"))
    return {"rows": leaders, "metric": _TITLES.get(metric, metric)}


def _settings(params: Any) -> str:
    pairs = params.items() if isinstance(params, dict) else []
    return ", ".join(
        f"{name}={f'{value:.4g}' if isinstance(value, float) else value}" for name, value in pairs
    )


def size_rows(rows: HeldOut) -> list[dict[str, Any]]:
    """Coverage and accuracy by set size, with larger sizes pooled in ranges where there are many."""
    assert rows.sets is not None
    codes = np.arange(len(rows.classes))
    table = metrics_by_size(rows.sample.y, rows.sets, rows.calibrated, classes=codes)
    ranges = (
        np.ceil(np.log2(np.maximum(table["size"], 0.5))) if len(table) > _MOST_SIZE_ROWS else table["size"]
    )
    return [
        {
            "size": " to ".join(map(str, sorted({part["size"].min(), part["size"].max()}))),
            "rows": int(part["rows"].sum()),
            **{name: np.average(part[name], weights=part["rows"]) for name in ("coverage", "accuracy")},
        }
        for _, part in table.groupby(ranges)
    ]
