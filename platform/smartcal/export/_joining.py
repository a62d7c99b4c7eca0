"""Joins a calibrator to the end of a user's ONNX model, as one graph."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, external_data_helper, helper, inliner, version_converter

from smartcal.calibration import Calibration
from smartcal.errors import InputError
from smartcal.export._network import Source, find_scores
from smartcal.export._onnx import least_opset, onnx_model
from smartcal.inputs import listing
from smartcal.serialisation import PathLike, atomic_write

# The prefix of the calibrator's inner values, which also marks a model that has been joined already.
_OURS = "smartcal/"
# The calibrator needs no newer form of file than this, and a newer one would shut out older runtimes.
_NEWEST_NEEDED_IR = 9


def write_joined(
    calibration: Calibration, path: PathLike, after: PathLike, outputs: Sequence[str] | None
) -> None:
    """Write the model in the file ``after``, followed by the calibrator."""
    source, target = Path(after), Path(path)
    model = _read(source)
    if model.producer_name == "SmartCal" or any(name.startswith(_OURS) for name in _names(model.graph)):
        raise InputError(f"{source} holds a calibrator already. Give after= the uncalibrated model.")
    scores = find_scores(model, calibration.schema, outputs)
    model = _with_opset(model, least_opset(calibration.schema), source)
    ours = onnx_model(calibration, _opsets(model)[""], sum(score.width for score in scores))
    _append(model, ours, scores)
    _write(model, target, source)


def _read(source: Path) -> Any:
    """The model, without any weights that it keeps in other files."""
    try:
        model = onnx.load(source, format="protobuf", load_external_data=False)
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}.") from error
    except DecodeError as error:
        raise InputError(f"{source} is not an ONNX model. Convert the model to ONNX first.") from error
    if not model.graph.output:
        raise InputError(f"{source} is not an ONNX model: it has no outputs.")
    return model


def _opsets(*models: Any) -> dict[str, int]:
    """The newest version of each domain. Converters may list one twice, or the standard one by its name."""
    listed = sorted((entry.version, entry.domain) for model in models for entry in model.opset_import)
    return {"" if domain == "ai.onnx" else domain: version for version, domain in listed}


def _set_opsets(model: Any, opsets: Mapping[str, int]) -> None:
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(*entry) for entry in opsets.items())


def _with_opset(model: Any, least: int, source: Path) -> Any:
    """A graph has one opset. A newer model keeps its own, and the calibrator is written for that."""
    _set_opsets(model, opsets := {"": least} | _opsets(model))
    if opsets[""] >= least:
        return model
    try:
        return version_converter.convert_version(inliner.inline_local_functions(model), least)
    except (RuntimeError, version_converter.ConvertError) as error:
        raise InputError(
            f"{source} has opset {opsets['']}, which ONNX cannot convert to the {least} that the calibrator "
            f"needs. Export the model with opset {least} or later. ONNX says: {error}"
        ) from error


def _graphs(graph: Any) -> Iterator[Any]:
    """The graph, and the bodies of its branches and loops."""
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        for body in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield from _graphs(body)


def _declared(graph: Any) -> list[Any]:
    sparse = (tensor.values for tensor in graph.sparse_initializer)
    return [*graph.input, *graph.output, *graph.value_info, *graph.initializer, *sparse]


def _names(graph: Any) -> set[str]:
    parts = list(_graphs(graph))
    made = {name for part in parts for node in part.node for name in node.output}
    return (made | {value.name for part in parts for value in _declared(part)}) - {""}


def _rename(graph: Any, new: Mapping[str, str]) -> None:
    for part in _graphs(graph):
        for value in _declared(part):
            value.name = new.get(value.name, value.name)
        for names in (names for node in part.node for names in (node.input, node.output)):
            names[:] = [new.get(name, name) for name in names]


def _append(model: Any, ours: Any, scores: list[Source]) -> None:
    """Put the calibrator's graph after the model's, and its outputs before the model's."""
    graph, added = model.graph, ours.graph
    further = [value for value in added.input if value.name != "scores"]
    public = {value.name for value in (*further, *added.output)}
    # Old files list their weights as inputs too, which newer ones take for optional inputs.
    weights = {tensor.name for tensor in graph.initializer} if model.ir_version < 4 else set()
    inputs = [value for value in graph.input if value.name not in weights]
    input_names = {value.name for value in inputs}
    if clash := sorted(public & input_names):
        raise InputError(f"The calibrator needs the name {listing(clash)}. Rename that input of the model.")

    # A program that still asks for an old output fails, and does not get uncalibrated scores unawares.
    taken, new = _names(graph), {}
    for name in sorted(({value.name for value in graph.output} | (public & taken)) - input_names):
        new[name] = f"raw_{name}"
        while new[name] in taken:
            new[name] += "_"
        taken.add(new[name])
    _rename(graph, new)
    _rename(added, {name: _OURS + name for name in _names(added) - public})

    parts = [f"{_OURS}scores_{at}" for at in range(len(scores))]
    for part, score in zip(parts, scores, strict=True):
        graph.initializer.append(
            helper.make_tensor(f"{part}_shape", TensorProto.INT64, [2], [0, score.width])
        )
        cast = helper.make_node(
            "Cast", [new.get(score.name, score.name)], [f"{part}_cast"], to=TensorProto.DOUBLE
        )
        graph.node.extend([cast, helper.make_node("Reshape", [f"{part}_cast", f"{part}_shape"], [part])])
    graph.node.extend([helper.make_node("Concat", parts, [f"{_OURS}scores"], axis=1), *added.node])
    graph.initializer.extend(added.initializer)

    for value in (*further, *added.output):
        kind = value.type.optional_type.elem_type if value.type.HasField("optional_type") else value.type
        batch, rows = kind.tensor_type.shape.dim[0], scores[0].rows
        batch.Clear()
        if rows is not None:
            setattr(batch, "dim_value" if isinstance(rows, int) else "dim_param", rows)
    for field, values in ((graph.input, [*inputs, *further]), (graph.output, [*added.output, *graph.output])):
        del field[:]
        field.extend(values)
    _set_opsets(model, _opsets(model, ours))
    model.ir_version = max(model.ir_version, min(ours.ir_version, _NEWEST_NEEDED_IR))
    helper.set_model_props(model, {p.key: p.value for p in (*model.metadata_props, *ours.metadata_props)})


