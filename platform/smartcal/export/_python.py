"""A calibrator as Python source that needs only the standard library."""

import inspect
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from smartcal.calibration import Calibration
from smartcal.export._graph import OPERATIONS, Pieces, spelt
from smartcal.export._program import (
    given_segments,
    predicted_column,
    segment_columns,
    takes_lone_score,
    trace,
)
from smartcal.export._terms import Term, Terms, Value
from smartcal.inputs import MOMENT, NUMBER, PORTABLE, Schema, level_tables
from smartcal.version import VERSION

_IMPORTS = "from bisect import bisect_left, bisect_right\nfrom math import exp, inf, log, nan, sqrt\n"

_OF_RIVALS = {
    "probabilities": " that sum to 1",
    "percentages": " that sum to 100",
    "logits": ", and not all -inf",
}
_OTHER_SCORE = {"probabilities": "1.0 - scores[0]", "logits": "0.0"}

_PREDICT_PROBA = '''
def predict_proba(row{segments}):
    """A list of calibrated probabilities in the order of CLASSES, from one row's scores in that order."""
    return _outputs(row{passed})[0]
'''
_PREDICT = '''
def predict(row{segments}):
    """The class that the rule chooses."""
    return CLASSES[int(_outputs(row{passed})[1][0])]
'''
_PREDICT_LABELS = '''
def predict(row{segments}):
    """For each label in CLASSES, whether its rule chooses it."""
    return [choice == 1 for choice in _outputs(row{passed})[1]]
'''
_ACCEPTS = '''
def accepts(row{segments}):
    """False where the rule abstains."""
    return _outputs(row{passed})[2]{one}
'''
_PREDICT_SET = '''
def predict_set(row{segments}, draw=None):
    """A list of the classes in the row's set. APS and RAPS take a uniform draw, by default a new one."""
    draw = SystemRandom().random() if draw is None else float(draw)
    if not 0 <= draw <= 1:
        raise ValueError(f"draw must be from 0 to 1; got {{draw}}.")
    return [label for label, inside in zip(CLASSES, _outputs(row{passed}, draw)[-1]) if inside]
'''
_OUTPUTS = """
def _outputs(row{passed}, draw=None):
    {by_name}scores = [nan if score is None else float(score) for score in row]{widen}
    if len(scores) != {width}:
        raise ValueError(f"A row needs {width} scores; got {{len(scores)}}.")
    outputs = _formula(*scores{codes}, draw)
    if outputs is None:
        raise ValueError(f"A row must hold {rule}; got {{list(row)}}.")
    return outputs
"""
_BY_NAME = """if hasattr(row, "keys"):
        cells = [(row[k] if k in row else [row[c] for c in own], len(own)) for k, own in SCORES.items()]
        row = [x for cell, width in cells for x in (cell if hasattr(cell, "__len__") else [cell] * width)]
    """
_WIDEN = """
    if len(scores) == 1:
        scores = [scores[0], {other}] if {scored} == 0 else [{other}, scores[0]]"""
_ONLY_LONE = """
    if len(scores) == 2:
        raise ValueError("The fit had one score, that of CLASSES[1]. Give that score alone.")"""
_LISTED = """
def _listed(segments):
    is_lone = isinstance(segments, (str, bytes)) or not hasattr(segments, "__len__")
    return [segments] if is_lone else list(segments)
"""
_PREDICTED_CLASS = '''
def _predicted(segments):
    """The class that a lone confidence is in, by position, from a dict or a lone value."""
    if hasattr(segments, "keys"):
        value = segments[PREDICTED]
    elif SEGMENTS or len(_listed(segments)) != 1:
        raise ValueError(f"A confidence needs segments as a dict that holds {PREDICTED!r}; got {segments!r}.")
    else:
        [value] = _listed(segments)
    position = find_level(plain_value(value), _CLASS_TABLES)
    if position < 0:
        raise ValueError(f"A confidence needs its predicted class, one of {CLASSES}; got {value!r}.")
    return position
'''
_CODES = '''
def _codes(segments):
    """From a dict by name, a list as at the fit or in the order of SEGMENTS, or a lone value."""
    if segments is None:
        raise ValueError(f"This calibrator needs the row's {SEGMENTS} as segments; a missing one is [None].")
    values = [segments[name] for name in SEGMENTS] if hasattr(segments, "keys") else _listed(segments)
    if len(values) == _AMONG:
        values = [values[position] for position in _POSITIONS]
    if len(values) != len(SEGMENTS):
        raise ValueError(f"segments needs a value for each of {SEGMENTS}; got {segments}.")
    pairs = zip(map(plain_value, values), _LEVELS)
    return [find_level(v, tables) if tables else nan if v is None else float(v) for v, tables in pairs]
'''


