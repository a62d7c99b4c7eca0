"""Writes a calibration for the target that a file's name asks for."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from smartcal.calibration import Calibration
from smartcal.errors import InputError, import_extra
from smartcal.export._dialects import dialect_named
from smartcal.export._mlflow import write_mlflow
from smartcal.export._program import takes_draw
from smartcal.export._python import python_source
from smartcal.export._sql import sql_query
from smartcal.serialisation import PathLike, atomic_write

if TYPE_CHECKING:
    import torch


def write_export(
    calibration: Calibration,
    path: PathLike,
    *,
    dialect: str | None = None,
    table: str | None = None,
    columns: Sequence[str] | None = None,
    segments: Mapping[str, str] | None = None,
    draw: str | None = None,
    after: PathLike | None = None,
) -> None:
    """What an estimator's ``export`` does."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".onnx", ".sql", ".py", ".mlflow"):
        raise InputError(f"Cannot export to {path}: the name must end in .onnx, .sql, .py or .mlflow.")
    if after is not None:
        if suffix != ".onnx" or not isinstance(after, str | os.PathLike):
            raise InputError(
                "after= takes the path of an ONNX model, and the export's name must end in .onnx too. "
                "Convert a torch network with torch.onnx.export first."
            )
        outputs, columns = [columns] if isinstance(columns, str) else columns, None
    if suffix != ".sql" and any(option is not None for option in (dialect, table, columns, segments, draw)):
        raise InputError(
            f"dialect=, table=, columns=, segments= and draw= are for a .sql file; leave them out for {path}."
        )
    if draw is not None and not takes_draw(calibration):
        raise InputError("Only sets by APS or RAPS take a draw; leave out draw=.")
    if after is not None:
        from smartcal.export._joining import write_joined

        return write_joined(calibration, path, after, outputs)
    if suffix == ".mlflow":
        return write_mlflow(calibration, path)
    if suffix == ".onnx":
        from smartcal.export._onnx import onnx_model

        content = onnx_model(calibration).SerializeToString()
    elif suffix == ".py":
        content = python_source(calibration).encode()
    else:
        chosen = dialect_named("postgresql" if dialect is None else dialect)
        table = "scored" if table is None else str(table)
        content = sql_query(calibration, chosen, table, columns, segments or {}, draw).encode()
    with atomic_write(path) as temporary:
        temporary.write_bytes(content)
    return None


def torch_module(
    calibration: Calibration, outputs: str | Sequence[str] = "probabilities"
) -> "torch.nn.Module":
    """What an estimator's ``to_torch`` returns."""
    import_extra("torch", "to_torch")
    from smartcal.export._torch import TorchCalibrator

    return TorchCalibrator(calibration, outputs)
