"""Checks several models on the same rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from smartcal.assessment._assess import Reader, assess_sample, outcomes_at, read_periods
from smartcal.assessment._assessment import Assessment, figure_as_json, figure_table
from smartcal.assessment._describe import describe_check
from smartcal.assessment._grades import Grades, GradeSpec, read_grades
from smartcal.assessment._means import Means
from smartcal.display import Block, Shown
from smartcal.doubts import Doubt
from smartcal.errors import InputError
from smartcal.inputs import (
    BaseRate,
    Label,
    Period,
    Sample,
    Schema,
    Segments,
    Times,
    kinds_by_name,
    listing,
    named_columns,
    read_seed,
)
from smartcal.stats import LEVEL, Figure

MOST_MODELS = 8


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Shown):
    """Several models' assessments on the same rows. `compare` makes one, and ``print`` shows all of it.

    Attributes
    ----------
    assessments : dict of name to Assessment

    Examples
    --------
    >>> found = compare({"old": [0.3, 0.6] * 20, "new": [0.1, 0.8] * 20}, [0, 1] * 20)
    >>> found.table["new"].loc["brier", "value"].round(3).item()
    0.025
    """

    assessments: dict[str, Assessment]
    _differences: dict[str, dict[str, Figure]]

    @property
    def table(self) -> pd.DataFrame:
        """The models' tables side by side, each under its name."""
        return pd.concat({name: found.table for name, found in self.assessments.items()}, axis=1)

    @property
    def differences(self) -> pd.DataFrame:
        """Each later model's AUC, Brier score and log loss minus the first's, with a paired interval."""
        return pd.concat({name: figure_table(rows) for name, rows in self._differences.items()}, axis=1)

    def to_dict(self) -> dict[str, Any]:
        """Everything as JSON values.

        Returns
        -------
        dict
            ``models`` holds each one's `Assessment.to_dict`, and ``differences`` those from the first.
        """
        return {
            "models": {name: found.to_dict() for name, found in self.assessments.items()},
            "differences": {
                name: {key: figure_as_json(figure) for key, figure in rows.items()}
                for name, rows in self._differences.items()
            },
        }

    def __repr__(self) -> str:
        return f"<Comparison of {listing(list(self.assessments))}>"

    def _blocks(self) -> list[Block]:
        return [block for blocks in describe_check(**self.to_dict()).values() for block in blocks]


def compare(
    scores: Mapping[str, ArrayLike] | pd.DataFrame,
    y: ArrayLike,
    *,
    segments: Segments | None = None,
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    time: ArrayLike | None = None,
    period: Period = "auto",
    base_rate: BaseRate | None = None,
    input_kind: str | Mapping[str, str] = "probabilities",
    normalise: bool = False,
    classes: ArrayLike | None = None,
    positive: Label | None = None,
    multi_label: bool = False,
    grades: GradeSpec | None = None,
    confidence: float = LEVEL,
    doubts: Iterable[Doubt] | None = None,
    random_state: int | np.random.Generator | None = 0,
) -> Comparison:
    """Check two to eight models side by side, on the same rows.

    Parameters
    ----------
    scores : mapping of name to array-like of shape (n,) or (n, K), or a frame with a column for each model
        The others are compared with the first. A frame may be of pandas, polars or Arrow.
    y, segments, groups, sample_weight, counts, time, period, base_rate, classes, positive
        As in `assess`.
    input_kind : str or mapping of name to str, default="probabilities"
        One kind for all, or the kinds of some by name. Ratings are compared by their AUC alone.
    normalise, multi_label, grades, confidence, doubts, random_state
        As in `assess`.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> found = compare({"old": [0.3, 0.6] * 20, "new": [0.1, 0.8] * 20}, [0, 1] * 20)
    >>> found.differences["new"].loc["brier", "value"].round(3).item()
    -0.1
    """
    if (given := named_columns(scores)) is None:
        raise InputError("scores must be a dict of scores by model, or a frame with a column for each.")
    _check_names(list(given))
    kinds, models = kinds_by_name(input_kind, list(given)), {}
    columns = {"sample_weight": sample_weight, "groups": groups, "segments": segments, "counts": counts}
    doubts = None if doubts is None else tuple(doubts)
    for name, values in given.items():
        try:
            reader = Reader(kinds[name], normalise, classes, positive, multi_label)
            models[name] = reader.read(values, y, doubts, **columns)
        except InputError as error:
            raise InputError(f"{name!r}: {error}") from error
    times = read_periods(time, period, y, counts)
    return compare_samples(
        models,
        base_rate=base_rate,
        times=times,
        grades=read_grades(grades, y),
        confidence=confidence,
        seed=read_seed(random_state),
    )


def _check_names(names: list[str]) -> None:
    if not 2 <= len(names) <= MOST_MODELS:
        raise InputError(
            f"A comparison takes 2 to {MOST_MODELS} distinct models; got {listing(names) or 'none'}."
        )


def compare_samples(
    models: Mapping[str, tuple[Sample, Schema, Iterable[Doubt]]],
    *,
    base_rate: BaseRate | None = None,
    times: Times | None = None,
    events: str = "such rows",
    notes: Sequence[str] = (),
    grades: Grades | None = None,
    confidence: float = LEVEL,
    seed: int = 0,
) -> Comparison:
    """`compare` for the same rows, in the same order, that have passed the gate with each model's scores."""
    _check_names(list(models))
    (first, (sample, schema, _)), *others = models.items()
    rows = outcomes_at(sample, schema, base_rate, confidence)
    baseline, differences = Means.of(rows), {}
    for name, (sample, its_schema, _) in others:
        own = outcomes_at(sample, its_schema, base_rate, confidence)
        ours, theirs = schema.classes.tolist(), its_schema.classes.tolist()
        # The labels of a row pair up by position; classes only have to be the same ones.
        same = ours == theirs if schema.many_labels else set(ours) == set(theirs)
        if not same or own.wording != rows.wording:
            raise InputError(
                f"{first!r} scores the classes {listing(ours)} but {name!r} scores {listing(theirs)}. "
                "Models can be compared only on the same classes, in the same order."
            )
        means = Means.of(own)
        keys = ("auc", "brier", "log_loss") if rows.claims_chances and own.claims_chances else ("auc",)
        differences[name] = {key: means.change_from(baseline, key) for key in keys}
    found = {
        name: assess_sample(
            *read,
            base_rate=base_rate,
            times=times,
            events=events,
            notes=notes,
            grades=grades,
            confidence=confidence,
            seed=seed,
        )
        for name, read in models.items()
    }
    return Comparison(found, differences)
