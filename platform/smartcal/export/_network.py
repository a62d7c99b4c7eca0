"""Finds the scores among the outputs of a user's ONNX model, and checks them against a calibrator."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import onnx
from onnx import TensorProto, helper

from smartcal.errors import InputError
from smartcal.export._program import takes_lone_score
from smartcal.inputs import Schema, find_classes, listing, natural_key

_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)
# These move or pick values, and leave their kind as it is.
_PASSING = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Gather", "ZipMap")
_ENDINGS = {
    "Softmax": ("a softmax", "probabilities"),
    "Sigmoid": ("a sigmoid", "probabilities"),
    "Normalizer": ("a division by the row's sum", "probabilities"),
    "LogSoftmax": ("a log-softmax", "log_probabilities"),
    "Gemm": ("a linear layer", "logits"),
}


class Source(NamedTuple):
    """A value of the user's graph that holds scores. ``rows`` is its batch size, or that size's name."""

    name: str
    rows: int | str | None
    width: int


def find_scores(model: Any, schema: Schema, outputs: Sequence[str] | None) -> list[Source]:
    """The values that, side by side, are the calibrator's scores."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    makers = {name: node for node in graph.node for name in node.output}
    found = _numeric_outputs(graph, makers)
    if outputs is None:
        outputs = list(found) if len(found) == 1 else list(schema.scores) or [schema.input_kind]
        if not set(outputs) <= set(found):
            raise InputError(
                f"The model has the numeric outputs {listing(list(found))}. Name the one that holds the "
                "scores with columns=."
                if found
                else "The model has no output of floating-point numbers. Export it with its scores."
            )
    if not outputs or not set(outputs) <= set(found):
        raise InputError(
            f"columns= must name outputs of the model that hold floating-point numbers, which are "
            f"{listing(list(found))}; got {listing(outputs)}."
        )
    for fitted in (list(schema.scores), list(schema.columns or ())):
        # As in the library and in SQL, the fitted names count, in whatever order they are given.
        outputs = fitted if sorted(outputs) == sorted(fitted) else outputs
    each = list(schema.scores.values()) if len(schema.scores) == len(outputs) else [schema] * len(outputs)
    sources = []
    for output, own in zip(outputs, each, strict=True):
        name, shape = found[output]
        steps = list(_last_steps(graph, makers, output))
        if not own.scores:
            _check_kind(output, steps, makers, own)
        width = _width(output, shape, own.width)
        if not own.many_labels and not _names_the_classes(steps, own.classes.tolist()) and width == 2:
            _check_order(output, own)
        sources.append(Source(name, shape[0] if shape else None, width))
    _check_width(outputs, sum(source.width for source in sources), schema)
    return sources


def _numeric_outputs(graph: Any, makers: dict[str, Any]) -> dict[str, tuple[str, list[Any] | None]]:
    """For each output that could hold scores, the name and the shape of its tensor."""
    found: dict[str, tuple[str, list[Any] | None]] = {}
    for output in graph.output:
        maker, tensor = makers.get(output.name), output.type.tensor_type
        if maker is not None and maker.op_type == "ZipMap":
            # By default scikit-learn's and LightGBM's converters turn each row into a dict.
            found[output.name] = maker.input[0], [None, len(_labels(maker))]
        elif tensor.elem_type in _FLOATS:
            shape = [size.dim_value or size.dim_param or None for size in tensor.shape.dim]
            found[output.name] = output.name, shape if tensor.HasField("shape") else None
    return found


def _width(output: str, shape: list[Any] | None, expected: int) -> int:
    """The number of scores in a row. Where the graph leaves it open, it is checked when the graph runs."""
    if shape is None or (len(shape) == 2 and not isinstance(shape[1], int)):
        return expected
    sizes = [size for size in shape[1:] if size != 1]
    if not shape or len(sizes) > 1 or not all(isinstance(size, int) for size in sizes):
        raise InputError(
            f"The model's output {output!r} has shape {tuple(shape)}, but scores need the shape (n, K). "
            "Make the model give one row of scores for each prediction."
        )
    return math.prod(sizes)


