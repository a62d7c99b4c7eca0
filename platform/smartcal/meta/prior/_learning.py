"""Learns a prior from a knowledge base's stored predictions.

An episode has 20 to 6,000 rows, or with more than two classes 25 to 800. Each family of data sets is drawn
equally often, and three times as often if its predictions were saved from a model in use.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from smartcal.calibrators.learned import Prior, shipped_prior
from smartcal.errors import InputError
from smartcal.inputs import Array, read_sample
from smartcal.meta.prior._episodes import PastTask
from smartcal.meta.prior._past import MOST_PAST_TASKS, past_maps
from smartcal.meta.prior._validation import log_ratio, short_episodes
from smartcal.serialisation import stable_seed

if TYPE_CHECKING:
    import pandas as pd

#: Gives the id and the stored arrays of each of some tasks: a store's ``training_predictions``.
Predictions = Callable[["pd.DataFrame"], Iterable[tuple[int, dict[str, Array]]]]

Say = Callable[[str], None]

DEFAULT_STEPS = 2_000
# A network trained on fewer families than this would know less than the shipped one.
_LEAST_FAMILIES = 30
_LEAST_TASK_ROWS = 40
# Bounds on what is held in memory.
_MOST_TASKS, _MOST_TASK_CELLS = 4_000, 200_000
# Saved predictions come from models that people deploy, so each such family counts this many times.
_SAVED_WEIGHT = 3.0
# For two classes, a task with more counts this much: its episodes are made up from it.
_DERIVED_WEIGHT = 0.25
_HELD_OUT_SHARE, _VALIDATION_EPISODES = 5, 400


def learn_prior(
    tasks: "pd.DataFrame",
    predictions: Predictions,
    *,
    steps: int = 0,
    validate: bool = True,
    networks: Prior | None = None,
    say: Say = lambda _: None,
) -> tuple[Prior | None, dict[str, Any]]:
    """A prior and a report on it; None if the shipped prior is to be kept as it is.

    ``tasks`` is ``training_tables().tasks``. Each network trains for ``steps``; 0 keeps those of
    ``networks``, or the shipped ones.
    """
    stored = _stored(tasks)
    rng, prior = np.random.default_rng(0), shipped_prior() if networks is None else replace(networks, past={})
    report: dict[str, Any] = {"tasks": len(stored), "networks": {}, "past": {}}
    if steps and stored["family"].nunique() >= _LEAST_FAMILIES:
        if find_spec("torch"):
            chosen = stored.iloc[np.sort(rng.permutation(len(stored))[:_MOST_TASKS])]
            say(f"Reading the predictions of {len(chosen):,} tasks")
            prior = _with_networks(_read(chosen, predictions), steps, validate, rng, report["networks"], say)
        else:
            report["note"] = (
                'Training the prior\'s networks needs the "torch" extra, so the shipped ones were kept.'
            )
    past = {}
    own = stored[~stored["shipped"] & (stored["n_classes"] <= 100)]
    for n_classes, group in own.groupby("n_classes"):
        say(f"Fitting the maps of your tasks with {n_classes} classes")
        known, ratio = past_maps(_read(group.tail(MOST_PAST_TASKS), predictions), prior, rng)
        if known is not None:
            past[int(n_classes)] = known
            report["past"][str(n_classes)] = {"tasks": len(known.maps) - 1, "loss_ratio": round(ratio, 4)}
    return (replace(prior, past=past) if past or prior is not shipped_prior() else None), report


def train_prior(tasks: "pd.DataFrame", predictions: Predictions, steps: int, say: Say) -> Prior:
    """Networks that know these tasks and no others, and no past maps."""
    report: dict[str, Any] = {}
    prior = _with_networks(
        _read(_stored(tasks), predictions), steps, False, np.random.default_rng(0), report, say
    )
    if len(report) < 2:
        raise InputError(f"Each network of a prior needs the predictions of {_LEAST_FAMILIES} families.")
    return prior


def _stored(tasks: "pd.DataFrame") -> "pd.DataFrame":
    """Those with enough predictions. Twins with fewer calibration rows hold nothing new."""
    stored = tasks[tasks["has_predictions"] & (tasks["n_calibration"] + tasks["n_test"] >= _LEAST_TASK_ROWS)]
    key = ["dataset", "content_hash", "classifier", "seed", "variant"]
    return stored[
        stored["n_calibration"] == stored.groupby(key)["n_calibration"].transform("max")
    ].sort_index()


def _read(tasks: "pd.DataFrame", predictions: Predictions) -> list[PastTask]:
    """Each family weighs the same, but for `_SAVED_WEIGHT`. A small task says less, and weighs less."""
    saved = tasks["classifier"] == "saved"
    weights = np.where(saved, _SAVED_WEIGHT, 1.0) / tasks.groupby(["family", saved])["family"].transform(
        "size"
    )
    found = []
    for task, arrays in predictions(tasks):
        n_classes = int(tasks.at[task, "n_classes"])
        scores, y = (
            np.concatenate([arrays[f"calibration_{what}"], arrays[f"test_{what}"]])[
                : _MOST_TASK_CELLS // n_classes
            ]
            for what in ("scores", "labels")
        )
        kind, classes = str(arrays["input_kind"]), list(range(n_classes))
        rows = read_sample(scores, y, input_kind=kind, classes=classes)[0]
        found.append(
            PastTask(rows, tasks.at[task, "family"], weights[task] * min(len(rows) / 400, 1.0) ** 0.5)
        )
    return found


def _with_networks(
    tasks: list[PastTask],
    steps: int,
    validate: bool,
    rng: np.random.Generator,
    report: dict[str, Any],
    say: Say,
) -> Prior:
    """The shipped prior with each network retrained, unless that does worse on families left out."""
    import torch

    from smartcal.meta.prior._more_classes import train_more_classes
    from smartcal.meta.prior._two_classes import train_two_classes

    def counting(name: str, purpose: str) -> Callable[[int], None]:
        what = f"Training the prior for {name.replace('_', ' ')}, {purpose}"
        return lambda step: say(f"{what}: step {step:,} of {steps:,}")

    device, prior = "cuda" if torch.cuda.is_available() else "cpu", shipped_prior()
    two = [
        task if task.rows.n_classes == 2 else replace(task, weight=_DERIVED_WEIGHT * task.weight)
        for task in tasks
    ]
    more = [task for task in tasks if task.rows.n_classes > 2]
    for name, train, own in (
        ("two_classes", train_two_classes, two),
        ("more_classes", train_more_classes, more),
    ):
        if len({task.family for task in own}) < _LEAST_FAMILIES:
            continue
        report[name] = {"device": device, "loss_ratio": None, "used": True}
        unseen = [task for task in own if stable_seed("prior fold", task.family) % _HELD_OUT_SHARE == 0]
        tested = [task for task in unseen if (task.rows.n_classes == 2) == (own is two)]
        if validate and tested and len(unseen) < len(own):
            seen = [task for task in own if task not in unseen]
            trial = replace(prior, **{name: train(seen, steps, rng, device, counting(name, "on trial"))})  # type: ignore[arg-type]
            episodes = short_episodes(tested, _VALIDATION_EPISODES, rng)
            ratio = float(np.exp(log_ratio(episodes, [trial], prior)[0]))
            report[name] |= {"loss_ratio": round(ratio, 4), "used": ratio <= 1}
        if report[name]["used"]:
            prior = replace(prior, **{name: train(own, steps, rng, device, counting(name, "on all tasks"))})  # type: ignore[arg-type]
    return prior
