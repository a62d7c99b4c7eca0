"""A calibrator as an ONNX model. Every value in it is an (n, width) tensor of doubles or booleans."""

import json
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from smartcal.calibration import Calibration
from smartcal.export._batching import batched
from smartcal.export._graph import OPERATIONS, Node, Pieces
from smartcal.export._onnx_levels import level_code
from smartcal.export._program import (
    given_segments,
    predicted_column,
    segment_columns,
    takes_lone_score,
    trace,
)
from smartcal.inputs import Schema, SegmentColumn, level_tables
from smartcal.version import VERSION

# Versions from 2022, so that a runtime need not be recent. Only matching text takes one from 2023.
_OPSET, _TEXT_OPSET, _ML_OPSET = 17, 20, 2
# From this version on, every reduction takes its axes as an input.
_AXES_OPSET = 18
_OUTPUT_TYPES = {
    "probabilities": TensorProto.DOUBLE,
    "decision": TensorProto.INT64,
    "accepted": TensorProto.BOOL,
    "sets": TensorProto.BOOL,
}
_REDUCTIONS = {
    "add": "ReduceSum",
    "maximum": "ReduceMax",
    "minimum": "ReduceMin",
    "logical_or": "ReduceMax",
    "logical_and": "ReduceMin",
}


def least_opset(schema: Schema) -> int:
    reads_text = schema.rebuilds or any(column.levels is not None for column in segment_columns(schema))
    return _TEXT_OPSET if reads_text else _OPSET


