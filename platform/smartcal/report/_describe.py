"""A gain and a check of drift in words and tables. They are made from the JSON, so all outlets agree."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from smartcal.assessment import title_of
from smartcal.display import (
    Block,
    Cell,
    Heading,
    Headline,
    Paragraph,
    Table,
    counted,
    format_figure,
    percent,
    percents,
    printable,
    quoted,
)
from smartcal.stats import confidence_text

Json = dict[str, Any]

_LOOKS = {"helps": "good", "drifted": "bad", "check the input": "bad", "scores have moved": "warn"}
_MOST_BREAKS, _MOST_SEGMENTS, _MOST_CLASSES = 3, 10, 5
_LARGE_GAP = 0.1


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """A table's rows as JSON values, with None for NaN."""
    return json.loads(table.to_json(orient="records", double_precision=15))


def describe_gain(gain: Json, lead: str = "") -> dict[str, list[Block]]:
    """The sections of `Gain.to_dict`. A ``lead`` goes before a verdict that is not the page's main one."""
    verdict = gain["verdict"]
    title, look = (lead + verdict, "") if lead else (verdict.capitalize(), _LOOKS.get(verdict, ""))
    sections: dict[str, list[Block]] = {
        "verdict": [
            Headline(
                title,
                gain["explanation"],
                [*_update(gain), *_classic(gain), *_weights(gain)],
                look,
                "verdict",
            )
        ],
        "metrics": _metrics(gain),
        "sets": [],
        "segments": _segments(gain) if gain.get("segments") else [],
        "changes": [Paragraph(text, "changes")] if (text := _changes(gain)) else [],
        "notes": [
            Paragraph(gain["population"], "population"),
            *(Paragraph(n, look="note") for n in gain["notes"]),
        ],
    }
    if "coverage" in gain:
        cover = (
            f"Sets cover {gain['coverage']:.1%} of these rows: that is how often they contain the true "
            f"label. They have {gain['set_size']:.2f} labels on average."
        )
        sections["sets"] = [Heading("Prediction sets"), Paragraph(cover)]
    return sections


def _update(gain: Json) -> list[str]:
    if "against_earlier" not in gain:
        return []
    change, low, high = gain["against_earlier"].values()
    outcome = "better than" if high < 0 else "worse than" if low > 0 else "not clearly different from"
    moved = ", when both are set to the same base rate" * gain["at_stated_base_rate"]
    return [
        f"The update is {outcome} the calibrator that it started from{moved}: the log loss changes by "
        f"{change:+z.4f} ({confidence_text(gain['confidence'])} interval {low:+z.4f} to {high:+z.4f})."
    ]


def _classic(gain: Json) -> list[str]:
    if "against_default" not in gain:
        return []
    change, low, high = gain["against_default"].values()
    outcome = "better than" if high < 0 else "worse than" if low > 0 else "not clearly different from"
    value, interval = format_figure((change, low, high), "+", 4)
    return [
        f"The classic map is {outcome} the default calibrator. In cross-validation its log loss differs by "
        f"{value} ({confidence_text(gain['confidence'])} interval {interval})."
    ]


def _weights(gain: Json) -> list[str]:
    if "weights" not in gain:
        return []
    listed = ", ".join(f"{quoted(name)} {weight:.2f}" for name, weight in gain["weights"].items())
    return [f"The weights are {listed}. The best single score is {quoted(gain['best_single'])}."]


def _figure(row: Json, side: str, scale: float = 1.0) -> Json:
    return {
        name: scale * row[side + end] for name, end in (("value", ""), ("low", "_low"), ("high", "_high"))
    }


def _metrics(gain: Json) -> list[Block]:
    rows, top_class = [], "confidence_ece" in gain["metrics"]
    for name, found in gain["metrics"].items():
        title = title_of(name, top_class)
        if name == "accuracy" and gain["task"] == "confidence":
            # The model's own accuracy cannot change. This is how often one half tells right from wrong.
            title = "Accuracy at telling right from wrong"
        rose, fell = found["change_low"] > 1e-7, found["change_high"] < -1e-7
        clear = (rose or fell) and not gain["verdict"].startswith("too few")
        look = "" if not clear else "better" if rose == (name in ("accuracy", "auc")) else "worse"
        sides = [Cell.of(_figure(found, side)) for side in ("before", "after")]
        chance = f"{found['if_calibrated']:#.2g}" if "if_calibrated" in found else ""
        rows.append([title, *sides, Cell.of(_figure(found, "change"), "+", look), chance])
    reading = (
        f"The ranges are {confidence_text(gain['confidence'])} intervals, and a change in colour is a clear "
        "one. Lower is better, except for accuracy and AUC. The log loss and the Brier score both measure "
        "how far the probabilities are from the labels. The expected calibration error (ECE) is the mean gap "
        "between probability and observed frequency. Chance alone keeps it above 0, and the last column "
        "shows by how much."
    )
    header = [
        "" if top_class else f"For {gain['subject']}",
        "Before" if gain["baseline"] == "raw scores" else gain["baseline"].capitalize(),
        "After",
        "Change",
        "If perfectly calibrated",
    ]
    return [Heading("Before and after"), Table(header, rows, "metrics"), Paragraph(reading, look="help")]


