"""Trains a meta-model, and validates it on families of data sets that it did not see."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from smartcal.inputs import Array, check_choice
from smartcal.meta._catalogue import KINDS
from smartcal.meta._experience import REGRET_OFFSET, Experience, near
from smartcal.meta._model import MetaModel, Query
from smartcal.serialisation import stable_seed

N_FAMILY_FOLDS = 5
_SHORTLIST = 3


@dataclass(frozen=True)
class Trained:
    """``validation`` maps each objective to its scores, and "regret" to the one number that sums them up."""

    model: MetaModel
    validation: dict[str, Any]


def family_folds(experience: Experience) -> Iterator[Array]:
    """Masks of held-out tasks. A family's fold depends on its name alone, so it stays as the base grows."""
    families = experience.tasks["family"].to_numpy(dtype=str)
    names, family = np.unique(families, return_inverse=True)
    by_name = np.array([stable_seed("family fold", name) for name in names.tolist()]) % N_FAMILY_FOLDS
    if len(set(by_name)) == 1:
        by_name = np.arange(len(names)) % N_FAMILY_FOLDS
    if len(names) > 1:
        yield from (by_name[family] == fold for fold in np.unique(by_name))


def shortlists(model: MetaModel, experience: Experience, objective: str, length: int) -> Array:
    """(tasks, length): the model's picks as columns of the experience's outcomes, padded with the first."""
    outcomes = experience.outcomes[objective]
    column_of = {setting: column for column, setting in enumerate(experience.settings)}
    columns = np.array([column_of.get(setting, -1) for setting in model.settings])
    picks = np.empty((len(outcomes.tasks), length), dtype=np.intp)
    for row, task in enumerate(outcomes.tasks):
        ran = np.isfinite(outcomes.test[row])
        query = Query(experience.features_of(task), objective, length, ran[columns] & (columns >= 0))
        found = [column_of[item.setting] for item in model.advise(query).ranked] or [int(ran.argmax())]
        picks[row] = found + found[:1] * (length - len(found))
    return picks


def loss_of_shortlists(experience: Experience, objective: str, picks: Array) -> Array:
    """Each task's test loss at the one of its picks that cross-validation prefers."""
    outcomes, rows = experience.outcomes[objective], np.arange(len(picks))
    return outcomes.test[rows, picks[rows, outcomes.cv[rows[:, None], picks].argmin(axis=1)]]


def score_meta_model(parts: list[tuple[MetaModel, Experience]]) -> dict[str, Any]:
    """How each model's top 3 fare on its tasks against choosing from the whole grid; averaged by family."""
    scores: dict[str, Any] = {}
    for objective in dict.fromkeys(name for _, experience in parts for name in experience.outcomes):
        families, ours, grids = [], [], []
        for model, experience in parts:
            if objective in experience.outcomes and objective in model.objectives:
                picks = shortlists(model, experience, objective, _SHORTLIST)
                outcomes = experience.outcomes[objective]
                ours.append(loss_of_shortlists(experience, objective, picks))
                grids.append(outcomes.chosen_loss)
                families.append(experience.tasks["family"].to_numpy(dtype=str)[outcomes.tasks])
        if ours:
            loss, reference = np.concatenate(ours), np.concatenate(grids)
            family = np.unique(np.concatenate(families), return_inverse=True)[1]
            share = 1 / np.bincount(family)[family] / (family.max() + 1)
            scores[objective] = {
                "tasks": len(loss),
                "top3_near": round(float(near(loss, reference) @ share), 4),
                "top3_regret": round(
                    float(np.log((loss + REGRET_OFFSET) / (reference + REGRET_OFFSET)) @ share), 5
                ),
            }
    summed_up = [scores[name]["top3_regret"] for name in ("log_loss", "brier") if name in scores]
    return scores | {"regret": round(float(np.mean(summed_up)), 5) if summed_up else None}


def train_meta_model(tables: Any, kind: str = "regret", *, validate: bool = True) -> Trained:
    """Train on a knowledge base's ``training_tables()``. With one family there is nothing to validate on."""
    check_choice("The kind of meta-model", kind, KINDS)
    experience = tables if isinstance(tables, Experience) else Experience.from_tables(tables)
    parts: list[tuple[MetaModel, Experience]] = []
    for held_out in family_folds(experience) if validate else ():
        seen, unseen = experience.only(~held_out), experience.only(held_out)
        if seen.outcomes and unseen.outcomes:
            parts.append((KINDS[kind].train(seen), unseen))
    model = KINDS[kind].train(experience)
    model.content["validation"] = score_meta_model(parts)
    return Trained(model, model.content["validation"])
