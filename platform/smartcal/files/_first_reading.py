"""Works out the layout of a table that no calibrator describes yet."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from smartcal.doubts import guesses_about
from smartcal.errors import InputError
from smartcal.files._cells import name_key, parse_label
from smartcal.files._labels import (
    CodedColumn,
    answer_and_key,
    label_candidates,
    label_columns,
    one_type,
)
from smartcal.files._layout import TableLayout
from smartcal.files._multi_label import Outcomes
from smartcal.files._reshaping import may_be_long, pivoted
from smartcal.files._rows import ScoredRows
from smartcal.files._score_columns import (
    Columns,
    check_one_model,
    find_columns,
    find_label_columns,
    given_columns,
    kind_of,
)
from smartcal.files._several import combined, listed_scores
from smartcal.files._spare_columns import (
    find_predicted,
    is_prediction_name,
    order_shown,
)
from smartcal.files._table_reading import Reading, given_classes
from smartcal.files._tokens import answer_columns, tokens_error, usual_answers, with_class_tokens
from smartcal.inputs import (
    OUTCOMES,
    Array,
    classes_named_in,
    confidence_kind,
    find_classes,
    find_labels,
    named_by,
    natural_key,
    scored_rows,
    without_meaning,
    without_shared_words,
)

# A class that so many rows have should be among a language model's likeliest tokens now and then.
_USUAL_ROWS = 10
# A rarer answer may be a refusal or a slip, and no class.
_USUAL_SHARE = 0.1


class FirstReading(Reading):
    """A reading that finds the labels, the scores and their kind, and the task."""

    def first(self, unlabelled: bool = False) -> ScoredRows:
        """Work out the layout from the file and the flags."""
        table, options = self.table, self.options
        answer, key = answer_and_key(table, self.truth) or (None, None)
        self.truth = self.truth or ([key] if key else [])
        if not self.truth and (not unlabelled or options.multi_label or label_candidates(table)):
            self.truth = label_columns(table, None, [self.layout.predicted or ""])
        if clash := [name for name in self.truth if name in self.layout.by or name == self.layout.predicted]:
            raise InputError(f"{clash[0]!r} holds the true labels, and each column can have only one role.")
        taken, kind = [*self.truth, *self.layout.columns], options.input_kind
        if options.multi_label:
            given = given_columns(table, options.scores, taken)
            outcomes = Outcomes.read(table, table.load(self.truth), options)
            width = None if outcomes.from_tags else outcomes.marks.shape[1]
            self._take_scores(given or find_label_columns(table, outcomes.names, width, taken, kind))
            return self._of_many_labels(outcomes, None)
        wanted = self._read_labels() if self.truth else None
        if not (self.labels.values or unlabelled):
            raise InputError(f"{table.path}: the column {self.truth[0]!r} is empty.")
        classes = self._count_tokens()
        if options.combine:
            self.layout = combined(self.layout, options, classes, taken, unlabelled)
            return self._of_several(wanted, unlabelled)
        columns = given_columns(self.table, options.scores, taken)
        self._take_scores(
            columns := columns or find_columns(self.table, classes, taken, kind, options.normalise)
        )
        self.layout = self.layout.with_verdicts(classes, or_own=True) if unlabelled else self.layout
        self._load(*filter(None, [answer]))
        table, lone = self.table, self.scores.shape[1] == 1
        if lone and not self.layout.predicted and self.spare:
            any_sum = self.layout.kind != "probabilities" or options.normalise
            if table.is_part and may_be_long(self.scores[:, 0], self._spare_labels(), self.labels, any_sum):
                self.layout = TableLayout.of_flags(table.whole, options)
                return self.first(unlabelled)
            wide = (
                None
                if table.is_part
                else pivoted(table, self.cells, columns[0], self.spare, self.ids, self.labels, any_sum)
            )
            if wide is not None:
                self.layout, self.options = (
                    TableLayout.of_flags(wide, options),
                    replace(options, scores=columns),
                )
                return self.first(unlabelled)
        guesses = (each for name, each in self._spare_labels().items() if is_prediction_name(name))
        self._keep_usable(wanted, unlabelled, [value for each in guesses for value in each.values])
        if not self.labels.values:
            return self._without_labels()
        self.labels = self.labels.for_classes(max(self.scores.shape[1], 2))
        known = ~self.labels.missing
        check_one_model(table, columns, self.scores[known], self.labels.take(known), options)
        predicted = self.layout.predicted or (self._find_predicted(answer) if lone else None)
        if predicted is None:
            return (unlabelled and self._of_one_class()) or self._of_scores()
        self.layout = replace(self.layout, predicted=predicted)
        if CodedColumn.of_labels(self.cells[predicted]).missing.any():
            self._keep_complete(None, self.labels.missing & (not unlabelled), for_rate=unlabelled)
        return self._of_confidence(predicted, stated=predicted in (options.predicted, answer))

    def _count_tokens(self) -> list[Any]:
        """Make columns of those of a language model's tokens that are classes, and give the classes."""
        options, classes = self.options, self.labels.values
        if answer_columns(self.table) and not options.predicted:
            labels = self._arrived(said := usual_answers(self.table)).for_classes(1)
            classes = given_classes(options) or labels.values
            if len(classes) < 2:
                others = (v for v, k in zip(said, find_classes(said, classes), strict=True) if k is None)
                classes = one_type([*classes, *others])
            usual = [v for v, n in zip(labels.values, labels.counts, strict=True) if n >= _USUAL_ROWS]
            classes = classes if options.classes else sorted(classes, key=natural_key)
            self.layout = replace(self.layout, table=with_class_tokens(self.table, classes, usual))
            unread = set(answer_columns(self.table)) - set(self.table.families)
            named = {*options.scores, *(name for name, _ in listed_scores(options.combine))}
            if unread & named or not (named or self.table.families):
                raise tokens_error(self.table, classes)
        return classes

    def _take_scores(self, columns: Columns) -> None:
        shown = kind_of(self.table, columns)
        kind, normalise = self.options.input_kind or shown, self.options.normalise
        lone = len(columns) == 1 and self.table.list_width(columns[0]) < 2
        if (kind, shown) == ("logits", "log_probabilities") and (lone or self.options.multi_label):
            raise InputError(
                f"{self.table.path}: {columns[0]!r} holds log-probabilities, which are not logits. Leave out "
                "--logits."
            )
        self.layout = replace(self.layout, scores=columns, names=columns, kind=kind, normalise=normalise)

    def _keep_usable(self, wanted: Array | None, unlabelled: bool, predicted: list[Any]) -> None:
        """Settle which words are no label. A rate needs every row, so it keeps those without a score too."""
        options, table, n_classes = self.options, self.table, max(self._widest.width, 2)
        if not unlabelled:
            arrived = self._arrived(predicted)
            self.labels = arrived if len(arrived.values) == n_classes else self.labels  # NA is one too many
        else:
            known = [*predicted, *(given_classes(options) or ()), *without_shared_words(self._widest.scores)]
            known += [options.positive] if options.positive else []
            for name in filter(None, [self.layout.predicted]):
                known += CodedColumn.of_labels(self.cells[name]).values
            room = 0 if options.classes else n_classes
            self.labels = self.labels.without(without_meaning(self.labels.values, room, known))
            if (gaps := np.asarray(np.isnan(self.scores).all(axis=1))).any():
                note = f"Rows without a score ({self._n_rows(gaps, self.cells):,}) count with a middling one."
                self.layout = replace(self.layout, table=table.noting(note))
                self.scores = self.scores[scored_rows(self.scores)]
        self._keep_complete(wanted, self.labels.missing & (not unlabelled), for_rate=unlabelled)

    def _of_one_class(self) -> ScoredRows | None:
        """The first few labels for a rate may all be alike, and leave the other class without a name."""
        if len(self.labels.values) > 1 or self._widest.width > 2 or self.options.classes:
            return None
        return replace(self._rows(self.labels.to_array(), []), in_class_order=False)

    def _without_labels(self) -> ScoredRows:
        """The classes are those of the flags, of the columns' names, or else 0, 1, ..."""
        names, width = self._widest.scores, self._widest.width
        own = one_type([*map(parse_label, without_shared_words(names))]) if len(names) > 1 else None
        return self._rows(None, given_classes(self.options) or own or [*range(max(width, 2))])

    def _of_several(self, wanted: Array | None, unlabelled: bool) -> ScoredRows:
        """The gate reads each score as it would be read alone."""
        self._load()
        self._keep_usable(wanted, unlabelled, [])
        if not self.labels.values:
            return self._without_labels()
        self.labels, stated = self.labels.for_classes(max(self._widest.width, 2)), given_classes(self.options)
        if unlabelled and (rows := self._of_one_class()):
            return rows
        sample, schema = self._gated(self._rows(self.labels.to_array(), stated))
        classes = schema.classes.tolist()
        rows = self._rows(self.labels.spelt_like(classes).to_array(), classes)
        return replace(rows, findings=self._doubts(rows, sample, schema, guessed_order=stated is None))

    def _find_predicted(self, answer: str | None) -> str | None:
        """The column of which the lone score is the confidence. An ``answer`` beside its key is one."""
        column, known = self.layout.scores[0], ~self.labels.missing
        if answer:
            said = CodedColumn.of_labels(self.cells[answer]).counts  # a few labels may not show every class
            n_classes = max(len(self.labels.values), int((said >= _USUAL_SHARE * said.sum()).sum()))
            if n_classes > 2 or self.options.positive in OUTCOMES:
                return answer
        if self.layout.kind in ("logits", "ratings"):
            return answer if "conf" in name_key(column) else None
        scores = self.scores[known, 0]
        scores = {"percentages": scores / 100, "log_probabilities": np.exp(np.minimum(scores, 1))}.get(
            self.layout.kind, scores
        )
        found = find_predicted(self.table, column, scores, self.labels.take(known), self._spare_labels(True))
        if found and self._label_is_guessed and not is_prediction_name(found):
            raise InputError(
                f"{self.table.path}: {column!r} seems to be the confidence in a predicted class, so one of "
                f"{self.truth[0]!r} and {found!r} holds predictions. Give --label the one with the true "
                "labels."
            )
        return found

    def _of_scores(self) -> ScoredRows:
        """The gate gives each column its class, unless the flags or the rest of the file do."""
        table, labels = self.table, self.labels
        n_classes, own = max(self.scores.shape[1], 2), one_type([*map(parse_label, table.classes or ())])
        classes = given_classes(self.options)
        if classes is None and len(own) == n_classes and None not in [*own, *find_labels(labels.values, own)]:
            classes = own
        stated = classes
        if stated is None and len(self.truth) == n_classes == len(labels.values) == self.scores.shape[1]:
            names = [parse_label(name) for name in without_shared_words(self.truth)]  # of one-hot columns
            classes = named_by(labels.values, self.layout.scores) or one_type(names)
        # Digits that the format declares to be text sort as text, as they do in a frame.
        is_text = table.separator is None and isinstance(table.head[self.truth[0]].iloc[0], str)
        if (
            is_text
            and len(labels.values) == n_classes
            and sorted(labels.values, key=str) != sorted(labels.values)
        ):
            self.labels = labels = labels.mapped([str(value) for value in labels.values])
        y = pd.Series(labels.to_array(), name=self.truth[0].rpartition(":")[2])
        sample, schema = self._gated(rows := self._rows(y, classes))
        classes = schema.classes.tolist()
        guessed = bool(guesses_about(schema, stated))
        unnamed = guessed and not classes_named_in(self.layout.scores, classes, str(y.name))
        shown = order_shown(sample, classes, self._spare_labels(labelled=True)) if unnamed else None
        if shown is not None:
            note, classes = f"The order of the classes follows from {shown[0]!r}.", shown[1]
            self.layout = replace(self.layout, table=table.noting(note))
        rows = self._rows(labels.spelt_like(classes).to_array(), classes)
        sample, schema = self._gated(rows) if shown else (sample, schema)
        return replace(rows, findings=self._doubts(rows, sample, schema, guessed))

    def _of_confidence(self, predicted: str, stated: bool) -> ScoredRows:
        """Two classes' probabilities are rebuilt. Otherwise the task is whether the prediction is right."""
        layout, options = self.layout, self.options
        if self.scores.shape[1] > 1:
            raise InputError("--predicted goes with one score column: the confidence in that class.")
        guesses = CodedColumn.of_labels(self.cells[predicted]).spelt_like(self.labels.values)
        classes = sorted(one_type([*{*self.labels.values, *guesses.values}]), key=natural_key)
        # For the rate of right answers.
        is_outcome = options.positive in OUTCOMES and options.positive not in classes
        if len(classes) == 2 and layout.kind == "probabilities" and not is_outcome:
            classes = given_classes(options) or classes
            self.layout = replace(layout, names=(), rebuilt_for=classes)
            rows = self._rows(self.labels.spelt_like(classes).to_array(), classes)
            rows = replace(rows, layout={"columns": layout.scores, "predicted": predicted})
        elif not (stated or options.predicted or len(classes) == 2):
            quoted = predicted if predicted.replace(".", "_").isidentifier() else repr(predicted)
            raise InputError(
                f"{self.table.path} has no score for each of its {len(classes)} classes, only the confidence "
                f"{layout.scores[0]!r} in the predicted class {predicted!r}. Add --predicted {quoted} to "
                "calibrate it as the chance of being right, or save every class's probability."
            )
        elif options.classes or (options.positive and not is_outcome):
            raise InputError("Each row names its predicted class, so leave out --classes and --positive.")
        else:
            self.layout = replace(layout, by={predicted: predicted, **layout.by})
            rows = self._rows(self.labels.to_array(), list(OUTCOMES))
            rows = replace(rows, input_kind=confidence_kind(layout.kind))
        return replace(rows, findings=self._doubts(rows, *self._gated(rows), guessed_order=False))