def _check_width(outputs: Sequence[str], width: int, schema: Schema) -> None:
    # Two columns from a classifier are its classes, and not the "wrong" and "right" of a confidence.
    expected = 1 if schema.confidence else schema.width
    if width != expected and not (width == 1 and takes_lone_score(schema)):
        fitted = "a confidence alone" if schema.confidence else f"the classes {listing(schema.classes)}"
        raise InputError(
            f"The model gives {width} scores for each row in {listing(outputs)}, but the calibrator takes "
            f"{expected}, for {fitted}. Fit it on this model's scores, or name another output with columns=."
        )


def _attributes(node: Any) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _labels(node: Any) -> list[Any]:
    """The classes that a classifier's node names, if any."""
    lists = (values for name, values in _attributes(node).items() if name.startswith("classlabels_"))
    return [v.decode(errors="replace") if isinstance(v, bytes) else v for v in next(lists, [])]


def _last_steps(graph: Any, makers: dict[str, Any], name: str) -> Iterator[Any]:
    """The nodes from an output back to the one that computes its values."""
    ones = {
        tensor.name
        for tensor in graph.initializer
        if math.prod(tensor.dims) == 1
        and tensor.data_location != TensorProto.EXTERNAL
        and onnx.numpy_helper.to_array(tensor).item() == 1
    }
    while (node := makers.get(name)) is not None:
        yield node
        if node.op_type == "Concat":
            name = node.input[-1]
        elif node.op_type in (*_PASSING, "Normalizer") or (node.op_type == "Mul" and node.input[1] in ones):
            name = node.input[0]
        else:
            return


def _ending(node: Any, makers: dict[str, Any]) -> tuple[str, str] | None:
    """What the node is, and the kind of score that it gives, where that is certain."""
    if node.op_type == "Add" and any(x in makers and makers[x].op_type == "MatMul" for x in node.input):
        return _ENDINGS["Gemm"]
    if node.op_type.endswith("Classifier"):
        given = _attributes(node)
        transform = given.get("post_transform", b"NONE")
        # The leaves of a forest hold shares, and need no transform.
        if transform in (b"SOFTMAX", b"LOGISTIC") or min(given.get("class_weights", [-1])) >= 0:
            return "a classifier", "probabilities"
    return _ENDINGS.get(node.op_type)


def _check_kind(output: str, steps: list[Any], makers: dict[str, Any], schema: Schema) -> None:
    if (ending := next(filter(None, (_ending(node, makers) for node in steps)), None)) is None:
        return
    (step, kind), fitted = ending, schema.input_kind
    suits = {
        "probabilities": schema.like_probabilities > 0.9,
        "logits": schema.normalise,
        # Logits and their log-softmax differ by a constant in each row, which no map sees.
        "log_probabilities": fitted == "logits" and not schema.many_labels,
    }
    if fitted not in (kind, "ratings") and not suits[kind]:
        raise InputError(
            f"The model's output {output!r} comes from {step}, so it holds {kind}, but the calibrator was "
            f"fitted on {fitted}. Export the model with {fitted} as its output, or fit again on these scores "
            f'with input_kind="{kind}".'
        )


def _names_the_classes(steps: list[Any], classes: list[Any]) -> bool:
    """Whether the graph confirms the order of the classes. If it contradicts them, that is an error."""
    if not (labels := next(filter(None, map(_labels, steps)), None)):
        return False
    order, positions = find_classes(labels, classes), list(range(len(classes)))
    # One side may have been given the classes' positions in place of their names.
    encoded = None in order and len(labels) == len(classes) and positions in (labels, classes)
    if order != positions and not encoded:
        raise InputError(
            f"The model's classes are {listing(labels)}, but the calibrator's are {listing(classes)}. Fit "
            "it on this model's scores, with the model's classes as classes=."
        )
    return not encoded


def _check_order(output: str, schema: Schema) -> None:
    """A fit on one column puts that column's class last, wherever the model has it."""
    classes = schema.classes.tolist()
    may_be_lone = schema.layout.alone or len(schema.columns or ()) == 1
    if not (may_be_lone and takes_lone_score(schema)) or schema.confidence:
        return
    if classes != sorted(classes, key=natural_key):
        raise InputError(
            f"The model's output {output!r} has two columns, and nothing shows whether {classes[1]!r} is the "
            "first or the second. Fit the calibrator on both, as a DataFrame with the classes as its column "
            "names, in the model's order."
        )
