"""The calibrator file: a schema, a map, and check rows that prove that a reader applies it rightly."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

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

_KIND, _VERSION = "calibrator", 1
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


def _digest(document: dict[str, Any]) -> str:
    """Covers all that decides an output. Numbers count by value, so any JSON tool may rewrite the file."""
    decisive = canonical_json([document["schema"], document["map"], document.get("conformal")])
    by_value = json.loads(decisive, parse_int=float, parse_float=lambda text: float(text) + 0.0)
    return hashlib.sha256(canonical_json(by_value).encode()).hexdigest()


def calibrator_document(
    schema: Schema, fitted: FittedMap, about: dict[str, Any], conformal: dict[str, Any] | None = None
) -> dict[str, Any]:
    rows = _check_rows(schema)
    body: dict[str, Any] = {"about": about, "schema": schema.to_dict(), "map": fitted.to_dict()}
    if conformal is not None:
        body["conformal"] = conformal
    expected = fitted.transform(schema.read_scores(rows))
    body["check"] = {"scores": rows.tolist(), "probabilities": expected.tolist()}
    return stamp_document(_KIND, _VERSION, {**body, "sha256": _digest(body)})


def write_calibrator(path: PathLike, document: dict[str, Any]) -> None:
    write_document(path, _KIND, _VERSION, document)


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
        if _digest(document) != document["sha256"]:
            raise InputError("its content does not match its checksum. Restore it or fit again.")
        schema, fitted = Schema.from_dict(document["schema"]), FittedMap.from_dict(document["map"])
        expected = np.array(document["check"]["probabilities"], dtype=np.float64)
        found = fitted.transform(schema.read_scores(document["check"]["scores"]))
        if found.shape != expected.shape or not np.abs(found - expected).max() <= _CHECK_TOLERANCE:
            raise InputError("its map does not reproduce its check rows. Restore it or fit again.")
    return schema, fitted
