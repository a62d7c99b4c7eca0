"""A calibration's whole path from one row of scores to its outputs, as a list of operations."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from smartcal.calibration import Calibration
from smartcal.errors import InputError
from smartcal.export._graph import Graph, Node, needed
from smartcal.export._sets import sets_of
from smartcal.export._traced import Traced
from smartcal.inputs import (
    Schema,
    SegmentColumn,
    level_key,
)

#: The code of a value for which a target cannot tell what the library would find. Its row is refused.
UNDECIDED = -2
#: The same in a column that is cut into bands.
UNREADABLE_AMOUNT = -1e300


@dataclass(frozen=True)
class Program:
    """``nodes`` in an order in which they can be computed.

    The inputs are "scores", "segments", "predicted" (the position of the class that a lone score is for)
    and "draw". The ``outputs`` are "probabilities", and perhaps "decision", "accepted" and "sets".
    ``acceptable`` says whether the library takes the row.
    """

    nodes: list[Node]
    outputs: dict[str, Node]
    acceptable: Node


def segment_columns(schema: Schema) -> tuple[SegmentColumn, ...]:
    """The segment columns that an export reads."""
    return () if schema.segmentation is None else schema.segmentation.columns


def given_segments(schema: Schema) -> list[tuple[str | None, bool]]:
    """For each segment column that the fit was given: its name if it is in use, and whether it is banded."""
    names = {column.position: column.name for column in segment_columns(schema)}
    return [
        (names.get(at), banded)
        for at, banded in enumerate(schema.segmentation.banded if schema.segmentation else ())
    ]


def takes_lone_score(schema: Schema) -> bool:
    """Whether one column may stand for two."""
    return not (schema.many_labels or schema.scores or schema.kind.width) and len(schema.classes) == 2


def predicted_column(schema: Schema) -> SegmentColumn | None:
    """The column that says which of two classes a lone score is for, with the classes as its levels."""
    if not schema.rebuilds:
        return None
    return SegmentColumn(str(schema.layout.predicted), tuple(map(level_key, schema.classes.tolist())))


def takes_draw(calibration: Calibration) -> bool:
    return calibration.sets is not None and calibration.sets.rule.method != "lac"


def trace(
    calibration: Calibration,
    width: int,
    *,
    lone_class: int | None = 1,
    guarded: bool = True,
    coded: bool = False,
) -> Program:
    """The program for ``width`` score columns. A lone one is for ``lone_class``; None reads "predicted".

    If ``guarded``, a row that is not acceptable gets NaN probabilities, the decision -1, no acceptance and
    an empty set; otherwise the caller must stop at it. A segment column comes as a level's code. One of
    numbers comes as the number, unless ``coded``.
    """
    graph, columns = Graph(), segment_columns(calibration.schema)
    widths = {"scores": width, "segments": len(columns), "predicted": 1, "draw": 1}
    given: dict[str, Any] = {
        name: Traced.of(graph, graph.add("input", (), size, name), (1, size)) for name, size in widths.items()
    }
    matrix, codes, checks = given["scores"], given["segments"].copy(), []
    for column, values in zip(columns, codes.T, strict=True):
        if column.levels is None and not coded:
            # Some databases sort NaN above every number, and take it to equal itself.
            known = (values <= 0) | (-values <= 0)
            band = np.where(known, np.searchsorted(column.edges or (), values), -1)
            values[:] = np.where(values == UNREADABLE_AMOUNT, UNDECIDED, band)
        if guarded:
            checks.append(values > UNDECIDED)
    if lone_class != 1:
        other = calibration.schema.kind.mirrored(matrix)
        matrix = other if lone_class == 0 else np.where(given["predicted"] == 0, other, matrix)
        checks += [given["predicted"][0] >= 0] * (lone_class is None)
    draw = given["draw"][0] if takes_draw(calibration) else None
    if draw is not None and guarded:
        checks.append((draw >= 0) & (draw <= 1))
        draw = np.where(checks[-1], draw, 0.0)
    try:
        acceptable, outputs = _follow(calibration, matrix, codes if columns else None, draw, checks, guarded)
    except (TypeError, AttributeError) as error:  # The stand-in lacks something that arrays have.
        raise InputError(
            f"This calibrator holds a map that cannot be exported: {error}. Keep its formula to the "
            "rules in the docstring of FittedMap, or save the calibrator and load it with SmartCal."
        ) from error
    results, check = {name: value.node() for name, value in outputs.items()}, acceptable.node()
    return Program(needed(graph.nodes, [check, *results.values()]), results, check)


def _follow(
    calibration: Calibration, matrix: Any, codes: Any, draw: Any, checks: list[Any], guarded: bool
) -> tuple[Any, dict[str, Any]]:
    schema = calibration.schema
    valid = schema.accepts(matrix)
    acceptable: Any = np.concatenate([valid, *checks]).all(axis=0, keepdims=True)

    def guard(value: Any, otherwise: float, condition: Any = acceptable) -> Any:
        return np.where(condition, value, otherwise) if guarded else value

    # A harmless row stands in for a bad one, which could make a database stop with an error.
    matrix = guard(matrix, 1 / max(matrix.shape[1], 2), valid)
    scores = schema.unchecked_scores(matrix).with_segments(codes)
    proba = calibration.map.transform(scores)
    outputs = {"probabilities": guard(proba, np.nan)}
    if calibration.has_rule:
        outputs["decision"] = guard(1.0 * calibration.choose(proba), -1)
    if any(part.rule and part.rule.decision.abstains for part in calibration.parts):
        outputs["accepted"] = calibration.accepts(proba) & acceptable
    if calibration.sets is not None:
        outputs["sets"] = sets_of(calibration.sets, calibration.map, scores, draw) & acceptable
    return acceptable, outputs
