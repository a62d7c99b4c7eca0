"""Chooses the settings that a search starts from."""

import numpy as np

from smartcal.calibrators import Setting, grid_settings
from smartcal.inputs import Sample
from smartcal.meta import MetaModel, advise
from smartcal.tuning._preserve import Preserve, order_keeping, orders_classes

# Below either count, held-out folds cannot tell a flexible map from a lucky one.
_FEW_ROWS = 40
_FEW_MINORITY_ROWS = 4
_SIMPLE = (
    Setting.of("temperature", smoothing=0.3),
    Setting.of("structured_vector"),
    Setting.of("link"),
    Setting.of("temperature", smoothing=1.0),
)


def shortlist_length(budget: int) -> int:
    """How many trials go to recommended settings. Optuna gets the rest, and a larger share of more."""
    return budget if budget <= 5 else min(budget - 1, 4 + (budget + 1) // 2)


def first_settings(
    sample: Sample,
    metric: str,
    budget: int,
    pool: list[str],
    model: MetaModel,
    classifier: str | None,
    preserve: Preserve,
) -> tuple[list[Setting], int, list[str]]:
    """The settings to start from, the number of trials, and what the user should know of them."""
    in_order = orders_classes(preserve, sample.n_classes)
    if in_order:
        pool = list(dict.fromkeys(setting.calibrator for setting in order_keeping(grid_settings(pool))))
    notes = []
    if shortage := _shortage(sample):
        simple = [setting for setting in _SIMPLE if setting.calibrator in pool][:budget]
        note = f"There are too few rows to tell calibrators apart ({shortage})"
        if simple:
            return simple, len(simple), [f"{note}, so only the simplest maps were tried."]
        notes.append(f"{note}, and none of the simplest maps is in the pool.")
    advice = advise(sample, metric, shortlist_length(budget), pool, model, classifier, in_order=in_order)
    return [item.setting for item in advice.ranked], budget, notes + advice.notes


def _shortage(sample: Sample) -> str | None:
    n_rows, minority = min(len(sample), sample.total_weight), len(sample) - np.bincount(sample.y).max()
    if n_rows < _FEW_ROWS:
        return f"{n_rows:.4g}{' by weight' if n_rows < len(sample) else ''}"
    return f"{minority} outside the commonest class" if minority < _FEW_MINORITY_ROWS else None
