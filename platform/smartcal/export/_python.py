"""A calibrator as Python source that needs only the standard library."""

import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from smartcal.export._graph import Pieces
from smartcal.export._program import Blueprint, spellings
from smartcal.export._terms import Term, Terms, Value

_BETWEEN = {
    "add": " + ",
    "subtract": " - ",
    "multiply": " * ",
    "divide": " / ",
    "less": " < ",
    "less_equal": " <= ",
    "equal": " == ",
    "logical_and": " and ",
    "logical_or": " or ",
}
_FORMS = {
    "negative": "(-{})",
    "logical_not": "(not {})",
    "absolute": "abs({})",
    "exp": "exp({})",
    "log": "log({})",
    "sqrt": "sqrt({})",
    "floor": "({} // 1.0)",
    "maximum": "max({})",
    "minimum": "min({})",
}
_IMPORTS = "from bisect import bisect_left, bisect_right\nfrom math import exp, inf, log, nan, sqrt\n"

_RULES = {
    "probabilities": "probabilities from 0 to 1 that sum to 1",
    "logits": "logits with no NaN or +inf, and not all -inf",
}
_LABEL_RULES = {"probabilities": "probabilities from 0 to 1", "logits": "logits with no NaN or +inf"}
_BOTH_COLUMNS = {"probabilities": "[1.0 - scores[0], scores[0]]", "logits": "[0.0, scores[0]]"}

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
_ACCEPTS = '''
def accepts(row{segments}):
    """Whether the rule stands by its choice, rather than abstaining."""
    return _outputs(row{passed})[2][0]
'''
_OUTPUTS = """
def _outputs(row{passed}):
    scores = [float(score) for score in row]{widen}
    if len(scores) != {width}:
        raise ValueError(f"A row needs {width} scores; got {{len(scores)}}.")
    outputs = _formula(*scores{codes})
    if outputs is None:
        raise ValueError(f"A row must hold {rule}; got {{list(row)}}.")
    return outputs
"""
_CODES = '''
def _codes(segments):
    """From a dict by name, a list in the order of SEGMENTS, or a lone value. None is a missing value."""
    if segments is None:
        warnings.warn("No segments were given, so the row gets the overall map.", stacklevel=4)
        segments = [None] * len(SEGMENTS)
    elif hasattr(segments, "keys"):
        segments = [segments[name] for name in SEGMENTS]
    elif isinstance(segments, str) or not hasattr(segments, "__len__"):
        segments = [segments]
    if len(segments) != len(SEGMENTS):
        raise ValueError(f"segments needs a value for each of {SEGMENTS}; got {segments}.")
    codes = []
    for value, levels in zip(segments, _LEVELS):
        text = "" if value is None or (isinstance(value, float) and value != value) else str(value).strip()
        codes.append(float(text or nan) if levels is None else levels.get(text, -1))
    return codes
'''


class _Formula:
    """Writes ``_formula``, which takes each input as an argument and gives None for a bad row."""

    def __init__(self, blueprint: Blueprint, width: int) -> None:
        self._terms = Terms(blueprint.trace(width, guarded=False), "Python")
        self._arguments = [f"scores_{column}" for column in range(width)]
        self._arguments += [f"segments_{column}" for column in range(len(blueprint.segments))]
        self._names: dict[Value, str] = {}
        self._tables: dict[Pieces, str] = {}

    def source(self) -> str:
        terms = self._terms
        named = terms.named([terms.acceptable, *terms.results], lambda term: term.op == "piecewise")
        named = [term for term in named if term.op != "input"]
        checks = set(terms.ordered([terms.acceptable]))
        lines = [self._assignment(term) for term in named if term in checks]
        lines += [f"if not {self._text(terms.acceptable)}:", "    return None"]
        lines += [self._assignment(term) for term in named if term not in checks]
        lists = (f"[{', '.join(map(self._text, values))}]" for values in terms.outputs.values())
        lines.append(f"return ({', '.join(lists)},)")
        body = "".join(f"    {line}\n" for line in lines)
        tables = "".join(_tables(name, pieces) for pieces, name in self._tables.items())
        return f"\ndef _formula({', '.join(self._arguments)}):\n{body}\n\n{tables}".rstrip() + "\n"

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
        if op == "where":
            return "({1} if {0} else {2})".format(*operands)
        if op == "piecewise":
            return self._piecewise(value.data, operands[0])
        return (
            f"({_BETWEEN[op].join(operands)})" if op in _BETWEEN else _FORMS[op].format(", ".join(operands))
        )

    def _piecewise(self, pieces: Pieces, x: str) -> str:
        name = self._tables.setdefault(pieces, f"_CURVE_{len(self._tables) + 1}")
        piece = f"bisect_{pieces.side}({name}_EDGES, {x})"
        if pieces.stepped:
            return f"{name}_LEVEL[{piece}]"
        return f"({name}_LEVEL[(i := {piece})] + ({x} - {name}_START[i]) * {name}_SLOPE[i])"


def _tables(name: str, pieces: Pieces) -> str:
    text = ""
    for part in ("edges", "level") if pieces.stepped else ("edges", "level", "start", "slope"):
        numbers = ", ".join(map(repr, getattr(pieces, part).tolist()))
        text += f"{name}_{part.upper()} = [\n{textwrap.indent(textwrap.fill(numbers, 100), '    ')}\n]\n"
    return text


def python_source(blueprint: Blueprint, version: str) -> str:
    """A module with ``predict_proba(row)``. The user's names enter it only as ASCII string literals."""
    width, kind, segments = len(blueprint.names), blueprint.schema.input_kind, blueprint.segments
    widen = f"\n    if len(scores) == 1:\n        scores = {_BOTH_COLUMNS[kind]}"
    blanks = {
        "width": width,
        "rule": (_LABEL_RULES if blueprint.schema.many_labels else _RULES)[kind],
        "widen": widen if blueprint.takes_one_column else "",
        "segments": ", segments=None" if segments else "",
        "passed": ", segments" if segments else "",
        "codes": ", *_codes(segments)" if segments else "",
    }
    constants: dict[str, Any] = {
        "CLASSES": blueprint.names,
        "COLUMNS": blueprint.columns and list(blueprint.columns),
        "INPUT_KIND": kind,
    }
    templates = [_PREDICT_PROBA]
    if blueprint.decision is not None:
        templates += [_PREDICT, _ACCEPTS] if blueprint.decision.abstains else [_PREDICT]
    functions = [template.format(**blanks) for template in (*templates, _OUTPUTS)]
    if segments:
        constants["SEGMENTS"] = [column.name for column in segments]
        constants["_LEVELS"] = [None if column.levels is None else spellings(column) for column in segments]
        functions.append(_CODES)
    head = f'"""A calibrator exported by SmartCal {version}. It needs only the standard library."""\n\n'
    head += "import warnings\n" * bool(segments) + _IMPORTS + "\n"
    head += "".join(f"{name} = {value!a}\n" for name, value in constants.items())
    return "\n".join([head, *functions, _Formula(blueprint, width).source()])


def row_function(blueprint: Blueprint, width: int) -> Callable[..., Sequence[list[float]] | None]:
    """``_formula`` itself, compiled. Its source holds numbers and names of our own, and no other text."""
    module: dict[str, Any] = {}
    exec(_IMPORTS + _Formula(blueprint, width).source(), module)
    return module["_formula"]
