"""A calibrator's whole path from one row of scores to its outputs, as a list of operations."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from smartcal.calibration import Calibration
from smartcal.errors import InputError
from smartcal.export._graph import Graph, Node, needed
from smartcal.export._traced import Traced
from smartcal.guarantees import Decision
from smartcal.inputs import LabelScores, Schema, Scores, SegmentColumn, acceptable_rows, unchecked_scores

# Some databases sort NaN above every number, so a value is known if it is at most this.
_LARGEST_AMOUNT = 1e308


@dataclass(frozen=True)
class Program:
    """``nodes`` in an order in which they can be computed.

    The inputs are "scores" and, with segments, "segments". The ``outputs`` are "probabilities" and, for a
    decision rule, "decision" and perhaps "accepted". ``acceptable`` says whether the library takes the row.
    """

    nodes: list[Node]
    outputs: dict[str, Node]
    acceptable: Node


@dataclass(frozen=True)
class Blueprint:
    """What the exports need to know of a calibration."""

    calibration: Calibration

    @property
    def schema(self) -> Schema:
        return self.calibration.schema

    @property
    def decision(self) -> Decision | None:
        return None if self.calibration.rule is None else self.calibration.rule.decision

    @property
    def names(self) -> list[Any]:
        """The class or label of each output column."""
        return self.schema.classes.tolist()

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The names of the score columns at fit time."""
        return self.schema.columns

    @property
    def takes_one_column(self) -> bool:
        """Whether one class's score is enough."""
        return not self.schema.many_labels and len(self.names) == 2

    @property
    def segments(self) -> tuple[SegmentColumn, ...]:
        """The segment columns that the user gives."""
        return () if self.schema.segmentation is None else self.schema.segmentation.columns

    def trace(self, width: int, *, guarded: bool = True, coded: bool = False) -> Program:
        """The program for ``width`` score columns.

        If ``guarded``, a row that is not acceptable gets NaN probabilities, the decision -1 and no
        acceptance; otherwise the caller must stop at it. A segment column comes as a level's code. One of
        numbers comes as the number, unless ``coded``.
        """
        graph = Graph()
        scores, segments = (
            Traced.of(graph, graph.add("input", (), size, name), (1, size))
            for name, size in (("scores", width), ("segments", len(self.segments)))
        )
        try:
            acceptable, outputs = self._follow(scores, segments if coded else self._codes(segments), guarded)
        except (TypeError, AttributeError) as error:  # The stand-in lacks something that arrays have.
            raise InputError(
                f"This calibrator holds a map that cannot be exported: {error}. Keep its formula to the "
                "rules in docs/exporting.md, or save the calibrator and load it with SmartCal."
            ) from error
        results, check = {name: value.node() for name, value in outputs.items()}, acceptable.node()
        return Program(needed(graph.nodes, [check, *results.values()]), results, check)

    def _codes(self, segments: Any) -> Any:
        codes = segments.copy()
        for column, values in zip(self.segments, codes.T, strict=True):
            if column.levels is None:
                band = np.searchsorted(column.edges or (), values)
                values[:] = np.where(values <= _LARGEST_AMOUNT, band, -1)
        return codes

    def _follow(self, matrix: Any, codes: Any, guarded: bool) -> tuple[Any, dict[str, Any]]:
        kind = self.schema.input_kind
        many, codes = self.schema.many_labels, codes if self.segments else None
        acceptable: Any = acceptable_rows(matrix.T if many else matrix, kind).all(axis=0, keepdims=True)

        def guard(value: Any, otherwise: float) -> Any:
            return np.where(acceptable, value, otherwise) if guarded else value

        # A harmless row stands in for a bad one, which could make a database stop with an error.
        matrix = guard(matrix, 1 / max(matrix.shape[1], 2))
        if many:
            scores: Scores = LabelScores(matrix, from_logits=kind == "logits")
        else:
            scores = unchecked_scores(matrix, kind, self.schema.log_floor)
        proba = self.calibration.map.transform(scores.with_segments(codes))
        outputs = {"probabilities": guard(proba, np.nan)}
        if self.decision is not None:
            outputs["decision"] = guard(self.decision.choose(proba), -1)
            if self.decision.abstains:
                outputs["accepted"] = self.decision.accepts(proba) & acceptable
        return acceptable, outputs


_OTHER_SPELLINGS: tuple[tuple[str, Callable[[str], list[str]]], ...] = (
    (r"-?\d+", lambda level: [f"{level}.0"]),
    (r"True|False", lambda level: [level.lower(), level.upper()]),
    (r"\d{4}-\d\d-\d\d", lambda level: [f"{level} 00:00:00"]),
    (r"\d{4}-\d\d-\d\dT.+", lambda level: [level.replace("T", " ", 1)]),
)


def spellings(column: SegmentColumn) -> dict[str, int]:
    """The code for each text that a level may have become: 7 may be "7.0", and True "true"."""
    levels = column.levels or ()
    codes = {level: code for code, level in enumerate(levels)}
    for code, level in enumerate(levels):
        for pattern, others in _OTHER_SPELLINGS:
            for text in others(level) if re.fullmatch(pattern, level) else ():
                codes.setdefault(text, code)
    return codes