class _Formula:
    """Writes ``_formula``, which takes each input as an argument and gives None for a bad row."""

    def __init__(self, calibration: Calibration, width: int, lone_class: int = 1) -> None:
        self._terms = Terms(trace(calibration, width, lone_class=lone_class, guarded=False), "Python")
        widths = {"scores": width, "segments": len(segment_columns(calibration.schema))}
        self._arguments = [f"{name}_{column}" for name in widths for column in range(widths[name])]
        self.outputs = list(self._terms.outputs)
        self._names: dict[Value, str] = {}
        self._tables: dict[Pieces, str] = {}

    def source(self) -> str:
        terms, outputs = self._terms, list(self._terms.outputs.values())
        named = terms.named([terms.acceptable, *terms.results], lambda term: term.op == "piecewise")

        def assignments(values: list[Value]) -> list[str]:
            wanted = set(terms.ordered(values)) - set(self._names)
            return [self._assignment(term) for term in named if term in wanted and term.op != "input"]

        def result(columns: list[list[Value]], condition: str = "") -> list[str]:
            lines = assignments([value for column in columns for value in column])
            lists = (f"[{', '.join(map(self._text, column))}]" for column in columns)
            return [*lines, f"{condition}return ({', '.join(lists)},)"]

        lines = [*assignments([terms.acceptable]), f"if not {self._text(terms.acceptable)}: return None"]
        if "sets" in terms.outputs:
            lines += result(outputs[:-1], "if draw_0 is None: ")
        body = "".join(f"    {line}\n" for line in lines + result(outputs))
        tables = "".join(_tables(name, pieces) for pieces, name in self._tables.items())
        return (
            f"\ndef _formula({', '.join(self._arguments)}, draw_0=None):\n{body}\n\n{tables}".rstrip() + "\n"
        )

    def _assignment(self, term: Term) -> str:
        text = self._text(term)
        self._names[term] = f"v{len(self._names) + 1}"
        return f"{self._names[term]} = {text}"

    def _text(self, value: Value) -> str:
        if not isinstance(value, Term):
            return repr(value)
        if value in self._names:
            return self._names[value]
        op, operands = value.op, [self._text(operand) for operand in value.inputs]
        if op == "input":
            return "{}_{}".format(*value.data)
        if op == "piecewise":
            return self._piecewise(value.data, operands[0])
        return spelt(OPERATIONS[op].python, operands)

    def _piecewise(self, pieces: Pieces, x: str) -> str:
        name = self._tables.setdefault(pieces, f"_CURVE_{len(self._tables) + 1}")
        piece = f"bisect_{pieces.side}({name}_EDGES, {x})"
        if pieces.stepped:
            return f"{name}_LEVEL[{piece}]"
        return f"({name}_LEVEL[(i := {piece})] + ({x} - {name}_START[i]) * {name}_SLOPE[i])"


def _tables(name: str, pieces: Pieces) -> str:
    text = ""
    for part, table in pieces.tables.items():
        numbers = ", ".join(map(repr, table.tolist()))
        text += f"{name}_{part.upper()} = [\n{textwrap.indent(textwrap.fill(numbers, 100), '    ')}\n]\n"
    return text


