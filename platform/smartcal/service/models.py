"""A knowledge base's meta-models, for the service and ``smartcal models``. Version 0 is the shipped one."""

import dataclasses
from typing import TYPE_CHECKING

from smartcal.meta import MetaModel, meta_model_from_document, read_meta_model
from smartcal.service._messages import MetaModelInfo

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
