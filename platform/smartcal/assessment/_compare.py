"""Checks several models on the same rows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from smartcal.assessment._assess import assess_sample
from smartcal.assessment._assessment import Assessment, figure_as_json, part_blocks, verdict_lines
from smartcal.assessment._event import Event, Figure
from smartcal.assessment._measure import FIGURES
from smartcal.assessment._row_figures import around, auc_by_row, brier_by_row, log_loss_by_row
from smartcal.display import aligned, printable, with_interval
from smartcal.doubts import Doubt, doubts_about, guesses_about
from smartcal.errors import InputError
from smartcal.inputs import Array, Sample, Schema, Segments, listing, read_sample, read_seed

if TYPE_CHECKING:
    import pandas as pd

MOST_MODELS = 8
_BY_ROW = {"auc": auc_by_row, "brier": brier_by_row, "log_loss": log_loss_by_row}


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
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
    def table(self) -> "pd.DataFrame":
        """The models' tables side by side, each under its name."""
        import pandas as pd

        return pd.concat({name: found.table for name, found in self.assessments.items()}, axis=1)

    @property
    def differences(self) -> "pd.DataFrame":
        """Each later model's AUC, Brier score and log loss less the first's, with a paired 95% interval."""
        import pandas as pd

        tables = {
            name: pd.DataFrame(rows, index=Figure._fields).T for name, rows in self._differences.items()
        }
        return pd.concat(tables, axis=1)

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

    def __str__(self) -> str:
        names, table = [printable(name) for name in self.assessments], self.table
        named = list(zip(names, self.assessments.values(), strict=True))
        blocks = [verdict_lines(found, f"{name}: ") for name, found in named]
        rows = [
            [title, *(with_interval(Figure(*table[name].loc[key])) for name in self.assessments)]
            for key, (title, _) in FIGURES.items()
        ]
        changes = [
            [FIGURES[key][0], "", *(with_interval(found[key]) for found in self._differences.values())]
            for key in _BY_ROW
        ]
        blank = [""] * len(names)
        heading = [f"For {named[0][1].subject}", *names]
        blocks.append(aligned([heading, *rows, ["", *blank], [f"Less {names[0]}'s", *blank], *changes]))
        blocks += [lines for name, found in named for lines in part_blocks(found, f"{name}: ")]
        return "\n\n".join("\n".join(lines) for lines in blocks if lines)


def compare(
    scores: "Mapping[str, ArrayLike] | pd.DataFrame",
    y: ArrayLike,
    segments: Segments | None = None,
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    *,
    input_kind: str = "probabilities",
    classes: ArrayLike | None = None,
    random_state: int | np.random.Generator | None = 0,
) -> Comparison:
    """Check two to eight models side by side, on the same rows.

    Parameters
    ----------
    scores : mapping of name to array-like of shape (n,) or (n, K), or a frame with a column for each model
        The others are compared with the first.
    y, segments, groups, sample_weight, input_kind, classes, random_state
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
    if not hasattr(scores, "items"):
        raise InputError("scores must be a dict of scores by model, or a frame with a column for each.")
    given = list(scores.items())
    _check_names([str(name) for name, _ in given])
    models = {}
    for name, values in given:
        try:
            sample, schema = read_sample(
                values, y, sample_weight=sample_weight, groups=groups, segments=segments,
                input_kind=input_kind, classes=classes,
            )  # fmt: skip
        except InputError as error:
            raise InputError(f"{name!r}: {error}") from error
        models[str(name)] = (
            sample,
            schema,
            doubts_about(sample, schema, values, guesses_about(schema, classes)),
        )
    return compare_samples(models, seed=read_seed(random_state))


def _check_names(names: list[str]) -> None:
    if not 2 <= len(set(names)) == len(names) <= MOST_MODELS:
        raise InputError(
            f"A comparison takes 2 to {MOST_MODELS} distinct models; got {listing(names) or 'none'}."
        )


def compare_samples(
    models: Mapping[str, tuple[Sample, Schema, Iterable[Doubt]]], *, seed: int = 0
) -> Comparison:
    """`compare` for rows that have passed the input gate.

    Parameters
    ----------
    models : mapping of name to (Sample, Schema, doubts)
        The same rows, in the same order, with each model's scores.
    seed : int, default=0

    Returns
    -------
    Comparison

    Examples
    --------
    >>> from smartcal.inputs import read_sample
    >>> rows = (*read_sample([0.2, 0.7, 0.4, 0.9], [0, 1, 1, 0]), ())
    >>> compare_samples({"a": rows, "b": rows})
    <Comparison of 'a', 'b'>
    """
    _check_names(list(models))
    (first, (sample, schema, _)), *others = models.items()
    baseline = _row_values(Event.of_class(sample.present()))
    differences: dict[str, dict[str, Figure]] = {}
    for name, (sample, its_schema, _) in others:
        ours, theirs = schema.classes.tolist(), its_schema.classes.tolist()
        if ours != theirs and (len(ours) == 2 or set(ours) != set(theirs)):
            raise InputError(
                f"{first!r} scores the classes {listing(ours)} but {name!r} scores {listing(theirs)}. "
                "Models can be compared only on the same classes, in the same order."
            )
        event, differences[name] = Event.of_class(sample.present()), {}
        for key, values in _row_values(event).items():
            change = (values - baseline[key])[event.rows]
            differences[name][key] = around(event.share @ change, event.margin(change - event.share @ change))
    found = {
        name: assess_sample(rows, read, doubts=doubts, seed=seed)
        for name, (rows, read, doubts) in models.items()
    }
    return Comparison(found, differences)


def _row_values(event: Event) -> dict[str, Array]:
    """In the sample's order, in which two models' rows pair up."""
    position = np.argsort(event.rows)
    return {key: by_row(event)[position] for key, by_row in _BY_ROW.items()}
