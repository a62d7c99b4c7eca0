"""Rows of which a few have labels: their segments, their strata and their calibrated scores."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from smartcal.calibrators import FitContext, make_calibrator
from smartcal.inputs import (
    CONFIDENCE_KINDS,
    OUTCOMES,
    Array,
    Label,
    Sample,
    Schema,
    Scores,
    as_array,
    as_pandas,
    column_names,
    falls,
    find_classes,
    holds_lists,
    label_key,
    missing_labels,
    named_by,
    named_columns,
    predicted_column,
    ranks,
    read_gapped,
    read_sample,
    scored_rows,
    segmented,
    stems,
    take_rows,
    without_meaning,
)
from smartcal.maps import FittedMap
from smartcal.tuning import StackedSmartCal

# A stratum of the scores has about this many rows or more.
_MOST_STRATA, _STRATUM_ROWS = 20, 50
_RARE_LEVEL = "(other)"


@dataclass(frozen=True, eq=False)
class PartlyLabelled:
    """Every row, with equal weights. One without a label holds a stand-in."""

    sample: Sample
    schema: Schema
    labelled: Array
    #: Each row's combination of segment levels, and the names of those. Without segments there are none.
    segment: Array
    names: pd.Index

    @classmethod
    def read(cls, scores: Any, y: Any, **arguments: Any) -> "PartlyLabelled":
        """``y`` may be None, or hold no label."""
        kind = arguments["input_kind"]
        several = (
            isinstance(scores, Mapping) or isinstance(kind, Mapping) or _are_several(scores, y, arguments)
        )
        first = next(iter((named_columns(scores) or {}).values()), scores) if several else scores
        (n_rows, width), columns = (matrix := read_gapped(first)).shape, column_names(first) or ()
        # To leave out the rows on which a judge failed would change the rate.
        scores = scores if several or not np.isnan(matrix).any() else take_rows(scores, scored_rows(matrix))
        labels = np.full(n_rows, None) if y is None else as_array(as_pandas(y), "y")
        is_confidence = not several and kind in CONFIDENCE_KINDS
        missing = _missing(labels, width, columns, is_confidence, arguments)
        seen = pd.unique(labels[~missing].ravel()).tolist()
        if not seen:
            arguments |= _before_any_label(width, columns, is_confidence, arguments)
            given = np.resize(arguments["classes"], n_rows)
        else:
            is_open = width <= 2 and arguments["classes"] is None and not is_confidence
            if is_open and len(seen) == 1 and not (width == len(columns) == 2 and named_by(seen, columns)):
                arguments |= _with_other_class(seen[0], arguments["positive"])
            # The stand-ins repeat the known labels, so that the gate sees the classes in their proportions.
            source, known = np.arange(len(labels)), np.flatnonzero(~missing)
            source[missing] = np.resize(known, np.count_nonzero(missing))
            given = take_rows(y, source)
        sample, schema = read_sample(scores, given, **arguments, several=several, use_labels=False)
        if sample.groups is not None and schema.segmentation is not None:
            # A segment with few groups still gets a rate, with a wide interval.
            single, found = segmented(
                replace(sample, groups=None),
                arguments["segments"],
                n_rows,
                first_is_class=is_confidence,
                use_labels=False,
            )
            sample, schema = sample.with_scores(single.scores), replace(schema, segmentation=found)
        return cls(sample, schema, ~missing[sample.positions], *_segments(sample, schema))

    @property
    def n_segments(self) -> int:
        return max(len(self.names), 1)

    def against_rest(self, positive: int) -> Sample:
        """As two classes, of which this one is the second. Several scores stay as they are."""
        sample = self.sample
        if self.schema.task == "several_scores":
            return sample
        logs, hit = sample.scores.log_proba, sample.y == positive
        pair = np.stack([logsumexp(np.delete(logs, positive, axis=1), axis=1), logs[:, positive]])
        # A score that falls with the class, as stars do with "fail", tells as much as one that rises.
        if falls((pair[1] - pair[0])[self.labelled], hit[self.labelled], sample.row_counts[self.labelled]):
            pair = pair[::-1].copy()
        scores = Scores.softmax(pair, floor=sample.scores.floor, from_logits=sample.scores.from_logits)
        return replace(sample, scores=scores, y=hit.astype(np.intp))

    def strata(self, positive: int | None) -> Array:
        """Bands of the score within each segment. They need no labels, so they are alike in every round."""
        logs = self.sample.scores.log_proba
        if logs.shape[1] == 2:
            value = logs[:, 1] - logs[:, 0]
        else:
            value = logs.max(axis=1) if positive is None else logs[:, positive]
        n_bands = np.clip(len(value) // (_STRATUM_ROWS * self.n_segments), 2, _MOST_STRATA)
        band = (ranks(value, self.sample.row_counts) * n_bands).astype(np.intp)
        return np.unique_inverse(self.segment * n_bands + band)[1]

    def calibrated(self, rows: Sample) -> FittedMap:
        """The map that these labelled rows give. With so few, a search would gain nothing over one fit."""
        rows = rows.with_scores(rows.scores.with_segments(None)).as_evidence()
        if self.schema.task == "several_scores":
            return StackedSmartCal().calibrate(rows, replace(self.schema, segmentation=None)).map
        calibrator = make_calibrator("learned")
        if not calibrator.suits(rows.total_weight, rows.n_classes):
            calibrator = make_calibrator("temperature")
        return calibrator.fit_map(FitContext(rows))


def _are_several(scores: Any, y: Any, arguments: dict[str, Any]) -> bool:
    """Whether a frame's columns are several judges' scores for one class, and not one for each class."""
    # One model's logits or votes may also rise together.
    is_open = arguments["classes"] is None and not arguments["normalise"]
    if not is_open or arguments["input_kind"] not in ("probabilities", "percentages", "ratings"):
        return False
    if len(names := tuple(named_columns(scores) or ())) < 2:
        return False
    labels = np.array([None]) if y is None else as_array(as_pandas(y), "y")
    seen = pd.unique(labels[~_missing(labels, 1, (), False, arguments)].ravel()).tolist()
    seen = seen or [each for each in [arguments["positive"]] if each is not None]
    if labels.size > len(labels) or len(seen) > 2 or (seen and named_by(seen, names)):
        return False
    # Scores of rival classes fall as the others rise, so their sum varies less than they do.
    spread = pd.DataFrame(read_gapped(scores)).cov().to_numpy()
    return bool(np.nansum(spread) > 1.2 * np.nansum(spread.diagonal()))


def _missing(
    labels: Array, width: int, columns: tuple[str, ...], is_confidence: bool, arguments: dict[str, Any]
) -> Array:
    """The rows without a label. A word such as NA is none, unless something names it as a class."""
    missing = missing_labels(labels)
    if labels.dtype.kind not in "OU" or labels.size > len(labels) or holds_lists(labels):
        return missing
    known = [*([] if arguments["classes"] is None else arguments["classes"]), *stems(columns)]
    known += [] if arguments["positive"] is None else [arguments["positive"]]
    if is_confidence and arguments["segments"] is not None:
        known += pd.Series(predicted_column(arguments["segments"], None)[1]).dropna().unique().tolist()
    cells = pd.Series(labels.ravel(), dtype=object)
    n_classes = 0 if is_confidence or arguments["classes"] is not None else max(width, 2)
    return missing | cells.isin(without_meaning(cells[~missing].unique(), n_classes, known)).to_numpy()


def _before_any_label(
    width: int, columns: tuple[str, ...], is_confidence: bool, arguments: dict[str, Any]
) -> dict[str, Any]:
    """The classes are then the caller's, or the columns' names or positions."""
    if width <= 2:
        return {"classes": list(OUTCOMES) if is_confidence else [0, 1], "positive": None}
    if arguments["classes"] is not None:
        return {}
    named = columns and arguments["positive"] is not None and named_by([arguments["positive"]], columns)
    return {"classes": list(named or columns or range(width))}


def _with_other_class(seen: Label, positive: Label | None) -> dict[str, Any]:
    """Where all the labels so far are alike. The rate holds whichever class the score is for."""
    if seen in (0, 1):
        return {"classes": [False, True] if isinstance(seen, bool) else [0, 1]}
    if positive is None or find_classes([positive], [seen]) == [0]:
        return {"classes": [f"not {seen}", label_key(seen)], "positive": label_key(seen)}
    return {"classes": [seen, positive]}


def _segments(sample: Sample, schema: Schema) -> tuple[Array, pd.Index]:
    """The first column of a confidence is the answer, which nobody asked to have the rates of."""
    columns = schema.segmentation.columns[schema.confidence :] if schema.segmentation else ()
    if not columns or sample.scores.segments is None:
        return np.zeros(len(sample), dtype=np.intp), pd.Index([])
    sizes = np.array([column.n_levels + 1 for column in columns])
    found, segment = np.unique(
        sample.scores.segments[:, -len(columns) :] % sizes, axis=0, return_inverse=True
    )
    names = {
        column.name: np.array([*column.level_names, _RARE_LEVEL], dtype=object)[codes]
        for column, codes in zip(columns, found.T, strict=True)
    }
    return segment.ravel(), pd.DataFrame(names).set_index(list(names)).index