def _changes(gain: Json) -> str:
    """What calibration does to decisions and to the order of the scores."""
    amount = percent(gain["top_class_changed"]) if gain["top_class_changed"] else "none"
    text = {
        "one_label": f"Calibration changes the predicted class of {amount} of the rows.",
        "many_labels": f"Calibration changes {amount} of the predicted labels.",
        "confidence": f"Calibration moves the confidence of {amount} of the rows to the other side of 50%.",
        "several_scores": f"The best single score predicts another class in {amount} of the rows.",
    }[gain["task"]] * (gain["baseline"] != "base rate")
    text = text.replace("changes the predicted class of none of the rows", "changes no row's predicted class")
    if not (breaks := gain["order_breaks"]):
        return text
    spans = ", between ".join(" and ".join(map(_score, ends)) for ends in breaks[:_MOST_BREAKS])
    more = f", and in {counted(len(breaks) - _MOST_BREAKS, 'more place')}" * (len(breaks) > _MOST_BREAKS)
    order = (
        f"The calibrator reorders rows: a higher raw score gets a lower probability between {spans}{more}."
    )
    return f"{text} {order}".lstrip()


def _score(value: float) -> str:
    return f"1 - {1 - value:.2g}" if 0.999 < value < 1 else f"{value:.3g}"


