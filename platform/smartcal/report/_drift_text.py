"""A check of drift as formatted cells, shared by the HTML page and the terminal."""

import math
from typing import TYPE_CHECKING

import numpy as np

from smartcal.display import printable
from smartcal.report._words import percent, text_table

if TYPE_CHECKING:
    from smartcal.report._drift import Drift

_LISTED_CLASSES = 5


def score_lines(drift: "Drift") -> list[tuple[str, str, str]]:
    """The title, the value and the meaning of each figure that needs no labels."""
    if (shift := drift.scores) is None:
        return []
    lines = []
    if shift.psi is not None and shift.p_value is not None and shift.outside_range is not None:
        p_value = "p < 0.001" if shift.p_value < 0.001 else f"p = {shift.p_value:.2g}"
        lines += [
            (
                "PSI",
                f"{shift.psi:.3f}",
                f"against the fitted scores; {shift.psi_by_chance:.3f} by chance, {p_value}",
            ),
            ("Outside the fitted range", percent(shift.outside_range), "of the scores"),
        ]
    if (rate := shift.base_rate) is not None:
        listed = [1] if len(drift.classes) == 2 else np.sort(np.argsort(-rate.shares)[:_LISTED_CLASSES])
        caveat = "doubtful, see below" if rate.notes else "if only the classes' shares have moved"
        lines += [
            (
                f"Estimated share of {printable(repr(drift.classes[k]))}",
                percent(rate.shares[k]),
                f"95% interval {percent(rate.low[k])} to {percent(rate.high[k])}; {caveat}",
            )
            for k in listed
        ]
    held = "if calibration still holds"
    return [
        *lines,
        ("Expected log loss", f"{shift.expected_log_loss:.4g}", held),
        ("Expected accuracy", percent(shift.expected_accuracy), held),
    ]


def base_rate_notes(drift: "Drift") -> list[str]:
    return list(drift.scores.base_rate.notes) if drift.scores and drift.scores.base_rate else []


def period_cells(drift: "Drift") -> list[list[str]]:
    """A header and a line for each period. Columns that would be empty are left out."""
    assert drift.periods is not None
    table = drift.periods

    def number(value: float) -> str:
        return "" if math.isnan(value) else f"{value:#.3g}"

    columns = {
        "Period": table["period"].map(printable),
        "Rows": table["rows"].map("{:,}".format),
        "Labelled": table["labelled"].map("{:,}".format),
        "Predicted": table["predicted"].map(percent),
        "Observed": table["observed"].map(percent),
        "Expected loss": table["expected_log_loss"].map(number),
        "Log loss": table["log_loss"].map(number),
        "PSI": table["psi"].map(lambda psi: "" if math.isnan(psi) else f"{psi:.3f}"),
        "Verdict": table["verdict"],
    }
    if table["by_labels"].any():
        unconfirmed = (table["verdict"] == "no sign of drift") & ~table["by_labels"]
        columns["Verdict"] = table["verdict"].mask(unconfirmed, "scores unchanged, labels lacking")
    if (table["labelled"] == table["rows"]).all() or not table["labelled"].any():
        del columns["Labelled"]
    kept = [[title, *cells] for title, cells in columns.items() if any(cells)]
    return [list(line) for line in zip(*kept, strict=True)]


def drift_text(drift: "Drift") -> str:
    blocks = [[f"{drift.verdict.capitalize()}. {drift.explanation}", *(f"- {f}" for f in drift.findings)]]
    if lines := score_lines(drift):
        blocks.append(text_table(lines, "<><"))
    if drift.periods is not None:
        cells = period_cells(drift)
        blocks.append(text_table(cells, f"<{'>' * (len(cells[0]) - 2)}<"))
    blocks.append([f"Note: {note}" for note in (*base_rate_notes(drift), *drift.notes)])
    return "\n\n".join("\n".join(block) for block in blocks if block)
