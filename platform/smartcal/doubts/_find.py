"""The checks, and the words for what each finds."""

from collections.abc import Collection, Mapping
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from smartcal.doubts._doubt import GUESSES, Doubt, Guess
from smartcal.doubts._label_order import misplaced_labels
from smartcal.doubts._misreading import Reading, never_above_zero, other_scale
from smartcal.doubts._repeats import code_keys, copies_of_cases, looks_tallied, score_keys
from smartcal.doubts._several import doubts_about_each, named
from smartcal.inputs import (
    FEW_ROWS,
    Label,
    LabelScores,
    Sample,
    Schema,
    Segments,
    check_choice,
    classes_named_in,
    read_gapped,
    read_label_scores,
    read_matrix,
    read_sample,
    share_like_probabilities,
    single_rows,
)

# In fewer rows, a pattern of scores and labels may be chance.
_LEAST_ROWS = 20
# A few logits lie in [0, 1] by chance, but they do not also sum to 1 this closely.
_LEAST_BATCH, _TIGHT_SUM = 5, 1e-6
# A batch is spared if rows like the fitted ones look like probabilities more often than this over its rows.
_FALSE_REFUSALS = 0.05


def find_doubts(
    scores: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    segments: Segments | None = None,
    counts: ArrayLike | None = None,
    input_kind: str = "probabilities",
    normalise: bool = False,
    classes: ArrayLike | None = None,
    positive: Label | None = None,
    multi_label: bool = False,
    guesses: Collection[Guess] | None = None,
    identifiers: Mapping[str, ArrayLike] | None = None,
) -> tuple[Doubt, ...]:
    """Look for signs that scores or labels were misread, such as reversed scores or repeated rows.

    Every fit, check and command runs this. Most of its tests need at least 20 rows.

    Parameters
    ----------
    scores, y, sample_weight, groups, segments, counts
        As for `SmartCal.fit`.
    input_kind, normalise, classes, positive
        As for `SmartCal`.
    multi_label : bool, default=False
        Whether ``y`` is (n, L), and a row can have several labels or none.
    guesses : collection of str, default=None
        What had to be guessed. "class_order": the caller did not say which class each column scores.
        "score_column", "label_column": another column of the file could have been taken instead.
        None is "class_order" unless ``classes`` settles it.
    identifiers : mapping of name to array-like of shape (n,), default=None
        Other columns of the file that might name the case in each row, as integer codes.

    Returns
    -------
    tuple of Doubt
        Those that are not settled come first. It is empty for ordinary input.

    Notes
    -----
    These signs raise a doubt. Each is followed by its likely cause, and by what resolves it.

    - A class's scores are clearly lower in its own rows. The column is another class's: pass ``positive``
      for one column, or ``classes`` for two.
    - Columns fit other classes or labels better than their own. They are in a different order: pass
      ``classes``, or with many labels name the columns.
    - A weak score is never under one half. It is the confidence in a predicted class: pass ``--predicted``,
      or else ``positive``.
    - Weak scores fall from column to column in every row. They are sorted by rank: give a column for each
      class, and pass ``classes``.
    - The scores are only 0 and 1, and the file has another possible column. They are predicted classes:
      pass ``--scores``.
    - The label is the top class in every row, more often than luck explains. The labels are predictions:
      pass ``--label``.
    - Many rows repeat with their labels. They are copies, as from oversampling or repeated cross-validation:
      pass ``groups``.
    - The weights are whole numbers, and the rows look like a tally. They are counts: pass them as
      ``counts``, or pass ``counts=1`` if they really are relative weights.
    - Logits or percentages all lie between 0 and 1, and sum to 1 if there are several columns. They are
      probabilities: give the logits, or fit on probabilities.
    - Later ratings lie far outside the fitted ones, or fill a much shorter scale. The scale has changed:
      give ratings on the fitted scale, or fit again.
    - The scores claim to tell the classes apart, but do not. The model is weak, or the labels belong to
      other rows. This is the one doubt that only warns, and never stops a fit.

    A doubt is settled once the caller has stated what it questions, for example with ``classes``. A column's
    name or ``positive`` does not settle scores that clearly run against the labels.

    The rows do not always show a mistake. Exchanged columns pass if their classes are much alike or have few
    rows. Copied rows pass if the scores take few distinct values, as a tree's do, and the rows are shuffled
    or only some are copied.

    Examples
    --------
    >>> scores, y = [0.9, 0.7, 0.4, 0.2, 0.1] * 8, [0, 0, 1, 1, 1] * 8
    >>> [(doubt.kind, doubt.flag) for doubt in find_doubts(scores, y)]
    [('reversed', '--positive 0')]
    """
    rows: dict[str, Any] = {
        "sample_weight": sample_weight,
        "groups": groups,
        "segments": segments,
        "counts": counts,
    }
    sample, schema = read_sample(
        scores,
        y,
        **rows,
        input_kind=input_kind,
        normalise=normalise,
        classes=classes,
        positive=positive,
        multi_label=multi_label,
    )
    guesses = guesses_about(schema, classes) if guesses is None else guesses
    return doubts_about(sample, schema, scores, guesses, identifiers)


def guesses_about(schema: Schema, classes: Any) -> tuple[Guess, ...]:
    """What the caller's own ``classes`` leave a guess.

    A column's name or ``positive`` says how it is read, but does not vouch for values that run against the
    labels.
    """
    if schema.many_labels or classes is None:
        return ("class_order",)
    taken = schema.classes.tolist()
    stated = (
        bool(schema.scores)
        or schema.columns is None
        or classes_named_in(schema.columns, taken) in (None, taken)
    )
    return () if stated else ("class_order",)


