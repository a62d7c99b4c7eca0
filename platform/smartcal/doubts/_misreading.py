"""Signs that scores and labels of one class for each row were taken for something that they are not."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from scipy.special import betainc, log_expit

from smartcal.doubts._doubt import GUESSES, Doubt, Guess, Kind
from smartcal.inputs import (
    Array,
    Sample,
    Schema,
    classes_named_in,
    listing,
    read_matrix,
    share_like_probabilities,
    usual_positive,
)
from smartcal.metrics.ranking import USEFUL_AUC, Auc, better_order, mean_auc, thinned

_NO_SIGNAL_AUC, _CLEAR_Z = 0.58, 3.0
# A mean probability this far above its class's share is more than a weak model's usual error.
_WIDE_GAP = 0.1
# Right scores hardly ever miss a class's share by this much, so less evidence shows that they are reversed.
_MIRRORED_GAP, _MIRRORED_Z = 0.6, 1.5
# By the scores' own account, getting every row right is too unlikely below this log probability.
_LOG_TOO_LUCKY = -12.0
# Logits that stay under this give nearly the probabilities that logarithms would.
_NEAR_HALF = -1.0
# So many logits within a step of 0, with none beyond it, show a wall there.
_CROWD, _STEP = 8, 0.25
_LEAST_DOUBT = 0.01
_MOST_LISTED = 20
# A tail or a drift may take this share of the ratings beyond the fitted ones, but not clearly more.
_STRAY_SHARE, _CLEAR_P = 0.05, 1e-4
# The usual tops of rating scales. A batch shows one if this many rows end there, and this share is near it.
_TOPS, _LEAST_BATCH, _NEAR_TOP_SHARE = (1, 5, 10), 30, 0.2
_FLAGS = {"class_order": "--classes", "score_column": "--scores", "label_column": "--label"}


class Reading:
    """Rows as the gate read them from ``scores``, and what it guessed in doing so."""

    def __init__(self, sample: Sample, schema: Schema, scores: Any, guesses: Collection[Guess]) -> None:
        self.sample, self.schema, self.scores, self.guesses = sample, schema, scores, guesses
        self.rows, self.classes = thinned(sample), schema.classes.tolist()

    def doubts(self) -> list[Doubt | None]:
        auc, kind = mean_auc(self.rows), self._not_logits()
        if auc is None:
            return [kind, self._hard_predictions()]
        # The first sign of misplaced scores explains what the later ones would find.
        return [kind, next(self._misplaced(auc), None), self._hard_predictions(), self._predicted_labels()]

    def _not_logits(self) -> Doubt | None:
        """Any numbers pass as logits, so only their range can show that they are something else."""
        if self.schema.input_kind != "logits" or self.scores is None or self.sample.later:
            return None
        given = read_matrix(self.scores)
        if given.shape[1] == 1:
            rows = self.rows
            return never_above_zero(given, np.diff(rows.scores.log_proba), rows.y[:, None], rows.weight)
        total = given.sum(axis=1)
        # Rows that sum to 1 have a doubt of their own, which needs no labels.
        if given.min() < 0 or total.max() > 1.02 or share_like_probabilities(given, summing=True) == 1:
            return None
        return Doubt(
            "probabilities as logits",
            "The scores are taken for logits, but none is under 0 and no row sums to over 1.",
            "They are probably the probabilities of options that leave some mass out.",
            'normalise=True in place of input_kind="logits"',
            "--normalise in place of --logits",
        )

    def _doubt(
        self, kind: Kind, finding: str, cause: str, rests_on: tuple[Guess, ...], *remedy: str
    ) -> Doubt:
        """``remedy`` is an argument and a flag. By default it is to state what was guessed."""
        guessed = [guess for guess in rests_on if guess in self.guesses]
        named = guessed or rests_on
        usual = ("classes=[...]" if "class_order" in named else "", " and ".join(_FLAGS[g] for g in named))
        argument, flag = remedy or usual
        return Doubt(kind, finding, cause, argument, flag, not guessed)

    def _other_order(self, kind: Kind, finding: str, cause: str, order: Array) -> Doubt:
        """``order`` is the class that each column seems to score."""
        schema, taken, likely = self.schema, self.classes, [self.classes[k] for k in order]
        if "class_order" not in self.guesses:
            return self._doubt(kind, finding, cause, GUESSES[1:])
        if schema.confidence or schema.rebuilds:
            cause = "They are probably the chance of being wrong, or the labels are exchanged."
            return self._doubt(kind, finding, cause, GUESSES, "the confidence in the predicted class", "")
        if not self.sample.later and self._is_lone():
            if schema.positive is not None and usual_positive(taken, lone=False) is None:
                # Another positive class would also change what a base rate or a rule is about.
                return self._doubt(kind, finding, cause, GUESSES, *_naming(likely))
            if schema.columns != ("",):  # the name of one of several scores says nothing of its class
                cause += f" For {taken[1]!r} to stay the positive class, name the column 'p_{taken[0]}'."
            return self._doubt(
                kind, finding, cause, GUESSES, f"positive={taken[0]!r}", f"--positive {taken[0]}"
            )
        named = schema.columns is not None and classes_named_in(schema.columns, taken) == taken
        if self.sample.later or named:
            # Another order would contradict the names or the earlier fit, so the input itself must change.
            cause += " Correct the scores or the labels, unless both are right as they stand."
            argument, flag = _naming(taken)
            return self._doubt(kind, finding, cause, GUESSES, f"that correction, or else {argument}", flag)
        return self._doubt(kind, finding, cause, GUESSES, *_naming(likely))

    def _is_lone(self) -> bool:
        """Whether a first fit was given a single score column."""
        width = len(self.schema.columns or ()) if self.scores is None else read_matrix(self.scores).shape[1]
        return width == 1

    def _misplaced(self, auc: Auc) -> Iterator[Doubt]:
        """Signs that the columns do not score the classes that they were taken for."""
        rows, proba, names = self.rows, self.sample.scores.proba, self.classes
        binary, shares = len(names) == 2, self.sample.class_weight / self.sample.total_weight
        excess = rows.weight @ rows.scores.proba / rows.total_weight - shares
        order = better_order(rows, auc, *([_MIRRORED_Z] if binary and excess.max() > _MIRRORED_GAP else []))
        weak = auc.value < USEFUL_AUC and auc.z < _CLEAR_Z and np.ptp(rows.scores.proba[:, -1]) > 0
        either: tuple[Guess, ...] = ("class_order", "score_column")
        if (
            binary
            and weak
            and excess[1] > _WIDE_GAP
            and proba[:, 1].min() >= 0.5
            and not self.schema.confidence
        ):
            yield self._doubt(
                "never under one half",
                f"The score taken for the probability of {names[1]!r} is never under one half, yet "
                f"{shares[1]:.0%} of the rows have that class.",
                "It is probably the confidence in a predicted class, which differs from row to row"
                + (f", or the probability of {names[0]!r}." if order is not None else "."),
                either,
                "the probability of one class, which positive= names",
                "--predicted COL for a confidence, or --positive",
            )
        if weak and (excess[0] > _WIDE_GAP or not binary) and (proba[:, :-1] >= proba[:, 1:]).all():
            yield self._doubt(
                "falling in every row",
                "The scores fall from the first column to the last in every row.",
                "They are probably sorted by rank, and need pairing with each row's own list of classes"
                + (", or the two columns are swapped." if binary and order is not None else "."),
                either,
                "a column for each class, which classes= names",
                "--scores and --classes",
            )
        if order is not None and binary:
            finding = (
                f"The scores taken for {names[1]!r} are lower in that class's own rows than in the others "
                f"(AUC {auc.value:.2f})."
            )
            yield self._other_order("reversed", finding, f"They probably belong to {names[0]!r}.", order)
        elif order is not None:
            moved = listing([names[k] for k in np.flatnonzero(order != np.arange(len(order)))], 5)
            finding = f"The columns taken for {moved} fit other classes better than their own."
            cause = "The columns are probably in another order than the classes."
            yield self._other_order("other class order", finding, cause, order)
        if auc.value < _NO_SIGNAL_AUC and auc.z < _CLEAR_Z and auc.claimed - auc.value > _CLEAR_Z * auc.error:
            yield self._doubt(
                "no signal",
                f"The scores tell the classes apart no better than chance (AUC {auc.value:.2f}, where they "
                f"claim {auc.claimed:.2f}), so calibration can only flatten them to the classes' shares.",
                "Unless the model is that weak, they belong to other rows, classes or labels.",
                GUESSES,
            )

    def _hard_predictions(self) -> Doubt | None:
        # A tree's scores are the same, so this is a doubt only where another column could be meant.
        if "score_column" not in self.guesses or not np.isin(self.rows.scores.proba, (0, 1)).all():
            return None
        cause = "They are probably a predicted class, with the probabilities in another column."
        return self._doubt("only 0 and 1", "The scores are only 0 and 1.", cause, ("score_column",))

    def _predicted_labels(self) -> Doubt | None:
        top = self.rows.scores.confidence
        too_lucky = np.log(top).sum() < _LOG_TOO_LUCKY
        if not (too_lucky or ("label_column" in self.guesses and top.min() == 1)):
            return None
        if not (_always_on_top(self.rows) and _always_on_top(self.sample.present())):
            return None
        return self._doubt(
            "labels equal the top class",
            "The label is the class with the highest score in every row.",
            "Unless the model is perfect, these labels are its predictions and not the truth.",
            ("label_column",),
        )


def never_above_zero(given: Array, logits: Array, y: Array, weight: Array) -> Doubt | None:
    """A rare event's logits may all be negative too, but they thin out towards 0 and fit the labels.

    ``logits`` and ``y`` are (n, labels), for some or all of the ``given`` rows.
    """
    if not _NEAR_HALF < given.max() <= 0:
        return None
    as_logs = np.where(y == 1, logits, np.log(np.maximum(-np.expm1(logits), _LEAST_DOUBT)))
    better = weight @ np.where(np.isnan(y), 0, as_logs - log_expit(np.where(y == 1, logits, -logits)))
    near, further = (np.count_nonzero((given > -k * _STEP) & (given <= (1 - k) * _STEP)) for k in (1, 2))
    crowded = near >= _CROWD and near > further / 2
    return Doubt(
        "log-probabilities as logits",
        "The scores are taken for logits, but are never above 0.",
        "They are probably log-probabilities, unless the class is never more likely than not.",
        'input_kind="log_probabilities"',
        "--kind log-probabilities",
        settled=not (crowded or better.sum() > _CLEAR_Z),
    )


def other_scale(ratings: Array, schema: Schema) -> Doubt | None:
    """Later (n, columns) ratings that lie far beyond the fitted ones, or that fill a much shorter scale."""
    if not schema.kind.extent:
        return None
    (low, upper, high), least, most = schema.kind.extent, ratings.min(), ratings.max()
    strays = np.count_nonzero((ratings < low) | (ratings > high)) / ratings.shape[1]
    top = next((top for top in _TOPS if most <= top), np.inf)
    if (schema.kind.bounded and most > high) or (
        strays and betainc(strays, len(ratings) - strays + 1, _STRAY_SHARE) < _CLEAR_P
    ):
        fitted, remedy = f"all lay within {low:g} to {high:g}", ""
    elif (
        least >= 0
        and top < upper
        and 2 * top <= high
        and len(ratings) >= _LEAST_BATCH
        and least < top / 2
        and np.mean(ratings > 0.7 * top) >= _NEAR_TOP_SHARE
    ):
        fitted, remedy = f"were often {upper:g} or more", f" If they are not, add a row rated over {top}."
    else:
        return None
    settles = "ratings on the fitted scale, or a new fit on this one"
    return Doubt(
        "other scale",
        f"The ratings run from {least:g} to {most:g}, but the fitted ones {fitted}.",
        f"They are probably on another scale, for which the calibrator does not hold.{remedy}",
        settles,
        settles,
    )


def _always_on_top(rows: Sample) -> bool:
    return bool((rows.scores.proba[np.arange(len(rows)), rows.y] >= rows.scores.confidence).all())


def _naming(classes: list[Any]) -> tuple[str, str]:
    """The argument and the flag that give the columns these classes."""
    if len(classes) > _MOST_LISTED:
        return "classes=[...]", "--classes"
    return f"classes={classes}", f"--classes {','.join(map(str, classes))}"
