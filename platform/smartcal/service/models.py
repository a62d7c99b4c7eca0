"""Meta-models and published calibrators, for the service and ``smartcal models``.

Version 0 of the meta-model is the shipped one.
"""

import dataclasses
import json
from typing import TYPE_CHECKING

from smartcal.calibration import from_document
from smartcal.errors import InputError
from smartcal.inputs import Schema
from smartcal.meta import MetaModel, meta_model_from_document, read_meta_model
from smartcal.service._messages import CalibratorInfo, MetaModelInfo

if TYPE_CHECKING:
    from smartcal_kb import Store

SHIPPED = 0


def active_version(store: "Store") -> int:
    """The version that recommendations and tuning jobs use."""
    return store.meta_models.active_version() or SHIPPED


def open_meta_model(store: "Store", version: int) -> MetaModel:
    """Read and verify one version."""
    if version == SHIPPED:
        return read_meta_model()
    return meta_model_from_document(store.meta_models.document(version), f"Meta-model {version}")


def list_meta_models(store: "Store") -> list[MetaModelInfo]:
    """Every version, starting with the shipped one."""
    stored = [MetaModelInfo(**dataclasses.asdict(version)) for version in store.meta_models.versions()]
    is_active = not any(version.active for version in stored)
    validation = read_meta_model().content.get("validation", {})
    return [MetaModelInfo(version=SHIPPED, created_at=None, active=is_active, validation=validation), *stored]


def activate_meta_model(store: "Store", version: int) -> None:
    """Make a version the active one, unless it cannot be read."""
    open_meta_model(store, version)
    store.meta_models.activate(None if version == SHIPPED else version)


def publish_calibrator(store: "Store", name: str, text: str, job: str | None = None) -> CalibratorInfo:
    """Store a calibrator file's text as the name's next version, unless it would misread callers' scores."""
    if any(each.name == name for each in store.published.versions()):
        old, new = (from_document(json.loads(each)).schema for each in (store.published.document(name), text))
        if change := _change_of_meaning(old, new):
            raise InputError(
                f"Nothing was published. Callers of {name!r} send {change[0]}, but this calibrator takes "
                f"{change[1]}, so it would misread their scores. Publish it under another name."
            )
    return CalibratorInfo(**dataclasses.asdict(store.published.add(name, text, job)))


def _change_of_meaning(old: Schema, new: Schema) -> tuple[str, str] | None:
    """What each schema takes, if the same numbers would be valid for both and mean different things."""
    for score in sorted(old.scores.keys() & new.scores.keys()):
        if change := _change_of_meaning(old.scores[score], new.scores[score]):
            return f"{change[0]} as {score!r}", change[1]
    if old.scores or new.scores:
        return None
    if old.input_kind != new.input_kind:
        return old.input_kind, new.input_kind
    before, after = old.classes.tolist(), new.classes.tolist()
    if set(before) != set(after):
        return None
    if before != after:
        return f"scores in the order {before}", f"them in the order {after}"
    if len(before) == 2 and old.layout.lone_class != new.layout.lone_class:
        return f"the score of {before[old.layout.lone_class]!r}", f"that of {after[new.layout.lone_class]!r}"
    return None
