"""What ``fit`` and ``report`` share: rows that can serve as evidence, and the evidence as JSON."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from smartcal.errors import InputError

if TYPE_CHECKING:
    from smartcal.files import FileOptions, ScoredRows
    from smartcal.report import Gain


def read_unseen(file: Path, options: "FileOptions", model: Any) -> "ScoredRows":
    from smartcal.files import read_scored_rows

    rows = read_scored_rows(file, options, model.schema_)
    if rows.digest == model.about_.get("rows_digest"):
        raise InputError(
            f"{file} holds the very rows that the calibrator was fitted on, which prove nothing. Give other "
            "rows, or use `smartcal fit --report` without --test, which holds rows out in turn."
        )
    return rows


def gain_as_json(gain: "Gain") -> dict[str, Any]:
    metrics = {name: row.dropna().to_dict() for name, row in gain.table.iterrows()}
    sets = {} if gain.coverage is None else {"coverage": gain.coverage, "set_size": gain.set_size}
    return {"verdict": gain.verdict, "explanation": gain.explanation, "metrics": metrics, **sets}