class _Builder:
    def __init__(self, calibration: Calibration, opset: int, width: int) -> None:
        self._calibration, self._columns = calibration, segment_columns(calibration.schema)
        self._predicted = predicted_column(calibration.schema)
        self._opset, self._width = opset, width if self._predicted is None else calibration.schema.width
        self._inputs: dict[str, Any] = {}
        self._nodes: list[Any] = []
        self._made: dict[Any, str] = {}
        self._constants: dict[Any, Any] = {}
        self._values: dict[Node, str] = {}

    def add(self, operator: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        key = (operator, inputs, name, repr(attributes))
        if key not in self._made:
            self._made[key] = name or f"v{len(self._nodes)}"
            self._nodes.append(helper.make_node(operator, inputs, [self._made[key]], **attributes))
        return self._made[key]

    def _constant(self, values: Any, dtype: Any = None) -> str:
        array = np.array(values, dtype=dtype)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(array, f"c{len(self._constants)}")
        return self._constants[key].name

    def integers(self, values: Any) -> str:
        return self._constant(values, np.int64)

    def _reshape(self, x: str, *shape: int) -> str:
        return self.add("Reshape", x, self.integers([0, *shape]))

    def _spread(self, x: str, *widths: int) -> str:
        """``x`` with a row for each row of scores."""
        shape = self.add("Concat", self.add("Shape", "scores", end=1), self.integers(widths), axis=0)
        return self.add("Expand", x, shape)

    def _rows(self, node: Node) -> str:
        return self._values.get(node) or self._spread(self._constant(node.data), node.width)

    def _declare(self, name: str, kind: int, *widths: int | str, optional: bool = False) -> str:
        declared = helper.make_tensor_type_proto(kind, ["n", *widths])
        declared = helper.make_optional_type_proto(declared) if optional else declared
        self._inputs[name] = helper.make_value_info(name, declared)
        return name

    def _optional(self, name: str, kind: int, default: str) -> str:
        """An (n,) input that the caller may leave out."""

        def branch(operator: str, x: str) -> Any:
            result = helper.make_tensor_value_info(f"{name}_{operator}", kind, ["n"])
            return helper.make_graph(
                [helper.make_node(operator, [x], [result.name])], result.name, [], [result]
            )

        given = self.add("OptionalHasElement", self._declare(name, kind, optional=True))
        read, other = branch("OptionalGetElement", name), branch("Identity", default)
        return self.add("If", given, then_branch=read, else_branch=other)

    def _code(self, column: SegmentColumn, text: str) -> str:
        code = level_code(level_tables(column.levels or ()), self, text)
        return self._reshape(self._spread(code), 1)

    def _scores(self) -> str:
        """Of a predicted class and its confidence, each class's score."""
        if self._predicted is None:
            return self._declare("scores", TensorProto.DOUBLE, self._width)
        given = self._declare("scores", TensorProto.DOUBLE, "columns")
        nothing = self._spread(self._constant("", object))
        code = self._code(self._predicted, self._optional("predicted", TensorProto.STRING, nothing))
        other = self.add("Sub", self._constant(1.0), given)
        both = self.add("Where", self.add("Equal", code, self._constant([0.0, 1.0])), given, other)
        both = self.add("Where", self.add("Less", code, self._constant(0.0)), self._constant(np.nan), both)
        is_lone = self.add("Equal", self.add("Shape", given, start=1), self.integers(1))
        return self.add("Where", is_lone, both, given)

    def _segments(self) -> str:
        found = []
        for column in self._columns:
            name = f"segment_{column.position}"
            found.append(self._reshape(name, 1) if column.levels is None else self._code(column, name))
        return self.add("Concat", *found, axis=1)

    def _draw(self) -> str:
        # Every session of a process may start from one seed, so the scores stir the model's own draws.
        weights = self._constant(np.random.default_rng(0).uniform(1e3, 1e4, self._width))
        scores = self.add("Min", self.add("Abs", self._scores()), self._constant(1e3))
        # One of several scores may be missing.
        scores = self.add("Where", self.add("Equal", scores, scores), scores, self._constant(0.0))
        stirred = self.add("MatMul", scores, weights)
        stirred = self.add("Add", stirred, self.add("RandomUniformLike", stirred))
        own = self.add("Sub", stirred, self.add("Floor", stirred))
        return self._reshape(self._optional("draw", TensorProto.DOUBLE, own), 1)

    def _piecewise(self, pieces: Pieces, x: str) -> str:
        """A binary search, since comparing with every edge would take memory for each row and edge."""
        rounds = pieces.edges.shape[-1].bit_length()

        def entry(table: Any, piece: str, before: int = 0) -> str:
            rows = np.atleast_2d(table)
            padded = np.pad(
                rows, ((0, 0), (before, 2**rounds - rows.shape[1] - before)), constant_values=np.inf
            )
            if not before:  # Only an x of inf goes past the last piece.
                padded[:, rows.shape[1] :] = rows[:, -1:]
            return self.add("Gather", self._constant(padded.ravel()), piece)

        piece = self.integers(2**rounds * np.arange(len(np.atleast_2d(pieces.edges))))
        for step in (2**power for power in reversed(range(rounds))):
            further = self.add("Add", piece, self.integers(step))
            passed = self.add(
                "Less" if pieces.side == "left" else "LessOrEqual", entry(pieces.edges, further, 1), x
            )
            piece = self.add("Where", passed, further, piece)
        level = entry(pieces.level, piece)
        if pieces.stepped:
            return level
        run = self.add("Sub", x, entry(pieces.start, piece))
        return self.add("Add", level, self.add("Mul", run, entry(pieces.slope, piece)))

    def _reduce(self, node: Node, x: str) -> str:
        groups = self._reshape(x, node.width, node.inputs[0].width // node.width)
        if node.boolean:
            groups = self.add("Cast", groups, to=TensorProto.DOUBLE)
        if node.data == "add" or self._opset >= _AXES_OPSET:
            result = self.add(_REDUCTIONS[node.data], groups, self.integers([2]), keepdims=0)
        else:
            result = self.add(_REDUCTIONS[node.data], groups, axes=[2], keepdims=0)
        return self.add("Cast", result, to=TensorProto.BOOL) if node.boolean else result

    def _sorted(self, x: str, width: int) -> tuple[str, str]:
        """The values in rising order, and where each came from."""
        results = (f"{x}_sorted", f"{x}_order")
        if results not in self._made:
            self._made[results] = x
            self._nodes.append(helper.make_node("TopK", [x, self.integers([width])], results, largest=0))
        return results

    def _operand(self, node: Node, user: Node) -> str:
        # ONNX Runtime's optimiser rounds a lone constant to float32: it drops x * (1 - 1e-9) and
        # x + 1e-300 as doing nothing, and folds a factor into a MatMul. It leaves whole columns alone.
        if node.op == "constant" and node.width == 1 and user.op in ("add", "subtract", "multiply", "divide"):
            with np.errstate(over="ignore", under="ignore"):
                if node.data.astype(np.float32)[0] != node.data[0]:
                    return self._rows(node)
        return self._values.get(node) or self._constant(node.data)

    def _value(self, node: Node) -> str:
        if node.op == "input":
            return {"scores": self._scores, "segments": self._segments, "draw": self._draw}[node.data]()
        if node.op == "concat":
            return self.add("Concat", *map(self._rows, node.inputs), axis=1)
        operands = [self._operand(operand, node) for operand in node.inputs]
        x = operands[0]
        match node.op:
            case "take":
                return self.add("Gather", x, self.integers(node.data), axis=1)
            case "reduce":
                return self._reduce(node, x)
            case "matmul":
                groups = self._reshape(x, node.width // len(node.data), node.data.shape[1])
                return self._reshape(self.add("MatMul", groups, self._constant(node.data.T)), node.width)
            case "sort":
                return self._sorted(x, node.width)[0]
            case "by_rank":
                return self.add("ScatterElements", x, self._sorted(operands[1], node.width)[1], x, axis=1)
            case "cumsum":
                return self.add("CumSum", x, self.integers(1))
            case "piecewise":
                return self._piecewise(node.data, x)
        return self.add(OPERATIONS[node.op].onnx, *operands)

    def graph(self) -> Any:
        schema = self._calibration.schema
        lone_class = schema.layout.lone_class if self._width < schema.width else 1
        program = trace(self._calibration, self._width, lone_class=lone_class)
        program = batched(program) if schema.many_labels else program
        self._scores()
        # A program may feed every column that the fit was given, also those that it found no use for.
        for position, (name, banded) in enumerate(given_segments(schema)):
            kind = TensorProto.DOUBLE if banded else TensorProto.STRING
            self._declare(f"segment_{position}", kind, optional=name is None)
        for node in program.nodes:
            if node.op != "constant":
                self._values[node] = self._value(node)
        outputs = []
        for name, node in program.outputs.items():
            flat = name in ("decision", "accepted") and not schema.many_labels
            widths, kind = [] if flat else [node.width], _OUTPUT_TYPES[name]
            self.add("Cast", self._reshape(self._rows(node), *widths), name=name, to=kind)
            outputs.append(helper.make_tensor_value_info(name, kind, ["n", *widths]))
        inputs, constants = list(self._inputs.values()), list(self._constants.values())
        return helper.make_graph(self._nodes, "calibrator", inputs, outputs, constants)


def onnx_model(calibration: Calibration, opset: int | None = None, width: int | None = None) -> Any:
    """The model, for ``width`` score columns. Its metadata names the classes and the columns, as JSON."""
    schema = calibration.schema
    opset = opset or least_opset(schema)
    # A tensor has no column names, so two columns could be in either order.
    only_lone = schema.order_is_unknown and takes_lone_score(schema)
    graph = _Builder(calibration, opset, width or (1 if only_lone else schema.width)).graph()
    opsets = [helper.make_opsetid("", opset)]
    if any(node.domain for node in graph.node):
        opsets.append(helper.make_opsetid("ai.onnx.ml", _ML_OPSET))
    model = helper.make_model_gen_version(
        graph, opset_imports=opsets, producer_name="SmartCal", producer_version=VERSION
    )
    about = {
        "classes": schema.classes.tolist(),
        "columns": schema.columns,
        "input_kind": {name: own.input_kind for name, own in schema.scores.items()} or schema.input_kind,
        "segments": [name for name, _ in given_segments(schema)],
    }
    helper.set_model_props(model, {key: json.dumps(value) for key, value in about.items()})
    onnx.checker.check_model(model)
    return model
