"""A calibrator as an MLflow model: the plain Python export in MLflow's folder layout, with no pickle.

Writing it does not import MLflow, and running it does not need SmartCal.
"""

import json
import platform
from pathlib import Path
from tempfile import TemporaryDirectory

from smartcal.calibration import Calibration, write_calibration
from smartcal.errors import InputError
from smartcal.export._program import predicted_column, segment_columns, takes_lone_score
from smartcal.export._python import python_source
from smartcal.export._sql import _score_columns
from smartcal.serialisation import PathLike

_LOADER = "smartcal_mlflow_loader"
_REQUIREMENTS = "mlflow>=3\npandas\n"


def _output_types(calibration: Calibration) -> dict[str, str]:
    """The added columns, as the SQL export names them, in the order in which the loader gives them."""
    names = calibration.schema.classes.tolist()
    suffixes = [f"_{name}" for name in names] if calibration.labels else [""]
    types = {f"p_{name}": "double" for name in names}
    if calibration.has_rule:
        types |= {f"decision{suffix}": "any" for suffix in suffixes}
    if any(part.rule and part.rule.decision.abstains for part in calibration.parts):
        types |= {f"accepted{suffix}": "boolean" for suffix in suffixes}
    if calibration.sets is not None:
        types |= {f"in_set_{name}": "boolean" for name in names}
    return {f"calibrated_{name}": kind for name, kind in types.items()}


def _files(calibration: Calibration) -> dict[str, str]:
    schema, outputs = calibration.schema, _output_types(calibration)
    is_lone = schema.columns is None and takes_lone_score(schema) and not schema.confidence
    # An older file does not say whether it was fitted on two logits, of which one alone would mislead.
    is_lone &= schema.layout.alone or not schema.kind.from_logits
    scores = ["score"] if is_lone else list(_score_columns(schema, None))
    segments = [column.name for column in (*segment_columns(schema), predicted_column(schema)) if column]
    # MLflow refuses whole numbers in a column of doubles, and ratings or percentages often are whole.
    is_double = schema.has_raw_probabilities and schema.input_kind != "percentages"
    inputs = dict.fromkeys(segments, "any") | dict.fromkeys(scores, "double" if is_double else "any")
    signature = {
        side: json.dumps([{"name": name, "type": kind, "required": True} for name, kind in types.items()])
        for side, types in (("inputs", inputs), ("outputs", outputs))
    }
    version = platform.python_version()
    flavor: dict[str, object] = {
        "loader_module": _LOADER,
        "code": "code",
        "data": "data",
        "python_version": version,
    }
    flavor["env"] = {"virtualenv": "python_env.yaml"}
    environment = {"python": version, "build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]}
    # YAML readers take JSON.
    return {
        "MLmodel": json.dumps({"flavors": {"python_function": flavor}, "signature": signature}, indent=2),
        "python_env.yaml": json.dumps(environment, indent=2),
        "requirements.txt": _REQUIREMENTS,
        f"code/{_LOADER}.py": Path(__file__).with_name("_mlflow_loader.py").read_text(encoding="utf-8"),
        "data/calibrator.py": python_source(calibration),
        "data/columns.json": json.dumps({"scores": scores, "segments": segments, "outputs": list(outputs)}),
    }


def write_mlflow(calibration: Calibration, path: PathLike) -> None:
    """Write the model's folder, whole or not at all. It also holds the calibrator file."""
    target, files = Path(path), _files(calibration)
    if target.exists():
        raise InputError(
            f"{path} exists, and an MLflow model needs a new folder. Remove it, or name another."
        )
    try:
        with TemporaryDirectory(dir=target.resolve().parent, prefix=".smartcal-") as temporary:
            folder = Path(temporary, "model")
            for name, text in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(text, encoding="utf-8")
            write_calibration(folder / "calibrator.json", calibration)
            folder.rename(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}") from error
