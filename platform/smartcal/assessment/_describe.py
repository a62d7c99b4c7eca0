"""A check in words and tables. It is made from the check's JSON, so the text and the page say the same."""

import math
from typing import Any

from smartcal.assessment._measure import FIGURES, title_of
from smartcal.assessment._outcomes import MISSING, PERIOD
from smartcal.assessment._pooled import MAIN_FIGURES
from smartcal.display import (
    Block,
    Cell,
    Heading,
    Headline,
    Paragraph,
    Table,
    format_figure,
    printable,
    quoted,
)
from smartcal.stats import confidence_text

Json = dict[str, Any]

_OF_PARTS = ("slope", "observed_over_expected", "ici")
_MOST_LISTED, _MOST_EXPLAINED = 20, 5
_LOOKS = {
    "miscalibrated": "bad",
    "check the input": "bad",
    "nearly calibrated": "good",
    "no sign of miscalibration": "good",
}
_PART_LOOKS = {"miscalibrated": "worse", "possibly miscalibrated": "before"}


def describe_check(models: dict[str, Json], differences: Json | None = None) -> dict[Any, list[Block]]:
    """The sections: "verdict", "figures", and one for each (segment column,) and for the classes, (None,).

    ``models`` holds each one's `Assessment.to_dict`. A lone model has an empty name.
    """
    verdicts: list[Block] = []
    for name, found in models.items():
        verdict, lead = found["verdict"], f"{printable(name)}: " * bool(name)
        look, anchor = _LOOKS.get(verdict, ""), "verdict" * (not verdicts)
        verdicts += [
            Headline(lead + verdict.capitalize(), found["explanation"], found["findings"], look, anchor)
        ]
        verdicts += [Paragraph(lead + note, look="note") for note in found["notes"]]
    sections: dict[Any, list[Block]] = {
        "verdict": verdicts,
        "figures": [Heading("Figures"), describe_figures(models, "figures")],
    }
    first, *others = map(printable, models)
    if differences:
        top_class = "top_class_auc" in next(iter(models.values()))["figures"]
        rows = [
            [title_of(key, top_class), *(_cell(own, key, "+") for own in differences.values())]
            for key in max(differences.values(), key=len)
        ]
        paired = "The models share their rows, so a difference is more precise than the figures above."
        level = confidence_text(next(iter(models.values()))["confidence"])
        header = [f"Difference from {first}", *(f"{name} ({level} interval)" for name in others)]
        sections["figures"] += [
            Heading(f"Differences from {first}"),
            Paragraph(paired, look="help"),
            Table(header, rows, "differences"),
            *(Paragraph(_compared(printable(name), first, own)) for name, own in differences.items()),
        ]
    for name, found in models.items():
        sections["figures"] += _describe_grades(found, name) if found["grades"] else []
    parts: dict[str | None, dict[Any, dict[str, Json]]] = {}
    for name, found in models.items():
        for part in (*found["segments"], *found["classes"]):
            level = part["level"] if "column" in part else part["class"]
            parts.setdefault(part.get("column"), {}).setdefault(level, {})[name] = part
    kind = "Label" if next(iter(models.values()))["subject"] == "a label" else "Class"
    for column, levels in parts.items():
        pooled = _describe_pooled(column, models)
        sections[column,] = _describe_parts(column, levels, kind, like_sites=bool(pooled)) + pooled
    return sections


def _compared(name: str, first: str, differences: Json) -> str:
    """Which model each paired interval favours."""
    titles: dict[str, list[str]] = {"better": [], "worse": [], "not clearly different": []}
    for key, figure in differences.items():
        if figure["low"] is not None and figure["high"] is not None:
            clear, higher = figure["low"] > 0 or figure["high"] < 0, figure["value"] > 0
            side = "better" if higher == (key == "auc") else "worse"
            title = "log loss" if key == "log_loss" else title_of(key, False)
            titles[side if clear else "not clearly different"].append(title)
    lists = {side: " and ".join(", ".join(own).rsplit(", ", 1)) for side, own in titles.items() if own}
    parts = [f"{side} in {text}" for side, text in lists.items()]
    return f"Compared with {first}, {name} is {', and '.join(parts) or 'not clearly different'}."


def _cell(figures: Json, key: str, sign: str = "") -> Cell:
    """Ratings lack most figures."""
    return Cell.of(figures[key], sign) if key in figures else Cell("n/a")


def describe_figures(models: dict[str, Json], anchor: str) -> Table:
    """The models' figures side by side."""
    first = max(models.values(), key=lambda found: len(found["figures"]))
    names, top_class = list(first["figures"]), "top_class_auc" in first["figures"]
    rows = [[title_of(k, top_class), *(_cell(m["figures"], k) for m in models.values())] for k in names]
    header = ["" if top_class else f"For {first['subject']}"]
    level = confidence_text(first["confidence"])
    header += [f"{printable(name) or 'Value'} ({level} interval)" for name in models]
    meanings = [FIGURES[name.removeprefix("top_class_")][1] for name in names if len(models) < 3]
    return Table(header, rows, anchor, meanings=meanings)


