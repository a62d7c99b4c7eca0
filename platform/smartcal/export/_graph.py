"""The few operations that every formula comes down to, and that every export target implements."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from smartcal.inputs import Array


class Spelling(NamedTuple):
    """An operation in each target. A form with no braces stands between any number of operands."""

    python: str
    sql: str
    onnx: str


#: Operations on each value by itself, named as in NumPy. An operand of width 1 serves every column.
OPERATIONS = {
    "add": Spelling("+", "+", "Add"),
    "subtract": Spelling("-", "-", "Sub"),
    "multiply": Spelling("*", "*", "Mul"),
    "divide": Spelling("/", "/", "Div"),
    "maximum": Spelling("max({all})", "{dialect.greatest}({all})", "Max"),
    "minimum": Spelling("min({all})", "{dialect.least}({all})", "Min"),
    "negative": Spelling("(-{})", "(- {})", "Neg"),
    "absolute": Spelling("abs({})", "ABS({})", "Abs"),
    "exp": Spelling("exp({})", "EXP({})", "Exp"),
    "log": Spelling("log({})", "LN({})", "Log"),
    "sqrt": Spelling("sqrt({})", "SQRT({})", "Sqrt"),
    "floor": Spelling("({} // 1.0)", "FLOOR({})", "Floor"),
    "less": Spelling("<", "<", "Less"),
    "less_equal": Spelling("<=", "<=", "LessOrEqual"),
    "equal": Spelling("==", "=", "Equal"),
    "logical_and": Spelling("and", "AND", "And"),
    "logical_or": Spelling("or", "OR", "Or"),
    "logical_not": Spelling("(not {})", "(NOT {})", "Not"),
    "where": Spelling("({1} if {0} else {2})", "CASE WHEN {} THEN {} ELSE {} END", "Where"),
}
COMPARISONS = ("less", "less_equal", "equal")
LOGIC = ("logical_and", "logical_or", "logical_not")


def spelt(form: str, operands: Sequence[str], **blanks: Any) -> str:
    """A form of a `Spelling` with its operands."""
    if "{" in form:
        return form.format(*operands, all=", ".join(operands), **blanks)
    return "(" + f" {form} ".join(operands) + ")"


@dataclass(frozen=True, eq=False)
class Node:
    """``width`` float64 numbers, or booleans, for each row.

    Beside the `OPERATIONS`, ``op`` is one of these. A group is a run of neighbouring columns.

    ========= ================================= =====================================================
    op        data                              Result
    ========= ================================= =====================================================
    input     Its name                          What the user gives
    constant  (width,) values                   The same for every row
    take      (width,) positions                Those columns of the input
    concat                                      The inputs side by side
    reduce    ``add``, ``maximum`` or the like  One value from each of ``width`` equal groups
    matmul    An (outputs, inputs) matrix       The matrix times each group
    sort                                        The columns in rising order
    cumsum                                      The running total
    by_rank                                     The first input's column at the rank of each of the
                                                second's
    piecewise `Pieces`                          That function of each value
    ========= ================================= =====================================================
    """

    op: str
    inputs: tuple["Node", ...]
    width: int
    data: Any = None
    boolean: bool = False


@dataclass(frozen=True, eq=False)
class Pieces:
    """``level[i] + (x - start[i]) * slope[i]``, where i is ``np.searchsorted(edges, x, side)``.

    The arrays of `stacked` pieces have a row for each column of x.
    """

    edges: Array
    side: Literal["left", "right"]
    level: Array
    start: Array
    slope: Array

    @classmethod
    def steps(cls, edges: Array, side: Literal["left", "right"], level: Array) -> Self:
        changes = level[1:] != level[:-1]
        level = level[np.append(True, changes)].astype(np.float64)
        return cls(edges[changes].astype(np.float64), side, level, np.zeros_like(level), np.zeros_like(level))

    @classmethod
    def lines(cls, x: Array, y: Array) -> Self:
        """The function that ``np.interp`` computes."""
        run = np.diff(x)
        with np.errstate(over="ignore"):
            slope = np.nan_to_num(np.divide(np.diff(y), run, out=np.zeros(len(run)), where=run > 0))
        return cls(x, "right", np.append(y[0], y), np.append(x[0], x), np.pad(slope, 1))

    @classmethod
    def stacked(cls, each: Sequence["Pieces"]) -> Self:
        most = max(len(pieces.edges) for pieces in each)

        def padded(name: str, **how: Any) -> Array:
            return np.stack([np.pad(getattr(p, name), (0, most - len(p.edges)), **how) for p in each])

        tables = (padded(name, mode="edge") for name in ("level", "start", "slope"))
        return cls(padded("edges", constant_values=np.inf), each[0].side, *tables)

    @property
    def stepped(self) -> bool:
        return not self.slope.any()

    @property
    def tables(self) -> dict[str, Array]:
        """The arrays that it takes to compute the function."""
        return {
            name: getattr(self, name)
            for name in ("edges", "level", "start", "slope")[: 2 if self.stepped else 4]
        }

    def __call__(self, x: Any) -> Any:
        piece = np.searchsorted(self.edges, x, self.side)
        return self.level[piece] + (x - self.start[piece]) * self.slope[piece]


def needed(steps: list[Any], results: Iterable[object]) -> list[Any]:
    """The ``steps``, each of which follows its inputs, that the ``results`` depend on."""
    wanted = set(results)
    for step in reversed(steps):
        if step in wanted:
            wanted.update(step.inputs)
    return [step for step in steps if step in wanted]


def evaluate(op: str, *operands: Any) -> Any:
    """An operation on each value by itself, for operands that are known already."""
    with np.errstate(all="ignore"):
        return getattr(np, op)(*operands)


class Graph:
    """The nodes of a formula, each made once. Every column of every node has a number: its cell."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._starts = [0]
        self._first_cell: dict[Node, int] = {}
        self._made: dict[Any, Node] = {}

    def add(
        self, op: str, inputs: Iterable[Node], width: int, data: Any = None, boolean: bool = False
    ) -> Node:
        inputs = tuple(inputs)
        content = data.tobytes() if isinstance(data, np.ndarray) else data
        if isinstance(data, Pieces):
            content = (data.side, *(table.tobytes() for table in data.tables.values()))
        key = (op, inputs, width, boolean, content)
        if key not in self._made:
            node = self._made[key] = Node(op, inputs, width, data, boolean)
            self.nodes.append(node)
            self._first_cell[node] = self._starts[-1]
            self._starts.append(self._starts[-1] + width)
        return self._made[key]

    def constant(self, values: Any) -> Node:
        flat = np.ravel(values)
        boolean = flat.dtype == bool
        return self.add("constant", (), flat.size, flat.astype(bool if boolean else np.float64), boolean)

    def cells(self, node: Node) -> Array:
        return self._first_cell[node] + np.arange(node.width)

    def gather(self, cells: Array) -> Node:
        """A node whose columns are these cells."""
        listed = cells.ravel().tolist()
        first = self.nodes[bisect_right(self._starts, listed[0]) - 1]
        if listed == list(range(self._first_cell[first], self._first_cell[first] + first.width)):
            return first
        owner = [bisect_right(self._starts, cell) - 1 for cell in listed]
        used, which = np.unique(owner, return_inverse=True)
        parts = [self.nodes[number] for number in used]
        if len({part.boolean for part in parts}) > 1:
            raise TypeError("an array mixes booleans with numbers")
        offsets = np.cumsum([0, *(part.width for part in parts)])
        positions = offsets[which] + listed - np.array([self._first_cell[part] for part in parts])[which]
        if all(part.op == "constant" for part in parts):
            return self.constant(np.concatenate([part.data for part in parts])[positions])
        boolean = parts[0].boolean
        whole = parts[0] if len(parts) == 1 else self.add("concat", parts, int(offsets[-1]), None, boolean)
        if np.array_equal(positions, np.arange(whole.width)):
            return whole
        return self.add("take", [whole], len(positions), positions, boolean)

    def elementwise(self, op: str, operands: list[Node]) -> Node:
        if all(operand.op == "constant" for operand in operands):
            return self.constant(evaluate(op, *(operand.data for operand in operands)))
        width = max(operand.width for operand in operands)
        return self.add(op, operands, width, None, op in COMPARISONS + LOGIC)

    def piecewise(self, x: Node, pieces: Pieces) -> Node:
        if x.op == "constant":
            return self.constant(pieces(x.data))
        if x.op == "piecewise" and x.data.stepped:
            # A table that is read at the result of a search is one step function.
            x, pieces = x.inputs[0], Pieces.steps(x.data.edges, x.data.side, pieces(x.data.level))
        if not len(pieces.edges):
            return self.constant(np.full(x.width, pieces.level[0]))
        return self.add("piecewise", [x], x.width, pieces)
