"""Opens stored meta-models, and trains a new one that must earn its place."""

from typing import Any

import numpy as np

from smartcal.inputs import Array
from smartcal.meta import (
    Experience,
    MetaModel,
    family_folds,
    meta_model_from_document,
    read_meta_model,
    score_meta_model,
    train_meta_model,
)
from smartcal_kb import Store

SHIPPED = 0


def active_version(store: Store) -> int:
    return store.meta_models.active_version() or SHIPPED


def open_meta_model(store: Store, version: int) -> MetaModel:
    if version == SHIPPED:
        return read_meta_model()
    return meta_model_from_document(store.meta_models.document(version), f"Meta-model {version}")


def _training_tasks(model: MetaModel, experience: Experience) -> Array:
    """The tasks of the data sets that the model learnt from; none, unless all that it learnt from is here."""
    names = model.content.get("datasets", [])
    known = experience.tasks["dataset"].isin(names).to_numpy()
    complete = (
        set(names) <= set(experience.tasks["dataset"]) and known.sum() >= model.content["trained_on"]["tasks"]
    )
    return known if complete else np.zeros_like(known)


def _validate(current: MetaModel, experience: Experience) -> tuple[dict[str, Any], dict[str, Any]]:
    """A new model's scores and the current one's, on the same held-out families.

    Scored on its own training tasks the current model could never be beaten, so where possible it is
    refitted without the held-out families too.
    """
    known = _training_tasks(current, experience)
    new_parts, current_parts = [], []
    for held_out in family_folds(experience):
        seen, unseen = experience.only(~held_out), experience.only(held_out)
        if not (seen.outcomes and unseen.outcomes):
            continue
        new, rival = train_meta_model(seen, validate=False).model, current
        if known.all():
            rival = new
        elif (known & held_out).any() and (own := experience.only(known & ~held_out)).outcomes:
            rival = train_meta_model(own, validate=False).model
        new_parts.append((new, unseen))
        current_parts.append((rival, unseen))
    return score_meta_model(new_parts), score_meta_model(current_parts)


def retrain(store: Store) -> dict[str, Any]:
    """Store a new version, and activate it if it validates no worse than the active one."""
    version = active_version(store)
    experience = Experience.from_tables(store.training_tables())
    new, current = _validate(open_meta_model(store, version), experience)
    model = train_meta_model(experience, validate=False).model
    model.content["validation"] = new
    objection = None
    if new["regret"] is None:
        objection = "with results from only one family of data sets, it cannot be validated"
    elif current["regret"] is not None and new["regret"] > current["regret"]:
        objection = f"its regret is {new['regret']}, against {current['regret']} for version {version}"
    elif active_version(store) != version:
        objection = "another version was activated while it was being trained"
    validation = new | {"compared_with": {"version": version, "regret": current["regret"]}}
    return {
        "meta_model": store.meta_models.add(model.to_document(), validation, activate=objection is None),
        "activated": objection is None,
        "validation": validation,
        "warnings": [f"The new meta-model did not go live: {objection}."] if objection else [],
    }
