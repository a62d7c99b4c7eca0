"""The calibrator file: a schema, a map, and check rows that prove that a reader applies it rightly."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from smartcal.calibrators._population import Population
from smartcal.calibrators._summary import FitSummary
from smartcal.calibrators.maps import FittedMap
from smartcal.errors import InputError
from smartcal.inputs import Array, Schema
from smartcal.serialisation import (
    PathLike,
    canonical_json,
    open_document,
    read_document,
    stamp_document,
    write_document,
)

_KIND, _VERSION = "calibrator", 2
# Every other key of a file is a section that bears on its outputs.
_FIXED_KEYS = {
    "format",
    "version",
    "about",
    "schema",
    "map",
    "conformal",
    "summary",
    "population",
    "check",
    "sha256",
}
_CHECK_TOLERANCE = 1e-7


def _check_rows(schema: Schema) -> Array:
    """Made-up scores from timid to certain; no row of the user's is ever stored."""
    n_classes = len(schema.classes)
    spreads = np.array([0.1, 0.5, 1.0, 2.0, 4.0, 8.0])[:, None]
    logits = spreads * np.random.default_rng(0).standard_normal((len(spreads), n_classes))
    if schema.input_kind == "logits":
        return logits
    proba = np.exp(logits)
    return np.vstack([proba / proba.sum(axis=1, keepdims=True), np.eye(1, n_classes, n_classes - 1)])


def _check_segments(schema: Schema, n_rows: int) -> Array | None:
    """Made-up level codes that reach from none, which is -1, to the last."""
    if schema.segmentation is None:
        return None
    return np.column_stack(
        [np.linspace(-1, c.n_levels - 1, n_rows).astype(int) for c in schema.segmentation.columns]
    )


def _check_output(schema: Schema, fitted: FittedMap, check: dict[str, Any]) -> Array:
    codes = np.array(check["segments"], dtype=np.intp) if "segments" in check else None
    return fitted.transform(schema.read_scores(check["scores"]).with_segments(codes))


def _digest(content: Any) -> str:
    """Numbers count by value, so any JSON tool may rewrite the file."""
    by_value = json.loads(
        canonical_json(content), parse_int=float, parse_float=lambda text: float(text) + 0.0
    )
    return hashlib.sha256(canonical_json(by_value).encode()).hexdigest()


def _decisive(document: dict[str, Any], version: int) -> list[Any]:
    """All that decides an output."""
    parts = [document["schema"], document["map"], document.get("conformal")]
    return parts if version == 1 else [*parts, {key: document[key] for key in document.keys() - _FIXED_KEYS}]


def calibrator_document(
    schema: Schema,
    fitted: FittedMap,
    about: dict[str, Any],
    conformal: dict[str, Any] | None = None,
    *,
    summary: FitSummary | None = None,
    population: Population | None = None,
    least_version: int = 1,
    **sections: Any,
) -> dict[str, Any]:
    """A file's content, in the oldest version that holds it. Further ``sections`` need version 2."""
    body: dict[str, Any] = {"about": about, "schema": schema.to_dict(), "map": fitted.to_dict(), **sections}
    if conformal is not None:
        body["conformal"] = conformal
    for key, record in (("summary", summary), ("population", population)):
        if record is not None:
            # Each has a digest of its own, since version 1's covers a fixed list of keys.
            content = record.to_dict()
            body[key] = {**content, "sha256": _digest(content)}
    check = {"scores": _check_rows(schema).tolist()}
    if (codes := _check_segments(schema, len(check["scores"]))) is not None:
        check["segments"] = codes.tolist()
    body["check"] = {**check, "probabilities": _check_output(schema, fitted, check).tolist()}
    version = max(least_version, schema.format_version, fitted.format_version, 2 if sections else 1)
    return stamp_document(_KIND, version, {**body, "sha256": _digest(_decisive(body, version))})


def write_calibrator(path: PathLike, document: dict[str, Any]) -> None:
    write_document(path, _KIND, document["version"], document)


def read_calibrator(path: PathLike) -> dict[str, Any]:
    return read_document(path, _KIND, _VERSION)


@contextmanager
def reporting_damage(source: str) -> Iterator[None]:
    """Whatever goes wrong in making sense of a file's content is the file's fault."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{source} is damaged: {error} is missing or unknown.") from error
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise InputError(f"{source} is damaged: {error}") from error


def open_calibrator(document: Any, source: str = "The calibrator") -> tuple[Schema, FittedMap]:
    """The schema and the map of a document, verified against its checksum and its check rows."""
    document = open_document(document, _KIND, _VERSION, source)
    with reporting_damage(source):
        if _digest(_decisive(document, document["version"])) != document["sha256"]:
            raise InputError("its content does not match its checksum. Restore it or fit again.")
        schema, fitted = Schema.from_dict(document["schema"]), FittedMap.from_dict(document["map"])
        expected = np.array(document["check"]["probabilities"], dtype=np.float64)
        found = _check_output(schema, fitted, document["check"])
        if found.shape != expected.shape or not np.abs(found - expected).max() <= _CHECK_TOLERANCE:
            raise InputError("its map does not reproduce its check rows. Restore it or fit again.")
    return schema, fitted


def _verified(document: dict[str, Any], key: str) -> dict[str, Any]:
    content = dict(document[key])
    if content.pop("sha256") != _digest(content):
        raise InputError(f"its {key} does not match its checksum. Restore it or fit again.")
    return content


def open_summary(document: dict[str, Any]) -> FitSummary | None:
    """The summary of a document that `open_calibrator` has passed; call it under `reporting_damage`."""
    if "summary" not in document:
        return None
    return FitSummary.from_dict(_verified(document, "summary"), len(document["schema"]["classes"]))


def open_population(document: dict[str, Any]) -> Population | None:
    """The class shares of a document, as `open_summary` gives its summary."""
    if "population" not in document:
        return None
    return Population.from_dict(_verified(document, "population"), len(document["schema"]["classes"]))