def _segments(gain: Json) -> list[Block]:
    """The worst before calibration, making room for those that are clearly off after it."""
    every, sides = gain["segments"], ("before", "after")
    off = {
        side: [k for k, row in enumerate(every) if row[f"{side}_low"] > 0 or row[f"{side}_high"] < 0]
        for side in sides
    }
    chosen = sorted(
        list(dict.fromkeys([*off["after"][: _MOST_SEGMENTS // 2], *range(len(every))]))[:_MOST_SEGMENTS]
    )
    several = len({row["column"] for row in every}) > 1
    rows = [
        [
            f"{printable(every[k]['column'])}: " * several + printable(every[k]["segment"]),
            f"{every[k]['rows']:,}",
            percent(every[k]["observed_before"], 3),
            *(Cell.of(_figure(every[k], side, 100), "+", "worse" * (k in off[side]), 1) for side in sides),
        ]
        for k in chosen
    ]
    what = "segment" if gain["task"] != "many_labels" else "label or segment" if several else "label"
    kinds = {"label or segment": f"{len(every):,} labels and segments"}.get(what, counted(len(every), what))
    before, after = (len(off[side]) for side in sides)
    caveat = ""
    if not after and "after" in gain.get("segments_off_together", ()):
        caveat = " But taken together, the gaps after calibration are larger than chance explains."
    elif not after and (largest := max(abs(row["after"]) for row in every)) >= _LARGE_GAP:
        caveat = f" The rows are too few to tell whether gaps of up to {100 * largest:.0f} points are real."
    tally = (
        f"Of {kinds}, {before or 'none'} {'are' if before > 1 else 'is'} clearly off before calibration and "
        f"{after or 'none'} after.{caveat} The gap is the mean probability of {gain['subject']} minus the "
        "observed rate, in percentage points."
    )
    reading = (
        f"The intervals are widened so that there is a {confidence_text(gain['confidence'])} chance that all "
        "of them contain the true gap."
    )
    table = Table(["", "Rows", "Observed", "Gap before", "Gap after"], rows, "segments")
    return [
        Heading(f"The worst {'labels' if what == 'label' else 'segments'}"),
        Paragraph(tally),
        table,
        Paragraph(reading, look="help"),
    ]


def describe_drift(drift: Json) -> dict[str, list[Block]]:
    """The sections of `Drift.to_dict`."""
    verdict, live = drift["verdict"], [row["figure"] for row in drift["promises"] or ()]
    shift = drift["scores"]
    return {
        "verdict": [
            Headline(
                verdict.capitalize(),
                drift["explanation"],
                drift["findings"],
                _LOOKS.get(verdict, ""),
                "drift",
            )
        ],
        "periods": [] if drift["periods"] is None else [_periods(drift["periods"], live)],
        "promises": [] if drift["promises"] is None else _promises(drift["promises"]),
        "scores": describe_scores(shift, drift["classes"], drift["positive"]) if shift else [],
        "notes": [Paragraph(note, look="note") for note in drift["notes"]],
    }


def _live(name: str, value: float | None) -> str:
    return "" if value is None else f"{value:#.3g}" if name in ("cost", "set_size") else percent(value, 3)


def _promises(promises: list[Json]) -> list[Block]:
    rows: list[list[Any]] = []
    for row in promises:
        name, level = row["figure"], row["promised"]
        promised, live, low, high, expected = (_live(name, row[key]) for key in list(row)[1:])
        broken = live and promised and (row["low"] > level if name == "error" else row["high"] < level)
        promised = promised and f"{'at most' if name == 'error' else 'at least'} {100 * level:.6g}%"
        live_cell = Cell(live, live and f"{low} to {high}", "worse" * bool(broken))
        rows.append([name.replace("_", " ").capitalize(), promised, live_cell, expected])
    header = ["", "Promised", "On these rows", "Expected, if calibration still holds"]
    if any(row[1] for row in rows):
        return [Heading("What was promised"), Table(header, rows, "promises")]
    for line in rows:
        del line[1]
    del header[1]
    return [Heading("What the rule does on these rows"), Table(header, rows, "promises")]


def describe_scores(shift: Json, classes: Sequence[object], positive: int | None) -> list[Block]:
    """The figures that need no labels. An estimated share never stands without the other reading."""
    held, rows = "if calibration still holds", []
    if shift["psi"] is not None:
        p_value = "p < 0.001" if shift["p_value"] < 0.001 else f"p = {shift['p_value']:.2g}"
        chance = f"unchanged scores would give about {shift['psi_by_chance']:.3f}; {p_value}"
        rows += [["Shift since the fit (PSI)", f"{shift['psi']:.3f}", chance]]
        rows += [["Scores outside the fitted range", percent(shift["outside_range"]), ""]]
    mean, rate = shift["mean_probability"], shift["base_rate"]
    commonest = np.sort(np.argsort(mean or [])[::-1][:_MOST_CLASSES])
    for k in commonest if positive is None else [positive]:
        name = printable(repr(classes[k]))
        rows += [[f"Mean calibrated probability of {name}", percent(mean[k], 3), f"its true share, {held}"]]
        if rate is not None:
            low, high, value = percents(*(rate[key][k] for key in ("low", "high", "shares")))
            rows += [[f"Estimated share of {name}", value, f"{low} to {high}, if only the class mix changed"]]
    rows += [["Expected log loss", f"{shift['expected_log_loss']:.4g}", held]]
    rows += [["Expected accuracy", percent(shift["expected_accuracy"], 3), held]]
    rows += [["Expected AUC", f"{shift['expected_auc']:.3f}", held]]
    reading = (
        "These figures need no labels. The population stability index (PSI) measures how much the "
        "distribution of the scores has changed since the fit. A PSI above 0.1 is usually called moderate, "
        "and one above 0.25 large."
    )
    return [
        Heading("Have the scores changed?"),
        Paragraph(reading, look="help"),
        Table(["From the scores alone", "", ""], rows, "scores", [2]),
    ]


def _periods(periods: list[Json], live: list[str]) -> Table:
    """Columns that would be empty, or say nothing new, are left out."""
    formats: dict[str, tuple[str, Any]] = {
        "period": ("Period", printable),
        "rows": ("Rows", "{:,}".format),
        "labelled": ("Labelled", "{:,}".format),
        "predicted": ("Predicted", lambda share: percent(share, 3)),
        "observed": ("Observed", lambda share: percent(share, 3)),
        "expected_log_loss": ("Expected loss", "{:#.3g}".format),
        "log_loss": ("Log loss", "{:#.3g}".format),
        "auc": ("AUC", "{:.3f}".format),
        **{name: (name.replace("_", " ").capitalize(), partial(_live, name)) for name in live},
        "psi": ("PSI", "{:.3f}".format),
    }
    shown = {key: form for key, form in formats.items() if any(row[key] is not None for row in periods)}
    if all(row["labelled"] == row["rows"] for row in periods) or not any(row["labelled"] for row in periods):
        del shown["labelled"]
    some_labels, rows = any(row["by_labels"] for row in periods), []
    for row in periods:
        verdict = Cell(row["verdict"], look="worse" if row["verdict"] in _LOOKS else "soft")
        if some_labels and verdict.text == "no sign of drift" and not row["by_labels"]:
            verdict = verdict._replace(text="scores unchanged")
        rows.append(
            [*("" if row[key] is None else form(row[key]) for key, (_, form) in shown.items()), verdict]
        )
    return Table([*(title for title, _ in shown.values()), "Verdict"], rows, "periods", [len(shown)])
