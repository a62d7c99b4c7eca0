"""What ``fit`` and ``report`` share: reading further rows for a calibrator, and printing evidence."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from smartcal.cli._file_options import announce
from smartcal.errors import InputError

if TYPE_CHECKING:
    from smartcal.doubts import Doubt
    from smartcal.files import FileOptions, ScoredRows


def read_unseen(file: Path, options: "FileOptions", model: Any, unlabelled: bool = False) -> "ScoredRows":
    """Read rows as the model's own were read, and refuse those very rows."""
    from smartcal.files import read_multi_label_rows, read_scored_rows

    if hasattr(model, "label_schema_"):
        rows = read_multi_label_rows(file, options, model.label_schema_, unlabelled=unlabelled)
    else:
        rows = read_scored_rows(file, options, model.calibration_.schema, unlabelled=unlabelled)
    if rows.digest == model.calibration_.record.about.get("rows_digest"):
        raise InputError(
            f"{file} holds the very rows that the calibrator was fitted on, which prove nothing. Give other "
            "rows, or use `smartcal fit --report` without --test, which holds rows out in turn."
        )
    return announce(rows)


def findings(model: Any, *parts: "ScoredRows") -> "list[Doubt] | None":
    """The reader's doubts, one of each kind. None leaves rows of many labels to the library's own check."""
    found = sorted((doubt for rows in parts for doubt in rows.findings), key=lambda doubt: not doubt.settled)
    by_kind = {doubt.kind: doubt for doubt in found}
    return (
        None if hasattr(model, "label_schema_") else sorted(by_kind.values(), key=lambda doubt: doubt.settled)
    )
