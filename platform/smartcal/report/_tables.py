"""The report's tables as formatted cells, shared by the HTML page and the terminal."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from smartcal.conformal import metrics_by_size
from smartcal.report._gain import Gain
from smartcal.report._held_out import HeldOut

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
        rows.append(MetricRow(title, values, intervals, floor, direction))
    return rows


def format_gain(gain: Gain) -> str:
    """The verdict and the metrics as plain text."""
    lines = [["", "before", "after", "change", "95% interval", ""]]
    for row in metric_rows(gain):
        floor = f"{row.if_calibrated} if perfectly calibrated" if row.if_calibrated else ""
        lines.append([row.title, *row.values.values(), row.intervals["change"], floor])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    table = ["  ".join(map("{:{}{}}".format, line, "<>>>><", widths)).rstrip() for line in lines]
    if gain.coverage is not None:
        table.append(
            f"\nSets cover {gain.coverage:.1%} of these rows, with {gain.set_size:.2f} labels on average."
        )
    return "\n".join([str(gain), "", *table])


def leaderboard_rows(calibrator: Any) -> dict[str, Any]:
    """The best settings and the blended ones. Nothing verifies ``about_``, so it may hold anything."""
    about = calibrator.about_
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
