"""Runs an exported calibrator for MLflow. It is copied into each model, and needs only pandas."""

import json
import runpy
from pathlib import Path
from typing import Any

import pandas as pd


class _Model:
    def __init__(self, folder: Path) -> None:
        self._module = runpy.run_path(str(folder / "calibrator.py"))
        self._columns = json.loads((folder / "columns.json").read_text(encoding="utf-8"))

    def predict(self, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """The calibrated columns, with the rows' own index."""
        columns = self._columns
        given = model_input[list(dict.fromkeys(columns["scores"] + columns["segments"]))].astype(object)
        rows = given.where(given.notna(), None).to_dict("records")
        return pd.DataFrame(list(map(self._outputs, rows)), model_input.index, columns["outputs"])

    def _outputs(self, row: dict[str, Any]) -> list[Any]:
        module, segments = self._module, self._columns["segments"]
        arguments: list[Any] = [[row[name] for name in self._columns["scores"]]]
        if segments:
            arguments.append({name: row[name] for name in segments})

        def answers(function: str) -> list[Any]:
            found = module[function](*arguments) if function in module else []
            return found if isinstance(found, list) else [found]

        decisions, accepted = answers("predict"), answers("accepts")
        if accepted:
            decisions = [
                choice if stands else None for choice, stands in zip(decisions, accepted, strict=True)
            ]
        chosen = answers("predict_set")
        in_set = [name in chosen for name in module["CLASSES"] if "predict_set" in module]
        return [*answers("predict_proba"), *decisions, *accepted, *in_set]


def _load_pyfunc(data_path: str) -> _Model:
    """The function by which MLflow loads a model."""
    return _Model(Path(data_path))
