"""The checks, and the words for what each finds."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from smartcal.doubts._doubt import GUESSES, Doubt, Guess, Kind
from smartcal.doubts._label_order import doubts_about_labels
from smartcal.doubts._repeats import code_keys, rows_per_case, score_keys
from smartcal.doubts._signal import Auc, Rows, better_order, mean_auc
from smartcal.inputs import (
    LabelScores,
    Sample,
    Schema,
    check_choice,
    class_named_in,
    paired_by_name,
    read_matrix,
    read_sample,
)

# In fewer rows, any of these patterns may be chance.
_LEAST_ROWS = 20
# Scores that rank this well belong to these labels, whatever else is odd about them.
_USEFUL_AUC = 0.6
_NO_SIGNAL_AUC, _REVERSED_AUC = 0.58, 0.3
_CLEAR_Z, _LIKELY_Z = 3.0, 2.0
# A mean probability this far above its class's share is more than a weak model's usual error.
_WIDE_GAP = 0.1
# By the scores' own account, getting every row right is too unlikely below this log probability.
_LOG_TOO_LUCKY = -12.0
_SUM_SLACK = 0.02
_MOST_LISTED = 20


def find_doubts(
    scores: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    input_kind: str = "probabilities",
    classes: ArrayLike | None = None,
    guesses: Collection[Guess] | None = None,
    identifiers: Mapping[str, ArrayLike] | None = None,
) -> tuple[Doubt, ...]:
    """Ask whether scores and labels can be what they were taken for.

    Parameters
    ----------
    scores : array-like of shape (n,) or (n, K)
    y : array-like of shape (n,)
    sample_weight, groups : array-like of shape (n,), default=None
    input_kind : "probabilities" or "logits", default="probabilities"
    classes : array-like of shape (K,), default=None
        As in `SmartCal`.
    guesses : collection of str, default=None
        What the reading guessed. "class_order": nothing said which class each column scores.
        "score_column", "label_column": another column of the file could have been taken instead.
        None is "class_order" unless ``classes`` or the columns' names settle it.
    identifiers : mapping of name to array-like of shape (n,), default=None
        Other columns of the file that might name the case in each row, as integer codes.

    Returns
    -------
    tuple of Doubt
        Open doubts first. Empty for ordinary input.

    Examples
    --------
    >>> scores, y = [0.9, 0.7, 0.4, 0.2, 0.1] * 8, [0, 0, 1, 1, 1] * 8
    >>> [(doubt.kind, doubt.flag) for doubt in find_doubts(scores, y)]
    [('reversed', '--positive 0')]
    """
    sample, schema = read_sample(
        scores, y, sample_weight=sample_weight, groups=groups, input_kind=input_kind, classes=classes,
    )  # fmt: skip
    guesses = guesses_about(schema, classes) if guesses is None else guesses
    return doubts_about(sample, schema, scores, guesses, identifiers)


def guesses_about(schema: Schema, classes: ArrayLike | None) -> tuple[Guess, ...]:
    """What the input gate guessed when it read scores that came with these ``classes``, or with none.

    Parameters
    ----------
    schema : Schema
    classes : array-like or None
        The caller's own argument.

    Returns
    -------
    tuple of str

    Examples
    --------
    >>> guesses_about(read_sample([0.2, 0.7], [0, 1])[1], None)
    ('class_order',)
    """
    if schema.confidence:
        return ()
    if schema.many_labels:
        return ("class_order",) if paired_by_name(schema.columns, schema.layout.outcomes) is None else ()
    names, columns = schema.classes.tolist(), schema.columns or ()
    # The first and last names show it for all, without comparing every name with every class.
    named = bool(columns) and all(
        class_named_in(columns[k], names) == names[k] for k in ((-1,) if len(columns) == 1 else (0, -1))
    )
    return () if named or classes is not None else ("class_order",)


def doubts_about(
    sample: Sample,
    schema: Schema,
    scores: ArrayLike | None,
    guesses: Collection[Guess],
    identifiers: Mapping[str, ArrayLike] | None = None,
) -> tuple[Doubt, ...]:
    """`find_doubts` for rows that have passed the input gate.

    Parameters
    ----------
    sample, schema : Sample, Schema
        What the gate made of ``scores``.
    scores : array-like or None
        The scores as they were given. None leaves out `doubts_about_scores`.
    guesses, identifiers
        As in `find_doubts`.

    Returns
    -------
    tuple of Doubt

    Examples
    --------
    >>> scores, y = [0.1, 0.3, 0.6, 0.8] * 10, [0, 0, 1, 1, 0, 1, 0, 1] * 5
    >>> doubts_about(*read_sample(scores, y), scores, ["class_order"])
    ()
    """
    for guess in guesses:
        check_choice("guesses", guess, GUESSES)
    if np.count_nonzero(sample.weight) < _LEAST_ROWS:
        return ()
    if schema.many_labels:
        matrix, labels = cast(LabelScores, sample.scores).matrix, schema.classes.tolist()
        in_order = doubts_about_labels(matrix, sample.y, labels, named="class_order" not in guesses)
        return (*doubts_about_scores(matrix.ravel("K"), schema.input_kind), *in_order)
    rows = Rows.drawn_from(sample)
    reading = _Reading(sample, rows, mean_auc(rows), schema.classes.tolist(), frozenset(guesses))
    # A confidence is meant to be that of the predicted class.
    usual = ("never under one half",) if schema.confidence else ()
    found = [
        *(() if scores is None else doubts_about_scores(scores, schema.input_kind)),
        # The first of these explains what the later ones would find.
        next((d for d in reading.misplaced_scores() if d.kind not in usual), None),
        reading.hard_predictions(),
        reading.predicted_labels(),
        _repeated_rows(sample, identifiers or {}),
    ]
    return tuple(sorted((doubt for doubt in found if doubt), key=lambda doubt: doubt.settled))


def doubts_about_scores(scores: ArrayLike, input_kind: str) -> tuple[Doubt, ...]:
    """The doubts that need no labels, for the rows that a calibrator is applied to.

    Parameters
    ----------
    scores : array-like of shape (n,) or (n, K)
    input_kind : "probabilities" or "logits"
        What they are taken for.

    Returns
    -------
    tuple of Doubt

    Examples
    --------
    >>> doubts_about_scores([[0.2, 0.8], [0.6, 0.4]], "logits")[0].kind
    'probabilities as logits'
    """
    if input_kind != "logits":
        return ()
    matrix = read_matrix(scores)
    if matrix.min() < 0 or matrix.max() > 1:
        return ()
    lone = matrix.shape[1] == 1
    if len(matrix) < _LEAST_ROWS if lone else np.abs(matrix.sum(axis=1) - 1).max() > _SUM_SLACK:
        return ()
    return (
        Doubt(
            "probabilities as logits",
            f"The scores are taken for logits, but all lie in [0, 1]{'' if lone else ' and sum to 1'}.",
            "They are probably probabilities. A calibrator takes only the kind that it was fitted on.",
            'the logits, or a fit with input_kind="probabilities"',
            "without --logits",
        ),
    )


@dataclass(frozen=True)
class _Reading:
    sample: Sample
    rows: Rows
    auc: Auc | None
    classes: list[object]
    guesses: frozenset[Guess]

    def _doubt(
        self, kind: Kind, finding: str, cause: str, rests_on: tuple[Guess, ...], order: list[object] | None
    ) -> Doubt:
        """``order`` is the likely class of each column, where the rows suggest one."""
        listed = order is not None and len(order) <= _MOST_LISTED
        if len(self.classes) == 2:
            class_flag = f"--positive {order[1]}" if order else "--positive"
        else:
            class_flag = f"--classes {','.join(map(str, order))}" if order and listed else "--classes"
        flags = {"class_order": class_flag, "score_column": "--scores", "label_column": "--label"}
        guessed = [guess for guess in rests_on if guess in self.guesses]
        named = guessed or rests_on
        argument = f"classes={order if listed else '[...]'}" if "class_order" in named else ""
        return Doubt(kind, finding, cause, argument, " and ".join(flags[g] for g in named), not guessed)

    def misplaced_scores(self) -> Iterator[Doubt]:
        """Signs that the columns do not score the classes that they were taken for."""
        auc, proba, names = self.auc, self.sample.scores.proba, self.classes
        if auc is None:
            return
        binary, weak = len(names) == 2, auc.value < _USEFUL_AUC
        shares = self.sample.class_weight / self.sample.total_weight
        excess = np.average(self.rows.proba, axis=0, weights=self.rows.weight) - shares
        varies = np.ptp(self.rows.proba[:, -1]) > 0
        backwards = binary and (auc.z < -_LIKELY_Z or auc.value < _REVERSED_AUC)
        either: tuple[Guess, ...] = ("class_order", "score_column")
        if binary and varies and weak and excess[1] > _WIDE_GAP and proba[:, 1].min() >= 0.5:
            yield self._doubt(
                "never under one half",
                f"The score taken for the probability of {names[1]!r} is never under one half, yet "
                f"{shares[1]:.0%} of the rows have that class.",
                "It is probably the confidence in a predicted class, which differs from row to row"
                + (f", or the probability of {names[0]!r}." if backwards else "."),
                either,
                None,
            )
        if varies and weak and (excess[0] > _WIDE_GAP or not binary) and _falls_in_every_row(proba):
            yield self._doubt(
                "falling in every row",
                "The scores fall from the first column to the last in every row.",
                "They are probably sorted by rank, and need pairing with each row's own list of classes"
                + (", or the two columns are swapped." if backwards else "."),
                either,
                None,
            )
        if backwards:
            yield self._doubt(
                "reversed",
                f"The scores taken for {names[1]!r} are lower in that class's own rows than in the others "
                f"(AUC {auc.value:.2f}).",
                f"They probably belong to {names[0]!r}.",
                ("class_order",) if "class_order" in self.guesses else GUESSES,
                names[::-1],
            )
        if not binary and (order := better_order(self.rows, weak=weak)) is not None:
            moved = [names[k] for k in np.flatnonzero(order != np.arange(len(order)))]
            listing = ", ".join(map(repr, moved[:5])) + (", ..." if len(moved) > 5 else "")
            yield self._doubt(
                "other class order",
                f"The columns taken for {listing} fit other classes better than their own.",
                "The columns are probably in another order than the classes.",
                ("class_order",),
                [names[k] for k in order],
            )
        claims_more = auc.claimed - auc.value > _CLEAR_Z * auc.error
        if auc.value < _NO_SIGNAL_AUC and auc.z < _CLEAR_Z and claims_more:
            yield self._doubt(
                "no signal",
                f"The scores tell the classes apart no better than chance (AUC {auc.value:.2f}, where they "
                f"claim {auc.claimed:.2f}), so calibration can only flatten them to the classes' shares.",
                "Unless the model is that weak, they belong to other rows, classes or labels.",
                GUESSES,
                None,
            )

    def hard_predictions(self) -> Doubt | None:
        # A tree's scores are the same, so this is a doubt only where another column could be meant.
        if "score_column" not in self.guesses or not np.isin(self.rows.proba, (0, 1)).all():
            return None
        return self._doubt(
            "only 0 and 1",
            "The scores are only 0 and 1.",
            "They are probably a predicted class, with the probabilities in another column.",
            ("score_column",),
            None,
        )

    def predicted_labels(self) -> Doubt | None:
        rows, sample = self.rows, self.sample
        top = rows.proba.max(axis=1)
        if self.auc is None or (rows.proba[np.arange(len(top)), rows.y] < top).any():
            return None
        too_lucky = np.log(top).sum() < _LOG_TOO_LUCKY
        if not (too_lucky or ("label_column" in self.guesses and top.min() == 1)):
            return None
        proba = sample.scores.proba
        if ((proba[np.arange(len(sample)), sample.y] < proba.max(axis=1)) & (sample.weight > 0)).any():
            return None
        return self._doubt(
            "labels equal the top class",
            "The label is the class with the highest score in every row.",
            "Unless the model is perfect, these labels are its predictions and not the truth.",
            ("label_column",),
            None,
        )


def _falls_in_every_row(proba: np.ndarray) -> bool:
    return all((proba[:, k] >= proba[:, k + 1]).all() for k in range(proba.shape[1] - 1))


def _repeated_rows(sample: Sample, identifiers: Mapping[str, ArrayLike]) -> Doubt | None:
    if sample.groups is not None or sample.counted:
        return None
    cause = "They are probably copies of one case, which count as more evidence than they are."
    for name, codes in identifiers.items():
        if copies := rows_per_case(sample, code_keys(np.asarray(codes))):
            finding = f"Each value of {name!r} stands in about {copies:.0f} rows, all with the same label."
            return Doubt("repeated rows", finding, cause, "groups=", f"--group {name}")
    if copies := rows_per_case(sample, score_keys(sample)):
        finding = f"The same scores and label stand in about {copies:.0f} rows each."
        return Doubt("repeated rows", finding, cause, "groups= naming each row's case", "--group")
    return None
