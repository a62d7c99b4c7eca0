"""A program as operations on single numbers, for the targets that have no arrays: SQL and plain Python."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from smartcal.errors import InputError
from smartcal.export._graph import Node, evaluate, needed
from smartcal.export._program import Program

#: A larger program takes more than seconds to write, and gigabytes to compile.
MOST_OPERATIONS = 400_000
# SQLite's functions take at most 127 arguments, and its parser nests about 100 deep.
_MOST_OPERANDS = 50
_MOST_NESTING = 8
_NEUTRAL = {"add": 0.0, "multiply": 1.0, "logical_and": True, "logical_or": False}
_ASSOCIATIVE = (*_NEUTRAL, "maximum", "minimum")


@dataclass(frozen=True, eq=False)
class Term:
    """One value of a row. ``op`` is as in `Node`, but the associative ones take any number of inputs."""

    op: str
    inputs: tuple["Value", ...]
    data: Any = None


Value = Term | float | bool


def _sorting_network(size: int) -> Iterator[tuple[int, int]]:
    """The comparisons of Batcher's odd-even merge sort."""
    run = 1
    while run < size:
        gap = run
        while gap:
            for start in range(gap % run, size - gap, 2 * gap):
                for low in range(start, min(start + gap, size - gap)):
                    if low // (2 * run) == (low + gap) // (2 * run):
                        yield low, low + gap
            gap //= 2
        run *= 2


def in_groups(items: Sequence[Any], join: Callable[[Sequence[Any]], Any]) -> Any:
    """``join`` of all the items, which never gets more at once than a parser takes."""
    while len(items) > _MOST_OPERANDS:
        items = [join(items[at : at + _MOST_OPERANDS]) for at in range(0, len(items), _MOST_OPERANDS)]
    return join(items)


class Terms:
    """The terms of a program, each made once, less those that change nothing."""

    def __init__(self, program: Program, target: str) -> None:
        size = sum(
            node.width
            * (node.data.shape[1] if node.op == "matmul" else 1)
            * node.width ** (node.op == "by_rank")
            for node in program.nodes
            if node.op not in ("constant", "take", "concat")
        )
        if size > MOST_OPERATIONS:
            raise InputError(
                f"This calibrator takes {size:,} operations for each row, over the {MOST_OPERATIONS:,} that "
                f"can be written out as {target}. Export it to .onnx, or fit a smaller one, such as "
                "temperature or link."
            )
        self._made: dict[Any, Term] = {}
        values: dict[Node, list[Value]] = {}
        for node in program.nodes:
            values[node] = self._columns(node, [values[operand] for operand in node.inputs])
        self.acceptable = values[program.acceptable][0]
        self.outputs = {name: values[node] for name, node in program.outputs.items()}

    @property
    def results(self) -> list[Value]:
        return [value for column in self.outputs.values() for value in column]

    def ordered(self, results: Sequence[Value]) -> list[Term]:
        """The terms that these depend on, each after its inputs."""
        return needed(list(self._made.values()), results)

    def named(self, results: Sequence[Value], repeats_its_input: Callable[[Term], bool]) -> list[Term]:
        """Those of `ordered` to compute under a name: the ones used twice, and the ones nested deeply."""
        terms, uses = self.ordered(results), Counter(results)
        for term in terms:
            uses.update(term.inputs * (1 + repeats_its_input(term)))
        nesting: dict[Value, int] = {}
        for term in terms:
            depth = 1 + max((nesting.get(operand, 0) for operand in term.inputs), default=0)
            if uses[term] == 1 and depth < _MOST_NESTING:
                nesting[term] = depth
        return [term for term in terms if term not in nesting]

    def term(self, op: str, inputs: Sequence[Value], data: Any = None) -> Value:
        key = (op, tuple(inputs), data)
        if key not in self._made:
            self._made[key] = Term(*key)
        return self._made[key]

    def _apply(self, op: str, inputs: Sequence[Value]) -> Value:
        if op == "where":
            condition, chosen, other = inputs
            return self.term(op, inputs) if isinstance(condition, Term) else chosen if condition else other
        if not any(isinstance(value, Term) for value in inputs):
            if op in _ASSOCIATIVE:
                return np.asarray(reduce(lambda a, b: evaluate(op, a, b), inputs)).item()
            return evaluate(op, *inputs).item()
        if op == "multiply" and 0.0 in inputs:
            return 0.0
        if op in _NEUTRAL:
            inputs = [value for value in inputs if value != _NEUTRAL[op]]
        elif (op, inputs[-1]) in (("subtract", 0.0), ("divide", 1.0)):
            return inputs[0]
        return inputs[0] if op in _ASSOCIATIVE and len(inputs) == 1 else self.term(op, inputs)

    def _fold(self, op: str, inputs: Sequence[Value]) -> Value:
        return in_groups(inputs, lambda group: self._apply(op, group))

    def _dot(self, weights: list[float], values: list[Value]) -> Value:
        return self._fold(
            "add", [self._apply("multiply", pair) for pair in zip(weights, values, strict=True)]
        )

    def input(self, name: str, column: int) -> Value:
        return self.term("input", (), (name, column))

    def _sorted(self, values: list[Value]) -> list[Value]:
        for low, high in _sorting_network(len(values)):
            pair = values[low], values[high]
            values[low], values[high] = self._apply("minimum", pair), self._apply("maximum", pair)
        return values

    def _at_rank(self, key: Value, ascending: list[Value], rising: list[Value]) -> Value:
        reached = (self._apply("less_equal", [other, key]) for other in ascending)
        choices = zip(reached, rising, strict=True)
        return self._fold("maximum", [self._apply("where", [*choice, rising[0]]) for choice in choices])

    def _columns(self, node: Node, operands: list[list[Value]]) -> list[Value]:
        values = list(operands[0]) if operands else []
        match node.op:
            case "input":
                return [self.input(node.data, column) for column in range(node.width)]
            case "constant":
                return node.data.tolist()
            case "take":
                return [values[position] for position in node.data]
            case "concat":
                return [value for operand in operands for value in operand]
            case "reduce":
                return [self._fold(node.data, group) for group in _groups(values, len(values) // node.width)]
            case "matmul":
                rows = node.data.tolist()
                return [self._dot(row, group) for group in _groups(values, len(rows[0])) for row in rows]
            case "sort":
                return self._sorted(values)
            case "by_rank":
                ascending = self._sorted(list(operands[1]))
                return [self._at_rank(key, ascending, values) for key in operands[1]]
            case "cumsum":
                # Doubling the reach takes log K rounds, and each round is a step of a SQL query.
                for reach in (2**power for power in range((len(values) - 1).bit_length())):
                    pairs = zip(values, values[reach:], strict=False)
                    values[reach:] = [self._apply("add", pair) for pair in pairs]
                return values
            case "piecewise":
                return [
                    self.term("piecewise", [x], node.data) if isinstance(x, Term) else float(node.data(x))
                    for x in values
                ]
        spread = [operand * node.width if len(operand) == 1 else operand for operand in operands]
        return [self._apply(node.op, inputs) for inputs in zip(*spread, strict=True)]


def _groups(values: list[Value], size: int) -> list[list[Value]]:
    return [values[start : start + size] for start in range(0, len(values), size)]
