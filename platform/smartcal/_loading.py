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

    Parameters
    ----------
    path : str or path
        A file that ``save`` or ``smartcal fit`` wrote, in this release or an earlier one.

    Returns
    -------
    estimator
        It has ``predict_proba``, ``predict`` and ``save``. A file with a conformal threshold gives a
        `ConformalClassifier`, one with a decision rule a `DecisionRule`, and one of several labels a
        `MultiLabelSmartCal`.

    Examples
    --------
    >>> import smartcal, tempfile
    >>> cal = smartcal.make_calibrator("identity").fit([0.2, 0.7] * 2, ["no", "yes"] * 2)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     cal.save(f"{folder}/c.json")
    ...     load(f"{folder}/c.json").predict([0.9]).tolist()
    ['yes']
    """
    return load_document(read_calibrator(path), str(path))


def load_document(document: Any, source: str = "The calibrator") -> Any:
    """`load`, from a file's parsed JSON."""
    if isinstance(document, dict) and "multi_label" in document:
        from smartcal.tuning import MultiLabelSmartCal

        return MultiLabelSmartCal.from_document(document, source)
    loaded = LoadedCalibrator.from_document(document, source)
    if "decision" in document:
        from smartcal.decisions import DecisionRule

        with reporting_damage(source):
            return DecisionRule.from_section(document["decision"], loaded)
    if document.get("conformal") is None:
        return loaded
    with reporting_damage(source):
        from smartcal.conformal import ConformalClassifier

        return ConformalClassifier.from_document(document)