def _write(model: Any, target: Path, source: Path) -> None:
    """One file, unless the weights are too large for that."""
    tensors = [tensor for part in _graphs(model.graph) for tensor in part.initializer]
    outside, size = list(filter(external_data_helper.uses_external_data, tensors)), model.ByteSize()
    files = {source.parent / external_data_helper.ExternalDataInfo(tensor).location for tensor in outside}
    try:
        external_data_helper.load_external_data_for_model(model, str(source.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(
            f"Cannot read the weights that {source} keeps in another file. Put that file beside it. "
            f"ONNX says: {error}"
        ) from error
    data = target.resolve().with_name(f"{target.name}.data")
    is_large = size + sum(len(tensor.raw_data) for tensor in outside) >= onnx.checker.MAXIMUM_PROTOBUF
    for written in [target, data][: 1 + is_large]:
        if written.exists() and any(map(written.samefile, [source, *files])):
            raise InputError(f"The export would replace the model's file {written}. Give it another name.")
    for tensor in outside if is_large else ():
        external_data_helper.set_external_data(tensor, data.name)
    with atomic_write(target) as temporary, tempfile.TemporaryDirectory(dir=temporary.parent) as folder:
        # ONNX appends to a file of weights that exists, so both files start in an empty folder.
        onnx.save(model, draft := Path(folder, "model.onnx"))
        try:
            onnx.checker.check_model(draft)
        except onnx.checker.ValidationError as error:
            raise InputError(f"{source} does not give a valid model when joined: {error}") from error
        if Path(folder, data.name).exists():
            shutil.copymode(draft, Path(folder, data.name).replace(data))
        draft.replace(temporary)
