"""Opens a calibrator file as whichever estimator it holds."""

from typing import Any

from smartcal.calibrators import (
    LoadedCalibrator,
    read_calibrator,
    reporting_damage,
)
from smartcal.serialisation import PathLike


def load(path: PathLike) -> Any:
    """Read and verify a calibrator file.

    The result has ``predict_proba``, ``predict``, ``classes_`` and ``save``. If the file holds a
    conformal threshold it is a `ConformalClassifier`, and has ``predict_sets`` too.
    """
    return load_document(read_calibrator(path), str(path))


def load_document(document: Any, source: str = "The calibrator") -> Any:
    """`load`, from a file's parsed JSON."""
    loaded = LoadedCalibrator.from_document(document, source)
    if document.get("conformal") is None:
        return loaded
    with reporting_damage(source):
        from smartcal.conformal import ConformalClassifier

        return ConformalClassifier.from_document(document)
