"""The rows that every estimate judges: probabilities, and what happened."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from smartcal.display import FEWEST_SHOWN, percent, quoted
from smartcal.inputs import (
    Array,
    LabelScores,
    Sample,
    Schema,
    Scores,
    Times,
    at_base_rate,
    draw_rows,
    take_rows,
)
from smartcal.stats import LEVEL, Design, read_confidence

#: The level of rows whose segment is empty, or too small to be named.
MISSING = "(missing)"
#: The column under which periods stand beside the segments.
PERIOD = "(period)"
# Many labels are judged on at most this many of their rows' labels.
_MOST_CELLS = 2_000_000
_LISTED_SHARES = 5


def as_ratings(schema: Schema, logits: Array, about: int | None = 1) -> tuple[Array, str]:
    """Logits of the class ``about`` as the caller's ratings, and a name for that axis."""
    if schema.kind.width == 1 and not schema.many_labels:
        return schema.kind.at_logits(logits if about else -logits), "Rating"
    return logits, "Rating, standardised"


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Rows of one label each. A row of many labels has an entry for each, and these form a group.

    An entry may have a count, so ``len`` is not the number of rows.
    """

    sample: Sample
    schema: Schema
    #: The class that the figures are about. None is all of more than two, or else each row's top class.
    about: int | None
    #: Each entry's row in the sample that it came from.
    origin: Array
    #: Whether the caller gave groups.
    grouped: bool
    #: With many labels, each entry's label.
    labels: Array | None = None
    #: The classes' shares among the rows as given, if the weights have been changed to a stated base rate.
    given_shares: Array | None = None
    #: The periods of the caller's rows.
    times: Times | None = None
    #: How the rows were drawn from more, in words.
    notes: tuple[str, ...] = ()
    #: Whether the scores are those that the gate read, and not probabilities made from them.
    as_given: bool = True
    #: The confidence level of every interval on these rows.
    confidence: float = LEVEL

    @classmethod
    def of(cls, sample: Sample, schema: Schema, confidence: float = LEVEL) -> "Outcomes":
        """The rows that weigh something, from a sample that has passed the gate."""
        grouped, confidence = sample.groups is not None, read_confidence(confidence)
        # Rounding in the last digits would move rows between bins when the weights are scaled.
        digits, power = np.frexp(sample.row_weight / sample.row_weight.max())
        sample = sample.with_weight(np.ldexp(np.rint(digits * 2**32), power - 32) * sample.row_counts)
        if not schema.many_labels:
            about = 1 if schema.positive is None and sample.n_classes == 2 else schema.positive
            return cls(
                sample.present(), schema, about, np.flatnonzero(sample.weight), grouped, confidence=confidence
            )
        scores, y = cast(LabelScores, sample.scores), (sample.y == 1).ravel().astype(np.int8)
        known = (sample.weight[:, None] * ~np.isnan(sample.y)).ravel()
        cells, weight = draw_rows(y, known, _MOST_CELLS, 0)
        row, label = np.divmod(cells, sample.n_classes)
        segments, positions, counts = (
            take_rows(each, row) for each in (scores.segments, sample.positions, sample.counts)
        )
        entries = scores.two_classes(scores.matrix[row, label]).with_segments(segments)
        groups = row if sample.groups is None else sample.groups[row]
        flat = Sample(entries, y[cells].astype(np.intp), weight, groups, positions, counts)
        n_known = int(np.count_nonzero(known))
        note = f"The figures rest on {len(cells):,} labels drawn from the {n_known:,} that are known."
        notes = (note,) * (len(cells) < n_known)
        return cls(flat, schema, 1, row, grouped, label, notes=notes, confidence=confidence)

    def __len__(self) -> int:
        return len(self.sample)

    def take(self, rows: Array) -> "Outcomes":
        """Some of the entries. The classes' shares among them were not stated."""
        labels = None if self.labels is None else self.labels[rows]
        return replace(
            self, sample=self.sample.take(rows), origin=self.origin[rows], labels=labels, given_shares=None
        )

    def with_probabilities(self, proba: Array, ends: Array | None = None) -> "Outcomes":
        """With other probabilities, which have a row for each of the sample that these came from.

        For bins, ``ends`` is (n, 2, K): the probabilities at each one's lowest and highest score.
        """
        if self.labels is None:
            own = proba[self.origin]
        else:
            own = proba[self.origin, self.labels, None] * [-1, 1] + [1, 0]
        scores = Scores(own, segments=self.sample.scores.segments)
        bounds = None if ends is None else (Scores(ends[self.origin, 0]), Scores(ends[self.origin, 1]))
        return replace(self, sample=replace(self.sample, scores=scores, bounds=bounds), as_given=False)

    def at_base_rate(self, stated: Sequence[Array | None]) -> "Outcomes":
        """Weighted to a population with these class shares: one set of them, or a set for each label."""
        if all(shares is None for shares in stated):
            return self
        weight = self.sample.weight.copy()
        for label, shares in enumerate(stated):
            rows = np.arange(len(self)) if self.labels is None else np.flatnonzero(self.labels == label)
            if shares is not None and len(rows):
                weight[rows] = at_base_rate(self.sample.take(rows), shares).weight
        weighted = replace(self, sample=self.sample.with_weight(weight)).take(np.flatnonzero(weight))
        return replace(weighted, given_shares=self.class_shares)

    @cached_property
    def design(self) -> Design:
        sample, fixed = self.sample, self.given_shares is not None and self.labels is None
        return replace(
            Design.of(sample),
            strata=sample.y if fixed else None,
            copied_groups=not self.grouped,
            confidence=self.confidence,
        )

    @property
    def proba(self) -> Array:
        return self.sample.scores.proba

    @property
    def claims_chances(self) -> bool:
        """False for ratings, whose ``proba`` only puts them in order."""
        return self.schema.has_raw_probabilities or not self.as_given

    @property
    def class_shares(self) -> Array:
        return self.sample.class_weight / self.sample.total_weight

    @property
    def n_rows(self) -> int:
        return self.rows_in(slice(None))

    def rows_in(self, entries: Array | slice) -> int:
        """How many of the caller's rows these entries stand for."""
        counts = self.design.row_counts[entries]
        if self.labels is not None:
            counts = counts[np.unique(self.origin[entries], return_index=True)[1]]
        return int(counts.sum())

    def rows_by(self, cells: Array) -> Array:
        """`rows_in` each cell."""
        rows = replace(self.design, groups=None if self.labels is None else self.origin, copied_groups=True)
        return rows.units_by(cells).astype(np.int64)

    @property
    def columns(self) -> Array:
        """Each entry's class of interest: ``about``, or its top class."""
        return self.proba.argmax(axis=1) if self.about is None else np.full(len(self), self.about)

    @property
    def second_on_top(self) -> Array:
        """Of two classes, the share of each entry's rows in which the second is the likelier."""
        whole = 1.0 * self.proba.argmax(axis=1)
        if self.sample.bounds is None:
            return whole
        low, high = np.sort([end.proba[:, 1] for end in self.sample.bounds], axis=0)
        return np.divide(high - 0.5, high - low, out=whole, where=(low < 0.5) & (high > 0.5))

    def forecasts(self) -> tuple[Array, Array]:
        """Each entry's probability of its class of interest, and whether that came true."""
        columns = self.columns
        return self.proba[np.arange(len(self)), columns], self.sample.y == columns

    @property
    def wording(self) -> tuple[str, str]:
        """What the probabilities are of, and the end of "80% of the rows ..."."""
        if self.labels is not None:
            name = quoted(self.schema.classes[self.labels[0]]) if not np.ptp(self.labels) else "a label"
            return name, "apply" if np.ptp(self.labels) else f"have {name}"
        if self.about is None:
            return "the top class", "have the right top class"
        name = quoted(self.schema.classes.tolist()[self.about])
        return "being right" if self.schema.confidence and self.about else name, f"are {name}"

    @property
    def population(self) -> str:
        """In words, which rows the figures describe."""
        stated = self.given_shares is not None
        if self.labels is not None:
            rates = ", at the stated base rates" * stated
            return f"The figures are for all labels together{rates}. Each known label of a row counts once."
        shares = self._in_words(self.class_shares)
        if self.given_shares is not None:
            given = self._in_words(self.given_shares)
            return (
                f"The figures are for the stated base rate ({shares}), not for the rows as given ({given})."
            )
        if self.schema.confidence:
            return f"The figures are for the chance that the predicted class is right ({shares})."
        return f"The figures are for rows like those given ({shares})."

    def _in_words(self, shares: Array) -> str:
        names, commonest = self.schema.classes.tolist(), np.argsort(-shares, kind="stable")[:_LISTED_SHARES]
        listed = np.sort(commonest).tolist() if self.about is None else [self.about]
        more = ", ..." * (self.about is None and len(names) > _LISTED_SHARES)
        return ", ".join(f"{percent(shares[k], 3)} of class {names[k]!r}" for k in listed) + more

    def of_class(self, position: int) -> "Outcomes":
        """One class against the rest, or one of many labels."""
        if self.labels is None:
            return replace(self, about=position)
        own = self.take(np.flatnonzero(self.labels == position))
        return own if self.grouped else replace(own, sample=replace(own.sample, groups=None))

    def levels(self) -> Iterator[tuple[str, list[str | None], Array]]:
        """For each segment column, and time: its name, its levels' names and each entry's level from 0.

        Levels of under 10 independent rows join the missing ones, which have no name if they are as few, or
        are all that there is.
        """
        segments, segmentation = self.sample.scores.segments, self.schema.segmentation
        columns: list[tuple[str, Sequence[str], Array]] = []
        if segments is not None and segmentation is not None:
            columns += [
                (c.name, c.level_names, own) for c, own in zip(segmentation.columns, segments.T, strict=True)
            ]
        if self.times is not None:
            columns.append((PERIOD, self.times.names, self.times.codes[self.sample.positions]))
        for column, names, codes in columns:
            missing = MISSING
            while missing in names:
                missing = f"({missing})"
            codes = np.where(codes < 0, len(names), codes)
            codes = np.where(self.design.units_by(codes)[codes] < FEWEST_SHOWN, len(names), codes)
            present, cells = np.unique(codes, return_inverse=True)
            shown = (self.design.units_by(cells) >= FEWEST_SHOWN) & (present[0] < len(names))
            every = (*names, missing)
            yield (
                column,
                [every[code] if enough else None for code, enough in zip(present, shown, strict=True)],
                cells,
            )
