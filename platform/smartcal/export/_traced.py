"""A stand-in for an array, which records in a `Graph` what NumPy is asked to do with it."""

from collections.abc import Callable, Iterator
from functools import partial, partialmethod
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from smartcal.export._graph import LOGIC, OPERATIONS, Graph, Node, Pieces
from smartcal.inputs import Array

# exp overflows a little above this, which is an error in Python and in most databases.
_LARGEST_EXPONENT = 700.0


class Traced(NDArrayOperatorsMixin):
    """The values that a formula computes from one row.

    ``cells`` is a real array, which holds the graph's number for each value. Slices, transposes and
    assignments act on it, so views share their changes exactly as NumPy's do. Whatever no export can
    follow raises `TypeError`.
    """

    def __init__(self, graph: Graph, cells: Array) -> None:
        self.graph, self.cells = graph, np.asarray(cells)
        self.shape, self.ndim, self.size = self.cells.shape, self.cells.ndim, self.cells.size

    @classmethod
    def of(cls, graph: Graph, node: Node, shape: tuple[int, ...]) -> "Traced":
        cells = graph.cells(node)
        return cls(graph, np.full(shape, cells[0]) if node.width == 1 else cells.reshape(shape))

    def lift(self, value: Any) -> "Traced":
        """``value`` in this graph, if it is a number or an ordinary array."""
        if isinstance(value, Traced):
            return value
        return Traced.of(self.graph, self.graph.constant(value), np.shape(value))

    def node(self) -> Node:
        return self.graph.gather(self.cells)

    def numbers(self) -> Node:
        node = self.node()
        return _elementwise("where", self, 1.0, 0.0).node() if node.boolean else node

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("it turns the scores into an ordinary array, or uses them as an index")

    def __bool__(self) -> NoReturn:
        raise TypeError("it branches on the scores' values")

    def __len__(self) -> int:
        return len(self.cells)

    def __iter__(self) -> Iterator["Traced"]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, index: Any) -> "Traced":
        return Traced(self.graph, self.cells[index])

    def __setitem__(self, index: Any, value: Any) -> None:
        self.cells[index] = self.lift(value).cells

    @property
    def T(self) -> "Traced":
        return Traced(self.graph, self.cells.T)

    def reshape(self, *shape: Any) -> "Traced":
        return Traced(self.graph, self.cells.reshape(*shape))

    def copy(self) -> "Traced":
        return Traced(self.graph, self.cells.copy())

    def astype(self, dtype: Any, order: str = "K", copy: bool = True) -> "Traced":
        if np.dtype(dtype) == np.float64 and not self.node().boolean:
            return self.copy() if copy else self
        if np.dtype(dtype).kind in "fi" and self.node().boolean:
            return Traced.of(self.graph, self.numbers(), self.shape)
        raise TypeError(f"it converts to {np.dtype(dtype)}")

    def _call(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        return function(self, *arguments, **options)

    sum = partialmethod(_call, np.sum)
    mean = partialmethod(_call, np.mean)
    max = partialmethod(_call, np.max)
    min = partialmethod(_call, np.min)
    all = partialmethod(_call, np.all)
    any = partialmethod(_call, np.any)
    argmax = partialmethod(_call, np.argmax)
    argmin = partialmethod(_call, np.argmin)
    cumsum = partialmethod(_call, np.cumsum)
    clip = partialmethod(_call, np.clip)

    def __array_ufunc__(
        self, ufunc: Any, method: str, *operands: Any, out: Any = None, **options: Any
    ) -> Any:
        options.pop("order", None)
        if method == "outer":
            method, operands = "__call__", (operands[0][..., None], operands[1])
        if method != "__call__" or options or ufunc.__name__ not in _UFUNCS:
            raise TypeError(f"it uses {ufunc.__name__} in a way that exports lack")
        return _stored(_UFUNCS[ufunc.__name__](*operands), out and out[0])

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function not in _FUNCTIONS:
            raise TypeError(f"it uses np.{function.__name__}, which exports lack")
        options = dict(options)
        out = options.pop("out", None)
        return _stored(_FUNCTIONS[function](*arguments, **options), out)


def _stored(result: Traced, out: Any) -> Traced:
    if out is None:
        return result
    out[...] = result
    return out


def _lifted(values: Any) -> list[Traced]:
    first = next(value for value in values if isinstance(value, Traced))
    return [first.lift(value) for value in values]


def _elementwise(op: str, *values: Any) -> Traced:
    operands = _lifted(values)
    graph, shape = operands[0].graph, np.broadcast_shapes(*(operand.shape for operand in operands))
    if 0 in shape:
        return Traced(graph, np.zeros(shape, dtype=np.intp))
    nodes = []
    for position, operand in enumerate(operands):
        whole = operand if operand.size == 1 else Traced(graph, np.broadcast_to(operand.cells, shape))
        is_condition = op in LOGIC or (op == "where" and position == 0)
        if is_condition and not whole.node().boolean:
            whole = whole != 0.0
        nodes.append(whole.node() if is_condition else whole.numbers())
    return Traced.of(graph, graph.elementwise(op, nodes), shape)


def _where(condition: Any, chosen: Any, other: Any) -> Traced:
    condition, chosen, other = _lifted([condition, chosen, other])
    if chosen.node().boolean and other.node().boolean:
        return (condition & chosen) | (~condition & other)
    return _elementwise("where", condition, chosen, other)


def _last(x: Traced, axis: int) -> Traced:
    return Traced(x.graph, np.moveaxis(x.cells, axis, -1))


def _reduce(op: str, x: Traced, axis: int, keepdims: bool = False) -> Traced:
    groups, graph = _last(x, axis), x.graph
    node, shape = groups.node() if op in LOGIC else groups.numbers(), groups.shape[:-1]
    if node.op == "constant":
        node = graph.constant(getattr(np, op).reduce(node.data.reshape(groups.shape), axis=-1))
    elif groups.shape[-1] > 1:
        node = graph.add("reduce", [node], node.width // groups.shape[-1], op, op in LOGIC)
    result = Traced.of(graph, node, shape)
    return Traced(graph, np.expand_dims(result.cells, axis)) if keepdims else result


def _first_position_of(op: str, x: Traced, axis: int) -> Traced:
    groups = _last(x, axis)
    count = groups.shape[-1]
    is_best = groups == _reduce(op, groups, -1, keepdims=True)
    return _reduce("minimum", _where(is_best, np.arange(count), count), -1)


def _along(op: str, x: Traced, axis: int = -1) -> Traced:
    result = x.copy()
    groups = _last(result, axis)
    for position in np.ndindex(groups.shape[:-1]):
        node = groups[position].numbers()
        if node.op == "constant":
            node = x.graph.constant(getattr(np, op)(node.data))
        elif node.width > 1:
            node = x.graph.add(op, [node], node.width)
        groups[position] = Traced.of(x.graph, node, (node.width,))
    return result


def by_rank(rising: Any, keys: Any) -> Any:
    """One row of values that rise with the sorted ``keys``, in the order of the keys themselves."""
    node = keys.graph.add("by_rank", [rising.node(), keys.node()], keys.size)
    return Traced.of(keys.graph, node, keys.shape)


def _matmul(left: Any, right: Any) -> Traced:
    if not isinstance(right, Traced) and right.ndim <= 2 and left.ndim <= 2:
        return _matmul(right.T, left.T).T
    if isinstance(left, Traced) or left.ndim > 2 or right.ndim != 2 or right.node().op == "constant":
        return _reduce("add", left[..., None] * right[..., None, :, :], -2)
    matrix, columns = np.atleast_2d(left).astype(np.float64), right.shape[1]
    node = right.graph.add("matmul", [right.T.numbers()], columns * len(matrix), matrix)
    product = Traced.of(right.graph, node, (columns, len(matrix))).T
    return product[0] if left.ndim == 1 else product


def _einsum(subscripts: str, left: Any, right: Any) -> Traced:
    first, second, result = subscripts.replace("->", ",").split(",")
    summed = [axis for axis, letter in enumerate(first) if letter not in result]
    if first != second or len(summed) != 1 or first.replace(first[summed[0]], "") != result:
        raise TypeError(f"it uses np.einsum({subscripts!r}), which exports lack")
    return _reduce("add", left * right, summed[0])


def _piecewise(x: Traced, pieces: Pieces) -> Traced:
    return Traced.of(x.graph, x.graph.piecewise(x.numbers(), pieces), x.shape)


def _searchsorted(edges: Any, x: Traced, side: Any = "left") -> Traced:
    return _piecewise(x, Pieces.steps(np.asarray(edges), side, np.arange(len(edges) + 1)))


def _take_along_axis(table: Any, index: Traced, axis: int) -> Traced:
    if isinstance(table, Traced) or axis != -1 or index.size != index.shape[-1]:
        raise TypeError("it indexes in a way that exports lack; use look_up")
    if table.ndim == 2:
        return _join(np.stack, [_take_along_axis(row, index[0], -1) for row in table])
    return _piecewise(index, Pieces.steps(np.arange(len(table) - 1) + 0.5, "left", table))


def _join(function: Callable[..., Array], arrays: Any, *arguments: Any, **options: Any) -> Traced:
    parts = _lifted(arrays)
    return Traced(parts[0].graph, function([part.cells for part in parts], *arguments, **options))


def _filled(value: float, like: Traced, order: str = "K", shape: Any = None) -> Traced:
    return Traced.of(like.graph, like.graph.constant(value), like.shape if shape is None else shape)


def _copyto(target: Traced, source: Any, where: Any = None) -> None:
    target[...] = source if where is None else _where(where, source, target)


def _power(x: Any, exponent: Any) -> Traced:
    if not np.isscalar(exponent) or (exponent not in (2, 3) and exponent >= 0):  # type: ignore[operator]
        raise TypeError("it raises to a power other than 2, 3 or a negative number")
    return x * x if exponent == 2 else x * x * x if exponent == 3 else np.exp(np.log(x) * exponent)


def _arcsinh(x: Any) -> Traced:
    size = np.log(np.abs(x) + np.sqrt(x * x + 1.0))
    return _where(x < 0.0, -size, size)


_UFUNCS: dict[str, Callable[..., Any]] = {
    **{op: partial(_elementwise, op) for op in OPERATIONS},
    "bitwise_and": partial(_elementwise, "logical_and"),
    "bitwise_or": partial(_elementwise, "logical_or"),
    "invert": partial(_elementwise, "logical_not"),
    "greater": lambda a, b: _elementwise("less", b, a),
    "greater_equal": lambda a, b: _elementwise("less_equal", b, a),
    "not_equal": lambda a, b: ~_elementwise("equal", a, b),
    "log1p": lambda x: np.log(1.0 + x),
    "square": lambda x: x * x,
    "expit": lambda x: 1.0 / (1.0 + np.exp(np.minimum(-x, _LARGEST_EXPONENT))),
    "logit": lambda x: np.log(x / (1.0 - x)),
    "power": _power,
    "arcsinh": _arcsinh,
    "matmul": _matmul,
}
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.sum: partial(_reduce, "add"),
    np.max: partial(_reduce, "maximum"),
    np.min: partial(_reduce, "minimum"),
    np.all: partial(_reduce, "logical_and"),
    np.any: partial(_reduce, "logical_or"),
    np.mean: lambda x, axis, keepdims=False: _reduce("add", x, axis, keepdims) / x.shape[axis],
    np.argmax: partial(_first_position_of, "maximum"),
    np.argmin: partial(_first_position_of, "minimum"),
    np.sort: partial(_along, "sort"),
    np.cumsum: partial(_along, "cumsum"),
    np.where: _where,
    np.clip: lambda x, low, high: np.minimum(np.maximum(x, low), high),
    np.copyto: _copyto,
    np.einsum: _einsum,
    np.searchsorted: _searchsorted,
    np.interp: lambda x, knots, values: _piecewise(x, Pieces.lines(np.asarray(knots), np.asarray(values))),
    np.take_along_axis: _take_along_axis,
    np.empty_like: partial(_filled, 0.0),
    np.zeros_like: partial(_filled, 0.0),
    np.ones_like: partial(_filled, 1.0),
    **{join: partial(_join, join) for join in (np.stack, np.concatenate, np.column_stack, np.vstack)},
}
