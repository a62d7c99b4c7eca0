"""Finds a meta-model by name, path or document."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from smartcal.calibration import reporting_damage
from smartcal.calibrators.learned import check_prior
from smartcal.errors import InputError
from smartcal.meta._model import FORMAT, VERSION, MetaModel, Query
from smartcal.meta._paper import PaperModel
from smartcal.meta._regret import RegretModel
from smartcal.serialisation import open_document, read_document

KINDS: dict[str, type[RegretModel] | type[PaperModel]] = {"regret": RegretModel, "paper": PaperModel}
SHIPPED = Path(__file__).parent / "shipped"


def meta_model_from_document(document: Any, source: str = "The meta-model") -> MetaModel:
    """A model from a file's parsed JSON, tried once on each objective so that damage shows now."""
    document = open_document(document, FORMAT, VERSION, source)
    with reporting_damage(source):
        model = _build(document)
        features = dict.fromkeys([*model.content["features"], "n_classes"], 1.0)
        if model.prior is not None:
            check_prior(model.prior)
        for objective in model.objectives:
            model.advise(Query(features, objective, 1, np.ones(len(model.settings), dtype=bool)))
    return model


def _build(document: dict[str, Any]) -> MetaModel:
    content = {key: value for key, value in document.items() if key not in ("format", "version", "kind")}
    return KINDS[document["kind"]](content)


@cache
def _shipped(kind: str) -> Any:
    return _build(read_document(SHIPPED / f"{kind}.json", FORMAT, VERSION))


def read_meta_model(which: Any = None) -> MetaModel:
    """None or "regret", "paper", "portfolio", a path, or a model itself."""
    if isinstance(which, MetaModel):
        return which
    if not isinstance(which, str | os.PathLike | None):
        raise InputError(f"meta_model must be a name, a path or a meta-model; got {type(which).__name__}.")
    if which is None or which in KINDS:
        return _shipped(which or "regret")
    if which == "portfolio":
        return _shipped("regret").portfolio
    if not Path(which).is_file():
        raise InputError(
            f"meta_model {str(which)!r} is not a file, nor one of 'regret', 'paper', 'portfolio'."
        )
    return meta_model_from_document(read_document(which, FORMAT, VERSION), str(which))