def doubts_about(
    sample: Sample,
    schema: Schema,
    scores: ArrayLike | None,
    guesses: Collection[Guess],
    identifiers: Mapping[str, ArrayLike] | None = None,
) -> tuple[Doubt, ...]:
    """`find_doubts` for what the gate made of ``scores``. None for them leaves out `doubts_about_scores`."""
    for guess in guesses:
        check_choice("guesses", guess, GUESSES)
    found: list[Doubt | None] = [_tallied_weights(sample)]
    if scores is not None:
        # A first fit has no earlier rows to show that such logits are usual.
        found += doubts_about_scores(scores, schema, first_fit=not sample.later)
    if (rows := sample.present()).n_rows >= _LEAST_ROWS:
        if schema.many_labels:
            rows = rows if rows.counts is None else single_rows(rows, max(len(rows), FEW_ROWS), 0)
            matrix, labels = cast(LabelScores, rows.scores).matrix, schema.classes.tolist()
            found.append(misplaced_labels(matrix, rows.y, labels, settled="class_order" not in guesses))
            if schema.input_kind == "logits" and not sample.later:
                found.append(never_above_zero(matrix, matrix, rows.y, rows.weight))
        elif schema.scores:
            found += doubts_about_each(sample, schema, guesses, _LEAST_ROWS)
        else:
            found += Reading(rows, schema, scores, guesses).doubts()
        found.append(None if found[0] else _repeated_rows(sample, identifiers or {}))
    return tuple(sorted(filter(None, found), key=lambda doubt: doubt.settled))


def doubts_about_scores(scores: ArrayLike, schema: Schema, *, first_fit: bool = False) -> tuple[Doubt, ...]:
    """The doubts that need no labels, about scores that are read by ``schema``."""
    if schema.scores:
        found: list[Doubt] = []
        for name, given in schema.by_score(scores).items():
            matrix = read_gapped((own := schema.scores[name]).score_columns(given))
            if len(rows := matrix[~np.isnan(matrix[:, 0])]):
                found += [named(name, doubt) for doubt in doubts_about_scores(rows, own, first_fit=first_fit)]
        return tuple(found)
    if (kind := schema.input_kind) not in ("logits", "percentages", "ratings") or schema.normalise:
        return ()
    given = schema.score_columns(scores)
    matrix = read_label_scores(given, schema.kind) if schema.many_labels else read_matrix(given)
    if kind == "ratings":
        return tuple(filter(None, [None if first_fit else other_scale(matrix, schema)]))
    summing = matrix.shape[1] > 1 and not schema.many_labels
    if matrix.min() < 0 or matrix.max() > 1 or share_like_probabilities(matrix, summing=summing) < 1:
        return ()
    # Decision values x may be given as (0, x), and those on a margin are 1.
    if matrix.shape[1] == 2 and not matrix[:, 0].any():
        return ()
    # Equal rows tell no more than one of them does.
    matrix = matrix if np.ptp(matrix, axis=0).any() else matrix[:1]
    if (n_rows := len(matrix)) < _LEAST_BATCH:
        unlikely = (
            np.abs(matrix.sum(axis=1) - 1).max() <= _TIGHT_SUM if summing else matrix.size >= _LEAST_ROWS
        )
        if not (unlikely and matrix.min() > 0 and matrix.max() < 1):
            return ()
    if not first_fit and schema.like_probabilities**n_rows > _FALSE_REFUSALS / n_rows:
        return ()
    return (
        Doubt(
            "probabilities as logits" if kind == "logits" else "probabilities as percentages",
            f"The scores are read as {kind}, but all lie in [0, 1]{' and sum to 1' * summing}.",
            f"They are probably probabilities. Real {kind} pass once any row lies outside that range.",
            f'the real {kind}, or fit without input_kind="{kind}"',
            f"the real {kind}, or fit without --{'logits' if kind == 'logits' else 'kind'}",
        ),
    )


def _tallied_weights(sample: Sample) -> Doubt | None:
    if not (sample.whole_weights and looks_tallied(sample)):
        return None
    return Doubt(
        "tallied weights",
        "The weights are whole numbers, and the rows look like a tally of scores and labels.",
        "They are probably counts. Taken as relative weights, they would stand for far fewer rows.",
        "counts= in place of sample_weight=, or counts=1 beside it if they are relative",
        "--count COL in place of --weight, or --count 1 beside it",
    )


def _repeated_rows(sample: Sample, identifiers: Mapping[str, ArrayLike]) -> Doubt | None:
    positions = np.arange(len(sample)) if sample.positions is None else sample.positions
    # Groups say which rows belong together, and counts above 1 say that equal rows are independent.
    # The gate turns a small count into rows that follow each other.
    if sample.groups is not None or sample.n_rows > len(sample) or (positions[1:] == positions[:-1]).any():
        return None
    cause = "They are probably copies of one case, and would be counted as independent evidence."
    for name, codes in identifiers.items():
        if copies := copies_of_cases(sample, code_keys(np.asarray(codes)[positions]), of_most=True):
            finding = f"Each value of {name!r} appears in about {copies[0]} rows, all with the same label."
            return Doubt("repeated rows", finding, cause, "groups=", f"--group {name}")
    if copies := copies_of_cases(sample, score_keys(sample)):
        size, share = copies
        which = "each" if share > 0.95 else f"for {max(share, 0.01):.0%} of the distinct scores"
        finding = f"The same scores and label appear in about {size} rows {which}."
        return Doubt("repeated rows", finding, cause, "groups= naming each row's case", "--group")
    return None
