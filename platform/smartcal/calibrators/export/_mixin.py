"""``export`` and ``to_torch``, for whatever holds a fitted map."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from sklearn.utils.validation import check_is_fitted

import smartcal
from smartcal.calibrators.export._dialects import DIALECTS, DialectName
from smartcal.calibrators.export._program import Blueprint
from smartcal.calibrators.export._python import python_source
from smartcal.calibrators.export._sql import sql_query
from smartcal.calibrators.maps import FittedMap
from smartcal.errors import InputError, SmartCalWarning, import_extra
from smartcal.inputs import Schema, check_choice
from smartcal.serialisation import PathLike, atomic_write

if TYPE_CHECKING:
    import torch


class ExportMixin:
    """What every fitted calibrator can be exported as."""

    schema_: Schema
    map_: FittedMap

    def _blueprint(self) -> Blueprint:
        check_is_fitted(self)
        if hasattr(self, "predict_sets"):
            warnings.warn(
                "An export holds the calibrated probabilities, and not the prediction sets. For those, "
                "save the calibrator and load it with SmartCal.",
                SmartCalWarning,
                stacklevel=3,
            )
        return Blueprint(self.schema_, self.map_, getattr(self, "decision_", None))

    def export(
        self,
        path: PathLike,
        *,
        dialect: DialectName | None = None,
        table: str | None = None,
        columns: Sequence[str] | None = None,
    ) -> None:
        """Write the calibrator in a form that runs without SmartCal.

        Parameters
        ----------
        path : str or path
            Its ending chooses the form. ``.onnx`` is a model from the input "scores", (n, K) float64, to
            the output "probabilities". ``.sql`` is one SELECT that adds ``calibrated_p_CLASS`` to a
            table's columns. ``.py`` is a module whose ``predict_proba(row)`` takes and gives a list, and
            needs only the standard library.
        dialect : {"postgresql", "sqlite", "duckdb", "bigquery", "snowflake", "spark"}, default="postgresql"
            For SQL. The last three are untested.
        table : str, default="scored"
            For SQL, the table or view of scores. Dots separate a schema from the name.
        columns : sequence of str, optional
            For SQL, the table's score columns in the order of the classes; with two classes the second
            class's is enough. By default they are the columns that the calibrator was fitted on, or
            ``p_CLASS`` (``logit_CLASS`` for logits) if those had no names.

        Raises
        ------
        InputError
            If the target cannot hold the calibrator or one of its names. Nothing is written then.

        Examples
        --------
        >>> import pathlib, runpy, smartcal, tempfile
        >>> cal = smartcal.make_calibrator("isotonic").fit([0.1, 0.4, 0.6, 0.9], [0, 1, 0, 1])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     cal.export(f"{folder}/calibrator.py")
        ...     exported = runpy.run_path(f"{folder}/calibrator.py")
        >>> [round(p, 3) for p in exported["predict_proba"]([0.5])]
        [0.5, 0.5]
        """
        suffix = Path(path).suffix.lower()
        if suffix not in (".onnx", ".sql", ".py"):
            raise InputError(f"Cannot export to {path}: the name must end in .onnx, .sql or .py.")
        if suffix != ".sql" and any(option is not None for option in (dialect, table, columns)):
            raise InputError(f"dialect, table and columns are for a .sql file; leave them out for {path}.")
        blueprint, version = self._blueprint(), smartcal.__version__
        if suffix == ".onnx":
            from smartcal.calibrators.export._onnx import onnx_model

            content = onnx_model(blueprint, version)
        elif suffix == ".py":
            content = python_source(blueprint, version).encode()
        else:
            name = "postgresql" if dialect is None else dialect
            check_choice("dialect", name, tuple(DIALECTS))
            table = "scored" if table is None else str(table)
            content = sql_query(blueprint, version, DIALECTS[name], table, columns).encode()
        with atomic_write(path) as temporary:
            temporary.write_bytes(content)

    def to_torch(self) -> "torch.nn.Module":
        """The calibrator as a torch module.

        Returns
        -------
        torch.nn.Module
            Called with (n, K) scores, and with ``segments`` if it was fitted with them, it gives (n, K)
            float64 probabilities. It follows ``.to(device)``, and stays in float64 under ``.half()``.
            A row that `predict_proba` would refuse gets NaN.

        Examples
        --------
        >>> import smartcal, torch
        >>> cal = smartcal.make_calibrator("isotonic").fit([0.1, 0.4, 0.6, 0.9], [0, 1, 0, 1])
        >>> cal.to_torch()(torch.tensor([[0.5, 0.5]]))
        tensor([[0.5000, 0.5000]], dtype=torch.float64)
        """
        blueprint = self._blueprint()
        import_extra("torch", "to_torch")
        from smartcal.calibrators.export._torch import TorchCalibrator

        return TorchCalibrator(blueprint)
