"""A calibration in words: what it takes, what its map is, and any rule or sets."""

from collections import Counter
from typing import Any

import numpy as np
from scipy.special import logit

from smartcal.display import Block, Cell, Paragraph, Table, counted, format_figure, percent, printable, quoted
from smartcal.guarantees import Decision, cost_threshold
from smartcal.inputs import Array, Schema
from smartcal.stats import Figure

_MOST_NAMES = 5
# The entries of a leaderboard that are no calibrator.
_PARTS = {"start_from": "the earlier calibrator", "shifted": "a fit shifted to the base rate"}


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more


def describe_task(schema: Schema, about: dict[str, Any]) -> Paragraph:
    kind = schema.input_kind.replace("_", "-")
    classes = f"{len(schema.classes):,} {'labels' if schema.many_labels else 'classes'}"
    task = {
        "confidence": "the confidence in a predicted class",
        "several_scores": f"the scores {_some(list(map(quoted, schema.scores)))}, for {classes}",
    }.get(schema.task, f"{kind} of {classes} ({_some(list(map(quoted, schema.classes.tolist())))})")
    rows = f", fitted on {counted(about['rows'], 'row')}" if "rows" in about else ""
    text = f"A calibrator of {task}{rows}."
    if schema.segmentation is not None and schema.segmentation.columns:
        text += f" It needs the segments {_some(list(map(quoted, schema.segmentation.names)))}."
    return Paragraph(text)


def describe_method(about: dict[str, Any]) -> list[Block]:
    """The calibrators in the map, and their weights if it is a blend."""
    weights: Counter[str] = Counter()
    for entry in about.get("leaderboard", ()):
        weights[_PARTS.get(entry["calibrator"]) or quoted(entry["calibrator"])] += entry["weight"]
    if len(used := (+weights).most_common()) > 1:
        return [Paragraph(f"The map is a blend: {_some([f'{w:.0%} {name}' for name, w in used])}.")]
    if used or "params" in about:
        return [Paragraph(f"The map comes from {used[0][0] if used else quoted(about['calibrator'])}.")]
    return []


def _is_turned(schema: Schema) -> bool:
    """Whether a lone score is for the other class than the coefficients are."""
    return schema.layout.lone_class != (1 if schema.positive is None else schema.positive)


def _rating_formula(schema: Schema) -> str:
    centre, unit = schema.kind.centre[0], schema.kind.unit[0]
    if schema.width > 1:
        return f"z = (its rating - the other class's rating) / {unit:.6g}"
    gap = f"{centre:.7g} - rating" if _is_turned(schema) else f"rating {'-+'[centre < 0]} {abs(centre):.7g}"
    return f"z = 4·asinh(({gap}) / {4 * unit:.6g})"


def describe_raw_cutoff(decision: Decision, coefficients: dict[str, Figure], schema: Schema) -> list[Block]:
    """The raw score at which a classic map reaches the rule's threshold."""
    a, b = coefficients["a"].value, coefficients["b"].value
    positive = 1 if schema.positive is None else schema.positive
    threshold = decision.threshold if decision.kind == "cutoff" and decision.positive == positive else None
    if decision.costs is not None:
        threshold = cost_threshold(decision.costs, positive)
    has_segments = schema.segmentation is not None and bool(schema.segmentation.columns)
    # Of two logits or ratings only the difference counts, so neither has a cut-off.
    is_lone = schema.kind.width in (None, 1) and len(schema.columns or ()) != 2
    is_readable = not schema.normalise and (is_lone or not schema.kind.from_logits)
    if threshold is None or not 0 < threshold < 1 or b <= 0 or has_segments or not is_readable:
        return []
    z = (logit(threshold) - a) / b * (-1 if _is_turned(schema) else 1)
    raw = schema.kind.at_logits(np.array([z]))[0]
    names = [quoted(name) for name in schema.classes.tolist()]
    # Near the top of the scale, the digits that matter are those of the distance to it.
    digits = 6 + (0 if schema.kind.from_logits else int(np.clip(z / np.log(10), 0, 10)))
    where = f"its raw score is above {raw:.{digits}g}"
    if _is_turned(schema):
        where = f"the raw score for {names[1 - positive]} is below {raw:.{digits}g}"
    return [Paragraph(f"So the rule chooses {names[positive]} where {where}.")]


def describe_coefficients(
    coefficients: dict[str, Figure], schema: Schema, about: dict[str, Any]
) -> list[Block]:
    a, b = coefficients["a"], coefficients["b"]
    score, meaning = "logit(p)", "p is the raw one"
    if schema.input_kind == "logits":
        score, meaning = "z", "z is its raw logit" + " minus the other class's" * (schema.kind.width == 2)
    elif not schema.has_raw_probabilities:
        score, meaning = "z", _rating_formula(schema)
    name = quoted(schema.classes.tolist()[1 if schema.positive is None else schema.positive])
    text = (
        f"The map is logit(q) = a + b·{score}, where q is the calibrated probability of {name} and {meaning}."
    )
    if schema.segmentation is not None and schema.segmentation.columns:
        text += " A segment may add its own correction to a and b."
    if a.low <= a.high:
        rows = [[key, Cell(*format_figure(figure, least=4))] for key, figure in coefficients.items()]
        return [Paragraph(text, "formula"), Table(["", "Value (95% interval)"], rows, "coefficients")]
    why = "They have no intervals, which need 10 rows of each class and scores that overlap between them."
    if any(entry["calibrator"] == "start_from" and entry["weight"] for entry in about["leaderboard"]):
        why = (
            "They have no intervals, because the update weighs the earlier map against the new rows. For "
            "intervals, fit on the new rows alone."
        )
    return [Paragraph(f"{text} Here a is {a.value:.4f} and b is {b.value:.4f}. {why}", "formula")]


def describe_base_rate(schema: Schema, stated: Array, fitted: Array) -> Paragraph:
    shown = range(len(stated)) if schema.positive is None else [schema.positive]
    names = schema.classes.tolist()
    now, then = (_some([f"{percent(s[k], 3)} {quoted(names[k])}" for k in shown]) for s in (stated, fitted))
    return Paragraph(f"Its probabilities are for a base rate of {now}. The fitted rows had {then}.")


def describe_time(about: dict[str, Any]) -> list[Block]:
    if "half_life" not in about:
        return []
    said = [
        f"For the {what}, a row's weight halves with each {rows:,} later rows."
        for what, rows in (("map", about["half_life"]), ("guarantee", about.get("threshold_half_life")))
        if rows
    ]
    steady = "Later rows show no lasting change, so old rows count as much as new ones."
    return [Paragraph(" ".join(said) or steady)]


def describe_rules(explanations: dict[Any, str], *, by_label: bool) -> list[Block]:
    return [Paragraph(f"{printable(name)}: " * by_label + text) for name, text in explanations.items()]


def describe_sets(method: str, alpha: float) -> Paragraph:
    share = percent(1 - alpha)
    return Paragraph(
        f"The {method.upper()} prediction sets are fitted to hold the true label in {share} of rows."
    )
