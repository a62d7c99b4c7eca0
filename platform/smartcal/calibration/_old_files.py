"""Converts calibrator files of versions 1 and 2 to the present form. Nothing else knows those versions."""

from typing import Any

import numpy as np

from smartcal.calibration._checksum import verify
from smartcal.inputs import usual_positive


def converted(old: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """The document, verified against its own checksum, with today's keys; and check rows that still apply."""
    decisive = [old["schema"], old["map"], old.get("conformal")]
    if old["version"] == 2:
        decisive.append({key: old[key] for key in ("decision", "multi_label") if key in old})
    verify(decisive, old["sha256"])
    about = dict(old["about"])
    new: dict[str, Any] = {"made_by": None, "notes": about.pop("notes", []), "doubts": [], "about": about}
    for key in ("summary", "population"):
        if key in old:
            new[key] = {name: value for name, value in old[key].items() if name != "sha256"}
    if "multi_label" in old:
        return new | _many_labels(old), None
    if "summary" in new:
        new.setdefault("population", {"fitted": old["summary"]["class_shares"]})
    if "decision" in old:
        new["decision"] = {**old["decision"], "rule": {"positive": 1, **old["decision"]["rule"]}}
    if old.get("conformal") is not None:
        new["conformal"] = _sets(old["conformal"], "segments" in old["schema"])
    return new | {"schema": _schema(old["schema"]), "map": _map(old["map"])}, dict(old["check"])


def _layout(columns: list[str] | None, predicted: str | None = None, outcomes: Any = None) -> dict[str, Any]:
    return {"columns": columns, "predicted": predicted, "outcomes": outcomes, "lone_class": 1}


def _schema(old: dict[str, Any]) -> dict[str, Any]:
    columns, segments = old["columns"], old.get("segments")
    layout = _layout(columns, segments[0]["name"] if segments and old.get("confidence") else None)
    return {
        **old,
        "task": "confidence" if old.get("confidence") else "one_label",
        "positive": usual_positive(old["classes"], lone=len(columns or ()) < 2),
        "layout": layout,
        "segments": segments,
    }


def _map(old: Any) -> Any:
    """The map with each ``label_curves`` in it, which then has one curve, as a ``logit_curve``."""
    if isinstance(old, list):
        return [_map(item) for item in old] if old and isinstance(old[0], dict) else old
    if not isinstance(old, dict):
        return old
    return (
        _curve(old, 0) if old["kind"] == "label_curves" else {key: _map(value) for key, value in old.items()}
    )


def _curve(curves: dict[str, Any], label: int) -> dict[str, Any]:
    knots = curves["centres"][label] + curves["scales"][label] * np.array(curves["knots"])
    return {"kind": "logit_curve", "knots": knots.tolist(), "log_odds": curves["log_odds"][label]}


def _sets(old: dict[str, Any], has_segments: bool) -> dict[str, Any]:
    tables = old.get("segment_thresholds", [])
    return {
        **old,
        "per_segment": bool(tables) or not has_segments,
        "segment_thresholds": tables,
        "class_scores": old.get("class_scores"),
        "ranking": _map(old.get("map")),
    }


def _many_labels(old: dict[str, Any]) -> dict[str, Any]:
    """The labels were the levels of a segment column. The checksum vouches for the curves."""
    labels, names = old["schema"]["segments"][0]["levels"], old["multi_label"]
    layout = _layout(names["columns"], outcomes=names["outcome_columns"])
    schema = {"task": "many_labels", "classes": labels, "positive": None, "layout": layout, "segments": None}
    maps = [{"map": _curve(old["map"], label)} for label in range(len(labels))]
    return {"schema": old["schema"] | schema, "labels": maps}