def _segment_reader(schema: Schema) -> tuple[dict[str, Any], list[str]]:
    """The constants and the functions that read a row's segments and its predicted class."""
    columns, predicted = segment_columns(schema), predicted_column(schema)
    if not columns and predicted is None:
        return {} if schema.segmentation is None else {"SEGMENTS": []}, []
    constants = {
        "SEGMENTS": [column.name for column in columns],
        "PREDICTED": predicted and predicted.name,
        "_POSITIONS": [column.position for column in columns],
        "_AMONG": len(given_segments(schema)),
        "_LEVELS": [None if c.levels is None else tuple(level_tables(c.levels)) for c in columns],
        "_CLASS_TABLES": predicted and tuple(level_tables(predicted.levels or ())),
        "NUMBER": NUMBER,
        "MOMENT": MOMENT,
    }
    functions = [_CODES] * bool(columns) + [_PREDICTED_CLASS] * (predicted is not None)
    return constants, [*functions, _LISTED, *("\n" + inspect.getsource(function) for function in PORTABLE)]


def _rule(schema: Schema) -> str:
    """What a row must hold."""
    if schema.scores:
        return "each score as at the fit, or None in all of its columns"
    if schema.normalise:
        return "numbers of at least 0, and not all 0"
    rivals = not schema.many_labels and schema.width > 1
    return schema.kind.rule + _OF_RIVALS.get(schema.input_kind, "") * rivals


def python_source(calibration: Calibration) -> str:
    """A module with ``predict_proba(row)``. The user's names enter it only as ASCII string literals."""
    schema, kind, width = calibration.schema, calibration.schema.input_kind, calibration.schema.width
    about_segments, readers = _segment_reader(schema)
    scored = "_predicted(segments)" if schema.rebuilds else schema.layout.lone_class
    blanks = {
        "width": width,
        "by_name": _BY_NAME * bool(schema.scores),
        "rule": _rule(schema),
        "widen": _WIDEN.format(other=_OTHER_SCORE[kind], scored=scored) if takes_lone_score(schema) else "",
        "segments": ", segments=None" * bool(about_segments),
        "passed": ", segments" * bool(about_segments),
        "codes": ", *_codes(segments)" * bool(segment_columns(schema)),
        "one": "[0]" * (not schema.many_labels),
    }
    if schema.order_is_unknown and takes_lone_score(schema):
        blanks["widen"] = f"{_ONLY_LONE}{blanks['widen']}"
    formula = _Formula(calibration, width)
    by_output = {
        "probabilities": _PREDICT_PROBA,
        "decision": _PREDICT_LABELS if schema.many_labels else _PREDICT,
        "accepted": _ACCEPTS,
        "sets": _PREDICT_SET,
    }
    functions = [
        template.format(**blanks) for template in (*map(by_output.__getitem__, formula.outputs), _OUTPUTS)
    ]
    columns = schema.columns and list(schema.columns)
    constants = {"CLASSES": schema.classes.tolist(), "COLUMNS": columns, "INPUT_KIND": kind, **about_segments}
    if schema.scores:
        constants["INPUT_KIND"] = {name: own.input_kind for name, own in schema.scores.items()}
        constants["SCORES"] = {name: (columns or [])[span] for name, span in schema.spans.items()}
    head = f'"""A calibrator exported by SmartCal {VERSION}. It needs only the standard library."""\n\n'
    head += "from __future__ import annotations\n\nimport re\n" * bool(readers) + _IMPORTS
    head += "from random import SystemRandom\n" * ("sets" in formula.outputs) + "\n"
    head += "".join(f"{name} = {value!a}\n" for name, value in constants.items())
    return "\n".join([head, *functions, *readers, formula.source()])


def row_function(calibration: Calibration, width: int) -> Callable[..., Sequence[list[float]] | None]:
    """``_formula`` itself, compiled. Its source holds numbers and names of our own, and no other text."""
    module: dict[str, Any] = {}
    lone_class = calibration.schema.layout.lone_class if width == 1 else 1
    exec(_IMPORTS + _Formula(calibration, width, lone_class).source(), module)
    return module["_formula"]
