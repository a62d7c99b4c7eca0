"""A calibrator as an ONNX model. Every value in it is an (n, width) tensor of doubles or booleans."""

import json
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from smartcal.export._graph import Node, Pieces
from smartcal.export._program import Blueprint, spellings

# Versions from 2022, so that a runtime need not be recent.
_OPSET, _ML_OPSET, _IR_VERSION = 17, 2, 8
_OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Max",
    "minimum": "Min",
    "negative": "Neg",
    "absolute": "Abs",
    "exp": "Exp",
    "log": "Log",
    "sqrt": "Sqrt",
    "floor": "Floor",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "equal": "Equal",
    "logical_and": "And",
    "logical_or": "Or",
    "logical_not": "Not",
    "where": "Where",
}
_REDUCTIONS = {
    "maximum": "ReduceMax",
    "minimum": "ReduceMin",
    "logical_or": "ReduceMax",
    "logical_and": "ReduceMin",
}


class _Builder:
    def __init__(self, blueprint: Blueprint) -> None:
        self._blueprint = blueprint
        self._nodes: list[Any] = []
        self._made: dict[Any, str] = {}
        self._constants: dict[Any, Any] = {}
        self._values: dict[Node, str] = {}

    def _add(self, operator: str, *inputs: str, name: str = "", **attributes: Any) -> str:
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

    def _integers(self, values: Any) -> str:
        return self._constant(values, np.int64)

    def _reshape(self, x: str, *shape: int) -> str:
        return self._add("Reshape", x, self._integers([0, *shape]))

    def _rows(self, node: Node) -> str:
        """The node's value with a row for each row of scores, which a constant lacks."""
        if node.op != "constant":
            return self._values[node]
        shape = self._add("Concat", self._add("Shape", "scores", end=1), self._integers([node.width]), axis=0)
        return self._add("Expand", self._constant(node.data), shape)

    def _segments(self) -> str:
        columns = []
        for position, column in enumerate(self._blueprint.segments):
            value = f"segment_{position}"
            if column.levels is not None:
                codes = spellings(column) or {"": -1}
                table: dict[str, Any] = {"keys_strings": list(codes), "values_int64s": list(codes.values())}
                value = self._add("LabelEncoder", value, domain="ai.onnx.ml", default_int64=-1, **table)
                value = self._add("Cast", value, to=TensorProto.DOUBLE)
            columns.append(self._reshape(value, 1))
        return self._add("Concat", *columns, axis=1)

    def _piecewise(self, pieces: Pieces, x: str) -> str:
        """A binary search, since comparing with every edge would take memory for each row and edge."""
        rounds = len(pieces.edges).bit_length()
        edges = np.pad(pieces.edges, (0, 2**rounds - len(pieces.edges)), constant_values=np.inf)
        piece = self._integers(0)
        for step in (2**power for power in reversed(range(rounds))):
            further = self._add("Add", piece, self._integers(step))
            edge = self._add("Gather", self._constant(np.roll(edges, 1)), further)
            passed = self._add("Less" if pieces.side == "left" else "LessOrEqual", edge, x)
            piece = self._add("Where", passed, further, piece)
        level = self._add("Gather", self._constant(pieces.level), piece)
        if pieces.stepped:
            return level
        start, slope = (self._add("Gather", self._constant(t), piece) for t in (pieces.start, pieces.slope))
        return self._add("Add", level, self._add("Mul", self._add("Sub", x, start), slope))

    def _reduce(self, node: Node, x: str) -> str:
        groups = self._reshape(x, node.width, node.inputs[0].width // node.width)
        if node.data == "add":
            return self._add("ReduceSum", groups, self._integers([2]), keepdims=0)
        if node.boolean:
            groups = self._add("Cast", groups, to=TensorProto.DOUBLE)
        result = self._add(_REDUCTIONS[node.data], groups, axes=[2], keepdims=0)
        return self._add("Cast", result, to=TensorProto.BOOL) if node.boolean else result

    def _operand(self, node: Node, user: Node) -> str:
        # ONNX Runtime's optimiser rounds a lone constant to float32: it drops x * (1 - 1e-9) and
        # x + 1e-300 as doing nothing, and folds a factor into a MatMul. It leaves whole columns alone.
        if node.op == "constant" and node.width == 1 and user.op in ("add", "subtract", "multiply", "divide"):
            with np.errstate(over="ignore", under="ignore"):
                if node.data.astype(np.float32)[0] != node.data[0]:
                    return self._rows(node)
        return self._constant(node.data) if node.op == "constant" else self._values[node]

    def _value(self, node: Node) -> str:
        if node.op == "input":
            return "scores" if node.data == "scores" else self._segments()
        if node.op == "concat":
            return self._add("Concat", *map(self._rows, node.inputs), axis=1)
        operands = [self._operand(operand, node) for operand in node.inputs]
        x = operands[0]
        match node.op:
            case "take":
                return self._add("Gather", x, self._integers(node.data), axis=1)
            case "reduce":
                return self._reduce(node, x)
            case "matmul":
                groups = self._reshape(x, node.width // len(node.data), node.data.shape[1])
                return self._reshape(self._add("MatMul", groups, self._constant(node.data.T)), node.width)
            case "sort":
                name, inputs = f"v{len(self._nodes)}", [x, self._integers([node.width])]
                self._nodes.append(helper.make_node("TopK", inputs, [name, f"{name}_order"], largest=0))
                return name
            case "cumsum":
                return self._add("CumSum", x, self._integers(1))
            case "piecewise":
                return self._piecewise(node.data, x)
        return self._add(_OPERATORS[node.op], *operands)

    def graph(self) -> Any:
        blueprint, width, declare = self._blueprint, len(self._blueprint.names), helper.make_tensor_value_info
        program = blueprint.trace(width)
        for node in program.nodes:
            if node.op != "constant":
                self._values[node] = self._value(node)
        inputs = [declare("scores", TensorProto.DOUBLE, ["n", width])]
        for position, column in enumerate(blueprint.segments):
            kind = TensorProto.DOUBLE if column.levels is None else TensorProto.STRING
            inputs.append(declare(f"segment_{position}", kind, ["n"]))
        self._add("Identity", self._rows(program.outputs["probabilities"]), name="probabilities")
        outputs = [declare("probabilities", TensorProto.DOUBLE, ["n", width])]
        for name, kind in (("decision", TensorProto.INT64), ("accepted", TensorProto.BOOL)):
            if name in program.outputs:
                self._add("Cast", self._reshape(self._rows(program.outputs[name])), name=name, to=kind)
                outputs.append(declare(name, kind, ["n"]))
        return helper.make_graph(self._nodes, "calibrator", inputs, outputs, list(self._constants.values()))


def onnx_model(blueprint: Blueprint, version: str) -> bytes:
    """The model's file. Its metadata holds the names of the classes and the columns, as JSON."""
    graph = _Builder(blueprint).graph()
    opsets = [helper.make_opsetid("", _OPSET)]
    if any(node.domain for node in graph.node):
        opsets.append(helper.make_opsetid("ai.onnx.ml", _ML_OPSET))
    model = helper.make_model(
        graph,
        opset_imports=opsets,
        ir_version=_IR_VERSION,
        producer_name="SmartCal",
        producer_version=version,
    )
    about = {
        "classes": blueprint.names,
        "columns": blueprint.columns,
        "input_kind": blueprint.schema.input_kind,
        "segments": [column.name for column in blueprint.segments],
    }
    helper.set_model_props(model, {key: json.dumps(value) for key, value in about.items()})
    onnx.checker.check_model(model)
    return model.SerializeToString()
