"""What ``fit`` and ``report`` share: further rows for a calibrator, and the doubts about them."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from smartcal.cli._file_options import announce
from smartcal.cli._flags import with_flags
from smartcal.errors import InputError

if TYPE_CHECKING:
    from smartcal.calibration import Calibration
    from smartcal.doubts import Doubt
    from smartcal.files import FileOptions, ScoredRows


def read_unseen(file: Path, options: "FileOptions", model: Any, unlabelled: bool = False) -> "ScoredRows":
    """Read rows as the model's own were read, and refuse those very rows. ``model`` is anything fitted."""
    from smartcal.calibration import as_calibration, refuse_fitted_share
    from smartcal.files import read_rows

    calibration = as_calibration(model)
    label = calibration.record.about.get("label_column")
    rows = read_rows(file, options, calibration.schema, unlabelled=unlabelled, fitted_label=label)
    if rows.digest == calibration.record.about.get("rows_digest"):
        raise InputError(
            f"{file} holds the very rows that the calibrator was fitted on, so it cannot test it. Give other "
            "rows, or use `smartcal fit --report` without --test, which cross-validates."
        )
    if rows.sketched is not None:
        refuse_fitted_share(rows.sketched.share_in(calibration))
    return announce(rows)


def findings(model: Any, *parts: "ScoredRows") -> "list[Doubt]":
    """The reader's doubts, one of each kind, the open ones first."""
    found = sorted((doubt for rows in parts for doubt in rows.findings), key=lambda doubt: not doubt.settled)
    return sorted({doubt.kind: doubt for doubt in found}.values(), key=lambda doubt: doubt.settled)


def worded_for_commands(calibration: "Calibration") -> "Calibration":
    """A copy to show, whose rules name flags in place of arguments."""
    labels, rule = tuple(map(worded_for_commands, calibration.labels)), calibration.rule
    worded = None if rule is None else replace(rule, explanation=with_flags(rule.explanation))
    return replace(calibration, rule=worded, labels=labels)