def _describe_grades(found: Json, model: str) -> list[Block]:
    def cells(grade: Json) -> list[Any]:
        bounds = [f"{100 * grade['up_to']:.6g}%"] if scale else []
        counts = [printable(grade["grade"]), *bounds, f"{grade['rows']:,}", f"{grade['events']:,}"]
        if not grade["rows"]:
            return [*counts, "", "", "", ""]
        # All four rates get the digits that the interval's width supports.
        width = 100 * (grade["high"] - grade["low"])
        decimals = min(max(1 - math.floor(math.log10(width or 1)), 1), 6)
        said, seen, low, high = (f"{grade[k]:.{decimals}%}" for k in ("predicted", "observed", "low", "high"))
        return [
            *counts,
            said,
            Cell(seen, f"{low} to {high}"),
            "<0.001" if grade["p_value"] < 0.001 else f"{grade['p_value']:.3f}",
            Cell("too low", look="worse") if grade["too_low"] else Cell(otherwise, look="soft"),
        ]

    otherwise = "n/a" if found["verdict"] == "check the input" else "passes"

    # Grades without names are called by their ranges.
    first, of_model = found["grades"][0], f" of {printable(model)}" * bool(model)
    scale = first["up_to"] is not None and not first["grade"].startswith("up to ")
    observed = f"Observed ({confidence_text(found['confidence'])} interval)"
    header = [
        f"Grade{of_model}",
        *["Up to"] * scale,
        "Rows",
        "Events",
        "Predicted",
        observed,
        "Jeffreys p",
        "Test",
    ]
    reading = (
        "A grade's probability is too low if its Jeffreys p-value is under 0.05. The test is one-sided, so a "
        "probability that is too high passes. About one right grade in twenty fails by chance."
    )
    return [
        Heading(f"Rating grades{of_model}"),
        Table(header, list(map(cells, found["grades"])), "grades" * (not model), [len(header) - 1]),
        Paragraph(" ".join([reading, *found["grade_notes"]])),
    ]


def _describe_pooled(column: str | None, models: dict[str, Json]) -> list[Block]:
    rows = [
        [
            title_of(key, "top_class_auc" in found["figures"]) + f" ({printable(name)})" * bool(name),
            str(own["levels"]),
            Cell.of(own),
            format_figure((own["value"], own["prediction_low"], own["prediction_high"]))[1],
            f"{own['tau']:.2f}",
            f"{own['i_squared']:.0%}",
        ]
        for name, found in models.items()
        for key, own in found["pooled"].get(column, {}).items()
    ]
    if not rows:
        return []
    level = confidence_text(next(iter(models.values()))["confidence"])
    header = [
        f"Pooled over {printable(column)}",
        "Levels",
        f"Value ({level} interval)",
        "Prediction interval",
    ]
    reading = (
        "The pooled figures take the levels for a sample of sites, as a random-effects meta-analysis does "
        "(REML, with the modified Hartung-Knapp interval). The prediction interval is where the figure of a "
        "new site is expected. Tau is the standard deviation between sites: of the slope, of the log of "
        "observed over expected, and of the logit of the AUC. I² is the share of the spread that is not "
        "chance. The slope leaves out sites with under 10 rows of either outcome."
    )
    return [Table([*header, "Tau", "I²"], rows, words=[3]), Paragraph(reading, look="help")]


def _looks_calibrated(figures: Json) -> bool:
    ratios = figures["slope"], figures["observed_over_expected"]
    return all(own["value"] is None or (own["low"] or 0) <= 1 <= (own["high"] or 1) for own in ratios)


def _describe_parts(
    column: str | None, levels: dict[Any, dict[str, Json]], kind: str, like_sites: bool
) -> list[Block]:
    worst = sorted(levels, key=lambda level: min(part["p_value"] for part in levels[level].values()))
    keys: tuple[str, ...] = (*_OF_PARTS, "auc") if column == PERIOD else _OF_PARTS
    keys = MAIN_FIGURES if like_sites else keys
    most = len(levels) if column == PERIOD or like_sites else _MOST_LISTED
    listed = [(level, *model) for level in levels if level in worst[:most] for model in levels[level].items()]
    if rated := not any("slope" in part["figures"] for _, _, part in listed):
        keys = ("auc",)
    rows = [
        [
            printable(level) + f" ({printable(name)})" * bool(name),
            f"{part['rows']:,}",
            f"{part['events']:,}",
            *(_cell(part["figures"], key) for key in keys),
            Cell(part["verdict"], look=_PART_LOOKS.get(part["verdict"], "soft")),
        ][: -1 if rated else None]
        for level, name, part in listed
    ]
    title = {None: kind, PERIOD: "Period"}.get(column, printable(column))
    top_class = "top_class_auc" in listed[0][2]["figures"]
    titles = [title_of(key, top_class) for key in keys]
    header = [title, "Rows", "Right" if top_class else "Events", *titles, *["Verdict"] * (not rated)]
    reading = "The verdicts allow for the number of segments and classes tested; the intervals do not."
    reading = "Each AUC compares only the rows of its own line." if rated else reading
    blocks: list[Block] = [
        Heading(f"By {title.lower() if column in (None, PERIOD) else title}"),
        Paragraph("Each class against the rest. " * (title == kind == "Class") + reading, look="help"),
        Table(header, rows, words=[len(header) - 1] * (not rated)),
    ]
    reasons = [
        f"{quoted(level)}{f' ({printable(name)})' * bool(name)} is miscalibrated for a reason that the table "
        f"does not show. {' '.join(part['findings'])}"
        for level, name, part in listed
        if part["verdict"] == "miscalibrated" and part["findings"] and _looks_calibrated(part["figures"])
    ]
    blocks += map(Paragraph, reasons[:_MOST_EXPLAINED])
    if column is not None and MISSING in levels:
        blocks.append(Paragraph(f"{MISSING} holds empty cells, and levels of under 10 independent rows."))
    if len(levels) > most:
        blocks.append(
            Paragraph(f"{len(levels) - most} more have weaker signs of {'a signal' if rated else 'a fault'}.")
        )
    return blocks
